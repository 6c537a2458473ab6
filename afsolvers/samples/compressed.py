"""Sums over SciPy's compressed matrices, compiled, which spare the copies that SciPy would make."""

from typing import Any

import numpy as np
from numba import uint64
from scipy import sparse

from afsolvers_backends import jit

from ..runtime.threads import thread_count, thread_map

_BAND = 1 << 16  # entries of a Gram matrix that stay in a core's cache
_WORTH_THREADS = 1 << 19  # products

_compiled = jit(
    _nrt=False, no_rewrites=True, no_cfunc_wrapper=True, fastmath={"reassoc", "contract"}
)

Compressed = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The values, their indices, and where each row or column starts."""


def parts_of(x: Any) -> Compressed:
    """In the types that the compiled loops take."""
    indices = x.indices.view(np.uint32) if x.indices.itemsize == 4 else x.indices.astype(np.uint32)
    return _plain(x.data), _plain(indices), x.indptr.astype(np.int64)


def _plain(a: np.ndarray) -> np.ndarray:
    return a if a.flags.c_contiguous and a.flags.writeable else a.copy()


def with_full_columns(x: Any, columns: np.ndarray, values: np.ndarray) -> Any:
    """A CSC matrix with some ascending columns replaced by the rows of `values`."""
    n, counts = x.shape[0], np.diff(x.indptr)
    edges = np.column_stack([x.indptr[columns], x.indptr[columns + 1]]).ravel()
    data, rows = np.split(x.data, edges), np.split(x.indices, edges)
    data[1::2], rows[1::2] = values, [np.arange(n, dtype=x.indices.dtype)] * len(columns)
    counts[columns] = n
    starts = np.append(0, counts.cumsum(dtype=np.int64))
    # `csc_array` would widen the row numbers to the type of `starts`.
    return sparse.csc_matrix((np.concatenate(data), np.concatenate(rows), starts), x.shape)


@_compiled
def _sums(x: Compressed, by_rows: bool, w: np.ndarray, sums: np.ndarray) -> None:
    values, indices, starts = x
    for outer in range(len(starts) - 1):
        first, last = uint64(starts[outer]), uint64(starts[outer + 1])
        if by_rows:
            for k in range(first, last):
                sums[0, indices[k]] += w[outer] * values[k]
                sums[1, indices[k]] += w[outer] * values[k] * values[k]
            continue
        total, squares = 0.0, 0.0
        for k in range(first, last):
            total += w[indices[k]] * values[k]
            squares += w[indices[k]] * values[k] * values[k]
        sums[0, outer], sums[1, outer] = total, squares


def column_sums(x: Any, w: np.ndarray) -> np.ndarray:
    """Two rows: the weighted sums of each column, and of its squares."""
    _sums(parts_of(x), x.format == "csr", _plain(w), sums := np.zeros((2, x.shape[1])))
    return sums


@_compiled
def _bands(
    x: Compressed,
    w: np.ndarray,
    means: np.ndarray,
    weight: float,
    edges: np.ndarray,
    cursors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill some bands of rows of the upper triangle, in order, and their mirror images."""
    values, indices, starts = x
    for band in range(len(edges)):
        low, high = edges[band, 0], edges[band, 1]
        for i in range(len(w)):
            k, last = cursors[i], starts[i + 1]
            while k < last and indices[uint64(k)] < high:
                j, scale = indices[uint64(k)], w[i] * values[uint64(k)]
                if j >= low:
                    for m in range(uint64(k), uint64(last)):
                        out[j, indices[m]] += scale * values[m]
                k += 1
            cursors[i] = k
        for column in range(uint64(low), uint64(len(means))):
            for j in range(uint64(low), uint64(high if high <= column else column + 1)):
                out[column, j] = out[j, column] = out[j, column] - weight * means[j] * means[column]


def centred_gram(x: Any, w: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The weighted products of the columns less their weighted `means`."""
    x = x.tocsr()
    (n, p), parts, w, weight = x.shape, parts_of(x), _plain(w), float(w.sum())
    threads = thread_count() if x.nnz**2 / n + p * p > _WORTH_THREADS else 1
    count = min(max(min(p * p // _BAND, 2 * x.nnz // n), 4 * threads - 3), p)
    edges = np.arange(count + 1) * p // count
    bands, out = np.column_stack([edges[:-1], edges[1:]]), np.zeros((p, p))

    def work(first: int) -> None:
        _bands(parts, w, means, weight, bands[first::threads].copy(), parts[2].copy(), out)

    thread_map(work, range(threads)) if threads > 1 else work(0)
    return out
