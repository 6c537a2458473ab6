"""Newton steps on a support with fixed signs: exact where coordinate descent crawls."""

import numpy as np
from numba import uint64

from . import EPS, L1, L2, LOWER, NORM, UPPER, inner, keep_short, leaf, zero
from .certificate import clip, excess
from .triangular import cholesky, delete, solve


@inner
def choose(
    b: np.ndarray,
    g: np.ndarray,
    noise: float,
    a1: float,
    a2: float,
    table: np.ndarray,
    room: int,
    excesses: np.ndarray,
    chosen: np.ndarray,
) -> int:
    """Lists in `chosen` the features to move, and counts them: those that are free, and about
    `room` that most want to be. `excesses` is scratch space."""
    keep_short()
    p, top = len(b), 0.0
    for j in range(p):
        low, high = table[LOWER, j], table[UPPER, j]
        if b[j] != 0 and low < b[j] < high:
            excesses[j] = np.inf
            continue
        over = excess(b, g, j, a1, a2, table)
        excesses[j] = over if over > noise else 0.0
        top = excesses[j] if excesses[j] > top else top
    bar, step = 0.0, top
    while step > top / 256:  # bisect for the excess that leaves `room` of them
        count = 0
        for j in range(p):
            count += (excesses[j] > bar) & (excesses[j] < np.inf)
        if count <= room and (bar == 0 or 2 * count > room):
            break
        step /= 2
        bar += step if count > room else -step
    count = 0
    for j in range(p):
        if excesses[j] > bar:
            chosen[count] = j
            count += 1
    return count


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
    work: np.ndarray,
    stop: np.ndarray,
) -> int:
    """Move b towards the optimum over `moving`, fixing each feature that reaches 0 or a bound.

    U'U is the Hessian over `moving` for columns of length 1. `work` is five rows of scratch space,
    and the first receives the changes, without b's rounding. A feature that is fixed leaves U, and
    becomes -1 in `moving`. Returns the number of legs.
    """
    keep_short()
    size = len(moving)
    moved, pull, step, low, high = work[0], work[1], work[2], work[3], work[4]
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
                    b[j], pull[i], moving[i] = wall, 0.0, -1
                    delete(u, size, i)
                else:
                    b[j] = clip(b[j] + length * step[i], low[i], high[i])
            pull[i] *= 1 - length
    return legs


@inner
def refresh(
    gram: np.ndarray,
    table: np.ndarray,
    a2: float,
    moving: np.ndarray,
    old: np.ndarray,
    held: np.ndarray,
    count: int,
    u: np.ndarray,
    marks: np.ndarray,
    inverse: np.ndarray,
) -> int:
    """Make `u` the factor for `moving`, from the `old` one for the first `count` features `held`.

    `held` then lists `moving` in u's order. `marks` and `inverse` are scratch space, the first of
    zeros. Returns the number of columns that were reused, or -1 if there is no factor.
    """
    keep_short()
    size, known = len(moving), zero()
    for j in moving:
        marks[j] = 1
    for i in range(count):
        if held[i] >= 0 and not marks[held[i]]:
            delete(old, count, i)
            held[i] = -1
    for i in range(count):  # the rows that are left move up, and `inverse` says from where
        if held[i] >= 0:
            held[known], inverse[known], marks[held[i]] = held[i], i, 0
            known += 1
    for i in range(known):
        for j in range(i, known):
            u[i, j] = old[uint64(inverse[i]), uint64(inverse[j])]
    count = known
    for j in moving:
        if marks[j]:
            held[count], marks[j] = j, 0
            count += 1
    for i in range(size):
        inverse[i] = 1 / table[NORM, held[i]]
    # Damping turns a singular system into a long step along its null space, which a zero cuts off.
    damping = EPS * (16 + size)
    while damping < 1:
        for i in range(size):
            for j in range(i if i > known else known, size):
                u[i, j] = gram[uint64(held[i]), uint64(held[j])] * inverse[i] * inverse[j]
            if i >= known:
                u[i, i] += damping + a2 * table[L2, held[i]] * inverse[i] * inverse[i]
        if cholesky(u, known, size):
            return known
        damping, known = damping * (1 if known else 100), 0
    return -1


# For Python to call. Kept apart, since the wrappers would add a second to every first fit.
choose_entry, walk_entry = leaf(choose.py_func), leaf(walk.py_func)
