"""Small things to do with a matrix, whichever device holds it."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import TypeVar

import numpy as np

from afsolvers_backends import Array, Backend, get_backend

from ..runtime.threads import LONG, interruptible, thread_count, thread_map

R = TypeVar("R")

HOST = get_backend("numpy")
EPS = float(np.finfo(np.float64).eps)
_WORTH_THREADS = 1.2e7  # operations
_A_READ = 12  # operations that take as long as reading a number from memory


def as_row(xp: Backend, values: np.ndarray, dtype: type = np.float64) -> Array:
    """A host vector as a 1 x n matrix on the device."""
    return xp.upload(values[None], dtype)


def as_column(xp: Backend, values: np.ndarray, dtype: type = np.float64) -> Array:
    """Host numbers as an n x 1 matrix on the device."""
    return xp.upload(values.reshape(-1, 1), dtype)


def moved(source: Backend, target: Backend, a: Array, dtype: type = np.float64) -> Array:
    """A matrix of `source` on `target`, as `dtype`."""
    if source is target:
        return target.astype(a, dtype)
    return target.upload(source.download(a)[0], dtype)


def columns_to_host(xp: Backend, *columns: Array) -> np.ndarray:
    """Matrices of one column, as the rows of a float64 array, in one wait."""
    return np.asarray(xp.download(xp.concatenate(columns, 1))[0].T, np.float64, order="C")


def _where_equal(xp: Backend, i: Array, j: Array, a: Array) -> tuple[Array]:
    return (xp.where(xp.abs(i - j) < 0.5, a, 0.0),)


def on_diagonal(xp: Backend, a: Array) -> Array:
    """The square matrix with the diagonal of `a`, or with a row `a` as its diagonal."""
    positions = np.arange(float(a.shape[1]))
    return xp.fuse(_where_equal)(as_column(xp, positions), as_row(xp, positions), a)[0]


def diagonal_of(xp: Backend, a: Array) -> np.ndarray:
    """The diagonal of a square matrix, on the host."""
    return a.diagonal() if xp.on_host else xp.download(xp.sum(on_diagonal(xp, a), 0))[0][0]


def among(xp: Backend, a: Array, indices: np.ndarray) -> Array:
    """The rows and columns of a square matrix at some sorted indices."""
    return a if len(indices) == a.shape[0] else xp.take(xp.take(a, indices, 0), indices, 1)


def heavy(xp: Backend, call: Callable[[], R], flops: float) -> R:
    """A product or factorization. A long one on the host gets all threads and yields to Ctrl-C."""
    return interruptible(call, flops) if xp.on_host else call()


def product(xp: Backend, a: Array, b: Array, *, ta: bool = False, tb: bool = False) -> Array:
    """`xp.matmul`, for factors that may be large. On the host, all threads share it."""
    (m, inner), n = a.shape[:: -1 if ta else 1], b.shape[not tb]
    flops = 2.0 * m * inner * n
    cost = max(flops / (1 + (a is b)), _A_READ * inner * (m + n))
    if not xp.on_host or cost < _WORTH_THREADS:
        return xp.matmul(a, b, ta=ta, tb=tb)
    if flops >= LONG or (threads := min(thread_count(), int(2 * cost / _WORTH_THREADS))) < 2:
        return interruptible(lambda: xp.matmul(a, b, ta=ta, tb=tb), flops)
    left, right, longest = a.T if ta else a, b.T if tb else b, max(m, inner, n)
    spans = [slice(longest * i // threads, longest * (i + 1) // threads) for i in range(threads)]
    if longest == inner:
        parts = thread_map(lambda span: xp.matmul(left[:, span], right[span]), spans, join=True)
        return reduce(operator.iadd, parts)
    if a is b:  # halves of a symmetric product would each cost as much as the whole
        return xp.matmul(left, right)
    out = np.empty((m, n), np.result_type(a, b))

    def fill(span: slice) -> None:
        rows, columns = (span, slice(None)) if longest == m else (slice(None), span)
        np.matmul(left[rows], right[:, columns], out[rows, columns])

    thread_map(fill, spans, join=True)
    return out
