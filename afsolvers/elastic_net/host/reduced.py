"""Rows with the same least-squares problem as the samples, and the certificate that they give.

Any vector is a valid dual point, so the rounding of a residual costs only its square. What
matters is the error of X'r, which is small beside |r| however large the coefficients are. Errors
of different columns count as independent.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ...runtime.threads import interruptible
from ...samples.matrices import EPS, HOST, product
from ..device.certificate import duality_gap
from ..model import penalty
from ..model.dependence import rank_cut
from ..model.gram import Gram
from ..model.lanes import Lanes, Solution
from ..model.regression import Regression
from ..model.sparse_design import SparseDesign

_QR_ERROR = 2 * EPS  # of a column, over its length, from centring and Householder steps
_SLACK = 1e4  # times a product's error, which moving the dual point multiplies
_LARGEST_FACE = 1 << 26  # entries


@dataclass(frozen=True)
class Face:
    """Features whose products with the dual point are made exactly subgradients.

    For columns of length 1, changing those products by c moves the point by |c inverse|.
    """

    features: np.ndarray
    inverse: np.ndarray
    ridge: np.ndarray
    """L2 weights that count as further rows of these columns."""
    span: np.ndarray | None = None
    """For dependent columns, orthonormal rows that span the changes which are possible."""

    @classmethod
    def of_triangle(cls, features: np.ndarray, triangle: np.ndarray, ridge: np.ndarray) -> "Face":
        inverse, singular = lapack.dtrtri(triangle)
        return cls(
            features, np.full_like(triangle, np.inf) if singular else np.triu(inverse), ridge
        )


@dataclass(frozen=True)
class Reduced:
    """|y - X b|^2 = |z - a b|^2 + rest."""

    gram: Gram
    a: Any
    z: Callable[[np.ndarray], np.ndarray]
    """A row for each of some targets."""
    rest: np.ndarray
    errors: np.ndarray
    """(p + k,) how far each column of X and Y may be from what these rows stand for."""
    blur: np.ndarray
    """(p + k,) see `Factor`."""

    @classmethod
    def of_factor(cls, regression: Regression) -> "Reduced":
        factor, m = regression.factor, regression.moments
        errors = _QR_ERROR * cls._lengths(regression)
        if regression.get_design is None:  # a stream rounds its means after every batch
            errors += (
                EPS
                * np.sqrt(m.weight)
                * np.abs(np.r_[m.x_mean, m.y_mean])
                * (np.r_[m.squares, m.yy] > 0)
            )
        blur = 0 * errors if factor.blur is None else factor.blur
        return cls(regression.gram, factor.r, lambda t: factor.z.T[t], factor.rest, errors, blur)

    @classmethod
    def of_sparse(cls, regression: Regression, design: SparseDesign) -> "Reduced":
        centres, errors = regression.centres, 2 * _QR_ERROR * cls._lengths(regression)

        def z(targets: np.ndarray) -> np.ndarray:
            return design.weighted_targets(targets, centres)

        return cls(
            regression.gram, design.implicit(centres), z, np.zeros(design.k), errors, 0 * errors
        )

    @staticmethod
    def _lengths(regression: Regression) -> np.ndarray:
        return np.r_[regression.gram.norms, np.sqrt(np.maximum(regression.centred.yy, 0))]

    def _faces(self, features: np.ndarray, a2: float) -> Iterator[Face]:
        """Ever dearer ways to move the dual point."""
        yield Face(features[:0], np.empty((0, 0)), np.empty(0))
        if not 0 < len(features) * self.a.shape[0] <= _LARGEST_FACE or not self.a.shape[0]:
            return
        norms, ridge = self.gram.norms[features], a2 * self.gram.penalty.w2[features]
        columns = self.a[:, features] / norms
        flops = 10.0 * columns.size * min(columns.shape)
        if len(features) <= len(columns):
            stacked = np.vstack([columns, np.diag(np.sqrt(ridge) / norms)]) if a2 else columns
            triangle = interruptible(lambda: np.asarray(np.linalg.qr(stacked, "r")), flops)
            yield Face.of_triangle(features, triangle, ridge)
        _, s, vt = interruptible(lambda: np.linalg.svd(columns, full_matrices=False), flops)
        real = s > rank_cut(s)
        yield Face(features, vt[real].T / s[real], 0 * ridge, vt[real])

    @np.errstate(over="ignore", invalid="ignore")
    def certify(
        self,
        lanes: Lanes,
        out: Solution,
        r: np.ndarray | None,
        tol: float,
        face: Face | None = None,
    ) -> None:
        """Fill in single-step lanes' certificates. `r` is their dual point, if not z - a b."""
        p, b, norms = len(self.gram.norms), out.coefs, self.gram.norms
        dense = isinstance(self.a, np.ndarray)
        fitted = (
            product(HOST, b, self.a, tb=True) if dense else np.array([self.a @ row for row in b])
        )
        residual = self.z(lanes.targets) - fitted
        r, apart = (residual, 0.0) if r is None else (r, _lengths(r - residual))
        g = product(HOST, r, self.a) if dense else np.array([row @ self.a for row in r])
        length = np.sqrt(_lengths(r) ** 2 + self.rest[lanes.targets, None])
        apart = apart + np.hypot(
            _lengths(b * self.errors[:p]), self.errors[p + lanes.targets, None]
        )
        blurred = np.abs(b) @ self.blur[:p, None] + self.blur[p + lanes.targets, None]
        error = self.errors[:p] * length + self.blur[:p] * blurred
        h = lanes.a1, lanes.a2, *self.gram.penalty.rows
        value = penalty.value(HOST, b, *h).sum(1, keepdims=True)
        loss = 0.5 * (length + apart) ** 2 + blurred**2
        out.objectives[:] = (
            np.maximum(0.5 * np.maximum(length - apart, 0) ** 2 - blurred**2, 0) + value
        )
        out.gaps[:] = loss + value
        nearest = penalty.subgradient(HOST, b, g, *h)
        # On the face are the features that have no slack for the errors to hide in.
        ends = g + _SLACK * error, g - _SLACK * error
        tight = penalty.subgradient(HOST, b, ends[0], *h) < ends[0]
        tight |= penalty.subgradient(HOST, b, ends[1], *h) > ends[1]
        features = np.flatnonzero(tight.any(0))
        for each in chain([face] if face else [], self._faces(features, lanes.a2.min())):
            if out.certified(lanes, tol).all():
                return
            on = each.features
            misfit, v, doubt = ((g - nearest) / norms)[:, on], g.copy(), error.copy()
            spread = np.sqrt((error / norms)[:, on] ** 2 @ (each.inverse**2).sum(1))[:, None]
            shift = _lengths(product(HOST, misfit, each.inverse)) + spread
            if len(on) == p and each.span is None:
                out.gaps[:] = np.fmin(out.gaps, 0.5 * (shift + apart) ** 2)
                continue
            doubt += shift * norms
            w2 = lanes.a2 * self.gram.penalty.w2
            w2[:, on] -= each.ridge
            lighter = lanes.a1, 1.0, h[2], w2, *h[4:]
            g_on = nearest.copy()
            g_on[:, on] -= each.ridge * b[:, on]
            v[:, on], doubt[:, on] = penalty.subgradient(HOST, b, g_on, *lighter)[:, on], 0
            charge = 0.0
            if each.span is not None:
                # Columns that are dependent to rounding count as dependent.
                left = misfit - misfit @ each.span.T @ each.span
                sizes = _lengths((np.abs(g) + np.abs(nearest))[:, on] / norms[on])
                level = rank_cut(np.full(len(on), len(on) ** 0.5)) * (length + sizes)
                forgiven = np.where(np.abs(left) > level, 0, left)
                left = (left - forgiven) * norms[on]
                charge = 2 * np.abs(forgiven).max(1, keepdims=True) * (np.abs(b) @ norms)[:, None]
                charge = np.minimum(charge, value)  # all that they could shift is the penalty
                v[:, on] += left
                doubt[:, on] = EPS * np.abs(left)
            heavier = loss + 0.5 * (b[:, on] ** 2 @ each.ridge)[:, None]
            found = duality_gap(HOST, b, v, doubt, (heavier, shift + apart, loss + value), *lighter)
            out.gaps[:] = np.fmin(out.gaps, found + charge)


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
