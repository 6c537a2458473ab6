"""Threads that are kept for reuse.

`concurrent.futures` won't do: its tasks queue behind tasks that may be waiting for them, as under
Dask, and it refuses work once the main thread has ended. Here a task always starts at once.
"""

import atexit
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue


class _Worker(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="afsolvers", daemon=True)
        self.inbox: SimpleQueue[tuple[Callable[[], None], SimpleQueue[None]]] = SimpleQueue()
        self.busy = threading.Lock()
        self.start()

    def run(self) -> None:
        while True:
            task, finished = self.inbox.get()
            with self.busy:
                task()
                del task  # and with it the fit's data
            _idle.append(self)
            finished.put(None)


_idle: list[_Worker] = []
if hasattr(os, "register_at_fork"):  # a forked child has none of its parent's threads
    os.register_at_fork(after_in_child=_idle.clear)


def start(task: Callable[[], None], finished: SimpleQueue[None]) -> None:
    """Run `task`, which must not raise, on another thread, and then add an item to `finished`."""
    try:
        worker = _idle.pop()
    except IndexError:
        worker = _Worker()
    worker.inbox.put((task, finished))


@atexit.register
def _await_abandoned_work() -> None:
    """BLAS may crash if it is unloaded during a call that Ctrl-C left behind."""
    for thread in threading.enumerate():
        if isinstance(thread, _Worker):
            with thread.busy:
                pass
