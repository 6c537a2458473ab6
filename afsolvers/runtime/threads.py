"""Worker threads that take the place of BLAS's own, and that Ctrl-C can leave behind."""

import io
import math
import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from numbers import Integral
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from afsolvers_backends import workers

from .blas import allowed_threads, cap_blas, cores, set_own_count

LONG = 2e9
"""Operations in a call that would hold up Ctrl-C noticeably."""
_POLL = 0.25  # seconds; Windows delivers Ctrl-C only between waits
_GRACE = 0.5  # seconds after which only a long factorization hasn't seen the stop flag
_NEVER = np.zeros(1, np.uint8)


class _Mode(NamedTuple):
    limit: int | None = None
    """From `limit_threads`."""
    serial: bool = False
    """From `serial_blas`."""
    stop: np.ndarray = _NEVER
    """Another array while the thread is a worker."""

    @property
    def blas_cap(self) -> int | None:
        return 1 if self.serial else self.limit


class _Current(threading.local):
    mode = _Mode()


_current = _Current()


def _hold(before: _Mode, mode: _Mode) -> Generator[None]:
    def switch(to: _Mode) -> None:
        _current.mode = to
        if mode.blas_cap != before.blas_cap:
            cap_blas(to.blas_cap)

    try:
        switch(mode)
        yield
    finally:
        try:
            switch(before)
        except BaseException:  # Ctrl-C
            switch(before)
            raise


class _InMode(io.IOBase):
    """A block in which this thread has another mode, restored wherever Ctrl-C may fall.

    An `__exit__` written in Python can be interrupted before its first line. `IOBase`'s is written
    in C and calls `close`, which here leads straight into the generator's `finally`.
    """

    def __init__(self, mode: _Mode) -> None:
        self.steps = _hold(_current.mode, mode)
        self.close = self.steps.close  # type: ignore[method-assign]

    def __enter__(self) -> Any:
        try:
            return next(self.steps)
        except BaseException:
            self.close()
            raise


def _switched(mode: _Mode) -> AbstractContextManager[Any]:
    now = _current.mode
    unchanged = mode.serial == now.serial and mode.limit == now.limit
    return nullcontext() if unchanged or now.stop is not _NEVER else _InMode(mode)


def serial_blas(serial: bool = True) -> AbstractContextManager[None]:
    """Keep BLAS to one thread, or lift this thread's request for that.

    After a threaded call BLAS's idle threads spin, which would slow ours down.
    """
    return _switched(_Mode(_current.mode.limit, serial))


def limit_threads(n_jobs: int | None) -> AbstractContextManager[None]:
    """Use at most `n_jobs` threads, BLAS's included. -1 is every core, -2 all but one, and so on.

    None sets no limit. A lower limit from outside still holds.
    """
    if n_jobs is None:
        return nullcontext()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or an integer other than 0, got {n_jobs!r}.")
    limit, now = int(n_jobs if n_jobs > 0 else max(cores() + 1 + n_jobs, 1)), _current.mode
    return _switched(_Mode(min(limit, now.limit or limit), now.serial))


def thread_count() -> int:
    """How many threads to use: as many as BLAS may, so that the user's limits hold."""
    mode = _current.mode
    if mode.stop is not _NEVER:
        return 1
    return min(allowed_threads(), mode.limit) if mode.limit else allowed_threads()


def stop_flag() -> np.ndarray:
    """One byte that is set when this thread's work is abandoned. Long loops poll it."""
    return _current.mode.stop


def _run[T, R](
    function: Callable[[T], R], items: Sequence[T], helpers: int, blas_threads: int, join: bool
) -> list[R]:
    stop = np.zeros(1, np.uint8)
    queue = enumerate(items)
    results: list[Any] = [None] * len(items)
    errors: list[BaseException] = []  # the first is the cause; the rest come from being stopped

    def work() -> None:
        try:
            for position, item in queue:
                if not stop[0]:
                    results[position] = function(item)
        except BaseException as error:
            errors.append(error)
            stop[0] = 1

    def help_out() -> None:
        _current.mode = _Mode(stop=stop)
        set_own_count(blas_threads)
        work()
        ended.append(None)

    finished: SimpleQueue[None] = SimpleQueue()
    ended: list[None] = []  # Ctrl-C can lose an item taken from `finished`, but none of these
    started = 0
    try:
        for _ in range(helpers):
            workers.start(help_out, finished)
            started += 1
        if join:
            with _InMode(_current.mode._replace(stop=stop)):
                work()
        running = started
        while running and not errors:
            with suppress(Empty):
                finished.get(timeout=_POLL)
                running -= 1
        if errors:
            raise errors[0]
    except BaseException:
        stop[0] = 1
        deadline = time.monotonic() + _GRACE
        while len(ended) < started and time.monotonic() < deadline:
            time.sleep(1e-3)
        raise
    return results


def thread_map[T, R](
    function: Callable[[T], R], items: Sequence[T], *, join: bool = False
) -> list[R]:
    """`function` over `items`, in order, on worker threads with one BLAS thread each.

    With `join` the calling thread is one of them. That starts sooner, but Ctrl-C then has to wait
    for the native call in progress.
    """
    if stop_flag() is not _NEVER:
        return [function(item) for item in items]
    with serial_blas():
        return _run(function, items, min(thread_count(), len(items)) - join, 1, join)


def interruptible[R](function: Callable[[], R], flops: float = math.inf) -> R:
    """One native call, such as a factorization. A long one gets BLAS's threads, and is awaited
    without blocking Ctrl-C. It may run on another thread, where no device is active."""
    if flops < LONG or stop_flag() is not _NEVER:
        return function()
    with serial_blas(False):
        return _run(lambda call: call(), [function], 1, thread_count(), False)[0]
