"""One fold: its training rows solved along grids, and the errors on its test rows."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from afsolvers_backends import Array

from ...samples.matrices import as_column, columns_to_host, moved
from ...samples.moments import Moments
from ..device.certificate import each_step
from ..model.design import DenseDesign, Design
from ..model.regression import Regression
from ..plan import LARGEST_CROSS
from ..results import allowed_gaps, shortfall
from ..walk import walk
from .ridge_errors import DIGITS_LEFT, Turned, ridge_errors

_ROWS_A_DIRECTION = 2  # up to this many test rows, predicting them beats using their moments


@dataclass
class Split:
    """Errors are weighted sums of squares. Nothing but they leave the device."""

    train: Regression
    test: Design
    test_moments: Moments | None
    turned: dict[str, Turned] = field(default_factory=dict)
    known: dict[str, tuple[Array, Array, np.ndarray]] = field(default_factory=dict)

    @cached_property
    def _about(self) -> Moments | None:
        """The test rows' moments about the training rows' centres."""
        return self.test_moments and self.test_moments.about(*self.train.centres[:2])

    def _test_cross(self, targets: np.ndarray) -> Array:
        xp, xy = self.train.xp, self._about and self._about.xy
        if xy is None:
            return self.test.cross(xp, targets, self.train.centres._replace(far=True))
        return xp.transpose(xp.take(xy, targets, 1))

    def _errors(self, coefs: Array, targets: np.ndarray, steps: int) -> np.ndarray:
        """For coefficients where the statistics are: from the moments, unless those cancel."""
        xp, about, each = self.train.xp, self._about, targets.repeat(steps)
        if about is not None:
            norms = as_column(xp, np.sqrt(np.maximum(about.squares, 0)))

            def dotted(fresh: Array) -> Array:
                fresh *= coefs  # in place, since these are as large as all the paths
                return xp.sum(fresh, 1)

            change = dotted(xp.matmul(coefs, about.xx))
            change = change - dotted(each_step(xp, 2.0 * self._test_cross(targets), steps))
            change, size = columns_to_host(xp, change, xp.matmul(xp.abs(coefs), norms))
            errors = about.yy[each] + change
            if (errors >= DIGITS_LEFT * (np.sqrt(np.abs(about.yy[each])) + size) ** 2).all():
                return errors
        if self.test.is_sparse or not self.test.is_local:
            (coefs,) = xp.download(coefs)
        return 2 * self.test.losses(coefs, each, self.train.centres)

    def along_paths(
        self, targets: np.ndarray, alphas: np.ndarray, l1_ratio: float, tol: float | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The errors of each target at its `alphas`, and each fit's shortfall from `tol`."""
        errors, missed = [], []
        for lanes, found in walk(self.train, targets, alphas, l1_ratio, tol=tol):
            coefs = moved(found.xp, self.train.xp, found.coefs)
            errors.append(self._errors(coefs, lanes.targets, alphas.shape[1]))
            missed.append(
                shortfall(found.gaps, allowed_gaps(self.train, lanes, found), found.objectives)
            )
        return np.concatenate(errors).reshape(alphas.shape), np.concatenate(missed)

    def prepare_ridge(self, least_alpha: float) -> None:
        """Decompose the training rows, unless that is done, and turn the test rows."""
        train, test = self.train, self.test
        spectrum = train.spectrum_for(least_alpha * train.strength)
        if spectrum.source in self.turned:
            return
        xp, few = spectrum.xp, test.n <= _ROWS_A_DIRECTION * len(spectrum.values)
        if isinstance(test, DenseDesign) and test.is_local and few:
            found = Turned(spectrum, spectrum.turned(test.held(xp, train.centres)), True)
        elif self._about is not None and spectrum.source == "gram":
            matrix = spectrum.turned(xp.transpose(spectrum.turned(self._about.xx)))
            found = Turned(spectrum, matrix, False)
        else:
            found = Turned(spectrum, None, False)
        self.turned[spectrum.source] = found
        if found.matrix is not None and test.k * len(spectrum.values) <= LARGEST_CROSS:
            self.known[spectrum.source] = self._targets(found, np.arange(test.k))

    def _targets(self, turned: Turned, targets: np.ndarray) -> tuple[Array, Array, np.ndarray]:
        """Each target's coordinates, what the test rows have of it, and its test sum of squares."""
        spectrum, xp = turned.spectrum, turned.spectrum.xp
        if known := self.known.get(spectrum.source):
            return xp.take(known[0], targets, 0), xp.take(known[1], targets, 0), known[2][targets]
        coordinates = self.train.coordinates(spectrum, targets)
        if not turned.is_rows:
            assert self._about
            return coordinates, spectrum.turned(self._test_cross(targets)), self._about.yy[targets]
        assert isinstance(self.test, DenseDesign)
        y = self.test.held(xp, self.train.centres, targets)
        return coordinates, xp.transpose(y), xp.download(xp.dots(y, y))[0][0]

    def along_ridge(
        self, targets: np.ndarray, alphas: np.ndarray, least_alpha: float
    ) -> np.ndarray:
        """The errors of each target at its `alphas`, without forming coefficients if possible."""
        a2, steps = alphas * self.train.strength, alphas.shape[1]
        turned = self.turned[self.train.spectrum_for(least_alpha * self.train.strength).source]
        spectrum, xp = turned.spectrum, turned.spectrum.xp
        if turned.matrix is not None:
            errors = ridge_errors(turned, *self._targets(turned, targets), a2, self.test.k)
            if errors is not None:
                return errors
        coordinates = each_step(xp, self.train.coordinates(spectrum, targets), steps)
        coefs = moved(xp, self.train.xp, spectrum.coefs(spectrum.filtered(coordinates, a2)))
        return self._errors(coefs, targets, steps).reshape(a2.shape)
