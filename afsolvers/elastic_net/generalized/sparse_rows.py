"""Passes over sparse X, on the host."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from afsolvers_backends import Array, Backend

from ...runtime.threads import thread_count, thread_map
from ...samples.local import upload_constants
from ...samples.matrices import HOST
from ...samples.rows import Step

_ENTRIES_A_THREAD = 1 << 17
_ENTRIES_A_COLUMN = 8  # in each block, or the blocks' results cost more than their products


@dataclass(frozen=True)
class SparseRows:
    """X by columns, y and the weights, in a block of rows for each thread."""

    blocks: list[tuple[Any, np.ndarray, np.ndarray | None]]
    backend: Backend = HOST

    @classmethod
    def of(cls, x: Any, y: np.ndarray, w: np.ndarray | None) -> "SparseRows":
        worth = x.nnz // max(_ENTRIES_A_THREAD, _ENTRIES_A_COLUMN * x.shape[1])
        count = max(min(thread_count(), worth, len(y)), 1)

        def block(rows: slice) -> tuple[Any, np.ndarray, np.ndarray | None]:
            return (x if count == 1 else x[rows]).tocsc(), y[rows], None if w is None else w[rows]

        edges = np.linspace(0, len(y), count + 1).astype(int)
        return cls(thread_map(block, [slice(*pair) for pair in pairwise(edges)], join=True))

    @property
    def n(self) -> int:
        return sum(len(y) for _, y, _ in self.blocks)

    def _map[R](self, work: Callable[[Any], R]) -> list[R]:
        if len(self.blocks) > 1 and self.blocks[0][0].nnz > _ENTRIES_A_THREAD // 4:
            return thread_map(work, self.blocks, join=True)
        return list(map(work, self.blocks))

    def narrowed(self, columns: np.ndarray, scales: np.ndarray, dtype: type) -> "SparseRows":
        def narrow(block: Any) -> Any:
            x = block[0][:, columns]
            x.data = (x.data * scales.repeat(np.diff(x.indptr))).astype(dtype, copy=False)
            return x, *(a if a is None else a.astype(dtype, copy=False) for a in block[1:])

        return SparseRows(self._map(narrow))

    def each(self, step: Step, *constants: Any, dtype: type) -> list[Sequence[Array]]:
        """`step` of each block."""
        constants = tuple(upload_constants(HOST, constants, dtype))

        def run(block: Any) -> Sequence[Array]:
            y, w = (a if a is None else HOST.upload(a, dtype) for a in block[1:])
            with np.errstate(over="ignore", invalid="ignore"):
                return step(HOST, block[0], y, w, *constants)

        return self._map(run)

    def sum(self, step: Step, *constants: Any, dtype: type, elements: int) -> list[Array]:
        """As `Rows.sum`."""
        parts = zip(*self.each(step, *constants, dtype=dtype), strict=True)
        return list(map(partial(reduce, operator.add), parts))
