"""The array operations that afsolvers needs, on ArrayFire, CuPy and NumPy."""

from .compiler import jit
from .protocol import Array, Backend, DeviceError, Formula
from .registry import best_gpu, devices, get_backend, home_of, library_of, survey

__all__ = [
    "Array",
    "Backend",
    "DeviceError",
    "Formula",
    "best_gpu",
    "devices",
    "get_backend",
    "home_of",
    "jit",
    "library_of",
    "survey",
]
