"""Where a path starts, and its grid of alphas."""

from typing import Any

import numpy as np

from ..samples.checks import check_count, check_number
from ..samples.inputs import to_host
from ..samples.matrices import as_row
from ..samples.values import as_reals
from .model.options import check_alphas
from .model.penalty import pulls
from .model.regression import Regression
from .walk import batches, null_model


def parse_alphas(alphas: Any, eps: Any, k: int) -> tuple[np.ndarray | None, int]:
    """The user's grid (k, steps) in falling order, or None for an automatic one; and its steps."""
    check_number("eps", eps, lambda eps: 0 < eps <= 1, "a number above 0 and at most 1")
    if np.ndim(alphas := to_host(alphas)) == 0:
        check_count("alphas, if not a sequence,", alphas)
        return None, int(alphas)
    grid = check_alphas("alphas", np.array(as_reals(alphas, "alphas"), np.float64))
    if grid.ndim > 2 or (grid.ndim == 2 and len(grid) != k):
        raise ValueError(
            f"alphas must be one grid or one per target ({k}), got shape {grid.shape}."
        )
    steps = grid.shape[-1]
    return np.broadcast_to(np.sort(grid)[..., ::-1], (k, steps)).copy(), steps


def alpha_max(regression: Regression, l1_ratio: float) -> np.ndarray:
    """The smallest alpha that leaves each target at its null model.

    Ridge has none, and starts where it shrinks the widest column's coefficient elevenfold.
    """
    xp, gram, k = regression.xp, regression.gram, len(regression.moments.yy)
    penalty, live, origin = gram.penalty, gram.penalty.penalized, gram.penalty.origin
    if not len(live):
        return np.ones(k)
    if l1_ratio == 0:
        curvature = (gram.norms[live] ** 2 / penalty.w2[live]).max() / regression.strength
        return np.full(k, 10 * curvature * max(1, len(live) / regression.n))
    inverse, top = np.zeros(len(origin)), np.empty(k)
    inverse[live] = 1 / (l1_ratio * penalty.w1 + (1 - l1_ratio) * penalty.w2 * np.abs(origin))[live]
    ways = (
        as_row(xp, inverse * (penalty.upper > origin)),
        as_row(xp, -inverse * (penalty.lower < origin)),
    )
    for targets in batches(regression, np.arange(k), 1):
        null = null_model(regression, targets)
        if null is None and origin.any():
            null = xp.take(as_row(xp, origin), 0 * targets, 0)
        g = regression.cross(targets) if null is None else regression.gradients(null, targets)
        top[targets] = xp.download(xp.max(xp.fuse(pulls)(g, *ways)[0], 1))[0][:, 0]
    # A hair higher, so that rounding lets no feature in. Without any pull, every alpha would do.
    return np.where(top > 0, top * (1 + 1e-14) / regression.strength, 1.0)


def geometric(top: np.ndarray, bottom: np.ndarray, steps: int) -> np.ndarray:
    """`steps` alphas for each target, falling from `top` to `bottom`."""
    return top[:, None] * (bottom / top)[:, None] ** (np.arange(steps) / max(steps - 1, 1))
