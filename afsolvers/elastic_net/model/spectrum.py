"""The one decomposition from which ridge follows, for every target and penalty.

Coordinates c of a target give its coefficients as c / (values + a2 shrinks) times the basis.
Unpenalized columns are taken out of the others, and get directions of their own that don't shrink.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Literal

import numpy as np
from scipy import linalg

from afsolvers_backends import Array, Backend

from ...runtime.threads import interruptible
from ...samples.factor import Factor
from ...samples.matrices import HOST, as_column, as_row, product
from .dependence import rank_cut
from .gram import TRUSTED, Gram, eigh

_GRADED = 1e5  # the ratio of lengths beyond which divide and conquer loses the short columns


@dataclass(frozen=True)
class Spectrum:
    """m directions that X makes orthogonal and the penalty leaves independent."""

    xp: Backend
    source: Literal["gram", "samples", "factor"]
    values: np.ndarray
    shrinks: np.ndarray
    """1, or 0 for an unpenalized direction."""
    basis: tuple[Array, ...]
    """Factors of an m x p matrix."""
    left: Array
    """Turns a target into its coordinates: X'y for "gram", y for "samples", z for "factor"."""

    def serves(self, a2: float) -> bool:
        """Whether rounding leaves enough digits at this strength."""
        values = self.values[self.shrinks > 0]
        if self.source == "factor" or not len(values):
            return True
        return bool(values.min() + a2 >= TRUSTED * values.max()) and a2 > 0

    @cached_property
    def top(self) -> float:
        """The largest eigenvalue of the penalized directions."""
        return float((self.values * self.shrinks).max(initial=0)) or 1.0

    def rescaled(self) -> "Spectrum":
        """With `top` as the unit of the eigenvalues, and so of the strengths. For `filtered`."""
        return replace(self, values=np.where(self.shrinks > 0, self.values / self.top, 1))

    def filtered(self, coordinates: Array, a2: np.ndarray) -> Array:
        """The weights of the directions, for a row of coordinates and a strength a lane."""
        xp, dtype = self.xp, coordinates.dtype.type
        rows = (as_row(xp, a, dtype) for a in (self.values, self.shrinks))
        return xp.fuse(_filter)(coordinates, as_column(xp, a2, dtype), *rows)[0]

    def coefs(self, weights: Array) -> Array:
        return reduce(lambda a, b: product(self.xp, a, b), self.basis, weights)

    def turned(self, rows: Array) -> Array:
        """Rows of p numbers, such as samples, as rows of m."""
        return reduce(lambda a, b: product(self.xp, a, b, tb=True), self.basis[::-1], rows)


def _filter(xp: Backend, c: Array, a2: Array, values: Array, shrinks: Array) -> tuple[Array]:
    return (c / (values + a2 * shrinks),)


def penalty_units(gram: Gram) -> np.ndarray:
    """What to multiply each column by for equal L2 weights; 0 for those that have none."""
    units, penalized = np.zeros(len(gram.norms)), gram.penalty.penalized
    units[penalized] = gram.penalty.w2[penalized] ** -0.5
    return units


def scaled(xp: Backend, a: Array, units: np.ndarray) -> Array:
    return a if (units == 1).all() else a * as_row(xp, units)


def _whitener(gram: Gram) -> Array:
    """Rows of coefficients that make the unpenalized columns orthonormal."""
    features, xp = gram.penalty.unpenalized, gram.xp
    whitener = np.zeros((len(features), len(gram.norms)))
    whitener[:, features] = np.eye(len(features))
    return xp.solve_triangular(xp.cholesky(gram.among(features)), xp.upload(whitener, np.float64))


def of_matrix(gram: Gram) -> Spectrum:
    """From X'X."""
    xp, units, matrix = gram.xp, penalty_units(gram), gram.matrix
    if has_unpenalized := len(gram.penalty.unpenalized):
        whitener = _whitener(gram)
        overlaps = xp.matmul(matrix, whitener, tb=True)
        matrix = matrix - xp.matmul(overlaps, overlaps, tb=True)
    values, vectors = eigh(xp, scaled(xp, xp.transpose(scaled(xp, matrix, units)), units))
    basis, values = scaled(xp, xp.transpose(vectors), units), xp.download(values)[0][0]
    shrinks = np.ones(len(values))
    if has_unpenalized:
        basis = xp.concatenate(
            [basis - xp.matmul(xp.matmul(basis, overlaps), whitener), whitener], 0
        )
        values, shrinks = (
            np.r_[values, np.ones(whitener.shape[0])],
            np.r_[shrinks, np.zeros(whitener.shape[0])],
        )
    return Spectrum(xp, "gram", values, shrinks, (basis,), xp.transpose(basis))


def of_samples(gram: Gram, kernel: Array, constant: np.ndarray | None) -> Spectrum:
    """From X X', which is `kernel` unless there are unpenalized columns.

    `constant` is the direction of the samples that the intercept takes.
    """
    xp, units, x = gram.xp, penalty_units(gram), gram.samples
    apart = [] if constant is None else [as_column(xp, constant)]
    if has_unpenalized := len(gram.penalty.unpenalized):
        whitener = _whitener(gram)
        apart.append(span := xp.matmul(x, whitener, tb=True))
        overlaps = xp.matmul(x, span, ta=True)
        x = x - xp.matmul(span, overlaps, tb=True)
        kernel = product(xp, z := scaled(xp, x, units), z, tb=True)
    back = scaled(xp, x, units**2)
    if has_unpenalized:
        back = back + xp.matmul(span - xp.matmul(back, overlaps), whitener)
    lifted, count = kernel, sum(a.shape[1] for a in apart)
    if apart:  # lifted above all others, these directions come out last
        joined = xp.concatenate(apart, 1)
        lift = 2 * xp.sqrt(xp.sum(xp.dots(kernel, kernel), 1)) + 1e-150
        lifted = kernel + xp.matmul(joined * lift, joined, tb=True)
    values, vectors = eigh(xp, lifted)
    values = xp.download(values)[0][0].copy()
    shrinks = np.arange(len(values)) < len(values) - count
    values[~shrinks] = 1
    basis = xp.transpose(vectors), back
    return Spectrum(xp, "samples", values, shrinks * 1.0, basis, vectors)


def _span(a: np.ndarray, norms: np.ndarray) -> tuple[np.ndarray, int]:
    """Orthonormal columns, and how many span `a` beyond rounding, whatever its columns' units."""
    unit = a / norms
    unit = np.transpose(np.linalg.qr(unit.T, "r")) if a.shape[1] > 2 * len(a) else unit
    span, s, _ = np.linalg.svd(unit, full_matrices=unit.shape[1] < len(a))
    return span, int(np.count_nonzero(s > rank_cut(s)))


def _svd(a: np.ndarray) -> tuple[np.ndarray, ...]:
    """u, s and v' of a matrix of full row rank, with the short columns' relative accuracy."""
    if not a.size:
        return a[:, :0], np.empty(0), a[:0]
    lengths = np.linalg.norm(a, axis=0)
    order, graded = np.argsort(-lengths), lengths.max() > _GRADED * lengths.min()
    v, s, ut = linalg.svd(a[:, order].T, False, lapack_driver="gesvd" if graded else "gesdd")
    return ut.T, s, v[np.argsort(order)].T


def of_factor(gram: Gram, factor: Factor) -> Spectrum:
    """From the QR factor, on the host. At a penalty of 0 it gives the solution of least norm."""

    def decompose() -> Spectrum:
        penalty, norms = gram.penalty, gram.norms
        plain, live, units = penalty.unpenalized, penalty.penalized, penalty_units(gram)
        span, rank = _span(factor.r[:, penalty.movable], norms[penalty.movable])
        span, taken = span[:, :rank], 0
        if len(plain):  # the first directions are those of the unpenalized columns
            turn, taken = _span(span.T @ factor.r[:, plain], norms[plain])
            span = span @ turn
        a = span.T @ factor.r
        u, s, vt = _svd(a[taken:, live] * units[live])
        plain_u, lengths, plain_vt = _svd(a[:taken, plain])
        whitener = plain_u / lengths @ plain_vt
        basis = np.zeros((len(s) + taken, a.shape[1]))
        basis[: len(s), live] = own = s[:, None] * vt * units[live]
        basis[:, plain] = np.vstack([-own @ a[:taken, live].T @ whitener, whitener])
        values = np.r_[np.maximum(s * s, np.finfo(float).tiny), np.ones(taken)]
        left = np.hstack([span[:, taken:] @ u, span[:, :taken]])
        return Spectrum(
            HOST, "factor", values, 1.0 * (np.arange(len(values)) < len(s)), (basis,), left
        )

    return interruptible(decompose, 20 * factor.r.size * min(factor.r.shape))
