"""Passes over Dask arrays: each worker reduces its own chunks, and only the results travel."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from afsolvers_backends import Backend

from ..runtime.devices import choose_backend
from .inputs import as_matrix, is_dask, to_host
from .local import LocalRows
from .rows import Rows, Step

R = TypeVar("R")

_FAN_IN = 8


@dataclass(frozen=True)
class _Chunk:
    arrays: tuple[Any, ...]
    """Delayed blocks of the same rows."""
    index: range | np.ndarray


@dataclass
class ClusterRows(Rows):
    """Rows in Dask chunks. Every task is a pure function, so Dask can repeat a lost one."""

    backend: Backend
    device: str
    """What each worker resolves for itself."""
    flops: float
    chunks: list[_Chunk]
    n: int
    widths: tuple[int, ...]
    stages: tuple[tuple[Step, tuple[Any, ...], DTypeLike], ...] = ()

    @classmethod
    def of(cls, backend: Backend, device: str, flops: float, *arrays: Any) -> "ClusterRows":
        """Rows chunked like the first Dask array, whatever the chunks of the others."""
        import dask.array as da

        heights = next(a for a in arrays if is_dask(a)).chunks[0]
        columns = [
            [None] * len(heights)
            if a is None
            else da.asarray(a if is_dask(a) else to_host(a))
            .rechunk((heights, -1))
            .to_delayed()[:, 0]
            for a in arrays
        ]
        chunks = [
            _Chunk(tuple(blocks), range(height))
            for height, *blocks in zip(heights, *columns, strict=True)
            if height
        ]
        widths = tuple(0 if a is None else a.shape[1] for a in arrays)
        return cls(backend, device, flops / len(chunks), chunks, sum(heights), widths)

    def reduce(self, local: Callable[[LocalRows], R], merge: Callable[[R, R], R]) -> R:
        from dask import delayed

        # Wrapped once, the closure and its constants are one node that all the tasks share.
        task = delayed(_Task(self.device, self.flops, self.stages, local), traverse=False)
        parts = [delayed(_Task.run)(task, chunk.index, *chunk.arrays) for chunk in self.chunks]
        while len(parts) > 1:
            groups = [parts[i : i + _FAN_IN] for i in range(0, len(parts), _FAN_IN)]
            parts = [delayed(reduce)(merge, group) for group in groups]
        return parts[0].compute()

    def subset(self, index: slice | np.ndarray) -> "ClusterRows":
        """As `Rows.subset`, except that the rows stay in the order of their chunks."""
        chunks, start = [], 0
        for chunk in self.chunks:
            stop = start + len(chunk.index)
            if isinstance(index, slice):
                first, last, step = index.indices(self.n)
                first = first - start if first >= start else (first - start) % step
                chosen = chunk.index[first : max(last - start, 0) : step]
            else:
                chosen = np.asarray(chunk.index)[index[(index >= start) & (index < stop)] - start]
            if len(chosen):
                chunks.append(_Chunk(chunk.arrays, chosen))
            start = stop
        return replace(self, chunks=chunks, n=sum(len(chunk.index) for chunk in chunks))

    def prepare(self, step: Step, *constants: Any, dtype: DTypeLike) -> "ClusterRows":
        zeros = (np.zeros((1, width)) if width else None for width in self.widths)
        widths = LocalRows.of(self.backend, *zeros).prepare(step, *constants, dtype=dtype).widths
        return replace(self, stages=(*self.stages, (step, constants, dtype)), widths=widths)


class _Task:
    """What a worker does with one chunk."""

    def __init__(self, device: str, flops: float, stages: Any, local: Callable[..., Any]) -> None:
        self.device, self.flops, self.stages, self.local = device, flops, stages, local

    def run(self, index: range | np.ndarray, *blocks: Any) -> Any:
        arrays = [None if block is None else as_matrix(block, "A chunk") for block in blocks]
        rows = LocalRows.of(choose_backend(self.device, arrays[0], self.flops), *arrays)
        rows = replace(rows, index=index, n=len(index))
        for step, constants, dtype in self.stages:
            rows = rows.prepare(step, *constants, dtype=dtype)
        return self.local(rows)


def open_rows(device: str, flops: float, *arrays: Any) -> Rows:
    """Rows over dense results of `as_matrix`, for a job of about `flops` operations."""
    backend = choose_backend(device, arrays[0], flops)
    if any(map(is_dask, arrays)):
        return ClusterRows.of(backend, device, flops, *arrays)
    return LocalRows.of(backend, *arrays)
