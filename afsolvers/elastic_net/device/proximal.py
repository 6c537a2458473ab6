"""FISTA with restarts (O'Donoghue and Candes, 2015): one product an iteration, and no factors.

Each gradient is a correction to the one at the last check, so a rough product will do: its error
shrinks with the distance moved since, and doesn't move the limit.
"""

import numpy as np

from afsolvers_backends import Array, Backend

from ...samples.matrices import columns_to_host
from ..model import penalty
from ..model.family import GAUSSIAN
from .certificate import Block, certify

_LOOK_EVERY = 5  # iterations between two tests for a restart, each of which costs two launches


def _step(xp: Backend, *operands: Array) -> tuple[Array, ...]:
    b, lead, pushed, anchor, g, restarted, most, now, curvature, *h = operands
    new = penalty.prox(xp, curvature * (anchor + lead) + (g - pushed), curvature, *h)
    age = now - restarted
    return new, (new - anchor) + xp.minimum(age / (age + 3.0), most) * (new - b)


def _step_and_climb(xp: Backend, *operands: Array) -> tuple[Array, ...]:
    (b, lead, _, anchor, *_), (new, further) = operands, _step(xp, *operands)
    return new, further, (lead - (new - anchor)) * (new - b)


def _most_momentum(xp: Backend, l2: Array, least: float, largest: float) -> tuple[Array]:
    """Nesterov's, for curvatures between these bounds."""
    root = xp.sqrt((l2 + least) / (l2 + largest))
    return (xp.where(root < 1.0, (1.0 - root) / (1.0 + root), 0.0),)


def _restart(xp: Backend, climb: Array, restarted: Array, now: float) -> tuple[Array]:
    return (xp.where(climb > 0.0, now, restarted),)


def _rebased(xp: Backend, lead: Array, anchor: Array, b: Array) -> tuple[Array]:
    return (lead - (b - anchor),)


class Fista:
    """A lane loses its momentum whenever that has carried it uphill.

    Between checks, `g` is the gradient at `b`, and the next step starts from `b + lead`.
    """

    def __init__(self, block: Block, b: Array, rho: np.ndarray) -> None:
        self.block, self.b, self.rho, self.g, self.lead = block, b, rho, block.gradient(b), None
        self.now, self.restarted = 0.0, block.xp.full((b.shape[0], 1), 0.0, b.dtype)

    def advance(self, count: int) -> np.ndarray:
        """Iterate, and return what `certify` finds."""
        if count:
            self._iterate(count)
        return columns_to_host(self.block.xp, *certify(self.block, self.b, self.g))

    def _iterate(self, count: int) -> None:
        block, xp, anchor = self.block, self.block.xp, self.b
        lead = xp.full(anchor.shape, 0.0, anchor.dtype) if self.lead is None else self.lead
        curvature, h = GAUSSIAN.curvature * block.gram.largest, block.h
        least_l2 = block.a2 * -xp.max(-block.rows[1], 1)
        (most,) = xp.fuse(_most_momentum)(least_l2, block.convexity, curvature)
        for _ in range(count):
            self.now += 1
            step = xp.fuse(_step if self.now % _LOOK_EVERY else _step_and_climb)
            state = self.b, lead, block.gram.roughly_times(lead), anchor, self.g, self.restarted
            self.b, lead, *climb = step(*state, most, self.now, curvature, *h)
            if climb:
                total = xp.sum(climb[0], 1)
                (self.restarted,) = xp.fuse(_restart)(total, self.restarted, self.now + 1)
        (self.lead,), self.g = xp.fuse(_rebased)(lead, anchor, self.b), block.gradient(self.b)

    def keep(self, lanes: np.ndarray) -> None:
        state = self.b, self.g, self.lead, self.restarted
        self.b, self.g, self.lead, self.restarted = (
            None if a is None else self.block.xp.take(a, lanes, 0) for a in state
        )
        self.block, self.rho = self.block.take(lanes), self.rho[lanes]
