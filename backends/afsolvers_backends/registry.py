"""From device strings and arrays to backends."""

import ctypes
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from itertools import count
from typing import Any, cast

from .cupy import CuPyBackend
from .host import HostBackend
from .protocol import Backend, DeviceError
from .torch import AppleBackend, TorchBackend

type Factory = Callable[[int], Backend]

_ALIASES = {
    "cpu": ("numpy",),
    "cuda": ("arrayfire:cuda", "cupy", "torch:cuda"),
    "opencl": ("arrayfire:opencl",),
}
_HOST_LIBRARIES = {
    "builtins",
    "dask",
    "h5py",
    "numpy",
    "pandas",
    "polars",
    "pyarrow",
    "scipy",
    "zarr",
}
"""No plug-in is loaded to ask whether one of these libraries' objects is its own."""


def _arrayfire() -> Any:
    return import_module(".arrayfire", __package__)


# In the order of preference.
_BUILT_IN: dict[str, Factory] = {
    "arrayfire:cuda": lambda index: _arrayfire().ArrayFireBackend("cuda", index),
    "arrayfire:opencl": lambda index: _arrayfire().ArrayFireBackend("opencl", index),
    "cupy": CuPyBackend,
    "torch:cuda": partial(TorchBackend, "cuda"),
    "torch:mps": partial(AppleBackend, "mps"),
    "numpy": HostBackend,
    "arrayfire:cpu": lambda index: _arrayfire().ArrayFireCPU(index),
    "torch:cpu": partial(TorchBackend, "cpu"),
}
_LOCATE: dict[str, Callable[[Any], str | None]] = {
    "arrayfire": lambda data: _arrayfire().ArrayFireBackend.locate(data),
    "cupy": CuPyBackend.locate,
    "torch": TorchBackend.locate,
}
_CURRENT: dict[str, Callable[[], int]] = {
    "arrayfire:cuda": lambda: _arrayfire().ArrayFireBackend.current("cuda"),
    "cupy": lambda: import_module("cupy").cuda.runtime.getDevice(),
    "torch:cuda": lambda: import_module("torch").cuda.current_device(),
}
"""The index of the device that the calling thread has chosen through the library itself."""


def _plugin(entry: EntryPoint, index: int) -> Backend:
    try:
        return entry.load()(index)
    except ImportError as error:
        raise DeviceError(f"The backend {entry.name!r} can't be imported: {error}") from error


@cache
def _plugins(search_path: tuple[str, ...]) -> dict[str, Factory]:
    """Reading every package's metadata is slow, so it is done once for each `sys.path`."""
    found = entry_points(group="afsolvers.backends")
    return {entry.name: partial(_plugin, entry) for entry in found if entry.name not in _BUILT_IN}


def _factories() -> dict[str, Factory]:
    return _BUILT_IN | _plugins(tuple(sys.path))


@cache
def _open(family: str, index: int) -> Backend:
    factory = _BUILT_IN.get(family) or _factories().get(family)
    if factory is None:
        known = ", ".join(map(repr, ["auto", *_ALIASES, *_factories()]))
        raise ValueError(f"Unknown device {family!r}. Use one of {known}, or 'NAME:index'.")
    try:
        return factory(index)
    except DeviceError:
        raise
    except Exception as error:  # a faulty driver must not take the other devices with it
        raise DeviceError(
            f"Device {index} of {family} failed to start ({error!r}). Check its driver, and that "
            "the library was built for it."
        ) from error


def _split(device: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.+?)(?::(\d+))?", device) if isinstance(device, str) else None
    if match is None:
        raise ValueError(f"device must be a string such as 'auto' or 'cuda:1', got {device!r}.")
    return match[1], int(match[2] or 0)


def get_backend(device: str) -> Backend:
    """The backend for any device string but "auto". Raises `DeviceError` if it is missing."""
    if device == "numpy":  # the solvers' own host work asks for it all the time
        return _open(device, 0)
    (name, index), reasons = _split(device), []
    for family in _ALIASES.get(name, (name,)):
        try:
            return _open(family, index)
        except DeviceError as error:
            reasons.append(str(error))
    raise DeviceError(f"Device {device!r} is not available. " + " ".join(reasons))


def answers_to(backend: Backend, device: str) -> bool:
    """Whether a device string, such as "cuda:1", may mean this backend."""
    (name, index), (family, own) = _split(device), _split(backend.name)
    return index == own and family in _ALIASES.get(name, (name,))


def _members(family: str) -> Iterator[Backend]:
    """A family's devices, opened one by one. Raises `DeviceError` if it has none."""
    yield (first := _open(family, 0))
    with suppress(DeviceError):
        for index in count(1):
            if (backend := _open(family, index)).name == first.name:
                return  # it ignores the index
            yield backend


def survey() -> tuple[list[Backend], dict[str, str]]:
    """Every working device, and for each backend without one, the reason."""
    working: list[Backend] = []
    missing = {}
    for family in _factories():
        try:
            working += _members(family)
        except DeviceError as error:
            missing[family] = str(error)
    return working, missing


def devices() -> list[str]:
    """The names of the devices that work here, each valid as `device=`.

    >>> "numpy" in devices()
    True
    """
    return [backend.name for backend in survey()[0]]


def _has_driver(family: str) -> bool:
    """False where torch can't have this kind of GPU. Importing it to ask would take seconds."""
    if family == "torch:mps":
        return sys.platform == "darwin"
    if family != "torch:cuda" or "torch" in sys.modules or os.path.exists("/dev/kfd"):  # AMD's
        return True
    with suppress(OSError):
        return bool(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"))
    return False


def _gpus(families: tuple[str, ...]) -> Iterator[tuple[str, Backend]]:
    for family in families:
        with suppress(Exception):  # a missing library or a faulty driver
            members = (
                [_open(family, _CURRENT[family]())] if family in _CURRENT else _members(family)
            )
            yield from ((family, backend) for backend in members if backend.is_gpu)


@cache
def _preferred_gpu(families: tuple[str, ...]) -> tuple[str, Backend] | None:
    integrated = None
    for family, backend in _gpus(families):
        if not backend.hardware.integrated:
            return family, backend
        integrated = integrated or (family, backend)
    return integrated


def best_gpu() -> Backend | None:
    """The first discrete GPU in the order of preference, or else the first integrated one.

    Of several CUDA devices it is the calling thread's current one, and no other is opened.
    """
    found = _preferred_gpu(tuple(f for f in _factories() if ":cpu" not in f and _has_driver(f)))
    if found is None:
        return None
    family, backend = found
    return _open(family, _CURRENT[family]()) if family in _CURRENT else backend


@cache
def _library(kind: Any) -> str:
    libraries = [base.__module__.partition(".")[0] for base in kind.__mro__]
    return next((library for library in libraries if library in _LOCATE), libraries[0])


def library_of(data: Any) -> str:
    """The top-level package of an object's type, found without importing anything.

    For a subclass of a built-in backend's array, it is that backend's library.
    """
    return _library(cast(Any, type(data)))


def home_of(data: Any) -> Backend | None:
    """The backend that says that `data` is its own array, or None for data on the host."""
    library = library_of(data)
    if library in _HOST_LIBRARIES:
        return None
    if library in _LOCATE:
        device = _LOCATE[library](data)
        return get_backend(device) if device else None
    for family in _plugins(tuple(sys.path)):
        with suppress(DeviceError):
            plugin = _open(family, 0)
            if not plugin.on_host and (device := plugin.locate(data)):
                return get_backend(device)
    return None
