"""What the solvers take and give.

A lane is one target at one penalty. Solvers see the objective times the sum of the weights, in
the form given in `compiled/__init__.py`, with X and y centred if there is an intercept.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..runtime.lazy import lazy
from ..runtime.threads import interruptible
from .compiled import L1, LOWER, NORM, UPPER
from .compiled.certificate import certify

ALL = slice(None)
"""Selects every target, at no cost."""
WORTH_A_THREAD = 3e6
"""Multiply-adds below which handing work to a thread costs more than it saves."""


class Controls(NamedTuple):
    """How to iterate."""

    solver: str
    tol: float
    max_iter: int
    seed: int
    """0 for cyclic sweeps."""
    exact_size: int = 0
    """Supports up to this size are cheap enough to solve to full precision."""


@dataclass(frozen=True)
class Lanes:
    """A path of penalties for each of some targets."""

    targets: np.ndarray
    """(k,) which targets of the data."""
    a1: np.ndarray
    """(k, steps) L1 strengths."""
    a2: np.ndarray
    """(k, steps) L2 strengths."""
    start: np.ndarray
    """(k, p) where each path starts, within the bounds."""

    def __getitem__(self, rows: Any) -> "Lanes":
        if rows is ALL:
            return self
        return Lanes(self.targets[rows], self.a1[rows], self.a2[rows], self.start[rows])

    def apart(self, where: tuple[np.ndarray, ...], start: np.ndarray) -> "Lanes":
        """The lanes at (rows, steps), each as a path of its own."""
        return Lanes(
            self.targets[where[0]], self.a1[where][:, None], self.a2[where][:, None], start
        )


@dataclass(frozen=True)
class Solution:
    """Coefficients (k, steps, p) and, for each lane (k, steps), how good they are."""

    coefs: np.ndarray
    gaps: np.ndarray
    objectives: np.ndarray
    iterations: np.ndarray

    @classmethod
    def blank(cls, lanes: Lanes) -> "Solution":
        shape = lanes.a1.shape
        coefs = np.zeros((*shape, lanes.start.shape[1]))
        return cls(coefs, np.zeros(shape), np.zeros(shape), np.zeros(shape, np.int64))

    @classmethod
    def join(cls, parts: "list[Solution]") -> "Solution":
        """Solutions for runs of targets, as one."""
        if len(parts) == 1:
            return parts[0]
        return cls(*map(np.concatenate, zip(*(part.arrays for part in parts), strict=True)))

    def __getitem__(self, where: Any) -> "Solution":
        return self if where is ALL else Solution(*(array[where] for array in self.arrays))

    def __setitem__(self, where: Any, other: "Solution") -> None:
        for mine, theirs in zip(self.arrays, other.arrays, strict=True):
            mine[where] = theirs

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.coefs, self.gaps, self.objectives, self.iterations

    def converged(self, tol: float) -> np.ndarray:
        return self.gaps <= tol * self.objectives


@dataclass(frozen=True)
class Quadratic:
    """The data as the objective needs them."""

    gram: np.ndarray
    """(p, p) X'X, or only its diagonal."""
    xy: np.ndarray
    """(targets, p)."""
    yy: np.ndarray
    table: np.ndarray
    """(5, p) each feature's penalty weights, bounds and length. Equal bounds fix a feature."""

    @lazy
    def movable(self) -> np.ndarray:
        return self.table[LOWER] < self.table[UPPER]

    @lazy
    def penalized(self) -> np.ndarray:
        """The indices of the movable features that have a penalty."""
        return (self.movable & (self.table[L1] > 0)).nonzero()[0]

    @lazy
    def free(self) -> np.ndarray:
        """The indices of the movable features that have none."""
        return (self.movable & (self.table[L1] == 0)).nonzero()[0]

    @property
    def origin(self) -> np.ndarray:
        """The feasible coefficients nearest to zero."""
        return np.minimum(np.maximum(self.table[LOWER], 0.0), self.table[UPPER])

    @lazy
    def spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues and eigenvectors of the Gram matrix scaled to a unit diagonal."""
        scaled = self.gram / self.table[NORM] / self.table[NORM, :, None]
        values, vectors = interruptible(lambda: np.linalg.eigh(scaled), 10 * len(scaled) ** 3)
        return np.maximum(values, 0), vectors

    def certify(
        self, lanes: Lanes, coefs: np.ndarray, gradients: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gaps and objectives of `coefs`, given X'r for each."""
        shape, p = lanes.a1.shape, coefs.shape[-1]
        gaps, objectives = certify(
            np.ascontiguousarray(coefs).reshape(-1, p),
            np.ascontiguousarray(gradients).reshape(-1, p),
            self.xy,
            self.yy,
            lanes.a1.ravel(),
            lanes.a2.ravel(),
            self.table,
            lanes.targets.repeat(shape[1]),
        )
        return gaps.reshape(shape), objectives.reshape(shape)
