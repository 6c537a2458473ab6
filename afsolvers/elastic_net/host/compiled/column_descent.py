"""Coordinate descent on the residual, for columns that are cheaper to read than a Gram matrix.

The columns are in CSC form. They stand for X - u means', where u holds the roots of the weights,
so that sparse columns are centred without being filled in. The residual then is
r + u (means . b), and only r and that number are updated.
"""

import numpy as np
from numba import uint64

from ...model.lanes import EXACT_FIT
from . import L1, L2, LOWER, NORM, UPPER, inner, keep_short, leaf, zero
from .acceleration import CYCLE, HISTORY, anderson, arrange, begin
from .certificate import at_rest, clip, judge, penalty, shrink

SCRATCH = HISTORY + 8
"""Rows of scratch space that `descend_on_columns` needs."""
_WATCHED = 0.9  # of its threshold: a feature that is pulled less waits for the next check
_POLISHED = 1e-26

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
def _moved(
    columns: Csc,
    means: np.ndarray,
    weight: float,
    features: np.ndarray,
    change: np.ndarray,
    offset: float,
    before: np.ndarray,
    r: np.ndarray,
) -> tuple[float, float]:
    """Set r from the one `before` a change in some features. Returns means . b and the loss."""
    keep_short()
    squares = 0.0
    for i in range(len(r)):
        r[i] = before[i]
    for i in range(len(features)):
        if change[i]:
            _subtract(columns, features[i], change[i], r)
            offset += means[features[i]] * change[i]
    for i in range(len(r)):
        squares += r[i] * r[i]
    return offset, 0.5 * clip(squares - weight * offset * offset, 0.0, np.inf)


@leaf
def descend_on_columns(
    columns: Csc,
    means: np.ndarray,
    weight: float,
    ys: np.ndarray,
    xy: np.ndarray,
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
    most: int,
    spare: float,
    seed: int,
    stop: np.ndarray,
    work: np.ndarray,
    lists: np.ndarray,
    residuals: np.ndarray,
) -> None:
    """Follow each target's path from its `start`, filling `coefs` and the three arrays after it.

    A path is left at the first step for which `most` sweeps weren't enough. If a sweep reads
    no more than `spare` entries, a converged lane goes on towards full precision. The last three
    arrays are scratch space: SCRATCH x (p + CYCLE); 3 x p, with rows of 0 to p - 1; and 2 x n.
    """
    keep_short()
    _, _, starts = columns
    p, r, tried = len(means), residuals[0], residuals[1]
    history, small_table = work[:HISTORY], work[HISTORY:]
    g, x, guess = work[-1], work[-2], work[-3]
    everything, watched, order = lists[0], lists[1], lists[2]
    for t in range(len(coefs)):
        for j in range(p):
            g[j] = xy[t, j]
        settled = 1e-2 * tol  # the least that a sweep must move the fit, squared, over the loss
        for lane in range(coefs.shape[1]):
            a1, a2, used, moved = a1s[t, lane], a2s[t, lane], 0, 0.0
            begin(coefs[t], lane, start[t], a1s[t], table)
            b, gap, objective, is_stale = coefs[t, lane], np.inf, 0.0, True
            is_polished, read = False, 0
            while True:
                offset, loss = _moved(columns, means, weight, everything, b, 0.0, ys[t], r)
                if not is_stale:
                    for j in range(p):
                        g[j] = _dot(columns, j, r) + weight * offset * means[j]
                    gap, objective, _, doubt = judge(
                        b, g[:p], loss, yy[t], a1, a2, table, rounding, curvature
                    )
                    goal = tol * objective + EXACT_FIT * yy[t]
                    if (gap <= goal and (is_polished or read > spare)) or used >= most or stop[0]:
                        break
                    if at_rest(b, g, doubt[0], a1, a2, table):
                        break
                    settled = clip(moved / loss * goal / gap, 1e-3 * settled, 0.3 * settled)
                    is_polished = gap <= goal
                size, is_stale, read = zero(), False, 0
                for j in range(p):
                    if b[j] or abs(g[j]) > _WATCHED * a1 * table[L1, j]:
                        watched[size], x[size], g[size] = j, b[j], np.inf
                        for i in range(NORM + 1):
                            small_table[i, size] = table[i, j]
                        size, read = size + 1, read + starts[j + 1] - starts[j]
                for sweep in range(most - used):
                    used, moved, phase = used + 1, 0.0, sweep % CYCLE
                    if phase == 0:
                        seed = arrange(order, size, seed)
                    for k in range(size):
                        i = order[k]
                        j, l1, own = watched[i], a1 * small_table[L1, i], small_table[NORM, i]
                        own *= own
                        history[phase, i] = old = x[i]
                        if old or abs(g[i]) > _WATCHED * l1:
                            g[i] = _dot(columns, j, r) + weight * offset * means[j] + own * old
                            bend = own + a2 * small_table[L2, i]
                            x[i] = shrink(
                                g[i], l1, bend, small_table[LOWER, i], small_table[UPPER, i]
                            )
                            if x[i] != old:
                                _subtract(columns, j, x[i] - old, r)
                                offset += (x[i] - old) * means[j]
                                moved += (x[i] - old) * (x[i] - old) * own
                        history[phase + 1, i] = b[j] = x[i]
                    if (
                        moved <= (_POLISHED if is_polished else settled) * loss
                        or stop[0]
                        or sweep > 4 * CYCLE + used // 2
                    ):
                        break
                    if phase == CYCLE - 1 and anderson(history, size, small_table, guess):
                        for i in range(size):
                            history[0, i] = guess[i] - x[i]
                        none, all_ = watched[:0], watched[:size]
                        _, loss = _moved(columns, means, weight, none, x, offset, r, r)
                        new = _moved(columns, means, weight, all_, history[0], offset, r, tried)
                        gain = loss - new[1] + penalty(x, size, a1, a2, small_table)
                        if gain > penalty(guess, size, a1, a2, small_table):
                            r, tried, (offset, loss) = tried, r, new
                            for i in range(size):
                                x[i] = b[watched[i]] = guess[i]
            gaps[t, lane], objectives[t, lane], iterations[t, lane] = gap, objective, used
            if used >= most and gap > tol * objective + EXACT_FIT * yy[t]:
                break
            settled *= 2.0 if gap < 0.3 * tol * objective and settled < tol else 1.0
