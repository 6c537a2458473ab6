"""The ArrayFire backend, on CUDA, OpenCL or a CPU.

Importing `arrayfire` starts every native backend, so only the registry imports this module, and
only on demand. ArrayFire is column-major: an r x c matrix is held as its c x r transpose, which
makes transfers of C-ordered data plain copies.
"""

import ctypes
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, reduce
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .numpy import NumPyBackend
from .protocol import Array, DeviceError, Formula

try:
    import arrayfire as af
except ImportError as error:
    raise DeviceError(
        f"ArrayFire's Python bindings can't be imported ({error}). Install the extra 'arrayfire'."
    ) from error
except RuntimeError as error:
    raise DeviceError(
        "ArrayFire's native library did not load. Install it from arrayfire.com/download and "
        "set AF_PATH to its folder."
    ) from error
if not hasattr(af, "interop"):
    raise DeviceError(
        "The installed 'arrayfire' module is arrayfire-py, which takes no NumPy arrays. "
        "Uninstall it and install the package 'arrayfire'."
    )

_TYPES = {np.dtype("float32"): af.Dtype.f32, np.dtype("float64"): af.Dtype.f64}
_HOST = NumPyBackend()
_OPENCL_CPU = 2  # CL_DEVICE_TYPE_CPU


def _select(platform: str, index: int) -> None:
    if af.get_active_backend() != platform:
        af.set_backend(platform)
    if af.get_device() != index:
        af.set_device(index)


@contextmanager
def _selected(platform: str, index: int) -> Iterator[None]:
    previous = af.get_active_backend(), af.get_device()
    try:
        _select(platform, index)
        yield
    finally:
        _select(*previous)


def locate(native: Any) -> str:
    """The device string of an `arrayfire.Array`."""
    platform = af.get_backend_id(native)
    with _selected(platform, 0):
        return f"arrayfire:{platform}:{af.get_device_id(native).value}"


def _apply(function: Callable[..., Any], *operands: Any, mask: bool = False) -> "Matrix":
    """An elementwise function. `tile` is lazy, and the bindings' broadcasting isn't thread-safe."""
    matrices = [x for x in operands if isinstance(x, Matrix)]
    rows, columns = (max(m.shape[axis] for m in matrices) for axis in (0, 1))

    def expand(x: Any) -> Any:
        if not isinstance(x, Matrix):
            return float(x)
        if x.shape == (rows, columns):
            return x.raw
        if x.shape[0] not in (1, rows) or x.shape[1] not in (1, columns):
            raise ValueError(f"Shapes {[m.shape for m in matrices]} don't broadcast.")
        return af.tile(x.raw, columns // x.shape[1], rows // x.shape[0])

    last = matrices[-1]
    raw = function(*map(expand, operands))
    return Matrix(raw, (rows, columns), bool if mask else last.dtype, last.platform)


def _operator(function: Callable[..., Any], *, flip: bool = False, mask: bool = False) -> Any:
    return lambda a, b: _apply(function, *((b, a) if flip else (a, b)), mask=mask)


class Matrix:
    """An ArrayFire array that keeps both of its axes and broadcasts."""

    __slots__ = ("dtype", "platform", "raw", "shape")
    __array_ufunc__ = None  # NumPy scalars defer to the reflected operators

    def __init__(self, raw: Any, shape: tuple[int, ...], dtype: DTypeLike, platform: str) -> None:
        self.raw, self.shape, self.dtype, self.platform = raw, shape, np.dtype(dtype), platform

    def __del__(self) -> None:
        # ArrayFire frees an array through whichever platform is active, even the wrong one.
        if af.get_active_backend() != self.platform:
            with _selected(self.platform, 0):
                self.raw = None

    def __neg__(self) -> "Matrix":
        return self * -1.0

    __add__ = __radd__ = _operator(operator.add)
    __mul__ = __rmul__ = _operator(operator.mul)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, flip=True)
    __truediv__, __rtruediv__ = _operator(operator.truediv), _operator(operator.truediv, flip=True)
    __lt__, __le__ = _operator(operator.lt, mask=True), _operator(operator.le, mask=True)
    __gt__, __ge__ = _operator(operator.gt, mask=True), _operator(operator.ge, mask=True)


class ArrayFireBackend:
    """One device of ArrayFire's "cuda", "opencl" or "cpu" platform."""

    on_host = False

    def __init__(self, platform: str, index: int = 0) -> None:
        self.platform, self.index = platform, index
        self.name = f"arrayfire:{platform}" + (f":{index}" if index else "")
        if platform not in af.get_available_backends():
            raise DeviceError(
                f"ArrayFire has no working {platform} backend here. Check the driver and that "
                f"the af{platform} library is on the loader's path; AF_TRACE=all shows the search."
            )
        with _selected(platform, 0):
            count = af.get_device_count()
        if index >= count:
            raise DeviceError(
                f"ArrayFire finds {count} {platform} device(s). Use an index below {count}."
            )
        with self.activate():
            self.description = af.device_info()["device"].replace("_", " ").strip()
            self.has_float64 = af.is_dbl_supported()
            # The bindings' wrappers of these two calls drop the memory size or refuse to run.
            library, text, kind = af.backend.get(), ctypes.c_char_p(), ctypes.c_int()
            af.safe_call(library.af_info_string(ctypes.byref(text), False))
            if platform == "opencl":
                af.safe_call(library.afcl_get_device_type(ctypes.byref(kind)))
        self.is_gpu = platform != "cpu" and kind.value != _OPENCL_CPU
        size = re.search(rb"\[\d+\].*?(\d+) MB", text.value or b"")
        self._memory = (int(size[1]) if size else 4096) << 20

    def _wrap(self, raw: Any, shape: Sequence[int], dtype: DTypeLike) -> Matrix:
        return Matrix(raw, tuple(shape), dtype, self.platform)

    def activate(self) -> Any:
        return _selected(self.platform, self.index)

    def free_memory(self) -> int:
        return self._memory - af.device_mem_info()["lock"]["bytes"]

    def upload(self, host: np.ndarray, dtype: DTypeLike) -> Array:
        if host.dtype != np.float32:  # float32 travels as it is, and widens on the device
            host = np.asarray(host, dtype)
        if host.flags.f_contiguous and not host.flags.c_contiguous:
            return self.transpose(self.upload(host.T, dtype))
        raw = af.from_ndarray(np.ascontiguousarray(host).T)
        return self.astype(self._wrap(raw, host.shape, host.dtype), dtype)

    def download(self, *arrays: Array) -> list[np.ndarray]:
        return [a.raw.to_ndarray().T.reshape(a.shape) for a in arrays]

    def adopt(self, native: Any) -> Array:
        if native.numdims() > 2 or native.is_complex() or native.is_empty():
            raise ValueError(f"Expected a real, non-empty matrix, got dimensions {native.dims()}.")
        wide = self.has_float64 and native.dtype() != af.Dtype.f32
        dtype = np.dtype("float64" if wide else "float32")
        return self._wrap(native.as_type(_TYPES[dtype]).T, (*native.dims(), 1)[:2], dtype)

    def export(self, a: Array) -> Any:
        return a.raw.T

    def evaluate(self, *arrays: Array) -> None:
        for a in arrays:
            af.eval(a.raw)

    def full(self, shape: tuple[int, int], value: float, dtype: DTypeLike) -> Array:
        raw = af.constant(value, shape[1], shape[0], dtype=_TYPES[np.dtype(dtype)])
        return self._wrap(raw, shape, dtype)

    def astype(self, a: Array, dtype: DTypeLike) -> Array:
        if a.dtype == dtype:
            return a
        # Unless `a` is stored first, ArrayFire cancels a narrowing cast against a widening one.
        af.eval(a.raw)
        return self._wrap(a.raw.as_type(_TYPES[np.dtype(dtype)]), a.shape, dtype)

    def transpose(self, a: Array) -> Array:
        return self._wrap(a.raw.T, a.shape[::-1], a.dtype)

    def take(self, a: Array, index: slice | np.ndarray, axis: int) -> Array:
        shape = list(a.shape)
        if isinstance(index, slice):
            span = range(shape[axis])[index]
            if span == range(shape[axis]):
                return a
            if span.step == 1:
                shape[axis] = len(span)
                part = slice(span.start, span.stop)
                return self._wrap(a.raw[part, :] if axis else a.raw[:, part], shape, a.dtype)
            index = np.array(span)
        shape[axis] = len(index)
        positions = af.from_ndarray(index.astype(np.int32))
        return self._wrap(af.lookup(a.raw, positions, 1 - axis), shape, a.dtype)

    def concatenate(self, arrays: Sequence[Array], axis: int) -> Array:
        shape = list(arrays[0].shape)
        shape[axis] = sum(a.shape[axis] for a in arrays)
        raw = reduce(lambda x, y: af.join(1 - axis, x, y), (a.raw for a in arrays))
        return self._wrap(raw, shape, arrays[0].dtype)

    def matmul(self, a: Array, b: Array, *, ta: bool = False, tb: bool = False) -> Array:
        options = (af.MATPROP.TRANS if flag else af.MATPROP.NONE for flag in (tb, ta))
        self.evaluate(a, b)
        shape = a.shape[ta], b.shape[not tb]
        if self.platform == "opencl" and shape[0] == 1:
            # CLBlast's gemv multiplies its output's old contents by 0, which keeps any NaN.
            out = self.full(shape, 0.0, a.dtype)
            self.evaluate(out)
            af.gemm(b.raw, a.raw, 1.0, 0.0, *options, out.raw)
            return out
        return self._wrap(af.matmul(b.raw, a.raw, *options), shape, a.dtype)

    # Factorizations run on the host. ArrayFire has no `eigh`, and its own solvers are silently
    # wrong on singular input and on some OpenCL devices.

    def eigh(self, a: Array) -> tuple[Array, Array]:
        values, vectors = _HOST.eigh(*self.download(a))
        return self.upload(values, a.dtype), self.upload(vectors, a.dtype)

    def cholesky(self, a: Array) -> Array:
        return self.upload(_HOST.cholesky(*self.download(a)), a.dtype)

    def solve_triangular(self, lower: Array, b: Array, *, transposed: bool = False) -> Array:
        x = _HOST.solve_triangular(*self.download(lower, b), transposed=transposed)
        return self.upload(x, b.dtype)

    def sum(self, a: Array, axis: int) -> Array:
        # A product with ones: BLAS is much faster than ArrayFire's reductions on a CPU.
        if axis:
            return self.matmul(a, self.full((a.shape[1], 1), 1.0, a.dtype))
        return self.matmul(self.full((1, a.shape[0]), 1.0, a.dtype), a)

    def max(self, a: Array, axis: int) -> Array:
        shape = (a.shape[0], 1) if axis else (1, a.shape[1])
        return self._wrap(af.max(a.raw, 1 - axis), shape, a.dtype)

    def dots(self, a: Array, b: Array) -> Array:
        return self.sum(a * b, 0)

    @cache  # noqa: B019 (a backend lives as long as its process)
    def fuse(self, formula: Formula) -> Callable[..., tuple[Array, ...]]:
        def fused(*operands: Array | float) -> tuple[Array, ...]:
            results = formula(self, *operands)  # ArrayFire's own compiler joins the operations
            self.evaluate(*results)
            return results

        return fused

    def where(self, mask: Array, a: Array | float, b: Array | float) -> Array:
        return _apply(af.select, mask, a, b)

    def maximum(self, a: Array, b: Array | float) -> Array:
        return _apply(af.maxof, a, b)

    def minimum(self, a: Array, b: Array | float) -> Array:
        return _apply(af.minof, a, b)

    def sign(self, a: Array) -> Array:
        # `af.sign` is the sign bit.
        return self.astype(a > 0.0, a.dtype) - self.astype(a < 0.0, a.dtype)

    def abs(self, a: Array) -> Array:
        return _apply(af.abs, a)

    def sqrt(self, a: Array) -> Array:
        return _apply(af.sqrt, a)

    def exp(self, a: Array) -> Array:
        return _apply(af.exp, a)

    def log(self, a: Array) -> Array:
        return _apply(af.log, a)

    def tanh(self, a: Array) -> Array:
        return _apply(af.tanh, a)

    def top_rows(self, a: Array, keys: Array, count: int) -> Array:
        count = min(count, a.shape[0])
        _, order = af.sort_index(af.flat(keys.raw), is_ascending=False)
        return self._wrap(af.lookup(a.raw, order[:count], 1), (count, a.shape[1]), a.dtype)

    def histogram(self, a: Array, bins: int) -> Array:
        size = a.shape[1] * bins
        cells = _flat_cells(self.minimum(self.maximum((a + 1) * (bins / 2), 0), bins - 1), bins)
        counts = af.moddims(af.histogram(cells, size, 0, size), bins, a.shape[1])
        return self._wrap(counts.as_type(_TYPES[a.dtype]), (a.shape[1], bins), a.dtype)

    def interpolate(self, table: Array, a: Array) -> Array:
        bins = table.shape[1]
        position = self.minimum(self.maximum((a + 1) * (bins / 2) - 0.5, 0), bins - 1)
        self.evaluate(position)
        cell = self.minimum(_apply(af.floor, position), bins - 2)
        cells, nodes = _flat_cells(cell, bins), af.flat(table.raw)
        left, right = (
            self._wrap(af.moddims(af.lookup(part, cells), *a.shape[::-1]), a.shape, a.dtype)
            for part in (nodes, nodes[1:])
        )
        return left + (position - cell) * (right - left)


def _flat_cells(position: Matrix, bins: int) -> Any:
    """Each column's positions, rounded down, as indices into its own `bins` cells of a vector."""
    rows, columns = position.shape
    starts = af.from_ndarray(np.arange(0, columns * bins, bins, dtype=np.int32))
    return af.flat(position.raw.as_type(af.Dtype.u32) + af.tile(starts, 1, rows))
