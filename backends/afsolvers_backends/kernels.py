"""Compiled loops for the NumPy backend, where NumPy's own calls are several times slower.

The matrices are C-ordered float32 or float64. Indices are clamped as integers, so that not even
NaN can reach outside an array.
"""

import numpy as np

from .compiler import jit

_kernel = jit(fastmath={"contract"})

# Lambert's continued fraction x / (1 + x^2 / (3 + ... + x^2 / 23)) as two polynomials in x^2.
# It is within 1e-7 of tanh up to 8, and beyond that tanh is within 3e-7 of 1.
_ABOVE = np.array([0, 78, 75075, 18378360, 1571349780, 45831035250, 316234143225], "f4")
_BELOW = np.array([1, 3003, 1351350, 192972780, 9820936125, 151242416325, 316234143225], "f4")
_FLAT = np.float32(8)


@_kernel
def tanh32(values: np.ndarray, out: np.ndarray) -> None:
    """tanh of a float32 vector."""
    for i in range(len(values)):
        x = values[i]
        x = _FLAT if x > _FLAT else x
        x = -_FLAT if x < -_FLAT else x
        above, below = _ABOVE[0], _BELOW[0]
        for power in range(1, 7):
            above = above * (x * x) + _ABOVE[power]
            below = below * (x * x) + _BELOW[power]
        out[i] = x * above / below


@_kernel
def histogram(a: np.ndarray, counts: np.ndarray) -> None:
    """Add each column of `a` to its row of `counts`."""
    bins = counts.shape[1]
    half = a.dtype.type(bins / 2)
    top = a.dtype.type(bins - 1)
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            position = min(max(a[i, j] * half + half, a.dtype.type(0)), top)
            counts[j, min(np.uint32(np.int32(position)), np.uint32(bins - 1))] += 1


@_kernel
def interpolate(table: np.ndarray, a: np.ndarray, out: np.ndarray) -> None:
    """Read each column of `a` off its row of `table`."""
    bins, real = table.shape[1], a.dtype.type
    half, middle, top = real(bins / 2), real((bins - 1) / 2), real(bins - 1)
    height = max(2048 // a.shape[1], 1)
    cells = np.empty(height * a.shape[1], np.uint32)
    starts = (np.arange(len(cells)) % a.shape[1] * bins).astype(np.uint32)
    nodes = table.ravel()
    for first in range(0, len(a), height):
        values, result = a[first : first + height].ravel(), out[first : first + height].ravel()
        # Two loops over a piece that stays in cache, because only the first can be vectorized.
        for i in range(len(values)):
            position = min(max(values[i] * half + middle, real(0)), top)
            cell = min(np.uint32(np.int32(position)), np.uint32(bins - 2))
            cells[i] = starts[i] + cell
            result[i] = position - real(np.int32(cell))
        for i in range(len(values)):
            left = nodes[cells[i]]
            result[i] = left + result[i] * (nodes[cells[i] + np.uint32(1)] - left)
