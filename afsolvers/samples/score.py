"""The coefficient of determination, computed where the predictions are."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from afsolvers_backends import Array, Backend

from .cluster import open_rows
from .frames import naming_columns
from .inputs import as_matrix, as_weights


def _totals(xp: Backend, w: Array, *blocks: Array) -> list[Array]:
    return [xp.sum(block, 0) if w is None else xp.matmul(w, block, ta=True) for block in blocks]


def _sums(xp: Backend, predicted: Array, y: Array, w: Array, origin: Array) -> list[Array]:
    error = y - predicted
    return _totals(xp, w, error * error, y - origin)


def _spread(xp: Backend, predicted: Array, y: Array, w: Array, mean: Array) -> list[Array]:
    deviation = y - mean
    return _totals(xp, w, deviation * deviation)


def r_squared(y: Any, predicted: Any, sample_weight: Any = None) -> np.ndarray:
    """R^2 of each target, as scikit-learn's `r2_score` defines it, for any kinds of array."""
    fitted = as_matrix(predicted, "The prediction", vector=True)
    targets = as_matrix(y, "y", vector=True)
    (n, k), w = fitted.shape, as_weights(sample_weight, fitted.shape[0])
    if targets.shape != (n, k):
        raise ValueError(
            "X and y have inconsistent numbers of samples or targets: "
            f"the predictions have shape {(n, k)} and y has {targets.shape}."
        )
    if w is not None and not w.any():
        raise ValueError("sample_weight is all zero; at least one weight must be positive.")
    if n < 2:
        warnings.warn("R^2 is not defined for one sample.", UndefinedMetricWarning, stacklevel=3)
        return np.full(k, np.nan)
    rows = open_rows("auto", 0, fitted, targets, w)
    # Measured from a row that counts, the mean of a constant target is exact.
    row = 0 if w is None else int(w.argmax())
    (origin,) = rows.subset(slice(row, row + 1)).sum(lambda xp, _, y, w: [y], dtype=np.float64)
    errors, offset = rows.sum(_sums, origin, dtype=np.float64)
    if not np.isfinite(errors).all():
        with naming_columns(y=y):
            rows.require_finite(["The prediction", "y", "sample_weight"])
    mean = origin + offset / (n if w is None else w.sum())
    (spread,) = rows.sum(_spread, mean, dtype=np.float64)
    unexplained = np.divide(errors, spread, out=np.sign(errors), where=spread > 0)
    return 1 - unexplained[0]
