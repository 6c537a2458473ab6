"""Simulated columns and targets, which the tests use too."""

import numpy as np
from scipy import special


def correlated(rng, n, p, k=None, rho=0.5, noise=0.5, nonzero=5):
    """AR(rho) columns, and targets made from a few of them."""
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    B = rng.standard_normal((p, k or 1)) * (rng.random((p, k or 1)) < nonzero / p)
    B[rng.integers(p)] = 1.5
    Y = X @ B + noise * rng.standard_normal((n, k or 1)) + 2
    return X, Y if k else Y[:, 0]


def reservoir(rng, n, p, k, drive=0.1):
    """Echo state network states, and delayed products of the input as targets."""
    W = rng.standard_normal((p, p)) * 0.9 / np.sqrt(p)
    feed, u = rng.uniform(-drive, drive, p), rng.uniform(-1, 1, n + 100)
    X = np.zeros((n + 100, p))
    for t in range(1, n + 100):
        X[t] = np.tanh(W @ X[t - 1] + feed * u[t])
    Y = np.column_stack([np.roll(u, d) + np.roll(u, d) * np.roll(u, d + 1) for d in range(k)])
    return X[100:], Y[100:]


def draw(rng, family, X, k, nonzero=5, strength=1.5):
    """Targets (n, k) that depend on a few of the columns."""
    B = rng.standard_normal((X.shape[1], k)) * (rng.random((X.shape[1], k)) < nonzero / X.shape[1])
    B[rng.integers(X.shape[1])] += rng.choice([-1, 1], k)
    z = np.asarray(X @ B)
    z = strength * (z - z.mean(0)) / (z.std(0) + 1e-300)
    if family == "binomial":
        return (rng.random(z.shape) < special.expit(z)) * 1.0
    if family == "multinomial":
        return np.eye(k)[(z + rng.gumbel(size=z.shape)).argmax(1)]
    if family == "poisson":
        return rng.poisson(np.exp(z / 3 + 0.5)) * 1.0
    return z + rng.standard_normal(z.shape) + 2
