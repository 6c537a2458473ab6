"""Large transfers between ordinary host memory and a GPU.

The bus reads only page-locked memory. A driver fills its own buffer of that with one thread, at a
fraction of the bus's speed. Here several threads do, with small buffers that are kept.
"""

from collections.abc import Callable
from itertools import product
from queue import SimpleQueue
from typing import Any

import numpy as np
from joblib import cpu_count

from . import workers
from .protocol import Array

PIECE = 8 << 20
"""The bytes in a buffer."""
_MOST_THREADS = 8

Piece = tuple[slice, slice]


def is_large(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """Whether a matrix fills a buffer."""
    return shape[0] * shape[1] * dtype.itemsize >= PIECE


class Staging:
    """`allocate` gives so many page-locked bytes. `copier` gives a `copy(target, source)` that any
    thread may call: it takes its turn in the queue of `copier`'s caller, and returns when done."""

    def __init__(
        self, allocate: Callable[[int], Any], copier: Callable[[], Callable[[Any, Any], None]]
    ) -> None:
        self.allocate, self.copier, self.threads = allocate, copier, min(cpu_count(), _MOST_THREADS)
        self.buffers: SimpleQueue[Any] = SimpleQueue()
        for _ in range(self.threads):
            self.buffers.put(None)  # allocated at its first use

    def fill(self, a: Array, host: np.ndarray) -> Array:
        """A contiguous `a`, filled from a host matrix of any dtype and layout."""
        copy = self.copier()

        def move(piece: Piece, buffer: np.ndarray) -> None:
            with np.errstate(over="ignore"):
                buffer[...] = host[piece]
            copy(a[piece], buffer)

        self._each_piece(a, move)
        return a

    def fetch(self, a: Array) -> np.ndarray:
        """A matrix on the host."""
        copy, host = self.copier(), np.empty(a.shape, a.dtype)

        def move(piece: Piece, buffer: np.ndarray) -> None:
            copy(buffer, a[piece])
            host[piece] = buffer

        self._each_piece(a, move)
        return host

    def _each_piece(self, a: Array, move: Callable[[Piece, np.ndarray], None]) -> None:
        (rows, columns), room = a.shape, PIECE // a.dtype.itemsize
        height, width = max(room // columns, 1), min(columns, room)
        corners = iter(list(product(range(0, rows, height), range(0, columns, width))))
        errors: list[BaseException] = []

        def work() -> None:
            memory = self.buffers.get()
            try:
                for top, left in corners:
                    if errors:
                        break
                    memory = self.allocate(PIECE) if memory is None else memory
                    shape = min(height, rows - top), min(width, columns - left)
                    piece = slice(top, top + height), slice(left, left + width)
                    move(piece, np.ndarray(shape, a.dtype, memory))
            except BaseException as error:
                errors.append(error)
            finally:
                self.buffers.put(memory)

        finished: SimpleQueue[None] = SimpleQueue()
        try:
            for _ in range(self.threads):
                workers.start(work, finished)
            for _ in range(self.threads):
                finished.get()
        except BaseException as error:  # Ctrl-C, which also stops the threads
            errors.insert(0, error)
        if errors:
            raise errors[0]
