"""What both forms of coordinate descent share: the order of a sweep, and two extrapolations."""

import numpy as np

from . import LOWER, NORM, UPPER, inner, keep_short
from .certificate import clip

CYCLE = 5
"""Sweeps between two Anderson extrapolations and checks of the gap."""
HISTORY = 2 * CYCLE + 1
"""Rows that `anderson` needs, of more than CYCLE columns: the iterates, and scratch space."""


@inner
def arrange(order: np.ndarray, size: int, seed: int) -> int:
    """Fill `order` cyclically if `seed` is 0, else at random. Returns the next seed."""
    for i in range(size):
        seed = seed * 48271 % 2147483647
        j = seed % (i + 1) if seed else i
        order[i] = order[j]
        order[j] = i
    return seed


@inner
def keep_side(guess: float, known: float, low: float, high: float) -> float:
    """An extrapolation of `known` that stays within the bounds and on its side of zero."""
    if known <= low or known >= high:
        return known
    return clip(guess if guess * known > 0 else 0.0, low, high)


@inner
def anderson(history: np.ndarray, size: int, table: np.ndarray, guess: np.ndarray) -> bool:
    """Guess the limit of CYCLE + 1 iterates: the combination whose steps cancel best."""
    keep_short()
    last = len(history) // 2  # CYCLE; as a constant it has these loops unrolled, at great length
    u = history[last + 1 :]
    for a in range(last):
        for b in range(a + 1):
            total = 0.0
            for j in range(size):
                steps = (history[a + 1, j] - history[a, j]) * (history[b + 1, j] - history[b, j])
                total += steps * table[NORM, j] * table[NORM, j]
            u[a, b] = u[b, a] = total
        u[a, a] *= 1 + 1e-10
        u[a, last] = 1.0
    for a in range(last):  # Gauss-Jordan, which compiles far sooner than `triangular` would
        for b in range(last):
            factor = u[b, a] / u[a, a] if b != a else 0.0
            for c in range(last + 1):
                u[b, c] -= factor * u[a, c]
    total = 0.0
    for a in range(last):
        u[a, last] /= u[a, a]
        total += u[a, last]
    for j in range(size):
        known, change = history[last, j], 0.0
        for a in range(last - 1):
            change += u[a, last] * (history[a + 1, j] - known)
        guess[j] = keep_side(known + change / total, known, table[LOWER, j], table[UPPER, j])
    return 0 < total < np.inf


@inner
def begin(
    coefs: np.ndarray, step: int, start: np.ndarray, strengths: np.ndarray, table: np.ndarray
) -> None:
    """Set row `step` of a path's `coefs`: the secant through the two before it."""
    keep_short()
    b, last = coefs[step], coefs[step - 1] if step else start
    ahead = 0.0
    if step > 1 and strengths[step - 1] != strengths[step - 2]:
        ahead = (strengths[step] - strengths[step - 1]) / (
            strengths[step - 1] - strengths[step - 2]
        )
    for j in range(len(b)):
        b[j] = last[j]
        if 0 < ahead < 2 and last[j]:
            guess = last[j] + ahead * (last[j] - coefs[step - 2, j])
            b[j] = keep_side(guess, last[j], table[LOWER, j], table[UPPER, j])
