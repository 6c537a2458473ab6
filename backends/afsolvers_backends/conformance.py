"""Holds a backend to the protocol: `check_backend(backend)` raises at the first difference."""

import itertools
import operator
from collections.abc import Callable
from typing import cast

import numpy as np
from numpy.testing import assert_allclose, assert_equal, assert_raises

from .protocol import Array, Backend

SHAPES = [(5, 3), (1, 4), (4, 1), (1, 1)]


class Trial:
    """Random operands on a backend, and comparison with NumPy."""

    def __init__(self, backend: Backend, dtype: type) -> None:
        self.xp, self.dtype, self.rng = backend, np.dtype(dtype), np.random.default_rng(0)

    def pair(self, shape: tuple[int, int]) -> tuple[np.ndarray, Array]:
        host = self.rng.standard_normal(shape).astype(self.dtype)
        return host, self.xp.upload(host, self.dtype)

    def same(self, got: Array, want: np.ndarray, slack: float = 50) -> None:
        (host,) = self.xp.download(got)
        assert_equal((got.shape, host.shape), (want.shape, want.shape))
        assert_equal((got.dtype, host.dtype), (self.dtype, self.dtype))
        tolerance = slack * float(np.finfo(self.dtype).eps)
        assert_allclose(host, want, rtol=tolerance, atol=tolerance)


def transfers(t: Trial) -> None:
    base = np.arange(48).reshape(8, 6)
    for dtype in (np.uint8, np.int64, np.float32, np.float64, bool, ">f4"):
        a = base.astype(dtype)
        for view in (
            a,
            np.asfortranarray(a),
            a[::-2, 1::2],
            a[:1],
            a[:, :1],
            a[::-1, ::-1][:1, :1],
        ):
            t.same(t.xp.upload(view, t.dtype), view.astype(t.dtype))
    for shape in SHAPES:
        host, a = t.pair(shape)
        t.same(t.xp.adopt(t.xp.export(a)), host)
        assert_equal(t.xp.locate([host]), None)
        t.same(t.xp.full(shape, 0.1, t.dtype), np.full(shape, 0.1))
        t.same(t.xp.astype(t.xp.astype(a, np.float32), t.dtype), host.astype(np.float32))
        lazy = a + 1.0
        t.xp.evaluate(lazy, a)
        t.same(lazy, host + 1)
    assert_equal(t.xp.free_memory() > 0, True)


def large_transfers(t: Trial) -> None:
    for shape in ((2100, 1001), (2, 1_100_003)):
        host = t.rng.integers(-999, 999, shape, np.int16)
        for view in (host, host.astype(t.dtype).T):
            a = t.xp.upload(view, t.dtype)
            got = t.xp.download(a + 1.0, t.xp.transpose(a))
            assert_equal(np.array_equal(got[0], view + 1) and np.array_equal(got[1], view.T), True)


def operators(t: Trial) -> None:
    shapes = [(5, 3), (1, 3), (5, 1), (1, 1)]
    for left, right in itertools.product(shapes, shapes):
        (x, a), (y, b) = t.pair(left), t.pair(right)
        for op in (operator.add, operator.sub, operator.mul, operator.truediv):
            t.same(op(a, b), op(x, y))
            t.same(op(op(2, a), 0.3), op(op(2, x), 0.3))
        for op in (operator.lt, operator.le, operator.gt, operator.ge):
            t.same(t.xp.where(op(a, b), a, b), np.where(op(x, y), x, y))
            t.same(t.xp.where(op(a, a), 0.5, b), np.where(op(x, x), 0.5, y))
            t.same(t.xp.where(op(a, 0.0), b, 0.5), np.where(op(x, 0), y, 0.5))
        t.same(t.xp.maximum(-a, b), np.maximum(-x, y))
        t.same(t.xp.minimum(t.xp.minimum(a, b), 0.2), np.minimum(np.minimum(x, y), 0.2))


def elementwise(t: Trial) -> None:
    signed = np.array([[-200, -0.0, 1e-3, 30, *np.linspace(-10, 10, 81)]], t.dtype)
    for name in ("sign", "abs", "exp", "tanh", "sqrt", "log"):
        x = np.abs(signed) + 0.5 if name in ("sqrt", "log") else signed
        t.same(getattr(t.xp, name)(t.xp.upload(x, t.dtype)), getattr(np, name)(x))


def _formula(xp: Backend, a: Array, limit: Array, b: Array, rate: float) -> tuple[Array, ...]:
    shrunk = xp.sign(a) * xp.maximum(xp.abs(a) - rate * limit, 0)
    bounded = xp.minimum(xp.maximum(-b, -limit), np.inf)
    smooth = xp.log(1 + xp.exp(a)) / xp.sqrt(2 - xp.tanh(b)) + 1 / (3 + b * b)
    chosen = xp.where(limit < np.inf, limit * 0.0, xp.where(a >= b, -1e-3, a))
    return shrunk, bounded, smooth, chosen, 2 * b, shrunk - a, shrunk, a


def fusion(t: Trial) -> None:
    for rows, columns in SHAPES:
        (x, a), (y, b) = t.pair((rows, columns)), t.pair((rows, 1))
        limit = np.resize(np.array([np.inf, 0.5, 0], t.dtype), (1, columns))
        got = t.xp.fuse(_formula)(a, t.xp.upload(limit, t.dtype), b, 0.7)
        with np.errstate(invalid="ignore"):
            want = _formula(cast(Backend, np), x, limit, y, 0.7)
        for pair in zip(got, want, strict=True):
            t.same(*pair)
    assert_equal(t.xp.fuse(_formula) is t.xp.fuse(_formula), True)


def _parts(xp: Backend, a: Array, row: Array, column: Array) -> tuple[Array, ...]:
    return a * row + column, xp.abs(a), a - row * column


def fused_totals(t: Trial) -> None:
    for rows, columns in (*SHAPES, (300, 37), (3, 2100)):
        shapes = (columns, rows), (1, columns), (rows, 1)
        (x, a), (y, b), (z, c) = map(t.pair, shapes)
        want = _parts(cast(Backend, np), x.T, y, z)
        for maxima in (0, 1):
            got = t.xp.row_totals(_parts, maxima)(t.xp.transpose(a), b, c)
            kinds = np.sum, np.sum, (np.sum, np.max)[maxima]
            for total, kind, terms in zip(got, kinds, want, strict=True):
                t.same(total, kind(terms, 1, keepdims=True), slack=50 + columns)


def layout(t: Trial) -> None:
    for shape, axis in itertools.product(SHAPES, (0, 1)):
        x, a = t.pair(shape)
        last = shape[axis] - 1
        t.same(t.xp.transpose(a), x.T)
        t.same(t.xp.reshape(t.xp.transpose(a), shape), x.T.reshape(shape))
        t.same(
            t.xp.reshape(a - t.xp.take(a, slice(0, 1), 0), (1, x.size)), (x - x[0]).reshape(1, -1)
        )
        t.same(t.xp.concatenate([a, -a, a], axis), np.concatenate([x, -x, x], axis))
        for index in (slice(0, 1), slice(last, 99), slice(0, None, 2), np.array([last, 0, last])):
            part, want = t.xp.take(a, index, axis), x[:, index] if axis else x[index]
            t.same(part, want)
            t.same(t.xp.matmul(part, part, ta=True), want.T @ want)


def filling(t: Trial) -> None:
    x, a = t.pair((5, 16))  # whole vectors, which a device may copy in a way of its own
    t.same(t.xp.concatenate([a, a, a], 1), np.tile(x, 3))
    for (rows, columns), height in itertools.product(SHAPES, (1, 2, 9)):
        x, a = t.pair((rows, columns))
        filled = t.xp.full((rows, columns), 0.0, t.dtype)
        for start in range(0, rows, height):
            filled = t.xp.put_rows(filled, start, -t.xp.take(a, slice(start, start + height), 0))
        t.same(filled, -x)


def reductions(t: Trial) -> None:
    for shape in SHAPES:
        (x, a), (y, b) = t.pair(shape), t.pair(shape)
        t.same(t.xp.dots(a, b), (x * y).sum(0, keepdims=True))
        for axis in (0, 1):
            t.same(t.xp.sum(a, axis), x.sum(axis, keepdims=True))
            t.same(t.xp.max(a, axis), x.max(axis, keepdims=True))
            t.same(t.xp.max(a - np.inf, axis), x.max(axis, keepdims=True) - np.inf)


def ranking(t: Trial) -> None:
    for shape, count in itertools.product(SHAPES, (1, 3, 9)):
        (x, a), (y, keys) = t.pair(shape), t.pair((shape[0], 1))
        t.same(t.xp.top_rows(a, keys, count), x[np.argsort(-y[:, 0])[:count]])


def tables(t: Trial) -> None:
    for shape, bins in itertools.product([*SHAPES, (900, 11)], (2, 7, 512)):
        (x, a), (y, table) = t.pair(shape), t.pair((shape[1], bins))
        centres = (2 * np.arange(bins) + 1) / bins - 1
        want = [np.interp(column, centres, row) for column, row in zip(x.T, y, strict=True)]
        t.same(t.xp.interpolate(table, a), np.transpose(want), slack=10 * bins)
        t.same(
            t.xp.interpolate(table, t.xp.upload(np.asfortranarray(x), t.dtype)),
            np.transpose(want),
            slack=10 * bins,
        )
        x = (np.floor(x * bins) + 0.5) / bins  # off the edges, where rounding would decide
        counts = [np.histogram(column.clip(-1, 1), bins, (-1, 1))[0] for column in x.T]
        t.same(t.xp.histogram(t.xp.upload(x, t.dtype), bins), np.array(counts))


def products(t: Trial) -> None:
    for m, k, n, ta, tb in itertools.product((1, 4), (1, 3), (1, 5), (False, True), (False, True)):
        (x, a), (y, b) = t.pair((k, m) if ta else (m, k)), t.pair((n, k) if tb else (k, n))
        t.same(t.xp.matmul(a, b, ta=ta, tb=tb), (x.T if ta else x) @ (y.T if tb else y))


def rough_products(t: Trial) -> None:
    for m, k, n, tb in itertools.product((1, 64), (1, 3, 32), (1, 40), (False, True)):
        (x, a), (y, b) = t.pair((k, m)), t.pair((n, k) if tb else (k, n))
        got, want = t.xp.rough_matmul(t.xp.transpose(a), b, tb=tb), x.T @ (y.T if tb else y)
        t.same(got, want, slack=1e5 if t.dtype == np.float32 else 50)


def products_in_used_memory(t: Trial) -> None:
    for m, n in itertools.product((1, 300), (1, 300)):
        (x, a), (y, b) = t.pair((m, 7)), t.pair((7, n))
        t.xp.download(*(t.xp.full((m, n), np.nan, t.dtype) for _ in range(40)))
        t.same(t.xp.matmul(a, b), x @ y)


def factorizations(t: Trial) -> None:
    for size, columns in ((1, 1), (2, 5), (200, 3)):
        root, (y, b) = t.pair((size, size))[0], t.pair((size, columns))
        x = root @ root.T / size + np.eye(size, dtype=t.dtype)
        a, factor = t.xp.upload(x, t.dtype), np.linalg.cholesky(x)
        values, vectors = t.xp.eigh(a)
        t.same(values, np.linalg.eigvalsh(x)[None], slack=500)
        t.same(t.xp.matmul(vectors * values, vectors, tb=True), x, slack=500)
        lower = t.xp.cholesky(a)
        t.same(lower, factor)
        for transposed in (False, True):
            want = np.linalg.solve(factor.T if transposed else factor, y)
            t.same(t.xp.solve_triangular(lower, b, transposed=transposed), want, slack=500)
        t.same(a, x)
        t.same(b, y)
    for corner in (1.0, -1.0, np.nan):
        a = t.xp.upload(np.array([[1, 1], [1, corner]]), t.dtype)
        assert_raises(np.linalg.LinAlgError, t.xp.cholesky, a)


CHECKS: list[Callable[[Trial], None]] = [
    transfers,
    large_transfers,
    operators,
    elementwise,
    fusion,
    fused_totals,
    layout,
    filling,
    reductions,
    ranking,
    tables,
    products,
    rough_products,
    products_in_used_memory,
    factorizations,
]


def check_backend(backend: Backend) -> None:
    """Run every check in float32 and, where the device has it, float64."""
    with backend.activate():
        for dtype in (np.float32, np.float64)[: 1 + backend.has_float64]:
            for check in CHECKS:
                check(Trial(backend, dtype))
