"""The whitened samples, and the averages over them that the stages of EFICA take."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from afsolvers_backends import Array, Backend

from ..samples.local import LocalRows
from ..samples.rows import Rows, Step

_CACHED = 200_000  # fewer elements, and the threads queue for the interpreter lock
_LEAST_ROWS = 1024  # a block must repay adding its components x dimensions result


def block_elements(rows: Rows) -> int:
    """The size of a block on the host."""
    return max(_CACHED, _LEAST_ROWS * rows.widths[0])


def average(rows: Rows, step: Step, *constants: Any) -> list[np.ndarray]:
    """The means of `step(backend, block, *constants)`: float32 blocks, summed in float64."""
    sums = rows.sum(step, *constants, dtype=np.float32, elements=block_elements(rows))
    return [total / rows.n for total in sums]


def on_host(rows: Rows) -> list[np.ndarray]:
    """All the rows of each array that is present, which may be views of the caller's."""
    return rows.reduce(_whole, lambda a, b: [np.vstack(pair) for pair in zip(a, b, strict=True)])


def _whole(rows: LocalRows) -> list[np.ndarray]:
    return [a for a in next(rows.on_host().blocks(None, rows.n)) if a is not None]


def whitened(rows: Rows, mean: np.ndarray | None, whitener: np.ndarray, dtype: DTypeLike) -> Rows:
    """The rows whitener @ (x - mean), computed in `dtype` and held in float32."""
    centre = None if mean is None else mean[None]
    return rows.prepare(_whiten, centre, np.ascontiguousarray(whitener.T), dtype=dtype)


def _whiten(xp: Backend, x: Array, mean: Array, whitener: Array) -> list[Array]:
    return [xp.astype(xp.matmul(x if mean is None else x - mean, whitener), np.float32)]
