"""A last refinement for sources with tails like Cauchy's.

A few samples hold most of their variance, and all the rest fit into a few bins of a histogram. No
score that is read off it can tell whether one source's outlier lies in the bulk of another.
"""

import numpy as np

from afsolvers_backends import Array, Backend

from ..samples.rows import Rows
from .gaussianity import GRID, leverage, quantile_bins
from .passes import average, on_host
from .refinement import Tuned, unit

_NARROW = 0.3  # the interquartile range; a Student t with 2 degrees has about 0.5
_LEVERAGE = 0.03  # sparse spikes are as narrow, but many of them share the variance
_LEAST_SCALE = 1e-5  # the rounding of outliers in float32
_SETTLED = 0.1  # of a leak's sampling variance
_MOST_PASSES = 12


def sharpened(rows: Rows, tuned: Tuned) -> np.ndarray | None:
    """The rows with those sources freed of each other, or None if there aren't two of them.

    Each is regressed on the others under Cauchy's likelihood at its own scale, by reweighting.
    """
    heavy = leverage(tuned.shares, rows.n) > _LEVERAGE
    if heavy.sum() > 1:
        low, high = GRID[quantile_bins(tuned.shares, 0.25)]
        heavy &= high - low < _NARROW
    if heavy.sum() < 2:
        return None
    w, (sample,) = tuned.unmixing[heavy], on_host(tuned.pairs.sample)
    least = np.linalg.eigvalsh(w @ w.T)[0] / 4
    for _ in range(_MOST_PASSES):
        low, centre, high = np.quantile(sample @ w.T, [0.25, 0.5, 0.75], 0, keepdims=True)
        scale = np.maximum((high - low) / 2, _LEAST_SCALE)
        slopes, curvatures = average(rows, _step, w.T, centre, scale**2)
        leaks = slopes / curvatures * (1 - np.eye(len(w)))
        w = unit(w - leaks @ w)
        if np.linalg.eigvalsh(w @ w.T)[0] < least:  # they are loud together, and would merge
            return None
        if (rows.n * leaks**2 < _SETTLED * scale.T**2).all():
            break
    unmixing = tuned.unmixing.copy()
    unmixing[heavy] = w
    return unmixing


def _step(xp: Backend, z: Array, unmixing: Array, centre: Array, variance: Array) -> list[Array]:
    y, square, weight, score = xp.fuse(_weighted)(xp.matmul(z, unmixing), centre, variance)
    return [xp.matmul(score, y, ta=True), xp.matmul(weight, square, ta=True)]


def _weighted(xp: Backend, sources: Array, centre: Array, variance: Array) -> tuple[Array, ...]:
    y = sources - centre
    square = y * y
    weight = 1 / (variance + square)
    return y, square, weight, weight * y
