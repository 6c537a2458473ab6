"""Columns that other columns make superfluous."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ...samples.matrices import EPS, as_column
from .gram import TRUSTED, Gram
from .lanes import Solution

_NONE = np.empty(0, np.intp)

Normal = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From rows of coefficients b to X'X b and |X b|^2."""


def rank_cut(singular_values: np.ndarray) -> float:
    """The singular value of columns of length 1 below which they count as dependent."""
    return EPS * (32 + len(singular_values) ** 0.5) * singular_values.max(initial=1)


class Redundancy(NamedTuple):
    """Exact dependence among some columns."""

    features: np.ndarray
    """With these at zero, the rest are well-conditioned and fit as well."""
    null: np.ndarray
    """Rows of coefficients that change no prediction."""
    errors: np.ndarray
    """But for rounding: the most that each row may add to the residual's length."""

    def to_least_norm(self, found: Solution, weights: np.ndarray) -> None:
        """Move a solution to that of the equal fits whose weighted squares sum to the least."""
        xp, roots = found.xp, np.sqrt(weights)
        scaled = self.null * roots
        lengths = np.linalg.norm(scaled, axis=1)
        inverse = np.linalg.pinv(scaled / lengths[:, None]) * roots[:, None] / lengths
        amounts = xp.matmul(found.coefs, xp.upload(inverse, np.float64))
        found.coefs = found.coefs - xp.matmul(amounts, xp.upload(self.null, np.float64))
        (moved,) = xp.download(xp.matmul(xp.abs(amounts), as_column(xp, self.errors)))
        found.gaps = (np.sqrt(found.gaps) + moved.reshape(found.gaps.shape)) ** 2


def pivoted(matrix: np.ndarray, norms: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """The Cholesky factor of a scaled Gram matrix, its columns' order, and how many it trusts."""
    u, order, rank, _ = lapack.dpstrf(matrix / norms / norms[:, None], len(norms) * TRUSTED)
    return u, order - 1, rank


def redundancy(
    matrix: np.ndarray, features: np.ndarray, norms: np.ndarray, normal: Normal
) -> Redundancy | None:
    """From the Gram matrix of `features`. None if they are only nearly dependent.

    That matrix can only suggest combinations. Products with the samples, by `normal`, show
    whether they vanish, and refine them once if they don't.
    """
    size, (u, order, rank) = len(features), pivoted(matrix, norms[features])
    if rank in (0, size):
        return None
    kept, spare, factor = features[order[:rank]], features[order[rank:]], u[:rank, :rank]
    null = np.zeros((len(spare), len(norms)))
    null[np.arange(len(spare)), spare] = 1
    null[:, kept] = -lapack.dtrtrs(factor, u[:rank, rank:])[0].T
    for _ in range(2):
        errors = rank_cut(np.ones(size)) * np.abs(null).sum(1)
        null[np.abs(null) <= errors[:, None] / size] = 0
        products, squares = normal(null / norms)
        if (squares <= errors**2).all():
            return Redundancy(spare, null / norms, 2 * errors)
        null[:, kept] -= lapack.dpotrs(factor, (products / norms)[:, kept].T)[0].T
    return None


def twins(
    gram: Gram, y_norm: float, gradient: Callable[[np.ndarray | None], np.ndarray]
) -> np.ndarray:
    """The features that repeat an earlier one, up to a factor that their L1 weight shares.

    `gradient` gives X'r for one target at a row of coefficients, or at zero for None. Twins agree
    in that, at zero and at a random point.
    """
    penalty, norms = gram.penalty, gram.norms
    live = penalty.penalized
    first = (gradient(None) / norms)[live]
    close = 8 * gram.rounding
    if not (np.diff(np.sort(np.abs(first))) <= close * y_norm).any():
        return _NONE
    point = np.random.default_rng(0).standard_normal(len(norms)) * (y_norm or 1.0)
    second = (gradient((point / norms)[None]) / norms)[live]
    lower, upper, weight = penalty.lower[live], penalty.upper[live], (penalty.w1 / norms)[live]
    open_ = np.isinf(lower) & np.isinf(upper)
    signs = np.where(open_, np.sign(second), 1.0)
    order = np.flatnonzero(open_ | ((lower == 0) & np.isinf(upper)))
    order = order[np.argsort((signs * second)[order], kind="stable")]
    same = np.abs(np.diff((signs * second)[order])) <= close * np.abs(point).sum()
    same &= np.abs(np.diff((signs * first)[order])) <= close * y_norm
    same &= np.abs(np.diff(weight[order])) <= close * weight[order][1:]
    same &= np.diff(open_[order]) == 0
    if not same.any():
        return _NONE
    starts = np.flatnonzero(np.append(True, ~same))
    earliest = np.minimum.reduceat(order, starts)[np.cumsum(np.append(False, ~same))]
    return live[np.sort(order[order > earliest])]
