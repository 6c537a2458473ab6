"""Whether EFICA fails without saying so, and whether `isr_` is what occurs, as Markdown tables."""

import argparse
import warnings
from collections import Counter

import numpy as np
from scipy import stats

import ica_problems as problems
from afsolvers import EFICA
from emg_problems import Muscle
from ica_problems import decibels
from measure import header, row

BLEND, SLACK = -10, 3  # dB
SAMPLES, MIXTURES = 20_000, 20
INDEPENDENT = ["Laplace", "uniform", "logistic", "binary", "Student t, 2", "Pareto(3)", "Cauchy"]
BLOCKS = {"EEG": 256, "ECG": 125, "MEG": 100}  # samples: 2, 0.5 and 0.1 s
EMG_BLOCK = 1024  # 0.5 s
RESAMPLES = 30


def in_decibels(isr: np.ndarray) -> np.ndarray:
    return 10 * np.log10(isr + 1e-30)


def shapes(model: EFICA, seed: int, runs: int) -> None:
    print(f"\n{runs:,} mixtures of 2 to 32 sources of random shapes, and 5,000 to 20,000 samples.")
    outcomes: Counter[str] = Counter()
    for case in range(seed, seed + runs):
        rng = np.random.default_rng([case, 1])
        d, n = round(2 ** rng.uniform(1, 5)), rng.choice([5000, 10_000, 20_000])
        X, mixing = problems.mixture(problems.random_shapes, n, d, case)
        model.set_params(random_state=case).fit(X)
        blends = in_decibels(problems.isr_by_component(model.components_, mixing)) > BLEND
        silent = in_decibels(model.isr_.sum(1))[blends] < BLEND - SLACK
        outcomes["silent" if silent.any() else "said" if blends.any() else "separated"] += 1
    header("all sources separated", "a blend, and `isr_` says so", "a silent failure")
    row(*(outcomes[name] for name in ("separated", "said", "silent")))


def calibration(model: EFICA, seed: int) -> None:
    print(f"\nMean ISR in dB of 8 sources and {SAMPLES:,} samples; medians of {MIXTURES} mixtures.")
    header("sources", "occurs", "`isr_`", "`isr_`'s error", "mixtures within 3 dB")
    families = {name: problems.FAMILIES[name] for name in INDEPENDENT} | problems.IN_TIME
    for name, family in families.items():
        found = []
        for case in range(seed, seed + MIXTURES):
            X, mixing = problems.mixture(family, SAMPLES, 8, case)
            occurs = problems.isr_by_source(model.fit(X).components_, mixing)
            found.append([decibels(occurs), decibels(model.isr_.sum(1))])
        errors = np.diff(found)
        figures = [f"{value:.1f}" for value in np.median(found, 0)]
        row(name, *figures, f"{np.median(errors):+.1f}", (abs(errors) < SLACK).sum())


def foresight(model: EFICA, seed: int) -> None:
    print("\nCauchy mixtures in which the ISR that occurs is within 3 dB of a forecast.")
    header("mixtures", "by `isr_`", "by its median when the true sources are reshuffled")
    rng, hits = np.random.default_rng(seed), []
    for case in range(seed, seed + 5 * MIXTURES):
        X, mixing = problems.mixture(problems.FAMILIES["Cauchy"], SAMPLES, 8, case)
        sources = np.linalg.solve(mixing, X.T).T
        *others, occurs = (
            decibels(problems.isr_by_source(model.fit(each).components_, mixing))
            for each in (*(rng.permuted(sources, axis=0) @ mixing.T for _ in range(9)), X)
        )
        hits.append(abs(np.array([decibels(model.isr_.sum(1)), np.median(others)]) - occurs))
    row(len(hits), *(np.array(hits) < SLACK).sum(0))


def inseparable(model: EFICA, seed: int) -> None:
    print(f"\nPairs that can't be separated, beside 4 Laplace sources; {MIXTURES} mixtures.")
    header("pair", "mixtures in which both are rated as blends")
    for name, pair in problems.INSEPARABLE.items():
        count = 0
        for case in range(seed, seed + MIXTURES):
            X, mixing = problems.mixture(problems.beside_laplace(pair), SAMPLES, 6, case)
            theirs = np.argsort(((model.fit(X).components_ @ mixing)[:, 2:] ** 2).sum(1))[:2]
            count += in_decibels(model.isr_.sum(1)[theirs]).min() > BLEND
        row(name, count)


def bootstrap(model: EFICA, seed: int) -> None:
    print(f"\nEach component's `isr_`, and its median ISR in {RESAMPLES} block bootstrap refits.")
    columns = (
        "others rated below -10 dB",
        "below -10 dB in the bootstrap",
        "both",
        "median error there",
    )
    header("data", "rated as dependent or Gaussian (and yet stable)", *columns, "rank correlation")
    rng = np.random.default_rng(seed)
    simulated = {
        f"simulated EMG, {units} units": Muscle(units, (8, 4), seed=seed).record(10)[0]
        for units in (20, 60)
    }
    for name, X in (problems.recordings(short=True) | simulated).items():
        model.set_params(n_components=min(X.shape[1], len(X) // 100))
        mixing, rated = model.fit(X).mixing_, in_decibels(model.isr_.sum(1))
        # A refit can repeat a component that is no source, so those are counted apart.
        apart = model.isr_.max(1) < 1
        length, refits = BLOCKS.get(name, EMG_BLOCK), []
        for _ in range(RESAMPLES):
            starts = rng.integers(len(X) - length, size=len(X) // length)
            model.fit(X[(starts[:, None] + np.arange(length)).ravel()])
            refits.append(problems.isr_by_source(model.components_, mixing))
        occurs = in_decibels(np.median(refits, 0))
        blends = f"{(~apart).sum()} of {len(apart)} ({(occurs[~apart] < BLEND).sum()})"
        rated, occurs = rated[apart], occurs[apart]
        good, stable = rated < BLEND, occurs < BLEND
        counts = blends, *np.sum([good, stable, good & stable], 1)
        error = np.median((rated - occurs)[good | stable])
        row(name, *counts, f"{error:+.1f} dB", f"{stats.spearmanr(rated, occurs)[0]:.2f}")


def main() -> None:
    parts = {part.__name__: part for part in (calibration, foresight, inseparable, bootstrap)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of shapes, {', '.join(parts)}; by default all")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--runs", type=int, default=1000, help="of random shapes")
    parser.add_argument("--seed", type=int, default=100_000, help="of the first mixture")
    options = parser.parse_args()
    parts = {"shapes": lambda model, seed: shapes(model, seed, options.runs), **parts}
    warnings.simplefilter("ignore")  # only `isr_` counts as telling
    for name in options.parts or parts:
        parts[name](EFICA(device=options.device, random_state=0), options.seed)


if __name__ == "__main__":
    main()
