"""Weighted means and centred second moments, from one pass, in float64."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from afsolvers_backends import Array, Backend

from ..runtime.memory import device_budget, require_memory
from ..runtime.threads import interruptible, thread_count
from . import narrow
from .local import LocalRows
from .matrices import EPS, HOST, diagonal_of, moved, product
from .rows import Rows

_PILOT_ROWS = 12
_SMALL, _NARROW = 3 << 17, 32
_ONE_PRODUCT = 128  # columns of X and Y up to which their joint product beats three separate ones
_NEAR = 4  # deviations: a mean within this of a point costs sums about that point few digits
_TINY = 1e-290


def summation_error(n: float, inflation: float) -> float:
    """The relative error of sums of n products that were `inflation` times larger before they
    were centred. It grows as the root of the number of blocks."""
    return EPS * (4 + math.sqrt(n) / 100) * (1 + inflation) / 2


@dataclass(frozen=True)
class Moments:
    """Statistics of X (p columns) and Y (k columns, perhaps none). `a + b` pools two sets of rows.

    A column that is constant on the rows of positive weight has moments of exactly zero.
    """

    weight: float
    """The sum of the weights."""
    x_mean: np.ndarray
    y_mean: np.ndarray
    xx: Array
    """The sum of w (x - x_mean)(x - x_mean)': p x p, or only its diagonal."""
    xy: Array | None
    """Likewise, p x k, unless it was not asked for."""
    yy: np.ndarray
    """The diagonal for Y, of length k."""
    rounding: float = summation_error(0, _NEAR**2 + 1)
    """The error of an entry, over the lengths of its two centred columns."""
    xp: Backend = HOST
    """Where the matrices are. Vectors are on the host."""

    def __add__(self, other: "Moments") -> "Moments":
        return Moments.pooled([self, other])

    @staticmethod
    def pooled(parts: Iterable["Moments"]) -> "Moments":
        """Those of all the rows, with one new array for each matrix."""
        first, *_ = given = list(parts)
        if len(given := [part for part in given if part.weight]) < 2:
            return given[0] if given else first
        p, weights = len(first.x_mean), np.array([part.weight for part in given])
        steps = np.array([np.concatenate([part.x_mean, part.y_mean]) for part in given])
        origin = steps[weights.argmax()].copy()
        steps -= origin
        steps -= (step := weights @ steps / weights.sum())
        means, steps = origin + step, steps * np.sqrt(weights)[:, None]
        between = np.einsum("ij,ij->j", steps, steps)
        spread = sum(np.concatenate([part.squares, part.yy]) for part in given) + between + _TINY
        # The means were rounded, which matters if they are far larger than the spread.
        drift = EPS * math.sqrt((between / spread).max()) * _largest(means, between, spread)
        lesser = weights.sum() - weights.max()
        rounding = max(drift * math.sqrt(min(lesser, weights.max())), *(m.rounding for m in given))
        xx, xy, yy, squares = _with_products(given, 1.0, steps[:, :p], steps[:, p:])
        whole = Moments(float(weights.sum()), means[:p], means[p:], xx, xy, yy, rounding, first.xp)
        return whole._knowing(squares)

    def plus_outer(self, scale: float, dx: np.ndarray, dy: np.ndarray) -> "Moments":
        """These moments with `scale` times the products of `dx` and `dy` added."""
        xx, xy, yy, squares = _with_products([self], scale, dx[None], dy[None])
        whole = Moments(self.weight, self.x_mean, self.y_mean, xx, xy, yy, self.rounding, self.xp)
        return whole._knowing(squares)

    def about(self, x_centre: np.ndarray, y_centre: np.ndarray) -> "Moments":
        """With products taken about other points than the means."""
        return self.plus_outer(self.weight, self.x_mean - x_centre, self.y_mean - y_centre)

    def on(self, xp: Backend) -> "Moments":
        """With the matrices on another device."""
        if xp is self.xp:
            return self
        with self.xp.activate():
            xx = moved(self.xp, xp, self.xx) if self.is_square else self.xx
            xy = None if self.xy is None else moved(self.xp, xp, self.xy)
            return replace(self, xx=xx, xy=xy, xp=xp)._knowing(self.squares)

    @property
    def is_square(self) -> bool:
        return len(self.xx.shape) == 2

    @cached_property
    def squares(self) -> np.ndarray:
        """The diagonal of `xx`."""
        return diagonal_of(self.xp, self.xx) if self.is_square else self.xx

    def _knowing(self, squares: np.ndarray) -> "Moments":
        vars(self)["squares"] = squares  # which spares a wait for the device
        return self


def _with_products(
    parts: Sequence[Moments], scale: float, dx: np.ndarray, dy: np.ndarray
) -> tuple[Array, Array, np.ndarray, np.ndarray]:
    """The sums of xx, xy, yy and xx's diagonal, plus `scale` times the products of some rows."""
    xp, left = parts[0].xp, scale * dx
    squares, yy = (left * dx).sum(0), scale * (dy * dy).sum(0)
    for part in parts:
        squares, yy = squares + part.squares, yy + part.yy

    def plus(matrices: list[Array], right: np.ndarray) -> Array:
        if matrices[0] is None or not right.size:
            return matrices[0]
        a, b = xp.upload(left.T, np.float64), xp.upload(right, np.float64)
        total = a * b if len(left) == 1 else xp.matmul(a, b)
        for matrix in matrices:
            total += matrix
        xp.evaluate(total)
        return total

    xx = plus([part.xx for part in parts], dx) if parts[0].is_square else squares
    return xx, plus([part.xy for part in parts], dy), yy, squares


def _largest(sizes: np.ndarray, steps: np.ndarray, spread: np.ndarray) -> float:
    """The largest size over the root of its spread, among the columns that took a step."""
    return float((np.abs(sizes) * (steps != 0) / np.sqrt(spread)).max())


def require_moments_memory(p: int, k: int, diagonal: bool, noun: str) -> None:
    """Refuse moments that can't fit, counting the copies that their users make."""
    if not diagonal:
        require_memory(32.0 * p * p, f"The {p:,} x {p:,} Gram matrix", f"Use fewer {noun}s.")
    require_memory(32.0 * p * k, f"Fitting {p:,} x {k:,} coefficients", "Fit fewer targets.")


def moments(
    rows: Rows,
    *,
    diagonal: bool = False,
    cross: bool = True,
    resident: bool = False,
    noun: str = "column",
    names: Sequence[str] = ("X", "y"),
) -> Moments:
    """The moments of rows that hold (X,) or (X, Y, weights or None).

    Without `cross` there is no `xy`. With `resident`, the matrices of local rows stay on their
    device. Raises `ValueError` on NaN or infinity, naming the `noun`, and `MemoryError` before any
    work if the result can't fit.
    """
    p, k = (*rows.widths, 0)[:2]
    require_moments_memory(p, k, diagonal, noun)
    with np.errstate(over="ignore", invalid="ignore"):
        resident = resident and isinstance(rows, LocalRows)
        local = partial(_local_moments, diagonal=diagonal, cross=cross, resident=resident)
        result = rows.reduce(local, Moments.__add__)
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
    return None if (centre * centre <= _NEAR**2 * variance).all() else centre[None]


def pilot_shifts(rows: LocalRows) -> list[np.ndarray | None]:
    """For X and Y, what to subtract so that sums of products don't cancel."""
    host = rows.on_host()
    weighted = len(rows.widths) == 3 and rows.widths[2]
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
    *blocks, x_shift, y_shift, targets, square, cross = arguments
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
        terms += [total(y), xp.dots(y, y)] + ([xp.matmul(x, y, ta=True)] if cross else [])
    return terms if root is None else [*terms, total(root)]


def _at_once(rows: LocalRows, diagonal: bool) -> Moments:
    """Few rows on the host, where the number of calls is all that counts."""
    (p, k), (x, *others) = (*rows.widths, 0)[:2], next(rows.blocks(None, rows.n))
    y, w = (*others, None, None)[:2]
    # NumPy's loops like a long inner axis, and a copy likes its source's order.
    z = np.empty((rows.n, p + k), order="F" if p < _NARROW or x.flags.f_contiguous else "C")
    np.concatenate([x] if y is None else [x, y], 1, z)
    first = z[0 if w is None else w.argmax()].copy()
    z -= first
    weight = float(rows.n if w is None else w.sum())
    step = (np.ones(rows.n) if w is None else w[:, 0]).dot(z) / (weight or 1)
    z -= step
    if w is not None:
        z *= np.sqrt(w)
    x, y, mean = z[:, :p], z[:, p:], first + step
    if not (diagonal or k > p or p + k > _ONE_PRODUCT):
        return _of_joint(rows, weight, mean, product(HOST, z, z, ta=True))
    xx = np.einsum("ij,ij->j", x, x) if diagonal else product(HOST, x, x, ta=True)
    sums = xx, product(HOST, x, y, ta=True), np.einsum("ij,ij->j", y, y)
    return Moments(weight, mean[:p], mean[p:], *sums, summation_error(rows.n, 1))


def _of_joint(rows: LocalRows, weight: float, mean: np.ndarray, whole: np.ndarray) -> Moments:
    """From the means and centred products of the columns [X, Y]."""
    p = rows.widths[0]
    sums = whole[:p, :p].copy(), whole[:p, p:], whole.diagonal()[p:]
    return Moments(weight, mean[:p], mean[p:], *sums, summation_error(rows.n, 1))


def _local_moments(rows: LocalRows, diagonal: bool, cross: bool, resident: bool) -> Moments:
    p, k, weighted = (*rows.widths, 0, 0)[:3]
    if rows.backend.on_host and not diagonal and narrow.suits(rows.n, p + k):
        return _of_joint(rows, *narrow.products(rows))
    if rows.backend.on_host and rows.n * (p + k) <= _SMALL:
        return _at_once(rows, diagonal)
    xp, add = (rows.backend, rows.accumulate) if resident else (HOST, None)
    budget = 0 if rows.backend.on_host or resident else device_budget(rows.backend)
    if budget and not diagonal and 4 * 8 * p * p > budget:
        rows, budget = rows.on_host(), 0
    x_shift, y_shift = pilot_shifts(rows)
    batch = max(budget // (8 * 8 * p), 1) if budget else max(k, 1)
    # A block must have enough rows to repay writing its p x p and p x k products.
    height = max(4 * k * cross, 64) if diagonal else 4 * p
    elements = max(1 << 18, min(height * (p + k), 1 << 22), min(height, 512) * (p + k))
    elements = min(elements, 1 << (21 if diagonal else 23))
    if not diagonal and rows.n * p * (p + k) > 1e7:  # enough work for a block on every thread
        elements = min(elements, max(rows.n // thread_count(), p // 2) * sum(rows.widths))
    parts = []
    for start in range(0, max(k, 1), batch):
        targets = slice(start, start + batch)
        shift = None if y_shift is None else y_shift[:, targets]
        square = not diagonal and not start
        constants = x_shift, shift, targets, square, cross
        run = partial(add or rows.sum, _products, *constants, dtype="f8", elements=elements)
        # Each of our threads has sums of its own. Where those are large, BLAS's threads share one.
        size = 16 * p * (square * p + cross * k)
        huge = rows.backend.on_host and size > 1 << 24 and size * thread_count() > 1 << 28
        parts.append(interruptible(run) if huge else run())
    terms = list(parts[0])
    if len(parts) > 1:
        terms[2 : 4 + cross] = (np.hstack([part[i] for part in parts]) for i in range(2, 4 + cross))
    xy = terms.pop(4) if k and cross else None if k else np.empty((p, 0))
    xx = None if diagonal else terms.pop(1)
    vectors = [term[0] for term in xp.download(*terms)]
    weight = vectors.pop().item() if weighted else float(rows.n)
    xx = vectors.pop(1) if diagonal else xx
    x_sum, y_sum, yy = vectors if k else (*vectors, np.empty(0), np.empty(0))
    dx, dy = x_sum / (weight or 1), y_sum / (weight or 1)
    x_mean = dx if x_shift is None else x_shift[0] + dx
    y_mean = dy if y_shift is None else y_shift[0] + dy
    raw = Moments(weight, x_mean, y_mean, xx, xy, yy, 0.0, xp)
    found = raw.plus_outer(-weight, dx, dy)
    before, after = (np.concatenate([m.squares, m.yy]) for m in (raw, found))
    inflation = (before / np.maximum(after, EPS * before + _TINY)).max()
    sums = found.xx, found.xy, found.yy, summation_error(rows.n, inflation), xp
    return Moments(weight, x_mean, y_mean, *sums)._knowing(found.squares)
