"""Minimizes Newton's quadratic models on the host: (b - at) H (b - at) / 2 - g (b - at) + h(b)."""

import numpy as np
from scipy import linalg

from ...runtime.threads import stop_flag
from ...samples.matrices import EPS, HOST
from ..host.descent import solve_gram
from ..model.gram import Gram
from ..model.groups import Grouped, Groups
from ..model.lanes import Controls, Lanes
from ..model.penalty import Penalty

_DAMPING = 1e-13  # of the diagonal, which bounds a step where the loss is flat
_MOST_SWEEPS = 300
_EXACT_SIZE = 40  # supports whose exact solution costs less than the calls around it
_ROOT_STEPS = 14  # of a bounded group's prox, which long steps make hard
_ONE = np.ones((1, 1))


def descended(
    matrix: np.ndarray,
    g: np.ndarray,
    at: np.ndarray,
    h: tuple[np.ndarray, ...],
    losses: np.ndarray,
    tol: float,
    exact_size: int,
) -> np.ndarray:
    """Many rows by coordinate descent, as the least-squares problems that have these `losses`."""
    pushed, (a1, a2, *table), norms = at @ matrix, h, np.sqrt(matrix.diagonal())
    yy = np.maximum(2 * losses + ((2 * g + pushed) * at).sum(1), 1e-300)
    lanes = Lanes(np.arange(len(at)), a1, a2, yy, g + pushed, at)
    controls = Controls(tol, _MOST_SWEEPS, 0, exact_size)

    def solve(row: int, part: Lanes) -> np.ndarray:
        penalty = Penalty(*(a[row % len(a)] for a in table))
        gram = Gram(HOST, penalty, norms, EPS, matrix, curvature=1.0)
        return solve_gram(gram, part, controls, False).coefs

    if all(len(a) == 1 for a in table):
        return solve(0, lanes)
    return np.concatenate([solve(row, lanes[row : row + 1]) for row in range(len(at))])


def minimized(
    matrix: np.ndarray,
    g: np.ndarray,
    at: np.ndarray,
    table: np.ndarray,
    groups: Groups | None,
    loss: float,
    tol: float,
    thorough: bool,
) -> np.ndarray:
    """One lane, whose `table` has each entry's l1, l2 and bounds. `matrix` is overwritten."""
    diagonal = matrix.diagonal()
    floor = 1e-20 * diagonal.max() + 1e-100
    np.fill_diagonal(matrix, np.maximum(diagonal * (1 + _DAMPING), floor))
    if not table[0].any() and np.isinf(table[2:]).all():
        return at + _solve(matrix + np.diag(table[1]), g - table[1] * at)
    h = _ONE, _ONE, *table[:, None]
    if groups:
        boxed = bool((np.isfinite(table[2:]) & (table[2:] != 0)).any())
        return _by_proximal_points(
            matrix, g + matrix @ at, at, Grouped(HOST, h, groups, _ROOT_STEPS * boxed)
        )
    exact_size = len(at) if thorough else _EXACT_SIZE
    return descended(matrix, g[None], at[None], h, np.array([loss]), tol, exact_size)[0]


def _solve(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For a matrix that only rounding can make indefinite."""
    for damping in (0, 1e-11, 1e-7):
        damped = matrix + np.diag(damping * matrix.diagonal()) if damping else matrix
        _, solution, failed = linalg.lapack.dposv(damped, right)
        if not failed:
            return solution
    return right / matrix.trace()


def _by_proximal_points(
    matrix: np.ndarray, cross: np.ndarray, b: np.ndarray, penalty: Grouped
) -> np.ndarray:
    """For groups: ever longer proximal steps, each found by a semismooth Newton method on its dual
    (Li, Sun and Toh, 2018). The dual variable x settles on the step's end."""
    l1, l2, lower, upper = (a[0] for a in penalty.h[2:])
    assert penalty.groups.labels is not None
    together, top = np.equal.outer(*[penalty.groups.labels] * 2), np.abs(matrix).sum(1).max()

    def prox(pull: np.ndarray, curvature: float) -> np.ndarray:
        return penalty.prox(pull[None], curvature)[0]

    for stiffness in top * 0.03 ** np.arange(1, 9):
        x, start = b, b
        for _ in range(15):
            pull = stiffness * start + cross - matrix @ x
            b = prox(pull, stiffness)
            miss = b - x
            if (
                miss @ matrix @ miss <= 1e-3 * stiffness * np.sum((x - start) ** 2)
                or stop_flag()[0]
            ):
                break
            norms = penalty.magnitudes(b[None])[0]
            free = (b > lower) & (b < upper) & ((norms > 0) | (l1 == 0))
            norms = np.maximum(norms[free], 1e-100)
            unit, bend = b[free] / norms, l1[free] / norms
            own = np.diag(stiffness + l2[free] + bend)
            own -= together[np.ix_(free, free)] * np.outer(bend * unit, unit)
            right = own @ miss[free] - matrix[free] @ (miss * ~free)
            if free.any():
                miss[free] = _solve(own + matrix[np.ix_(free, free)], right)
            turn, length = matrix @ miss, 1.0
            first = turn @ (b - x)
            # The dual is convex along the step: stop where its slope is still small.
            while turn @ (prox(pull - length * turn, stiffness) - x - length * miss) < -0.3 * first:
                if (length := length / 2) < 1e-9:
                    break
            x = x + length * miss
            if length * np.abs(miss).max() <= 1e-14 * np.abs(x).max():
                break
        # A long step magnifies rounding in b, and a short one from x doesn't.
        b = prox(top * x + cross - matrix @ x, top)
        gain = (b - start) @ (cross - matrix @ (b + start) / 2)
        costs = penalty.values(start[None]), penalty.values(b[None])
        if gain + (costs[0] - costs[1]).sum() < -4 * EPS * costs[0].sum():
            return start
        if np.abs(b - start).max() <= 1e-13 * np.abs(b).max():
            break
    return b
