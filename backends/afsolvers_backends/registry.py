"""From device strings to backends."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from itertools import count
from typing import Any

from .cupy import CuPyBackend
from .numpy import NumPyBackend
from .protocol import Backend, DeviceError

_ALIASES = {
    "cpu": ("numpy",),
    "cuda": ("arrayfire:cuda", "cupy"),
    "opencl": ("arrayfire:opencl",),
}


def _arrayfire(platform: str, index: int) -> Backend:
    from .arrayfire import ArrayFireBackend

    return ArrayFireBackend(platform, index)


def _plugin(entry: EntryPoint, index: int) -> Backend:
    try:
        return entry.load()(index)
    except ImportError as error:
        raise DeviceError(f"The backend {entry.name!r} can't be imported: {error}") from error


# In the order of preference.
_BUILT_IN: dict[str, Callable[[int], Backend]] = {
    "arrayfire:cuda": partial(_arrayfire, "cuda"),
    "arrayfire:opencl": partial(_arrayfire, "opencl"),
    "cupy": CuPyBackend,
    "numpy": NumPyBackend,
    "arrayfire:cpu": partial(_arrayfire, "cpu"),
}


def _factories() -> dict[str, Callable[[int], Backend]]:
    plugins = entry_points(group="afsolvers.backends")
    return _BUILT_IN | {e.name: partial(_plugin, e) for e in plugins if e.name not in _BUILT_IN}


@cache
def _open(family: str, index: int) -> Backend:
    factory = _BUILT_IN.get(family) or _factories().get(family)
    if factory is None:
        known = ", ".join(map(repr, ["auto", *_ALIASES, *_factories()]))
        raise ValueError(f"Unknown device {family!r}. Use one of {known}, or 'NAME:index'.")
    return factory(index)


def get_backend(device: str) -> Backend:
    """The backend for any device string but "auto". Raises `DeviceError` if it is missing."""
    if device == "numpy":  # the solvers' own host work asks for it all the time
        return _open(device, 0)
    match = re.fullmatch(r"(.+?)(?::(\d+))?", device) if isinstance(device, str) else None
    if match is None:
        raise ValueError(f"device must be a string such as 'auto' or 'cuda:1', got {device!r}.")
    reasons = []
    for family in _ALIASES.get(match[1], (match[1],)):
        try:
            return _open(family, int(match[2] or 0))
        except DeviceError as error:
            reasons.append(str(error))
    raise DeviceError(f"Device {device!r} is not available. " + " ".join(reasons))


def survey() -> tuple[list[Backend], dict[str, str]]:
    """Every working device, and for each backend without one, the reason."""
    working: list[Backend] = []
    missing = {}
    for family in _factories():
        for index in count():
            try:
                backend = _open(family, index)
            except DeviceError as error:
                if index == 0:
                    missing[family] = str(error)
                break
            if any(backend.name == other.name for other in working):
                break  # a backend that ignores the index
            working.append(backend)
    return working, missing


def devices() -> list[str]:
    """The names of the devices that work here, each valid as `device=`.

    >>> "numpy" in devices()
    True
    """
    return [backend.name for backend in survey()[0]]


@cache
def best_gpu() -> Backend | None:
    """The first real GPU, through ArrayFire or else CuPy."""
    return next((backend for backend in survey()[0] if backend.is_gpu), None)


def library_of(data: Any) -> str:
    """The top-level package of an object's type, found without importing anything."""
    return type(data).__module__.partition(".")[0]


def home_of(data: Any) -> Backend | None:
    """The backend on which an ArrayFire array, CuPy array or CUDA tensor lives."""
    library = library_of(data)
    if library == "arrayfire":
        from .arrayfire import locate

        return get_backend(locate(data))
    if library == "cupy":
        return get_backend(f"cupy:{data.device.id}")
    if library == "torch" and data.is_cuda:
        with suppress(DeviceError):
            return get_backend(f"cupy:{data.device.index}")
    return None
