"""FISTA with restarts (O'Donoghue and Candes, 2015): one product an iteration, and no factors."""

import numpy as np

from afsolvers_backends import Array, Backend

from ...samples.matrices import columns_to_host
from ..model import penalty
from ..model.family import GAUSSIAN
from .certificate import Block, certify

_LOOK_EVERY = 4  # iterations between two tests for a restart, each of which costs a launch


def _step(xp: Backend, *operands: Array) -> tuple[Array, ...]:
    b, ahead, pushed, xy, age, uphill, curvature, *h = operands
    new = penalty.prox(xp, curvature * ahead + (xy - pushed), curvature, *h)
    age = xp.where(uphill > 0.0, 0.0, age + 1.0)
    return new, new + age / (age + 3.0) * (new - b), age, (ahead - new) * (new - b)


class Fista:
    """A lane loses its momentum whenever that has carried it uphill."""

    def __init__(self, block: Block, b: Array, rho: np.ndarray) -> None:
        self.block, self.b, self.ahead, self.rho = block, b, b, rho
        self.age = self.uphill = self.level = block.xp.full((b.shape[0], 1), 0.0, b.dtype)

    def advance(self, count: int) -> np.ndarray:
        """Iterate, and return what `certify` finds."""
        block, xp = self.block, self.block.xp
        step, h = xp.fuse(_step), block.h
        for i in range(count):
            state = self.b, self.ahead, block.gram.times(self.ahead), block.xy, self.age
            curvature = GAUSSIAN.curvature * block.gram.largest
            self.b, self.ahead, self.age, climb = step(*state, self.uphill, curvature, *h)
            self.uphill = xp.sum(climb, 1) if i % _LOOK_EVERY == _LOOK_EVERY - 1 else self.level
        return columns_to_host(xp, *certify(block, self.b, block.gradient(self.b)))

    def keep(self, lanes: np.ndarray) -> None:
        state = self.b, self.ahead, self.age, self.uphill
        self.b, self.ahead, self.age, self.uphill = (self.block.xp.take(a, lanes, 0) for a in state)
        self.level = self.block.xp.take(self.level, slice(0, len(lanes)), 0)
        self.block, self.rho = self.block.take(lanes), self.rho[lanes]
