"""From the solvers' batches to what users get."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ...samples.matrices import columns_to_host
from ..results import warn_of
from .walk import Fitted, Walker


class Paths:
    """Each target's coefficients (k, steps, p) and intercepts, and numbers for each model's steps.

    A relaxed fit has the wider gap of its two parts.
    """

    dtype = np.dtype("float64")

    def __init__(self, walker: Walker, steps: int) -> None:
        self.problem = problem = walker.problem
        self.regression = problem.whole
        k, shape = problem.response.k, (problem.response.models, steps)
        self.coefs, self.intercepts = np.zeros((k, steps, problem.p)), np.zeros((k, steps))
        self.gaps, self.missed, self.losses = np.zeros((3, *shape))
        self.iterations = np.zeros(shape, np.int64)

    def add(self, fitted: Fitted, relax: np.ndarray, last: int | None = None) -> None:
        """`relax` has a share for each model. With `last`, only that step is kept."""
        lanes = np.flatnonzero(fitted.steps == last) if last is not None else slice(None)
        where = fitted.rows[lanes], fitted.steps[lanes] - (last or 0)
        if not len(where[0]):
            return
        b, reports = fitted.relaxed(relax[fitted.rows]), np.array([fitted.gaps, fitted.missed])
        losses = fitted.losses
        if fitted.refit:
            point = fitted.frame.evaluate(b, fitted.targets, fitted.columns)
            losses = columns_to_host(fitted.frame.xp, point.loss).reshape(-1, len(losses)).sum(0)
            used = relax[fitted.rows] > 0
            reports = np.maximum(
                reports, np.where(used, (fitted.refit.gaps, fitted.refit.missed), 0)
            )
        self.gaps[where], self.missed[where] = (a[lanes] for a in reports)
        self.iterations[where], self.losses[where] = fitted.iterations[lanes], losses[lanes]
        self._add_coefs(fitted, b, lanes, where[1])

    def _add_coefs(
        self, fitted: Fitted, b: np.ndarray, lanes: np.ndarray | slice, steps: np.ndarray
    ) -> None:
        problem, frame, columns = self.problem, fitted.frame, fitted.columns
        options, classes = problem.options, problem.response.classes
        b = frame.xp.download(b)[0].reshape(classes, len(fitted.rows), -1)[:, lanes]
        targets = fitted.targets.reshape(classes, -1)[:, lanes]
        lower, upper = (
            problem.of_targets(np.atleast_2d(a)[:, columns], targets)
            for a in (options.lower, options.upper)
        )
        units, scaled = frame.units[columns], b[..., :-1]
        coefs = scaled / units
        if options.bounded:
            coefs = np.where(
                scaled <= lower * units,
                lower,
                np.where(scaled >= upper * units, upper, coefs.clip(lower, upper)),
            )
        intercepts = b[..., -1] - coefs @ problem.whole.centres.x[columns]
        if frame.levels is not None:
            intercepts += frame.levels[targets]
        if problem.response.family.coupled:  # of all equal models, the one whose classes sum to 0
            present = ~problem.targets.is_absent[:, None]
            intercepts -= intercepts.mean(0, where=present)
            w1, _, lower, upper = (a[:, columns] for a in problem.table)
            coefs -= coefs.mean(0) * ((w1 == 0) & np.isinf(lower) & np.isinf(upper)).all(0)
        self.intercepts[targets, steps] = intercepts
        if len(columns) == problem.p:
            self.coefs[targets, steps] = coefs
        else:
            self.coefs[targets[..., None], steps[:, None], columns] = coefs

    def warn(self) -> None:
        options, missed = self.problem.options, self.missed > 0
        if not missed.any():
            return
        exhausted = bool((self.iterations[missed] >= options.controls.max_iter).any())
        if exhausted or options.family.name == "gaussian":
            return warn_of(self.missed, exhausted, options.tol)
        what = "counts of zero" if options.family.name == "poisson" else "classes"
        warnings.warn(
            f"{missed.sum()} of {missed.size} fits did not converge. If the {what} are separable "
            "by features that have next to no penalty, there is no optimum: raise alpha or "
            "penalty_factor, or lower relax. If not, drop nearly dependent columns or raise tol.",
            ConvergenceWarning,
            stacklevel=4,
        )
