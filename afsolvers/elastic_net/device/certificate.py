"""The duality gap, an upper bound on how far an objective is above its optimum.

At a dual point u, the gap is |r - u|^2 / 2 + sum_j h_j(b_j) + h_j*(x_j'u) - b_j x_j'u. Here u is a
multiple of the residual: the better of 1, which suits an L2 penalty, and the largest that keeps an
L1 penalty's conjugate at zero. Each x_j'r is known only to within its rounding error, and counts
as the worse end of that interval.

A delicate feature would then never pass. So u is first moved, within the span of the delicate
columns, until each of their products is exactly a subgradient. Their least eigenvalue bounds the
length of that move, which every other product takes as further error.

Where the whole Gram matrix is known to be well conditioned, strong convexity gives a second bound:
the squared distance of each x_j'r from a subgradient, over twice the curvature. Unlike the gap of
a lasso, it falls as fast as the objective does.
"""

from dataclasses import dataclass, replace

import numpy as np

from afsolvers_backends import Array, Backend

from ...samples.matrices import as_column, as_row, moved
from ..model import penalty
from ..model.family import GAUSSIAN
from ..model.gram import Gram, UnitGram
from ..model.lanes import Lanes

_FLOAT32_RANGE = 1e30


def _in_range(a: np.ndarray, dtype: type) -> np.ndarray:
    return a if dtype is np.float64 else a.clip(-_FLOAT32_RANGE, _FLOAT32_RANGE)


@dataclass(frozen=True)
class Block:
    """Lanes as rows on one device, with columns of length 1 and targets of at most that."""

    gram: UnitGram
    xy: Array
    yy: Array
    a1: Array
    a2: Array
    rows: tuple[Array, ...]
    """Of the scaled penalty."""
    rounding: float
    curvature: float
    tops: tuple[float, float]
    """The largest L1 and L2 weights, which `rows` leave to the strengths."""
    convexity: float = 0.0
    """A lower bound on the least eigenvalue of all of `gram`, or 0."""

    @classmethod
    def of(cls, gram: Gram, lanes: Lanes, y_norm: float, xp: Backend, dtype: type) -> "Block":
        """Every step of `lanes`, with the targets divided by `y_norm`."""
        scaled, steps = gram.penalty.rescaled(gram.norms, y_norm), lanes.a1.shape[1]
        top1, top2 = scaled.w1.max() or 1.0, scaled.w2.max() or 1.0
        columns = lanes.yy.repeat(steps) / y_norm**2, lanes.a1 * top1, lanes.a2 * top2
        rows = scaled.w1 / top1, scaled.w2 / top2, scaled.lower, scaled.upper
        yy, a1, a2 = (as_column(xp, _in_range(a, dtype), dtype) for a in columns)
        xy = moved(gram.xp, xp, lanes.xy / as_row(gram.xp, gram.norms * y_norm), dtype)
        return cls(
            gram.unit(xp, dtype),
            each_step(xp, xy, steps),
            yy,
            a1,
            a2,
            tuple(as_row(xp, _in_range(a, dtype), dtype) for a in rows),
            float(gram.rounding),
            float(gram.curvature),
            (top1, top2),
        )

    def at(self, lanes: Lanes) -> "Block":
        """With the strengths of other steps of the same targets."""
        dtype, strengths = self.xy.dtype.type, (lanes.a1 * self.tops[0], lanes.a2 * self.tops[1])
        a1, a2 = (as_column(self.xp, _in_range(a, dtype), dtype) for a in strengths)
        return replace(self, a1=a1, a2=a2)

    @property
    def xp(self) -> Backend:
        return self.gram.xp

    @property
    def h(self) -> tuple[Array, ...]:
        """The operands of the penalty's formulas."""
        return self.a1, self.a2, *self.rows

    def gradient(self, b: Array) -> Array:
        """X'r."""
        g = self.xy - self.gram.times(b)
        self.xp.evaluate(g)
        return g

    def take(self, lanes: np.ndarray) -> "Block":
        if len(lanes) == self.xy.shape[0]:
            return self
        names = "xy", "yy", "a1", "a2"
        return replace(
            self, **{name: self.xp.take(getattr(self, name), lanes, 0) for name in names}
        )


def each_step(xp: Backend, a: Array, steps: int) -> Array:
    """Each row of `a`, repeated."""
    xp.evaluate(a)
    return a if steps == 1 else xp.take(a, np.arange(a.shape[0]).repeat(steps), 0)


def _terms(xp: Backend, b: Array, g: Array, xy: Array, *h: Array) -> tuple[Array, ...]:
    unrest = xp.abs(g - penalty.subgradient(xp, b, g, *h))
    return xp.abs(b), b * (xy + g), penalty.value(xp, b, *h), unrest


def _length_and_product(xp: Backend, a: Array, b: Array) -> tuple[Array, Array]:
    return xp.abs(a), a * b


def _totals(xp: Backend, *columns: Array) -> tuple[Array, ...]:
    yy, length, explained, value, unrest, rounding = columns
    size = xp.sqrt(yy) + length
    loss, doubt = 0.5 * (yy - explained), rounding * size * size
    most, least = xp.maximum(loss + doubt, 0.0), xp.maximum(loss - doubt, 0.0)
    return rounding * size, most, most + value, least + value, unrest / xp.maximum(size, 1e-30)


def _misfit(xp: Backend, b: Array, g: Array, noise: Array, yy: Array, *h: Array) -> tuple[Array]:
    off = xp.abs(g - penalty.subgradient(xp, b, g, *h)) + noise
    return (penalty.where_delicate(xp, xp.sqrt(yy), off * off, 0.0, *h),)


def _height(xp: Backend, b: Array, g: Array, noise: Array, least: Array, *h: Array) -> tuple[Array]:
    off = xp.abs(g - penalty.subgradient(xp, b, g, *h)) + noise
    return (0.5 * off * off / (least + h[1] * h[3]),)


def _moved(
    xp: Backend, b: Array, g: Array, error: Array, yy: Array, *h: Array
) -> tuple[Array, ...]:
    exact, y_norm = penalty.subgradient(xp, b, g, *h), xp.sqrt(yy)
    pull = penalty.where_delicate(xp, y_norm, exact, g, *h)
    return pull, penalty.where_delicate(xp, y_norm, 0.0 * g, error, *h)


def _gap(xp: Backend, *columns: Array) -> tuple[Array]:
    whole, scaled, over, loss, distance, objective = columns
    whole = whole + GAUSSIAN.conjugate_gap(xp, loss, 1.0, distance)
    scaled = scaled + GAUSSIAN.conjugate_gap(xp, loss, penalty.retreat(xp, over), distance)
    best = xp.where(whole < objective, whole, objective)  # no objective is negative; NaN loses
    return (xp.maximum(xp.where(scaled < best, scaled, best), 0.0),)


def duality_gap(
    xp: Backend, b: Array, v: Array, error: Array, lane: tuple[Array, Array, Array], *h: Array
) -> Array:
    """The gap for a dual point whose products are within `error` of `v`.

    `lane` has upper bounds on the loss, the point's distance from the residual, and the objective.
    """
    (over,) = xp.row_totals(penalty.overshoot, 1)(b, v, error, *h)
    sums = xp.row_totals(penalty.worst_gaps)(b, v, error, over, *h)
    return xp.fuse(_gap)(*sums, over, *lane)[0]


def certify(block: Block, b: Array, g: Array, near: Array = None) -> list[Array]:
    """Each lane's gap, a lower bound on its objective, and its unrest, given g = X'r.

    The unrest is the largest failure of the optimality conditions, over the size of what g was
    computed from. The dual point comes from the residual at `near`, if that is given.
    """
    xp, h = block.xp, block.h
    sums = xp.row_totals(_terms, 1)(b, g, block.xy, *h)
    error, loss, most, least, unrest = xp.fuse(_totals)(block.yy, *sums, block.rounding)
    distance = 0.0 * loss
    if block.convexity:  # `most`, the objective, serves below only as a bound on the gap
        (height,) = xp.row_totals(_height)(b, g, error, 0.0 * loss + block.convexity, *h)
        most = xp.where(height < most, height, most)
    if near is not None:
        pushed = block.gram.times(step := b - near)
        length, square = xp.row_totals(_length_and_product)(step, pushed)
        distance = xp.sqrt(xp.abs(square) + block.rounding * length * length)
        g, error = g + pushed, error + block.rounding * length
    if block.curvature:
        (misfit,) = xp.row_totals(_misfit)(b, g, error, block.yy, *h)
        shift = xp.sqrt(misfit / block.curvature)
        distance = distance + shift
        g, error = xp.fuse(_moved)(b, g, error + shift, block.yy, *h)
    return [duality_gap(xp, b, g, error, (loss, distance, most), *h), least, unrest]
