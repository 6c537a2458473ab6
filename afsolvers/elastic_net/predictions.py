"""Predictions, in the kind of array that X is."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from afsolvers_backends import Array, Backend, library_of

from ..runtime.devices import OnDevice
from ..samples.inputs import as_matrix, is_dask, ndim
from ..samples.matrices import HOST
from .model.family import Family
from .model.weights import as_offset

Function = Callable[[Backend, Array], Array]


def _on_host(block: np.ndarray, function: Function) -> np.ndarray:
    with np.errstate(over="ignore"):
        return function(HOST, block)


def mapped(predictor: Any, function: Function, width: int | None = None) -> Any:
    """`function` of the rows of a predictor. `width` is that of a result that has another shape."""
    flat = ndim(predictor) == 1 and width is None
    matrix = as_matrix(predictor, "The prediction", vector=True)
    if isinstance(matrix, OnDevice):
        with matrix.backend.activate():
            result = matrix.backend.export(function(matrix.backend, matrix.array))
    elif is_dask(matrix):
        chunks = matrix.chunks[0], (width or matrix.shape[1],)
        result = matrix.map_blocks(
            partial(_on_host, function=function), chunks=chunks, meta=matrix._meta
        )
    else:
        result = _on_host(matrix, function)
        if library_of(predictor) == "torch":
            result = predictor.new_tensor(result)
    return result[:, 0] if flat and getattr(result, "ndim", 1) == 2 else result


def with_offset(predictor: Any, offset: Any, k: int) -> Any:
    """`predictor` has runs of columns for each of k targets."""
    if offset is None:
        return predictor
    matrix = as_matrix(predictor, "The prediction", vector=True)
    shift = as_offset(offset, matrix.shape[0], k)
    assert shift is not None
    shift = shift if shift.shape[1] == 1 else shift.repeat(matrix.shape[1] // k, 1)
    if is_dask(predictor):
        return predictor + (shift if predictor.ndim == 2 else shift[:, 0])
    return mapped(predictor, lambda xp, z: z + xp.upload(shift, z.dtype))


def _mean(family: Family, classes: int, xp: Backend, predictor: Array) -> Array:
    if not family.coupled:
        return family.mean(xp, predictor, 1)
    return xp.transpose(family.mean(xp, xp.transpose(predictor), classes))


def mean_of(predictor: Any, family: Family, k: int) -> Any:
    """From the linear predictor, with runs of columns for each of k targets."""
    return predictor if family.name == "gaussian" else mapped(predictor, partial(_mean, family, k))
