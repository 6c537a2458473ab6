"""The accuracy of EFICA beside that of FastICA and Picard-O, as Markdown tables and a plot."""

import argparse
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import ica_problems as problems
from afsolvers import EFICA
from ica_problems import decibels
from measure import header, row

SAMPLES = 5000
PAPER_SHAPES = np.array([0.1, 0.3, 0.5, 0.8, 1, 1.5, 1.9, 2, 2.1, 2.5, 4, 8, 10])
PLOT = Path(__file__).resolve().parents[1] / "docs" / "images" / "efica_accuracy.png"

PEERS: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {"FastICA": problems.fastica}
if find_spec("picard"):
    PEERS["Picard-O"] = problems.picard_o


def trials(family: problems.Family, d: int, seeds: range, device: str) -> dict[str, np.ndarray]:
    """Each method's ISR, trials x sources, and what EFICA predicted for its components."""
    results: dict[str, list[np.ndarray]] = {name: [] for name in (*PEERS, "EFICA", "`isr_`")}
    for seed in seeds:
        X, mixing = problems.mixture(family, SAMPLES, d, seed)
        for name, peer in PEERS.items():
            results[name].append(problems.isr_by_source(peer(X, seed), mixing))
        model = EFICA(device=device, random_state=seed).fit(X)
        results["EFICA"].append(problems.isr_by_source(model.components_, mixing))
        results["`isr_`"].append(model.isr_.sum(1))
    return {name: np.array(values) for name, values in results.items()}


def families(seeds: range, device: str) -> None:
    print(f"Mean ISR in dB over {len(seeds)} mixtures of 8 sources and {SAMPLES:,} samples.")
    header("sources", *PEERS, "EFICA", "`isr_`", "EFICA's worst run")
    for name, family in problems.FAMILIES.items():
        results = trials(family, 8, seeds, device)
        figures = [*results.values(), results["EFICA"].mean(1).max()]
        row(name, *(f"{decibels(isr):.1f}" for isr in figures))


def paper_experiment(seeds: range, device: str, plot: Path) -> None:
    """The 13 generalized Gaussian sources of Koldovsky, Tichavsky and Oja (2006)."""
    results = trials(problems.generalized_gaussian(PAPER_SHAPES), len(PAPER_SHAPES), seeds, device)
    curves = {name: 10 * np.log10(results[name].mean(0)) for name in (*PEERS, "EFICA")}
    bound = problems.cramer_rao_bound(problems.fisher_information(PAPER_SHAPES), SAMPLES)
    curves["Cramer-Rao bound"] = 10 * np.log10(np.where(bound > 0, bound, np.nan))
    print(f"\nMean ISR in dB of each of 13 generalized Gaussian sources, {len(seeds)} mixtures.")
    header("shape", *(f"{shape:g}" for shape in PAPER_SHAPES))
    for name, curve in curves.items():
        row(name, *("none" if np.isnan(value) else f"{value:.1f}" for value in curve))
    if find_spec("matplotlib"):
        draw(curves, plot)


def draw(curves: dict[str, np.ndarray], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7, 3.8), layout="constrained")
    ax = figure.subplots()
    styles = {"FastICA": "C1s-", "Picard-O": "C2x:", "EFICA": "C0o-", "Cramer-Rao bound": "k--"}
    for name, curve in curves.items():
        ax.plot(curve, styles[name], label=name, markersize=5, linewidth=1.2)
    ax.set_xticks(range(len(PAPER_SHAPES)), [f"{shape:g}" for shape in PAPER_SHAPES])
    ax.set(xlabel="shape of the source (2 is Gaussian)", ylabel="mean ISR (dB, lower is better)")
    ax.set_title(f"13 generalized Gaussian sources, {SAMPLES:,} samples")
    ax.grid(alpha=0.3)
    ax.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--trials", type=int, default=40, help="mixtures for each figure")
    parser.add_argument("--seed", type=int, default=1000, help="of the first mixture")
    parser.add_argument("--plot", type=Path, default=PLOT)
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.trials)
    families(seeds, options.device)
    paper_experiment(seeds, options.device, options.plot)


if __name__ == "__main__":
    main()
