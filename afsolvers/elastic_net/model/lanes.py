"""What the solvers take and give.

A lane is one target at one penalty. Solvers see the objective times the sum of the weights,
|y - X b|^2 / 2 + h(b), with X and y centred if there is an intercept.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from afsolvers_backends import Array, Backend

from ...samples.matrices import HOST, moved

ALL = slice(None)
"""Selects every target, at no cost."""
EXACT_FIT = 1e-20
"""A gap below this share of |y|^2 suffices. An exact fit has no objective to measure it by."""

Where = tuple[np.ndarray, ...]
"""The targets' positions and the steps of some lanes."""


class Controls(NamedTuple):
    """How far to iterate."""

    tol: float
    max_iter: int
    seed: int
    """0 for cyclic sweeps."""
    exact_size: int = 0
    """Supports up to this size are cheap enough to solve to full precision."""


@dataclass(frozen=True)
class Lanes:
    """A path of penalties for each of k targets. `xy` and `start` are on `xp`."""

    targets: np.ndarray
    """(k,) which targets of the data."""
    a1: np.ndarray
    """(k, steps) L1 strengths."""
    a2: np.ndarray
    """(k, steps) L2 strengths."""
    yy: np.ndarray
    """(k,)."""
    xy: Array
    """(k, p), or None for ridge on the samples, which needs none."""
    start: Array
    """(k, p) where each path starts, within the bounds; None for the origin."""
    xp: Backend = HOST

    def __getitem__(self, rows: Any) -> "Lanes":
        if rows is ALL:
            return self
        xy, start = (a if a is None else self.xp.take(a, rows, 0) for a in (self.xy, self.start))
        targets, a1, a2, yy = (a[rows] for a in (self.targets, self.a1, self.a2, self.yy))
        return Lanes(targets, a1, a2, yy, xy, start, self.xp)

    @staticmethod
    def joined(parts: Sequence["Lanes"]) -> "Lanes":
        """The targets of several lanes on the host, all with a start."""
        names = "targets", "a1", "a2", "yy", "xy", "start"
        fields: list[Any] = [
            np.concatenate([getattr(part, name) for part in parts]) for name in names
        ]
        return Lanes(*fields)

    def apart(self, where: Where, start: Array) -> "Lanes":
        """Some lanes, each as a path of its own."""
        chosen = replace(self, start=None)[where[0]]
        return replace(chosen, a1=self.a1[where][:, None], a2=self.a2[where][:, None], start=start)

    def on(self, xp: Backend) -> "Lanes":
        if xp is self.xp:
            return self
        xy, start = (a if a is None else moved(self.xp, xp, a) for a in (self.xy, self.start))
        return replace(self, xy=xy, start=start, xp=xp)

    def starts(self, origin: np.ndarray) -> np.ndarray:
        """`start` of lanes on the host, written out."""
        if self.start is None:
            return origin[None].repeat(len(self.targets), 0)
        return np.ascontiguousarray(self.start)


@dataclass
class Solution:
    """Coefficients on `xp` and, for each lane (k, steps), how good they are."""

    coefs: Array
    """(k * steps, p), a target's steps together."""
    gaps: np.ndarray
    """Upper bounds on the distance from the optimal objective."""
    objectives: np.ndarray
    """Lower bounds on the objectives of `coefs`."""
    iterations: np.ndarray
    xp: Backend = HOST

    @classmethod
    def blank(cls, lanes: Lanes, p: int) -> "Solution":
        """Zeros on the host, with no certificate."""
        return cls.unproven(HOST, lanes, np.zeros((lanes.a1.size, p)))

    @classmethod
    def unproven(cls, xp: Backend, lanes: Lanes, coefs: Array) -> "Solution":
        shape = lanes.a1.shape
        return cls(coefs, np.full(shape, np.inf), np.zeros(shape), np.zeros(shape, np.int64), xp)

    @property
    def paths(self) -> np.ndarray:
        """Coefficients on the host, viewed as (k, steps, p)."""
        return self.coefs.reshape(*self.gaps.shape, -1)

    @property
    def reports(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.gaps, self.objectives, self.iterations

    def rows(self, targets: slice) -> "Solution":
        """A view of a run of targets, on the host."""
        if targets is ALL:
            return self
        coefs = self.paths[targets].reshape(-1, self.coefs.shape[1])
        return Solution(
            coefs, self.gaps[targets], self.objectives[targets], self.iterations[targets]
        )

    def _flat(self, where: Where) -> np.ndarray:
        return where[0] * self.gaps.shape[1] + where[1]

    def apart(self, where: Where) -> "Solution":
        """Some lanes, each as a path of its own."""
        coefs = self.xp.take(self.coefs, self._flat(where), 0)
        gaps, objectives, iterations = (a[where][:, None] for a in self.reports)
        return Solution(coefs, gaps, objectives, iterations, self.xp)

    def put(self, where: Where, other: "Solution") -> None:
        """Replace some lanes by those of `other`, in its order."""
        coefs = moved(other.xp, self.xp, other.coefs)
        self.coefs = with_rows(self.xp, self.coefs, self._flat(where), coefs)
        for mine, theirs in zip(self.reports, other.reports, strict=True):
            mine[where] = theirs.ravel()

    def certified(self, lanes: Lanes, tol: float) -> np.ndarray:
        return self.gaps <= tol * self.objectives + EXACT_FIT * lanes.yy[:, None]


def with_rows(xp: Backend, a: Array, rows: np.ndarray, new: Array) -> Array:
    """`a`, which may be overwritten, with some rows replaced."""
    if xp.on_host:
        a[rows] = new
        return a
    if len(rows) == a.shape[0]:
        return xp.take(new, np.argsort(rows), 0)
    order = np.arange(a.shape[0])
    order[rows] = a.shape[0] + np.arange(len(rows))
    return xp.take(xp.concatenate([a, new], 0), order, 0)
