"""ADMM (Boyd and others, 2011), for ill-conditioned problems.

With the Gram matrix decomposed once, every lane has its own step size rho for free. The
least-squares step is taken as a correction to the last exact gradient, so that errors in the
decomposition slow it down but don't move its limit.
"""

import numpy as np

from afsolvers_backends import Array, Backend

from ...samples.matrices import as_column, columns_to_host
from ..model import penalty
from ..model.gram import Gram
from ..model.groups import Separable
from ..model.lanes import Lanes
from .certificate import Block, certify

_RELAXATION = 1.7
_LEAST_RHO = 2  # times the spectrum's own error, below which the iteration can diverge
_EAGERNESS = 0.7  # the share of the way to the wanted rho, in logarithms, that a stretch goes
_MOST_RHO = 1e4


def first_rho(gram: Gram, lanes: Lanes) -> np.ndarray:
    """For each lane, a step size that grows with the typical feature's penalty."""
    scaled, y_norms = gram.penalty.rescaled(gram.norms, 1.0), np.sqrt(lanes.yy)[:, None]
    l1 = lanes.a1 * np.median(scaled.w1) / np.maximum(y_norms, 1e-100)
    return np.clip((l1 + lanes.a2 * np.median(scaled.w2)) ** 0.75, 1e-8, 1).ravel()


def _step(xp: Backend, *operands: Array) -> tuple[Array, ...]:
    wanted, resisted, anchor, g, b, dual, rho, *h = operands
    x = anchor + (wanted - resisted)
    pull = rho * (_RELAXATION * x + (1 - _RELAXATION) * b) + dual
    b = penalty.prox(xp, pull, rho, *h)
    dual = pull - rho * b
    return x, b, dual, (g - dual) / rho + (b - anchor)


def _moves(xp: Backend, b: Array, b_was: Array, dual: Array, dual_was: Array) -> tuple[Array, ...]:
    return (b - b_was) * (b - b_was), (dual - dual_was) * (dual - dual_was)


class Admm:
    """x minimizes the loss near b, and b the penalty near x."""

    def __init__(self, block: Block, b: Array, rho: np.ndarray) -> None:
        self.block, self.b, self.rho, self.g = block, b, rho, block.gradient(b)
        self.dual = Separable(block.xp, block.h).subgradient(b, self.g)

    def advance(self, count: int) -> np.ndarray:
        """Iterate, and return what `certify` finds."""
        block, xp, anchor, dual = self.block, self.block.xp, self.b, self.dual
        if not count:
            return columns_to_host(xp, *certify(block, anchor, self.g))
        values, roots, error = block.gram.spectrum
        self.rho = self.rho.clip(_LEAST_RHO * error, _MOST_RHO)
        rho = as_column(xp, self.rho, anchor.dtype.type)
        inverse, wanted = 1.0 / (values + rho), (self.g - self.dual) / rho
        xp.evaluate(inverse, wanted)
        step, h = xp.fuse(_step), block.h
        for _ in range(count):
            resisted = xp.matmul(xp.matmul(wanted, roots, tb=True) * inverse, roots)
            state = wanted, resisted, anchor, self.g, self.b, self.dual, rho
            x, self.b, self.dual, wanted = step(*state, *h)
        self.g = block.gradient(self.b)
        moves = xp.row_totals(_moves)(self.b, anchor, self.dual, dual)
        # The gradient at x is all but the dual variable, which is feasible.
        found = columns_to_host(xp, *certify(block, self.b, self.g, x), *moves)
        # rho follows the ratio of the two moves, as in PDLP (Applegate and others, 2021).
        primal_move, dual_move = np.sqrt(np.nan_to_num(found[3:], posinf=0) + 1e-100)
        self.rho = self.rho * ((dual_move / primal_move / self.rho) ** _EAGERNESS).clip(0.1, 10)
        return found[:3]

    def keep(self, lanes: np.ndarray) -> None:
        state = self.b, self.dual, self.g
        self.b, self.dual, self.g = (self.block.xp.take(a, lanes, 0) for a in state)
        self.block, self.rho = self.block.take(lanes), self.rho[lanes]
