"""The CuPy backend: an NVIDIA GPU."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from .array_api import ArrayApiBackend
from .cuda_kernels import Elementwise, RowTotals
from .hardware import cuda_hardware
from .protocol import Array, DeviceError, Formula
from .staging import Staging

_ONES = 1 << 16  # a longer sum hides the launch that makes its own vector of ones
_ONE, _ZERO = np.ones(1, np.float32), np.zeros(1, np.float32)

# Positions are clamped before they become indices, and fmax and fmin turn NaN into a bound.
_HISTOGRAM = (
    "T a, int32 bins, int32 columns",
    "raw int32 counts",
    """const int cell = fmin(fmax((a + 1) * T(0.5 * bins), T(0)), T(bins - 1));
    atomicAdd(&counts[i % columns * bins + cell], 1);""",
    "afsolvers_histogram",
)
_INTERPOLATE = (
    "raw T table, T a, int32 bins, int32 columns",
    "T y",
    """const T position = fmin(fmax((a + 1) * T(0.5 * bins) - T(0.5), T(0)), T(bins - 1));
    const int cell = fmin(position, T(bins - 2));
    const ptrdiff_t node = i % columns * bins + cell;
    y = table[node] + (position - cell) * (table[node + 1] - table[node]);""",
    "afsolvers_interpolate",
)


class CuPyBackend(ArrayApiBackend):
    """One CUDA device."""

    is_gpu = True

    def __init__(self, index: int = 0) -> None:
        try:
            import cupy
        except ImportError as error:
            raise DeviceError(
                f"CuPy can't be imported ({error}). Install the extra 'cuda12' or 'cuda13', "
                "whichever matches your driver."
            ) from error
        try:  # CuPy imports without a driver
            count = cupy.cuda.runtime.getDeviceCount()
        except RuntimeError as error:
            raise DeviceError(
                f"CuPy can't use CUDA device {index} ({error}). Check that nvidia-smi lists it "
                "and that the CUDA toolkit matches the CuPy package."
            ) from error
        if index >= count:  # entering a device that doesn't exist corrupts CuPy's stack of them
            raise DeviceError(f"CuPy finds {count} CUDA device(s). Use an index below {count}.")
        self.xp, self.index, self.name = cupy, index, f"cupy:{index}" if index else "cupy"
        self._histogram = cupy.ElementwiseKernel(*_HISTOGRAM)
        self._interpolate = cupy.ElementwiseKernel(*_INTERPOLATE)
        gpu = cupy.cuda.runtime.getDeviceProperties(index)
        self.description = gpu["name"].decode()
        self.hardware = cuda_hardware(
            gpu["major"],
            gpu["minor"],
            gpu.get("multiProcessorCount", 0),
            bool(gpu.get("integrated")),
        )
        self.staging = Staging(self._page_locked, self._copier)
        # Tensor cores multiply float32 as TF32, with 11 bits, since compute capability 8.
        self._has_tf32 = gpu["major"] >= 8
        with self.activate():  # a missing compiler or cuBLAS shows only at its first use
            self._cublas = import_module("cupy_backends.cuda.libs.cublas")
            cupy.get_default_memory_pool().free_all_blocks()  # its cache may fill the device
            self._ones = {np.dtype(code): self._lasting_ones(code) for code in "fd"}
            self.download(self.sum(cupy.ones((2, 2)), 0))

    def _lasting_ones(self, dtype: str) -> Array:
        # Outside the pool, where a small array that lasts may pin the large block it was cut from.
        memory = self.xp.cuda.Memory(_ONES * np.dtype(dtype).itemsize)
        ones = self.xp.ndarray((_ONES, 1), dtype, self.xp.cuda.MemoryPointer(memory, 0))
        ones.fill(1)
        return ones

    @staticmethod
    def locate(data: Any) -> str | None:
        cupy = sys.modules["cupy"]
        return f"cupy:{data.device.id}" if isinstance(data, cupy.ndarray) else None

    def activate(self) -> AbstractContextManager[object]:
        return self.xp.cuda.Device(self.index)

    def free_memory(self) -> int:
        pool = self.xp.get_default_memory_pool()
        free = self.xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free

    def _send(self, host: np.ndarray) -> Array:
        # `cupy.asarray` would stage it in pinned memory, which is rounded up and never released.
        a = self.xp.ndarray(host.shape, host.dtype)
        a.set(host, self.xp.cuda.get_current_stream())
        return a

    def _receive(self, a: Array) -> np.ndarray:
        return a.get()

    def _page_locked(self, size: int) -> Any:
        with self.activate():
            return self.xp.cuda.PinnedMemoryPointer(self.xp.cuda.PinnedMemory(size), 0)

    def _copier(self) -> Callable[[Any, Any], None]:
        stream = self.xp.cuda.get_current_stream()
        stream.synchronize()  # a per-thread default stream is another one in each thread

        def copy(target: Any, source: Any) -> None:
            with self.activate(), stream:
                if isinstance(target, np.ndarray):
                    source.get(out=target)
                else:
                    target.set(source, stream)
                    stream.synchronize()

        return copy

    def matmul(self, a: Array, b: Array, *, ta: bool = False, tb: bool = False) -> Array:
        # `dot` goes straight to cuBLAS, and `@` through much Python.
        return (a.T if ta else a).dot(b.T if tb else b)

    def rough_matmul(self, a: Array, b: Array, *, tb: bool = False) -> Array:
        if not (self._has_tf32 and a.dtype == np.float32):
            return self.matmul(a, b, tb=tb)
        # CuPy's own switch for TF32 would hold for the caller's products too.
        a, b = self.xp.ascontiguousarray(a), self.xp.ascontiguousarray(b)
        (m, k), n = a.shape, b.shape[not tb]
        out, single = self.xp.ndarray((m, n), np.float32), self.xp.cuda.runtime.CUDA_R_32F
        # cuBLAS is column-major, so it gets out' = b' a'.
        self._cublas.gemmEx(
            *(self.xp.cuda.device.get_cublas_handle(), int(tb), 0, n, m, k, _ONE.ctypes.data),
            *(b.data.ptr, single, b.shape[1], a.data.ptr, single, k, _ZERO.ctypes.data),
            *(out.data.ptr, single, n, self._cublas.CUBLAS_COMPUTE_32F_FAST_TF32),
            self._cublas.CUBLAS_GEMM_DEFAULT,
        )
        return out

    def cholesky(self, a: Array) -> Array:
        import cupyx

        with cupyx.errstate(linalg="raise"):
            return super().cholesky(a)

    def solve_triangular(self, lower: Array, b: Array, *, transposed: bool = False) -> Array:
        from cupyx.scipy.linalg import solve_triangular

        return solve_triangular(lower, b, trans=int(transposed), lower=True, check_finite=False)

    def sum(self, a: Array, axis: int) -> Array:
        # A product with ones: CuPy's reductions give few sums of many terms to few of its cores.
        length, ones = a.shape[axis], self._ones[a.dtype]
        ones = ones[:length] if length <= _ONES else self.xp.ones((length, 1), a.dtype)
        return a.dot(ones) if axis else ones.T.dot(a)

    def max(self, a: Array, axis: int) -> Array:
        return a.max(axis, keepdims=True)

    @cache  # noqa: B019 (a backend lives as long as its process)
    def fuse(self, formula: Formula) -> Callable[..., tuple[Array, ...]]:
        return Elementwise(self.xp, formula)

    @cache  # noqa: B019
    def row_totals(self, formula: Formula, maxima: int = 0) -> Callable[..., tuple[Array, ...]]:
        return RowTotals(self.xp, formula, maxima)

    def histogram(self, a: Array, bins: int) -> Array:
        counts = self.xp.zeros((a.shape[1], bins), np.int32)
        return self._histogram(a, bins, a.shape[1], counts).astype(a.dtype)

    def interpolate(self, table: Array, a: Array) -> Array:
        return self._interpolate(table, a, table.shape[1], a.shape[1])
