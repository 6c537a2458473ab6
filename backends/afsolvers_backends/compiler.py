"""numba's compiler, with a cache that is never stale and never required."""

import gc
import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from numba import njit


@cache
def _digest(folder: Path) -> bytes:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(folder.glob("*.py"))))).digest()


def _version(function: Any) -> str:
    """Changes with the sources in the function's folder, and with the numbers that it imports."""
    numbers = [value for value in function.__globals__.values() if isinstance(value, int | float)]
    sources = _digest(Path(function.__code__.co_filename).parent)
    return hashlib.sha256(sources + repr(numbers).encode()).hexdigest()[:12]


def _without_gc(compile_: Callable[[Any], Any], signature: Any) -> Any:
    """Compiling makes millions of objects, and looking for garbage among them takes a tenth."""
    enabled = gc.isenabled()
    try:
        gc.disable()
        return compile_(signature)
    finally:
        if enabled:
            gc.enable()


def jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator like `numba.njit(**options)`, without the GIL or checks for division by zero.

    The machine code is cached on disk if any folder is writable. Keep compiled functions that call
    each other in one folder.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = njit(**{"nogil": True, "error_model": "numpy", **options})(function)
        # numba notices edits to a function's own file only. It names the cache after the function.
        name = function.__qualname__
        function.__qualname__ = f"{name}.{_version(function)}"
        with suppress(RuntimeError, AttributeError):  # no folder; NUMBA_DISABLE_JIT
            compiled.enable_caching()
        function.__qualname__ = name
        if hasattr(compiled, "compile"):
            compiled.compile = partial(_without_gc, compiled.compile)
        return compiled

    return decorate
