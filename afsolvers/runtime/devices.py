"""How fast each device is, and which one does a job."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from afsolvers_backends import Array, Backend, DeviceError, answers_to, best_gpu, get_backend

from .threads import thread_count

# Constants, not timings, so that the same job always gets the same plan. The GPU's are set from
# benchmarks/gpu.py on an H100.
_CORE = 4e10  # float64 operations a second in one core's matrix products, with AVX2
_LANE = 3e9  # operations a second in one lane of a GPU: a multiply-add at a sustained 1.5 GHz
_DISCRETE_LANES, _INTEGRATED_LANES = 2560, 512  # modest GPUs, for those that don't say
_BUS = 8e9  # bytes a second between pageable host memory and a device, through a driver's buffer
_STAGED_BUS = 2e10  # and through our own, on PCIe 4; PCIe 5 doubles it
_HOST_CALL, _DEVICE_CALL = 1e-6, 2e-5  # seconds that Python takes to start an operation
_FACTORIZING = 0.1  # the share of the products' rate that a factorization reaches

_START = 0.25  # seconds to open a GPU; a job that the host does sooner never looks for one
_MARGIN = 1.5  # the estimates are rough, so a GPU has to win by this factor


class Rates(NamedTuple):
    """What a device does in a second. Work that it leaves to the host has the host's rate."""

    float32: float
    """Operations in matrix products."""
    float64: float
    transfer: float
    """Bytes to or from the host."""
    launch: float
    """The seconds that any operation takes, however small."""
    factorization: float
    """Operations in `eigh` or `cholesky`."""

    def seconds(self, flops: float, flops32: float = 0, traffic: float = 0) -> float:
        """For products of so many float64 and float32 operations, and bytes that travel."""
        return flops / self.float64 + flops32 / self.float32 + traffic / self.transfer


def rates(backend: Backend) -> Rates:
    """A device's rates, from the host's thread count or from what a GPU states about itself."""
    cpu = thread_count() * _CORE
    if not backend.is_gpu:
        transfer, launch = (math.inf, _HOST_CALL) if backend.on_host else (_BUS, _DEVICE_CALL)
        return Rates(2 * cpu, cpu, transfer, launch, _FACTORIZING * cpu)
    gpu = backend.hardware
    single = _LANE * (gpu.lanes or (_INTEGRATED_LANES if gpu.integrated else _DISCRETE_LANES))
    double = single / gpu.float64_cost if backend.has_float64 else cpu
    factorization = _FACTORIZING * (double if gpu.factorizes else cpu)
    transfer = _STAGED_BUS if getattr(backend, "staging", None) else _BUS
    return Rates(single, double, transfer, _DEVICE_CALL, factorization)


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


def nbytes(*matrices: Any) -> int:
    """The size of results of `as_matrix`, any of which may be None."""
    return sum(math.prod(m.shape) * m.dtype.itemsize for m in matrices if m is not None)


def choose_backend(
    device: str, matrix: Any, flops: float, *, flops32: float = 0, traffic: float | None = None
) -> Backend:
    """The backend for a job on the result of `as_matrix`.

    The job has about `flops` operations in float64 and `flops32` in float32. On a GPU it would move
    `traffic` bytes, by default those of `matrix`.
    """
    if isinstance(matrix, OnDevice) and (device == "auto" or answers_to(matrix.backend, device)):
        return matrix.backend
    if device != "auto":
        return get_backend(device)
    host = get_backend("numpy")
    if flops + flops32 < _START * _CORE or sparse.issparse(matrix):  # even on one core
        return host
    on_host = rates(host).seconds(flops, flops32)
    if on_host < _START or (gpu := best_gpu()) is None:
        return host
    on_gpu = rates(gpu).seconds(flops, flops32, nbytes(matrix) if traffic is None else traffic)
    return gpu if _MARGIN * on_gpu < on_host else host


def device_for_fitted(device: str) -> str:
    """Where to apply a fitted model, which may have been unpickled far from its device."""
    try:
        return device if device == "auto" else get_backend(device).name
    except DeviceError:
        return "auto"
