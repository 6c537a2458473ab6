"""The loss of many lanes and its derivatives, by passes over the samples.

Coefficients `b` have a row for each lane and class. Their columns are those of the features, in
`units` that make the features' variances about 1, and then the intercept, which belongs to centred
features. Each target's weights count as summing to 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from afsolvers_backends import Array, Backend

from ...samples.local import LocalRows
from ...samples.matrices import HOST, as_column, as_row
from ..model.design import Centres, DenseDesign, Design
from ..model.sparse_design import SparseDesign
from .response import Response
from .sparse_rows import SparseRows

_BLOCK, _LANES_BLOCK, _LEAST_HEIGHT = 1 << 19, 1 << 16, 256  # what stays in a core's cache
_FEW = 1 << 20  # entries that are best gathered in one go


class Point(NamedTuple):
    """The loss at some coefficients. All but `g` are columns."""

    g: Array
    """Minus the gradient."""
    loss: Array
    variance: Array
    """The mean second derivative."""
    spreads: tuple[Array, ...] = ()
    """The mean squares of the first derivative and the second."""


@dataclass(frozen=True)
class Block:
    """Some samples, as a function of the lanes sees them."""

    xp: Backend
    x: Any
    y: Array
    w: Array
    predictor: Array
    response: Response

    def terms(self) -> tuple[Array, ...]:
        return self.response.family.terms(self.xp, self.y, self.predictor, self.response.classes)

    def mean(self) -> Array:
        return self.response.family.mean(self.xp, self.predictor, self.response.classes)

    def weighted(self, a: Array) -> Array:
        return a if self.w is None else a * self.w

    def total(self, a: Array) -> Array:
        return self.xp.sum(self.weighted(a), 1)

    def products(self, a: Array, x: Any = None) -> list[Array]:
        """The weighted products of each row of `a` with the features, and with the constant."""
        a, x = self.weighted(a), self.x if x is None else x
        return [a @ x if sparse.issparse(x) else self.xp.matmul(a, x), self.xp.sum(a, 1)]


def _step(xp: Backend, x: Any, y: Array, w: Array, *constants: Any) -> Sequence[Array]:
    work, response, targets, levels, shift, columns, coefs, intercepts, *rest = constants
    y, w, offsets = response.read(xp, y, w, targets)
    x = x if shift is None else x - shift
    if coefs is None:
        predictor = xp.full((len(targets), x.shape[0]), 0.0, y.dtype)
    elif sparse.issparse(x):
        predictor = np.ascontiguousarray(((x if columns is None else x[:, columns]) @ coefs.T).T)
    else:
        predictor = xp.matmul(coefs, x if columns is None else xp.take(x, columns, 1), tb=True)
    predictor += intercepts
    if offsets is not None:
        predictor += offsets
    return work(Block(xp, x, y if levels is None else y - levels, w, predictor, response), *rest)


def _gradient(block: Block) -> list[Array]:
    return block.products(block.y - block.mean())


def _point(block: Block, with_spreads: bool) -> list[Array]:
    loss, pull, variance = block.terms()
    squares = (pull * pull, variance * variance) if with_spreads else ()
    return [*block.products(pull), *map(block.total, (loss, variance, *squares))]


def _host(chunk: Any) -> Backend:
    return HOST


def _narrowed(xp: Backend, x: Array, y: Array, w: Array, *constants: Any) -> list[Array]:
    columns, centre, inverse, dtype = constants
    x = xp.take(x, columns, 1) - centre
    x *= inverse
    return [a if a is None else xp.astype(a, dtype) for a in (x, y, w)]


@dataclass(frozen=True)
class Samples:
    """Rows of X and of packed targets, with what turns `b` into a predictor."""

    rows: Any
    response: Response
    shift: np.ndarray | None
    """Taken off each block of X, where doing it after the product would lose digits."""
    centre: np.ndarray
    """What is still to be taken off."""
    units: np.ndarray
    levels: np.ndarray | None
    """Taken off each target."""
    shares: np.ndarray
    """1 over each target's weight."""
    saturated: np.ndarray
    dtype: type = np.float64
    resident: bool = True
    """Whether `b` is to stay on the rows' device, if it can."""
    typical: list[np.ndarray] = field(default_factory=list, init=False)
    """The last shared Hessian, which serves the next lanes too."""

    @classmethod
    def of(cls, design: Design, response: Response, centres: Centres) -> "Samples":
        """In the data's own units, and with weights as they are."""
        shift, centre, ones = None, centres.x, np.ones(response.k)
        if isinstance(design, SparseDesign):
            x, taken = design._shifted[:2] if centre.any() else (design.x, 0)
            rows: Any = SparseRows.of(x, design.y, design.w)
            centre = centre - taken
        else:
            assert isinstance(design, DenseDesign)
            rows = design.rows
            shift, centre = (centre[None], 0 * centre) if centres.far else (None, centre)
        return cls(rows, response, shift, centre, np.ones(design.p), None, ones, 0 * ones)

    @cached_property
    def xp(self) -> Backend:
        """Where `b` and the results are."""
        xp = self.rows.backend
        able = self.resident and (xp.has_float64 or self.dtype is np.float32)
        return xp if able and isinstance(self.rows, LocalRows) else HOST

    @cached_property
    def _frame(self) -> tuple[Array, Array]:
        return as_row(self.xp, 1 / self.units, self.dtype), as_row(self.xp, self.centre, self.dtype)

    def narrowed(self, columns: np.ndarray, dtype: type) -> "Samples":
        """Some columns alone, gathered for many passes."""
        rows, centre, units = self.rows, self.centre[columns], self.units[columns]
        if isinstance(rows, SparseRows):
            rows, centre = rows.narrowed(columns, 1 / units, dtype), centre / units
        else:
            centre = centre if self.shift is None else self.shift[0, columns]
            if dtype is np.float64 and not rows.backend.has_float64:  # which would round the copy
                rows = (
                    rows.on_host()
                    if isinstance(rows, LocalRows)
                    else replace(rows, backend=HOST, choose=_host)
                )
            constants = columns, centre[None], 1 / units[None], np.dtype(dtype)
            if (
                isinstance(rows, LocalRows)
                and rows.backend.on_host
                and rows.n * len(columns) <= _FEW
            ):
                everything = (rows.host_columns(i, np.arange(rows.widths[i])) for i in (1, 2))
                block = rows.host_columns(0, columns), *everything
                rows = LocalRows.of(HOST, *_narrowed(HOST, *block, slice(None), *constants[1:]))
            else:
                rows = rows.prepare(_narrowed, *constants, dtype="f8")
            centre = 0 * centre
        ones = np.ones(len(columns))
        return replace(self, rows=rows, shift=None, centre=centre, units=ones, dtype=dtype)

    def constants(
        self, work: Callable[..., Any], b: Array, targets: np.ndarray, columns: np.ndarray | None
    ) -> tuple[Any, ...]:
        """The step that gives each `Block` to `work`, and its constants. `b` has `columns`."""
        xp, width, (inverse, centre) = self.xp, b.shape[1] - 1, self._frame
        columns = None if width == len(self.units) else columns
        coefs, intercepts = None, xp.take(b, slice(width, None), 1)
        if width:
            if columns is not None:
                inverse, centre = (xp.take(a, columns, 1) for a in self._frame)
            coefs = xp.take(b, slice(0, width), 1) * inverse
            intercepts = intercepts - xp.matmul(coefs, centre, tb=True)
        levels = None if self.levels is None else self.levels[targets, None]
        return _step, work, self.response, targets, levels, self.shift, columns, coefs, intercepts

    def sums(
        self,
        work: Callable[..., Sequence[Array]],
        b: Array,
        targets: np.ndarray,
        *extras: Any,
        columns: np.ndarray | None = None,
        least_height: int = _LEAST_HEIGHT,
    ) -> list[Array]:
        """The sums over all blocks of `work(block, *extras)`."""
        rows, xp = self.rows, self.xp
        height = max(min(_BLOCK // len(self.units), _LANES_BLOCK // len(targets)), least_height)
        over = rows.accumulate if isinstance(rows, LocalRows) and xp is rows.backend else rows.sum
        elements = height * sum(getattr(rows, "widths", ()))
        constants = self.constants(work, b, targets, columns)
        sums = over(*constants, *extras, dtype=self.dtype, elements=elements)
        return [xp.astype(total, self.dtype) for total in sums]

    def in_units(self, products: Array, totals: Array) -> Array:
        """From the result of `Block.products`, the derivatives by `b`."""
        inverse, centre = self._frame
        return self.xp.concatenate([(products - totals * centre) * inverse, totals], 1)

    def column(self, values: np.ndarray, targets: np.ndarray) -> Array:
        return as_column(self.xp, values[targets], self.dtype)

    def gradient(self, b: Array, targets: np.ndarray) -> Array:
        """Minus the gradient, more cheaply than `evaluate` gives it."""
        return self.in_units(*self.sums(_gradient, b, targets)) * self.column(self.shares, targets)

    def evaluate(
        self,
        b: Array,
        targets: np.ndarray,
        columns: np.ndarray | None = None,
        with_spreads: bool = False,
    ) -> Point:
        """The gradient has all features, even if `b` has only some `columns`."""
        products, totals, *means = self.sums(_point, b, targets, with_spreads, columns=columns)
        shares = self.column(self.shares, targets)
        loss, variance, *spreads = (total * shares for total in means)
        loss = loss - self.column(self.saturated, targets)
        return Point(self.in_units(products, totals) * shares, loss, variance, tuple(spreads))
