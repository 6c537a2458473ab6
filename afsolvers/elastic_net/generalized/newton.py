"""Proximal Newton: the device differentiates, and the host minimizes each quadratic model."""

import numpy as np

from afsolvers_backends import Array

from ...runtime.threads import thread_map
from ...samples.matrices import HOST
from ..model.groups import Groups
from ..model.penalty import clip
from . import plan
from .hessians import own_hessians
from .models import minimized
from .objective import Objective, unpenalized
from .samples import Point

_SUFFICIENT = 1e-4  # the share of the promised gain that a step must bring
_SHORTER, _MOST_TRIALS = 0.35, 30
_FLOAT32_STEP = 1e-5  # after a shorter one, float32 has no more to give
_FORCING = 0.02  # a model is solved to this share of the gap
_EAGER = 1.05  # a feature whose pull is within this factor of its threshold may enter


class Newton:
    """Each lane has its own Hessian, over the entries that are in use or about to be."""

    patience = 4

    def __init__(self, objective: Objective, b: Array, caution: int) -> None:
        self.objective, self.penalty, self.b = objective, objective.penalty(HOST, np.float64), b
        self.point, self.thorough = self._evaluate(objective, b), caution > 0
        self.verdict = objective.estimate(self.penalty, b, self.point)
        self.lost = np.zeros(objective.lanes, bool)

    @staticmethod
    def _evaluate(objective: Objective, b: np.ndarray) -> Point:
        loss = objective.loss
        point = loss.evaluate(loss.xp.upload(b, loss.dtype), objective.targets)
        g, value, variance = (np.asarray(a, float) for a in loss.xp.download(*point[:3]))
        return Point(g, value, variance)

    def _tolerances(self) -> np.ndarray:
        """A model's gap scales with its penalty, and the loss's with the whole objective."""
        gaps, values, losses = self.verdict
        values = np.maximum(values, 1e-300)
        return _FORCING * gaps / values * np.clip(1 - losses / values, 1e-6, 1)

    def _optima(self) -> np.ndarray:
        """Where each lane's model is least."""
        objective, penalty, b, g = self.objective, self.penalty, self.b, self.point.g
        sizes = penalty.magnitudes(np.abs(b) + np.abs(penalty.prox(_EAGER * g, 1.0)))
        chosen = (sizes + unpenalized(HOST, *penalty.h) > 0) & (penalty.h[4] < penalty.h[5])
        counts = objective.per_lane(chosen.sum(1))
        self.lost = (counts == 0) | (counts > plan.LARGEST_HESSIAN)
        optima, tolerances = b.copy(), self._tolerances()
        a1, a2, w1, w2, *bounds = penalty.h
        table = np.stack([np.broadcast_to(a, b.shape) for a in (a1 * w1, a2 * w2, *bounds)])

        def solve(task: tuple[int, np.ndarray]) -> None:
            lane, matrix = task
            rows = slice(lane, None, objective.lanes)
            where, groups = chosen[rows], objective.groups
            model = matrix, g[rows][where], b[rows][where], table[:, rows][:, where]
            labels = groups and Groups(_labels(groups, where), 1)
            goal = self.verdict.losses[lane], tolerances[lane], self.thorough
            optima[rows][where] = minimized(*model, labels, *goal)

        for lanes in plan.runs_of_hessians(np.flatnonzero(~self.lost), counts):
            rows = objective.rows(lanes)
            found = own_hessians(objective.loss, b[rows], objective.targets[rows], chosen[rows])
            threaded = len(lanes) > 1 and counts[lanes].mean() > plan.WORTH_THREADS
            list((thread_map if threaded else map)(solve, list(zip(lanes, found, strict=True))))
        return optima

    def _gains(self, goals: np.ndarray) -> np.ndarray:
        """What a step to `goals` would bring each lane, if its loss were linear."""
        costs = self.penalty.values(goals) - self.penalty.values(self.b)
        return self.objective.per_lane((self.point.g * (goals - self.b) - costs).sum(1))

    def advance(self, most: int) -> int:
        """Step towards the optima, less far until the objective falls."""
        objective, penalty, b, point = self.objective, self.penalty, self.b, self.point
        values, trial = self.verdict.values, self._optima()
        step, gains = trial - b, self._gains(trial)
        sizes = np.abs(values) + objective.per_lane(objective.sizes)
        slack = 16 * np.finfo(objective.loss.dtype).eps * sizes
        self.b, self.point = b.copy(), Point(*(a.copy() for a in point[:3]))
        lanes, length = np.flatnonzero(~self.lost), 1.0
        for _ in range(_MOST_TRIALS):
            if not len(lanes):
                break
            rows, part = objective.rows(lanes), objective.take(lanes)
            found = self._evaluate(part, trial[rows])
            with np.errstate(over="ignore", invalid="ignore"):
                new = part.per_lane(found.loss[:, 0] + penalty.values(trial).sum(1)[rows])
            good = new <= (values - _SUFFICIENT * length * gains + slack)[lanes]
            taken = part.rows(np.flatnonzero(good))
            for mine, theirs in zip(
                (self.b, *self.point[:3]), (trial[rows], *found[:3]), strict=True
            ):
                mine[rows[taken]] = theirs[taken]
            lanes, length = lanes[~good], length * _SHORTER
            trial = clip(HOST, b + length * step, *penalty.h[4:])
        self.lost[lanes] = True
        if objective.loss.dtype is np.float32:
            moves = np.abs(step) > _FLOAT32_STEP * np.maximum(np.abs(b).max(1, keepdims=True), 1)
            self.lost |= objective.per_lane(moves.any(1)) == 0
        self.verdict = objective.estimate(penalty, self.b, self.point)
        return 1

    def keep(self, lanes: np.ndarray) -> None:
        rows, self.objective = self.objective.rows(lanes), self.objective.take(lanes)
        self.b, self.point = self.b[rows], Point(*(a[rows] for a in self.point[:3]))
        self.penalty = self.objective.penalty(HOST, np.float64)
        self.verdict = self.verdict.take(lanes)


def _labels(groups: Groups, where: np.ndarray) -> np.ndarray:
    """The group of each entry of one lane."""
    classes, columns = where.nonzero()
    labels = columns if groups.labels is None else groups.labels[columns]
    return labels if groups.classes > 1 else labels * len(where) + classes
