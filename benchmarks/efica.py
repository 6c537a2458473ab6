"""The speed of EFICA beside that of FastICA and Picard-O, as Markdown tables."""

import argparse
from collections.abc import Iterator
from importlib.util import find_spec
from statistics import geometric_mean

import numpy as np
from sklearn.decomposition import FastICA, IncrementalPCA

import ica_problems as problems
from afsolvers import EFICA, Whitening
from measure import best_time, describe_machine, floor, header, megabytes, peak_memory, row, seconds

SHAPES = {(5000, 8): 1.5, (100_000, 64): 3, (60_000, 256): 3, (2_000_000, 16): 4}  # with goals
SWEPT = ["Laplace", "uniform", "half Laplace, half uniform", "Student t, 5", "gamma(4)", "logistic"]
PICARD_TOLERANCE = 1e-4  # loose, yet about as accurate as FastICA on its defaults

Job = tuple[str, np.ndarray, np.ndarray | None, float | None]
"""A name, the samples, the mixing matrix if it is known, and the speed-up aimed at."""


def fixed_jobs(quick: bool) -> Iterator[Job]:
    for (n, d), goal in SHAPES.items():
        n, d = (min(n, 20_000), min(d, 24)) if quick else (n, d)
        yield f"{n:,} x {d}", *problems.mixture(problems.FAMILIES["Laplace"], n, d, 0), goal
    if not quick:
        for name, X in problems.recordings().items():
            yield f"{name}, {X.shape[0]:,} x {X.shape[1]}", X, None, 3


def swept_jobs(count: int, most: float, seed: int) -> Iterator[Job]:
    """Random shapes of at most `most` elements, source families, dtypes and memory orders."""
    rng = np.random.default_rng(seed)
    for case in range(count):
        d = round(np.exp(rng.uniform(np.log(3), np.log(min(64, np.sqrt(most / 300))))))
        n = round(np.exp(rng.uniform(np.log(300 * d), np.log(most / d))))
        family, dtype, order = (str(rng.choice(x)) for x in (SWEPT, ["f4", "f8"], ["C", "F"]))
        X, mixing = problems.mixture(problems.FAMILIES[family], n, d, case)
        X = np.asarray(X, dtype, order)
        yield f"{n:,} x {d}, {family}, {X.dtype}, {order}", X, mixing, None


def quality(X: np.ndarray, mixing: np.ndarray | None, components: np.ndarray) -> str:
    if len(components) != X.shape[1] or not np.isfinite(components).all():
        return "failed"
    if mixing is None:
        return f"{problems.information_removed(X, components):.2f} bits"
    return f"{problems.decibels(problems.isr_by_source(components, mixing)):.1f} dB"


def arithmetic_floor(X: np.ndarray, model: EFICA) -> float:
    """Covariance and whitening in float64, and two float32 products for each full iteration."""
    n, d = X.shape
    passes = model.n_iter_ + model.n_iter_finetune_
    iterating = floor(passes * 4.0 * n * d * d, passes * 4.0 * n * d, "float32")
    return floor(3.0 * n * d * d, 2.0 * X.nbytes) + iterating


def compare(jobs: Iterator[Job], device: str, budget: float) -> list[float]:
    """Print a row for each job, and return the speed-ups over the faster peer."""
    header("job", "EFICA", "FastICA", "Picard-O", "speed-up", "goal", "floor", "peak memory")
    return [_compare(*job, device, budget) for job in jobs]


def _compare(
    name: str,
    X: np.ndarray,
    mixing: np.ndarray | None,
    goal: float | None,
    device: str,
    budget: float,
) -> float:
    model = EFICA(device=device, random_state=0)
    memory = peak_memory(lambda: model.fit(X))
    solvers = [lambda: model.fit(X).components_, lambda: problems.fastica(X)]
    if find_spec("picard"):
        solvers.append(lambda: problems.picard_o(X, tol=PICARD_TOLERANCE))
    results = [best_time(solver, budget) for solver in solvers]
    cells = [f"{seconds(time)}, {quality(X, mixing, found)}" for time, found in results]
    ratio = min(time for time, _ in results[1:]) / results[0][0]
    limits = f"{goal}x" if goal else "", seconds(arithmetic_floor(X, model)), megabytes(memory)
    row(name, *[*cells, "absent"][:3], f"{ratio:.1f}x", *limits)
    return ratio


def other_calls(device: str, n: int, budget: float) -> None:
    X, _ = problems.mixture(problems.FAMILIES["Laplace"], n, 64, 0)
    ours = EFICA(device=device, random_state=0).fit(X[:20_000])
    theirs = FastICA(whiten_solver="eigh", random_state=0).fit(X[:20_000])

    def stream(model: Whitening | IncrementalPCA) -> np.ndarray:
        for batch in np.split(X, n // 1000):
            model.partial_fit(batch)
        return model.components_

    calls = {
        "EFICA.transform, against FastICA's": (
            lambda: ours.transform(X),
            lambda: theirs.transform(X),
        ),
        "Whitening.partial_fit by 1,000 rows, against IncrementalPCA's": (
            lambda: stream(Whitening(device=device)),
            lambda: stream(IncrementalPCA(whiten=True)),
        ),
    }
    header(f"call on {n:,} x 64", "afsolvers", "scikit-learn", "speed-up", "peak memory")
    for name, runs in calls.items():
        own, peer = (best_time(run, budget)[0] for run in runs)
        row(
            name, seconds(own), seconds(peer), f"{peer / own:.1f}x", megabytes(peak_memory(runs[0]))
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--quick", action="store_true", help="small sizes, for a rehearsal")
    parser.add_argument("--seed", type=int, default=0, help="of the sweep")
    options = parser.parse_args()
    device, quick = options.device, options.quick
    budget = 0.1 if quick else 1.0
    EFICA(device=device).fit(np.random.default_rng(0).laplace(size=(500, 2)))  # compiles
    describe_machine(["python-picard"])
    print("\nEach time comes with the mean ISR (lower is better) or the information removed.")
    compare(fixed_jobs(quick), device, budget)
    sweep = swept_jobs(3, 1e5, options.seed) if quick else swept_jobs(16, 3e6, options.seed)
    ratios = compare(sweep, device, budget / 3)
    print(f"\nSweep: geometric mean {geometric_mean(ratios):.1f}x, worst {min(ratios):.1f}x.")
    other_calls(device, 20_000 if quick else 200_000, budget)


if __name__ == "__main__":
    main()
