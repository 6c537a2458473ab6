"""What the solvers ask of the samples, and the answers for dense data."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Protocol

import numpy as np

from afsolvers_backends import Array, Backend

from ..samples.factor import Factor, factor
from ..samples.local import LocalRows
from ..samples.moments import Moments, centred, moments
from ..samples.rows import Rows
from .compiled.column_descent import Csc

_FIRST = np.zeros(1, np.intp)


@dataclass(frozen=True)
class Columns:
    """Some columns and targets on the host, as `descend_on_columns` takes them."""

    csc: Csc
    means: np.ndarray
    ys: np.ndarray


class Design(Protocol):
    """Weighted samples X (n x p) and Y (n x k)."""

    backend: Backend
    n: int
    p: int
    k: int
    entries: int
    """How many numbers of X a pass reads."""
    is_sparse: bool
    has_columns: bool
    """Whether a few columns can be had without a pass."""

    def subset(self, index: slice | np.ndarray) -> "Design":
        """Some of the samples."""

    def moments(self, *, diagonal: bool) -> Moments: ...

    def factor(self) -> Factor: ...

    def gram(self, columns: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """The weighted products of `columns`, each less its `centre`."""

    def columns(
        self, columns: np.ndarray, centre: np.ndarray, targets: np.ndarray, y_centre: np.ndarray
    ) -> Columns:
        """`columns` and `targets`, less their centres and times the roots of the weights."""

    def gradients(
        self, coefs: np.ndarray, offsets: np.ndarray, targets: np.ndarray, centre: np.ndarray
    ) -> np.ndarray:
        """(X - centre)' W r for each row of `coefs`, with r = y - offset - X b."""

    def squared_errors(
        self, coefs: np.ndarray, offsets: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """r' W r for each row of `coefs`, and the sum of the weights."""


def _gram(xp: Backend, x: Array, y: Array, w: Array, columns: Array, centre: Array) -> list[Array]:
    z = centred(xp, xp.take(x, columns, 1), centre, None if w is None else xp.sqrt(w))
    return [xp.matmul(z, z, ta=True)]


def _gather(rows: LocalRows, array: int, columns: np.ndarray, centre: np.ndarray) -> np.ndarray:
    block, w = rows.host_columns(array, columns), rows.host_columns(2, _FIRST)
    block -= centre
    return block if w is None else block * np.sqrt(w)


def _residuals(xp: Backend, x: Array, y: Array, model: Sequence[Array]) -> Array:
    columns, coefs, offsets, targets = model
    r = xp.take(y, targets, 1) - offsets
    return r - xp.matmul(xp.take(x, columns, 1), coefs, tb=True)


def _gradients(xp: Backend, x: Array, y: Array, w: Array, *model: Array) -> list[Array]:
    r = centred(xp, _residuals(xp, x, y, model), None, w)
    return [xp.matmul(r, x, ta=True), xp.sum(r, 0)]


def _squared_errors(xp: Backend, x: Array, y: Array, w: Array, *model: Array) -> list[Array]:
    r = _residuals(xp, x, y, model)
    if w is None:
        return [xp.dots(r, r)]
    return [xp.dots(r, r * w), xp.sum(w, 0)]


class DenseDesign:
    """Samples behind `Rows`: in memory, mapped, on a device or on a cluster."""

    is_sparse = False

    def __init__(self, rows: Rows) -> None:
        self.rows, self.backend, self.n = rows, rows.backend, rows.n
        self.p, self.k = rows.widths[:2]
        self.entries = self.n * self.p
        # A column of tall data is as costly to gather as a pass, and its length has no bound.
        self.has_columns = isinstance(rows, LocalRows) and self.n < self.p

    def subset(self, index: slice | np.ndarray) -> "DenseDesign":
        return DenseDesign(self.rows.subset(index))

    def moments(self, *, diagonal: bool) -> Moments:
        return moments(self.rows, diagonal=diagonal)

    def factor(self) -> Factor:
        return factor(self.rows)

    def gram(self, columns: np.ndarray, centre: np.ndarray) -> np.ndarray:
        if isinstance(rows := self.rows, LocalRows) and self.has_columns and self.backend.on_host:

            def part(span: slice) -> np.ndarray:
                z = _gather(rows.subset(span), 0, columns, centre)
                return z.T @ z

            return reduce(operator.iadd, rows.share(part, (1 << 16) // len(columns) + 1))
        elements = max(1 << 19, min(2 * len(columns) * self.p, 1 << 22))
        return self.rows.sum(_gram, columns, centre[None], dtype="f8", elements=elements)[0]

    def columns(
        self, columns: np.ndarray, centre: np.ndarray, targets: np.ndarray, y_centre: np.ndarray
    ) -> Columns:
        assert isinstance(self.rows, LocalRows)
        values = _gather(self.rows, 0, columns, centre).T.ravel()
        csc = values, np.empty(0, np.uint32), np.arange(len(columns) + 1) * self.n
        ys = np.ascontiguousarray(_gather(self.rows, 1, targets, y_centre).T)
        return Columns(csc, np.zeros(len(columns)), ys)

    def gradients(
        self, coefs: np.ndarray, offsets: np.ndarray, targets: np.ndarray, centre: np.ndarray
    ) -> np.ndarray:
        products, totals = self._pass(_gradients, coefs, offsets, targets)
        products -= totals.T * centre
        return products

    def squared_errors(
        self, coefs: np.ndarray, offsets: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, float]:
        squares, *weight = self._pass(_squared_errors, coefs, offsets, targets, dense=True)
        if not np.isfinite(squares).all():
            self.rows.require_finite(["X", "y"])
        return squares[0], weight[0].item() if weight else self.n

    def _pass(
        self,
        step: Array,
        coefs: np.ndarray,
        offsets: np.ndarray,
        targets: np.ndarray,
        dense: bool = False,
    ) -> list[np.ndarray]:
        used = np.flatnonzero(coefs.any(0))
        # Gathering a column costs about as much as multiplying by 48 of them.
        gather = not dense and 0 < len(used) * (48 + len(coefs)) < self.p * len(coefs)
        columns = used if gather else slice(None)
        width = self.p + self.k
        height = max((1 << 19) // width, min(64 * len(coefs), (1 << 21) // width), 1)
        height = min(height, max((1 << 21) // len(coefs), 1))
        model = columns, coefs[:, columns], offsets[None], targets
        return self.rows.sum(step, *model, dtype="f8", elements=height * width)
