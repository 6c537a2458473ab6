"""The centred products of a few columns on the host, in one compiled pass.

BLAS is slow on narrow matrices, and widening, centring and weighting would each be another pass.
Here they happen in a buffer of some rows that stays in the cache. Those are centred on their own
mean, and one more row carries that mean's distance from the earlier rows' (Chan and others, 1979).
"""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from afsolvers_backends import jit

from .local import LocalRows

WIDEST = 96
"""Columns of X and Y together, beyond which BLAS catches up."""
_FEWEST = 1 << 15  # numbers; on fewer it saves microseconds, and compiling takes most of a second
_TILE = 3  # columns by columns: nine sums hide an addition's latency, and fit in the registers
_HEIGHT = 255  # rows in the buffer; with the further one, whole vectors
_PITCH = 264  # an odd number of cache lines, so that the columns don't evict each other
_LINE = 8  # numbers in a cache line
_BLOCK = 1 << 18  # numbers in one call, which bounds a conversion's memory and the rounding error
_WORTH_A_THREAD, _A_READ = 3e6, 16  # multiply-adds
_NOTHING = np.empty((0, 0))

# Without reference counts, and without wrappers that nobody calls, they compile sooner.
_leaf = partial(jit, _nrt=False, no_cfunc_wrapper=True)
_inner = partial(_leaf, no_cpython_wrapper=True)


class _Part(NamedTuple):
    weight: float
    origin: np.ndarray
    """A heavy row. The mean is kept as a step from it, which loses no digits far from zero."""
    step: np.ndarray
    sums: np.ndarray


def suits(n: int, width: int) -> bool:
    """Whether n rows of X and Y gain by this pass."""
    return width <= WIDEST and n * width > _FEWEST


def products(rows: LocalRows) -> tuple[float, np.ndarray, np.ndarray]:
    """The weight, and the means and centred products of the columns [X, Y].

    Of Y'Y only the diagonal is valid.
    """
    width = sum(rows.widths[:2])
    least = int(_WORTH_A_THREAD / (width * (width / 2 + _A_READ)))
    whole = reduce(_joined, rows.share(lambda span: _part(rows.subset(span), width), least))
    return whole.weight, whole.origin + whole.step, whole.sums


def _part(rows: LocalRows, width: int) -> _Part:
    padded = -(-width // _TILE) * _TILE
    memory = np.zeros((padded + 2) * _PITCH + _LINE)
    first = -memory.ctypes.data // 8 % _LINE
    buffer = memory[first : first - _LINE].reshape(-1, _PITCH)
    buffer[-2:] = 1  # the weights' roots, and the weights
    weight, mean, total = 0.0, np.zeros((3, width)), np.zeros((padded, padded))
    for blocks in rows.blocks(None, _BLOCK // width):
        x, y, w = map(_readable, (*blocks, None, None)[:3])
        weight = _add_rows(x, y, w, weight, mean, buffer, sums := np.zeros(total.shape))
        total += sums
    return _Part(weight, mean[0], mean[1], total[:width, :width])


def _joined(a: _Part, b: _Part) -> _Part:
    a, b = (a, b) if a.weight >= b.weight else (b, a)
    weight, apart = a.weight + b.weight, (b.origin - a.origin) + (b.step - a.step)
    share = b.weight / (weight or 1)
    link = apart * (share * a.weight) ** 0.5
    return _Part(weight, a.origin, a.step + share * apart, a.sums + b.sums + link[:, None] * link)


def _readable(block: np.ndarray | None) -> np.ndarray:
    if block is None:
        return _NOTHING
    return block if block.dtype in ("f4", "f8") else block.astype(np.float64)


@_leaf()
def _add_rows(
    x: np.ndarray,
    y: np.ndarray,
    w: np.ndarray,
    weight: float,
    mean: np.ndarray,
    buffer: np.ndarray,
    sums: np.ndarray,
) -> float:
    """Update `mean` and `sums` for rows that follow others of some weight. Returns the new one."""
    p, weights, roots, origin = x.shape[1], buffer[-1], buffer[-2], mean[2]
    for first in range(0, len(x), _HEIGHT):
        count, own, heaviest = min(_HEIGHT, len(x) - first), 0.0, 0
        for i in range(count if len(w) else 0):
            weights[i] = w[first + i, 0]
            roots[i] = np.sqrt(weights[i])
            own += weights[i]
            heaviest = i if weights[i] > weights[heaviest] else heaviest
        own = own if len(w) else float(count)
        # A literal 0 would have `_turn` compiled twice.
        _turn(x, first, count, first + heaviest, origin, buffer, np.int64(0))
        _turn(y, first, count, first + heaviest, origin, buffer, p)
        _centre(buffer, count, own, weight, mean)
        weight += own
        for a in range(0, len(sums), _TILE):
            for b in range(a, len(sums) if a < p else a + 1, _TILE):
                _add_tile(buffer, a, b, count + 1, sums)
    for a in range(len(sums)):
        for b in range(a):
            sums[a, b] = sums[b, a]
    return weight


@_inner()
def _turn(
    x: np.ndarray, first: int, count: int, row: int, origin: np.ndarray, z: np.ndarray, place: int
) -> None:
    """Some rows less one of them, which leaves a constant column exactly zero."""
    for j in range(x.shape[1]):
        origin[place + j] = value = np.float64(x[row, j])
        for i in range(count):
            z[np.uint64(place + j), i] = x[np.uint64(first + i), j] - value


@_inner()
def _centre(z: np.ndarray, count: int, own: float, before: float, mean: np.ndarray) -> None:
    """`mean` holds the origin and the step of the rows before, and then the buffer's origin."""
    share, rest = (own / (before + own), before / (before + own)) if own else (0.0, 1.0)
    for j in range(mean.shape[1]):
        step = _weighted_sum(z, j, count) / own if own else 0.0
        for i in range(count):
            z[j, i] = (z[j, i] - step) * z[-2, i]
        apart = (mean[2, j] - mean[0, j]) + (step - mean[1, j])
        z[j, count] = apart * np.sqrt(share * before)
        if own > before:
            mean[0, j], mean[1, j] = mean[2, j], step - rest * apart
        else:
            mean[1, j] += share * apart


@_inner(fastmath={"reassoc", "contract"})
def _weighted_sum(z: np.ndarray, j: int, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += z[j, i] * z[-1, i]
    return total


@_inner(fastmath={"reassoc", "contract"})
def _add_tile(z: np.ndarray, a: int, b: int, count: int, sums: np.ndarray) -> None:
    s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
    for i in range(count):
        u0, u1, u2 = z[a, i], z[a + 1, i], z[a + 2, i]
        v0, v1, v2 = z[b, i], z[b + 1, i], z[b + 2, i]
        s00, s01, s02 = s00 + u0 * v0, s01 + u0 * v1, s02 + u0 * v2
        s10, s11, s12 = s10 + u1 * v0, s11 + u1 * v1, s12 + u1 * v2
        s20, s21, s22 = s20 + u2 * v0, s21 + u2 * v1, s22 + u2 * v2
    for at, total in enumerate((s00, s01, s02, s10, s11, s12, s20, s21, s22)):
        sums[a + at // _TILE, b + at % _TILE] += total
