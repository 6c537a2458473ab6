"""The whitened samples, and the averages over them that the stages of EFICA take."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from afsolvers_backends import Array, Backend

from ..runtime.threads import thread_count
from ..samples.local import LocalRows
from ..samples.rows import Rows, Step

_CACHED = 200_000  # fewer elements, and the threads queue for the interpreter lock
_WORTH_SHARING = 150_000  # elements; with fewer, waking a thread costs what it would save
_LEAST_ROWS = 1024  # a block must repay adding its components x dimensions result


def block_elements(rows: Rows, outputs: int = 0) -> int:
    """The size of a block on the host, for a step that makes as many columns or `outputs`."""
    width = max(rows.widths[0], outputs)
    height = max(_CACHED // width, _LEAST_ROWS if width == rows.widths[0] else _LEAST_ROWS // 4)
    if rows.n * width > _WORTH_SHARING:
        height = min(height, max(rows.n // thread_count(), _WORTH_SHARING // (2 * width), 1))
    return height * rows.widths[0]


def average(rows: Rows, step: Step, *constants: Any, outputs: int = 0) -> list[np.ndarray]:
    """The means of `step(backend, block, *constants)`: float32 blocks, summed in float64."""
    sums = rows.sum(step, *constants, dtype=np.float32, elements=block_elements(rows, outputs))
    return [total / rows.n for total in sums]


def on_host(rows: Rows) -> list[np.ndarray]:
    """All the rows of each array that is present, which may be views of the caller's."""
    return rows.reduce(_whole, lambda a, b: [np.vstack(pair) for pair in zip(a, b, strict=True)])


def _whole(rows: LocalRows) -> list[np.ndarray]:
    return [a for a in next(rows.on_host().blocks(None, rows.n)) if a is not None]


def has_pilot(rows: Rows) -> bool:
    """Whether working on `pilot_of(rows)` would save much."""
    return rows.n >= 2.5 * _pilot_size(rows.widths[0])


def pilot_of(rows: Rows) -> Rows:
    """Enough rows to find the sources roughly, or else `rows` itself."""
    return rows.sample(_pilot_size(rows.widths[0])) if has_pilot(rows) else rows


def _pilot_size(dimensions: int) -> int:
    return max(4000, 250 * dimensions, 3 * dimensions**2)


def gathered(rows: Rows) -> Rows:
    """A sample of whitened rows, copied together for several passes."""
    return rows.prepare(_same, dtype=np.float32)


def _same(xp: Backend, z: Array) -> list[Array]:
    return [z]


def whitened(rows: Rows, mean: np.ndarray | None, whitener: np.ndarray, dtype: DTypeLike) -> Rows:
    """The rows whitener @ (x - mean), computed in `dtype` and held in float32."""
    centre = None if mean is None else mean[None]
    return rows.prepare(_whiten, centre, np.ascontiguousarray(whitener.T), dtype=dtype)


def _whiten(xp: Backend, x: Array, mean: Array, whitener: Array) -> list[Array]:
    return [xp.astype(xp.matmul(x if mean is None else x - mean, whitener), np.float32)]
