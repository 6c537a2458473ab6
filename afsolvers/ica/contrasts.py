"""FastICA's contrast functions G, with g = G' and g', written over backend operations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from afsolvers_backends import Array, Backend, Formula, get_backend

_ETA = 3.3476  # the decay of "exp1", from Koldovsky, Tichavsky and Oja (2006)


@dataclass(frozen=True)
class Contrast:
    """A measure of non-Gaussianity: how far E G(y) lies from its value for a normal y."""

    function: Formula
    """G(y)."""
    terms: Formula
    """g(y), and an h(y) for which g' = `slope[0]` + `slope[1]` h."""
    slope: tuple[float, float] = (0.0, 1.0)

    def value(self, xp: Backend, y: Array) -> Array:
        """G(y)."""
        return xp.fuse(self.function)(y)[0]

    def derivatives(self, xp: Backend, y: Array) -> tuple[Array, Array]:
        """g(y), and the sum of g'(y) over each column."""
        g, h = xp.fuse(self.terms)(y)
        return g, self.slope[0] * y.shape[0] + self.slope[1] * xp.sum(h, 0)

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


def _logcosh_value(xp: Backend, y: Array) -> tuple[Array]:
    size = xp.abs(y)
    return (size - xp.log(1 + xp.tanh(size)),)  # equal to log cosh y, but never overflows


def _logcosh(xp: Backend, y: Array) -> tuple[Array, Array]:
    g = xp.tanh(y)
    return g, g * g


def _gauss_value(xp: Backend, y: Array) -> tuple[Array]:
    return (-_decay(xp, y * y * 0.5),)


def _gauss(xp: Backend, y: Array) -> tuple[Array, Array]:
    square = y * y
    bell = _decay(xp, square * 0.5)
    return y * bell, (1 - square) * bell


def _kurtosis_value(xp: Backend, y: Array) -> tuple[Array]:
    square = y * y
    return (square * square * 0.25,)


def _kurtosis(xp: Backend, y: Array) -> tuple[Array, Array]:
    square = y * y
    return square * y, square


def _skewness_value(xp: Backend, y: Array) -> tuple[Array]:
    return (y * y * y / 3,)


def _skewness(xp: Backend, y: Array) -> tuple[Array, Array]:
    return y * y, y + y


def _rati_value(xp: Backend, y: Array) -> tuple[Array]:
    return (0.5 * xp.log(1 + y * y),)


def _rati(xp: Backend, y: Array) -> tuple[Array, Array]:
    ratio = 1 / (1 + y * y)
    return y * ratio, ratio * (2 * ratio - 1)


def _exp1_value(xp: Backend, y: Array) -> tuple[Array]:
    size = _ETA * xp.abs(y)
    return ((1 + size) * _decay(xp, size) / -(_ETA**2),)


def _exp1(xp: Backend, y: Array) -> tuple[Array, Array]:
    size = _ETA * xp.abs(y)
    peak = _decay(xp, size)
    return y * peak, (1 - size) * peak


def _decay(xp: Backend, x: Array) -> Array:
    """exp(-x), kept above the subnormal numbers that would slow a matrix product down."""
    return xp.exp(-xp.minimum(x, 50.0))


CONTRASTS = {
    "logcosh": Contrast(_logcosh_value, _logcosh, slope=(1.0, -1.0)),
    "gauss": Contrast(_gauss_value, _gauss),
    "kurtosis": Contrast(_kurtosis_value, _kurtosis, slope=(0.0, 3.0)),
    "skewness": Contrast(_skewness_value, _skewness),
    "rati": Contrast(_rati_value, _rati),
    "exp1": Contrast(_exp1_value, _exp1),
}
