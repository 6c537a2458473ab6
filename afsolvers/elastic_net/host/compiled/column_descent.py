"""Coordinate descent on the residual, for columns that are cheaper to read than a Gram matrix.

The columns are in CSC form. They stand for X - u means', where u holds the roots of the weights,
so that sparse columns are centred without being filled in. The residual then is
r + u (means . b), and only r and that number are updated.
"""

import numpy as np
from numba import uint64

from ...model.lanes import EXACT_FIT
from . import L1, L2, LOWER, NORM, UPPER, entry, inner
from .acceleration import CYCLE, anderson, arrange, begin
from .certificate import at_rest, clip, judge, penalty, shrink

Csc = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Values, row indices and column starts. A full column needs no indices."""


@inner
def _dot(columns: Csc, j: int, r: np.ndarray) -> float:
    values, rows, starts = columns
    first, count, total = uint64(starts[j]), uint64(starts[j + 1] - starts[j]), 0.0
    if count == len(r):
        for i in range(count):
            total += values[first + i] * r[i]
    else:
        for i in range(first, first + count):
            total += values[i] * r[rows[i]]
    return total


@inner
def _subtract(columns: Csc, j: int, amount: float, r: np.ndarray) -> None:
    values, rows, starts = columns
    first, count = uint64(starts[j]), uint64(starts[j + 1] - starts[j])
    if count == len(r):
        for i in range(count):
            r[i] -= amount * values[first + i]
    else:
        for i in range(first, first + count):
            r[rows[i]] -= amount * values[i]


@inner
def _residual(
    columns: Csc, means: np.ndarray, weight: float, y: np.ndarray, b: np.ndarray, r: np.ndarray
) -> tuple[float, float]:
    """Set r, and return means . b and the loss."""
    for i in range(len(r)):
        r[i] = y[i]
    offset, squares = 0.0, 0.0
    for j in range(len(b)):
        if b[j]:
            _subtract(columns, j, b[j], r)
            offset += means[j] * b[j]
    for i in range(len(r)):
        squares += r[i] * r[i]
    return offset, 0.5 * clip(squares - weight * offset * offset, 0.0, np.inf)


@entry
def descend_on_columns(
    columns: Csc,
    means: np.ndarray,
    weight: float,
    ys: np.ndarray,
    yy: np.ndarray,
    table: np.ndarray,
    rounding: float,
    curvature: float,
    a1s: np.ndarray,
    a2s: np.ndarray,
    start: np.ndarray,
    coefs: np.ndarray,
    gaps: np.ndarray,
    objectives: np.ndarray,
    iterations: np.ndarray,
    tol: float,
    max_iter: int,
    seed: int,
    stop: np.ndarray,
) -> None:
    """Follow each target's path from its `start`, filling `coefs` and the three arrays after it."""
    p, n = len(means), ys.shape[1]
    r, tried, g, guess = np.empty(n), np.empty(n), np.empty(p), np.empty(p)
    history, order = np.empty((CYCLE + 1, p)), np.empty(p, np.int64)
    for t in range(len(coefs)):
        for lane in range(coefs.shape[1]):
            a1, a2, used = a1s[t, lane], a2s[t, lane], 0
            b = begin(coefs[t], lane, start[t], a1s[t], table)
            while True:
                offset, loss = _residual(columns, means, weight, ys[t], b, r)
                objective = loss + penalty(b, p, a1, a2, table)
                if used and used % CYCLE == 0 and anderson(history, p, table, guess):
                    new_offset, new_loss = _residual(columns, means, weight, ys[t], guess, tried)
                    new_objective = new_loss + penalty(guess, p, a1, a2, table)
                    if new_objective < objective:
                        r, tried = tried, r
                        offset, loss, objective = new_offset, new_loss, new_objective
                        for j in range(p):
                            b[j] = guess[j]
                for j in range(p):
                    g[j] = _dot(columns, j, r) + weight * offset * means[j]
                    history[0, j] = b[j]
                gap, objective, _, doubt = judge(
                    b, g, loss, yy[t], a1, a2, table, rounding, curvature
                )
                if gap <= tol * objective + EXACT_FIT * yy[t] or used >= max_iter or stop[0]:
                    break
                if at_rest(b, g, doubt[0], a1, a2, table):
                    break
                seed = arrange(order, p, seed)
                for phase in range(min(CYCLE, max_iter - used)):
                    used += 1
                    for i in range(p):
                        j = order[i]
                        l1, own = a1 * table[L1, j], table[NORM, j] * table[NORM, j]
                        if b[j] or abs(g[j]) > 0.9 * l1:  # the others wait for the next cycle
                            pull = _dot(columns, j, r) + weight * offset * means[j] + own * b[j]
                            bend = own + a2 * table[L2, j]
                            new = shrink(pull, l1, bend, table[LOWER, j], table[UPPER, j])
                            if new != b[j]:
                                _subtract(columns, j, new - b[j], r)
                                offset += (new - b[j]) * means[j]
                                b[j] = new
                        history[phase + 1, j] = b[j]
            gaps[t, lane], objectives[t, lane], iterations[t, lane] = gap, objective, used
