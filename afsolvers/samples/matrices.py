"""Small things to do with a matrix, whichever device holds it."""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from afsolvers_backends import Array, Backend, get_backend

from ..runtime.threads import LONG, interruptible, thread_count, thread_map

HOST = get_backend("numpy")
EPS = float(np.finfo(np.float64).eps)
_WORTH_THREADS = 1.2e7  # operations
_WORTH_SPINNING = 1e10  # operations; after them BLAS's own threads keep their cores busy a while
_CACHED = 1 << 17  # numbers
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
    """The columns of narrow matrices, as the rows of a float64 array, in one wait."""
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


def heavy[R](xp: Backend, call: Callable[[], R], flops: float) -> R:
    """A product or factorization. A long one on the host gets all threads and yields to Ctrl-C."""
    return interruptible(call, flops) if xp.on_host else call()


def by_rows(xp: Backend, function: Callable[..., Array], *matrices: Array) -> Array:
    """A function that treats each row for itself. On the host, threads take large matrices in
    blocks that stay in their caches."""
    count, width = matrices[0].shape
    if not xp.on_host or count * width < 4 * _CACHED:
        return function(*matrices)
    height = max(_CACHED // width, 1)
    first = function(*(a[:height] for a in matrices))
    out = np.empty((count, first.shape[1]), first.dtype)
    out[:height] = first

    def fill(start: int) -> None:
        out[start : start + height] = function(*(a[start : start + height] for a in matrices))

    thread_map(fill, range(height, count, height), join=True)
    return out


def product(xp: Backend, a: Array, b: Array, *, ta: bool = False, tb: bool = False) -> Array:
    """`xp.matmul`, for factors that may be large. On the host, all threads share it."""
    (m, inner), n = a.shape[:: -1 if ta else 1], b.shape[not tb]
    flops = 2.0 * m * inner * n
    cost = max(flops / (1 + (a is b)), _A_READ * inner * (m + n))
    if not xp.on_host or cost < _WORTH_THREADS:
        return xp.matmul(a, b, ta=ta, tb=tb)
    left, right, longest = a.T if ta else a, b.T if tb else b, max(m, inner, n)
    threads, join = min(thread_count(), int(2 * cost / _WORTH_THREADS)), flops < LONG
    # Halves of a symmetric product would each cost as much as the whole.
    if threads < 2 or flops > _WORTH_SPINNING or (a is b and longest > inner):
        return interruptible(lambda: xp.matmul(left, right), flops)
    spans = [slice(longest * i // threads, longest * (i + 1) // threads) for i in range(threads)]
    if longest == inner:
        parts = thread_map(lambda span: xp.matmul(left[:, span], right[span]), spans, join=join)
        return reduce(operator.iadd, parts)
    out = np.empty((m, n), np.result_type(a, b))

    def fill(span: slice) -> None:
        rows, columns = (span, slice(None)) if longest == m else (slice(None), span)
        np.matmul(left[rows], right[:, columns], out[rows, columns])

    thread_map(fill, spans, join=join)
    return out
