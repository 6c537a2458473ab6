"""Leave-one-out errors of ridge, from one spectrum of all the rows.

A row's residual without it is its residual with it, over 1 less its leverage.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from afsolvers_backends import Array, Backend

from ...samples.matrices import as_column, as_row, product
from ..device.certificate import each_step
from ..model.design import DenseDesign, Design
from ..model.options import Options
from ..model.regression import Regression
from ..model.spectrum import Spectrum
from ..plan import Plan
from .errors import Errors

_LEAST_SLACK = 1e-8  # of a leverage below 1, that leaves a residual enough digits


def is_possible(design: Design, options: Options, plan: Plan) -> bool:
    """Standardizing would give every fold a penalty of its own."""
    held = design.is_local and not design.is_sparse and design.entries <= plan.kept
    return plan.job.is_direct and held and not options.standardize


def _gains(xp: Backend, a2: Array, values: Array, shrinks: Array) -> tuple[Array, Array]:
    """What a direction's coordinate is multiplied by, and the share of it that isn't fitted."""
    gain = 1.0 / (values + a2 * shrinks)
    return gain, a2 * shrinks * gain


def _squared(xp: Backend, residual: Array, slack: Array, weight: Array) -> tuple[Array]:
    return (residual * residual / (slack * slack * weight),)


@dataclass
class LeaveOneOutErrors:
    """The closed form. Rows without weight are no folds."""

    whole: Regression
    refits: Callable[[], Errors]
    """For when a row alone decides a coefficient, so that the closed form is 0 / 0."""

    @cached_property
    def _design(self) -> DenseDesign:
        assert isinstance(self.whole.design, DenseDesign)
        return self.whole.design

    @cached_property
    def _w(self) -> np.ndarray:
        return self._design.weights()

    @cached_property
    def _refits(self) -> Errors:
        return self.refits()

    @property
    def weights(self) -> np.ndarray:
        return self._w[self._w > 0]

    def has_spectrum(self, l1_ratio: float) -> bool:
        return True

    def __call__(
        self, targets: np.ndarray, alphas: np.ndarray, l1_ratio: float, tol: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        whole, w = self.whole, self._w
        strengths = whole.options.strength(w.sum() - w, len(w) - 1)
        strengths = strengths[:1] if np.ptp(w) == 0 else strengths
        spectrum = whole.spectrum_for(alphas.min() * strengths.min())
        xp, errors = spectrum.xp, np.empty((*alphas.shape, len(w)))
        rows = spectrum.left
        if spectrum.source != "samples":
            rows = spectrum.turned(self._design.held(xp, whole.centres))
        grids, groups = np.unique(alphas, axis=0, return_inverse=True)
        size = max(whole.plan.batch * whole.plan.job.p // (len(w) * alphas.shape[1]), 1)
        for number, grid in enumerate(grids):
            members = np.flatnonzero(groups.ravel() == number)
            runs = np.array_split(members, -(-len(members) // size))
            stretches = (
                [slice(None)]
                if len(strengths) == 1
                else [slice(i, i + 1) for i in range(len(grid))]
            )
            for steps in stretches:
                a2 = np.outer(grid[steps], strengths)
                if not self._fill(errors[:, steps], spectrum, rows, a2, targets, runs):
                    return self._refits(targets, alphas, l1_ratio)
        return errors if w.all() else errors[..., w > 0], np.zeros(alphas.shape)

    def _fill(
        self,
        errors: np.ndarray,
        spectrum: Spectrum,
        rows: Array,
        a2: np.ndarray,
        targets: np.ndarray,
        runs: list[np.ndarray],
    ) -> bool:
        """`a2` is (steps, 1) or, where weights give each fold its own strength, (1, n)."""
        whole, xp, w, steps = self.whole, spectrum.xp, self._w, len(a2)
        shape = as_row(xp, spectrum.values), as_row(xp, spectrum.shrinks)
        # The directions of X X' are complete, so what isn't fitted needs no subtraction.
        complete = spectrum.source == "samples"
        gains, left = xp.fuse(_gains)(as_column(xp, a2), *shape)[complete], rows
        if a2.shape[1] > 1:
            gains, left = xp.full((1, rows.shape[1]), 1.0, np.float64), rows * gains
        slack = product(xp, gains, left * rows, tb=True)
        if not complete:
            slack = as_row(xp, 1 - whole.options.fit_intercept * w / w.sum()) - slack
        lowest = xp.download(xp.max(xp.max(-slack, 1), 0))[0].item()
        if not -lowest > _LEAST_SLACK * min(1.0, a2.min() / spectrum.top if complete else 1.0):
            return False
        for run in runs:
            tiled = np.tile(np.arange(steps), len(run))
            coordinates = each_step(xp, whole.coordinates(spectrum, targets[run]), steps)
            residuals = product(xp, coordinates * xp.take(gains, tiled, 0), left, tb=True)
            if not complete:
                y = xp.transpose(self._design.held(xp, whole.centres, targets[run]))
                residuals -= each_step(xp, y, steps)
            weight = as_row(xp, np.where(w, w, 1))
            (squares,) = xp.fuse(_squared)(residuals, xp.take(slack, tiled, 0), weight)
            errors[run] = xp.download(squares)[0].reshape(len(run), steps, -1)
        return True
