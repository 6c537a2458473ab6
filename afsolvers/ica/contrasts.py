"""FastICA's contrast functions G, with g = G' and g', written over backend operations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from afsolvers_backends import Array, Backend, get_backend

_ETA = 3.3476  # the decay of "exp1", from Koldovsky, Tichavsky and Oja (2006)


@dataclass(frozen=True)
class Contrast:
    """A measure of non-Gaussianity: how far E G(y) lies from its value for a normal y."""

    value: Callable[[Backend, Array], Array]
    """G(y)."""
    derivatives: Callable[[Backend, Array], tuple[Array, Array]]
    """g(y), and the sum of g'(y) over each column."""

    @cached_property
    def normal_value(self) -> float:
        """E G(y) for a standard normal y."""
        y, weights = _normal_quadrature()
        return float(weights @ self.value(get_backend("numpy"), y)[:, 0])

    @cached_property
    def normal_spread(self) -> float:
        """The deviation of g(y) about its regression line on a standard normal y: g's scale."""
        y, weights = _normal_quadrature()
        g = self.derivatives(get_backend("numpy"), y)[0][:, 0]
        return float(np.sqrt(weights @ g**2 - (weights @ g) ** 2 - (weights @ (g * y[:, 0])) ** 2))


def _normal_quadrature() -> tuple[np.ndarray, np.ndarray]:
    y = np.linspace(-10, 10, 4001)
    density = np.exp(-y * y / 2)
    return y[:, None], density / density.sum()


def _logcosh_value(xp: Backend, y: Array) -> Array:
    size = xp.abs(y)
    return size - xp.log(1 + xp.tanh(size))  # equal to log cosh y, but never overflows


def _logcosh(xp: Backend, y: Array) -> tuple[Array, Array]:
    g = xp.tanh(y)
    xp.evaluate(g)
    return g, y.shape[0] - xp.sum(g * g, 0)


def _gauss_value(xp: Backend, y: Array) -> Array:
    return -_decay(xp, y * y * 0.5)


def _gauss(xp: Backend, y: Array) -> tuple[Array, Array]:
    square = y * y
    bell = _decay(xp, square * 0.5)
    return y * bell, xp.sum((1 - square) * bell, 0)


def _kurtosis_value(xp: Backend, y: Array) -> Array:
    square = y * y
    return square * square * 0.25


def _kurtosis(xp: Backend, y: Array) -> tuple[Array, Array]:
    square = y * y
    return square * y, 3 * xp.sum(square, 0)


def _skewness_value(xp: Backend, y: Array) -> Array:
    return y * y * y / 3


def _skewness(xp: Backend, y: Array) -> tuple[Array, Array]:
    return y * y, 2 * xp.sum(y, 0)


def _rati_value(xp: Backend, y: Array) -> Array:
    return 0.5 * xp.log(1 + y * y)


def _rati(xp: Backend, y: Array) -> tuple[Array, Array]:
    ratio = 1 / (1 + y * y)
    return y * ratio, xp.sum(ratio * (2 * ratio - 1), 0)


def _exp1_value(xp: Backend, y: Array) -> Array:
    size = _ETA * xp.abs(y)
    return (1 + size) * _decay(xp, size) / -(_ETA**2)


def _exp1(xp: Backend, y: Array) -> tuple[Array, Array]:
    size = _ETA * xp.abs(y)
    peak = _decay(xp, size)
    return y * peak, xp.sum((1 - size) * peak, 0)


def _decay(xp: Backend, x: Array) -> Array:
    """exp(-x), kept above the subnormal numbers that would slow a matrix product down."""
    result = xp.exp(-xp.minimum(x, 50.0))
    xp.evaluate(result)
    return result


CONTRASTS = {
    "logcosh": Contrast(_logcosh_value, _logcosh),
    "gauss": Contrast(_gauss_value, _gauss),
    "kurtosis": Contrast(_kurtosis_value, _kurtosis),
    "skewness": Contrast(_skewness_value, _skewness),
    "rati": Contrast(_rati_value, _rati),
    "exp1": Contrast(_exp1_value, _exp1),
}
