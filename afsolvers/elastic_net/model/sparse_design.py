"""SciPy sparse X, which is never made dense. The host holds it, whatever the device."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, lsmr

from afsolvers_backends import Array, Backend

from ...runtime.memory import require_memory
from ...samples.affine import require_finite_sparse
from ...samples.compressed import centred_gram, column_sums, parts_of, with_full_columns
from ...samples.factor import Factor, Origin, block_height, empty_factor, require_factor_memory
from ...samples.local import LocalRows
from ...samples.matrices import HOST
from ...samples.moments import Moments, moments, require_moments_memory, summation_error
from .design import Centres, Columns
from .family import GAUSSIAN

_FULL = 0.9  # the share of a column's squares in its mean beyond which it is shifted outright
_SERIAL = 400  # sums of one term at a time err like sums in blocks of this many times the rows


class SparseDesign:
    """Centring is implicit, which is accurate for a column whose mean is small beside its spread.

    Any other column is nearly full, so it is shifted outright at little cost in memory.
    """

    is_sparse = is_local = has_columns = True

    def __init__(self, backend: Backend, x: Any, y: np.ndarray, w: np.ndarray | None) -> None:
        if not x.has_canonical_format:
            x = x.astype(np.float64)
            x.sum_duplicates()
        elif x.dtype != np.float64:
            x = copy(x)
            x.data = x.data.astype(np.float64)
        self.backend, self.x, self.y, self.w = backend, x, y, w
        (self.n, self.p), self.k, self.entries = x.shape, y.shape[1], x.nnz
        self.weights = np.ones(self.n) if w is None else w[:, 0]
        self.weight = float(self.weights.sum())
        self._by_columns: tuple[Any, Any] = None, None
        self._turned: tuple[Any, Any] = None, None

    def subset(self, index: slice | np.ndarray) -> "SparseDesign":
        w = None if self.w is None else self.w[index]
        return SparseDesign(self.backend, self.x[index], self.y[index], w)

    def _sums(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each column's mean and its weighted sum of squares about zero."""
        totals, squares = column_sums(x, self.weights)
        return totals / (self.weight or 1), squares

    @cached_property
    def _shifted(self) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        """X - shift, the shift, and that matrix's means and centred sums of squares."""
        x, shift = self.x, np.zeros(self.p)
        means, squares = self._sums(x)
        if not np.isfinite(squares).all():
            require_finite_sparse(x)
            raise ValueError("X has values too large for their squares to be summed.")
        full = np.flatnonzero(self.weight * means**2 > _FULL * squares)
        if len(full):
            x = x.tocsc()
            block = x[:, full].toarray().T
            shift[full] = block[:, self.weights.argmax()]
            block -= shift[full, None]
            x = with_full_columns(x, full, block)
            means[full], squares[full] = block @ self.weights / self.weight, block**2 @ self.weights
        return x, shift, means, squares - self.weight * means**2

    def moments(self, *, diagonal: bool, cross: bool = True, resident: bool = False) -> Moments:
        require_moments_memory(self.p, self.k, diagonal, "column")
        x, shift, means, squares = self._shifted
        targets = LocalRows.of(HOST, self.y, None, self.w)
        of_y = moments(targets, diagonal=True, names=["y"])
        weighted = (self.y - of_y.x_mean) * self.weights[:, None]
        xy = x.T @ weighted - np.outer(means, weighted.sum(0))
        centres = Centres(means + shift, of_y.x_mean)
        xx = squares if diagonal else centred_gram(x, self.weights, means)
        inflation = 1 + (self.weight * means**2 / np.maximum(squares, 1e-300)).max()
        rounding = max(summation_error(_SERIAL * self.n, inflation), of_y.rounding)
        return Moments(self.weight, *centres[:2], xx, xy, of_y.xx, rounding)

    def factor(self, origin: Origin, columns: np.ndarray | None = None) -> Factor:
        x = (self.x if columns is None else self.x[:, columns]).tocsr()
        origin, p = origin if columns is None else (origin[0][columns], origin[1]), x.shape[1]
        require_factor_memory(self.n, p, self.k)
        total, height = empty_factor(p, self.k), block_height(p, self.k)
        for first in range(0, self.n, height):
            rows = slice(first, first + height)
            y = self.y[rows].astype(np.float64)
            total += Factor.of_block(x[rows].toarray(), y, self.weights[rows, None], origin)
        return total

    def _about(self, centres: Centres) -> tuple[Any, np.ndarray]:
        """X as it is best multiplied, and what is still to be taken off its columns."""
        if not centres.x.any():
            return self.x, centres.x
        x, shift, means, _ = self._shifted
        return x, means if np.array_equal(means + shift, centres.x) else centres.x - shift

    def _take(self, columns: np.ndarray | None, centres: Centres) -> tuple[Any, np.ndarray]:
        """Weighted columns in CSC form, and the means that are still to be taken off them."""
        x, means = self._about(centres)
        if self._by_columns[0] is not x:
            by_columns = copy(x.tocsc())
            if self.w is not None:
                roots = np.sqrt(self.weights).take(by_columns.indices, mode="clip")
                by_columns.data = np.multiply(roots, by_columns.data, roots)
            self._by_columns = x, by_columns
        x = self._by_columns[1]
        return (x, means) if columns is None else (x[:, columns], means[columns])

    def gram(self, columns: np.ndarray, centres: Centres) -> np.ndarray:
        x, means = self._about(centres)
        part = x[:, columns].tocsr()
        part.sort_indices()
        return centred_gram(part, self.weights, means[columns])

    def weighted_targets(self, targets: np.ndarray, centres: Centres) -> np.ndarray:
        """Centred targets times the roots of the weights, one a row."""
        ys = (self.y[:, targets] - centres.y[targets]).T * np.sqrt(self.weights)
        return np.ascontiguousarray(ys)

    def columns(self, columns: np.ndarray | None, targets: np.ndarray, centres: Centres) -> Columns:
        part, means = self._take(columns, centres)
        return Columns(parts_of(part), means, self.weighted_targets(targets, centres))

    def _predicted(
        self, coefs: np.ndarray, targets: np.ndarray, centres: Centres
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The lanes' centred targets and predictors, and the weights."""
        (x, means), used = self._about(centres), np.flatnonzero(coefs.any(0))
        offsets = centres.y[targets] - coefs @ means
        if x.format == "csc" or len(coefs) > 2:
            x, coefs = x[:, used], coefs[:, used]
        return self.y[:, targets] - offsets, x @ coefs.T, self.weights[:, None]

    def cross(self, xp: Backend, targets: np.ndarray, centres: Centres) -> Array:
        return xp.upload(self.gradients(np.zeros((len(targets), self.p)), targets, centres), "f8")

    def gradients(self, coefs: np.ndarray, targets: np.ndarray, centres: Centres) -> np.ndarray:
        x, means = self._about(centres)
        pull = GAUSSIAN.pull(HOST, *self._predicted(coefs, targets, centres))
        return (self._transposed(x) @ pull).T - np.outer(pull.sum(0), means)

    def _transposed(self, x: Any) -> Any:
        """SciPy takes longer to make this view than to multiply by a small matrix."""
        if self._turned[0] is not x:
            self._turned = x, x.T
        return self._turned[1]

    def normal(self, coefs: np.ndarray, centres: Centres) -> tuple[np.ndarray, np.ndarray]:
        x, means = self._about(centres)
        fitted = x @ coefs.T
        fitted -= coefs @ means
        pull = fitted if self.w is None else fitted * self.w
        products = self._transposed(x) @ pull
        products -= means[:, None] * HOST.sum(pull, 0)
        return products.T, HOST.dots(fitted, pull)[0]

    def losses(self, coefs: np.ndarray, targets: np.ndarray, centres: Centres) -> np.ndarray:
        require_finite_sparse(self.x)
        losses = GAUSSIAN.loss(HOST, *self._predicted(coefs, targets, centres))[0]
        if not np.isfinite(losses).all():
            LocalRows.of(HOST, self.y).require_finite(["y"])
        return losses

    def implicit(self, centres: Centres, columns: np.ndarray | None = None) -> "Implicit":
        return Implicit(*self._take(columns, centres), np.sqrt(self.weights))


@dataclass(frozen=True)
class Implicit:
    """The centred, weighted X, with the products and columns of a dense matrix."""

    x: Any
    means: np.ndarray
    roots: np.ndarray
    __array_ufunc__ = None  # so that NumPy leaves `r @ self` to us

    @property
    def shape(self) -> tuple[int, int]:
        return self.x.shape

    def __matmul__(self, b: np.ndarray) -> np.ndarray:
        return self.x @ b - self.roots * (self.means @ b)

    def __rmatmul__(self, r: np.ndarray) -> np.ndarray:
        return r @ self.x - self.means * (self.roots @ r)

    def __getitem__(self, index: tuple[slice, np.ndarray]) -> np.ndarray:
        size = len(index[1])
        what = f"The QR factor of the {size:,} features in play"
        require_memory(32.0 * size * (len(self.roots) + size), what, "Raise alpha or l1_ratio.")
        return self.x[index].toarray() - np.outer(self.roots, self.means[index[1]])

    def kernel(self, features: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """Z Z', for Z some columns times their scales."""
        z, means = self.x[:, features] @ sparse.diags(scales), self.means[features] * scales
        across = np.outer(z @ means - self.roots * (means @ means / 2), self.roots)
        return (z @ z.T).toarray() - across - across.T

    def ridge(self, y: np.ndarray, a2: float, units: np.ndarray, most: int) -> np.ndarray:
        """By LSMR, the b of least norm that minimizes |y - X b|^2 + a2 |b / units|^2."""
        scaled = LinearOperator(
            self.shape, lambda v: self @ (units * v), lambda r: units * (r @ self), dtype=float
        )
        return units * lsmr(scaled, y, a2**0.5, atol=0, btol=0, conlim=0, maxiter=most)[0]
