"""The loss, as a function of the linear predictor, over backend operations."""

from dataclasses import dataclass
from typing import Protocol

from afsolvers_backends import Array, Backend


class Family(Protocol):
    """Half the deviance. Blocks are samples x lanes, and weights a column or None."""

    @property
    def curvature(self) -> float:
        """A bound on the second derivative, which sets the length of a gradient step."""

    def loss(self, xp: Backend, y: Array, predictor: Array, w: Array) -> Array:
        """Each lane's weighted sum over the samples, as a row."""

    def pull(self, xp: Backend, y: Array, predictor: Array, w: Array) -> Array:
        """Minus the gradient of `loss`."""

    def conjugate_gap(self, xp: Backend, loss: Array, scale: Array, distance: Array) -> Array:
        """A bound on f(z) + f*(-u) + z.u, for u `scale` times a point that lies within `distance`
        of the pull at z. Elementwise, one number a lane."""


@dataclass(frozen=True)
class Gaussian:
    """Half the squared error. It alone can be minimized from a Gram matrix."""

    curvature: float = 1.0

    def loss(self, xp: Backend, y: Array, predictor: Array, w: Array) -> Array:
        residual = y - predictor
        xp.evaluate(residual)
        return 0.5 * xp.dots(residual, residual if w is None else residual * w)

    def pull(self, xp: Backend, y: Array, predictor: Array, w: Array) -> Array:
        return y - predictor if w is None else (y - predictor) * w

    def conjugate_gap(self, xp: Backend, loss: Array, scale: Array, distance: Array) -> Array:
        apart = (1.0 - scale) * xp.sqrt(2.0 * loss) + scale * distance
        return 0.5 * apart * apart


GAUSSIAN: Family = Gaussian()
