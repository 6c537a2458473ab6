"""The torch backend: NVIDIA's and AMD's GPUs ("cuda"), Apple's ("mps"), or a CPU."""

import operator
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .array_api import ArrayApiBackend
from .hardware import Hardware, cuda_hardware
from .host import HostFactorizations
from .host_memory import host_memory
from .protocol import Array, DeviceError
from .staging import Staging

_JACOBI = 512


def _unwrap(x: Any) -> Any:
    if isinstance(x, Matrix):
        return x.raw
    if isinstance(x, list | tuple):
        return tuple(map(_unwrap, x))
    if isinstance(x, np.dtype):
        return getattr(sys.modules["torch"], x.name)
    return x.item() if isinstance(x, np.generic) else x


def _lift(function: Callable[..., Any]) -> Any:
    """A function of tensors and torch's dtypes as one of `Matrix` and NumPy's."""

    def lifted(*arguments: Any, **options: Any) -> Any:
        result = function(*map(_unwrap, arguments), **{k: _unwrap(v) for k, v in options.items()})
        return tuple(map(Matrix, result)) if isinstance(result, tuple) else Matrix(result)

    return lifted


@cache
def _numpy_dtype(dtype: Any) -> np.dtype:
    return np.dtype(str(dtype).removeprefix("torch."))


class Matrix:
    """A tensor with a NumPy dtype, as the protocol has it."""

    __array_ufunc__ = None  # NumPy scalars defer to the reflected operators

    def __init__(self, raw: Any) -> None:
        self.raw, self.shape, self.dtype = raw, tuple(raw.shape), _numpy_dtype(raw.dtype)

    def astype(self, dtype: DTypeLike, copy: bool = False) -> "Matrix":
        return Matrix(self.raw.to(_unwrap(np.dtype(dtype)), copy=copy))

    def __setitem__(self, rows: slice, value: "Matrix") -> None:
        self.raw[rows] = value.raw

    T, reshape = property(_lift(lambda a: a.T)), _lift(lambda a, *shape: a.reshape(shape))
    __getitem__, __matmul__ = _lift(operator.getitem), _lift(operator.matmul)
    __neg__ = _lift(operator.neg)
    __add__ = __radd__ = _lift(operator.add)
    __mul__ = __rmul__ = _lift(operator.mul)
    __sub__, __rsub__ = _lift(operator.sub), _lift(lambda a, b: b - a)
    __truediv__, __rtruediv__ = _lift(operator.truediv), _lift(lambda a, b: b / a)
    __lt__, __le__ = _lift(operator.lt), _lift(operator.le)
    __gt__, __ge__ = _lift(operator.gt), _lift(operator.ge)


class _Namespace:
    """A module's functions, lifted, and making their arrays on one device."""

    def __init__(self, module: Any, device: Any) -> None:
        self.module, self.device = module, device

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.module, name)
        if name in ("arange", "empty", "full", "tensor"):
            found = partial(found, device=self.device)
        setattr(self, name, _lift(found) if callable(found) else _Namespace(found, self.device))
        return getattr(self, name)


def detached(tensor: Any) -> Any:
    """A tensor's values, without its graph or subclass, and with short floats as float32."""
    tensor = tensor.detach().as_subclass(sys.modules["torch"].Tensor)
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor


class TorchBackend(ArrayApiBackend):
    """One device of torch's "cuda" or "cpu" platform."""

    def __init__(self, platform: str, index: int = 0) -> None:
        try:
            import torch
            from array_api_compat import torch as namespace
        except ImportError as error:
            raise DeviceError(
                f"torch can't be imported ({error}). Install the extra 'torch'."
            ) from error
        count = getattr(torch, platform).device_count()
        if index >= count:
            raise DeviceError(
                f"torch {torch.__version__} finds {count} {platform} device(s). Check the index, "
                "and that this build of torch is for your GPU."
            )
        self.torch, self.device = torch, torch.device(platform, index)
        self.xp, self.is_gpu = _Namespace(namespace, self.device), platform != "cpu"
        self.name = f"torch:{platform}" + (f":{index}" if index else "")
        self.description = "Apple's GPU" if self.is_gpu else "the CPU"
        if platform == "cuda":
            gpu = torch.cuda.get_device_properties(index)
            self.description = gpu.name
            self.hardware = cuda_hardware(
                gpu.major, gpu.minor, gpu.multi_processor_count, bool(gpu.is_integrated)
            )
            self.staging = Staging(self._page_locked, self._copier)
        probe = self.full((2, 2), 1.0, np.float32)  # a build may list a GPU that it has no code for
        self.download(probe @ probe)

    @staticmethod
    def locate(data: Any) -> str | None:
        # A tensor on the CPU is host memory, where NumPy is the faster.
        on_gpu = getattr(data, "is_cuda", False) or getattr(data, "is_mps", False)
        return f"torch:{data.device}" if on_gpu else None

    def activate(self) -> AbstractContextManager[object]:
        # Each tensor knows its device. The caller's autocast would round products to 16 bits.
        if self.torch.is_autocast_enabled(self.device.type):
            return self.torch.autocast(self.device.type, enabled=False)
        return nullcontext()

    def free_memory(self) -> int:
        if self.device.type == "cuda":
            cuda, device = self.torch.cuda, self.device
            cached = cuda.memory_reserved(device) - cuda.memory_allocated(device)
            return cuda.mem_get_info(device)[0] + cached
        if self.device.type == "mps":
            mps = self.torch.mps
            return mps.recommended_max_memory() - mps.current_allocated_memory()
        return host_memory()

    def _send(self, host: np.ndarray) -> Array:
        # By way of a vector, since torch refuses a negative stride even on an axis of length 1.
        return self.xp.tensor(host.ravel()).reshape(*host.shape)

    def _receive(self, a: Array) -> np.ndarray:
        return a.raw.numpy(force=True)

    def _page_locked(self, size: int) -> np.ndarray:
        with self.torch.cuda.device(self.device):
            return self.torch.empty(size, dtype=self.torch.uint8, pin_memory=True).numpy()

    def _copier(self) -> Callable[[Any, Any], None]:
        torch, stream = self.torch, self.torch.cuda.current_stream(self.device)

        def copy(*ends: Any) -> None:
            target, source = (a.raw if isinstance(a, Matrix) else torch.from_numpy(a) for a in ends)
            # In inference mode, since the caller's tensors may be of that kind.
            with torch.cuda.device(self.device), torch.cuda.stream(stream), torch.inference_mode():
                target.copy_(source)

        return copy

    def adopt(self, native: Any) -> Array:
        return Matrix(super().adopt(detached(native)))

    def export(self, a: Array) -> Any:
        return a.raw

    def take(self, a: Array, index: slice | np.ndarray, axis: int) -> Array:
        if isinstance(index, slice) and (index.step or 1) < 0:
            index = np.arange(a.shape[axis])[index]
        return super().take(a, index, axis)

    def eigh(self, a: Array) -> tuple[Array, Array]:
        # On CUDA, torch gives small float32 matrices to Jacobi's method, which is less precise.
        if a.dtype == np.float32 and a.shape[0] <= _JACOBI and self.device.type == "cuda":
            values, vectors = super().eigh(a.astype(np.float64))
            return values.astype(a.dtype), vectors.astype(a.dtype)
        return super().eigh(a)

    def cholesky(self, a: Array) -> Array:
        try:
            return super().cholesky(a)
        except self.torch.linalg.LinAlgError as error:
            raise np.linalg.LinAlgError(str(error)) from None

    def solve_triangular(self, lower: Array, b: Array, *, transposed: bool = False) -> Array:
        return self.xp.linalg.solve_triangular(
            lower.T if transposed else lower, b, upper=transposed
        )

    def maximum(self, a: Array, b: Array | float) -> Array:
        return self.xp.clamp(a, min=b)

    def minimum(self, a: Array, b: Array | float) -> Array:
        return self.xp.clamp(a, max=b)

    def sign(self, a: Array) -> Array:
        return Matrix(a.raw.sign())  # the namespace's takes two more kernels, to pass NaN on

    def _count(self, cells: Array, size: int) -> Array:
        # Unlike `bincount`, this doesn't wait for the device to find the largest cell.
        counts = cells.raw.new_zeros(size)
        return Matrix(counts.index_add_(0, cells.raw, self.torch.ones_like(cells.raw)))


class AppleBackend(HostFactorizations, TorchBackend):
    """torch's "mps" platform, which has neither float64 nor `eigh`."""

    has_float64 = False
    hardware = Hardware(lanes=1024, integrated=True, factorizes=False)  # the smallest M-series GPU
