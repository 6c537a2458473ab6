"""Newton steps on a support with fixed signs: exact where coordinate descent crawls."""

import numpy as np

from . import EPS, L1, L2, LOWER, NORM, UPPER, entry, inner, once
from .certificate import clip, excess
from .triangular import cholesky, delete, solve


@inner
def choose(
    b: np.ndarray, g: np.ndarray, noise: float, a1: float, a2: float, table: np.ndarray, room: int
) -> np.ndarray:
    """The features to move: those that are free, and about `room` that most want to be."""
    p = len(b)
    excesses, top = np.empty(p), 0.0
    for j in range(p):
        low, high = table[LOWER, j], table[UPPER, j]
        if b[j] != 0 and low < b[j] < high:
            excesses[j] = np.inf
            continue
        over = excess(b, g, j, a1, a2, table)
        excesses[j] = over if over > noise else 0.0
        top = excesses[j] if excesses[j] > top else top
    bar, step = 0.0, top
    for _ in range(8):  # bisect for the excess that leaves `room` of them
        count = 0
        for j in range(p):
            count += (excesses[j] > bar) & (excesses[j] < np.inf)
        if count <= room and (bar == 0 or 2 * count > room):
            break
        step /= 2
        bar += step if count > room else -step
    chosen, count = np.empty(p, np.int64), 0
    for j in range(p):
        if excesses[j] > bar:
            chosen[count] = j
            count += 1
    return chosen[:count]


@inner
def walk(
    u: np.ndarray,
    moving: np.ndarray,
    b: np.ndarray,
    g: np.ndarray,
    noise: float,
    a1: float,
    a2: float,
    table: np.ndarray,
    moved: np.ndarray,
    stop: np.ndarray,
) -> int:
    """Move b towards the optimum over `moving`, fixing each feature that reaches 0 or a bound.

    U'U is the Hessian over `moving` for columns of length 1. `moved` receives the changes, without
    b's rounding. Returns the number of legs.
    """
    size = len(moving)
    pull, step, low, high = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    for i in range(size):
        j, moved[i] = moving[i], 0.0
        l1, low[i], high[i] = a1 * table[L1, j], table[LOWER, j], table[UPPER, j]
        sign = 1.0 if (b[j] if b[j] else g[j]) > 0 else -1.0
        if l1 > 0 and sign * low[i] < 0 < sign:
            low[i] = 0.0
        if l1 > 0 and sign < 0 < high[i]:
            high[i] = 0.0
        pull[i] = (g[j] - sign * l1 - a2 * table[L2, j] * b[j]) / table[NORM, j]
    legs, length = 0, 0.0
    while length < 1 and not stop[0]:
        legs += 1
        for i in range(size):
            step[i] = pull[i]
        solve(u, step, size, 0.5 * noise)
        length = 1.0
        for i in range(size):
            step[i] /= table[NORM, moving[i]]
            if step[i]:
                wall = high[i] if step[i] > 0 else low[i]
                length = clip((wall - b[moving[i]]) / step[i], 0.0, length)
        for i in range(size):
            if step[i]:
                j, wall = moving[i], high[i] if step[i] > 0 else low[i]
                moved[i] += length * step[i]
                if (wall - b[j]) / step[i] <= length:
                    b[j], pull[i] = wall, 0.0
                    delete(u, size, i)
                else:
                    b[j] = clip(b[j] + length * step[i], low[i], high[i])
            pull[i] *= 1 - length
    return legs


@once
def newton_step(
    gram: np.ndarray,
    moving: np.ndarray,
    b: np.ndarray,
    g: np.ndarray,
    noise: float,
    a1: float,
    a2: float,
    table: np.ndarray,
    stop: np.ndarray,
) -> float:
    """One `walk` on a Gram matrix. Returns its cost in multiply-adds of a sweep."""
    size = len(moving)
    u, inverse = np.empty((size, size)), np.empty(size)
    for i in range(size):
        inverse[i] = 1 / table[NORM, moving[i]]
    # Damping turns a singular system into a long step along its null space, which a zero cuts off.
    damping = EPS * (16 + size)
    while damping < 1:
        for i in range(size):
            for j in range(i, size):
                u[i, j] = gram[moving[i], moving[j]] * inverse[i] * inverse[j]
            u[i, i] += damping + a2 * table[L2, moving[i]] * inverse[i] * inverse[i]
        if cholesky(u, size):
            legs = walk(u, moving, b, g, noise, a1, a2, table, inverse, stop)
            return size * size * (size / 3 + 4 * legs)
        damping *= 100
    return 0.0


# For Python to call. Kept apart, since the wrappers would add a second to every first fit.
choose_entry, walk_entry = entry(choose.py_func), entry(walk.py_func)
