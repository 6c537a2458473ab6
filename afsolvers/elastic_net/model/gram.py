"""X as the solvers see it: centred, weighted, and resident on one device."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from afsolvers_backends import Array, Backend

from ...samples.matrices import among, as_column, as_row, heavy, moved, on_diagonal, product
from .penalty import DELICATE_L1, DELICATE_L2, Penalty

TRUSTED = 1e-9
"""The least eigenvalue of a Gram matrix with a unit diagonal that leaves 7 digits of a solution."""
_POWER_STEPS = 16
_POWER_MARGIN = 1.08  # the power method falls short; FISTA bears steps up to a third too long
_HALVINGS = 8  # three factorizations search them; a lesser eigenvalue is of no use to FISTA
_FEW_FEATURES = 32  # whose eigenvalues cost next to nothing
_MANY_FEATURES = 1024  # for which one trial factorization must do


@dataclass(frozen=True)
class UnitGram:
    """The Gram matrix of columns scaled to length 1, or for wide data those columns."""

    xp: Backend
    array: Array
    is_square: bool

    def times(self, b: Array) -> Array:
        """b X'X, for a row of b a lane."""
        b = b if self.is_square else self.xp.matmul(b, self.array, tb=True)
        return self.xp.matmul(b, self.array)

    def roughly_times(self, b: Array) -> Array:
        """`times`, perhaps to only three digits."""
        b = b if self.is_square else self.xp.rough_matmul(b, self.array, tb=True)
        return self.xp.rough_matmul(b, self.array)

    @cached_property
    def largest(self) -> float:
        """The largest eigenvalue, or a little more, by the power method."""
        xp, p = self.xp, self.array.shape[1]
        b = xp.upload(np.random.default_rng(0).standard_normal((4, p)), self.array.dtype)
        for step in range(_POWER_STEPS):
            before, b = b, self.times(b)
            if step % 2 == 0:  # which keeps the squares within float32's range
                b = b / xp.maximum(xp.max(xp.abs(b), 1), 1e-30)
        now, then = xp.download(*(xp.sum(a * a, 1) for a in (b, before)))
        return _POWER_MARGIN * max(float(np.sqrt(now / (then + 1e-30)).max()), 1.0)

    @cached_property
    def least(self) -> float:
        """Over half the least eigenvalue and, but for rounding, below it; or 0 if that is small."""
        low, high, ones = -_HALVINGS, 0, np.ones(self.array.shape[0])
        while self.is_square and high - low > 1:
            middle = (low + high) // 2
            holds = cholesky(self.xp, self.array, -(2.0**middle) * ones) is not None
            low, high = (middle, high) if holds else (low, middle)
        return 2.0**low if low > -_HALVINGS else 0.0

    @cached_property
    def spectrum(self) -> tuple[Array, Array, float]:
        """The eigenvalues as a row; the matrix of orthogonal rows with X'X = roots' roots; and the
        eigenvalues' rounding error."""
        xp, a = self.xp, self.array
        values, vectors = eigh(xp, a if self.is_square else product(xp, a, a, tb=True))
        error = float(np.finfo(a.dtype).eps) * max(xp.download(xp.max(values, 1))[0].item(), 1)
        if self.is_square:
            return values, xp.transpose(vectors * xp.sqrt(values)), error
        return values, product(xp, vectors, a, ta=True), error


def eigh(xp: Backend, a: Array) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of a matrix that only rounding makes indefinite."""
    values, vectors = heavy(xp, lambda: xp.eigh(a), 10.0 * a.shape[0] ** 3)
    return xp.maximum(values, 0.0), vectors


def cholesky(xp: Backend, a: Array, diagonal: np.ndarray) -> Array | None:
    """The lower factor of `a` plus a diagonal, or None if that isn't positive definite."""
    shifted = np.diag(diagonal) if xp.on_host else on_diagonal(xp, as_row(xp, diagonal))
    shifted += a
    try:
        return heavy(xp, lambda: xp.cholesky(shifted), len(diagonal) ** 3)
    except np.linalg.LinAlgError:
        return None


@dataclass(frozen=True)
class Gram:
    """The columns' products and lengths, and the penalty on them.

    It holds the p x p matrix; or, for wide data, the n x p samples; or, for working sets, neither.
    """

    xp: Backend
    penalty: Penalty
    norms: np.ndarray
    """The columns' lengths; 1 for a column of zeros, which the penalty fixes."""
    rounding: float
    """The error of x'y, over |x| |y|."""
    matrix: Array = None
    samples: Array = None
    curvature: float = 0.0
    """A lower bound on the least eigenvalue of the delicate features' scaled Gram matrix, or 0."""
    units: dict[tuple[Backend, type], UnitGram] = field(default_factory=dict)

    @cached_property
    def table(self) -> np.ndarray:
        """The penalty and the lengths, as the compiled loops take them."""
        return np.array([*self.penalty.rows, self.norms])

    def unit(self, xp: Backend, dtype: type) -> UnitGram:
        """The scaled form on some device, made once."""
        if (xp, dtype) not in self.units:
            square = self.matrix is not None
            if xp is self.xp and dtype is np.float64:
                array = (self.matrix if square else self.samples) / as_row(xp, self.norms)
                array = array / as_column(xp, self.norms) if square else array
            else:
                array = moved(self.xp, xp, self.unit(self.xp, np.float64).array, dtype)
            xp.evaluate(array)
            self.units[xp, dtype] = UnitGram(xp, array, square)
        return self.units[xp, dtype]

    def times(self, b: Array) -> Array:
        """b X'X, for a row of b a lane."""
        if self.matrix is not None:
            return product(self.xp, b, self.matrix)
        return product(self.xp, product(self.xp, b, self.samples, tb=True), self.samples)

    def among(self, features: np.ndarray) -> Array:
        """The Gram matrix of the features at some sorted indices."""
        if self.matrix is not None:
            return among(self.xp, self.matrix, features)
        columns = self.xp.take(self.samples, features, 1)
        return self.xp.matmul(columns, columns, ta=True)

    @cached_property
    def delicate_below(self) -> tuple[list[float], list[float]]:
        """a1 / |y| and a2 below which all penalized features are delicate; and at least one."""
        penalty, norms = self.penalty, self.norms
        if not len(live := penalty.penalized):
            return [-1.0, -1.0], [-1.0, -1.0]
        if len(live) < len(norms):
            penalty, norms = penalty.of(live), norms[live]
        l1, l2 = norms / penalty.w1, norms * norms / penalty.w2
        least = [DELICATE_L1 * l1.item(l1.argmin()), DELICATE_L2 * l2.item(l2.argmin())]
        return least, [DELICATE_L1 * l1.item(l1.argmax()), DELICATE_L2 * l2.item(l2.argmax())]

    def delicate(self, a1_over_y: float, a2: float) -> np.ndarray:
        """The indices of the features that are delicate at these strengths."""
        penalty, slack = self.penalty, 1.001  # for the solvers' own rounding of the same test
        weak = a2 * penalty.w2 <= slack * DELICATE_L2 * self.norms**2
        weak &= a1_over_y * penalty.w1 <= slack * DELICATE_L1 * self.norms
        return (weak & penalty.movable).nonzero()[0]

    def given(self, curvature: float) -> "Gram":
        return self if curvature == self.curvature else replace(self, curvature=curvature)


def least_eigenvalue(xp: Backend, matrix: Array, norms: np.ndarray, rounding: float) -> float:
    """A lower bound for a Gram matrix scaled by its columns' `norms`; 0 if it is below TRUSTED."""
    size = len(norms)
    error = rounding * size
    if size > _FEW_FEATURES:
        for bound in (1e-5, TRUSTED)[size > _MANY_FEATURES :]:
            if cholesky(xp, matrix, -(bound + error) * norms**2) is not None:
                return bound
        return 0.0
    values = eigh(xp, matrix / as_row(xp, norms) / as_column(xp, norms))[0]
    least = float(xp.download(xp.take(values, slice(0, 1), 1))[0].item()) - error
    return least if least >= TRUSTED else 0.0
