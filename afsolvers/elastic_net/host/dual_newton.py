"""Newton's method on the residual, for far more active features than samples.

With an L2 penalty on every feature, a residual r fixes the coefficients b(r) one by one, and the
dual is the concave r'y - |r|^2 / 2 - sum_j h_j*(x_j'r). Its Hessian is only n x n.
"""

from typing import Any

import numpy as np

from ...runtime.threads import stop_flag
from ...samples.matrices import HOST
from ..model import penalty
from ..model.gram import Gram
from ..model.lanes import Controls, Lanes, Solution
from ..model.sparse_design import Implicit
from .descent import judged

_MOST_STEPS = 100


def _kernel(x: np.ndarray | Implicit, features: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Z Z', for Z some columns times their scales."""
    if isinstance(x, Implicit):
        return x.kernel(features, scales)
    scaled = x[:, features] * scales
    return scaled @ scaled.T


def _step(x: np.ndarray | Implicit, y: np.ndarray, r: np.ndarray, h: tuple[Any, ...]) -> np.ndarray:
    """Move r to the dual's maximum along the Newton direction, and return b(r)."""
    _, a2, _, w2, lower, upper = h

    def coefs(pull: np.ndarray) -> np.ndarray:
        return penalty.prox(HOST, pull, 0.0, *h)

    pull = r @ x
    b = coefs(pull)
    inside = (b != 0) & (b > lower) & (b < upper)
    hessian = _kernel(x, inside.nonzero()[0], (a2 * w2[inside]) ** -0.5) + np.eye(len(r))
    direction = np.linalg.solve(hessian, y - r - x @ b)
    turn, near, far, length = direction @ x, 0.0, 1.0, 1.0
    while far - near > 0.05 * far and far > 1e-12:  # bisect for where the slope changes sign
        slope = direction @ (y - r - length * direction) - turn @ coefs(pull + length * turn)
        near, far = (length, far) if slope > 0 else (near, length)
        length = (near + far) / 2
    length = 1.0 if far == 1 else length
    r += length * direction
    return coefs(pull + length * turn)


def dual_newton(
    x: np.ndarray | Implicit,
    ys: np.ndarray,
    gram: Gram,
    lanes: Lanes,
    out: Solution,
    controls: Controls,
) -> None:
    """Improve the lanes of `out` that have not converged. `x` is centred and weighted."""
    for row, step in zip(*np.nonzero(~out.certified(lanes, controls.tol)), strict=True):
        where = np.array([row]), np.array([step])
        if step and not out.iterations[row, step]:  # descent left the path before this step
            out.paths[row, step] = out.paths[row, step - 1]
        best, lane, y = out.apart(where), lanes.apart(where, None), ys[row]
        h, r = (lane.a1.item(), lane.a2.item(), *gram.penalty.rows), y - x @ best.coefs[0]
        used = int(out.iterations[row, step])
        for _ in range(min(_MOST_STEPS, controls.max_iter - used)):
            b, used = _step(x, y, r, h)[None], used + 1
            found = judged(gram, lane, Solution.unproven(HOST, lane, b), ((y - x @ b[0]) @ x)[None])
            done = found.certified(lane, controls.tol).item()
            best = found if done or found.gaps < best.gaps else best
            if done or stop_flag()[0]:
                break
        best.iterations[:] = used
        out.put(where, best)
