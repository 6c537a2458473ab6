"""Weights and offsets, which may differ between targets, and targets that are missing."""

from typing import Any

import numpy as np

from ...samples.frames import column_names
from ...samples.inputs import as_matrix, as_weights, is_dask, ndim, to_host


def _in_order(value: Any, name: str, targets: list[Any] | None) -> np.ndarray:
    """A host matrix, whose columns follow the targets' names if it has just those."""
    matrix, names = (
        np.asarray(to_host(as_matrix(value, name, vector=True)), float),
        column_names(value),
    )
    if (
        targets
        and names
        and names != targets
        and sorted(map(str, names)) == sorted(map(str, targets))
    ):
        return matrix[:, [names.index(each) for each in targets]]
    return matrix


def weighted_targets(
    y: Any, sample_weight: Any, names: list[Any] | None = None
) -> tuple[Any, np.ndarray | None, np.ndarray | None]:
    """The matrix `y` with numbers where it has no weight; a column of weights; and the targets' own
    weights, if they differ."""
    n, k = y.shape
    if sample_weight is None:
        return y, None, None
    own: Any = None
    if k > 1 and ndim(sample_weight) == 2 and np.shape(to_host(sample_weight))[1] > 1:
        own = _in_order(sample_weight, "sample_weight", names)
        if own.shape != (n, k):
            raise ValueError(f"sample_weight must have shape ({n},) or {n, k}, got {own.shape}.")
        as_weights(own.ravel(), own.size)
        sample_weight = own[:, 0]
    if own is None or (own == own[:, :1]).all():
        w, own = as_weights(sample_weight, n), None
    elif not (totals := own.sum(0)).all():
        j = int(totals.argmin())
        raise ValueError(f"sample_weight is all zero for target {names[j] if names else j}.")
    else:
        own = own * (n / totals)
        w = own.mean(1, keepdims=True)
    assert w is not None
    weights = w if own is None else own
    if weights.all():
        return y, w, own
    if is_dask(y):
        return np.where(weights > 0, y, 0), w, own
    values = to_host(y)
    if own is None and np.isfinite(values[w[:, 0] == 0]).all():
        return y, w, own
    # A value that counts is of the right size, and so costs no digits.
    return np.where(weights > 0, values, values[weights.argmax(0), np.arange(k)]), w, own


def as_offset(offset: Any, n: int, k: int) -> np.ndarray | None:
    """A host matrix with one column, or one for each target."""
    if offset is None:
        return None
    offset = _in_order(np.full(n, offset) if np.isscalar(offset) else offset, "offset", None)
    if offset.shape not in ((n, 1), (n, k)):
        raise ValueError(
            f"offset must have shape ({n},){f' or {n, k}' * (k > 1)}, got {offset.shape}."
        )
    if not np.isfinite(offset).all():
        raise ValueError(
            "offset contains NaN or infinity. For an exposure of 0, leave the row out."
        )
    return offset
