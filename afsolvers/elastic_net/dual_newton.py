"""Newton's method on the residual, for far more active features than samples.

With an L2 penalty on every feature, a residual r fixes the coefficients b(r) one by one, and the
dual is the concave r'y - |r|^2 / 2 - sum_j h_j*(x_j'r). Its Hessian is only n x n.
"""

import numpy as np

from ..runtime.threads import stop_flag
from .compiled import L1, L2, LOWER, UPPER
from .problem import Controls, Lanes, Quadratic, Solution

_MOST_STEPS = 100


def _step(
    columns: np.ndarray,
    y: np.ndarray,
    r: np.ndarray,
    l1: np.ndarray,
    l2: np.ndarray,
    table: np.ndarray,
) -> np.ndarray:
    """Move r to the dual's maximum along the Newton direction, and return b(r)."""

    def coefs(pull: np.ndarray) -> np.ndarray:
        return np.clip((pull - np.clip(pull, -l1, l1)) / l2, table[LOWER], table[UPPER])

    pull = columns @ r
    b = coefs(pull)
    free = (b != 0) & (b > table[LOWER]) & (b < table[UPPER])
    scaled = columns[free] / np.sqrt(l2[free, None])
    direction = np.linalg.solve(scaled.T @ scaled + np.eye(len(r)), y - r - b @ columns)
    turn, near, far, length = columns @ direction, 0.0, 1.0, 1.0
    while far - near > 0.05 * far and far > 1e-12:  # bisect for where the slope changes sign
        slope = direction @ (y - r - length * direction) - turn @ coefs(pull + length * turn)
        near, far = (length, far) if slope > 0 else (near, length)
        length = (near + far) / 2
    length = 1.0 if far == 1 else length
    r += length * direction
    return coefs(pull + length * turn)


def dual_newton(
    columns: np.ndarray,
    ys: np.ndarray,
    problem: Quadratic,
    lanes: Lanes,
    out: Solution,
    controls: Controls,
) -> None:
    """Improve the lanes of `out` that have not converged. `columns` is (features, samples)."""
    table = problem.table
    for row, step in zip(*np.nonzero(~out.converged(controls.tol)), strict=True):
        where = np.array([row]), np.array([step])
        lane, y = lanes.apart(where, out.coefs[where]), ys[row]
        l1, l2 = lane.a1.item() * table[L1], lane.a2.item() * table[L2]
        r = y - lane.start[0] @ columns
        for _ in range(min(_MOST_STEPS, controls.max_iter - out.iterations[row, step])):
            b = _step(columns, y, r, l1, l2, table)
            gap, objective = (
                a.item() for a in problem.certify(lane, b, columns @ (y - b @ columns))
            )
            out.iterations[row, step] += 1
            if objective < out.objectives[row, step] or gap <= controls.tol * objective:
                out.coefs[row, step], out.gaps[row, step], out.objectives[row, step] = (
                    b,
                    gap,
                    objective,
                )
            if gap <= controls.tol * objective or stop_flag()[0]:
                break
