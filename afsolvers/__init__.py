"""A multi-target elastic net and efficient ICA, on CUDA, OpenCL or a CPU."""

from afsolvers_backends import DeviceError, devices

__all__ = ["DeviceError", "devices"]
