"""SciPy sparse X, which is never made dense. The host holds it, whatever the device."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, lsmr

from afsolvers_backends import Backend, get_backend

from ..runtime.lazy import lazy
from ..samples.affine import require_finite_sparse
from ..samples.factor import Factor, block_height, empty_factor, require_factor_memory
from ..samples.local import LocalRows
from ..samples.moments import Moments, moments, require_moments_memory
from .design import Columns


class SparseDesign:
    """Centring is implicit, which is accurate for a column whose mean is small beside its spread.

    Any other column is nearly full, so it is shifted outright at little cost in memory.
    """

    is_sparse = True

    def __init__(self, backend: Backend, x: Any, y: np.ndarray, w: np.ndarray | None) -> None:
        x = x.astype(np.float64, copy=False)
        if not x.has_canonical_format:
            x = x.copy()
            x.sum_duplicates()
        self.backend, self.x, self.y, self.w = backend, x, y, w
        (self.n, self.p), self.k, self.entries = x.shape, y.shape[1], x.nnz
        self.has_columns = True
        self.weights = np.ones(self.n) if w is None else w[:, 0]
        self.weight = float(self.weights.sum())

    def subset(self, index: slice | np.ndarray) -> "SparseDesign":
        w = None if self.w is None else self.w[index]
        return SparseDesign(self.backend, self.x[index], self.y[index], w)

    def _sums(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each column's mean and its weighted sum of squares about zero."""
        squared = type(x)((np.square(x.data), x.indices, x.indptr), x.shape)
        return x.T @ self.weights / (self.weight or 1), squared.T @ self.weights

    @lazy
    def _shifted(self) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        """X - shift, the shift, and that matrix's means and centred sums of squares."""
        x, shift = self.x, np.zeros(self.p)
        with np.errstate(over="ignore"):
            means, squares = self._sums(x)
        if not np.isfinite(squares).all():
            require_finite_sparse(x)
            raise ValueError("X has values too large for their squares to be summed.")
        full = np.flatnonzero(self.weight * means**2 > 0.9 * squares)
        if len(full):
            shift[full] = x[[self.weights.argmax()]].toarray()[0, full]
            ones = sparse.csc_array(np.ones((self.n, 1)))
            x = (sparse.csc_array(x) - ones @ sparse.csr_array(shift[None])).tocsc()
            means, squares = self._sums(x)
        return x, shift, means, squares - self.weight * means**2

    def moments(self, *, diagonal: bool) -> Moments:
        require_moments_memory(self.p, self.k, diagonal, "column")
        x, shift, means, squares = self._shifted
        targets = LocalRows.of(get_backend("numpy"), self.y, None, self.w)
        of_y = moments(targets, diagonal=True, names=["y"])
        weighted = (self.y - of_y.x_mean) * self.weights[:, None]
        xy = x.T @ weighted - np.outer(means, weighted.sum(0))
        xx = squares if diagonal else self.gram(np.arange(self.p), means + shift)
        return Moments(self.weight, means + shift, of_y.x_mean, xx, xy, of_y.xx)

    def factor(self) -> Factor:
        require_factor_memory(self.n, self.p, self.k)
        total, x, height = (
            empty_factor(self.p, self.k),
            self.x.tocsr(),
            block_height(self.p, self.k),
        )
        for first in range(0, self.n, height):
            rows = slice(first, first + height)
            y = self.y[rows].astype(np.float64)
            total += Factor.of_block(x[rows].toarray(), y, self.weights[rows, None])
        return total

    def _take(self, columns: np.ndarray, centre: np.ndarray) -> tuple[Any, np.ndarray]:
        """Weighted columns in CSC form, and the means that are still to be taken off them."""
        x, _, means, _ = self._shifted
        part = (x if centre.any() else self.x)[:, columns].tocsc()
        if self.w is not None:
            part.data *= np.sqrt(self.weights)[part.indices]
        return part, means[columns] if centre.any() else centre

    def gram(self, columns: np.ndarray, centre: np.ndarray) -> np.ndarray:
        part, means = self._take(columns, centre)
        gram = (part.T @ part).toarray(order="C")
        gram -= np.outer(self.weight * means, means)
        return gram

    def columns(
        self, columns: np.ndarray, centre: np.ndarray, targets: np.ndarray, y_centre: np.ndarray
    ) -> Columns:
        part, means = self._take(columns, centre)
        part.sort_indices()
        csc = part.data, part.indices.astype(np.uint32), part.indptr.astype(np.int64)
        ys = (self.y[:, targets] - y_centre).T * np.sqrt(self.weights)
        return Columns(csc, means, np.ascontiguousarray(ys))

    def _residuals(self, coefs: np.ndarray, offsets: np.ndarray, targets: np.ndarray) -> np.ndarray:
        x, used = self.x, np.flatnonzero(coefs.any(0))
        if x.format == "csc" or len(coefs) > 2:
            x, coefs = x[:, used], coefs[:, used]
        return self.y[:, targets] - offsets - x @ coefs.T

    def gradients(
        self, coefs: np.ndarray, offsets: np.ndarray, targets: np.ndarray, centre: np.ndarray
    ) -> np.ndarray:
        r = self._residuals(coefs, offsets, targets) * self.weights[:, None]
        return (self.x.T @ r).T - np.outer(r.sum(0), centre)

    def squared_errors(
        self, coefs: np.ndarray, offsets: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, float]:
        require_finite_sparse(self.x)
        squares = self.weights @ self._residuals(coefs, offsets, targets) ** 2
        if not np.isfinite(squares).all():
            LocalRows.of(get_backend("numpy"), self.y).require_finite(["y"])
        return squares, self.weight

    def least_squares(
        self, target: int, centre: np.ndarray, y_centre: float, scale: np.ndarray, most: int
    ) -> np.ndarray:
        """The least-squares b with the least norm of b / scale, by LSMR. A scale of 0 fixes b."""
        root = np.sqrt(self.weights)
        operator = LinearOperator(
            (self.n, self.p),
            matvec=lambda v: root * (self.x @ (scale * v) - centre @ (scale * v)),
            rmatvec=lambda r: scale * (self.x.T @ (root * r) - centre * (root @ r)),
            dtype=float,
        )
        y = root * (self.y[:, target] - y_centre)
        return scale * lsmr(operator, y, atol=0, btol=0, conlim=0, maxiter=most)[0]
