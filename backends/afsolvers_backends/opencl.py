"""What an OpenCL device says about itself, which ArrayFire doesn't pass on."""

import ctypes
from ctypes.util import find_library
from functools import cache
from typing import NamedTuple

from .hardware import Hardware

# From CL/cl.h.
_TYPE, _VENDOR, _UNITS, _LARGEST_ALLOCATION, _SHARES_MEMORY = 0x1000, 0x1001, 0x1002, 0x1010, 0x1035
_CPU, _GPU = 2, 4

_LANES = {0x10DE: 128, 0x1002: 64, 0x8086: 8}
"""The lanes in a compute unit of NVIDIA's, AMD's and Intel's GPUs, by their PCI vendor numbers."""


class OpenCLDevice(NamedTuple):
    is_gpu: bool
    largest_allocation: int
    hardware: Hardware


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(find_library("OpenCL") or "libOpenCL.so.1")


def device_info(device: int, parameter: int) -> int:
    """A numeric property of a `cl_device_id`; 0 if the driver doesn't know it."""
    value = ctypes.c_uint64()
    size = ctypes.c_size_t(ctypes.sizeof(value))
    _library().clGetDeviceInfo(ctypes.c_void_p(device), parameter, size, ctypes.byref(value), None)
    return value.value


def describe(device: int) -> OpenCLDevice:
    """The facts about a `cl_device_id`."""
    kind, vendor, units, largest, shared = (
        device_info(device, parameter)
        for parameter in (_TYPE, _VENDOR, _UNITS, _LARGEST_ALLOCATION, _SHARES_MEMORY)
    )
    # An FPGA emulator is neither kind, and a simulator claims to be both.
    is_gpu = kind & (_CPU | _GPU) == _GPU
    hardware = Hardware(units * _LANES.get(vendor, 0), integrated=bool(shared))
    return OpenCLDevice(is_gpu, largest, hardware)
