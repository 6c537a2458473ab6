"""The CuPy backend: NumPy's operations on an NVIDIA GPU."""

from contextlib import AbstractContextManager

import numpy as np
from numpy.typing import DTypeLike

from .numpy import NumPyBackend
from .protocol import Array, DeviceError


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

    def upload(self, host: np.ndarray, dtype: DTypeLike) -> Array:
        if host.dtype != np.float32:  # float32 travels as it is, and widens on the device
            host = np.asarray(host, dtype)
        return self.xp.asarray(host).astype(dtype, copy=False)

    def download(self, *arrays: Array) -> list[np.ndarray]:
        return [a.get() for a in arrays]

    def dots(self, a: Array, b: Array) -> Array:
        return self.sum(a * b, 0)

    def solve(self, a: Array, b: Array) -> Array:
        import cupyx

        with cupyx.errstate(linalg="raise"):
            return super().solve(a, b)
