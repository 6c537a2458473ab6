"""One set of rows, its statistics, and the objective that the options make of them."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from afsolvers_backends import Array, Backend

from ...samples.factor import Factor
from ...samples.matrices import EPS, HOST, among, moved, product
from ...samples.moments import Moments
from ..plan import LARGEST_GRAM, Plan
from . import spectrum
from .dependence import Redundancy, redundancy, twins
from .design import Centres, DenseDesign, Design
from .gram import Gram, least_eigenvalue
from .lanes import Lanes
from .options import Options
from .penalty import Penalty
from .spectrum import Spectrum

_FAR = 4  # deviations between a column's mean and zero, beyond which passes centre it first
_FEW_ULPS = 16 * EPS


@dataclass
class Regression:
    """Everything here is computed when a solver first asks for it, and then kept."""

    device: Backend
    plan: Plan
    options: Options
    moments: Moments
    """On the device if the plan is resident, else on the host."""
    n: int
    """The number of samples behind the moments."""
    get_design: Callable[[], Design] | None
    """Gives those samples. A stream no longer has them."""
    known_factor: Factor | None = None
    forecast: tuple[np.ndarray, np.ndarray] | None = None
    """For working sets, each target's likely coefficients and an estimate of X'r there."""
    curvatures: dict[bytes, float] = field(default_factory=dict)
    last_cholesky: dict[tuple[float, bytes], Array] = field(default_factory=dict)

    @classmethod
    def gather(
        cls, design: Design, options: Options, plan: Plan, cross: bool = True
    ) -> "Regression":
        """The first pass. Without `cross`, X'Y is left for a pass on each batch of targets."""
        cross &= not plan.is_kernel_ridge
        moments = statistics(design, plan, cross)
        return cls(design.backend, plan, options, moments, design.n, lambda: design)

    @property
    def xp(self) -> Backend:
        """Where the statistics are."""
        return self.moments.xp

    @cached_property
    def design(self) -> Design:
        assert self.get_design
        return self.get_design()

    @cached_property
    def strength(self) -> float:
        return self.options.strength(self.moments.weight, self.n)

    @cached_property
    def centres(self) -> Centres:
        m = self.moments
        if not self.options.fit_intercept:
            return Centres(0 * m.x_mean, 0 * m.y_mean)
        return Centres(m.x_mean, m.y_mean, self.moments.is_square or self._is_far)

    @property
    def _is_far(self) -> bool:
        m = self.moments
        return bool(((m.weight * m.x_mean**2 > _FAR**2 * m.squares) & (m.squares > 0)).any())

    @cached_property
    def centred(self) -> Moments:
        """The moments about the centres."""
        m = self.moments
        return m if self.options.fit_intercept else m.about(self.centres.x, self.centres.y)

    @cached_property
    def _constant(self) -> np.ndarray:
        """The columns that vary by no more than the rounding of their values."""
        m, resolution = self.moments, _FEW_ULPS
        if self.options.standardize:  # which would blow up float32's last digit too
            resolution = max(resolution, self.options.resolution)
        return m.squares <= m.weight * resolution**2 * m.x_mean**2

    @cached_property
    def scale(self) -> np.ndarray:
        """What each coefficient is multiplied by before it is penalized."""
        if not self.options.standardize:
            return np.ones(len(self.moments.x_mean))
        return np.sqrt(np.where(self._constant, 1, self.moments.squares / self.moments.weight))

    @cached_property
    def _whole_gram(self) -> Gram:
        m, options = self.centred, self.options
        w1 = options.factors * self.scale
        penalty, squares = Penalty(w1, w1 * self.scale, options.lower, options.upper), m.squares
        idle = self._constant if options.fit_intercept else squares <= 0
        if np.count_nonzero(idle):
            penalty, squares = penalty.fixing(idle), np.where(squares > 0, squares, 1)
        matrix = samples = None
        if m.is_square:
            matrix = np.ascontiguousarray(m.xx) if m.xp.on_host else m.xx
        elif self.plan.form == "samples" and isinstance(self.design, DenseDesign):
            samples = self.design.held(m.xp, self.centres)
        return Gram(m.xp, penalty, np.sqrt(squares), m.rounding, matrix, samples)

    @cached_property
    def redundancy(self) -> Redundancy | None:
        """Unpenalized columns that others determine, such as a full set of dummies."""
        penalty = self._whole_gram.penalty
        plain = penalty.unpenalized
        if not len(penalty.penalized) or len(plain) < 2:
            return None
        bounded = np.isfinite([penalty.lower[plain], penalty.upper[plain]]).any()
        return None if bounded else self.redundancy_among(plain)

    def redundancy_among(self, features: np.ndarray) -> Redundancy | None:
        if self.curvature(features) or (found := self._products(features)) is None:
            return None

        def normal(coefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            if self.get_design:
                return self.design.normal(coefs, self.centres)
            fitted = coefs @ self.factor.r.T
            return fitted @ self.factor.r, (fitted * fitted).sum(1)

        return redundancy(moved(found[0], HOST, found[1]), features, self._whole_gram.norms, normal)

    @cached_property
    def gram(self) -> Gram:
        gram = self._whole_gram
        if self.redundancy is None:
            return gram
        return replace(gram, penalty=gram.penalty.fixing(self.redundancy.features))

    @property
    def has_one_penalty(self) -> bool:
        """Whether ridge on any subset of the rows sees them only through this `kernel`."""
        return not (self.options.standardize or len(self.gram.penalty.unpenalized))

    def fixing(self, features: np.ndarray) -> "Regression":
        """The same regression with some features held at the origin."""
        gram, other = self.gram, copy(self)
        for name in (
            "kernel",
            "spectrum",
            "precise_spectrum",
            "on_host",
            "without_twins",
            "with_gram",
        ):
            vars(other).pop(name, None)
        other.last_cholesky = {}
        vars(other)["gram"] = replace(gram, penalty=gram.penalty.fixing(features))
        return other

    @cached_property
    def without_twins(self) -> "Regression":
        """With one of each set of duplicate columns, among which a lasso can't choose."""
        first = np.zeros(1, np.intp)

        def sign_off(coefs: np.ndarray | None) -> np.ndarray:
            found = (
                self.cross(first)
                if coefs is None
                else self.gradients(self.xp.upload(coefs, "f8"), first)
            )
            return self.xp.download(found)[0][0]

        spare = twins(self.gram, float(np.sqrt(max(self.centred.yy[0], 0))), sign_off)
        return self.fixing(spare) if len(spare) else self

    @cached_property
    def on_host(self) -> "Regression":
        """With the statistics on the host, for the solvers that only it has."""
        if self.xp.on_host:
            return self
        plan = replace(self.plan, form="gram" if self.moments.is_square else "columns")
        other = replace(self, plan=plan, moments=self.moments.on(HOST), last_cholesky={})
        vars(other)["gram"] = replace(other._whole_gram, penalty=self.gram.penalty)
        return other

    @cached_property
    def with_gram(self) -> "Regression":
        """For when working sets or conjugate gradients turn out not to suit the data."""
        plan = replace(self.plan, form="gram", conjugate_steps=0)
        return replace(self, plan=plan, moments=statistics(self.design, plan))

    def curvature(self, features: np.ndarray) -> float:
        """A lower bound on the least eigenvalue of some features' scaled Gram matrix, or else 0."""
        key, gram = features.tobytes(), self._whole_gram
        if len(features) == 1:
            return 1 - gram.rounding
        if key not in self.curvatures:
            found, norms = self._products(features), gram.norms[features]
            self.curvatures[key] = least_eigenvalue(*found, norms, gram.rounding) if found else 0.0
        return self.curvatures[key]

    def _products(self, features: np.ndarray) -> tuple[Backend, Array] | None:
        """Some features' Gram matrix and its device, unless it is bound to be singular, or dear."""
        gram = self._whole_gram
        if len(features) > self.n:
            return None
        if self.plan.has_gram_in_reserve and 2 * len(features) > len(gram.norms):
            gram = self.with_gram._whole_gram
        if gram.matrix is not None:
            return gram.xp, among(gram.xp, gram.matrix, features)
        if len(features) > LARGEST_GRAM or self.known_factor is not None:
            return None
        return HOST, self.design.gram(features, self.centres)

    @property
    def _origin(self) -> tuple[np.ndarray, np.ndarray]:
        return self.moments.x_mean, self.moments.y_mean

    def _as_fitted(self, factor: Factor) -> Factor:
        if self.options.fit_intercept:
            return factor
        root = np.sqrt(factor.weight)
        return factor.with_rows(root * factor.x_mean[None], root * factor.y_mean[None])

    @cached_property
    def factor(self) -> Factor:
        """The QR factor of X and Y as the objective has them, on the host."""
        if self.known_factor is None and self.get_design is None:
            return self._as_fitted(Factor.of_moments(self.moments.on(HOST)))
        if self.known_factor is None:
            found = self.design.factor(self._origin)
            self.known_factor = found.seen_from(*(-mean for mean in self._origin))
        return self._as_fitted(self.known_factor)

    @cached_property
    def kernel(self) -> Array:
        """X X' in the penalty's units, of held samples."""
        x = spectrum.scaled(self.xp, self.gram.samples, spectrum.penalty_units(self.gram))
        return product(self.xp, x, x, tb=True)

    @cached_property
    def spectrum(self) -> Spectrum:
        """From X'X or X X', on the device."""
        if self.gram.matrix is not None:
            return spectrum.of_matrix(self.gram)
        assert isinstance(self.design, DenseDesign)
        constant = np.sqrt(self.design.weights() / self.moments.weight)
        kernel = None if len(self.gram.penalty.unpenalized) else self.kernel
        return spectrum.of_samples(
            self.gram, kernel, constant if self.options.fit_intercept else None
        )

    @cached_property
    def precise_spectrum(self) -> Spectrum:
        return spectrum.of_factor(self.gram, self.factor)

    def spectrum_for(self, a2: float) -> Spectrum:
        """The cheapest that is accurate down to a ridge of this strength."""
        plain = self.gram.penalty.unpenalized
        usable = self.plan.form != "columns" and (not len(plain) or self.curvature(plain))
        return self.spectrum if usable and self.spectrum.serves(a2) else self.precise_spectrum

    def coordinates(self, spectrum: Spectrum, targets: np.ndarray) -> Array:
        """Of each target, as a row, on the spectrum's device."""
        if spectrum.source == "gram":
            return product(self.xp, self.cross(targets), spectrum.left)
        columns = self.factor.z[:, targets] if spectrum.source == "factor" else self.held(targets)
        return product(spectrum.xp, columns, spectrum.left, ta=True)

    def held(self, targets: np.ndarray) -> Array:
        """Some centred, weighted targets, as columns."""
        assert isinstance(self.design, DenseDesign)
        return self.design.held(self.xp, self.centres, targets)

    def cross(self, targets: np.ndarray) -> Array:
        """X'y for each target, as a row."""
        xp, xy = self.xp, self.centred.xy
        if xy is None and self.plan.form == "samples":
            return product(xp, self.held(targets), self.gram.samples, ta=True)
        if xy is None:
            return self.design.cross(xp, targets, self.centres)
        return xy.T[targets] if xp.on_host else xp.transpose(xp.take(xy, targets, 1))

    def gradients(self, coefs: Array, targets: np.ndarray) -> Array:
        """X'r for each row of `coefs`."""
        if self.gram.matrix is None and self.gram.samples is None:
            return self.design.gradients(coefs, targets, self.centres)
        return self.cross(targets) - self.gram.times(coefs)

    def lanes(
        self,
        targets: np.ndarray,
        alphas: np.ndarray,
        l1_ratio: float | np.ndarray,
        start: Array = None,
    ) -> Lanes:
        """Lanes for `alphas` (targets, steps), from `start` or else from the origin."""
        strengths, yy = self.strength * np.ascontiguousarray(alphas), self.centred.yy[targets]
        xy = None if self.plan.is_kernel_ridge else self.cross(targets)
        a1, a2 = strengths * l1_ratio, strengths * (1 - l1_ratio)
        return Lanes(targets, a1, a2, np.maximum(yy, 0), xy, start, self.xp)


def statistics(design: Design, plan: Plan, cross: bool = True) -> Moments:
    """The moments that a plan needs, where it keeps them."""
    found = design.moments(diagonal=plan.form != "gram", cross=cross, resident=plan.resident)
    return found.on(design.backend) if plan.resident else found
