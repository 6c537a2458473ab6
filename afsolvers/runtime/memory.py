"""How much memory a fit may use."""

import os

from afsolvers_backends import Backend, get_backend

HOST_CACHE = 144 << 20
"""Bytes of converted samples that a fit may keep on the host. Beyond that it converts per pass."""


def device_budget(backend: Backend) -> int:
    """Bytes to plan with: the device's free memory, capped by AFSOLVERS_DEVICE_MEMORY."""
    with backend.activate():
        free = backend.free_memory()
    cap = os.environ.get("AFSOLVERS_DEVICE_MEMORY")
    if cap and not cap.isdigit():
        raise ValueError(f"AFSOLVERS_DEVICE_MEMORY must be a number of bytes, got {cap!r}.")
    return min(free, int(cap)) if cap else free


def require_memory(nbytes: float, what: str, cure: str, backend: Backend | None = None) -> None:
    """Refuse work that can't fit on the host or, if one is given, on the backend's device."""
    if nbytes < 1 << 26:
        return
    for place in (get_backend("numpy"), backend):
        if place is None:
            continue
        with place.activate():
            limit = place.free_memory()
        if nbytes > limit:
            raise MemoryError(
                f"{what} needs {nbytes / 1e9:,.1f} GB, but {place.name} has "
                f"{limit / 1e9:,.1f} GB. {cure}"
            )
