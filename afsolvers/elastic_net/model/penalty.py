"""The penalty, and its formulas over backend operations.

Feature j of a lane with strengths a1 and a2 costs

    h(b) = l1 |b| + l2 b^2 / 2   for lower_j <= b <= upper_j,   l1 = a1 w1_j,   l2 = a2 w2_j.

The formulas are elementwise, for use inside `xp.fuse`. They end in the operands `*h`: a1 and a2 as
columns, then the four rows of `Penalty`. `host/compiled` has the same in scalar form.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from afsolvers_backends import Array, Backend

INF = float("inf")
DELICATE_L1 = 1e-7
"""An L1 penalty below this share of |x| |y| can't hide the rounding of a Gram matrix."""
DELICATE_L2 = 1e-9
"""Nor can an L2 penalty below this share of |x|^2. A feature with neither is called delicate."""
_INSIDE = 1 - 2.0**-50  # keeps a scaled product from passing its bound by rounding


@dataclass(frozen=True)
class Penalty:
    """Each feature's weights and bounds, as host vectors. Equal bounds fix a feature."""

    w1: np.ndarray
    w2: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @property
    def rows(self) -> tuple[np.ndarray, ...]:
        return self.w1, self.w2, self.lower, self.upper

    @cached_property
    def movable(self) -> np.ndarray:
        return self.lower < self.upper

    @cached_property
    def penalized(self) -> np.ndarray:
        """The indices of the movable features that have a penalty."""
        return (self.movable & (self.w1 > 0)).nonzero()[0]

    @cached_property
    def unpenalized(self) -> np.ndarray:
        """The indices of the movable features that have none."""
        return (self.movable & (self.w1 == 0)).nonzero()[0]

    @cached_property
    def origin(self) -> np.ndarray:
        """The feasible coefficients nearest to zero."""
        return np.minimum(np.maximum(self.lower, 0.0), self.upper)

    def of(self, features: np.ndarray) -> "Penalty":
        return Penalty(*(row[features] for row in self.rows))

    def fixing(self, features: np.ndarray) -> "Penalty":
        """With some features held at the origin."""
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[features] = upper[features] = self.origin[features]
        return Penalty(self.w1, self.w2, lower, upper)

    def rescaled(self, norms: np.ndarray, y_norm: float) -> "Penalty":
        """For columns divided by `norms` and targets by `y_norm`."""
        bounds = self.lower * (norms / y_norm), self.upper * (norms / y_norm)
        return Penalty(self.w1 / norms / y_norm, self.w2 / norms / norms, *bounds)


def clip(xp: Backend, a: Array, low: Array, high: Array) -> Array:
    return xp.minimum(xp.maximum(a, low), high)


def value(xp: Backend, b: Array, *h: Array) -> Array:
    a1, a2, w1, w2, _, _ = h
    return a1 * w1 * xp.abs(b) + 0.5 * a2 * w2 * b * b


def prox(xp: Backend, pull: Array, curvature: Array, *h: Array) -> Array:
    """The b that minimizes curvature b^2 / 2 - pull b + h(b)."""
    a1, a2, w1, w2, lower, upper = h
    l1 = a1 * w1
    return clip(xp, (pull - clip(xp, pull, -l1, l1)) / (curvature + a2 * w2), lower, upper)


def subgradient(xp: Backend, b: Array, g: Array, *h: Array) -> Array:
    """The subgradient of h at b that is nearest to g. At the optimum, that is g = x'r itself."""
    a1, a2, w1, w2, lower, upper = h
    l1 = a1 * w1
    slope, kink = a2 * w2 * b + l1 * xp.sign(b), xp.where(xp.abs(b) > 0.0, 0.0, l1)
    least = xp.where(b > lower, slope - kink, -INF)
    return clip(xp, g, least, xp.where(b < upper, slope + kink, INF))


def conjugate_gap(xp: Backend, b: Array, v: Array, *h: Array) -> Array:
    """h(b) + h*(v) - b v, with h* the conjugate, in a form in which nothing cancels."""
    a1, a2, w1, w2, lower, upper = h
    l1, l2 = a1 * w1, a2 * w2
    beyond = v - clip(xp, v, -l1, l1)
    best = clip(xp, xp.where(xp.abs(beyond) > 0.0, beyond / l2, 0.0), lower, upper)
    gap = (v - 0.5 * l2 * (best + b)) * (best - b) - l1 * (xp.abs(best) - xp.abs(b))
    return xp.where(xp.abs(best) < INF, gap, INF)


def dual_norm(xp: Backend, b: Array, least: Array, most: Array, *h: Array) -> Array:
    """How many times its L1 penalty pulls b, at worst, in a direction in which it can move."""
    a1, _, w1, _, lower, upper = h
    pull = xp.maximum(xp.where(b < upper, most, 0.0), xp.where(b > lower, -least, 0.0))
    return xp.where(a1 * w1 > 0.0, pull / (a1 * w1), 0.0)


def overshoot(xp: Backend, b: Array, v: Array, error: Array, *h: Array) -> tuple[Array]:
    """`dual_norm` of products within `error` of v. Those without error are subgradients already."""
    return (xp.where(error > 0.0, dual_norm(xp, b, v - error, v + error, *h), 0.0),)


def retreat(xp: Backend, over: Array) -> Array:
    """What scales a dual point with this overshoot back to where an L1 penalty holds it."""
    return _INSIDE / xp.maximum(over, 1.0)


def worst_gaps(
    xp: Backend, b: Array, v: Array, error: Array, over: Array, *h: Array
) -> tuple[Array, ...]:
    """`conjugate_gap` at the worse end of each product: as it is, and after the retreat."""

    def worse(low: Array, high: Array) -> Array:
        return xp.maximum(conjugate_gap(xp, b, low, *h), conjugate_gap(xp, b, high, *h))

    scale = retreat(xp, over)
    return worse(v - error, v + error), worse(scale * (v - error), scale * (v + error))


def where_delicate(xp: Backend, y_norm: Array, then: Array, otherwise: Array, *h: Array) -> Array:
    """Chooses by whether each movable feature is delicate, for columns of length 1."""
    a1, a2, w1, w2, lower, upper = h
    margin = xp.minimum(DELICATE_L1 * y_norm - a1 * w1, DELICATE_L2 - a2 * w2)
    return xp.where(xp.where(lower < upper, margin, -1.0) >= 0.0, then, otherwise)


def pulls(xp: Backend, g: Array, rising: Array, falling: Array) -> tuple[Array]:
    """How hard the gradient pulls each feature, in the directions open to it."""
    return (xp.maximum(g * rising, g * falling),)
