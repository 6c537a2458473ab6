"""The ArrayFire backend, on CUDA, OpenCL or a CPU.

Importing `arrayfire` starts every native backend, so only the registry imports this module, and
only on demand. ArrayFire is column-major: an r x c matrix is held as its c x r transpose, which
makes transfers of C-ordered data plain copies.
"""

import ctypes
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, reduce
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import opencl
from .array_api import PIECE
from .composed import Composed
from .hardware import Hardware, cuda_hardware
from .host import HOST, HostFactorizations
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
_PLATFORMS = {"cpu": 1, "cuda": 2, "opencl": 4}
"""As the native library numbers them. The bindings raise on any other, such as oneAPI's 8."""


def _ask(function: str, *arguments: Any, kind: Any = ctypes.c_int) -> Any:
    """The result of a native call that the bindings don't wrap, or wrap badly."""
    result = kind()
    af.safe_call(getattr(af.backend.get(), function)(ctypes.byref(result), *arguments))
    return result.value


@contextmanager
def _selected(platform: int, index: int | None = None) -> Iterator[None]:
    """Each platform has its own current device. The one that was active is never asked for its,
    since its driver may be faulty."""
    with ExitStack() as restore:
        if (before := _ask("af_get_active_backend")) != platform:
            af.safe_call(af.backend.get().af_set_backend(platform))
            restore.callback(af.backend.get().af_set_backend, before)
        if index is not None and (before := af.get_device()) != index:
            af.set_device(index)
            restore.callback(af.set_device, before)
        yield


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

    def __init__(self, raw: Any, shape: tuple[int, ...], dtype: DTypeLike, platform: int) -> None:
        self.raw, self.shape, self.dtype, self.platform = raw, shape, np.dtype(dtype), platform

    def __del__(self) -> None:
        # ArrayFire frees an array through whichever platform is active, even the wrong one.
        if _ask("af_get_active_backend") != self.platform:
            with _selected(self.platform):
                self.raw = None

    def __neg__(self) -> "Matrix":
        return self * -1.0

    __add__ = __radd__ = _operator(operator.add)
    __mul__ = __rmul__ = _operator(operator.mul)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, flip=True)
    __truediv__, __rtruediv__ = _operator(operator.truediv), _operator(operator.truediv, flip=True)
    __lt__, __le__ = _operator(operator.lt, mask=True), _operator(operator.le, mask=True)
    __gt__, __ge__ = _operator(operator.gt, mask=True), _operator(operator.ge, mask=True)


class ArrayFireBackend(HostFactorizations, Composed):
    """One device of ArrayFire's "cuda", "opencl" or "cpu" platform.

    ArrayFire has no `eigh`, and its solvers are silently wrong on singular input and on some OpenCL
    devices.
    """

    on_host = False

    def __init__(self, platform: str, index: int = 0) -> None:
        self.platform, self.index, self._number = platform, index, _PLATFORMS[platform]
        self.name = f"arrayfire:{platform}" + (f":{index}" if index else "")
        if not _ask("af_get_available_backends") & self._number:
            raise DeviceError(
                f"ArrayFire has no working {platform} backend here. Check the driver and that "
                f"the af{platform} library is on the loader's path; AF_TRACE=all shows the search."
            )
        with _selected(self._number):
            count = af.get_device_count()
        if index >= count:
            raise DeviceError(
                f"ArrayFire finds {count} {platform} device(s). Use an index below {count}."
            )
        with self.activate():
            self._read_properties()
            probe = self.full((2, 2), 1.0, np.float32)  # a driver may list what it can't run
            self.download(self.matmul(probe, probe))

    def _read_properties(self) -> None:
        info, text = af.device_info(), _ask("af_info_string", False, kind=ctypes.c_char_p)
        self.description = info["device"].replace("_", " ").strip()
        self.has_float64 = af.is_dbl_supported()
        size = re.search(rb"\[\d+\].*?(\d+) MB", text or b"")
        self._memory = (int(size[1]) if size else 4096) << 20
        self.is_gpu, self._largest, hardware = False, self._memory, Hardware()
        if self.platform == "opencl":
            device = _ask("afcl_get_device_id", kind=ctypes.c_void_p)
            self.is_gpu, self._largest, hardware = opencl.describe(device)
        elif self.platform == "cuda":
            major, minor = map(int, info["compute"].split("."))
            self.is_gpu, hardware = True, cuda_hardware(major, minor, 0, False)
        self.hardware = hardware._replace(factorizes=False)

    @staticmethod
    def current(platform: str) -> int:
        """The index of the calling thread's device on a platform."""
        with _selected(_PLATFORMS[platform]):
            return af.get_device()

    @staticmethod
    def locate(data: Any) -> str | None:
        if not isinstance(data, af.Array):
            return None
        number = _ask("af_get_backend_id", data.arr)
        for platform in _PLATFORMS:
            if _PLATFORMS[platform] == number:
                with _selected(number):
                    return f"arrayfire:{platform}:{_ask('af_get_device_id', data.arr)}"
        raise DeviceError(
            "This array is on an ArrayFire backend other than CUDA, OpenCL or the CPU. Call "
            "af.set_backend with one of those before making it."
        )

    def _wrap(self, raw: Any, shape: Sequence[int], dtype: DTypeLike) -> Matrix:
        return Matrix(raw, tuple(shape), dtype, self._number)

    def activate(self) -> Any:
        return _selected(self._number, self.index)

    def free_memory(self) -> int:
        return min(self._memory - af.device_mem_info()["lock"]["bytes"], 3 * self._largest)

    def upload(self, host: np.ndarray, dtype: DTypeLike) -> Array:
        height = max(PIECE // host.shape[1], 1)
        if len(host) > height and not (host.dtype == dtype and host.flags.c_contiguous):
            a = self.full(host.shape, 0.0, dtype)
            for start in range(0, len(host), height):
                a = self.put_rows(a, start, self.upload(host[start : start + height], dtype))
            return a
        if host.dtype != np.float32:  # float32 travels as it is, and widens on the device
            host = np.asarray(host, dtype)
        if abs(host.strides[0]) < abs(host.strides[1]) and min(host.shape) > 1:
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

    def reshape(self, a: Array, shape: tuple[int, int]) -> Array:
        self.evaluate(a)  # a lazy reshape loses the axes that its operands were tiled along
        return self._wrap(af.moddims(a.raw, *shape[::-1]), shape, a.dtype)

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

    def put_rows(self, a: Array, start: int, rows: Array) -> Array:
        if rows.shape == a.shape:
            self.evaluate(rows)
            return rows
        self.evaluate(a, rows)
        # By way of vectors: the bindings' assignment takes a last axis of length 1 for no axis.
        flat, a.raw = af.flat(a.raw), None
        first = start * a.shape[1]
        flat[first : first + rows.shape[0] * rows.shape[1]] = af.flat(rows.raw)
        return self._wrap(af.moddims(flat, *a.shape[::-1]), a.shape, a.dtype)

    def concatenate(self, arrays: Sequence[Array], axis: int) -> Array:
        shape = list(arrays[0].shape)
        shape[axis] = sum(a.shape[axis] for a in arrays)

        def join(*pair: Any) -> Any:
            # OpenCL's strided copy doesn't build for vectors over 16 bytes. Lazy arrays avoid it.
            lazily = self.platform == "opencl" and not self.is_gpu and axis
            return af.join(1 - axis, *(raw * 1.0 if lazily else raw for raw in pair))

        raw = reduce(join, (a.raw for a in arrays))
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

    def sum(self, a: Array, axis: int) -> Array:
        if self.is_gpu:  # where a matrix-vector product starts about one thread for each sum
            shape = (a.shape[0], 1) if axis else (1, a.shape[1])
            return self._wrap(af.sum(a.raw, 1 - axis), shape, a.dtype)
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
            results = formula(self, *operands)
            # ArrayFire's own compiler makes one kernel of the lazy results of one shape and type.
            alike = defaultdict(list)
            for result in dict.fromkeys(results):
                alike[result.shape, result.dtype].append(result.raw)
            for group in alike.values():
                af.eval(*group)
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
        return _apply(lambda x: (x > 0).as_type(x.dtype()) - (x < 0).as_type(x.dtype()), a)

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


class ArrayFireCPU(ArrayFireBackend):
    """The "cpu" platform. Its own versions of these operations are slower than the
    host's compiled loops with a copy each way."""

    def __init__(self, index: int = 0) -> None:
        super().__init__("cpu", index)

    def tanh(self, a: Array) -> Array:
        return self.upload(HOST.tanh(*self.download(a)), a.dtype)

    def histogram(self, a: Array, bins: int) -> Array:
        return self.upload(HOST.histogram(self.download(a)[0], bins), a.dtype)

    def interpolate(self, table: Array, a: Array) -> Array:
        return self.upload(HOST.interpolate(*self.download(table, a)), a.dtype)


def _flat_cells(position: Matrix, bins: int) -> Any:
    """Each column's positions, rounded down, as indices into its own `bins` cells of a vector."""
    rows, columns = position.shape
    starts = af.from_ndarray(np.arange(0, columns * bins, bins, dtype=np.int32))
    return af.flat(position.raw.as_type(af.Dtype.u32) + af.tile(starts, 1, rows))
