"""Plain NumPy. Libraries that follow NumPy's interface subclass this backend and set `xp`."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .array_api import ArrayApiBackend
from .host_memory import host_memory
from .protocol import Array, DeviceError


class NumPyBackend(ArrayApiBackend):
    """The host's CPU. No operation writes to an array, since some libraries' arrays are frozen."""

    xp: Any = np
    name = "numpy"
    description = "the CPU"
    is_gpu = False
    on_host = True

    def __init__(self, index: int = 0) -> None:
        if index:
            raise DeviceError(f"{self.name} has only device 0. Use device={self.name!r}.")

    def free_memory(self) -> int:
        return host_memory()

    def upload(self, host: np.ndarray, dtype: DTypeLike) -> Array:
        return np.asarray(host, dtype)

    def download(self, *arrays: Array) -> list[np.ndarray]:
        return list(arrays)

    def put_rows(self, a: Array, start: int, rows: Array) -> Array:
        return self.xp.concatenate([a[:start], rows, a[start + rows.shape[0] :]], 0)
