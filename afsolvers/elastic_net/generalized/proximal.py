"""FISTA with restarts, whose step each lane takes from its last two gradients."""

import numpy as np

from afsolvers_backends import Array, Backend

from ..model.lanes import with_rows
from .objective import Objective, Verdict

_STRETCH = 12  # iterations between two checks
_DECAY = 0.93  # how fast a lane forgets the largest curvature that it has met
_ASTRAY = 1.2  # times the objective at the last check


def _secant(xp: Backend, *operands: Array) -> tuple[Array, ...]:
    """Only the entries that move bound the step."""
    b, ahead, ahead_was, b_was, g, g_was, metric = operands
    change, step = g_was - g, ahead - ahead_was
    squares = xp.abs(xp.sign(step)) * change * (change / metric)
    return squares, change * step, metric * (ahead_was - b) * (b - b_was)


def _pace(xp: Backend, *columns: Array) -> tuple[Array, ...]:
    squares, bend, uphill, curvature, age, decay, least = columns
    seen = xp.maximum(xp.maximum(decay * curvature, squares / bend), least)
    return xp.where(bend > 0.0, seen, curvature), xp.where(uphill > 0.0, 0.0, age + 1.0)


def _pull(xp: Backend, ahead: Array, g: Array, curvature: Array) -> tuple[Array]:
    return (curvature * ahead + g,)


def _ahead(xp: Backend, new: Array, b: Array, age: Array) -> tuple[Array]:
    return (new + age / (age + 3.0) * (new - b),)


class Fista:
    """With more `caution`, steps are shorter. A lane that goes astray all the same is given up."""

    def __init__(self, objective: Objective, b: Array, caution: int) -> None:
        self.xp, self.dtype = xp, dtype = objective.loss.xp, objective.loss.dtype
        self.patience = _STRETCH * (3 if dtype is np.float32 else 30)
        self.objective, self.penalty = objective, objective.penalty(xp, dtype)
        point = objective.loss.evaluate(b, objective.targets)
        self.b, self.verdict = b, objective.estimate(self.penalty, b, point)
        metric = objective.metric(xp, point.variance, dtype)
        self.least, self.decay = 0.01 * 30.0**caution, 0.0
        self.lost = np.zeros(objective.lanes, bool)
        # The first step is safe, since the trace bounds every eigenvalue.
        curvature = 0.0 * metric + (b.shape[1] + self.least)
        new = self.penalty.prox(metric * curvature * b + point.g, metric * curvature)
        self.state = [new, new, b, b, point.g, metric, curvature, 0.0 * metric]

    def advance(self, most: int) -> int:
        objective, xp, count = self.objective, self.xp, min(most, _STRETCH)
        b, ahead, ahead_was, b_was, g_was, metric, curvature, age = self.state
        for _ in range(count):
            g = objective.loss.gradient(ahead, objective.targets)
            terms = xp.fuse(_secant)(b, ahead, ahead_was, b_was, g, g_was, metric)
            sums = [xp.sum(a, 1) for a in terms]
            if objective.classes > 1:  # together, which saves launches
                pooled = objective.pooled(xp, xp.concatenate(sums, 1))
                sums = [xp.take(pooled, slice(i, i + 1), 1) for i in range(len(sums))]
            curvature, age = xp.fuse(_pace)(*sums, curvature, age, self.decay, self.least)
            steep, self.decay = metric * curvature, _DECAY
            new = self.penalty.prox(xp.fuse(_pull)(ahead, g, steep)[0], steep)
            b, b_was, ahead_was, g_was = new, b, ahead, g
            (ahead,) = xp.fuse(_ahead)(b, b_was, age)
        self.state = [b, ahead, ahead_was, b_was, g_was, metric, curvature, age]
        found = objective.estimate(self.penalty, b, objective.loss.evaluate(b, objective.targets))
        self.lost = ~(found.values <= _ASTRAY * np.abs(self.verdict.values))
        if self.lost.any():
            rows = objective.rows(np.flatnonzero(self.lost))
            b = with_rows(xp, b + 0.0, rows, xp.take(self.b, rows, 0))
            found = Verdict(*np.where(self.lost, self.verdict, found))
        self.b, self.verdict = b, found
        return count

    def keep(self, lanes: np.ndarray) -> None:
        rows, self.objective = self.objective.rows(lanes), self.objective.take(lanes)
        self.b, *self.state = (self.xp.take(a, rows, 0) for a in (self.b, *self.state))
        self.penalty = self.objective.penalty(self.xp, self.dtype)
        self.verdict = self.verdict.take(lanes)
