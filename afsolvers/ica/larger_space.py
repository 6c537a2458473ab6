"""Tuning of a few rows in a larger space, where the model of independent sources may not hold.

If it does, the symmetric stage and tuning estimate the same source, and differ by no more than the
former's sampling error (Hausman, 1978). Among delayed copies of a signal it doesn't: tuning then
leads a row away, to a sum of sources of still lower entropy.
"""

import logging
from dataclasses import replace

import numpy as np

from ..runtime.progress import Tick
from ..samples.rows import Rows
from .gaussianity import GRID
from .refinement import Tuned, fine_tune

logger = logging.getLogger(__name__)

_MARGIN = 3.0  # times the expected squared error; independent sources seldom move by twice that
_SPARE_DIMENSIONS = 10  # in few dimensions an error can be far above its expectation
_LEAST_VARIANCE = 0.05  # that of a two-level source is 0, to within the histogram's bins


def tune_in_larger_space(
    rows: Rows, unmixing: np.ndarray, shares: np.ndarray, tol: float, max_iter: int, tick: Tick
) -> Tuned:
    """As `fine_tune`, but a row that would move too far for a refinement stays as it was."""
    found = fine_tune(rows, unmixing, shares, tol, 0, tick)
    if not max_iter:
        return found
    tuned = fine_tune(rows, found.unmixing, found.shares, tol, max_iter, tick)
    moves = 1 - (found.unmixing * tuned.unmixing).sum(1, keepdims=True) ** 2
    strayed = moves > _MARGIN * _expected_error(found, rows.n)[:, None]
    if not strayed.any():
        return tuned
    logger.info("Tuning led %d components astray, which stay untuned", strayed.sum())
    unmixing = np.where(strayed, found.unmixing, tuned.unmixing)
    shares = np.where(strayed, found.shares, tuned.shares)
    return replace(fine_tune(rows, unmixing, shares, tol, 0, tick), n_iter=tuned.n_iter)


def _expected_error(found: Tuned, n: int) -> np.ndarray:
    """The squared error of each of FastICA's rows: V / n in each dimension, for g = tanh."""
    shares, g, dimensions = found.shares, np.tanh(GRID), found.unmixing.shape[1]
    linear = shares @ (g * GRID)
    residual = shares @ g**2 - (shares @ g) ** 2 - linear**2
    variance = np.maximum(residual / (linear - shares @ (1 - g * g)) ** 2, _LEAST_VARIANCE)
    scatter = len(found.stretches) * found.stretches.var(0, ddof=1).mean(1)
    repeats = np.maximum(scatter / (n * (1 + found.scores.information)), 1)
    return (dimensions + _SPARE_DIMENSIONS) * variance * repeats / n
