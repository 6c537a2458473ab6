"""The channels' mean and covariance, in memory that follows the smaller side of the data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..runtime.memory import require_memory
from ..samples.moments import moments, require_moments_memory
from ..samples.rows import Rows
from .passes import on_host

_COPIES = 5  # of wide data, at the peak of their decomposition


@dataclass(frozen=True)
class Covariance:
    """`a + b` pools two sets of rows."""

    weight: float
    mean: np.ndarray
    matrix: np.ndarray
    """The sum of w (x - mean)(x - mean)'; or if `wide`, fewer rows R for which that is R'R."""

    @property
    def wide(self) -> bool:
        return len(self.matrix) < len(self.mean)

    @cached_property
    def deviations(self) -> np.ndarray:
        """Each channel's standard deviation."""
        r = self.matrix
        squares = np.einsum("ij,ij->j", r, r) if self.wide else np.maximum(r.diagonal(), 0)
        return np.sqrt(squares / (self.weight or 1))

    def of(self, filters: np.ndarray) -> np.ndarray:
        """The covariance of the outputs of some filters, which are rows over the channels."""
        half = self.matrix @ filters.T
        return (half.T if self.wide else filters) @ half / self.weight

    def __add__(self, other: "Covariance") -> "Covariance":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, p = self.weight + other.weight, len(self.mean)
        share, step = other.weight / weight, other.mean - self.mean
        parts = self.matrix, other.matrix, np.sqrt(self.weight * share) * step[None]
        if sum(map(len, parts)) < p:
            return Covariance(weight, self.mean + share * step, np.vstack(parts))
        require_moments_memory(p, 0, False, "channel")
        first, second = (c.matrix.T @ c.matrix if c.wide else c.matrix for c in (self, other))
        return Covariance(weight, self.mean + share * step, first + second + parts[2].T * parts[2])


def covariance(rows: Rows, before: Covariance | None = None) -> Covariance:
    """That of rows which hold (X,) or (X, None, weights), pooled with any `before`."""
    if rows.n + (len(before.matrix) if before else 0) < rows.widths[0]:
        seen = _of_wide(rows)
    else:
        found = moments(rows, noun="channel")
        seen = Covariance(found.weight, found.x_mean, found.xx)
    return before + seen if before else seen


def _of_wide(rows: Rows) -> Covariance:
    n, p = rows.n, rows.widths[0]
    require_memory(8.0 * _COPIES * n * p, f"Whitening {n:,} x {p:,}", "Use fewer channels.")
    x, *others = on_host(rows)
    weights = others[0][:, 0] if others else np.ones(n)
    weight, origin = float(weights.sum()), x[weights.argmax()].astype(float)
    with np.errstate(over="ignore", invalid="ignore"):
        # Going by way of an actual row leaves a constant channel exactly zero.
        root = np.subtract(x, origin, dtype=np.float64, order="C")
        step = weights @ root / (weight or 1)
        root -= step
        if others:
            root *= np.sqrt(others[0])
        finite = np.isfinite(np.vdot(root, root))
    if not finite:
        rows.require_finite(["X"], "channel")
    return Covariance(weight, origin + step, root)
