"""Worker threads that take the place of BLAS's own, and that Ctrl-C can leave behind."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

_LONG = 2e9
_NEVER = np.zeros(1, np.uint8)
_worker = threading.local()


class _Shared:
    """BLAS's thread count is global, so the first fit in lowers it and the last one restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.counts: list[int] = []
        self.pool = ThreadPoolExecutor(4 * (os.cpu_count() or 1), "afsolvers")


_shared = _Shared()
if hasattr(os, "register_at_fork"):  # a forked child has none of its parent's threads
    os.register_at_fork(after_in_child=lambda: _Shared.__init__(_shared))


@cache
def _blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def thread_count() -> int:
    """How many threads to use: as many as BLAS may, so that the user's limits hold."""
    if stop_flag() is not _NEVER:
        return 1
    with _shared.lock:
        counts = _shared.counts if _shared.holders else [b.num_threads for b in _blas_libraries()]
    return min(counts or [os.cpu_count() or 1])


def _hold(change: int) -> None:
    with _shared.lock:
        if not _shared.holders:
            _shared.counts = [library.num_threads for library in _blas_libraries()]
        was_serial, _shared.holders = _shared.holders > 0, _shared.holders + change
        if was_serial != (_shared.holders > 0):
            for library, count in zip(_blas_libraries(), _shared.counts, strict=True):
                library.set_num_threads(count if was_serial else 1)


@contextmanager
def serial_blas(serial: bool = True) -> Iterator[None]:
    """Keep BLAS to one thread, or lift this thread's request for that.

    After a threaded call BLAS's idle threads spin, which would slow ours down.
    """
    before = getattr(_worker, "serial", False)
    if serial == before:
        yield
        return
    _hold(serial - before)
    _worker.serial = serial
    try:
        yield
    finally:
        _worker.serial = before
        _hold(before - serial)


def stop_flag() -> np.ndarray:
    """One byte that is set when this thread's work is abandoned. Long loops poll it."""
    return getattr(_worker, "stop", _NEVER)


def _run(function: Callable[[T], R], items: Sequence[T], threads: int, join: bool) -> list[R]:
    stop = np.zeros(1, np.uint8)
    queue = enumerate(items)
    results: list[Any] = [None] * len(items)
    errors: list[BaseException] = []  # the first is the cause; the rest come from being stopped

    def work() -> None:
        _worker.stop = stop
        try:
            for position, item in queue:
                if not stop[0]:
                    results[position] = function(item)
        except BaseException as error:
            errors.append(error)
            stop[0] = 1
        finally:
            _worker.stop = _NEVER

    futures = []
    try:
        for _ in range(threads - join):
            futures.append(_shared.pool.submit(work))
        if join:
            work()
        while not errors and wait(futures, timeout=0.25).not_done:
            pass  # Windows delivers Ctrl-C only between waits
        if errors:
            raise errors[0]
    except BaseException:
        stop[0] = 1
        wait(futures, timeout=0.5)  # all but a long factorization are gone by then
        raise
    return results


def thread_map(function: Callable[[T], R], items: Sequence[T], *, join: bool = False) -> list[R]:
    """`function` over `items`, in order, on worker threads with one BLAS thread each.

    With `join` the calling thread is one of them. That starts sooner, but Ctrl-C then has to wait
    for the native call in progress.
    """
    if stop_flag() is not _NEVER:
        return [function(item) for item in items]
    with serial_blas():
        return _run(function, items, min(thread_count(), len(items)), join)


def interruptible(function: Callable[[], R], flops: float = math.inf) -> R:
    """One native call, such as a factorization. A long one gets BLAS's threads, and is awaited
    without blocking Ctrl-C."""
    if flops < _LONG or stop_flag() is not _NEVER:
        return function()
    with serial_blas(False):
        return _run(lambda call: call(), [function], 1, False)[0]
