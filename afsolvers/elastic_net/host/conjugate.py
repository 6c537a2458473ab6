"""Ridge on sparse X by conjugate gradients, which need only products with it."""

import numpy as np

from ...runtime.threads import stop_flag
from ...samples.matrices import HOST
from ..model.gram import Gram
from ..model.lanes import Controls, Lanes, Solution
from ..model.penalty import DELICATE_L2
from ..model.regression import Regression
from ..plan import GOOD_COMPANY
from .descent import judged, over_targets

_AIM = 0.1  # of the tolerance, for the gap as the recurrence has it
_MOST_RESTARTS = 3


def _iterate(
    regression: Regression, gram: Gram, lanes: Lanes, out: Solution, tol: float, most: int
) -> None:
    """All lanes in step, each a column, from zero."""
    design, penalty, steps = regression.design, gram.penalty, lanes.a2.shape[1]
    l2 = np.outer(np.where(penalty.movable, penalty.w2, 1), lanes.a2)
    squares = gram.norms[:, None] ** 2
    delicate = (l2 <= DELICATE_L2 * squares) * (gram.curvature > 0)
    weights = penalty.movable[:, None] / np.where(delicate, gram.curvature * squares, l2)
    # For wide X, any other scaling than the penalty's would stir up the directions that X misses.
    scaling = penalty.movable[:, None] / (l2 + squares * (delicate | (design.p <= design.n)))
    xy, yy = np.ascontiguousarray(lanes.xy.repeat(steps, 0).T), lanes.yy.repeat(steps)
    b, r, used = np.zeros_like(xy), xy.copy(), 0
    for restart in range(_MOST_RESTARTS):
        direction = scaling * r
        energy, twice_objective = HOST.dots(r, direction), yy - HOST.dots(b, xy + r)
        while used < most and not stop_flag()[0]:
            if (HOST.dots(r, weights * r) <= _AIM * 1e-4**restart * tol * twice_objective).all():
                break
            pushed = design.normal(direction.T, regression.centres)[0].T
            pushed += l2 * direction
            length = energy / (HOST.dots(direction, pushed) + 1e-300)
            b += length * direction
            r -= length * pushed
            twice_objective -= length * energy
            before, energy, used = energy, HOST.dots(r, scaled := scaling * r), used + 1
            direction *= energy / (before + 1e-300)
            direction += scaled
        out.coefs[:], out.iterations[:] = b.T, used
        gradients = regression.gradients(out.coefs, lanes.targets.repeat(steps))
        if judged(gram, lanes, out, gradients).certified(lanes, tol).all() or used >= most:
            return
        r = gradients.T - l2 * b


def conjugate_gradients(
    regression: Regression, gram: Gram, lanes: Lanes, controls: Controls
) -> Solution:
    """Solve lanes as if they had no L1 penalty and no bounds."""
    out, job = Solution.blank(lanes, len(gram.norms)), regression.plan.job
    most = min(regression.plan.conjugate_steps, controls.max_iter)

    def work(rows: slice) -> None:
        _iterate(regression, gram, lanes[rows], out.rows(rows), controls.tol, most)

    company = max(GOOD_COMPANY // lanes.a2.shape[1], 1)
    over_targets(work, len(lanes.targets), 100.0 * job.entries * lanes.a2.size, company)
    return out
