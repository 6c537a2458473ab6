"""On large, tall data, a sample of the rows shows cheaply what a fit will need."""

from dataclasses import replace

import numpy as np

from ..samples.rows import spread
from .compiled import LOWER, NORM, UPPER
from .data import Data
from .design import Design
from .gram import solve_gram
from .options import Options
from .problem import Lanes, Quadratic
from .ridge import is_well_conditioned
from .routes import gather, lanes_of, wants_gram, weak
from .working_set import Forecast

_SHARE = 16  # the sample that forecasts a working set is this many times smaller than the data


def gather_for(
    design: Design, options: Options, alphas: np.ndarray, l1_ratio: float
) -> tuple[Data, Forecast | None]:
    """The first pass for one alpha a target, and perhaps a forecast of the solution."""
    n, p, k = design.n, design.p, design.k

    def sample(count: int, diagonal: bool) -> Data:
        part = design.subset(spread(n, count))
        return Data(part, options, part.moments(diagonal=diagonal), n)

    def lanes(data: Data) -> Lanes:
        return lanes_of(data, np.arange(k), alphas[:, None], l1_ratio)

    def whole(diagonal: bool) -> Data:
        return Data(design, options, design.moments(diagonal=diagonal), n)

    large = not design.is_sparse and n >= 4 * p and p > 128 and float(n) * p * p >= 1e9
    if not large or not (glance := sample(64, True)).moments.weight:
        return gather(design, options, 1, l1_ratio), None
    if weak(glance.problem, lanes(glance)).all():
        part = design.subset(spread(n, p + p // 8))
        if is_well_conditioned(part.gram(np.arange(p), glance.x_centre)):
            return whole(False), None
        factor = design.factor()
        return Data(design, options, factor.moments(diagonal=True), n, factor), None
    if wants_gram(design, options, 1, l1_ratio, True) or n < _SHARE * p / 2 or p > 2048:
        return gather(design, options, 1, l1_ratio), None
    pilot = sample(n // _SHARE, False)
    if not pilot.moments.weight:
        return whole(True), None
    rough = options.controls._replace(solver="cd", tol=1e-3, max_iter=60)
    guess = solve_gram(design.backend, pilot.problem, lanes(pilot), rough).coefs[:, 0]
    if guess.any(0).mean() > 0.6 - 0.05 * k or (guess != 0).sum(1).max() > pilot.design.n / 3:
        return whole(False), None
    # One Newton step from the guess, with the true gradient and the sample's curvature.
    data = whole(True)
    gram = pilot.problem.gram * (data.moments.weight / pilot.moments.weight)
    table = data.problem.table
    guess = np.clip(guess, table[LOWER], table[UPPER])
    np.fill_diagonal(gram, np.maximum(gram.diagonal(), data.problem.gram))
    table = table.copy()
    table[NORM] = np.maximum(table[NORM], np.sqrt(gram.diagonal()))
    gradients = data.gradients(guess, np.arange(k))
    xy = gradients + guess @ gram
    yy = data.problem.yy + ((xy - data.problem.xy) * guess).sum(1)
    model = Quadratic(gram, xy, np.maximum(yy, 0), table)
    coefs = solve_gram(design.backend, model, replace(lanes(data), start=guess), rough).coefs[:, 0]
    return data, Forecast(coefs, xy - coefs @ gram)
