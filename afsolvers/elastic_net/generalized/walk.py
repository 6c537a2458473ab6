"""Paths: from the null model, a window of steps at a time, with relaxed refits if wanted."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from afsolvers_backends import Array, Backend

from ...samples.matrices import as_column, columns_to_host
from ..grid import alpha_max as alpha_max_of_squares
from ..model.family import GAUSSIAN
from ..model.penalty import clip
from ..model.regression import Regression
from ..results import shortfall
from . import plan
from .certificate import pulls_of
from .problem import Ask, Problem
from .samples import Samples
from .solve import Solved, reindexed, solve
from .targets import SEPARATED

_NULL_TOL = 1e-9  # the gradient at the null model fixes the grid


@dataclass(frozen=True)
class Fitted:
    """Lanes that are done. Gaps are in the units of the objective that users know."""

    frame: Samples
    """Gives `b` its meaning, and its device."""
    rows: np.ndarray
    """Each lane's position among the models that were asked for."""
    steps: np.ndarray
    targets: np.ndarray
    """Of each row of `b`."""
    columns: np.ndarray
    b: Array
    gaps: np.ndarray
    missed: np.ndarray
    iterations: np.ndarray
    losses: np.ndarray
    """Means."""
    refit: "Fitted | None" = None
    """Without a penalty, on the features in use."""

    def relaxed(self, shares: np.ndarray) -> Array:
        """`b`, moved this share of the way to the refit, for each lane or for all."""
        if self.refit is None or not shares.any():
            return self.b
        shares = as_column(self.frame.xp, np.resize(shares, self.b.shape[0]))
        return (1.0 - shares) * self.b + shares * self.refit.b


def _extrapolated(
    xp: Backend, b: Array, before: Array, reach: Array, *bounds: Array
) -> tuple[Array]:
    """Along a straight line, but not through zero."""
    new = b + reach * (b - before)
    return (clip(xp, xp.where(new * b > 0.0, new, 0.0), *bounds),)


@dataclass
class Walker:
    """Fits any of a problem's models."""

    problem: Problem

    @property
    def whole(self) -> Regression:
        return self.problem.whole

    @cached_property
    def unit(self) -> float:
        """The objective that users know, over that with a mean loss."""
        return 1.0 if self.problem.options.reduction == "mean" else float(self.whole.n)

    def _batches(self, models: np.ndarray) -> Iterator[tuple[Problem, np.ndarray]]:
        problem = self.problem
        size = problem.most_lanes if problem.shares_units else 1
        for rows in np.array_split(np.arange(len(models)), -(-len(models) // size)):
            yield problem if problem.shares_units else problem.only_for(models[rows[0]]), rows

    @staticmethod
    def _null(
        problem: Problem, models: np.ndarray, with_unpenalized: bool = True
    ) -> tuple[np.ndarray, Array]:
        """The columns and coefficients under an infinite penalty."""
        xp, targets = problem.samples.xp, problem.response.targets(models)
        columns = problem.always if len(problem.always) else np.zeros(1, np.intp)
        b = np.zeros((len(targets), len(columns) + 1))
        b[:, :-1] = problem.of_targets(problem.origin, targets)[:, columns]
        b[:, -1] = problem.targets.intercepts[targets]
        b = xp.upload(b, np.float64)
        if not (len(problem.always) or problem.response.offsets):
            return columns, b
        support = (
            problem.of_targets(problem.table[0], targets)[:, columns] == 0
        ) & with_unpenalized
        ask = Ask(models, 0.0 * models, 0.0 * models, support)
        return columns, solve(problem, ask, columns, b, None, 1, _NULL_TOL, plan.THOROUGH).b

    def null_losses(self) -> np.ndarray:
        """Each model's loss with an intercept alone."""
        losses = np.empty(self.problem.response.models)
        for problem, models in self._batches(np.arange(len(losses))):
            (columns, b), targets = (
                self._null(problem, models, False),
                problem.response.targets(models),
            )
            point = problem.narrowed(columns, np.float64).evaluate(b, targets)
            losses[models] = (
                columns_to_host(problem.samples.xp, point.loss).reshape(-1, len(models)).sum(0)
            )
        return losses

    def alpha_max(self, l1_ratio: float) -> np.ndarray:
        """The smallest alpha that leaves each model at its null model. Ridge starts where it would
        for squared error, given the loss's curvature there."""
        tops = np.empty(self.problem.response.models)
        for problem, models in self._batches(np.arange(len(tops))):
            xp, targets = problem.samples.xp, problem.response.targets(models)
            columns, b = self._null(problem, models)
            point = problem.samples.evaluate(b, targets, columns)
            found = xp.max(pulls_of(problem, point.g, targets), 1) if l1_ratio else point.variance
            tops[models] = columns_to_host(xp, found).reshape(-1, len(models)).max(0)
        if l1_ratio:
            tops *= (1 + 1e-11) * self.unit / l1_ratio
        else:
            factors = self.problem.options.factors
            tops *= alpha_max_of_squares(self.whole, 0.0)[0] / factors[factors > 0].min(
                initial=np.inf
            )
        return np.where(tops > 1e-200, tops, 1.0)

    def fits(
        self,
        models: np.ndarray,
        alphas: np.ndarray,
        l1_ratio: float | np.ndarray,
        *,
        refit: bool = False,
        tol: float | None = None,
        start: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Iterator[Fitted]:
        """Each model along its row of `alphas`. `l1_ratio` is a number or a column. `start` has
        every target's coefficients and intercept."""
        a1, a2 = alphas * l1_ratio / self.unit, alphas * (1 - l1_ratio) / self.unit
        for problem, rows in self._batches(models):
            own = models[rows]
            columns, b = (
                self._null(problem, own) if start is None else _started(problem, own, *start)
            )
            for steps, found in _windows(problem, own, a1[rows], a2[rows], columns, b, tol):
                lanes = np.tile(rows, len(steps))
                fitted = self._fitted(problem, lanes, steps.repeat(len(rows)), models[lanes], found)
                if refit:
                    again = _refitted(problem, models[lanes], found, alphas.shape[1], tol)
                    own_refit = self._fitted(problem, lanes, fitted.steps, models[lanes], again)
                    fitted = replace(fitted, refit=own_refit)
                yield fitted

    def _fitted(
        self,
        problem: Problem,
        rows: np.ndarray,
        steps: np.ndarray,
        models: np.ndarray,
        found: Solved,
    ) -> Fitted:
        allowed = problem.options.tol * found.values + problem.targets.floors[models]
        missed = shortfall(found.gaps, allowed, found.values)
        if problem.response.family.limits[1] == 1:  # there is no optimum to be near
            missed = np.where(
                (found.values <= 2 * SEPARATED) & ~problem.targets.is_certain[models], 1.0, missed
            )
        targets, gaps = problem.response.targets(models), found.gaps * self.unit
        reports = gaps, missed, found.iterations, found.losses
        return Fitted(problem.samples, rows, steps, targets, found.columns, found.b, *reports)


def _started(
    problem: Problem, models: np.ndarray, coefs: np.ndarray, intercepts: np.ndarray
) -> tuple[np.ndarray, Array]:
    """An earlier fit in the solvers' units, unless the null model has a lower loss."""
    samples, targets = problem.samples, problem.response.targets(models)
    coefs, levels = coefs[targets], 0 if samples.levels is None else samples.levels[targets]
    b = np.c_[coefs * samples.units, intercepts[targets] + coefs @ problem.whole.centres.x - levels]
    b = np.clip(b, *(problem.of_targets(a, targets) for a in problem.table[2:]))
    used = np.flatnonzero(problem.whole_groups(np.any(b, axis=0))[:-1])
    columns = np.union1d(np.append(used, used[:1].sum()), problem.always)
    starts = (
        (columns, samples.xp.upload(b[:, np.append(columns, -1)], np.float64)),
        Walker._null(problem, models),
    )
    losses = [
        columns_to_host(samples.xp, samples.evaluate(b, targets, at).loss).sum() for at, b in starts
    ]
    return starts[0] if losses[0] <= losses[1] else starts[1]


def _windows(
    problem: Problem,
    models: np.ndarray,
    a1: np.ndarray,
    a2: np.ndarray,
    columns: np.ndarray,
    b: Array,
    tol: float | None,
) -> Iterator[tuple[np.ndarray, Solved]]:
    """The lanes of a window are ordered by step and then by model."""
    xp, design, classes = problem.samples.xp, problem.whole.design, problem.response.classes
    (count, steps), strengths, everything = a1.shape, a1 + a2, np.arange(problem.p)
    tol, scores = problem.options.controls.tol if tol is None else tol, None
    screens = bool(a1[:, 0].all()) and not plan.takes_all_features(
        design.n, design.p, design.is_sparse
    )
    size = plan.window(count, classes, problem.most_lanes, problem.by_products, screens)
    if screens:
        targets = problem.response.targets(models)
        pulls = pulls_of(problem, problem.samples.evaluate(b, targets, columns).g, targets)
        scores = xp.download(xp.max(pulls / as_column(xp, np.tile(a1[:, 0], classes)), 0))[0][
            0, :-1
        ]
    before, before_columns = b, columns
    for first in range(0, steps, size):
        window, last = np.arange(first, min(first + size, steps)), max(first - 1, 0)
        if scores is None or not a1[:, window].all():
            b, columns, scores = reindexed(xp, b, columns, everything), everything, None
        else:
            scores = scores * (a1[:, last] / a1[:, window[-1]]).max()
        ask = Ask(np.tile(models, len(window)), a1[:, window].T.ravel(), a2[:, window].T.ravel())
        spread = (
            np.arange(classes)[:, None] * count + np.tile(np.arange(count), len(window))
        ).ravel()
        start = xp.take(b, spread, 0)
        if first > 1:
            behind = strengths[:, last - 1] - strengths[:, last]
            reach = (strengths[:, last] - strengths[:, window].T) / np.where(
                behind > 0, behind, np.inf
            )
            earlier = xp.take(reindexed(xp, before, before_columns, columns), spread, 0)
            entries, targets = np.append(columns, -1), problem.response.targets(ask.models)
            bounds = (
                xp.upload(problem.of_targets(a[:, entries], targets), "f8")
                for a in problem.table[2:]
            )
            reach = as_column(xp, np.tile(np.minimum(reach.ravel(), size), classes))
            (start,) = xp.fuse(_extrapolated)(start, earlier, reach, *bounds)
        found = solve(problem, ask, columns, start, scores, steps, tol)
        yield window, found
        rows = np.arange(found.b.shape[0]).reshape(classes, len(window), count)
        if len(window) > 1:
            b, columns = xp.take(found.b, rows[:, -2].ravel(), 0), found.columns
        before, before_columns, columns, scores = b, columns, found.columns, found.scores
        b = xp.take(found.b, rows[:, -1].ravel(), 0)


def _refitted(
    problem: Problem, models: np.ndarray, found: Solved, steps: int, tol: float | None
) -> Solved:
    """Classes are refitted on the features that any of them uses."""
    xp, ask = problem.samples.xp, Ask(models, 0.0 * models, 0.0 * models)
    objective = problem.objective(ask._replace(a1=np.ones(len(models))), found.columns)
    sizes = objective.penalty(xp, np.float64).magnitudes(found.b)
    sizes = objective.pooled(xp, sizes) if problem.response.family != GAUSSIAN else sizes
    support = (xp.download(sizes)[0] > 0) | (objective.h[2] == 0)
    tol = problem.options.controls.tol if tol is None else tol
    return solve(
        problem, ask._replace(support=support[:, :-1]), found.columns, found.b, None, steps, tol
    )
