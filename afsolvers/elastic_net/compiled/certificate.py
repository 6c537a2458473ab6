"""The duality gap, which ends every iterative solver."""

import numpy as np

from . import EPS, L1, L2, LOWER, NORM, UPPER, entry, inner


@inner
def clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


@inner
def shrink(pull: float, l1: float, curvature: float, low: float, high: float) -> float:
    """The t in [low, high] that minimizes curvature t^2 / 2 - pull t + l1 |t|."""
    beyond = pull - clip(pull, -l1, l1)
    return clip(beyond / curvature if beyond else 0.0, low, high)


@inner
def excess(b: float, g: float, l1: float, l2: float, low: float, high: float) -> float:
    """How far g = x'r lies outside the penalty's subdifferential at b; 0 at the optimum."""
    least = -np.inf if b <= low else l2 * b + (l1 if b > 0 else -l1)
    most = np.inf if b >= high else l2 * b + (-l1 if b < 0 else l1)
    return g - clip(g, least, most)


@inner
def penalty(b: np.ndarray, size: int, a1: float, a2: float, table: np.ndarray) -> float:
    total = 0.0
    for j in range(size):
        total += a1 * table[L1, j] * abs(b[j]) + 0.5 * a2 * table[L2, j] * b[j] * b[j]
    return total


@inner
def rounding(b: np.ndarray, yy: float, table: np.ndarray) -> float:
    """A bound on the rounding error of x'r, for a column x of length 1."""
    size = np.sqrt(yy)
    for j in range(len(b)):
        size += table[NORM, j] * abs(b[j])
    return 8 * EPS * size


@inner
def gram_loss(b: np.ndarray, g: np.ndarray, xy: np.ndarray, yy: float) -> float:
    """|r|^2 / 2, given g = X'r."""
    explained = 0.0
    for j in range(len(b)):
        explained += b[j] * (xy[j] + g[j])
    return 0.5 * clip(yy - explained, 0.0, np.inf)


@inner
def duality_gap(
    b: np.ndarray,
    g: np.ndarray,
    size: int,
    loss: float,
    noise: float,
    a1: float,
    a2: float,
    table: np.ndarray,
) -> float:
    """A bound on how far the objective at b is above its optimum, given g = X'r.

    At the dual point s r the gap is (1 - s)^2 loss + sum_j h_j(b_j) + h_j*(s g_j) - s g_j b_j,
    with h_j the penalty and h_j* its conjugate. No term cancels. The better of two scales counts:
    1, which suits an L2 penalty, and the largest that keeps an L1 penalty's conjugate at zero.
    Each g_j is forgiven its rounding error, without which an unpenalized feature never passes.
    """
    best, scale = np.inf, 1.0
    while True:
        gap, feasible = (1 - scale) ** 2 * loss, 1.0
        for j in range(size):
            l1, x, v = a1 * table[L1, j], b[j], g[j]
            if x == 0 and abs(v) <= l1:
                continue
            l2, low, high = a2 * table[L2, j], table[LOWER, j], table[UPPER, j]
            over, allowed = excess(x, v, l1, l2, low, high), noise * table[NORM, j]
            v -= clip(over, -allowed, allowed)
            if l1 > 0 and feasible * abs(v) > l1 and (x < high if v > 0 else x > low):
                feasible = l1 / abs(v)
            if abs(over) <= allowed and (scale == 1 or (l1 == 0 and l2 == 0 and low < x < high)):
                continue
            v *= scale
            t = shrink(v, l1, l2, low, high)
            if abs(t) == np.inf:
                gap = np.inf
            else:
                gap += (v - 0.5 * l2 * (t + x)) * (t - x) - l1 * (abs(t) - abs(x))
        best = clip(gap, 0.0, best)
        if scale < 1 or feasible == 1 or best == 0:
            return best
        scale = feasible * (1 - 4 * EPS)


@entry
def certify(
    coefs: np.ndarray,
    gradients: np.ndarray,
    xy: np.ndarray,
    yy: np.ndarray,
    a1: np.ndarray,
    a2: np.ndarray,
    table: np.ndarray,
    targets: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The gap and the objective of each lane; `targets` gives each its row of `xy` and `yy`."""
    gaps, objectives = np.empty(len(coefs)), np.empty(len(coefs))
    for i in range(len(coefs)):
        b, g, t = coefs[i], gradients[i], targets[i]
        loss = gram_loss(b, g, xy[t], yy[t])
        objectives[i] = loss + penalty(b, len(b), a1[i], a2[i], table)
        gap = duality_gap(b, g, len(b), loss, rounding(b, yy[t], table), a1[i], a2[i], table)
        gaps[i] = clip(gap, 0.0, objectives[i])  # no objective is negative
    return gaps, objectives
