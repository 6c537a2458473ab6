"""Weighted means and centred second moments, from one pass, in float64."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from afsolvers_backends import Array, Backend

from ..runtime.memory import device_budget, require_memory
from ..runtime.threads import interruptible, thread_count
from .local import LocalRows
from .rows import Rows

_PILOT_ROWS = 12
_SMALL = 1 << 15


@dataclass(frozen=True)
class Moments:
    """Statistics of X (p columns) and Y (k columns, perhaps none). `a + b` pools two sets of rows.

    A column that is constant on the rows of positive weight has moments of exactly zero.
    """

    weight: float
    """The sum of the weights."""
    x_mean: np.ndarray
    y_mean: np.ndarray
    xx: np.ndarray
    """The sum of w (x - x_mean)(x - x_mean)': p x p, or only its diagonal."""
    xy: np.ndarray
    """Likewise, p x k."""
    yy: np.ndarray
    """The diagonal for Y, of length k."""

    def __add__(self, other: "Moments") -> "Moments":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight = self.weight + other.weight
        share = other.weight / weight
        dx, dy = other.x_mean - self.x_mean, other.y_mean - self.y_mean
        pooled = Moments(
            weight,
            self.x_mean + share * dx,
            self.y_mean + share * dy,
            self.xx + other.xx,
            self.xy + other.xy,
            self.yy + other.yy,
        )
        return pooled.plus_outer(self.weight * share, dx, dy)

    def plus_outer(self, scale: float, dx: np.ndarray, dy: np.ndarray) -> "Moments":
        """These moments with `scale` times the products of `dx` and `dy` added."""
        left = scale * dx
        xx = left * dx if self.xx.ndim == 1 else left[:, None] * dx
        xy = left[:, None] * dy
        xx += self.xx
        xy += self.xy
        return Moments(self.weight, self.x_mean, self.y_mean, xx, xy, self.yy + scale * dy * dy)

    @property
    def squares(self) -> np.ndarray:
        """The diagonal of `xx`."""
        return self.xx if self.xx.ndim == 1 else self.xx.diagonal()


def require_moments_memory(p: int, k: int, diagonal: bool, noun: str) -> None:
    """Refuse moments that can't fit, counting the copies that their users make."""
    if not diagonal:
        require_memory(32.0 * p * p, f"The {p:,} x {p:,} Gram matrix", f"Use fewer {noun}s.")
    require_memory(32.0 * p * k, f"Fitting {p:,} x {k:,} coefficients", "Fit fewer targets.")


def moments(
    rows: Rows, *, diagonal: bool = False, noun: str = "column", names: Sequence[str] = ("X", "y")
) -> Moments:
    """The moments of rows that hold (X,) or (X, Y, weights or None).

    Raises `ValueError` on NaN or infinity, naming the `noun`, and `MemoryError` before any work if
    the result can't fit.
    """
    p, k = (*rows.widths, 0)[:2]
    require_moments_memory(p, k, diagonal, noun)
    with np.errstate(over="ignore", invalid="ignore"):
        result = rows.reduce(partial(_local_moments, diagonal=diagonal), Moments.__add__)
        finite = math.isfinite(result.squares.sum() + result.yy.sum())
    if not finite:
        rows.require_finite(names, noun)
    return result


def _shift(block: np.ndarray) -> np.ndarray | None:
    """A point near the mean, exact in constant columns; None if the origin is near enough."""
    spread = block - block[0]
    step = spread.sum(0) / len(block)
    centre = block[0] + step
    variance = np.einsum("ij,ij->j", spread, spread) / len(block) - step * step
    return None if (centre * centre <= 16 * variance).all() else centre[None]


def pilot_shifts(rows: LocalRows) -> list[np.ndarray | None]:
    """For X and Y, what to subtract so that sums of products don't cancel."""
    host = rows.on_host()
    weighted = len(rows.widths) == 3 and rows.widths[2]
    if rows.n * sum(rows.widths) <= _SMALL and not weighted:
        first = next(host.blocks(np.float64, 1))  # choosing better would cost more than the pass
        return [*first, None][:2]
    if weighted:
        only_weights = LocalRows(host.backend, host.arrays[2:], rows.n, (1,), rows.index)
        total = next(only_weights.blocks(np.float64, rows.n))[0].cumsum()
        quantiles = total[-1] * (np.arange(_PILOT_ROWS) + 0.5) / _PILOT_ROWS
        pilot = host.subset(total.searchsorted(quantiles))
    else:
        pilot = host.subset(slice(0, None, -(-rows.n // _PILOT_ROWS)))
    x, y = (*next(pilot.blocks(np.float64, pilot.n)), None)[:2]
    return [None if block is None else _shift(block) for block in (x, y)]


def centred(xp: Backend, block: Array, shift: Array, root: Array) -> Array:
    """A block less its shift, times the roots of its weights; either may be None."""
    if shift is not None:
        block = block - shift
    return block if root is None else block * root


def _products(xp: Backend, *arguments: Array) -> list[Array]:
    *blocks, x_shift, y_shift, targets, square = arguments
    x, y, w = (*blocks, None, None)[:3]
    root = None if w is None else xp.sqrt(w)

    def total(block: Array) -> Array:
        return xp.sum(block, 0) if root is None else xp.matmul(root, block, ta=True)

    x = centred(xp, x, x_shift, root)
    xp.evaluate(x)
    terms = [total(x), xp.matmul(x, x, ta=True) if square else xp.dots(x, x)]
    if y is not None:
        y = centred(xp, xp.take(y, targets, 1), y_shift, root)
        xp.evaluate(y)
        terms += [total(y), xp.matmul(x, y, ta=True), xp.dots(y, y)]
    return terms if root is None else [*terms, total(root)]


def _local_moments(rows: LocalRows, diagonal: bool) -> Moments:
    p, k, weighted = (*rows.widths, 0, 0)[:3]
    budget = 0 if rows.backend.on_host else device_budget(rows.backend)
    if budget and not diagonal and 4 * 8 * p * p > budget:
        rows, budget = rows.on_host(), 0
    x_shift, y_shift = pilot_shifts(rows)
    batch = max(budget // (8 * 8 * p), 1) if budget else max(k, 1)
    # A block must have enough rows to repay writing its p x p and p x k products.
    height = max(4 * k, 64) if diagonal else 4 * p
    elements = max(1 << 18, min(height * (p + k), 1 << 22), min(height, 512) * (p + k))
    elements = min(elements, 1 << (21 if diagonal else 23))
    if not diagonal and rows.n * p * (p + k) > 1e7:  # enough work for a block on every thread
        elements = min(elements, max(rows.n // thread_count(), p // 2) * sum(rows.widths))
    parts = []
    for start in range(0, max(k, 1), batch):
        targets = slice(start, start + batch)
        shift = None if y_shift is None else y_shift[:, targets]
        square = not diagonal and not start
        constants = x_shift, shift, targets, square
        run = partial(rows.sum, _products, *constants, dtype="f8", elements=elements)
        # Each of our threads has sums of its own. Where those are large, BLAS's threads share one.
        size = 16 * p * (square * p + k)
        huge = rows.backend.on_host and size > 1 << 24 and size * thread_count() > 1 << 28
        parts.append(interruptible(run) if huge else run())
    x_sum, xx = parts[0][0][0], parts[0][1][0] if diagonal else parts[0][1]
    weight = parts[0][-1].item() if weighted else float(rows.n)
    if k:
        joined = parts[0][2:]
        if len(parts) > 1:
            joined = [np.hstack([part[i] for part in parts]) for i in (2, 3, 4)]
        y_sum, xy, yy = joined[0][0], joined[1], joined[2][0]
    else:
        y_sum, xy, yy = np.empty(0), np.empty((p, 0)), np.empty(0)
    dx, dy = x_sum / (weight or 1), y_sum / (weight or 1)
    x_mean = dx if x_shift is None else x_shift[0] + dx
    y_mean = dy if y_shift is None else y_shift[0] + dy
    return Moments(weight, x_mean, y_mean, xx, xy, yy).plus_outer(-weight, dx, dy)
