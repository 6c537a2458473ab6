"""The duality gap in scalar form. `device/certificate.py` explains it."""

import numpy as np

from ...model.penalty import DELICATE_L1, DELICATE_L2
from . import EPS, L1, L2, LOWER, NORM, UPPER, inner, leaf

Doubt = tuple[float, float, float]
"""The rounding error of x'r for a column of length 1, |y|, and the `curvature` of the `Gram`."""


@inner
def clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


@inner
def shrink(pull: float, l1: float, curvature: float, low: float, high: float) -> float:
    """The t in [low, high] that minimizes curvature t^2 / 2 - pull t + l1 |t|."""
    beyond = pull - clip(pull, -l1, l1)
    return clip(beyond / curvature if beyond else 0.0, low, high)


@inner
def subgradient(b: float, g: float, l1: float, l2: float, low: float, high: float) -> float:
    """The penalty's subgradient at b that is nearest to g. At the optimum, g = x'r itself."""
    least = -np.inf if b <= low else l2 * b + (l1 if b > 0 else -l1)
    most = np.inf if b >= high else l2 * b + (-l1 if b < 0 else l1)
    return clip(g, least, most)


@inner
def excess(b: np.ndarray, g: np.ndarray, j: int, a1: float, a2: float, table: np.ndarray) -> float:
    """How far feature j is from its optimality condition, for a column of length 1."""
    l1, l2 = a1 * table[L1, j], a2 * table[L2, j]
    nearest = subgradient(b[j], g[j], l1, l2, table[LOWER, j], table[UPPER, j])
    return abs(g[j] - nearest) / table[NORM, j]


@inner
def at_rest(
    b: np.ndarray, g: np.ndarray, noise: float, a1: float, a2: float, table: np.ndarray
) -> bool:
    """Whether the optimality conditions hold to within `noise`."""
    for j in range(len(b)):
        if (b[j] or abs(g[j]) > a1 * table[L1, j]) and excess(b, g, j, a1, a2, table) > noise:
            return False
    return True


@inner
def penalty(b: np.ndarray, size: int, a1: float, a2: float, table: np.ndarray) -> float:
    total = 0.0
    for j in range(size):
        total += a1 * table[L1, j] * abs(b[j]) + 0.5 * a2 * table[L2, j] * b[j] * b[j]
    return total


@inner
def gram_loss(b: np.ndarray, g: np.ndarray, xy: np.ndarray, yy: float) -> float:
    """|r|^2 / 2, given g = X'r."""
    explained = 0.0
    for j in range(len(b)):
        explained += b[j] * (xy[j] + g[j])
    return 0.5 * (yy - explained)


@inner
def _is_delicate(j: int, a1: float, a2: float, table: np.ndarray, doubt: Doubt) -> bool:
    norm, (_, y_norm, curvature) = table[NORM, j], doubt
    weak = a1 * table[L1, j] <= DELICATE_L1 * norm * y_norm
    return curvature > 0 and weak and a2 * table[L2, j] <= DELICATE_L2 * norm * norm


@inner
def _conjugate_gap(b: float, v: float, l1: float, l2: float, low: float, high: float) -> float:
    best = shrink(v, l1, l2, low, high)
    if abs(best) == np.inf:
        return np.inf
    return (v - 0.5 * l2 * (best + b)) * (best - b) - l1 * (abs(best) - abs(b))


@inner
def duality_gap(
    b: np.ndarray,
    g: np.ndarray,
    size: int,
    loss: float,
    doubt: Doubt,
    a1: float,
    a2: float,
    table: np.ndarray,
) -> float:
    """A bound on how far the objective at b is above its optimum, given g = X'r."""
    (noise, _, curvature), shift = doubt, 0.0
    if curvature > 0:
        for j in range(size):
            if _is_delicate(j, a1, a2, table, doubt) and table[LOWER, j] < table[UPPER, j]:
                off = excess(b, g, j, a1, a2, table) + noise
                shift += off * off
        shift = np.sqrt(shift / curvature)
    best, scale = np.inf, 1.0
    while True:
        apart = (1 - scale) * np.sqrt(2 * loss) + scale * shift
        gap, feasible = 0.5 * apart * apart, 1.0
        for j in range(size):
            l1, x, v, error = a1 * table[L1, j], b[j], g[j], (noise + shift) * table[NORM, j]
            if x == 0 and abs(v) + error <= l1:
                continue
            l2, low, high = a2 * table[L2, j], table[LOWER, j], table[UPPER, j]
            if _is_delicate(j, a1, a2, table, doubt):
                v, error = subgradient(x, v, l1, l2, low, high), 0.0
            elif l1 > 0:
                pull = max(v + error if x < high else 0.0, error - v if x > low else 0.0)
                feasible = l1 / pull if feasible * pull > l1 else feasible
            below = _conjugate_gap(x, scale * (v - error), l1, l2, low, high)
            gap += max(below, _conjugate_gap(x, scale * (v + error), l1, l2, low, high))
        best = clip(gap, 0.0, best) if gap == gap else best
        if scale < 1 or feasible == 1 or best == 0:
            return best
        scale = feasible * (1 - 4 * EPS)


@inner
def judge(
    b: np.ndarray,
    g: np.ndarray,
    loss: float,
    yy: float,
    a1: float,
    a2: float,
    table: np.ndarray,
    rounding: float,
    curvature: float,
) -> tuple[float, float, float, Doubt]:
    """The gap, a lower bound on the objective, an upper bound on the loss, and the doubt."""
    size = np.sqrt(yy)
    for j in range(len(b)):
        size += table[NORM, j] * abs(b[j])
    noise, value = rounding * size, penalty(b, len(b), a1, a2, table)
    most, least = max(loss + noise * size, 0.0), max(loss - noise * size, 0.0)
    doubt = noise, np.sqrt(yy), curvature
    gap = duality_gap(b, g, len(b), most, doubt, a1, a2, table)
    return min(gap, most + value), least + value, most, doubt  # no objective is negative


@leaf
def certify(
    coefs: np.ndarray,
    gradients: np.ndarray,
    xy: np.ndarray,
    yy: np.ndarray,
    a1: np.ndarray,
    a2: np.ndarray,
    table: np.ndarray,
    rounding: float,
    curvature: float,
    gaps: np.ndarray,
    objectives: np.ndarray,
) -> None:
    """Fill in the gap and the objective of each target and step."""
    for t in range(a1.shape[0]):
        for step in range(a1.shape[1]):
            b, g = coefs[t, step], gradients[t, step]
            loss = gram_loss(b, g, xy[t], yy[t])
            found = judge(b, g, loss, yy[t], a1[t, step], a2[t, step], table, rounding, curvature)
            gaps[t, step], objectives[t, step] = found[0], found[1]
