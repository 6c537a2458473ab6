"""The backend of `device="numpy"`: NumPy, with BLAS and compiled loops where they are faster."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import solve_triangular

from . import kernels
from .array_api import ArrayApiBackend
from .numpy import NumPyBackend
from .protocol import Array

_FEW_ROWS, _THIN = 3, 200
_CACHED = 24 << 20  # bytes that can be read again without waiting for memory


class HostBackend(NumPyBackend):
    """The host's CPU."""

    put_rows = ArrayApiBackend.put_rows

    def take(self, a: Array, index: slice | np.ndarray, axis: int) -> Array:
        if isinstance(index, np.ndarray) and a.flags.c_contiguous:
            return a.take(index, axis)  # the faster, but it copies all of any other array
        return a[:, index] if axis else a[index]

    def matmul(self, a: Array, b: Array, *, ta: bool = False, tb: bool = False) -> Array:
        a, b = a.T if ta else a, b.T if tb else b
        if 1 < len(a) <= _FEW_ROWS and min(b.shape) > _THIN and b.nbytes < _CACHED:
            return np.matmul(a[:, None], b)[:, 0]  # row by row, which spares BLAS's copy of b
        # `@` holds the GIL when its result is small. `dot` doesn't, but copies strided input.
        small = 1 in (len(a), b.shape[1]) or len(a) * b.shape[1] <= 500
        return np.dot(a, b) if small and a.flags.forc and b.flags.forc else a @ b

    def solve_triangular(self, lower: Array, b: Array, *, transposed: bool = False) -> Array:
        return solve_triangular(lower, b, int(transposed), lower=True, check_finite=False)

    def sum(self, a: Array, axis: int) -> Array:
        # BLAS is several times faster than NumPy's reductions over short rows.
        ones = np.ones((1, a.shape[axis]), a.dtype)
        return self.matmul(a, ones, tb=True) if axis else self.matmul(ones, a)

    def max(self, a: Array, axis: int) -> Array:
        return np.maximum.reduce(a, axis, keepdims=True)

    def dots(self, a: Array, b: Array) -> Array:
        return np.einsum("ij,ij->j", a, b)[None]

    def tanh(self, a: Array) -> Array:
        if a.dtype != np.float32:
            return np.tanh(a)
        out = np.empty(a.shape, a.dtype)
        kernels.tanh32(a.ravel(), out.ravel())
        return out

    def top_rows(self, a: Array, keys: Array, count: int) -> Array:
        keys, count = -keys[:, 0], min(count, len(a))
        top = np.argpartition(keys, count - 1)[:count]
        return a[top[np.argsort(keys[top])]]

    def histogram(self, a: Array, bins: int) -> Array:
        counts = np.zeros((a.shape[1], bins), np.int32)
        kernels.histogram(np.ascontiguousarray(a), counts)
        return counts.astype(a.dtype)

    def interpolate(self, table: Array, a: Array) -> Array:
        out = np.empty(a.shape, a.dtype)
        kernels.interpolate(np.ascontiguousarray(table), np.ascontiguousarray(a), out)
        return out


HOST = HostBackend()


class HostFactorizations:
    """For a backend whose library has no factorizations that can be trusted."""

    upload: Callable[[np.ndarray, DTypeLike], Array]
    download: Callable[..., list[np.ndarray]]

    def eigh(self, a: Array) -> tuple[Array, Array]:
        values, vectors = HOST.eigh(*self.download(a))
        return self.upload(values, a.dtype), self.upload(vectors, a.dtype)

    def cholesky(self, a: Array) -> Array:
        return self.upload(HOST.cholesky(*self.download(a)), a.dtype)

    def solve_triangular(self, lower: Array, b: Array, *, transposed: bool = False) -> Array:
        x = HOST.solve_triangular(*self.download(lower, b), transposed=transposed)
        return self.upload(x, b.dtype)
