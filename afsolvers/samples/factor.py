"""The QR factor of the centred data, for problems too ill-conditioned for a Gram matrix."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import lapack

from ..runtime.memory import require_memory
from ..runtime.threads import interruptible
from .local import LocalRows
from .matrices import EPS
from .moments import Moments, summation_error
from .rows import Rows

_PANELS = 32, 64  # columns at a time, in a narrow factor and in a wide one
_WIDE = 1000

Origin = tuple[np.ndarray, np.ndarray]
"""Points near the means of X and Y. Means relative to them keep their digits as blocks pool."""


@dataclass(frozen=True)
class Factor:
    """A few rows with the same least-squares problem as all: the weighted, centred residual has
    |y - X b|^2 = |z - r b|^2 + rest. `a + b` pools two sets of rows."""

    weight: float
    x_mean: np.ndarray
    y_mean: np.ndarray
    r: np.ndarray
    """(m, p): upper triangular if m = p, else the m < p rows themselves."""
    z: np.ndarray
    """(m, k)."""
    rest: np.ndarray
    """(k,)."""
    blur: np.ndarray | None = None
    """(p + k,) for rows that came as moments: products of two columns are off by their blurs'."""

    @classmethod
    def of_block(
        cls, x: np.ndarray, y: np.ndarray, w: np.ndarray | None, origin: Origin
    ) -> "Factor":
        """The rows of a block, centred, with means relative to `origin`. A sum compresses them."""
        w = np.ones(len(x)) if w is None else w[:, 0]
        weight, heaviest = float(w.sum()), w.argmax()
        parts = []
        for block, start in zip((x, y), origin, strict=True):
            # Going by way of an actual row leaves a constant column exactly zero.
            centred = np.subtract(block, block[heaviest], order="F")
            step = np.einsum("i,ij->j", w, centred) / (weight or 1)
            centred -= step
            centred *= np.sqrt(w)[:, None]
            parts.append((block[heaviest] - start + step, centred))
        (x_mean, r), (y_mean, z) = parts
        return cls(weight, x_mean, y_mean, r, z, np.zeros(y.shape[1]))

    @classmethod
    def of_moments(cls, m: Moments) -> "Factor":
        """A factor with these moments, and no more precision than they have."""
        norms = np.sqrt(np.maximum(m.squares, 0))
        safe = np.where(norms > 0, norms, 1)
        values, vectors = np.linalg.eigh(m.xx / safe / safe[:, None])
        real = values > 1e-14 * len(values)
        roots, vectors = np.sqrt(values[real, None]), vectors[:, real].T
        z = vectors @ (m.xy / safe[:, None]) / roots
        rest = np.maximum(m.yy - (z * z).sum(0), 0)
        r = roots * vectors * norms
        # What was dropped counts as error too.
        error = max(m.rounding, np.abs(values[~real]).max(initial=0))
        lost = np.abs((m.xy - r.T @ z) / safe[:, None]).max(0)
        blur = np.r_[norms * error, np.sqrt(np.abs(m.yy)) * error + lost] / np.sqrt(error)
        return cls(m.weight, m.x_mean, m.y_mean, r[:0], z[:0], rest, blur).with_rows(r, z)

    def moments(self, *, diagonal: bool = False) -> Moments:
        yy = self.rest + np.einsum("ij,ij->j", self.z, self.z)
        squares = np.einsum("ij,ij->j", self.r, self.r)
        rounding = summation_error(len(self.r), 3)
        if self.blur is not None:
            rounding += (self.blur**2 / (np.r_[squares, yy] + EPS * self.blur**2 + 1e-300)).max()
        xx = squares if diagonal else self.r.T @ self.r
        xy = interruptible(lambda: self.r.T @ self.z, 2 * self.r.size * self.z.shape[1])
        return Moments(self.weight, self.x_mean, self.y_mean, xx, xy, yy, rounding)

    def with_rows(self, x: np.ndarray, y: np.ndarray, triangle: int = 0) -> "Factor":
        """With more rows that need no centring; the last `triangle` are upper triangular."""
        p, r, z = x.shape[1], self.r, self.z
        if len(r) < p:
            x, y = (np.vstack([r, x]), np.vstack([z, y])) if len(r) else (x, y)
            if len(x) < p:
                return replace(self, r=x, z=y)
        panel = min(_PANELS[p > _WIDE], p)

        def absorb() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            if len(r) < p:
                v, t, _ = lapack.dgeqrt(panel, x)
                turned = lapack.dgemqrt(v, t, y, trans="T")[0]
                return np.tril(v[:p].T).T, turned[:p].copy("F"), turned[p:]
            top, v, t, _ = lapack.dtpqrt(triangle, panel, r, x)
            return top, *lapack.dtpmqrt(triangle, v, t, z, y, trans="T")[:2]

        top, turned, left = interruptible(absorb, 4 * x.size * (p + y.shape[1]))
        return replace(self, r=top, z=turned, rest=self.rest + np.einsum("ij,ij->j", left, left))

    def seen_from(self, x: np.ndarray, y: np.ndarray) -> "Factor":
        """With the means relative to other points."""
        return replace(self, x_mean=self.x_mean - x, y_mean=self.y_mean - y)

    def __add__(self, other: "Factor") -> "Factor":
        if not other.weight:
            return self
        weight = self.weight + other.weight
        share = other.weight / weight
        dx, dy = other.x_mean - self.x_mean, other.y_mean - self.y_mean
        means = (other.x_mean, other.y_mean)
        if self.weight:
            means = (self.x_mean + share * dx, self.y_mean + share * dy)
        between = np.sqrt(self.weight * share)  # the row that accounts for the two means
        pooled = Factor(weight, *means, self.r, self.z, self.rest + other.rest, self.blur)
        return pooled.with_rows(_stack(between * dx, other.r), _stack(between * dy, other.z))


def _stack(row: np.ndarray, below: np.ndarray) -> np.ndarray:
    stacked = np.empty((len(below) + 1, len(row)), order="F")
    stacked[0], stacked[1:] = row, below
    return stacked


def empty_factor(p: int, k: int) -> Factor:
    return Factor(0.0, np.zeros(p), np.zeros(k), np.empty((0, p)), np.empty((0, k)), np.zeros(k))


def require_factor_memory(n: int, p: int, k: int) -> None:
    require_memory(
        5 * 8.0 * min(n, p) * (p + k),
        f"So small a penalty needs a {min(n, p):,} x {p:,} QR factor, which",
        "Use a larger alpha or fewer features.",
    )


def block_height(p: int, k: int) -> int:
    return max((1 << 16) // (p + k), min(4 * p, (1 << 23) // (p + k)), 256)


def _local_factor(rows: LocalRows, origin: Origin) -> Factor:
    # One block after another: SciPy's LAPACK calls hold the GIL, and use BLAS's threads instead.
    p, k, _ = rows.widths
    total = empty_factor(p, k)
    with np.errstate(over="ignore", invalid="ignore"):
        for x, y, w in rows.on_host().blocks(np.float64, block_height(p, k)):
            total += Factor.of_block(x, y, w, origin)
    return total


def factor(rows: Rows, origin: Origin) -> Factor:
    """The factor of rows that hold (X, Y, weights or None), by Householder steps on the host.

    Its means are relative to `origin`.
    """
    require_factor_memory(rows.n, *rows.widths[:2])
    result = rows.reduce(partial(_local_factor, origin=origin), Factor.__add__)
    if not np.isfinite([np.abs(a).max(initial=0) for a in (result.r, result.z, result.rest)]).all():
        rows.require_finite(["X", "y"])
    return result
