"""The CuPy backend: NumPy's operations on an NVIDIA GPU."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .numpy import NumPyBackend
from .protocol import Array, DeviceError, Formula
from .tracing import Trace

_PIECE = 1 << 22  # elements converted at a time: enough to fill the bus, and little beside a device


class _Fused:
    """A formula as one kernel."""

    def __init__(self, cupy: Any, formula: Formula) -> None:
        self.cupy, self.formula = cupy, formula
        self.kernels: dict[int, tuple[Any, list[frozenset[int]]]] = {}

    def _build(self, count: int) -> tuple[Any, list[frozenset[int]]]:
        trace = Trace(self.formula, count)
        kernel = self.cupy.ElementwiseKernel(
            ", ".join(f"T {operand.name}" for operand in trace.operands),
            ", ".join(f"{result.ctype} y{i}" for i, result in enumerate(trace.results)),
            "\n".join(trace.statements),
            "afsolvers_fused",
            preamble=trace.preamble,
            return_tuple=True,
        )
        sources = [result.sources for result in trace.results]
        self.kernels[count] = kernel, sources if min(map(len, sources)) < count else []
        return self.kernels[count]

    def __call__(self, *operands: Array | float) -> tuple[Array, ...]:
        kernel, sources = self.kernels.get(len(operands)) or self._build(len(operands))
        results = kernel(*operands)
        if not sources:
            return results
        # The kernel repeats a result along the axes that its own operands don't have.
        shapes = [getattr(operand, "shape", None) or (1, 1) for operand in operands]
        return tuple(
            result
            if any(shapes[i] == result.shape for i in own)
            else result[: max(shapes[i][0] for i in own), : max(shapes[i][1] for i in own)]
            for result, own in zip(results, sources, strict=True)
        )


class CuPyBackend(NumPyBackend):
    """One CUDA device."""

    is_gpu = True
    on_host = False

    def __init__(self, index: int = 0) -> None:
        try:
            import cupy
        except ImportError as error:
            raise DeviceError(
                f"CuPy can't be imported ({error}). Install the extra 'cuda12' or 'cuda13', "
                "whichever matches your driver."
            ) from error
        self.xp = cupy
        self.index = index
        self._ones: dict[np.dtype, Array] = {}
        self.name = f"cupy:{index}" if index else "cupy"
        try:  # CuPy imports without a driver, compiler or cuBLAS, and fails at their first use
            with self.activate():
                probe = cupy.ones((2, 2))
                (probe @ probe).get()
            self.description = cupy.cuda.runtime.getDeviceProperties(index)["name"].decode()
        except Exception as error:
            raise DeviceError(
                f"CuPy can't use CUDA device {index} ({error}). Check that nvidia-smi lists it "
                "and that the CUDA toolkit matches the CuPy package."
            ) from error

    def activate(self) -> AbstractContextManager[object]:
        return self.xp.cuda.Device(self.index)

    def free_memory(self) -> int:
        return self.xp.cuda.runtime.memGetInfo()[0] + self.xp.get_default_memory_pool().free_bytes()

    def _send(self, host: np.ndarray) -> Array:
        # `cupy.asarray` would stage it in pinned memory, which is rounded up and never released.
        a = self.xp.ndarray(host.shape, host.dtype)
        a.set(host, self.xp.cuda.get_current_stream())
        return a

    def upload(self, host: np.ndarray, dtype: DTypeLike) -> Array:
        if abs(host.strides[0]) < abs(host.strides[1]) and min(host.shape) > 1:
            return self.upload(host.T, dtype).T
        if host.dtype == dtype and host.flags.c_contiguous:
            return self._send(host)
        # Numbers travel in their own type and are converted on the device, if it knows that type.
        wire = host.dtype if host.dtype.isnative and host.itemsize <= 8 else np.dtype(dtype)
        a, height = self.xp.ndarray(host.shape, dtype), max(_PIECE // host.shape[1], 1)
        for start in range(0, len(host), height):
            piece = slice(start, start + height)
            a[piece] = self._send(np.ascontiguousarray(host[piece], wire))
        return a

    def download(self, *arrays: Array) -> list[np.ndarray]:
        return [a.get() for a in arrays]

    def take(self, a: Array, index: slice | np.ndarray, axis: int) -> Array:
        if isinstance(index, slice):
            return a[:, index] if axis else a[index]
        return a.take(self._send(index), axis)

    def matmul(self, a: Array, b: Array, *, ta: bool = False, tb: bool = False) -> Array:
        return (a.T if ta else a).dot(b.T if tb else b)

    def cholesky(self, a: Array) -> Array:
        import cupyx

        with cupyx.errstate(linalg="raise"):
            return super().cholesky(a)

    def solve_triangular(self, lower: Array, b: Array, *, transposed: bool = False) -> Array:
        from cupyx.scipy.linalg import solve_triangular

        return solve_triangular(lower, b, trans=int(transposed), lower=True, check_finite=False)

    def sum(self, a: Array, axis: int) -> Array:
        # A product with ones: CuPy's reductions give few sums of many terms to few of its cores.
        length, ones = a.shape[axis], self._ones.get(a.dtype)
        if ones is None or len(ones) < length:
            ones = self._ones[a.dtype] = self.xp.ones((length, 1), a.dtype)
        return a.dot(ones[:length]) if axis else ones[:length].T.dot(a)

    def dots(self, a: Array, b: Array) -> Array:
        return self.sum(a * b, 0)

    @cache  # noqa: B019 (a backend lives as long as its process)
    def fuse(self, formula: Formula) -> Callable[..., tuple[Array, ...]]:
        return _Fused(self.xp, formula)
