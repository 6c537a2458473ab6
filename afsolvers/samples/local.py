"""Passes over rows within this process: in threads on the host, or on one device."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from afsolvers_backends import Array, Backend, get_backend

from ..runtime.devices import OnDevice
from ..runtime.memory import HOST_CACHE, device_budget
from ..runtime.threads import stop_flag, thread_count, thread_map
from .inputs import float_dtype, to_host
from .rows import CACHE_ELEMENTS, Rows, Step
from .stored import Stored

_WORTH_SHARING = 1 << 19
_BRIEF = 1 << 21  # no step takes long enough on a block of this size to hold up Ctrl-C
_DEVICE_ELEMENTS = 1 << 26  # far from ArrayFire's limit of 2^31
_DEVICE_ROWS = 1 << 20  # far from 2^24, where float32 sums stall
_TEMPORARIES = 32  # a block takes this fraction of the device's memory, to leave room for a step


@dataclass(frozen=True)
class _Stage:
    step: Step
    constants: tuple[Any, ...]
    dtype: np.dtype


@dataclass
class LocalRows(Rows):
    """Rows within this process: host arrays, memory maps, `Stored` or `OnDevice` arrays."""

    backend: Backend
    arrays: tuple[Any, ...]
    n: int
    widths: tuple[int, ...]
    index: range | np.ndarray
    """Which rows of `arrays` these are."""
    stages: tuple[_Stage, ...] = ()
    """Steps of `prepare` whose results were too large to keep."""
    originals: tuple[Any, ...] | None = None
    """`arrays` as they were before any upload."""
    first: int = 0
    """Where these rows begin among a cluster's, when they are one of its chunks."""

    @classmethod
    def of(cls, backend: Backend, *arrays: Any) -> "LocalRows":
        """Rows over `arrays`, which are uploaded now if they fit on the device."""
        arrays = tuple(
            to_host(a) if isinstance(a, OnDevice) and a.backend is not backend else a
            for a in arrays
        )
        widths = tuple(0 if a is None else a.shape[1] for a in arrays)
        n, originals = arrays[0].shape[0], arrays
        if not backend.on_host:
            hosted = [a for a in arrays if isinstance(a, np.ndarray | Stored)]
            if _fits(backend, n * sum(a.shape[1] for a in hosted), 8):
                with backend.activate():
                    arrays = tuple(_resident(backend, a) for a in arrays)
        return cls(backend, arrays, n, widths, range(n), originals=originals)

    def on_host(self) -> "LocalRows":
        """The same rows, for a pass that only the host can make."""
        if self.backend.on_host:
            return self
        return replace(self, backend=get_backend("numpy"), arrays=self.originals or self.arrays)

    def reduce[R](self, local: "Callable[[LocalRows], R]", merge: Callable[[R, R], R]) -> R:
        return local(self)

    def subset(self, index: slice | np.ndarray) -> "LocalRows":
        if isinstance(index, slice):
            chosen = self.index[index]
        elif isinstance(self.index, range):
            chosen = self.index.start + self.index.step * index
        else:
            chosen = self.index[index]
        shared = self.widths, chosen, self.stages, self.originals
        return LocalRows(self.backend, self.arrays, len(chosen), *shared)

    def prepare(self, step: Step, *constants: Any, dtype: DTypeLike) -> "LocalRows":
        stage = _Stage(step, constants, np.dtype(dtype))
        lazy = replace(self, stages=(*self.stages, stage))
        if self.backend.on_host and self.n <= self.height(CACHE_ELEMENTS):
            return LocalRows.of(self.backend, *next(lazy.blocks(None, self.n)))
        with self.backend.activate():
            probe = next(lazy.subset(slice(0, 1)).blocks(None, 1))
            lazy.widths = tuple(0 if a is None else a.shape[1] for a in probe)
            dtypes = [None if a is None else a.dtype for a in probe]
            size = max(d.itemsize for d in dtypes if d is not None)
            if not _fits(self.backend, self.n * sum(lazy.widths), size):
                return lazy
            return LocalRows(self.backend, lazy._store(dtypes), self.n, lazy.widths, range(self.n))

    def _store(self, dtypes: Sequence[np.dtype | None]) -> tuple[Any, ...]:
        xp, height = self.backend, self.height(CACHE_ELEMENTS)
        if not xp.on_host:
            wholes = [
                None if dtype is None else xp.full((self.n, width), 0, dtype)
                for width, dtype in zip(self.widths, dtypes, strict=True)
            ]
            for i, blocks in enumerate(self.blocks(None, height)):
                wholes = [
                    None if whole is None else xp.put_rows(whole, i * height, block)
                    for whole, block in zip(wholes, blocks, strict=True)
                ]
            return tuple(None if a is None else OnDevice(xp, a) for a in wholes)
        stored = tuple(
            None if dtype is None else np.empty((self.n, width), dtype)
            for width, dtype in zip(self.widths, dtypes, strict=True)
        )

        def fill(span: slice) -> None:
            for i, blocks in enumerate(self.subset(span).blocks(None, height)):
                for whole, block in zip(stored, blocks, strict=True):
                    if whole is not None:
                        whole[span][i * height : (i + 1) * height] = block

        self.share(fill, height)
        return stored

    def sum(
        self, step: Step, *constants: Any, dtype: DTypeLike, elements: int = CACHE_ELEMENTS
    ) -> list[np.ndarray]:
        xp = self.backend
        if _able(xp, dtype) is not xp:
            return self.on_host().sum(step, *constants, dtype=dtype, elements=elements)
        if xp.on_host:
            return self.accumulate(step, *constants, dtype=dtype, elements=elements)
        with xp.activate():
            if xp.has_float64:
                return xp.download(*self.accumulate(step, *constants, dtype=dtype))
            with np.errstate(over="ignore", invalid="ignore"):
                terms = self._terms(step, constants, dtype, self.height(elements))
                return _added(get_backend("numpy"), (xp.download(*block) for block in terms))

    def accumulate(
        self, step: Step, *constants: Any, dtype: DTypeLike, elements: int = CACHE_ELEMENTS
    ) -> list[Array]:
        """As `sum`, but the sums stay on the device, where constants may be already.

        A device without float64 computes and adds in float32, whatever `dtype` is.
        """
        xp, height = self.backend, self.height(elements)
        dtype = dtype if xp.has_float64 else np.float32
        if xp.on_host and self.n * sum(self.widths) > _WORTH_SHARING:  # a block for every thread
            height = min(height, max(self.n // thread_count(), height // 8, 1))
        if xp.on_host and self.n <= height and not self.stages:  # small fits are mostly overhead
            with np.errstate(over="ignore", invalid="ignore"):
                whole = [_read(xp, a, self.where(), dtype) for a in self.arrays]
                once = step(xp, *whole, *upload_constants(xp, constants, dtype))
            return [np.asarray(term, np.float64) for term in once]

        def total(span: slice) -> list[Array]:
            with xp.activate(), np.errstate(over="ignore", invalid="ignore"):
                return _added(xp, self.subset(span)._terms(step, constants, dtype, height))

        parts = self.share(total, height)
        if len(parts) == 1:
            return parts[0]
        with np.errstate(over="ignore", invalid="ignore"):
            return _added(xp, parts)

    def _terms(
        self, step: Step, constants: Sequence[Any], dtype: DTypeLike, height: int
    ) -> Iterator[Sequence[Array]]:
        on_device = upload_constants(self.backend, constants, dtype)
        return (step(self.backend, *blocks, *on_device) for blocks in self.blocks(dtype, height))

    def height(self, elements: int) -> int:
        """The number of rows in a block; `elements` is the size wanted on the host."""
        width = max(sum(self.widths), sum(a.shape[1] for a in self.arrays if a is not None))
        if self.backend.on_host:
            return max(elements // width, 1)
        elements = min(_DEVICE_ELEMENTS, device_budget(self.backend) // (8 * _TEMPORARIES))
        return min(max(elements // width, 1), _DEVICE_ROWS)

    def share[R](self, work: Callable[[slice], R], height: int) -> list[R]:
        """`work` on equal spans of the rows, one for each thread that has `height` to do."""
        threads = min(thread_count(), self.n // height) if self.n > height else 1
        if threads < 2 or not self.backend.on_host:
            return [work(slice(0, self.n))]
        edges = [self.n * i // threads for i in range(threads + 1)]
        spans = [slice(*edges[i : i + 2]) for i in range(threads)]
        return thread_map(work, spans, join=height * sum(self.widths) <= _BRIEF)

    def where(self, span: slice = slice(None)) -> slice | np.ndarray:
        """What indexes a span of these rows in `arrays`."""
        rows = self.index[span]
        return slice(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows

    def blocks(self, dtype: DTypeLike | None, height: int) -> Iterator[list[Array]]:
        """Each block of rows on the active device, as `dtype` or else as prepared."""
        xp, stop = self.backend, stop_flag()
        places = [_able(xp, stage.dtype) for stage in self.stages]
        constants = [
            upload_constants(place, stage.constants, stage.dtype)
            for place, stage in zip(places, self.stages, strict=True)
        ]
        for start in range(0, self.n, height):
            if stop[0]:
                raise KeyboardInterrupt
            where = self.where(slice(start, start + height))
            if not places:
                yield [_read(xp, a, where, dtype) for a in self.arrays]
                continue
            at = places[0]
            blocks = [_read(at, a, where, self.stages[0].dtype) for a in self.arrays]
            for place, stage, own in zip(places, self.stages, constants, strict=True):
                blocks = [_move(at, place, block, stage.dtype) for block in blocks]
                at, blocks = place, [*stage.step(place, *blocks, *own)]
            yield [_move(at, xp, block, dtype) for block in blocks]

    def host_columns(self, array: int, columns: np.ndarray) -> Any:
        """A float64 copy of some columns of one matrix, without reading the others."""
        a = (self.originals or self.arrays)[array]
        if a is None:
            return None
        if isinstance(a, Stored):
            alone = LocalRows(get_backend("numpy"), (a,), self.n, a.shape[1:], self.index)
            parts = [block[:, columns] for (block,) in alone.blocks(None, a.height)]
            return np.concatenate(parts, dtype=np.float64)
        xp, a = (a.backend, a.array) if isinstance(a, OnDevice) else (get_backend("numpy"), a)
        with xp.activate():
            if isinstance(where := self.where(), slice):
                block = xp.take(xp.take(a, where, 0), columns, 1)
            else:
                block = xp.take(xp.take(a, columns, 1), where, 0)
            return np.asarray(xp.download(block)[0], np.float64)

    def worst_value(self, count: int) -> tuple[float, int, int, float]:
        """The magnitude, array, column and value of the first NaN or infinity in the first `count`
        arrays, or else of their largest entry."""
        host, worst = self.on_host(), (-1.0, 0, 0, 0.0)
        for blocks in host.blocks(np.float64, host.height(CACHE_ELEMENTS)):
            for array, block in enumerate(blocks[:count]):
                if block is None:
                    continue
                sizes = np.nan_to_num(np.abs(block), nan=np.inf, posinf=np.inf)
                row, column = np.unravel_index(sizes.argmax(), sizes.shape)
                if sizes[row, column] > worst[0]:
                    worst = sizes[row, column], array, int(column), block[row, column]
            if worst[0] == np.inf:
                break
        return worst


def upload_constants(xp: Backend, constants: Sequence[Any], dtype: DTypeLike) -> list[Any]:
    """Floating-point matrices, from the host or the device, as `dtype`; all else as it is."""

    def convert(c: Any) -> Any:
        if isinstance(c, np.ndarray):
            return xp.upload(c, dtype) if c.dtype.kind == "f" else c
        return xp.astype(c, dtype) if len(getattr(c, "shape", ())) == 2 else c

    return [convert(c) for c in constants]


def _added(xp: Backend, series: Iterable[Sequence[Array]]) -> list[Array]:
    """The sums of each position's terms, in the device's highest precision."""
    sums: list[Array] = []
    for count, terms in enumerate(series):
        if xp.has_float64:
            terms = [xp.astype(term, np.float64) for term in terms]
        # The first terms may be the step's own inputs; after that the sums are ours.
        add = operator.iadd if count > 1 else operator.add
        sums = list(map(add, sums, terms) if count else terms)
        xp.evaluate(*sums)
    return sums


def _fits(backend: Backend, elements: int, itemsize: int) -> bool:
    if backend.on_host:
        return elements * itemsize <= HOST_CACHE
    return elements < 1 << 31 and elements * itemsize <= device_budget(backend) // 3


def _resident(xp: Backend, a: Any) -> Any:
    if not isinstance(a, np.ndarray | Stored) or not (xp.has_float64 or a.dtype == np.float32):
        return a
    dtype = float_dtype(a)
    if isinstance(a, np.ndarray):
        return OnDevice(xp, xp.upload(a, dtype))
    whole = xp.full(a.shape, 0, dtype)
    for start in range(0, a.shape[0], a.height):
        whole = xp.put_rows(whole, start, xp.upload(a[start : start + a.height], dtype))
    return OnDevice(xp, whole)


def _able(xp: Backend, dtype: DTypeLike) -> Backend:
    """`xp`, or the host for float64 work that `xp` can't do."""
    return xp if xp.has_float64 or np.dtype(dtype) != np.float64 else get_backend("numpy")


def _read(xp: Backend, a: Any, where: slice | np.ndarray, dtype: DTypeLike | None) -> Array:
    if not isinstance(a, OnDevice):
        return None if a is None else xp.upload(a[where], dtype or a.dtype)
    if a.backend is xp:
        return _move(xp, xp, xp.take(a.array, where, 0), dtype)
    with a.backend.activate():
        return _move(a.backend, xp, a.backend.take(a.array, where, 0), dtype)


def _move(source: Backend, target: Backend, block: Array, dtype: DTypeLike | None) -> Array:
    """A block on `target`, as `dtype` or else in the nearest precision that `target` has."""
    if block is None:
        return None
    dtype = dtype or (block.dtype if target.has_float64 else np.float32)
    if source is target:
        return target.astype(block, dtype)
    return target.upload(source.download(block)[0], dtype)
