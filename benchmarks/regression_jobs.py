"""The elastic net jobs, and a check of results that shares no code with the library."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))

from regression import correlated, reservoir  # noqa: E402


@dataclass
class Job:
    X: Any
    Y: np.ndarray
    """(n, k), of unit variance, which makes glmnet's objective ours."""
    l1_ratio: float
    alphas: np.ndarray
    """One for a fit, more for a path."""

    @classmethod
    def of(cls, X: Any, Y: np.ndarray, l1_ratio: float, fraction: float, steps: int = 1) -> "Job":
        """`fraction` is the last alpha over the targets' largest alpha_max."""
        Y = Y.reshape(X.shape[0], -1).astype(float)
        Y = Y / Y.std(0)
        top = np.abs(X.T @ (Y - Y.mean(0))).max() / len(Y) / l1_ratio
        alphas = top * np.geomspace(fraction, 1, steps)[::-1]
        return cls(X, Y.astype(X.dtype), l1_ratio, alphas)

    @property
    def shape(self) -> str:
        return " x ".join(f"{size:,}" for size in (*self.X.shape, self.Y.shape[1]))

    def bounds(self, coefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For coefficients (k, steps, p): their objectives, and lower bounds on the optima."""
        X, (n, k) = self.X.astype(float, copy=False), self.Y.shape
        b = coefs.reshape(-1, X.shape[1]).T.astype(float)
        y = self.Y.astype(float).repeat(len(self.alphas), 1)
        y -= y.mean(0)
        r = y - X @ b
        r -= r.mean(0)
        alphas = np.tile(self.alphas, k)
        l1, l2 = alphas * self.l1_ratio, alphas * (1 - self.l1_ratio)
        primal = (r * r).mean(0) / 2 + l1 * np.abs(b).sum(0) + l2 / 2 * (b * b).sum(0)
        g = np.abs(X.T @ r) / n
        if self.l1_ratio == 1:
            r, conjugate = r * np.minimum(1, l1 / g.max(0)), 0.0
        else:
            conjugate = (np.maximum(g - l1, 0) ** 2).sum(0) / (2 * l2)
        return primal, (r * y - r * r / 2).mean(0) - conjugate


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


TABLE: dict[str, Callable[[], Job]] = {
    "small": lambda: Job.of(*autoregressive(500, 20, 1, 0.5), 0.5, 1e-2),
    "tall": lambda: Job.of(*autoregressive(100_000, 300, 1, 0.7), 0.5, 1e-2),
    "many targets": lambda: Job.of(*autoregressive(10_000, 500, 500, 0.7), 0.5, 5e-3),
    "echo state network": lambda: Job.of(*states(8000, 500, 10), 0.5, 1e-4),
    "wide": lambda: Job.of(*autoregressive(500, 20_000, 1, 0.6), 0.9, 5e-2),
    "wide, several targets": lambda: Job.of(*autoregressive(300, 5000, 50, 0.6), 0.9, 1e-1),
    "wide path": lambda: Job.of(*autoregressive(300, 20_000, 1, 0.6), 0.9, 1e-2, 100),
    "tall path": lambda: Job.of(*autoregressive(10_000, 1000, 1, 0.9), 0.5, 1e-3, 100),
    "sparse": lambda: Job.of(*scattered(20_000, 50_000, 0.002), 0.9, 5e-2),
}


def sweep(count: int, seed: int) -> Iterator[tuple[str, Job]]:
    """Random shapes, correlations, penalties, dtypes and memory orders."""
    rng = np.random.default_rng(seed)
    for case in range(count):
        while True:
            n, p = (int(10 ** rng.uniform(low, high)) for low, high in ((1.7, 5), (1, 4.3)))
            k, steps = [(1, 1), (1, 1), (int(10 ** rng.uniform(0.3, 2)), 1), (1, 50)][case % 4]
            if n * p <= 1e7 and n * p * k <= 2e8:
                break
        rho, l1_ratio = rng.choice([0, 0.5, 0.9, 0.99]), rng.choice([0.1, 0.5, 0.9, 1])
        fraction = 10 ** rng.uniform(-3 if n > p else -2, -0.7)
        dtype, order = rng.choice(["float32", "float64"]), rng.choice(["C", "F"])
        X, Y = autoregressive(n, p, k, rho, seed + case + 1)
        kind = "path" if steps > 1 else "fit"
        name = f"{kind}, rho {rho}, l1_ratio {l1_ratio}, alpha {fraction:.1g}, {dtype} {order}"
        yield name, Job.of(np.asarray(X, dtype, order), Y, l1_ratio, fraction, steps)


def real(folder: Path) -> Iterator[tuple[str, Job]]:
    """Those of the real regression sets that are in `folder`, as .npz files of X and y."""
    for name in ("prostate", "diabetes64", "riboflavin", "eyedata", "gasoline", "tecator", "yeast"):
        if (folder / f"{name}.npz").exists():
            data = np.load(folder / f"{name}.npz")
            yield name, Job.of(data["X"], data["y"], 0.5, 1e-2)
