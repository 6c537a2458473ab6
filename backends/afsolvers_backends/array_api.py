"""The protocol over the functions that NumPy, CuPy, JAX and torch have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .composed import Composed
from .hardware import Hardware
from .protocol import Array, Formula
from .staging import Staging, is_large

PIECE = 1 << 22
"""Elements that are converted at a time: enough to fill the bus, and little beside any memory."""
_FEW = 1 << 15  # elements that the host converts sooner than a kernel is launched


class ArrayApiBackend(Composed, ABC):
    """A backend whose arrays are those of the namespace `xp`."""

    xp: Any
    name: str
    description: str
    is_gpu: bool
    on_host = False
    has_float64 = True
    hardware = Hardware()
    staging: Staging | None = None

    def activate(self) -> AbstractContextManager[object]:
        return nullcontext()

    @abstractmethod
    def free_memory(self) -> int: ...

    def download(self, *arrays: Array) -> list[np.ndarray]:
        return [
            self.staging.fetch(a)
            if self.staging and is_large(a.shape, a.dtype)
            else self._receive(a)
            for a in arrays
        ]

    def _receive(self, a: Array) -> np.ndarray:
        """A device array on the host."""
        return np.asarray(a)

    def _send(self, host: np.ndarray) -> Array:
        """A contiguous host array on the device, in its own dtype."""
        return self.xp.asarray(host)

    def upload(self, host: np.ndarray, dtype: DTypeLike) -> Array:
        if abs(host.strides[0]) < abs(host.strides[1]) and min(host.shape) > 1:
            return self.upload(host.T, dtype).T
        if self.staging and is_large(host.shape, np.dtype(dtype)):
            return self.staging.fill(self.xp.empty(host.shape, dtype=np.dtype(dtype)), host)
        if host.size <= _FEW or (host.dtype == dtype and host.flags.c_contiguous):
            with np.errstate(over="ignore"):
                return self._send(np.ascontiguousarray(host, dtype))
        # Numbers travel in their own type and are converted on the device, if it knows that type.
        known = self.has_float64 and host.dtype.isnative and host.itemsize <= 8
        a, height = self.xp.empty(host.shape, dtype=np.dtype(dtype)), max(PIECE // host.shape[1], 1)
        for start in range(0, len(host), height):
            piece = np.ascontiguousarray(host[start : start + height], None if known else dtype)
            a = self.put_rows(a, start, self._send(piece))
        return a

    def locate(self, data: Any) -> str | None:
        return self.name if isinstance(data, getattr(self.xp, "ndarray", ())) else None

    def adopt(self, native: Any) -> Array:
        return native[:, None] if native.ndim == 1 else native

    def export(self, a: Array) -> Any:
        return a

    def evaluate(self, *arrays: Array) -> None:
        """Nothing is lazy here."""

    def full(self, shape: tuple[int, int], value: float, dtype: DTypeLike) -> Array:
        return self.xp.full(shape, value, dtype=np.dtype(dtype))

    def astype(self, a: Array, dtype: DTypeLike) -> Array:
        return a.astype(dtype, copy=False)

    def transpose(self, a: Array) -> Array:
        return a.T

    def reshape(self, a: Array, shape: tuple[int, int]) -> Array:
        return a.reshape(*shape)

    def take(self, a: Array, index: slice | np.ndarray, axis: int) -> Array:
        if isinstance(index, slice):
            return a[:, index] if axis else a[index]
        return self.xp.take(a, self._send(np.ascontiguousarray(index, np.int64)), axis=axis)

    def put_rows(self, a: Array, start: int, rows: Array) -> Array:
        a[start : start + rows.shape[0]] = rows
        return a

    def concatenate(self, arrays: Sequence[Array], axis: int) -> Array:
        return self.xp.concatenate(arrays, axis)

    def matmul(self, a: Array, b: Array, *, ta: bool = False, tb: bool = False) -> Array:
        return (a.T if ta else a) @ (b.T if tb else b)

    def eigh(self, a: Array) -> tuple[Array, Array]:
        values, vectors = self.xp.linalg.eigh(a)
        return values[None], vectors

    def cholesky(self, a: Array) -> Array:
        lower = self.xp.linalg.cholesky(a)
        # Some libraries report a failure as NaN, and some LAPACKs let NaN through.
        if not np.isfinite(self.download(self.xp.diagonal(lower)[None])[0]).all():
            raise np.linalg.LinAlgError("Matrix is not positive definite")
        return lower

    def solve_triangular(self, lower: Array, b: Array, *, transposed: bool = False) -> Array:
        return self.xp.linalg.solve(lower.T if transposed else lower, b)

    def sum(self, a: Array, axis: int) -> Array:
        return self.xp.sum(a, axis=axis, keepdims=True)

    def max(self, a: Array, axis: int) -> Array:
        return self.xp.max(a, axis=axis, keepdims=True)

    def dots(self, a: Array, b: Array) -> Array:
        return self.sum(a * b, 0)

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
        return self.xp.tanh(a)

    def top_rows(self, a: Array, keys: Array, count: int) -> Array:
        return a[self.xp.argsort(-keys[:, 0])[:count]]

    def _cells(self, position: Array, bins: int, last: int) -> Array:
        """Each column's positions, rounded down, as indices into its `bins` cells of a vector."""
        starts = self.xp.arange(0, position.shape[1] * bins, bins, dtype=np.dtype("int32"))
        # Clamped as integers, so that not even NaN reaches outside.
        return self.minimum(self.maximum(position.astype(np.int32), 0), last) + starts

    def _count(self, cells: Array, size: int) -> Array:
        """How often each integer below `size` occurs in a vector."""
        return self.xp.bincount(cells, minlength=size)

    def histogram(self, a: Array, bins: int) -> Array:
        cells = self._cells(self.minimum((a + 1) * (bins / 2), bins), bins, bins - 1)
        counts = self._count(cells.reshape(-1), a.shape[1] * bins)
        return counts.reshape(-1, bins).astype(a.dtype)

    def interpolate(self, table: Array, a: Array) -> Array:
        bins, nodes = table.shape[1], table.reshape(-1)
        position = self.minimum(self.maximum((a + 1) * (bins / 2) - 0.5, 0), bins - 1)
        cells = self._cells(position, bins, bins - 2)
        left, fraction = nodes[cells], position - self.minimum(self.xp.floor(position), bins - 2)
        return left + fraction * (nodes[1:][cells] - left)
