"""Large transfers between ordinary host memory and a GPU.

The bus reads only page-locked memory. A driver fills its own buffer of that with one thread, at a
fraction of the bus's speed. Here several threads do, each with a small buffer that it keeps.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from .protocol import Array

PIECE = 4 << 20
"""The bytes in a buffer."""
_THREADS = min(os.cpu_count() or 1, 8)

Piece = tuple[slice, slice]


def is_large(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """Whether a matrix has work for several threads."""
    return shape[0] * shape[1] * dtype.itemsize >= 2 * PIECE


class Staging:
    """`allocate` gives so many page-locked bytes. `copier` gives a `copy(target, source)` that any
    thread may call: it takes its turn in the queue of `copier`'s caller, and returns when done."""

    def __init__(
        self, allocate: Callable[[int], Any], copier: Callable[[], Callable[[Any, Any], None]]
    ) -> None:
        self.allocate, self.copier, self.own = allocate, copier, threading.local()
        self.pool = ThreadPoolExecutor(_THREADS, "afsolvers-staging")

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

        def one(corner: tuple[int, int]) -> None:
            if not hasattr(self.own, "buffer"):
                self.own.buffer = self.allocate(PIECE)
            top, left = corner
            shape = min(height, rows - top), min(width, columns - left)
            piece = slice(top, top + height), slice(left, left + width)
            move(piece, np.ndarray(shape, a.dtype, self.own.buffer))

        corners = [(i, j) for i in range(0, rows, height) for j in range(0, columns, width)]
        list(self.pool.map(one, corners))
