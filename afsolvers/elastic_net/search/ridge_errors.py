"""A fold's errors along ridge grids, in the basis of its spectrum and without coefficients."""

from dataclasses import dataclass

import numpy as np

from afsolvers_backends import Array

from ...samples.matrices import EPS, as_row
from ..device.certificate import each_step
from ..model.spectrum import Spectrum
from .curves import Nodes

DIGITS_LEFT = 1e6 * EPS
"""The least error, over the size of its terms, that moments can give."""
_LARGE = 1e9  # operations in scoring a fold, from which float32 and interpolation pay
_FLOAT32_ERROR = 1e-4  # the least error, over the target's variance, that float32 can give
_MOST_NODES = 0.8  # of the steps
_CACHED = 1 << 18  # numbers that a step on the host takes at a time


@dataclass(frozen=True)
class Turned:
    """The test rows in the basis of a spectrum: themselves, or else their Gram matrix."""

    spectrum: Spectrum
    matrix: Array
    is_rows: bool


def ridge_errors(
    turned: Turned, coordinates: Array, y: Array, yy: np.ndarray, a2: np.ndarray, k: int
) -> np.ndarray | None:
    """For some of k targets, the cheapest way that leaves enough digits; None if there is none.

    `y` is what the test rows have of each target, and `yy` its sum of squares there.
    """
    spectrum, xp, (height, width) = turned.spectrum, turned.spectrum.xp, turned.matrix.shape
    large = 2.0 * k * a2.shape[1] * height * width > _LARGE and spectrum.source != "factor"

    def at(strengths: np.ndarray) -> np.ndarray | None:
        if large and turned.is_rows:
            errors = _sums(turned, coordinates, y, yy, strengths, np.float32)
            if (errors >= _FLOAT32_ERROR * yy[:, None]).all():
                return errors
        errors = _sums(turned, coordinates, y, yy, strengths, np.float64)
        return errors if turned.is_rows or (errors >= DIGITS_LEFT * yy[:, None]).all() else None

    values, scaled = spectrum.values[spectrum.shrinks > 0] / spectrum.top, a2 / spectrum.top
    fewer = int(_MOST_NODES * a2.shape[1]) * (large and len(values) > 0 and a2.min() > 0)
    nodes = Nodes.between(scaled.min(), scaled.max(), values, fewer) if fewer else None
    known = nodes and at(np.tile(nodes.strengths * spectrum.top, (len(a2), 1)))
    if nodes is None or known is None:
        return at(a2)
    errors = nodes.curves(xp, known, scaled, yy)
    if len(rows := np.flatnonzero(np.isnan(errors[:, 0]))):
        coordinates, y, yy = xp.take(coordinates, rows, 0), xp.take(y, rows, 0), yy[rows]
        if (exact := at(a2[rows])) is None:
            return None
        errors[rows] = exact
    return errors


def _sums(
    turned: Turned, coordinates: Array, y: Array, yy: np.ndarray, a2: np.ndarray, dtype: type
) -> np.ndarray:
    """The spectrum and the targets are scaled to at most 1, which keeps them in float32's range."""
    spectrum, xp, (k, steps) = turned.spectrum, turned.spectrum.xp, a2.shape
    lengths = np.sqrt(np.where(spectrum.shrinks > 0, spectrum.top, 1))
    y_norm = float(np.sqrt(yy.max())) or 1.0
    unit, row = spectrum.rescaled(), as_row(xp, 1 / lengths)
    matrix = turned.matrix * row
    if not turned.is_rows:
        matrix, y = matrix * xp.transpose(row), 2.0 * y * row
    matrix, coordinates, y = (
        xp.astype(a, dtype) for a in (matrix, coordinates * (row / y_norm), y / y_norm)
    )
    sums = []
    if turned.is_rows and xp.on_host and 2 * k > matrix.shape[0] and (a2 == a2[0]).all():
        # With one grid for all, and many targets, it is cheaper to filter the rows.
        for strength in a2[0] / spectrum.top:
            miss = xp.matmul(unit.filtered(matrix, np.array([strength])), coordinates, tb=True)
            miss -= xp.transpose(y)
            sums.append(xp.dots(miss, miss))
        return xp.download(xp.concatenate(sums, 0))[0].T.astype(np.float64) * y_norm**2
    size = max(_CACHED // (steps * matrix.shape[1]), 1) if xp.on_host else k
    for first in range(0, k, size):
        rows = slice(first, first + size)
        c, wanted = (each_step(xp, xp.take(a, rows, 0), steps) for a in (coordinates, y))
        weights = unit.filtered(c, a2[rows] / spectrum.top)
        miss = xp.matmul(weights, matrix, tb=True)
        miss -= wanted
        miss *= miss if turned.is_rows else weights
        sums.append(xp.download(xp.sum(miss, 1))[0])
    errors = np.concatenate(sums).reshape(k, steps).astype(np.float64) * y_norm**2
    return errors if turned.is_rows else errors + yy[:, None]
