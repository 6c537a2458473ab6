"""Passes over Dask arrays: each worker reduces its own chunks, and only the results travel."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from afsolvers_backends import Backend

from ..runtime.devices import choose_backend, nbytes
from .inputs import as_matrix, is_dask, to_host
from .local import LocalRows
from .rows import Rows, Step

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
    choose: Callable[[Any], Backend]
    """How each worker finds the device for a chunk."""
    chunks: list[_Chunk]
    n: int
    widths: tuple[int, ...]
    stages: tuple[tuple[Step, tuple[Any, ...], DTypeLike], ...] = ()

    @classmethod
    def of(
        cls, backend: Backend, device: str, flops: float, flops32: float, *arrays: Any
    ) -> "ClusterRows":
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
        each = flops / len(chunks), flops32 / len(chunks)
        choose = partial(choose_backend, device, flops=each[0], flops32=each[1])
        return cls(backend, choose, chunks, sum(heights), widths)

    def reduce[R](self, local: Callable[[LocalRows], R], merge: Callable[[R, R], R]) -> R:
        from dask import delayed

        # Wrapped once, the closure and its constants are one node that all the tasks share.
        task = delayed(_Task(self.choose, self.stages, local), traverse=False)
        firsts = accumulate((len(chunk.index) for chunk in self.chunks), initial=0)
        parts = [
            delayed(_Task.run)(task, chunk.index, first, *chunk.arrays)
            for chunk, first in zip(self.chunks, firsts, strict=False)
        ]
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

    def __init__(self, choose: Callable[..., Any], stages: Any, local: Callable[..., Any]) -> None:
        self.choose, self.stages, self.local = choose, stages, local

    def run(self, index: range | np.ndarray, first: int, *blocks: Any) -> Any:
        arrays = [None if block is None else as_matrix(block, "A chunk") for block in blocks]
        rows = LocalRows.of(self.choose(arrays[0]), *arrays)
        rows = replace(rows, index=index, n=len(index))
        for step, constants, dtype in self.stages:
            rows = rows.prepare(step, *constants, dtype=dtype)
        return self.local(replace(rows, first=first))


def open_rows(device: str, flops: float, *arrays: Any, flops32: float = 0) -> Rows:
    """Rows over dense results of `as_matrix`, for a job of about `flops` operations in float64 and
    `flops32` in float32."""
    traffic = nbytes(*arrays)
    backend = choose_backend(device, arrays[0], flops, flops32=flops32, traffic=traffic)
    if any(map(is_dask, arrays)):
        return ClusterRows.of(backend, device, flops, flops32, *arrays)
    return LocalRows.of(backend, *arrays)
