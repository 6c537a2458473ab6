"""Worker threads that take the place of BLAS's own, and that Ctrl-C can leave behind."""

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
    return min(counts, default=os.cpu_count() or 1)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread. Its idle threads spin, which would slow ours down."""
    with _shared.lock:
        if not _shared.holders:
            _shared.counts = [library.num_threads for library in _blas_libraries()]
            for library in _blas_libraries():
                library.set_num_threads(1)
        _shared.holders += 1
    try:
        yield
    finally:
        with _shared.lock:
            _shared.holders -= 1
            if not _shared.holders:
                for library, count in zip(_blas_libraries(), _shared.counts, strict=True):
                    library.set_num_threads(count)


def stop_flag() -> np.ndarray:
    """One byte that is set when this thread's work is abandoned. Long loops poll it."""
    return getattr(_worker, "stop", _NEVER)


def _run(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    stop = np.zeros(1, np.uint8)
    queue = enumerate(items)
    results: list[Any] = [None] * len(items)

    def work() -> None:
        _worker.stop = stop
        try:
            for position, item in queue:
                if not stop[0]:
                    results[position] = function(item)
        except BaseException:
            stop[0] = 1
            raise

    try:
        futures = [_shared.pool.submit(work) for _ in range(threads)]
        while wait(futures, timeout=0.25).not_done:  # Windows delivers Ctrl-C only between waits
            pass
        for future in futures:
            future.result()
    finally:
        stop[0] = 1
    return results


def thread_map(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`function` over `items`, in order, on worker threads with one BLAS thread each."""
    if stop_flag() is not _NEVER:
        return [function(item) for item in items]
    with serial_blas():
        return _run(function, items, min(thread_count(), len(items)))


def interruptible(function: Callable[[], R]) -> R:
    """Wait for one long native call, such as a factorization, without blocking Ctrl-C."""
    if stop_flag() is not _NEVER:
        return function()
    return _run(lambda call: call(), [function], 1)[0]
