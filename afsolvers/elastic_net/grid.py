"""Where a path starts, and its grid of alphas."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..samples.checks import check_count, check_number
from ..samples.inputs import to_host
from .compiled import L1, L2, LOWER, NORM, UPPER
from .data import Data
from .options import check_alphas
from .routes import iterate, lanes_of


def parse_alphas(alphas: Any, eps: Any, k: int) -> tuple[np.ndarray | None, int]:
    """The user's grid (k, steps) in falling order, or None for an automatic one; and its steps."""
    check_number("eps", eps, lambda eps: 0 < eps <= 1, "a number above 0 and at most 1")
    if np.ndim(alphas := to_host(alphas)) == 0:
        check_count("alphas, if not a sequence,", alphas)
        return None, int(alphas)
    grid = check_alphas("alphas", np.array(alphas, np.float64))
    if grid.ndim > 2 or (grid.ndim == 2 and len(grid) != k):
        raise ValueError(
            f"alphas must be one grid or one per target ({k}), got shape {grid.shape}."
        )
    steps = grid.shape[-1]
    return np.broadcast_to(np.sort(grid)[..., ::-1], (k, steps)).copy(), steps


def null_model(data: Data, targets: np.ndarray) -> np.ndarray:
    """The coefficients (targets, p) under an infinite penalty: only unpenalized ones are fitted."""
    problem, options = data.problem, data.options
    free, lower, upper = problem.free, problem.origin, problem.origin
    if not len(free):
        return lower[None].repeat(len(targets), 0)
    lower[free], upper[free] = options.lower[free], options.upper[free]
    # The gradient here fixes the grid, so the tolerance is as tight as rounding allows.
    controls = options.controls._replace(tol=1e-14, max_iter=10_000, solver="cd")
    pinned = replace(data, options=replace(options, lower=lower, upper=upper))
    return iterate(
        pinned, lanes_of(pinned, targets, np.ones((len(targets), 1)), 1.0), controls
    ).coefs[:, 0]


def alpha_max(data: Data, targets: np.ndarray, null: np.ndarray, l1_ratio: float) -> np.ndarray:
    """The smallest alpha that leaves each target at its null model.

    Ridge has none, and starts where it shrinks the widest column's coefficient elevenfold.
    """
    problem = data.problem
    table, origin = problem.table, problem.origin
    live = problem.penalized
    if not len(live):
        return np.ones(len(targets))
    if l1_ratio == 0:
        curvature = (table[NORM, live] ** 2 / table[L2, live]).max() / data.strength
        return np.full(len(targets), 10 * curvature * max(1, len(live) / data.n))
    g = (data.gradients(null, targets) if null.any() else problem.xy[targets])[:, live]
    slope = (l1_ratio * table[L1] + (1 - l1_ratio) * table[L2] * np.abs(origin))[live]
    rising, falling = (table[UPPER] > origin)[live], (table[LOWER] < origin)[live]
    top = (np.maximum(g * rising, -g * falling) / slope).max(1) / data.strength
    return np.where(top > 0, top, 1.0)  # else every alpha gives the null model


def geometric(top: np.ndarray, bottom: np.ndarray, steps: int) -> np.ndarray:
    """`steps` alphas for each target, falling from `top` to `bottom`."""
    return top[:, None] * (bottom / top)[:, None] ** (np.arange(steps) / max(steps - 1, 1))
