"""Lanes without an L1 penalty or bounds: Cholesky for a few penalties, else the spectrum."""

from collections.abc import Callable

import numpy as np

from afsolvers_backends import Array, Backend

from ...samples.matrices import among, as_column, by_rows, columns_to_host, heavy, moved, product
from ..model.gram import cholesky
from ..model.lanes import Lanes, Solution
from ..model.regression import Regression
from ..model.spectrum import Spectrum, penalty_units, scaled
from ..plan import FEW_PENALTIES
from .certificate import each_step


def _by_cholesky(
    regression: Regression, matrix: Array, weights: np.ndarray, right: Array, a2: np.ndarray
) -> Array | None:
    """Solves (matrix + a2 diag(weights)) x = right, a lane a row. None if rounding prevents it."""
    xp, parts, groups = regression.xp, [], []
    for strength in np.unique(a2):
        key = strength, weights.tobytes()
        if (factor := regression.last_cholesky.get(key)) is None:
            regression.last_cholesky.clear()
            factor = regression.last_cholesky[key] = cholesky(xp, matrix, strength * weights)
        if factor is None:
            return None
        groups.append(rows := np.flatnonzero(a2 == strength))
        columns = xp.transpose(right if len(rows) == len(a2) else xp.take(right, rows, 0))
        flops = 2.0 * len(weights) ** 2 * len(rows)
        parts.append(xp.transpose(heavy(xp, _solver(xp, factor, columns), flops)))
    if len(parts) == 1:
        return parts[0]
    return xp.take(xp.concatenate(parts, 0), np.argsort(np.concatenate(groups)), 0)


def _solver(xp: Backend, factor: Array, b: Array) -> Callable[[], Array]:
    return lambda: xp.solve_triangular(factor, xp.solve_triangular(factor, b), transposed=True)


def _few(regression: Regression, lanes: Lanes) -> bool:
    return "spectrum" not in vars(regression) and len(np.unique(lanes.a2)) <= FEW_PENALTIES


def _filtered(regression: Regression, spectrum: Spectrum, lanes: Lanes) -> Array:
    coordinates = regression.coordinates(spectrum, lanes.targets)
    return spectrum.filtered(each_step(spectrum.xp, coordinates, lanes.a2.shape[1]), lanes.a2)


def by_spectrum(regression: Regression, spectrum: Spectrum, lanes: Lanes) -> Array:
    """The coefficients, on the spectrum's device."""
    return spectrum.coefs(_filtered(regression, spectrum, lanes))


def ridge(regression: Regression, lanes: Lanes) -> Array:
    """Coefficients that ignore any L1 penalty, and are still to be certified."""
    xp, gram = regression.xp, regression.gram
    live, p = np.flatnonzero(gram.penalty.movable), len(gram.norms)
    if gram.matrix is not None and _few(regression, lanes):
        right = lanes.xy if len(live) == p else xp.take(lanes.xy, live, 1)
        right, weights = each_step(xp, right, lanes.a2.shape[1]), gram.penalty.w2[live]
        found = _by_cholesky(
            regression, among(xp, gram.matrix, live), weights, right, lanes.a2.ravel()
        )
        if found is not None and len(live) < p:
            places = np.where(gram.penalty.movable, np.cumsum(gram.penalty.movable) - 1, len(live))
            zeros = xp.full((found.shape[0], 1), 0.0, np.float64)
            return xp.take(xp.concatenate([found, zeros], 1), places, 1)
        if found is not None:
            return found
    spectrum = regression.spectrum_for(lanes.a2.min())
    return moved(spectrum.xp, xp, by_spectrum(regression, spectrum, lanes))


def kernel_ridge(regression: Regression, lanes: Lanes) -> Solution:
    """Ridge on wide samples that are all penalized, solved and certified by n x n products.

    With Z the samples in the penalty's units, b = Z'd where (Z Z' + a2) d = y. At the dual point
    a2 d, the gap is half the square of that equation's residual.
    """
    xp, gram, steps = regression.xp, regression.gram, lanes.a2.shape[1]
    units, kernel, a2 = penalty_units(gram), regression.kernel, lanes.a2.ravel()
    y, duals = each_step(xp, xp.transpose(regression.held(lanes.targets)), steps), None
    if _few(regression, lanes):
        duals = _by_cholesky(regression, kernel, np.ones(kernel.shape[0]), y, a2)
    if duals is None:
        spectrum = regression.spectrum
        duals = product(xp, _filtered(regression, spectrum, lanes), spectrum.basis[0])

    def sums(y: Array, fitted: Array, duals: Array, a2: Array) -> Array:
        miss = y - fitted - a2 * duals
        pairs = (miss, miss), (duals, duals), (duals, fitted)
        return xp.concatenate([xp.sum(a * b, 1) for a, b in pairs], 1)

    found = by_rows(xp, sums, y, product(xp, duals, kernel), duals, as_column(xp, a2))
    miss, dual, size = columns_to_host(xp, found)
    trace = np.sum((units * gram.norms) ** 2)
    error = gram.rounding * (np.sqrt(lanes.yy.repeat(steps)) + (trace + a2) * np.sqrt(dual))
    miss = np.sqrt(miss) + error
    gaps = 0.5 * miss**2 + 0.5 * a2 * gram.rounding**2 * trace * dual
    loss = np.maximum(a2 * np.sqrt(dual) - miss, 0) ** 2
    objectives = 0.5 * (loss + a2 * np.maximum(size - error * np.sqrt(dual), 0))
    coefs = scaled(xp, product(xp, duals, gram.samples), units**2)
    shape = lanes.a2.shape
    return Solution(coefs, gaps.reshape(shape), objectives.reshape(shape), np.ones(shape, int), xp)
