"""The penalty of many lanes on one device, with or without groups.

A group costs l1 |b| + l2 |b|^2 / 2, where |b| is its Euclidean norm and all its entries have the
same l1 and l2. The operands `h` are those of `penalty.py`.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from afsolvers_backends import Array, Backend

from . import penalty
from .penalty import INF, clip

_TINY = 1e-30
_FEW_COLUMNS, _DEVICE_COLUMNS = 128, 1024  # for which one product beats gathering each size


@dataclass(frozen=True)
class Groups:
    """Which entries of a matrix of coefficients share a norm."""

    labels: np.ndarray | None
    """For each column, or None if each stands alone."""
    classes: int
    """Of a lane, if they share their features; else 1."""
    _together: dict[tuple[Backend, np.dtype], Array] = field(default_factory=dict, init=False)

    @cached_property
    def _by_size(self) -> tuple[list[tuple[np.ndarray, int]], np.ndarray]:
        """The columns of all groups of each size, group by group; and each column's group there."""
        assert self.labels is not None
        _, group, sizes = np.unique(self.labels, return_inverse=True, return_counts=True)
        order, ranks = np.lexsort((group, sizes[group])), np.argsort(sizes, kind="stable")
        parts = [(order[sizes[group[order]] == size], int(size)) for size in np.unique(sizes)]
        return parts, np.argsort(ranks)[group]

    def sums(self, xp: Backend, a: Array) -> Array:
        """For each entry, the sum over its group."""
        rows, width = a.shape[0] // self.classes, a.shape[1]
        if self.classes > 1:
            a = xp.reshape(xp.sum(xp.reshape(a, (self.classes, rows * width)), 0), (rows, width))
        if self.labels is not None and width <= (_FEW_COLUMNS if xp.on_host else _DEVICE_COLUMNS):
            if (key := (xp, a.dtype)) not in self._together:
                self._together[key] = xp.upload(np.equal.outer(self.labels, self.labels), a.dtype)
            a = xp.matmul(a, self._together[key])
        elif self.labels is not None:
            parts, places = self._by_size
            sums = []
            for columns, size in parts:
                count = len(columns) // size
                members = xp.reshape(xp.take(a, columns, 1), (rows * count, size))
                sums.append(xp.reshape(xp.sum(members, 1), (rows, count)))
            a = xp.take(xp.concatenate(sums, 1), places, 1)
        return (
            a if 1 in (self.classes, rows) else xp.take(a, np.arange(rows * self.classes) % rows, 0)
        )

    def norms(self, xp: Backend, a: Array) -> Array:
        return xp.sqrt(self.sums(xp, a * a))


def root_sizes(labels: np.ndarray | None) -> np.ndarray | float:
    """What each feature's L1 weight is multiplied by: the root of its group's size."""
    return 1.0 if labels is None else np.sqrt(np.bincount(labels))[labels]


def _value(xp: Backend, b: Array, *h: Array) -> tuple[Array]:
    return (penalty.value(xp, b, *h),)


def _prox(xp: Backend, pull: Array, curvature: Array, *h: Array) -> tuple[Array]:
    return (penalty.prox(xp, pull, curvature, *h),)


def _subgradient(xp: Backend, b: Array, g: Array, *h: Array) -> tuple[Array]:
    return (penalty.subgradient(xp, b, g, *h),)


@dataclass(frozen=True)
class Separable:
    """Every entry for itself. Each method gives a matrix that broadcasts to the coefficients'."""

    xp: Backend
    h: tuple[Array, ...]

    def magnitudes(self, b: Array) -> Array:
        """What the L1 term weighs."""
        return self.xp.abs(b)

    def values(self, b: Array) -> Array:
        return self.xp.fuse(_value)(b, *self.h)[0]

    def prox(self, pull: Array, curvature: Array) -> Array:
        return self.xp.fuse(_prox)(pull, curvature, *self.h)[0]

    def subgradient(self, b: Array, g: Array) -> Array:
        return self.xp.fuse(_subgradient)(b, g, *self.h)[0]

    def overshoot(self, b: Array, v: Array, error: Array) -> Array:
        return self.xp.fuse(penalty.overshoot)(b, v, error, *self.h)[0]

    def worst_gaps(self, b: Array, v: Array, error: Array, over: Array) -> tuple[Array, ...]:
        return self.xp.fuse(penalty.worst_gaps)(b, v, error, over, *self.h)


def _group_value(xp: Backend, b: Array, norm: Array, *h: Array) -> tuple[Array]:
    a1, a2, w1, w2, _, _ = h
    return ((a1 * w1 * (b / xp.maximum(norm, _TINY)) + 0.5 * a2 * w2 * b) * b,)


def _slope(xp: Backend, b: Array, norm: Array, *h: Array) -> Array:
    a1, a2, w1, w2, _, _ = h
    return a1 * w1 * (b / xp.maximum(norm, _TINY)) + a2 * w2 * b


def _split(xp: Backend, b: Array, norm: Array, v: Array, *h: Array) -> tuple[Array, Array]:
    """The subgradient nearest to v, outside zero groups; and v less what the bounds take of it."""
    slope, (lower, upper) = _slope(xp, b, norm, *h), h[4:]
    taken = clip(
        xp, v - slope, xp.where(b > lower, 0.0 * b, -INF), xp.where(b < upper, 0.0 * b, INF)
    )
    return slope + taken, v - taken


def _inward(xp: Backend, pull: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
    """The part of a pull that can move a coefficient from zero, and its square."""
    pull = xp.where(xp.where(pull > 0.0, upper, -lower) > 0.0, pull, 0.0)
    return pull, pull * pull


def _length(xp: Backend, squares: Array, curvature: Array, *h: Array) -> tuple[Array]:
    a1, a2, w1, w2, _, _ = h
    return (xp.maximum(xp.sqrt(squares) - a1 * w1, 0.0) / (curvature + a2 * w2),)


def _at_length(
    xp: Backend, pull: Array, length: Array, curvature: Array, *h: Array
) -> tuple[Array, ...]:
    """b if its norm were `length`, and its squares times d log b / d log length."""
    a1, a2, w1, w2, lower, upper = h
    total = xp.maximum((curvature + a2 * w2) * length + a1 * w1, _TINY)
    free = pull * (length / total)
    b = clip(xp, free, lower, upper)
    return b, xp.where(xp.abs(b - free) > 0.0, 0.0, b * b * (a1 * w1 / total))


def _nearer(xp: Backend, *operands: Array) -> tuple[Array, ...]:
    """Newton's step on length / |b| = 1, which is linear if no bound holds, or all do. If that
    leaves the bracket, its geometric middle."""
    length, low, high, squares, yielding = operands
    excess = length - xp.sqrt(squares)
    low, high = xp.where(excess < 0.0, length, low), xp.where(excess > 0.0, length, high)
    step = length - excess / xp.maximum(1.0 - yielding / xp.maximum(squares, _TINY), _TINY)
    middle = xp.sqrt(xp.maximum(low, 1e-4 * high)) * xp.sqrt(high)
    margin = xp.minimum(step - 0.999999 * low, 1.000001 * high - step)
    return xp.where(margin >= 0.0, step, middle), low, high


def _shrunk(xp: Backend, pull: Array, squares: Array, curvature: Array, *h: Array) -> tuple[Array]:
    (length,) = _length(xp, squares, curvature, *h)
    return (pull * (length / xp.maximum(xp.sqrt(squares), _TINY)),)


def _group_gaps(xp: Backend, *operands: Array) -> tuple[Array, ...]:
    """v = p + q, with p in the ball of the L1 term. Any such split bounds the conjugate."""
    b, norm, whole_v, v, v_norm, error, worst, over, *h = operands
    l1, l2 = h[0] * h[2], h[1] * h[3]
    value, scale = l1 * (b / xp.maximum(norm, _TINY)) * b, penalty.retreat(xp, over)
    p = v * xp.minimum(l1 / xp.maximum(v_norm, _TINY), 1.0)
    miss = xp.abs(v - p - l2 * b) + error
    inside = value + 0.5 * l2 * b * b
    slack = xp.abs(b) * error - b * v
    whole = xp.where(worst > 1.0, value - b * p + 0.5 * miss * miss / l2, inside + slack)
    # For features without an L1 term. A bound that holds one also takes its error.
    plain = xp.abs(scale * v - l2 * b) + xp.maximum(error - scale * xp.abs(whole_v - v), 0.0)
    plain = xp.where(xp.minimum(plain, h[5] - h[4]) > 0.0, 0.5 * plain * plain / l2, 0.0)
    exact = xp.where(error > 0.0, xp.where(l1 > 0.0, whole, plain), 0.0 * b)
    return exact, xp.where(l1 > 0.0, inside + scale * slack, plain)


@dataclass(frozen=True)
class Grouped(Separable):
    """Entries share their group's value and gap among them."""

    groups: Groups
    root_steps: int
    """How long the prox searches for a group's norm: 0 if every bound is zero or infinite."""

    def magnitudes(self, b: Array) -> Array:
        return self.groups.norms(self.xp, b)

    def values(self, b: Array) -> Array:
        return self.xp.fuse(_group_value)(b, self.magnitudes(b), *self.h)[0]

    def prox(self, pull: Array, curvature: Array) -> Array:
        """`curvature` must be the same throughout a group."""
        xp, h, sums = self.xp, self.h, self.groups.sums
        inward, squares = xp.fuse(_inward)(pull, *h[4:])
        if not self.root_steps:
            return xp.fuse(_shrunk)(inward, sums(xp, squares), curvature, *h)[0]
        (length,) = xp.fuse(_length)(sums(xp, squares), curvature, *h)
        low = self.magnitudes(clip(xp, 0.0 * pull, *h[4:]))
        high = self.magnitudes(clip(xp, pull / (curvature + h[1] * h[3]), *h[4:]))
        length = xp.maximum(xp.minimum(length, high), low)
        for _ in range(self.root_steps):
            b, yielding = xp.fuse(_at_length)(pull, length, curvature, *h)
            length, low, high = xp.fuse(_nearer)(
                length, low, high, sums(xp, b * b), sums(xp, yielding)
            )
        return xp.fuse(_at_length)(pull, length, curvature, *h)[0]

    def subgradient(self, b: Array, g: Array) -> Array:
        return self.xp.fuse(_split)(b, self.magnitudes(b), g, *self.h)[0]

    def _worst(self, b: Array, v: Array, error: Array) -> tuple[Array, Array, Array]:
        """The norms of b, v less the bounds' part, and how many times its L1 term that can be."""
        xp, norm, l1 = self.xp, self.magnitudes(b), self.h[0] * self.h[2]
        v = xp.fuse(_split)(b, norm, v, *self.h)[1]
        error = xp.where(self.h[4] < self.h[5], error, 0.0)
        return norm, v, xp.fuse(_ratio)(self.magnitudes(xp.abs(v) + error), l1)[0]

    def overshoot(self, b: Array, v: Array, error: Array) -> Array:
        return self._worst(b, v, error)[2]

    def worst_gaps(self, b: Array, v: Array, error: Array, over: Array) -> tuple[Array, ...]:
        whole, (norm, v, worst) = v, self._worst(b, v, error)
        return self.xp.fuse(_group_gaps)(
            b, norm, whole, v, self.magnitudes(v), error, worst, over, *self.h
        )


def _ratio(xp: Backend, a: Array, l1: Array) -> tuple[Array]:
    return (xp.where(l1 > 0.0, a / l1, 0.0),)
