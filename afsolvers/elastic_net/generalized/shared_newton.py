"""Newton's method with one Hessian for all lanes, and Anderson's acceleration for what it misses.

An iteration then costs two products, as FISTA's does, but correlated features don't slow it.
"""

import numpy as np

from afsolvers_backends import Array

from ...samples.matrices import HOST
from . import plan
from .hessians import typical_hessian
from .models import descended
from .newton import Newton
from .objective import Objective

_MEMORY = 6  # iterations
_SLOW = 0.1  # the share of the gap that an iteration leaves


class SharedNewton(Newton):
    """Each row scales the Hessian by its own mean second derivative. For models of one target."""

    patience = 5

    def __init__(self, objective: Objective, b: Array, caution: int) -> None:
        super().__init__(objective, b, caution)
        self.spent, self.renewals, self.gaps_before = 0.0, 0, np.inf * self.verdict.gaps
        self.history: list[np.ndarray] = []
        """Of each iteration: the optima, the steps to them, and those times the Hessian."""

    def _hessian(self, metric: np.ndarray) -> np.ndarray:
        """The last one, unless progress is slow and has cost as much as a new one would. That helps
        only lanes of one model, whose own Hessians are alike."""
        objective, loss, width = self.objective, self.objective.loss, self.b.shape[1]
        slow = 2 * np.count_nonzero(self.verdict.gaps > _SLOW * self.gaps_before) > objective.lanes
        cost = plan.hessian_passes(getattr(loss, "rows", None), width) * 4**self.renewals
        if (slow and self.spent >= cost and not np.ptp(objective.targets)) or not loss.typical:
            most = plan.hessian_rows(width)
            loss.typical[:] = [typical_hessian(loss, self.b, objective.targets, metric[:, 0], most)]
            self.spent, self.renewals, self.history = 0.0, self.renewals + bool(self.history), []
        self.spent += plan.pass_cost(getattr(loss, "rows", None), width, len(self.b))
        self.gaps_before = self.verdict.gaps
        return loss.typical[0]

    def _optima(self) -> np.ndarray:
        objective, point, (a1, a2, *rows) = self.objective, self.point, self.penalty.h
        metric = objective.metric(HOST, point.variance, np.float64)
        matrix, self.lost = self._hessian(metric), np.zeros(objective.lanes, bool)
        model = matrix, point.g / metric, self.b, (a1 / metric, a2 / metric, *rows)
        optima = descended(*model, (point.loss / metric)[:, 0], self._tolerances().min(), 0)
        step = optima - self.b
        self.history = [
            *self.history[1 - _MEMORY :],
            np.stack([optima, step, metric * (step @ matrix)]),
        ]
        return optima if len(self.history) < 2 else self._accelerated(optima)

    def _accelerated(self, optima: np.ndarray) -> np.ndarray:
        """The blend of past optima whose steps cancel best, with the last's signs and bounds."""
        a1, _, w1, _, lower, upper = self.penalty.h
        count, past = len(self.history), np.transpose(self.history, (1, 2, 0, 3))
        ends, steps, pushed = past[:, :, -1:] - past[:, :, :-1]
        normal = pushed @ steps.mT
        normal += (1e-10 * normal + 1e-300) * np.eye(count - 1)
        weights = np.linalg.solve(normal, pushed @ past[1, :, -1:].mT)
        blend = optima - np.nan_to_num(weights.mT @ ends)[:, 0]
        blend = np.where((blend * optima > 0) | (a1 * w1 == 0), blend, 0)
        blend = np.where((optima > lower) & (optima < upper), blend.clip(lower, upper), optima)
        return np.where(self._gains(blend)[:, None] > 0, blend, optima)

    def keep(self, lanes: np.ndarray) -> None:
        self.history = [each[:, lanes] for each in self.history]
        self.gaps_before = self.gaps_before[lanes]
        super().keep(lanes)
