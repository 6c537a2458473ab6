"""What a user would write in CuPy: textbook algorithms, in the data's float64."""

from collections.abc import Iterator, Sequence
from typing import Any

import cupy as xp
import numpy as np


def _moments(X: Any, Y: Any) -> tuple[Any, Any, Any]:
    """The centred Gram matrix and cross products, and FISTA's step."""
    X, Y = X - X.mean(0), Y - Y.mean(0)
    gram = X.T @ X / len(X)
    return gram, X.T @ Y / len(X), 1 / xp.linalg.eigvalsh(gram)[-1]


def _iterates(moments: tuple[Any, Any, Any], b: Any, l1: Any, l2: Any, count: int) -> Iterator[Any]:
    gram, cross, step = moments
    ahead, l1, l2 = b, l1 * step, l2 * step
    for i in range(count):
        pull = ahead + step * (cross - gram @ ahead)
        b, previous = (pull - xp.clip(pull, -l1, l1)) / (1 + l2), b
        ahead = b + i / (i + 3) * (b - previous)
        yield b


def _last(iterates: Iterator[Any], b: Any) -> Any:
    for each in iterates:
        b = each
    return b


def fista(X: np.ndarray, Y: np.ndarray, alpha: float, l1_ratio: float, count: int) -> np.ndarray:
    """The coefficients after `count` iterations, targets x features."""
    moments = _moments(xp.asarray(X), xp.asarray(Y))
    b = xp.zeros_like(moments[1])
    return _last(_iterates(moments, b, alpha * l1_ratio, alpha * (1 - l1_ratio), count), b).get().T


def _grid(cross: Any, l1_ratio: float, fractions: np.ndarray) -> Any:
    return xp.asarray(fractions)[:, None] * (xp.abs(cross).max(0) / l1_ratio)


def counts_on_path(
    X: np.ndarray, Y: np.ndarray, l1_ratio: float, fractions: np.ndarray, within: float
) -> list[int]:
    """The fewest iterations at each step of a warm-started path that bring all targets `within`
    their optimal objectives."""
    X, Y = xp.asarray(X), xp.asarray(Y)
    moments = gram, cross, _ = _moments(X, Y)
    b, counts, null = xp.zeros_like(cross), [], Y.var(0) / 2
    for alpha in _grid(cross, l1_ratio, fractions):
        l1, l2 = alpha * l1_ratio, alpha * (1 - l1_ratio)
        tried = xp.stack([b, *_iterates(moments, b, l1, l2, 300)])
        pushed = xp.stack([gram @ each for each in tried])
        terms = tried * (pushed / 2 - cross + l2 / 2 * tried) + l1 * xp.abs(tried)
        values = (null + terms.sum(1)).get()
        counts.append(int((values <= (1 + within) * values.min(0)).all(1).argmax()))
        b = tried[counts[-1]]
    return counts


def cross_validated(
    X: np.ndarray, Y: np.ndarray, l1_ratio: float, fractions: np.ndarray, counts: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Each target's best alpha in five folds, and its coefficients there."""
    X, Y = xp.asarray(X), xp.asarray(Y)
    whole = _moments(X, Y)
    alphas = _grid(whole[1], l1_ratio, fractions)
    errors = xp.zeros_like(alphas)
    for test in np.array_split(np.arange(len(X)), 5):
        train = np.delete(np.arange(len(X)), test)
        moments = _moments(X[train], Y[train])
        x, y = X[test] - X[train].mean(0), Y[test] - Y[train].mean(0)
        b = xp.zeros_like(whole[1])
        for i, (alpha, count) in enumerate(zip(alphas, counts, strict=True)):
            b = _last(_iterates(moments, b, alpha * l1_ratio, alpha * (1 - l1_ratio), count), b)
            errors[i] += ((y - x @ b) ** 2).sum(0)
    best = alphas[errors.argmin(0), xp.arange(Y.shape[1])]
    b = _last(_iterates(whole, b, best * l1_ratio, best * (1 - l1_ratio), max(counts)), b)
    return best.get(), b.get().T


def fastica(X: np.ndarray) -> np.ndarray:
    """The unmixing matrix, by scikit-learn's defaults."""

    def inverse_root(matrix: Any) -> Any:
        values, vectors = xp.linalg.eigh(matrix)
        return vectors / xp.sqrt(values) @ vectors.T

    Z = xp.asarray(X)
    Z = Z - Z.mean(0)
    whitening = inverse_root(Z.T @ Z / len(Z))
    Z, W = Z @ whitening, xp.eye(len(whitening))
    for _ in range(200):
        g = xp.tanh(Z @ W.T)
        new = g.T @ Z / len(Z) - (1 - (g * g).mean(0))[:, None] * W
        W, previous = inverse_root(new @ new.T) @ new, W
        if 1 - xp.abs((W * previous).sum(1)).min() < 1e-4:
            break
    return (W @ whitening).get()
