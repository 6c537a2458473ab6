"""On large, tall data, a sample of the rows shows which features a fit from zero will need."""

from dataclasses import replace

import numpy as np

from ...samples.matrices import HOST
from ...samples.rows import spread
from ..model.design import Design
from ..model.gram import Gram
from ..model.lanes import Controls
from ..model.options import Options
from ..model.regression import Regression
from ..plan import FORECAST_SHARE, Plan
from .descent import solve_gram

_ROUGH = Controls(tol=1e-3, max_iter=60, seed=0)
_CROWDED, _CROWDED_A_TARGET = 0.6, 0.05  # the share of features in use that favours a Gram matrix
_ROWS_A_FEATURE = 3  # that the sample needs, to tell the curvature


def with_forecast(
    design: Design, options: Options, plan: Plan, alphas: np.ndarray, l1_ratio: float
) -> Regression:
    """The first pass for working sets, with their forecast; or a Gram matrix if they'd be full."""
    with_gram, targets = replace(plan, form="gram"), np.arange(design.k)
    part = design.subset(spread(design.n, design.n // FORECAST_SHARE))
    sample = replace(Regression.gather(part, options, with_gram), n=design.n)
    if not sample.moments.weight:
        return Regression.gather(design, options, plan)
    guess = solve_gram(
        sample.gram, sample.lanes(targets, alphas[:, None], l1_ratio), _ROUGH, False
    ).coefs
    crowded = guess.any(0).mean() > _CROWDED - _CROWDED_A_TARGET * design.k
    if crowded or _ROWS_A_FEATURE * np.count_nonzero(guess, axis=1).max() > part.n:
        return Regression.gather(design, options, with_gram)
    # One Newton step from the guess, with the true gradient and the sample's curvature.
    whole = Regression.gather(design, options, replace(plan, form="columns"))
    penalty, matrix = (
        whole.gram.penalty,
        sample.gram.matrix * (whole.moments.weight / sample.moments.weight),
    )
    np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), whole.gram.norms**2))
    guess = np.clip(guess, penalty.lower, penalty.upper)
    lanes = whole.lanes(targets, alphas[:, None], l1_ratio, guess)
    xy = whole.gradients(guess, targets) + guess @ matrix
    lanes = replace(lanes, xy=xy, yy=np.maximum(lanes.yy + ((xy - lanes.xy) * guess).sum(1), 0))
    model = Gram(HOST, penalty, np.sqrt(matrix.diagonal()), whole.gram.rounding, matrix)
    coefs = solve_gram(model, lanes, _ROUGH, False).coefs
    whole.forecast = coefs, xy - coefs @ matrix
    return whole
