"""The array operations that afsolvers needs, on ArrayFire, CuPy, torch and NumPy."""

from .compiler import jit
from .hardware import Hardware
from .protocol import Array, Backend, DeviceError, Formula
from .registry import answers_to, best_gpu, devices, get_backend, home_of, library_of, survey

__all__ = [
    "Array",
    "Backend",
    "DeviceError",
    "Formula",
    "Hardware",
    "answers_to",
    "best_gpu",
    "devices",
    "get_backend",
    "home_of",
    "jit",
    "library_of",
    "survey",
]
