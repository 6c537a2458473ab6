"""The elastic net jobs, and a check of results that shares no code with the library."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import linalg, sparse

from regression_problems import correlated, reservoir

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@dataclass
class Job:
    X: Any
    Y: np.ndarray
    """(n, k), of unit variance, which makes glmnet's objective ours."""
    l1_ratio: float
    alphas: np.ndarray
    """One for a fit, more for a path."""
    w: np.ndarray | None = None
    """Of mean 1."""
    folds: int = 0
    """With some, the job is to cross-validate the path."""

    @classmethod
    def of(
        cls, X: Any, Y: np.ndarray, l1_ratio: float, fraction: float, steps: int = 1, w: Any = None
    ) -> "Job":
        """`fraction` is the last alpha over the targets' largest alpha_max, or for ridge alpha."""
        Y = Y.reshape(X.shape[0], -1).astype(float)
        shares = np.full(len(Y), 1 / len(Y)) if w is None else w / w.sum()
        Y = Y / np.sqrt(shares @ (Y - shares @ Y) ** 2)
        top = np.abs(X.T @ ((Y - shares @ Y) * shares[:, None])).max() / l1_ratio if l1_ratio else 1
        alphas = top * np.geomspace(fraction, 1, steps)[::-1] if fraction else np.zeros(1)
        return cls(X, Y.astype(X.dtype), l1_ratio, alphas, None if w is None else w / w.mean())

    @property
    def shape(self) -> str:
        return " x ".join(f"{size:,}" for size in (*self.X.shape, self.Y.shape[1]))

    def bounds(self, coefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For coefficients (k, steps, p): their objectives, and lower bounds on the optima."""
        X, (n, k) = self.X.astype(float, copy=False), self.Y.shape
        shares = np.full(n, 1 / n) if self.w is None else self.w / n
        b = coefs.reshape(-1, X.shape[1]).T.astype(float)
        y = self.Y.astype(float).repeat(len(self.alphas), 1)
        y -= shares @ y
        r = y - X @ b
        r -= shares @ r
        alphas = np.tile(self.alphas, k)
        l1, l2 = alphas * self.l1_ratio, alphas * (1 - self.l1_ratio)
        primal = shares @ (r * r) / 2 + l1 * np.abs(b).sum(0) + l2 / 2 * (b * b).sum(0)
        if not alphas.any():  # least squares has no bound but its solution
            root = np.sqrt(shares)[:, None]
            span = linalg.orth((X - shares @ X) * root / X.std(0).clip(1e-300), 1e-11)
            return primal, ((y * root - span @ (span.T @ (y * root))) ** 2).sum(0) / 2
        g = np.abs(X.T @ (r * shares[:, None]))
        if self.l1_ratio == 1:
            r, conjugate = r * np.minimum(1, l1 / g.max(0)), 0.0
        else:
            conjugate = (np.maximum(g - l1, 0) ** 2).sum(0) / (2 * l2)
        return primal, shares @ (r * y - r * r / 2) - conjugate


def autoregressive(n: int, p: int, k: int, rho: float, seed: int = 0) -> tuple[Any, np.ndarray]:
    """AR(rho) columns. Each target has about min(p, n) / 10 true features, and noise of a ninth
    of its signal's variance."""
    nonzero = max(min(p, n) // 10, 2)
    return correlated(np.random.default_rng(seed), n, p, k, rho, nonzero**0.5 / 3, nonzero)


def scattered(n: int, p: int, density: float, seed: int = 0) -> tuple[Any, np.ndarray]:
    rng = np.random.default_rng(seed)
    X = sparse.random_array((n, p), density=density, rng=rng, data_sampler=rng.standard_normal)
    signal = X @ (rng.standard_normal(p) * (rng.random(p) < 0.01))
    return X.tocsc(), signal + signal.std() / 3 * rng.standard_normal(n)


def states(n: int, p: int, k: int, drive: float = 0.1) -> tuple[np.ndarray, np.ndarray]:
    return reservoir(np.random.default_rng(0), n, p, k, drive)


def one_hot(rng: np.random.Generator, n: int, p: int, variables: int) -> Any:
    """Every level of some categorical variables, of which the first levels are the commonest."""
    edges = np.arange(variables + 1) * p // variables
    levels = edges[:-1] + (np.diff(edges) * rng.random((n, variables)) ** 2).astype(int)
    rows = np.arange(n).repeat(variables).astype(np.int32)
    return sparse.csr_array((np.ones(levels.size), (rows, levels.ravel().astype(np.int32))), (n, p))


def targets(rng: np.random.Generator, X: Any, k: int) -> np.ndarray:
    """As in `autoregressive`, for any X."""
    p = X.shape[1]
    B = rng.standard_normal((p, k)) * (rng.random((p, k)) < min(X.shape) / 10 / p)
    B[rng.integers(p, size=2)] = 1.5
    signal = X @ B
    return signal + (signal.std(0) / 3 + 1e-3) * rng.standard_normal(signal.shape) + 2


def with_price(job: Job) -> Job:
    """The first column becomes a price, in units 100,000 times those of the others."""
    first = job.X[:, [0]]
    price = 1e5 * (3 + (first.toarray() if sparse.issparse(first) else first))
    if sparse.issparse(first):
        noise = np.random.default_rng(0).standard_normal(price.shape)
        return replace(job, X=sparse.hstack([price + 1e5 * noise, job.X[:, 1:]], "csc"))
    return replace(job, X=np.hstack([price, job.X[:, 1:]]))


def genotypes(n: int, p: int) -> tuple[np.ndarray, np.ndarray]:
    """Counts of linked alleles, a third of which repeat their neighbour."""
    rng = np.random.default_rng(0)
    cuts = rng.uniform(0, 1.6, p)
    X = sum(1.0 * (correlated(rng, n, p, 1, 0.9)[0] > cuts) for _ in range(2))
    X = X[:, np.maximum.accumulate(np.arange(p) * (rng.random(p) > 1 / 3))]
    signal = X[:, rng.choice(p, 20)] @ rng.standard_normal(20)
    return np.ascontiguousarray(X), signal + signal.std() * rng.standard_normal(n)


def _searched(job: Job) -> Job:
    return replace(job, folds=5)


def _categories(n: int, p: int, variables: int) -> tuple[Any, np.ndarray]:
    X = one_hot(rng := np.random.default_rng(0), n, p, variables)
    return X, targets(rng, X, 1)


TABLE: dict[str, Callable[[], Job]] = {
    "small": lambda: Job.of(*autoregressive(500, 20, 1, 0.5), 0.5, 1e-2),
    "tall": lambda: Job.of(*autoregressive(100_000, 300, 1, 0.7), 0.5, 1e-2),
    "many targets": lambda: Job.of(*autoregressive(10_000, 500, 500, 0.7), 0.5, 5e-3),
    "echo state network": lambda: Job.of(*states(8000, 500, 10), 0.5, 1e-4),
    "square, correlated": lambda: Job.of(*autoregressive(1500, 1400, 4, 0.95), 0.9, 1e-2),
    "wide": lambda: Job.of(*autoregressive(500, 20_000, 1, 0.6), 0.9, 5e-2),
    "wide, several targets": lambda: Job.of(*autoregressive(300, 5000, 50, 0.6), 0.9, 1e-1),
    "wide path": lambda: Job.of(*autoregressive(300, 20_000, 1, 0.6), 0.9, 1e-2, 100),
    "tall path": lambda: Job.of(*autoregressive(10_000, 1000, 1, 0.9), 0.5, 1e-3, 100),
    "sparse": lambda: Job.of(*scattered(20_000, 50_000, 0.002), 0.9, 5e-2),
    "a price column": lambda: with_price(Job.of(*autoregressive(2000, 6000, 1, 0.5), 0.5, 5e-2)),
    "a price column, sparse": lambda: with_price(
        Job.of(*scattered(20_000, 3000, 0.005), 0.5, 0.05)
    ),
    "ridge on one-hot columns": lambda: Job.of(*_categories(30_000, 1950, 10), 0, 1 / 30_000),
    "one wide ridge": lambda: Job.of(*autoregressive(1000, 4000, 500, 0.5), 0, 0.1),
    "CV, 1 target": lambda: _searched(Job.of(*autoregressive(10_000, 300, 1, 0.7), 0.5, 1e-3, 100)),
    "CV, 30 targets": lambda: _searched(
        Job.of(*autoregressive(10_000, 300, 30, 0.7), 0.5, 1e-3, 100)
    ),
    "CV, genotypes": lambda: _searched(Job.of(*genotypes(400, 3000), 1.0, 1e-2, 100)),
}


RIDGE_SEARCHES = [
    (3000, 800, 1000, "float64"),
    (3000, 800, 1000, "float32"),
    (600, 3000, 2000, "float32"),
    (300, 20_000, 200, "float32"),
    (1000, 1000, 10, "float32"),
]

_KINDS = "fit", "path", "fit", "targets", "ridge", "fit", "CV", "least squares", "targets"
_COLUMNS = "plain", "unscaled", "one-hot", "duplicates", "sparse"


def _random_job(rng: np.random.Generator, kind: str, columns: str) -> tuple[str, Job]:
    steps, is_direct = 50 if kind in ("path", "CV") else 1, kind in ("ridge", "least squares")
    density = 10 ** rng.uniform(-2.5, -1) if columns == "sparse" else 1
    while True:
        n, p = (int(10 ** rng.uniform(low, high)) for low, high in ((1.7, 5), (1, 4.3)))
        several = kind == "targets" or (is_direct and rng.random() < 0.5)
        k = int(10 ** rng.uniform(0.3, 2)) if several else 1
        small = n * p * density <= (2e6 if kind == "CV" else 1e7) and n * p * k <= 2e8
        if small and min(n, p) * density >= 3 and (kind != "least squares" or n > 2 * p):
            break
    rho, l1_ratio = rng.choice([0, 0.5, 0.9, 0.99]), rng.choice([0.1, 0.5, 0.9, 1])
    fraction = 10 ** rng.uniform(-3 if n > p else -2, -0.7) * (kind != "least squares")
    dtype, order = rng.choice(["float32", "float64"]), rng.choice(["C", "F"])
    if columns == "sparse":
        X = sparse.random_array((n, p), density=density, rng=rng, data_sampler=rng.standard_normal)
        X = X.tocsr() if order == "C" else X.tocsc()
    else:
        X = correlated(rng, n, p, 1, rho)[0]
    if columns == "one-hot":
        X[:, : p // 2] = one_hot(rng, n, p // 2, max(p // 40, 1)).toarray()
    if columns == "duplicates":
        X[:, rng.choice(p, p // 5)] = X[:, rng.choice(p, p // 5)]
    w = rng.exponential(size=n) if rng.random() < 0.25 else None
    job = Job.of(X, targets(rng, X, k), 0.0 if is_direct else l1_ratio, fraction, steps, w)
    if columns == "unscaled":  # a tenth of the columns; and all are off centre
        X = (X + rng.uniform(0, 5, p)) * 10 ** (rng.uniform(0, 4, p) * (rng.random(p) < 0.1))
    if columns == "sparse" and kind == "least squares":
        X = X.toarray()
    X = X.astype(dtype) if sparse.issparse(X) else np.asarray(X, dtype, order)
    facts = [kind, columns] + [f"rho {rho}"] * (columns != "sparse") + ["weights"] * (w is not None)
    facts += [f"l1_ratio {l1_ratio}"] * (not is_direct) + [f"alpha {fraction:.1g}"] * (fraction > 0)
    job = replace(job, X=X, Y=job.Y.astype(dtype), folds=5 * (kind == "CV"))
    return ", ".join([*facts, f"{dtype} {order}"]), job


def sweep(count: int, seed: int) -> Iterator[tuple[str, Job]]:
    """Each kind of job on each kind of columns, with random shapes, correlations, weights,
    penalties, dtypes and memory orders. 45 cases make one round."""
    for case in range(count):
        rng = np.random.default_rng([seed, case])
        yield _random_job(rng, _KINDS[case % len(_KINDS)], _COLUMNS[case % len(_COLUMNS)])


def real(folder: Path) -> Iterator[tuple[str, Job]]:
    """Those of the real regression sets that are in `folder`, as .npz files of X and y."""
    for name in ("prostate", "diabetes64", "riboflavin", "eyedata", "gasoline", "tecator", "yeast"):
        if (folder / f"{name}.npz").exists():
            data = np.load(folder / f"{name}.npz")
            yield name, Job.of(data["X"], data["y"], 0.5, 1e-2)
