"""Coordinate descent with covariance updates, on the features that have become active.

Sweeps use a compact float32 copy of the active features' correlations, which halves the memory
that they read. They only ever add a correction to a float64 gradient, which is computed afresh
before each certificate, so the copy's precision doesn't limit the answer's.
"""

import numpy as np
from numba import uint64

from ...model.lanes import EXACT_FIT
from . import L1, L2, LOWER, NORM, UPPER, entry, inner, keep_short, once, zero
from .acceleration import CYCLE, HISTORY, anderson, arrange, begin
from .certificate import Doubt, at_rest, duality_gap, gram_loss, judge, penalty, shrink
from .newton import choose, refresh, walk

PADDING = 32
"""Rows of the compact copy are read in whole multiples of this, which suits vector units."""
_NEAR = 16
_STALE = 0.7  # the share of a factor's L2 penalty down to which it still gives good steps
_DAMPING = 1 + 2.0**-20  # keeps the float32 copy of a singular matrix positive definite


@inner
def _gradient(
    gram: np.ndarray, xy: np.ndarray, b: np.ndarray, g: np.ndarray, support: np.ndarray
) -> int:
    """Set g = X'(y - X b), four rows at a time. Returns the number of non-zeros in b."""
    p, count = len(b), 0
    for j in range(p):
        g[j] = xy[j]
        support[count] = j
        count += b[j] != 0
    for i in range(0, count - 3, 4):
        q, r, s, t = support[i], support[i + 1], support[i + 2], support[i + 3]
        bq, br, bs, bt = b[q], b[r], b[s], b[t]
        for j in range(p):
            g[j] -= bq * gram[q, j] + br * gram[r, j] + bs * gram[s, j] + bt * gram[t, j]
    for i in range(count - count % 4, count):
        q, bq = support[i], b[support[i]]
        for j in range(p):
            g[j] -= bq * gram[q, j]
    return count


@inner
def _subtract(correction: np.ndarray, amount: float, row: np.ndarray, width: int) -> None:
    for c in range(uint64(width)):
        correction[c] -= np.float32(amount) * row[c]


@once
def _admit(
    gram: np.ndarray,
    table: np.ndarray,
    moving: np.ndarray,
    is_active: np.ndarray,
    active: np.ndarray,
    size: int,
    compact: np.ndarray,
    small_table: np.ndarray,
) -> int:
    """Append to the compact copies the `moving` features that they lack. Returns their size."""
    old = size
    for j in moving:
        if not is_active[j]:
            is_active[j], active[size] = 1, j
            for i in range(5):
                small_table[i, size] = table[i, j]
            small_table[5, size] = 1 / table[NORM, j]
            size += 1
    for a in range(old, size):
        row, inverse = uint64(active[a]), small_table[5, a]
        for c in range(uint64(a)):
            compact[a, c] = compact[c, a] = (
                gram[row, uint64(active[c])] * inverse * small_table[5, c]
            )
        compact[a, a] = _DAMPING
    return size


@once
def _sweeps(
    compact: np.ndarray,
    table: np.ndarray,
    size: int,
    x: np.ndarray,
    g: np.ndarray,
    loss: float,
    doubt: Doubt,
    a1: float,
    a2: float,
    goal: float,
    most: int,
    seed: int,
    work: np.ndarray,
    order: np.ndarray,
) -> int:
    """Sweep until the gap over the active features meets `goal`. Returns the number of sweeps."""
    noise, _, _ = doubt
    unit = noise * 2.0**40  # brings the correction into float32's range
    width = (size + PADDING - 1) // PADDING * PADDING
    correction, tried, history, guess, now = compact[-1], compact[-2], work[2:], work[0], work[1]
    for j in range(width):
        correction[j] = tried[j] = 0
    first = 0.0
    for sweep in range(most):
        phase, moved = sweep % CYCLE, 0.0
        if phase == 0:
            seed = arrange(order, size, seed)
            for j in range(size):
                history[0, j] = x[j]
        for i in range(size):
            j = uint64(order[i])
            norm = table[NORM, j]
            own = norm * norm * _DAMPING
            pull = g[j] + correction[j] * (norm * unit) + own * x[j]
            give = 1 / (own + a2 * table[L2, j])  # this division needn't wait for the last update
            new = shrink(
                pull * give, a1 * table[L1, j] * give, 1.0, table[LOWER, j], table[UPPER, j]
            )
            change = (new - x[j]) * norm
            x[j] = history[phase + 1, j] = new
            if change:
                moved += change * change
                _subtract(correction, change * (1 / unit), compact[j], width)
        first = moved if sweep == 0 else first
        if moved <= 1e-12 * first:  # float32 resolves no more
            return sweep + 1
        if phase < CYCLE - 1:
            continue
        if anderson(history, size, table, guess):
            for j in range(size):
                tried[j] = correction[j]
            for j in range(size):
                if guess[j] != x[j]:
                    _subtract(tried, (guess[j] - x[j]) * table[NORM, j] / unit, compact[j], width)
            gain = penalty(x, size, a1, a2, table) - penalty(guess, size, a1, a2, table)
            for j in range(size):
                slope = g[j] + 0.5 * (correction[j] + tried[j]) * table[NORM, j] * unit
                gain += slope * (guess[j] - x[j])
            if gain > 0:
                for j in range(size):
                    x[j], correction[j] = guess[j], tried[j]
        for j in range(size):
            now[j] = g[j] + correction[j] * table[NORM, j] * unit
        if duality_gap(x, now, size, loss, doubt, a1, a2, table) <= goal:
            return sweep + 1
    return most


@entry
def descend_on_gram(
    gram: np.ndarray,
    compact: np.ndarray,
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
    max_iter: int,
    exact_size: int,
    allowance: float,
    seed: int,
    stop: np.ndarray,
) -> None:
    """Follow each target's path from its `start`, filling `coefs` and the three arrays after it.

    `compact` is float32 scratch space of (p + 2) x (p + PADDING) zeros.

    Sweeps give way to Newton steps once they have cost as much as one. Those keep their factor
    along the path, and update it. Supports of up to `exact_size` end with one anyway.
    Each lane adds `allowance` multiply-adds to its target's
    budget; once that is spent, the target's remaining lanes are left unconverged.
    """
    keep_short()
    p = len(gram)
    small_table, work = np.empty((9, p)), np.empty((HISTORY + 2, p + CYCLE))
    g, x, small_g = small_table[6], small_table[7], small_table[8]
    lists, u = np.empty((5, p), np.int64), np.empty((0, 0))
    active, is_active, listed, held, marks = lists[0], lists[1], lists[2], lists[3], lists[4]
    for t in range(len(coefs)):
        for j in range(p):
            is_active[j] = marks[j] = 0
        size, budget, crawling = zero(), 0.0, False
        factored, u_a2 = zero(), 0.0
        for lane in range(coefs.shape[1]):
            a1, a2 = a1s[t, lane], a2s[t, lane]
            begin(coefs[t], lane, start[t], a1s[t], table)
            b = coefs[t, lane]
            budget += allowance if budget >= 0 else 0.0
            crawling &= lane % 8 != 0  # further along a path, sweeps get another chance
            used, swept, extra, near = iterations[t, lane], 0, 0, 0
            while True:
                support = _gradient(gram, xy[t], b, g, listed)
                loss = gram_loss(b, g, xy[t], yy[t])
                gap, objective, loss, doubt = judge(
                    b, g, loss, yy[t], a1, a2, table, rounding, curvature
                )
                done, (noise, _, _) = gap <= tol * objective + EXACT_FIT * yy[t], doubt
                if done and (extra == 3 or support > exact_size):
                    break
                # Near rounding, further steps may never settle, and can't prove more.
                near += at_rest(b, g, _NEAR * noise, a1, a2, table)
                if near > 3 or (near and at_rest(b, g, noise, a1, a2, table)):
                    break
                if used >= max_iter or stop[0] or (budget < 0 and not done):
                    break
                room = 32 + support // 2 if crawling else 48 + support
                moving = listed[: choose(b, g, noise, a1, a2, table, room, x, listed)]
                if done or crawling:
                    if not (1.0 if done else _STALE) * u_a2 <= a2 <= u_a2 or near:
                        factored, u_a2 = 0, a2
                    old, m = u, len(moving)
                    u = np.empty((m, m))
                    known = refresh(gram, table, u_a2, moving, old, held, factored, u, marks, x)
                    factored = m if known >= 0 else 0
                    legs = walk(u, held[:factored], b, g, noise, a1, a2, table, work, stop)
                    budget -= support * p + m * m * ((m - known) / 3 + 4 * legs)
                    used, extra = used + 1, extra + done
                    continue
                size = _admit(gram, table, moving, is_active, active, size, compact, small_table)
                for a in range(size):
                    x[a], small_g[a] = b[active[a]], g[active[a]]
                # While many features are still entering, a rough solution is enough.
                rough = len(moving) > 8 + 1.15 * support
                goal = 0.1 * gap if rough else 0.5 * tol * objective
                patience = 10 + len(moving) // 8
                most = min(max_iter - used, patience, 2 * CYCLE if rough else 100)
                sweeps = _sweeps(
                    compact,
                    small_table,
                    size,
                    x,
                    small_g,
                    loss,
                    doubt,
                    a1,
                    a2,
                    goal,
                    most,
                    seed,
                    work,
                    listed,
                )
                for a in range(size):
                    b[active[a]] = x[a]
                used, swept = used + sweeps, swept + (0 if rough and used < 50 else sweeps)
                budget -= support * p + 1.2 * sweeps * len(moving) * size
                crawling = swept >= patience
            gaps[t, lane], objectives[t, lane], iterations[t, lane] = gap, objective, used
