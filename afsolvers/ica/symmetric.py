"""Symmetric FastICA: the orthonormal rows w that make all sources y = w.z least Gaussian."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack

from afsolvers_backends import Array, Backend

from ..runtime.progress import Tick
from ..samples.rows import Rows
from .contrasts import Contrast
from .descent import Point, descend
from .passes import average

logger = logging.getLogger(__name__)

_LEAST_GROWTH = 1.01  # of the total non-Gaussianity, for the fixed point to be worth continuing
_NEAR = 4.0  # with the default tol, a turn that the error of a pilot's rows explains
_SERIES_REACH = 0.05  # a Frobenius norm, at which three terms are good to 4e-5
_RESTLESS = 0.01  # 1 - cos
_SEARCH_ITER = 3  # for each restless row
_LEAST_CURVATURE = 0.05  # in units of the contrast's scale


@dataclass(frozen=True)
class Estimate:
    """The result of an iterative stage."""

    unmixing: np.ndarray
    """Rows of unit length, components x dimensions."""
    n_iter: int
    converged: bool


def orthonormal(matrix: np.ndarray) -> np.ndarray:
    """The nearest matrix with orthonormal rows, (M M')^(-1/2) M."""
    values, vectors, failed = lapack.dsyevd(matrix @ matrix.T)
    if not failed and values[0] > 1e-9 * values[-1]:
        return (vectors / np.sqrt(values)) @ (vectors.T @ matrix)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


def _retracted(matrix: np.ndarray) -> np.ndarray:
    """`orthonormal`, by the root's series after a short step. Its error doesn't add up."""
    excess = matrix @ matrix.T - np.eye(len(matrix))
    if np.vdot(excess, excess) > _SERIES_REACH**2:
        return orthonormal(matrix)
    return matrix - excess @ (0.5 * matrix - 0.375 * (excess @ matrix))


@dataclass(frozen=True)
class Symmetric:
    """The stage's settings."""

    contrast: Contrast
    tol: float
    """The bound on 1 - cos of the angle through which a further step would turn a row."""
    tick: Tick

    def run(self, rows: Rows, unmixing: np.ndarray, max_iter: int, near: bool = False) -> Estimate:
        """Iterate the fixed point while it makes headway, and then descend to the same optimum.

        From rows `near` independent sources it converges quadratically, so one short step will do.
        """
        previous = 0.0
        for n_iter in range(1, max_iter + 1):
            update, tau = self._statistics(rows, unmixing)
            unmixing, before = orthonormal(np.copysign(1, tau)[:, None] * update), unmixing
            turns = 1 - np.abs((unmixing * before).sum(1))
            turn = turns.max()
            logger.debug("Fixed point %d on %d samples: 1 - cos = %.2e", n_iter, rows.n, turn)
            if turn < self.tol or (near and n_iter == 1 and turn * turn < _NEAR * self.tol):
                return Estimate(unmixing, n_iter, True)
            strength = np.abs(tau).sum()
            # Many rows that jump about are still searching, where a descent would trap them.
            patience = min(_SEARCH_ITER * (turns > _RESTLESS).sum(), 0.7 * max_iter)
            if strength < _LEAST_GROWTH * previous and patience < n_iter < max_iter:
                rest = self._descend(rows, unmixing, tau, max_iter - n_iter)
                return Estimate(rest.unmixing, n_iter + rest.n_iter, rest.converged)
            previous = strength
        return Estimate(unmixing, max_iter, False)

    def roughly(self, rows: Rows, unmixing: np.ndarray, max_iter: int) -> np.ndarray:
        """A start for a later stage, which needn't be precise."""
        return replace(self, tol=max(self.tol, 1e-3)).run(rows, unmixing, max_iter).unmixing

    def _statistics(self, rows: Rows, unmixing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """FastICA's update E[g'(y)] w - E[g(y) z], and its part along w, tau = E[g' - y g]."""
        products, slopes = average(rows, _step, unmixing.T, self.contrast)
        self.tick(1)
        update = slopes.T * unmixing - products
        return update, (update * unmixing).sum(1)

    def _descend(self, rows: Rows, start: np.ndarray, tau: np.ndarray, max_iter: int) -> Estimate:
        """Minimize the sum of sign(tau) E G(y), as Picard-O does."""
        signs = np.copysign(1, tau)
        floor = _LEAST_CURVATURE * self.contrast.normal_spread

        def measure(unmixing: np.ndarray) -> Point:
            update, tau = self._statistics(rows, unmixing)
            signs[signs * tau < -floor] *= -1  # a tau near zero must not flip the objective about
            return _point(unmixing, -signs[:, None] * update, signs * tau, floor)

        for n_iter, point in enumerate(descend(start, measure, _retracted), 1):
            turn = (point.newton**2).sum(1).max() / 2
            logger.debug("Descent %d on %d samples: 1 - cos = %.2e", n_iter, rows.n, turn)
            if turn < self.tol or n_iter == max_iter:
                break
        return Estimate(orthonormal(point.stepped()), n_iter, bool(turn < self.tol))


def _step(xp: Backend, z: Array, unmixing: Array, contrast: Contrast) -> list[Array]:
    g, slopes = contrast.derivatives(xp, xp.matmul(z, unmixing))
    return [xp.matmul(g, z, ta=True), slopes]


def _point(w: np.ndarray, gradient: np.ndarray, tau: np.ndarray, floor: float) -> Point:
    """Turning rows k and l together has curvature tau_k + tau_l; leaving their span has tau_k."""

    def tangent(vector: np.ndarray, pairs: ArrayLike, singles: ArrayLike) -> np.ndarray:
        inside = vector @ w.T
        result = ((inside - inside.T) / pairs) @ w
        return result if len(w) == w.shape[1] else result + (vector - inside @ w) / singles

    pairs, singles = np.maximum(tau[:, None] + tau, 2 * floor), np.maximum(tau[:, None], floor)
    return Point(w, tangent(gradient, 2.0, 1.0), lambda vector: tangent(vector, pairs, singles))
