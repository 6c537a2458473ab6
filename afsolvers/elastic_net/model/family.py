"""The losses, as functions of the linear predictor, over backend operations.

Each is half a deviance with the canonical link, so that minus its gradient is y - mean.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from afsolvers_backends import Array, Backend

CERTAIN = 1000.0
"""A predictor whose exponential leaves float64's range, so that a mean is exactly 0 or 1."""


def _x_log_x(xp: Backend, x: Array) -> Array:
    return x * xp.log(xp.maximum(x, 1e-300))


@dataclass(frozen=True)
class Family:
    """Blocks have a row for each lane and a column for each sample.

    Lanes of several `classes` have as many rows: all of the first class's, then the second's.
    """

    name: ClassVar[str]
    curvature: ClassVar[float]
    """A bound on the second derivative."""
    limits: ClassVar[tuple[float, float]]
    """Of y."""
    coupled: ClassVar[bool] = False
    """Whether a class's mean depends on the others' predictors."""

    def mean(self, xp: Backend, predictor: Array, classes: int) -> Array:
        raise NotImplementedError

    def terms(self, xp: Backend, y: Array, predictor: Array, classes: int) -> tuple[Array, ...]:
        """The loss plus `saturated`, minus its first derivative, and its second."""
        raise NotImplementedError

    def saturated(self, xp: Backend, y: Array) -> Array:
        """The first of the `terms`, for a perfect fit."""
        raise NotImplementedError

    def link(self, mean: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def conjugate_gap(self, xp: Backend, loss: Array, scale: Array, distance: Array) -> Array:
        """A bound on f(z) + f*(-u) + z.u, for u `scale` times a point that lies within `distance`
        of the pull at z, as the inverse second derivative measures it. One number a lane.

        That gap is a Kullback-Leibler divergence, which is convex and at most the chi-square.
        """
        return (1.0 - scale) * loss + scale * distance * distance


class Gaussian(Family):
    """Half the squared error. It alone can be minimized from a Gram matrix."""

    name, curvature, limits = "gaussian", 1.0, (-np.inf, np.inf)

    def mean(self, xp: Backend, predictor: Array, classes: int) -> Array:
        return predictor

    def terms(self, xp: Backend, y: Array, predictor: Array, classes: int) -> tuple[Array, ...]:
        return xp.fuse(_gaussian)(y, predictor)

    def saturated(self, xp: Backend, y: Array) -> Array:
        return 0.0 * y

    def link(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def conjugate_gap(self, xp: Backend, loss: Array, scale: Array, distance: Array) -> Array:
        apart = (1.0 - scale) * xp.sqrt(2.0 * loss) + scale * distance
        return 0.5 * apart * apart

    def loss(self, xp: Backend, y: Array, predictor: Array, w: Array) -> Array:
        """The weighted sum of each column, for blocks that have a row for each sample."""
        residual = y - predictor
        xp.evaluate(residual)
        return 0.5 * xp.dots(residual, residual if w is None else residual * w)

    def pull(self, xp: Backend, y: Array, predictor: Array, w: Array) -> Array:
        """Minus the gradient of `loss`."""
        return y - predictor if w is None else (y - predictor) * w


def _gaussian(xp: Backend, y: Array, predictor: Array) -> tuple[Array, ...]:
    pull = y - predictor
    return 0.5 * pull * pull, pull, 0.0 * pull + 1.0


class Binomial(Family):
    """The logistic loss, of labels or of shares."""

    name, curvature, limits = "binomial", 0.25, (0.0, 1.0)

    def mean(self, xp: Backend, predictor: Array, classes: int) -> Array:
        return xp.fuse(_sigmoid)(predictor)[0]

    def terms(self, xp: Backend, y: Array, predictor: Array, classes: int) -> tuple[Array, ...]:
        return xp.fuse(_binomial)(y, predictor)

    def saturated(self, xp: Backend, y: Array) -> Array:
        return -_x_log_x(xp, y) - _x_log_x(xp, 1.0 - y)

    def link(self, mean: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.clip(np.log(mean) - np.log(np.maximum(1 - mean, 0)), -CERTAIN, CERTAIN)


def _sigmoid(xp: Backend, predictor: Array) -> tuple[Array]:
    return (1.0 / (1.0 + xp.exp(-predictor)),)


def _binomial(xp: Backend, y: Array, predictor: Array) -> tuple[Array, ...]:
    """In terms of the less likely outcome, whose probability keeps its digits."""
    side = xp.sign(predictor)
    odds = xp.exp(-(side * predictor))
    total, miss = 1.0 + odds, (y - 0.5) - 0.5 * side
    unlikely = odds / total
    return xp.log(total) - predictor * miss, miss + side * unlikely, unlikely / total


class Poisson(Family):
    """For counts and rates."""

    name, curvature, limits = "poisson", np.inf, (0.0, np.inf)

    def mean(self, xp: Backend, predictor: Array, classes: int) -> Array:
        return xp.exp(predictor)

    def terms(self, xp: Backend, y: Array, predictor: Array, classes: int) -> tuple[Array, ...]:
        return xp.fuse(_poisson)(y, predictor)

    def saturated(self, xp: Backend, y: Array) -> Array:
        return y - _x_log_x(xp, y)

    def link(self, mean: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.maximum(np.log(mean), -CERTAIN)


def _poisson(xp: Backend, y: Array, predictor: Array) -> tuple[Array, ...]:
    # The cap keeps a row without weight, wherever it lies, from turning the sums into NaN.
    mean = xp.exp(xp.minimum(predictor, 300.0))
    return mean - y * predictor, y - mean, mean


class Multinomial(Poisson):
    """The symmetric form, with a predictor for every class."""

    name, curvature, limits, coupled = "multinomial", 0.5, (0.0, 1.0), True

    def _lowered(self, xp: Backend, predictor: Array, classes: int) -> tuple[Array, ...]:
        """With a row for each class: the predictors less their largest, and their exponentials."""
        z = xp.reshape(predictor, (classes, predictor.shape[0] // classes * predictor.shape[1]))
        return xp.fuse(_lowered)(z, xp.max(z, 0))

    def mean(self, xp: Backend, predictor: Array, classes: int) -> Array:
        _, odds = self._lowered(xp, predictor, classes)
        return xp.reshape(odds / xp.sum(odds, 0), predictor.shape)

    def terms(self, xp: Backend, y: Array, predictor: Array, classes: int) -> tuple[Array, ...]:
        z, odds = self._lowered(xp, predictor, classes)
        top, lesser = xp.fuse(_apart)(z, odds)
        sums = xp.sum(top, 0), xp.sum(lesser, 0)
        found = xp.fuse(_multinomial)(xp.reshape(y, z.shape), z, odds, top, *sums)
        return tuple(xp.reshape(a, predictor.shape) for a in found)

    def saturated(self, xp: Backend, y: Array) -> Array:
        return -_x_log_x(xp, y)


def _lowered(xp: Backend, z: Array, top: Array) -> tuple[Array, Array]:
    z = z - top
    return z, xp.exp(z)


def _apart(xp: Backend, z: Array, odds: Array) -> tuple[Array, Array]:
    top = xp.sign(z) + 1.0
    return top, odds - top


def _multinomial(xp: Backend, *operands: Array) -> tuple[Array, ...]:
    """What the likeliest class lacks of 1 comes from the others, so that it keeps its digits."""
    y, z, odds, top, tops, lesser = operands
    total = tops + lesser
    mean, rest = odds / total, ((tops - odds) + lesser) / total
    return y * (xp.log(total) - z), (y - top) + (top * rest + (top - 1.0) * mean), mean * rest


GAUSSIAN = Gaussian()
FAMILIES = {each.name: each for each in (GAUSSIAN, Binomial(), Multinomial(), Poisson())}
