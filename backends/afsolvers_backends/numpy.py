"""The NumPy backend. Libraries that follow NumPy's interface subclass it and set `xp`."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import solve_triangular

from . import kernels
from .host_memory import host_memory
from .protocol import Array, DeviceError, Formula


class NumPyBackend:
    """The host's CPU."""

    xp: Any = np
    name = "numpy"
    description = "the CPU"
    is_gpu = False
    on_host = True
    has_float64 = True

    def __init__(self, index: int = 0) -> None:
        if index:
            raise DeviceError(f"{self.name} has only device 0. Use device={self.name!r}.")

    def activate(self) -> AbstractContextManager[object]:
        return nullcontext()

    def free_memory(self) -> int:
        return host_memory()

    def upload(self, host: np.ndarray, dtype: DTypeLike) -> Array:
        return np.asarray(host, dtype)

    def download(self, *arrays: Array) -> list[np.ndarray]:
        return list(arrays)

    def adopt(self, native: Any) -> Array:
        return native[:, None] if native.ndim == 1 else native

    def export(self, a: Array) -> Any:
        return a

    def evaluate(self, *arrays: Array) -> None:
        """Nothing is lazy here."""

    def full(self, shape: tuple[int, int], value: float, dtype: DTypeLike) -> Array:
        return self.xp.full(shape, value, dtype)

    def astype(self, a: Array, dtype: DTypeLike) -> Array:
        return a.astype(dtype, copy=False)

    def transpose(self, a: Array) -> Array:
        return a.T

    def take(self, a: Array, index: slice | np.ndarray, axis: int) -> Array:
        if isinstance(index, np.ndarray):
            index = self.xp.asarray(index)
            if a.flags.c_contiguous:  # `take` is the faster, but copies all of any other array
                return a.take(index, axis)
        return a[:, index] if axis else a[index]

    def concatenate(self, arrays: Sequence[Array], axis: int) -> Array:
        return self.xp.concatenate(arrays, axis)

    def matmul(self, a: Array, b: Array, *, ta: bool = False, tb: bool = False) -> Array:
        a, b = a.T if ta else a, b.T if tb else b
        # `@` holds the GIL when its result is small. `dot` doesn't, but copies strided input.
        small = 1 in (len(a), b.shape[1]) or len(a) * b.shape[1] <= 500
        if self.xp is np and small and a.flags.forc and b.flags.forc:
            return np.dot(a, b)
        return a @ b

    def eigh(self, a: Array) -> tuple[Array, Array]:
        values, vectors = self.xp.linalg.eigh(a)
        return values[None], vectors

    def cholesky(self, a: Array) -> Array:
        lower = self.xp.linalg.cholesky(a)
        # Some libraries report a failure as NaN, and some LAPACKs let NaN through.
        if not np.isfinite(self.download(lower.diagonal()[None])[0]).all():
            raise np.linalg.LinAlgError("Matrix is not positive definite")
        return lower

    def solve_triangular(self, lower: Array, b: Array, *, transposed: bool = False) -> Array:
        if self.xp is np:
            return solve_triangular(lower, b, int(transposed), lower=True, check_finite=False)
        return self.xp.linalg.solve(lower.T if transposed else lower, b)

    def sum(self, a: Array, axis: int) -> Array:
        # BLAS is several times faster than NumPy's reductions over short rows.
        ones = self.xp.ones((1, a.shape[axis]), a.dtype)
        return self.matmul(a, ones, tb=True) if axis else self.matmul(ones, a)

    def max(self, a: Array, axis: int) -> Array:
        return a.max(axis, keepdims=True)

    def dots(self, a: Array, b: Array) -> Array:
        return self.xp.einsum("ij,ij->j", a, b)[None]

    @cache  # noqa: B019 (a backend lives as long as its process)
    def fuse(self, formula: Formula) -> Callable[..., tuple[Array, ...]]:
        return np.errstate(all="ignore")(partial(formula, self))

    def where(self, mask: Array, a: Array | float, b: Array | float) -> Array:
        return self.xp.where(mask, a, b)

    def maximum(self, a: Array, b: Array | float) -> Array:
        return self.xp.maximum(a, b)

    def minimum(self, a: Array, b: Array | float) -> Array:
        return self.xp.minimum(a, b)

    def sign(self, a: Array) -> Array:
        return self.xp.sign(a)

    def abs(self, a: Array) -> Array:
        return self.xp.abs(a)

    def sqrt(self, a: Array) -> Array:
        return self.xp.sqrt(a)

    def exp(self, a: Array) -> Array:
        return self.xp.exp(a)

    def log(self, a: Array) -> Array:
        return self.xp.log(a)

    def tanh(self, a: Array) -> Array:
        if self.xp is not np or a.dtype != np.float32:
            return self.xp.tanh(a)
        out = np.empty(a.shape, a.dtype)
        kernels.tanh32(a.ravel(), out.ravel())
        return out

    def top_rows(self, a: Array, keys: Array, count: int) -> Array:
        keys, count = -keys[:, 0], min(count, len(a))
        top = self.xp.argpartition(keys, count - 1)[:count]
        return a[top[self.xp.argsort(keys[top])]]

    def histogram(self, a: Array, bins: int) -> Array:
        columns = a.shape[1]
        if self.xp is np:
            counts = np.zeros((columns, bins), np.int32)
            kernels.histogram(np.ascontiguousarray(a), counts)
        else:
            cells = self.xp.clip((a + 1) * (bins / 2), 0, bins - 1).astype(np.int32)
            cells += self.xp.arange(0, columns * bins, bins, dtype=np.int32)
            # Unlike `bincount`, this doesn't wait for the device to find the largest cell.
            counts = self.xp.zeros(columns * bins, np.int32)
            self.xp.add.at(counts, cells.ravel(), 1)
        return counts.reshape(columns, bins).astype(a.dtype)

    def interpolate(self, table: Array, a: Array) -> Array:
        if self.xp is np:
            out = np.empty(a.shape, a.dtype)
            kernels.interpolate(np.ascontiguousarray(table), np.ascontiguousarray(a), out)
            return out
        bins = table.shape[1]
        position = self.xp.clip((a + 1) * (bins / 2) - 0.5, 0, bins - 1)
        cell = self.xp.minimum(self.xp.floor(position), bins - 2)
        cells = cell.astype(np.int32) + self.xp.arange(0, table.size, bins, dtype=np.int32)
        left = table.take(cells)
        return left + (position - cell) * (table.take(cells + 1) - left)
