"""Jobs for the other losses and penalties, and an objective that shares no code with ours."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse, special

from afsolvers import elastic_net_path
from regression_jobs import autoregressive, scattered
from regression_problems import draw


@dataclass(frozen=True)
class Job:
    family: str
    X: Any
    Y: np.ndarray
    l1_ratio: float
    group_size: int = 1
    joint: bool = False
    alphas: tuple[float, ...] = ()

    @property
    def shape(self) -> str:
        return " x ".join(f"{size:,}" for size in (*self.X.shape, self.Y.shape[1]))

    @property
    def options(self) -> dict[str, Any]:
        groups = np.arange(self.X.shape[1]) // self.group_size if self.group_size > 1 else None
        return {"l1_ratio": self.l1_ratio, "feature_groups": groups, "joint": self.joint}

    def down_to(self, fraction: float, steps: int = 1) -> "Job":
        """`fraction` is the last alpha over the targets' largest alpha_max."""
        top = elastic_net_path(self.X, self.Y, family=self.family, alphas=1, **self.options).alphas
        return replace(self, alphas=tuple(top.max() * np.geomspace(fraction, 1, steps)[::-1]))

    def objectives(self, found: np.ndarray) -> np.ndarray:
        """Of each model and alpha, from (targets, alphas, features and then the intercept)."""
        (n, k), steps = self.Y.shape, len(self.alphas)
        found = found.reshape(k, steps, -1)
        b, y = found[..., :-1], self.Y.T[:, None]
        z = (self.X @ b.reshape(k * steps, -1).T).T.reshape(k, steps, n) + found[..., -1:]
        losses = {
            "gaussian": lambda: (y - z) ** 2 / 2,
            "binomial": lambda: np.logaddexp(0, z) - y * z,
            "poisson": lambda: np.exp(z) - y * z - y + special.xlogy(y, y),
            "multinomial": lambda: -y * special.log_softmax(z, 0),
        }[self.family]().mean(2)
        squares = (b * b).reshape(k, steps, -1, self.group_size).sum(3)
        if self.joint:
            losses, squares = losses.sum(0, keepdims=True), squares.sum(0, keepdims=True)
        l1, l2 = np.sqrt(self.group_size * squares).sum(2), squares.sum(2) / 2
        values = losses + np.array(self.alphas) * (self.l1_ratio * l1 + (1 - self.l1_ratio) * l2)
        return values.sum(0) if self.family == "multinomial" else values


def job(family: str, n: int, p: int, k: int, rho: float, l1_ratio: float, seed: int = 0) -> Job:
    """AR(rho) columns. Each target has about min(n, p) / 20 true features."""
    X = autoregressive(n, p, 1, rho, seed)[0]
    Y = draw(np.random.default_rng(seed), family, X, k, max(min(n, p) // 20, 3), 2)
    return Job(family, X, Y, l1_ratio)


def structured(base: Job, group_size: int = 1, joint: bool = False, seed: int = 0) -> Job:
    """With targets that depend on the same few groups of features."""
    rng, (n, p) = np.random.default_rng(seed), base.X.shape
    groups = rng.choice(p // group_size, max(min(n, p) // 15 // group_size, 1), replace=False)
    used = (groups[:, None] * group_size + np.arange(group_size)).ravel()
    Y = draw(rng, base.family, base.X[:, used], base.Y.shape[1], len(used), 2)
    return replace(base, Y=Y, group_size=group_size, joint=joint)


def _sparse() -> Job:
    X = sparse.csc_array(scattered(20_000, 50_000, 0.002)[0])
    return Job("binomial", X, draw(np.random.default_rng(0), "binomial", X, 1, 500, 2), 0.9)


TABLE: dict[str, Callable[[], Job]] = {
    "logistic": lambda: job("binomial", 100_000, 200, 1, 0.7, 0.5).down_to(1e-2),
    "logistic path": lambda: job("binomial", 10_000, 500, 1, 0.9, 0.5).down_to(1e-3, 100),
    "wide logistic path": lambda: job("binomial", 300, 20_000, 1, 0.6, 0.9).down_to(1e-2, 100),
    "sparse logistic": lambda: _sparse().down_to(0.1),
    "independent labels": lambda: job("binomial", 5000, 300, 100, 0.7, 0.5).down_to(2e-2),
    "multinomial": lambda: job("multinomial", 5000, 100, 8, 0.7, 0.5).down_to(2e-2),
    "Poisson": lambda: job("poisson", 20_000, 100, 50, 0.7, 0.5).down_to(1e-2),
    "group lasso path": lambda: structured(job("gaussian", 1000, 5000, 1, 0.6, 1), 10).down_to(
        0.1, 50
    ),
    "shared features": lambda: structured(
        job("gaussian", 300, 5000, 50, 0.6, 1), joint=True
    ).down_to(0.2),
}


def sweep(count: int, seed: int) -> Iterator[tuple[str, Job]]:
    """Random losses, penalties, shapes and correlations. Half have columns in different units."""
    rng = np.random.default_rng(seed)
    for case in range(count):
        kind = ["binomial", "poisson", "multinomial", "groups", "joint", "binomial"][case % 6]
        n, p = np.inf, 1
        while n * p > 3e6:
            n, p = int(10 ** rng.uniform(2, 4.7)), 10 * int(10 ** rng.uniform(0.3, 2.7))
        many = kind in ("multinomial", "joint") or rng.random() < 0.3
        k, steps = (int(rng.integers(3, 12)), 1) if many else (1, int(rng.choice([1, 50])))
        rho, l1_ratio = rng.choice([0, 0.5, 0.9]), float(rng.choice([0.2, 0.5, 0.9, 1]))
        plain = kind not in ("groups", "joint")
        made = job(
            kind if plain else "gaussian", n, p, k, rho, l1_ratio if plain else 1, seed + case
        )
        made = made if plain else structured(made, *((5, False) if kind == "groups" else (1, True)))
        units = 10 ** rng.uniform(-0.5, 0.5, p) ** (unscaled := rng.integers(2))
        fraction = 10 ** rng.uniform(-2.5 if n > 2 * p else -1.5, -0.7)
        name = f"{kind}{' path' * (steps > 1)}, rho {rho}, l1_ratio {made.l1_ratio}"
        name += ", unscaled" * unscaled
        yield name, replace(made, X=made.X * units).down_to(fraction, steps)
