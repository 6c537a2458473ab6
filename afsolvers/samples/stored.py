"""Arrays in HDF5 files and Zarr stores, which are read a slab of rows at a time."""

import threading
from typing import Any

import numpy as np

from afsolvers_backends import library_of

_SLAB = 1 << 22  # bytes that repay the cost of a read
_LARGEST_SLAB = 1 << 25  # bytes that each thread may hold so as to decompress a chunk only once


def is_stored(data: Any) -> bool:
    return library_of(data) in ("h5py", "zarr") and hasattr(data, "dtype")


class Stored:
    """A stored vector or matrix as a matrix whose rows can be indexed, like a memory map's.

    Each thread keeps its last slab, so rows are cheapest in increasing order.
    """

    def __init__(self, source: Any) -> None:
        self.source, self.dtype = source, np.dtype(source.dtype)
        self.shape = source.shape[0], (*source.shape, 1)[1]
        row = self.shape[1] * self.dtype.itemsize
        chunk = (getattr(source, "chunks", None) or (1,))[0]
        self.height = max(min(chunk * max(_SLAB // (chunk * row), 1), _LARGEST_SLAB // row), 1)
        self._last = threading.local()

    def _slab(self, number: int) -> np.ndarray:
        if getattr(self._last, "number", None) != number:
            slab = self.source[number * self.height : (number + 1) * self.height]
            self._last.slab, self._last.number = slab.reshape(len(slab), -1), number
        return self._last.slab

    def __getitem__(self, where: slice | np.ndarray) -> np.ndarray:
        if isinstance(where, slice):
            span = range(self.shape[0])[where]
            number, first = divmod(span.start, self.height)
            if span.step == 1 and first + len(span) <= self.height:
                return self._slab(number)[first : first + len(span)]
            where = np.arange(span.start, span.stop, span.step)
        rows = np.empty((len(where), self.shape[1]), self.dtype)
        numbers, offsets = np.divmod(where, self.height)
        for number in np.unique(numbers).tolist():
            wanted = numbers == number
            rows[wanted] = self._slab(number)[offsets[wanted]]
        return rows
