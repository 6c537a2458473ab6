"""Which device does a job."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from afsolvers_backends import (
    Array,
    Backend,
    DeviceError,
    best_gpu,
    get_backend,
)

# Below this many floating-point operations a CPU finishes before a GPU has its data.
_WORTH_A_GPU = 2e10


@dataclass(frozen=True)
class OnDevice:
    """A matrix that already lives on a backend's device."""

    backend: Backend
    array: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype


def choose_backend(device: str, matrix: Any, flops: float) -> Backend:
    """The backend for a job of about `flops` operations on the result of `as_matrix`."""
    if device != "auto":
        return get_backend(device)
    if isinstance(matrix, OnDevice):
        return matrix.backend
    worthwhile = flops >= _WORTH_A_GPU and not sparse.issparse(matrix)
    return (best_gpu() if worthwhile else None) or get_backend("numpy")


def device_for_fitted(device: str) -> str:
    """Where to apply a fitted model, which may have been unpickled far from its device."""
    try:
        return device if device == "auto" else get_backend(device).name
    except DeviceError:
        return "auto"
