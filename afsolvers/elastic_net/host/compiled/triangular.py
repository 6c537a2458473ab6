"""Cholesky factors U'U in the leading corner of a larger array, with rows that can be deleted.

Unsigned indices spare numba its check for negative ones, which would prevent vectorization.
"""

import numpy as np
from numba import uint64

from . import inner


@inner
def cholesky(u: np.ndarray, known: int, size: int) -> bool:
    """Factor the upper triangle in place, given the factor of its first `known` columns.

    False if it isn't positive definite.
    """
    for i in range(size):
        first, last = uint64(i if i > known else known), uint64(size)
        for k in range(0, i - 3, 4):
            a, b, c, d = u[k, i], u[k + 1, i], u[k + 2, i], u[k + 3, i]
            for j in range(first, last):
                u[i, j] -= a * u[k, j] + b * u[k + 1, j] + c * u[k + 2, j] + d * u[k + 3, j]
        for k in range(i - i % 4, i):
            a = u[k, i]
            for j in range(first, last):
                u[i, j] -= a * u[k, j]
        if not u[i, i] > 0:
            return False
        a = 1 / (u[i, i] if i < known else np.sqrt(u[i, i]))
        for j in range(first, last):
            u[i, j] *= a
    return True


@inner
def solve(u: np.ndarray, x: np.ndarray, size: int, noise: float) -> None:
    """Replace x by (U'U)^-1 x. What is left of an entry within `noise` counts as zero, so that
    rounding errors don't move along the null space of dependent columns."""
    for i in range(size):
        a = x[i] / u[i, i] if abs(x[i]) > noise else 0.0
        x[i] = a
        if a:
            for j in range(uint64(i + 1), uint64(size)):
                x[j] -= a * u[i, j]
    for i in range(size - 1, -1, -1):
        a = x[i]
        for j in range(uint64(i + 1), uint64(size)):
            a -= u[i, j] * x[j]
        x[i] = a / u[i, i]


@inner
def delete(u: np.ndarray, size: int, gone: int) -> None:
    """Decouple variable `gone`, by rotating its row into the rows below."""
    for i in range(gone + 1, size):
        if u[gone, i]:
            length = np.sqrt(u[i, i] * u[i, i] + u[gone, i] * u[gone, i])
            c, s = u[i, i] / length, u[gone, i] / length
            for j in range(uint64(i), uint64(size)):
                u[i, j], u[gone, j] = c * u[i, j] + s * u[gone, j], c * u[gone, j] - s * u[i, j]
    for i in range(size):
        u[gone, i] = u[i, gone] = 0.0
    u[gone, gone] = 1.0
