"""The thread counts of the BLAS libraries in this process: reading them, and capping them.

MKL and an OpenBLAS built on OpenMP keep a count for each calling thread. The others keep one for
the whole process, which is the lowest cap that any thread asks for.
"""

import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

_VARIABLES = ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

cores: Callable[[], int] = cache(cpu_count)
"""How many cores the process may use, in a container too."""


def _per_thread(library: Any) -> bool:
    on_openmp = getattr(library, "threading_layer", None) == "openmp"
    if library.internal_api == "openblas":
        return on_openmp and sys.platform != "win32"  # whose OpenMP has one count
    return library.internal_api == "mkl"


def _setter(library: Any) -> Callable[[int], object]:
    if library.internal_api != "openblas" or library.threading_layer == "openmp":
        return library.set_num_threads
    # threadpoolctl lets only one thread set this count, but the last fit out has to restore it.
    getter = next(name for name in library.check_symbols if hasattr(library.dynlib, name))
    return getattr(library.dynlib, getter.replace("_get_", "_set_"))


@cache
def _libraries(api: str) -> list[Any]:
    return ThreadpoolController().select(user_api=api).lib_controllers


@cache
def _controls(per_thread: bool) -> list[tuple[Callable[[], int], Callable[[int], object]]]:
    chosen = [library for library in _libraries("blas") if _per_thread(library) == per_thread]
    return [(library.get_num_threads, _setter(library)) for library in chosen]


class _Caps:
    """The caps on one kind of count, and the counts to go back to when the last is lifted."""

    def __init__(self, per_thread: bool) -> None:
        self.per_thread = per_thread
        self.lock = threading.RLock()
        self.caps: dict[int, int] = {}
        self.saved: list[int] = []

    def locked[R](self, action: Callable[[], R]) -> R:
        """`with` won't do: Ctrl-C between its call of `__enter__` and its block keeps the lock."""
        try:
            self.lock.acquire()
            return action()
        finally:
            try:  # noqa: SIM105 (Ctrl-C could fall within `suppress`)
                self.lock.release()
            except RuntimeError:  # it was never ours
                pass

    def uncapped(self) -> list[int]:
        return self.saved or [read() for read, _ in _controls(self.per_thread)]

    def set(self, cap: int | None) -> None:
        """Replace the calling thread's cap. If this is interrupted, calling it again is safe."""
        if not (controls := _controls(self.per_thread)):
            return

        def replace() -> None:
            self.saved = self.uncapped()
            if cap is None:
                self.caps.pop(threading.get_ident(), None)
            else:
                self.caps[threading.get_ident()] = cap
            for (_, write), count in zip(controls, self.saved, strict=True):
                write(min([count, *self.caps.values()]))
            if not self.caps:
                self.saved = []

        self.locked(replace)


class _ThreadCaps(_Caps, threading.local):
    """A separate `_Caps` in every thread."""


_process, _thread = _Caps(per_thread=False), _ThreadCaps(per_thread=True)


def _forget_other_threads() -> None:
    own = _process.caps.get(threading.get_ident())
    _process.lock, _process.caps = threading.RLock(), {}
    if _process.saved:
        _process.set(own)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


def cap_blas(cap: int | None) -> None:
    """Hold BLAS to `cap` threads on this thread's behalf, or with None stop doing so."""
    _process.set(cap)
    _thread.set(cap)


def set_own_count(count: int) -> None:
    """In a thread of ours, set the counts that belong to that thread alone."""
    for _, write in _controls(True):
        write(count)


def allowed_threads() -> int:
    """How many threads the user lets BLAS have, whatever caps of ours are in force."""
    counts = _process.locked(_process.uncapped)
    return min(counts + _thread.uncapped() or _limits_without_blas())


def _limits_without_blas() -> list[int]:
    """threadpoolctl can't see Apple's Accelerate, but its limits reach scikit-learn's OpenMP."""
    texts = (os.environ.get(name, "").partition(",")[0].strip() for name in _VARIABLES)
    limits = [int(text) for text in texts if text.isdecimal() and int(text)]
    return [cores(), *limits, *(library.num_threads for library in _libraries("openmp"))]
