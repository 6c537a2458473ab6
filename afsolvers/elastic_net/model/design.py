"""What the solvers ask of the samples, and the answers for dense data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from afsolvers_backends import Array, Backend

from ...runtime.devices import OnDevice
from ...runtime.memory import HOST_CACHE
from ...samples.factor import Factor, Origin, factor
from ...samples.local import LocalRows
from ...samples.matrices import HOST, as_row, product
from ...samples.moments import Moments, centred, moments
from ...samples.rows import Rows, Step
from .family import GAUSSIAN

_ROUGH_SHARE = 0.02  # of a typical product, which the error of a rough one may reach
_ROUGH_RANGE = 1e12  # of the columns' lengths, for float32 neither to overflow nor to underflow
_LARGEST_TURNED = HOST_CACHE // 4  # bytes; each fold may have a copy
_TURNED_ROWS = 256  # at a time, so that their cache lines last
_ROUGH_ROWS = 1024  # in one product, whose error grows with them
_FIRST = np.zeros(1, np.intp)
_GATHER_COST = 48  # gathering a column costs about as much as multiplying by this many


class Centres(NamedTuple):
    """What is taken off the columns of X and Y."""

    x: np.ndarray
    y: np.ndarray
    far: bool = False
    """Whether `x` must come off before a product, lest the product lose digits."""


@dataclass(frozen=True)
class Columns:
    """Some columns and targets on the host, as `descend_on_columns` takes them."""

    csc: tuple[np.ndarray, np.ndarray, np.ndarray]
    means: np.ndarray
    ys: np.ndarray

    @classmethod
    def of_rows(cls, rows: np.ndarray, ys: np.ndarray) -> "Columns":
        """From centred, dense columns, held as rows."""
        csc = rows.ravel(), np.empty(0, np.uint32), np.arange(len(rows) + 1) * rows.shape[1]
        return cls(csc, np.zeros(len(rows)), ys)

    @property
    def dense(self) -> np.ndarray:
        """Such columns, as columns."""
        return self.csc[0].reshape(len(self.means), -1).T


class Design(Protocol):
    """Weighted samples X (n x p) and Y (n x k). Residuals r are those of the centred samples."""

    backend: Backend
    n: int
    p: int
    k: int
    entries: int
    """How many numbers of X a pass reads."""
    is_sparse: bool
    is_local: bool
    """Whether this process has all the rows."""
    has_columns: bool
    """Whether a few columns can be had without a pass."""

    def subset(self, index: slice | np.ndarray) -> "Design":
        """Some of the samples."""

    def moments(self, *, diagonal: bool, cross: bool = True, resident: bool = False) -> Moments: ...

    def factor(self, origin: Origin, columns: np.ndarray | None = None) -> Factor:
        """The factor of all columns or of some, with means relative to `origin`."""

    def gram(self, columns: np.ndarray, centres: Centres) -> np.ndarray:
        """The weighted products of centred `columns`."""

    def columns(self, columns: np.ndarray | None, targets: np.ndarray, centres: Centres) -> Columns:
        """`columns`, or all for None, and `targets`, centred and times the roots of the weights."""

    def cross(self, xp: Backend, targets: np.ndarray, centres: Centres) -> Array:
        """X'W y for each target, as a row on `xp`, given the rows' own means or no centres."""

    def gradients(self, coefs: np.ndarray, targets: np.ndarray, centres: Centres) -> np.ndarray:
        """X'W r for each row of `coefs`."""

    def normal(self, coefs: np.ndarray, centres: Centres) -> tuple[np.ndarray, np.ndarray]:
        """X'W X b and b'X'W X b for each row b of `coefs`."""

    def losses(self, coefs: Array, targets: np.ndarray, centres: Centres) -> np.ndarray:
        """r'W r / 2 for each row of `coefs`, which for local, dense rows may be on their device."""


def _gram(xp: Backend, x: Array, y: Array, w: Array, columns: Array, centre: Array) -> list[Array]:
    z = centred(xp, xp.take(x, columns, 1), centre, None if w is None else xp.sqrt(w))
    return [xp.matmul(z, z, ta=True)]


def _predicted(xp: Backend, x: Array, y: Array, model: Sequence[Array]) -> tuple[Array, ...]:
    """The shifted X, and the lanes' shifted targets and predictors."""
    columns, coefs, targets, x_shift, y_shift = model
    x = centred(xp, x, x_shift, None)
    predictor = 0.0 if coefs is None else xp.matmul(xp.take(x, columns, 1), coefs, tb=True)
    return x, xp.take(y, targets, 1) - y_shift, predictor


def _gradients(xp: Backend, x: Array, y: Array, w: Array, *model: Array) -> list[Array]:
    x, y, predictor = _predicted(xp, x, y, model)
    pull = GAUSSIAN.pull(xp, y, predictor, w)
    return [xp.matmul(pull, x, ta=True), xp.sum(pull, 0)]


def _losses(xp: Backend, x: Array, y: Array, w: Array, *model: Array) -> list[Array]:
    _, y, predictor = _predicted(xp, x, y, model)
    return [GAUSSIAN.loss(xp, y, predictor, w)]


def _normal(xp: Backend, x: Array, y: Array, w: Array, coefs: Array, centre: Array) -> list[Array]:
    z = centred(xp, x, centre, None if w is None else xp.sqrt(w))
    fitted = xp.matmul(z, coefs, tb=True)
    return [xp.matmul(fitted, z, ta=True), xp.dots(fitted, fitted)]


def _columns(xp: Backend, x: Array, y: Array, w: Array, columns: np.ndarray) -> list[Array]:
    return [xp.take(x, columns, 1), y, w]


def _can_slice(rows: LocalRows) -> bool:
    return isinstance((rows.originals or rows.arrays)[1], np.ndarray | OnDevice)


def _span_of(array: Any, span: slice) -> Any:
    if isinstance(array, OnDevice):
        return OnDevice(array.backend, array.backend.take(array.array, span, 1))
    return array[:, span]


class DenseDesign:
    """Samples behind `Rows`: in memory, mapped, on a device or on a cluster."""

    is_sparse = False
    _gathered = 0

    def __init__(self, rows: Rows) -> None:
        self.rows, self.backend, self.n = rows, rows.backend, rows.n
        self.p, self.k = rows.widths[:2]
        self.entries, self.is_local = self.n * self.p, isinstance(rows, LocalRows)
        # The columns of tall data have no bound on their length.
        self.has_columns = self.is_local and (self.n < self.p or 8 * self.entries <= HOST_CACHE)

    def subset(self, index: slice | np.ndarray) -> "DenseDesign":
        return DenseDesign(self.rows.subset(index))

    def moments(self, *, diagonal: bool, cross: bool = True, resident: bool = False) -> Moments:
        return moments(self.rows, diagonal=diagonal, cross=cross, resident=resident)

    def factor(self, origin: Origin, columns: np.ndarray | None = None) -> Factor:
        if columns is None:
            return factor(self.rows, origin)
        rows = self.rows.on_host() if isinstance(self.rows, LocalRows) else self.rows
        return factor(rows.prepare(_columns, columns, dtype="f8"), (origin[0][columns], origin[1]))

    def gram(self, columns: np.ndarray, centres: Centres) -> np.ndarray:
        centre = centres.x[columns]
        elements = max(1 << 19, min(2 * len(columns) * self.p, 1 << 22))
        return self.rows.sum(_gram, columns, centre[None], dtype="f8", elements=elements)[0]

    def columns(self, columns: np.ndarray | None, targets: np.ndarray, centres: Centres) -> Columns:
        columns = np.arange(self.p) if columns is None else columns
        self.gather(columns, centres, rows := np.empty((len(columns), self.n)))
        return Columns.of_rows(rows, self.weighted_targets(targets, centres))

    def gather(self, columns: np.ndarray, centres: Centres, out: np.ndarray) -> None:
        """Write some columns, centred and times the roots of the weights, as the rows of `out`."""
        assert isinstance(self.rows, LocalRows)
        self._gathered += len(columns)
        size = self.entries * self.rows.arrays[0].dtype.itemsize
        if self._gathered > self.p // 2 and size <= _LARGEST_TURNED:
            np.subtract(self._turned.take(columns, 0), centres.x[columns, None], out)
        elif len(columns):
            np.subtract(self.rows.host_columns(0, columns).T, centres.x[columns, None], out)
        if self._roots is not None:
            out *= self._roots

    @cached_property
    def _turned(self) -> np.ndarray:
        """X's columns as rows, for when gathering them has cost as much as this copy does."""
        assert isinstance(self.rows, LocalRows)
        rows = self.rows.on_host()
        (x,) = next(replace(rows, arrays=rows.arrays[:1]).blocks(None, self.n))
        if x.flags.f_contiguous:
            return x.T
        turned = np.empty(x.shape[::-1], x.dtype)
        for first in range(0, self.n, _TURNED_ROWS):
            turned[:, first : first + _TURNED_ROWS] = x[first : first + _TURNED_ROWS].T
        return turned

    def weighted_targets(self, targets: np.ndarray, centres: Centres) -> np.ndarray:
        """Centred targets times the roots of the weights, one a row."""
        assert isinstance(self.rows, LocalRows)
        ys = np.subtract(self.rows.host_columns(1, targets).T, centres.y[targets, None], order="C")
        return ys if self._roots is None else ys * self._roots

    @cached_property
    def _roots(self) -> np.ndarray | None:
        return np.sqrt(self.weights()) if self.rows.widths[2] else None

    def has_rough_products(self, norms: np.ndarray, lengths: np.ndarray) -> bool:
        """Whether BLAS can read X as it is, and err little, given its columns' centred `norms` and
        their `lengths` about zero."""
        rows = self.rows
        if not (isinstance(rows, LocalRows) and self.backend.on_host) or rows.stages:
            return False
        x = rows.arrays[0]
        if not (isinstance(x, np.ndarray) and x.dtype in ("f4", "f8") and x.flags.forc):
            return False
        error = np.finfo(x.dtype).eps * min(len(x), _ROUGH_ROWS)
        loss = error * len(x) ** 0.5 * np.mean(lengths / norms)
        in_range = 1 / _ROUGH_RANGE < lengths.min() <= lengths.max() < _ROUGH_RANGE
        return loss < _ROUGH_SHARE and in_range and len(x) <= 2 * self.n

    def rough_products(
        self, residuals: np.ndarray, centres: Centres
    ) -> tuple[np.ndarray, np.ndarray]:
        """X'W r for rows of residuals that hold the roots of the weights, in X's own precision and
        without centring; and a bound on each row's error, over a column's length about zero."""
        rows, lengths = self.rows, np.sqrt(np.einsum("ij,ij->i", residuals, residuals))
        assert isinstance(rows, LocalRows)
        x, pulls = rows.arrays[0], residuals if self._roots is None else residuals * self._roots
        root = self.n**0.5 if self._roots is None else np.linalg.norm(self._roots)
        height = _ROUGH_ROWS if x.dtype == np.float32 else len(x)
        errors = (min(len(x), height) + 4) * float(np.finfo(x.dtype).eps) / 2 * lengths
        if centres.x.any():
            errors += np.abs(pulls.sum(1)) / root
        if not (isinstance(rows.index, range) and rows.index == range(len(x))):
            places = np.arange(len(x))[rows.where()]  # reading the other rows beats copying these
            pulls = np.array([np.bincount(places, pull, len(x)) for pull in pulls])
        unit = 2.0 ** np.frexp(np.abs(pulls).max())[1]
        pulls, total = (pulls / unit).astype(x.dtype), np.zeros((len(pulls), self.p))
        for first in range(0, len(x), height):
            total += product(HOST, pulls[:, first : first + height], x[first : first + height])
        return total * unit, errors

    def held(self, xp: Backend, centres: Centres, targets: np.ndarray | None = None) -> Array:
        """All of X, or some `targets`, centred and times the roots of the weights, on `xp`."""
        rows, among = (self.rows, None) if targets is None else self._narrowed(targets)
        assert isinstance(rows, LocalRows)
        rows = rows if xp is rows.backend else rows.on_host()
        wanted = rows.arrays[targets is not None], rows.arrays[2]
        dtype = None if xp.on_host else np.float64  # NumPy widens as it subtracts
        block, w = next(replace(rows, arrays=wanted).blocks(dtype, rows.n))
        if among is not None:
            block = xp.take(block, among, 1)
        centre = as_row(xp, centres.x if targets is None else centres.y[targets])
        block = xp.astype(centred(xp, block, centre, None if w is None else xp.sqrt(w)), np.float64)
        xp.evaluate(block)
        return block

    def with_columns(self, xp: Backend, x: Array) -> "DenseDesign":
        """The same targets and weights, with another X."""
        rows = self.rows
        assert isinstance(rows, LocalRows)
        x = x if xp.on_host else OnDevice(xp, x)
        arrays, originals = (x, *rows.arrays[1:]), rows.originals and (x, *rows.originals[1:])
        widths = x.shape[1], *rows.widths[1:]
        return DenseDesign(replace(rows, arrays=arrays, originals=originals, widths=widths))

    def weights(self) -> np.ndarray:
        assert isinstance(self.rows, LocalRows)
        w = self.rows.host_columns(2, _FIRST)
        return np.ones(self.n) if w is None else w[:, 0]

    def _narrowed(self, targets: np.ndarray) -> tuple[Rows, slice | np.ndarray]:
        """Rows that read no more of Y than the span of `targets`, and their places in that."""
        rows, first, last = self.rows, int(targets.min()), int(targets.max())
        if isinstance(rows, LocalRows) and last - first + 1 < self.k and _can_slice(rows):
            span = slice(first, last + 1)
            arrays, originals = (
                held and (held[0], _span_of(held[1], span), held[2])
                for held in (rows.arrays, rows.originals)
            )
            widths = self.p, last - first + 1, rows.widths[2]
            rows = replace(rows, arrays=arrays, originals=originals, widths=widths)  # type: ignore[arg-type]
            targets = targets - first
        whole = len(targets) == rows.widths[1] and (targets == np.arange(len(targets))).all()
        return rows, slice(None) if whole else targets

    def cross(self, xp: Backend, targets: np.ndarray, centres: Centres) -> Array:
        products, totals = self._pass(xp, _gradients, slice(None), None, targets, centres)
        return products if centres.far else products - xp.transpose(totals) * as_row(xp, centres.x)

    def gradients(self, coefs: np.ndarray, targets: np.ndarray, centres: Centres) -> np.ndarray:
        used = np.flatnonzero(coefs.any(0))
        gather = len(used) * (_GATHER_COST + len(coefs)) < self.p * len(coefs)
        columns = used if gather else slice(None)
        chosen = coefs[:, columns] if len(used) else None
        products, totals = self._pass(HOST, _gradients, columns, chosen, targets, centres)
        if not centres.far:
            products -= totals.T * centres.x
        return products

    def normal(self, coefs: np.ndarray, centres: Centres) -> tuple[np.ndarray, np.ndarray]:
        elements = max(1 << 17, min(4 * coefs.size, 1 << 22))
        sums = self.rows.sum(_normal, coefs, centres.x[None], dtype="f8", elements=elements)
        return sums[0], sums[1][0]

    def losses(self, coefs: Array, targets: np.ndarray, centres: Centres) -> np.ndarray:
        (losses,) = self._pass(
            HOST, _losses, slice(None), coefs, targets, centres._replace(far=True)
        )
        if not np.isfinite(losses).all():
            self.rows.require_finite(["X", "y"])
        return losses[0]

    def _pass(
        self,
        xp: Backend,
        step: Step,
        columns: Any,
        coefs: Array,
        targets: np.ndarray,
        centres: Centres,
    ) -> list[Array]:
        rows, among = self._narrowed(targets)
        x_shift, y_shift = centres.x[None] if centres.far else None, centres.y[targets]
        if x_shift is None and coefs is not None:
            y_shift = y_shift - coefs @ centres.x[columns]
        width, lanes = sum(rows.widths), len(targets)
        height = max((1 << 19) // width, min(64 * lanes, (1 << 21) // width), 1)
        height = min(height, max((1 << 21) // lanes, 1))
        model = columns, coefs, among, x_shift, y_shift[None]
        if xp is rows.backend and isinstance(rows, LocalRows):
            return rows.accumulate(step, *model, dtype="f8", elements=height * width)
        sums = rows.sum(step, *model, dtype="f8", elements=height * width)
        return [xp.upload(total, np.float64) for total in sums]
