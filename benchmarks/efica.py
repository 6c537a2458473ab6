"""The speed of EFICA beside that of FastICA and Picard-O, as Markdown tables."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean, median

import numpy as np
from sklearn.decomposition import FastICA, IncrementalPCA

import ica_problems as problems
from afsolvers import EFICA, Whitening
from measure import (
    best_time,
    describe_machine,
    floor,
    header,
    megabytes,
    peak_memory,
    peer_time,
    row,
    seconds,
)

SHAPES = [
    (5000, 8, "Laplace"),
    (5000, 8, "half Laplace, half uniform"),
    (5000, 8, "assorted"),
    (100_000, 64, "Laplace"),
    (60_000, 256, "Laplace"),
    (2_000_000, 16, "Laplace"),
]
SWEPT = ["Laplace", "uniform", "half Laplace, half uniform", "Student t, 5", "gamma(4)", "logistic"]
SEEDS = 3
PICARD_TOLERANCE = 1e-4  # loose, yet about as accurate as FastICA on its defaults

Job = tuple[str, Callable[[int], tuple[np.ndarray, np.ndarray | None]]]
"""A name, and for each seed the samples, with the mixing matrix if it is known."""


def fixed_jobs(quick: bool) -> Iterator[Job]:
    for n, d, family in SHAPES:
        n, d = (min(n, 20_000), min(d, 24)) if quick else (n, d)
        yield f"{n:,} x {d}, {family}", partial(problems.mixture, problems.FAMILIES[family], n, d)
    if not quick:
        for name, X in problems.recordings().items():
            yield f"{name}, {X.shape[0]:,} x {X.shape[1]}", lambda seed, X=X: (X, None)


def swept_jobs(count: int, most: float, seed: int) -> Iterator[Job]:
    """Random shapes of at most `most` elements, source families, dtypes and memory orders."""

    def draw(family: str, n: int, d: int, layout: list[str], seed: int) -> tuple[np.ndarray, ...]:
        X, mixing = problems.mixture(problems.FAMILIES[family], n, d, seed)
        return np.asarray(X, *layout), mixing

    rng = np.random.default_rng(seed)
    for _ in range(count):
        d = round(np.exp(rng.uniform(np.log(3), np.log(min(64, np.sqrt(most / 300))))))
        n = round(np.exp(rng.uniform(np.log(300 * d), np.log(most / d))))
        family, *layout = (str(rng.choice(x)) for x in (SWEPT, ["float32", "float64"], ["C", "F"]))
        yield ", ".join([f"{n:,} x {d}", family, *layout]), partial(draw, family, n, d, layout)


def quality(X: np.ndarray, mixing: np.ndarray | None, components: np.ndarray) -> float:
    """The information removed in bits, or else the mean ISR in dB."""
    if len(components) != X.shape[1] or not np.isfinite(components).all():
        return np.nan
    if mixing is None:
        return problems.information_removed(X, components)
    return problems.decibels(problems.isr_by_source(components, mixing))


def arithmetic_floor(X: np.ndarray, model: EFICA) -> float:
    """Covariance and whitening in float64, and two float32 products for each full iteration."""
    n, d = X.shape
    passes = model.n_iter_ + model.n_iter_finetune_
    iterating = floor(passes * 4.0 * n * d * d, passes * 4.0 * n * d, "float32")
    return floor(3.0 * n * d * d, 2.0 * X.nbytes) + iterating


def compare(jobs: Iterator[Job], device: str, budget: float, picard: bool) -> np.ndarray:
    """Print a row for each job, and return the speed-ups over each peer, jobs x peers."""
    peers = ["FastICA", "FastICA on float32"] + ["Picard-O"] * picard
    header("job", "EFICA", *peers, "floor", "peak memory")
    return np.array([_compare(*job, device, budget, picard) for job in jobs])


def _compare(name: str, draw: Callable, device: str, budget: float, picard: bool) -> np.ndarray:
    """Most of FastICA's time is NumPy's tanh, which is several times slower in float64 on some
    CPUs. So it also gets a float32 copy, for free."""
    times, qualities, floors = [], [], []
    for seed in range(SEEDS):
        (X, mixing), model = draw(seed), EFICA(device=device, random_state=seed)
        solvers = [lambda X=X, model=model: model.fit(X).components_]
        solvers += [partial(problems.fastica, given, seed) for given in (X, X.astype("f4"))]
        solvers += [partial(problems.picard_o, X, seed, PICARD_TOLERANCE)] * picard
        results = [best_time(solvers[0], budget), *(peer_time(s, budget) for s in solvers[1:])]
        times.append([time for time, _ in results])
        qualities.append([quality(X, mixing, found) for _, found in results])
        floors.append(arithmetic_floor(X, model))
    typical, unit = np.median(times, 0), "{:.2f} bits" if mixing is None else "{:.1f} dB"
    words = ["failed" if np.isnan(q) else unit.format(q) for q in np.median(qualities, 0)]
    ours, *peers = (f"{seconds(t)}, {word}" for t, word in zip(typical, words, strict=True))
    ratios = typical[1:] / typical[0]
    peers = [f"**{ratio:.1f}x**: {cell}" for ratio, cell in zip(ratios, peers, strict=True)]
    row(name, ours, *peers, seconds(median(floors)), megabytes(peak_memory(solvers[0])))
    return ratios


def other_calls(device: str, n: int, budget: float) -> None:
    X, _ = problems.mixture(problems.FAMILIES["Laplace"], n, 64, 0)
    ours = EFICA(device=device, random_state=0).fit(X[:20_000])
    theirs = FastICA(whiten_solver="eigh", random_state=0).fit(X[:20_000])

    def stream(model: Whitening | IncrementalPCA) -> np.ndarray:
        for batch in np.split(X, n // 1000):
            model.partial_fit(batch)
        return model.components_

    rng = np.random.default_rng(0)
    wide = rng.laplace(size=(400, 10)) @ rng.normal(size=(10, n // 4))
    wide += rng.normal(size=wide.shape)
    calls = {
        f"10 components of 400 x {n // 4:,}, against FastICA": (
            lambda: EFICA(10, device=device, random_state=0).fit(wide),
            lambda: FastICA(10, random_state=0).fit(wide),
        ),
        f"`transform` of {n:,} x 64, against FastICA's": (
            lambda: ours.transform(X),
            lambda: theirs.transform(X),
        ),
        "`Whitening.partial_fit` on those, by 1,000 rows, against IncrementalPCA's": (
            lambda: stream(Whitening(device=device)),
            lambda: stream(IncrementalPCA(whiten=True)),
        ),
    }
    header("call", "afsolvers", "scikit-learn", "speed-up", "peak memory")
    for name, runs in calls.items():
        own, peer = best_time(runs[0], budget)[0], peer_time(runs[1], budget)[0]
        row(
            name, seconds(own), seconds(peer), f"{peer / own:.1f}x", megabytes(peak_memory(runs[0]))
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="of fixed, sweep and other; by default all")
    parser.add_argument("--picard", action="store_true", help="also the far slower Picard-O")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--quick", action="store_true", help="small sizes, for a rehearsal")
    parser.add_argument("--seed", type=int, default=0, help="of the sweep")
    options = parser.parse_args()
    device, quick = options.device, options.quick
    parts, budget = options.parts or ["fixed", "sweep", "other"], 0.1 if quick else 0.4
    EFICA(device=device).fit(np.random.default_rng(0).laplace(size=(500, 2)))  # compiles
    describe_machine(["python-picard"])
    print(f"\nMedians of {SEEDS} seeds, with the mean ISR or the information removed.")
    if "fixed" in parts:
        compare(fixed_jobs(quick), device, budget, options.picard)
    if "sweep" in parts:
        sweep = swept_jobs(3, 1e5, options.seed) if quick else swept_jobs(16, 3e6, options.seed)
        for ratios in compare(sweep, device, budget / 3, options.picard).T:
            print(f"\nGeometric mean {geometric_mean(ratios):.1f}x, worst {min(ratios):.1f}x.")
    if "other" in parts:
        other_calls(device, 20_000 if quick else 200_000, 2 * budget)


if __name__ == "__main__":
    main()
