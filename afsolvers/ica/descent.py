"""Newton steps accelerated by L-BFGS, as in Picard (Ablin, Cardoso and Gramfort, 2018).

EFICA's steps are Newton's for sources that are really independent. Those of a real recording are
not, and the plain steps then crawl or oscillate; the gradients seen so far correct for that.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

_MEMORY = 10
_LONGEST_STEP = 0.4  # of any row, in radians
_SHORTEST_STEP = 1e-6  # below this, float32 passes change the gradient only by their rounding
_LEAST_COSINE = 1e-3  # of a step with its change of gradient; the recursion divides by it

type _History = deque[tuple[np.ndarray, np.ndarray, float]]


@dataclass(frozen=True)
class Point:
    """What one pass tells about an objective near an unmixing matrix."""

    unmixing: np.ndarray
    gradient: np.ndarray
    solve: Callable[[np.ndarray], np.ndarray]
    """The product with an approximate inverse Hessian, which is positive definite."""
    reach: np.ndarray | float = np.inf
    """How far each row may turn before the objective is no longer smooth."""

    @cached_property
    def newton(self) -> np.ndarray:
        """The plain step."""
        return -self.solve(self.gradient)

    def stepped(self) -> np.ndarray:
        """The rows after the plain step, which costs no further pass."""
        return self.unmixing + self.limited(self.newton)

    def limited(self, step: np.ndarray) -> np.ndarray:
        """A step shortened so that no row turns too far."""
        excess = np.sqrt((step * step).sum(1)) / np.minimum(self.reach, _LONGEST_STEP)
        return step / max(excess.max(), 1)


def descend[P: Point](
    start: np.ndarray,
    measure: Callable[[np.ndarray], P],
    constrain: Callable[[np.ndarray], np.ndarray],
) -> Iterator[P]:
    """Yield the best point so far after each call of `measure`, until the caller stops.

    `constrain` gives the allowed matrix that is nearest to its argument.
    """
    history: _History = deque(maxlen=_MEMORY)
    point = measure(start)
    yield point
    while True:
        step = point.limited(_direction(point, history))
        while True:
            trial = measure(constrain(point.unmixing + step))
            before, after = np.vdot(point.gradient, step), np.vdot(trial.gradient, step)
            # By the trapezoid rule, the objective changed by the mean of the slopes at both ends.
            if before + after <= 0 or before >= 0:
                break
            yield point
            step = step * max(before / (before - after), 0.1)
        change, length = trial.gradient - point.gradient, np.linalg.norm(step)
        least = _LEAST_COSINE * length * np.linalg.norm(change)
        if length > _SHORTEST_STEP and after - before > least:
            history.append((step, change, after - before))
        point = trial
        yield point


def _direction(point: Point, history: _History) -> np.ndarray:
    """The two-loop recursion of L-BFGS."""
    if not history:
        return point.newton
    vector, shares = -point.gradient, []
    for step, change, curvature in reversed(history):
        shares.append(np.vdot(step, vector) / curvature)
        vector -= shares[-1] * change
    vector = point.solve(vector)
    for (step, change, curvature), share in zip(history, reversed(shares), strict=True):
        vector += (share - np.vdot(change, vector) / curvature) * step
    return vector
