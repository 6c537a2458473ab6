"""From the solvers' batches to what users get, with a certificate that covers its rounding."""

import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from afsolvers_backends import Array

from ..samples.matrices import EPS, as_column, by_rows
from .model.lanes import Lanes, Solution
from .model.regression import Regression

_HALF_ULP32 = float(np.finfo(np.float32).eps) / 2
_CLEARANCE = 1e-3  # of a coefficient from its bound, relative, for rounding to be smooth there
_FLOAT32_RANGE = 1e30


def allowed_gaps(regression: Regression, lanes: Lanes, found: Solution) -> np.ndarray:
    """`tol` times the objectives, plus the last digit of what a perfect fit takes away."""
    level = regression.moments.weight * 16 * EPS**2 * np.square(regression.centres.y[lanes.targets])
    return regression.options.tol * found.objectives + (0.5 * EPS * lanes.yy + level)[:, None]


def warn_of(missed: np.ndarray, out_of_iterations: bool | None, tol: float) -> None:
    """Warn of fits whose gap, as the share `missed` of the objective, is too wide. 0 is none.

    `out_of_iterations` is None if that isn't known.
    """
    if count := np.count_nonzero(missed):
        rounding = "raise tol or alpha, or drop nearly dependent columns."
        cure = {
            True: "Raise max_iter.",
            False: f"Rounding hides the rest: {rounding}",
            None: f"Raise max_iter. If rounding is the cause, {rounding}",
        }[out_of_iterations]
        warnings.warn(
            f"{count} of {missed.size} fits did not converge: the duality gap is up to "
            f"{missed.max():.1e} of the objective, and tol is {tol:g}. {cure}",
            ConvergenceWarning,
            stacklevel=4,
        )


def shortfall(gaps: np.ndarray, allowed: np.ndarray, objectives: np.ndarray) -> np.ndarray:
    """What `warn_of` takes."""
    met = gaps <= allowed
    if np.count_nonzero(met) == met.size:
        return np.zeros(gaps.shape)
    return np.where(met, 0, np.nan_to_num(gaps / np.maximum(objectives, gaps + 1e-300), nan=1))


class Results:
    """Each target's coefficients (k, steps, p), and numbers (k, steps) for each lane.

    Coefficients and intercepts are float32 if that is asked for and keeps certificates and bounds.
    """

    def __init__(self, regression: Regression, k: int, steps: int, dtype: np.dtype) -> None:
        self.regression, self.shape, self.dtype = regression, (k, steps), dtype
        self.coefs = np.empty(0, dtype)

    def add(self, lanes: Lanes, found: Solution) -> None:
        regression, xp, shape = self.regression, found.xp, found.gaps.shape
        x_centre, y_centre = regression.centres.x, regression.centres.y[lanes.targets][:, None]
        weight, allowed = regression.moments.weight, allowed_gaps(regression, lanes, found)
        centres = as_column(xp, x_centre)
        lengths = xp.upload(np.array([np.abs(x_centre), regression.gram.norms]), np.float64)

        def sums(b: Array) -> Array:
            return xp.concatenate(
                [xp.matmul(b, centres), xp.matmul(xp.abs(b), lengths, tb=True)], 1
            )

        shifts, offsets, sizes = xp.download(by_rows(xp, sums, found.coefs))[0].T.reshape(3, *shape)
        intercepts = y_centre - shifts
        offsets = offsets + np.abs(intercepts)
        gaps, coefs = found.gaps + (0.5 * weight * EPS**2) * offsets**2, found.coefs
        if self.dtype == np.float32:
            rounded = self._gaps_in_float32(lanes, found, sizes, offsets)
            if (
                rounded is not None
                and (rounded <= np.where(gaps > allowed, 1.01 * gaps, allowed)).all()
            ):
                gaps, coefs = rounded, by_rows(xp, partial(xp.astype, dtype=np.float32), coefs)
            else:
                self.dtype, self.coefs = np.dtype("float64"), self.coefs.astype(np.float64)
        paths = xp.download(coefs)[0].reshape(*shape, -1)
        missed = shortfall(gaps, allowed, found.objectives)
        numbers = intercepts, gaps / regression.strength, missed, found.iterations
        if shape == self.shape:
            self.coefs = np.ascontiguousarray(paths)
            self.intercepts, self.gaps, self.missed, self.iterations = numbers
            return
        if not self.coefs.size:
            self.coefs = np.empty((*self.shape, paths.shape[2]), self.dtype)
            self.intercepts, self.gaps, self.missed = np.empty((3, *self.shape))
            self.iterations = np.empty(self.shape, np.int64)
        self.coefs[lanes.targets] = paths
        for whole, part in zip(
            (self.intercepts, self.gaps, self.missed, self.iterations), numbers, strict=True
        ):
            whole[lanes.targets] = part

    def _gaps_in_float32(
        self, lanes: Lanes, found: Solution, sizes: np.ndarray, offsets: np.ndarray
    ) -> np.ndarray | None:
        """Rounding keeps every sign, so the objective is a parabola along it. The gap bounds that
        parabola's slope, and the coefficients' size its curvature. None if it can't be done."""
        regression, options, gram = self.regression, self.regression.options, self.regression.gram
        largest = max((sizes / gram.norms.min()).max(), offsets.max())
        finest = np.sqrt(lanes.yy[lanes.yy > 0].min(initial=np.inf)) / gram.norms.max()
        if largest > _FLOAT32_RANGE or finest < 1 / _FLOAT32_RANGE:
            return None
        for bound in (options.lower, options.upper) if options.bounded else ():
            if len(features := np.flatnonzero(np.isfinite(bound) & (bound != 0))):
                (b,) = found.xp.download(found.xp.take(found.coefs, features, 1))
                near = np.abs(b - bound[features]) <= _CLEARANCE * np.abs(b)
                if (near & (b != b.astype(np.float32))).any():
                    return None
        bend = _HALF_ULP32**2 * (0.5 * sizes**2 + found.objectives + found.gaps)
        gaps = (1 + _HALF_ULP32 / _CLEARANCE) * (np.sqrt(found.gaps) + np.sqrt(bend)) ** 2
        return gaps + 0.5 * regression.moments.weight * (_HALF_ULP32 * offsets) ** 2

    def warn(self) -> None:
        most = self.regression.options.controls.max_iter
        if np.count_nonzero(self.missed):
            exhausted = bool((self.iterations[self.missed > 0] >= most).any())
            warn_of(self.missed, exhausted, self.regression.options.tol)
