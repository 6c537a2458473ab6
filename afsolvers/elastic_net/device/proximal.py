"""FISTA with restarts (O'Donoghue and Candes, 2015): one product an iteration, and no factors."""

import numpy as np

from afsolvers_backends import Array, Backend

from ...samples.matrices import columns_to_host
from ..model import penalty
from ..model.family import GAUSSIAN
from .certificate import Block, certify

_LOOK_EVERY = 5  # iterations between two tests for a restart, each of which costs two launches


def _step(xp: Backend, *operands: Array) -> tuple[Array, ...]:
    b, ahead, pushed, xy, restarted, now, curvature, *h = operands
    new = penalty.prox(xp, curvature * ahead + (xy - pushed), curvature, *h)
    age = now - restarted
    return new, new + age / (age + 3.0) * (new - b)


def _step_and_climb(xp: Backend, b: Array, ahead: Array, *others: Array) -> tuple[Array, ...]:
    new, further = _step(xp, b, ahead, *others)
    return new, further, (ahead - new) * (new - b)


def _restart(xp: Backend, climb: Array, restarted: Array, now: float) -> tuple[Array]:
    return (xp.where(climb > 0.0, now, restarted),)


class Fista:
    """A lane loses its momentum whenever that has carried it uphill."""

    def __init__(self, block: Block, b: Array, rho: np.ndarray) -> None:
        self.block, self.b, self.ahead, self.rho = block, b, b, rho
        self.now, self.restarted = 0.0, block.xp.full((b.shape[0], 1), 0.0, b.dtype)

    def advance(self, count: int) -> np.ndarray:
        """Iterate, and return what `certify` finds."""
        block, xp = self.block, self.block.xp
        for _ in range(count):
            self.now += 1
            step = xp.fuse(_step if self.now % _LOOK_EVERY else _step_and_climb)
            state = self.b, self.ahead, block.gram.times(self.ahead), block.xy, self.restarted
            curvature = GAUSSIAN.curvature * block.gram.largest
            self.b, self.ahead, *climb = step(*state, self.now, curvature, *block.h)
            if climb:
                total = xp.sum(climb[0], 1)
                (self.restarted,) = xp.fuse(_restart)(total, self.restarted, self.now + 1)
        return columns_to_host(xp, *certify(block, self.b, block.gradient(self.b)))

    def keep(self, lanes: np.ndarray) -> None:
        state = self.b, self.ahead, self.restarted
        self.b, self.ahead, self.restarted = (self.block.xp.take(a, lanes, 0) for a in state)
        self.block, self.rho = self.block.take(lanes), self.rho[lanes]
