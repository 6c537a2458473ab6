"""Lanes on a set of columns: what the methods minimize, and the duality gap that they go by."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from afsolvers_backends import Array, Backend

from ...samples.matrices import HOST, as_column, columns_to_host
from ..model.groups import Grouped, Groups, Separable
from ..model.penalty import retreat
from .hessians import Quadratic
from .samples import Point, Samples

_FLOAT32_RANGE = 1e30
_ROOT_STEPS = 4  # of a bounded group's prox, for steps as short as a gradient's


class Verdict(NamedTuple):
    """One number for each lane."""

    gaps: np.ndarray
    values: np.ndarray
    losses: np.ndarray

    def take(self, lanes: np.ndarray) -> "Verdict":
        return Verdict(self.gaps[lanes], self.values[lanes], self.losses[lanes])


@dataclass(frozen=True)
class Objective:
    """Rows are ordered by class and then by lane."""

    loss: Samples | Quadratic
    targets: np.ndarray
    """Of each row."""
    h: tuple[np.ndarray, ...]
    """The penalty's operands, on the host. Each has one row, or one for each of `targets`."""
    groups: Groups | None
    sizes: np.ndarray
    """For each row, of the terms that cancel in its loss."""

    @property
    def classes(self) -> int:
        return self.loss.response.classes

    @property
    def lanes(self) -> int:
        return len(self.targets) // self.classes

    def rows(self, lanes: np.ndarray) -> np.ndarray:
        return (np.arange(self.classes)[:, None] * self.lanes + lanes).ravel()

    def take(self, lanes: np.ndarray) -> "Objective":
        if len(lanes) == self.lanes:
            return self
        rows = self.rows(lanes)
        h = tuple(a if len(a) == 1 else a[rows] for a in self.h)
        return replace(self, targets=self.targets[rows], h=h, sizes=self.sizes[rows])

    def per_lane(self, values: np.ndarray) -> np.ndarray:
        """From a number for each row, the sums over the classes."""
        return values.reshape(self.classes, -1).sum(0, dtype=float)

    def per_row(self, values: np.ndarray) -> np.ndarray:
        return np.tile(values, self.classes)[:, None] if self.classes > 1 else values[:, None]

    def pooled(self, xp: Backend, a: Array, largest: bool = False) -> Array:
        """In each row, the sums or the largest values over its lane's classes."""
        if self.classes == 1:
            return a
        a = xp.reshape(a, (self.classes, self.lanes * a.shape[1]))
        a = xp.reshape(
            (xp.max if largest else xp.sum)(a, 0), (self.lanes, a.shape[1] // self.lanes)
        )
        return xp.take(a, np.arange(len(self.targets)) % self.lanes, 0)

    def penalty(self, xp: Backend, dtype: type) -> Separable:
        h = self.h
        if dtype is np.float32:  # the products of strengths and weights must stay in range
            l1, l2 = (np.minimum(h[i] * h[i + 2], _FLOAT32_RANGE) for i in (0, 1))
            h = np.ones((1, 1)), np.ones((1, 1)), l1, l2, *h[4:]
        with np.errstate(over="ignore"):
            h = tuple(xp.upload(a, dtype) for a in h)
        if self.groups is None:
            return Separable(xp, h)
        boxed = any((np.isfinite(bound) & (bound != 0)).any() for bound in self.h[4:])
        return Grouped(xp, h, self.groups, _ROOT_STEPS * boxed)

    def judge(
        self,
        penalty: Separable,
        b: Array,
        point: Point,
        face: tuple[Array, Array],
        error: Array,
        move: Array,
    ) -> Verdict:
        """The gap at the residual, once that has been moved by `move`, a column, so as to make its
        products on a `face` given subgradients. The others are within `error` of the gradient."""
        xp, family = penalty.xp, self.loss.response.family
        v, error = xp.fuse(_on_face)(*face, point.g, error)
        over = self.pooled(xp, xp.max(penalty.overshoot(b, v, error), 1), largest=True)
        sums = (xp.sum(a, 1) for a in (penalty.values(b), *penalty.worst_gaps(b, v, error, over)))
        found = columns_to_host(xp, *sums, point.loss, move * move, over)
        value, whole, scaled, loss, moves = found[:5].reshape(5, self.classes, -1).sum(1)
        doubt = 8 * np.finfo(b.dtype).eps * (np.abs(loss) + self.per_lane(self.sizes))
        most, distance = np.maximum(loss, 0) + doubt * (b.dtype == np.float64), np.sqrt(moves)
        with np.errstate(invalid="ignore", over="ignore"):
            whole += family.conjugate_gap(HOST, most, 1.0, distance)
            scaled += family.conjugate_gap(
                HOST, most, retreat(HOST, found[5, : len(loss)]), distance
            )
        gaps = np.maximum(np.fmin(np.fmin(whole, scaled), most + value), 0)
        return Verdict(gaps, loss + value, loss)

    def estimate(self, penalty: Separable, b: Array, point: Point) -> Verdict:
        """What the certificate will find, if the unpenalized features are about orthogonal."""
        xp = penalty.xp
        face, squares = xp.fuse(_misfit)(
            nearest := penalty.subgradient(b, point.g), point.g, *penalty.h
        )
        misfit = xp.sum(squares, 1)
        error, move = xp.fuse(_guessed)(misfit, self.pooled(xp, misfit), point.variance)
        return self.judge(penalty, b, point, (face, nearest), error, move)

    def metric(self, xp: Backend, variance: Array, dtype: type) -> Array:
        """For each row, a typical second derivative: one for classes that share their features."""
        (variance,) = columns_to_host(xp, variance)
        if self.groups and self.groups.classes > 1:
            variance = self.per_row(variance.reshape(self.classes, -1).max(0))
        return as_column(xp, np.where(variance > 1 / _FLOAT32_RANGE, variance, 1.0), dtype)


def unpenalized(xp: Backend, *h: Array) -> Array:
    """1 for the entries that can move at no cost, and else 0."""
    a1, a2, w1, w2, lower, upper = h
    cost = a1 * w1 + a2 * w2
    return xp.where(xp.where(lower < upper, cost, 1.0) > 0.0, 0.0 * w1, 1.0)


def _misfit(xp: Backend, nearest: Array, g: Array, *h: Array) -> tuple[Array, Array]:
    face = unpenalized(xp, *h)
    return face, face * (g - nearest) * (g - nearest)


def _guessed(xp: Backend, own: Array, pooled: Array, variance: Array) -> tuple[Array, Array]:
    return 1.5 * xp.sqrt(pooled) + 1e-30, xp.sqrt(own / xp.maximum(variance, 1e-30))


def _on_face(xp: Backend, face: Array, nearest: Array, g: Array, error: Array) -> tuple[Array, ...]:
    return xp.where(face > 0.0, nearest, g), xp.where(face > 0.0, 0.0 * g, error)
