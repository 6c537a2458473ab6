"""The saddle test: FastICA can stop at the sum and the difference of two sources."""

import numpy as np

from afsolvers_backends import Array, Backend

from ..samples.rows import Rows
from .contrasts import Contrast
from .passes import average

_MARGIN = 1.1  # a turn must clearly pay for the iterations that follow it


def leave_saddles(
    rows: Rows, pilot: Rows, unmixing: np.ndarray, contrast: Contrast
) -> np.ndarray | None:
    """The rows with each such pair turned by 45 degrees, or None if there is no such pair.

    One pass over `pilot`, a sample of `rows`, finds suspects among all pairs; one more tests them.
    """
    first, second = _suspects(pilot, unmixing)
    if not len(first):
        return None
    a, b = unmixing[first], unmixing[second]
    candidates = np.array([a, b, (a + b) / np.sqrt(2), (a - b) / np.sqrt(2)])
    (values,) = average(rows, _values, np.vstack(list(candidates)).T, contrast)
    distance = ((values - contrast.normal_value) ** 2).reshape(2, 2, -1).sum(1)
    turn = distance[1] > _MARGIN * distance[0]
    if not turn.any():
        return None
    turned = unmixing.copy()
    turned[first[turn]], turned[second[turn]] = candidates[2:, turn]
    return turned


def _suspects(rows: Rows, unmixing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Disjoint pairs whose kurtoses would lie further from a normal's after the turn."""
    m22, m31 = average(rows, _fourth_moments, unmixing.T)
    m4 = m22.diagonal()
    # The fourth moments of (y_k + y_l) / sqrt 2 and (y_k - y_l) / sqrt 2 are even + 3 +- odd.
    even, odd = (m4[:, None] + m4 + 6 * m22) / 4 - 3, m31 + m31.T
    gain = np.triu(2 * (even**2 + odd**2) - (m4[:, None] - 3) ** 2 - (m4 - 3) ** 2, 1)
    pairs = np.argwhere(gain > 0)
    chosen: list[list[int]] = []
    used: set[int] = set()
    for pair in pairs[np.argsort(-gain[gain > 0])].tolist():
        if used.isdisjoint(pair):
            used.update(pair)
            chosen.append(pair)
    first, second = np.array(chosen, int).reshape(-1, 2).T
    return first, second


def _fourth_moments(xp: Backend, z: Array, unmixing: Array) -> list[Array]:
    y = xp.matmul(z, unmixing)
    square = y * y
    return [xp.matmul(square, square, ta=True), xp.matmul(square * y, y, ta=True)]


def _values(xp: Backend, z: Array, unmixing: Array, contrast: Contrast) -> list[Array]:
    return [xp.sum(contrast.value(xp, xp.matmul(z, unmixing)), 0)]
