"""Columns that other columns make superfluous."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ...samples.matrices import EPS
from .gram import TRUSTED, Gram

_NONE = np.empty(0, np.intp)


def rank_cut(singular_values: np.ndarray) -> float:
    """The singular value of columns of length 1 below which they count as dependent."""
    return EPS * (32 + len(singular_values) ** 0.5) * singular_values.max(initial=1)


class Redundancy(NamedTuple):
    """Exact dependence among unpenalized columns."""

    features: np.ndarray
    """With these at zero, the rest are well-conditioned and fit as well."""
    null: np.ndarray
    """Orthonormal rows of coefficients that change no prediction."""


def redundancy(factor: np.ndarray, features: np.ndarray, norms: np.ndarray) -> Redundancy | None:
    """From the QR factor of `features`. None if they are only nearly dependent."""
    _, s, vt = np.linalg.svd(factor / norms[features])
    rank = np.count_nonzero(s > rank_cut(s))
    if rank in (0, len(features)) or s[rank - 1] ** 2 < len(features) * TRUSTED:
        return None
    weights = np.where(np.abs(vt[rank:]) > rank_cut(s) / s[rank - 1], vt[rank:], 0)
    null = np.zeros((len(weights), len(norms)))
    null[:, features] = np.linalg.qr((weights / norms[features]).T)[0].T
    spare = linalg.qr(weights, mode="r", pivoting=True)[1][: len(weights)]
    return Redundancy(features[spare], null)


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
    starts = np.flatnonzero(np.r_[True, ~same])
    return live[np.setdiff1d(order, np.minimum.reduceat(order, starts))]
