"""The saddle test: FastICA can stop at the sum and the difference of two sources."""

import numpy as np

from afsolvers_backends import Array, Backend

from ..samples.rows import Rows
from .contrasts import CONTRASTS, Contrast
from .pairs import disjoint_pairs
from .passes import average, pilot_of

_LEAST_ANGLE = 0.15  # radians; anything less is left to the iteration
_MARGIN = 1.002
_LIGHT = 30.0  # a fourth moment; Laplace has 6, and none that is complete is below 1


def leave_saddles(rows: Rows, unmixing: np.ndarray, contrast: Contrast) -> np.ndarray | None:
    """The rows with each such pair turned, or None if there is no such pair.

    One pass finds suspects among all pairs by their kurtosis, and one more tests the suspects.
    The turn is 45 degrees at a true saddle. Heavy tails flatten the contrast so widely around one
    that FastICA also stalls at lesser angles.
    """
    pilot = pilot_of(rows)
    if pilot is not rows:  # a saddle shows in a part of the rows, unless a few rule a source
        moments = average(pilot, _fourth_moments, unmixing.T)
        fourth = moments[0].diagonal()
        light = fourth.min() > 0.9 and fourth.max() < _LIGHT
        if light and _turned(pilot, unmixing, contrast, moments) is None:
            return None
    return _turned(rows, unmixing, contrast, average(rows, _fourth_moments, unmixing.T))


def _turned(
    rows: Rows, unmixing: np.ndarray, contrast: Contrast, moments: list[np.ndarray]
) -> np.ndarray | None:
    angles, gains = _best_turns(*moments)
    first, second = disjoint_pairs(np.triu(gains * (np.abs(angles) > _LEAST_ANGLE), 1))
    if not len(first):
        return None
    a, b, angle = unmixing[first], unmixing[second], angles[first, second, None]
    cos, sin = np.cos(angle), np.sin(angle)
    candidates = np.array([a, b, cos * a + sin * b, cos * b - sin * a])
    tried = np.vstack(list(candidates))
    (values,) = average(rows, _values, tried.T, contrast, outputs=len(tried))
    distance = ((values - contrast.normal_value) ** 2).reshape(2, 2, -1).sum(1)
    turn = distance[1] > _MARGIN * distance[0]
    if not turn.any():
        return None
    turned = unmixing.copy()
    turned[first[turn]], turned[second[turn]] = candidates[2:, turn]
    return turned


def _best_turns(m22: np.ndarray, m31: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each pair, the angle t that most raises its squared kurtoses, and by how much.

    After the turn, the two excess kurtoses have the sum s + Re(a exp(-4it)) and the difference
    Re(b exp(-2it)). Their squares vary with t as Re(c exp(-4it)), but for a small term in 8t.
    """
    m4 = m22.diagonal()
    both = m4[:, None] + m4
    s = 0.75 * both + 1.5 * m22 - 6
    a = 0.25 * both - 1.5 * m22 + 1j * (m31 - m31.T)
    b = m4[:, None] - m4 + 2j * (m31 + m31.T)
    c = s * a + b * b / 4
    return np.angle(c) / 4, np.abs(c) - c.real


def _fourth_moments(xp: Backend, z: Array, unmixing: Array) -> list[Array]:
    y = xp.matmul(z, unmixing)
    cube, square = xp.fuse(CONTRASTS["kurtosis"].terms)(y)
    return [xp.matmul(square, square, ta=True), xp.matmul(cube, y, ta=True)]


def _values(xp: Backend, z: Array, unmixing: Array, contrast: Contrast) -> list[Array]:
    return [xp.sum(contrast.value(xp, xp.matmul(z, unmixing)), 0)]
