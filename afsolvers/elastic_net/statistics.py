"""Whether a fit or a stream gathers moments or a QR factor, and how a stream stores them."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from afsolvers_backends import Backend

from ..samples.factor import Factor
from ..samples.matrices import HOST
from ..samples.moments import Moments
from ..samples.rows import spread
from .host.forecast import with_forecast
from .model.dependence import pivoted
from .model.design import Design
from .model.options import Options
from .model.regression import Regression, statistics
from .plan import CLEARLY, Plan
from .walk import conditioning

_GLANCE = 64  # rows that show the columns' scales
_COLUMNS, _ROWS_A_COLUMN, _FULL_ENOUGH = 256, 4, 0.75  # that show the rank, and its share


def _needs_factor(regression: Regression, alphas: np.ndarray, l1_ratio: float) -> np.ndarray:
    lanes = regression.lanes(np.arange(len(alphas)), alphas[:, None], l1_ratio)
    return conditioning(regression, lanes)[2]


def _is_hopeless(
    design: Design, options: Options, plan: Plan, alphas: np.ndarray, l1_ratio: float
) -> bool:
    """Whether the penalty is lost in many columns, of which some are far from independent.

    Exact dependence, as of dummies, takes only a few directions, and a Gram matrix copes with it.
    """
    own = replace(plan, form="columns")
    for count in (_GLANCE, min(_ROWS_A_COLUMN * _COLUMNS, design.n)):
        part = design.subset(spread(design.n, count))
        sample = Regression.gather(part, options, own, cross=False)
        share = 1.0 if options.reduction == "mean" else count / design.n
        if not sample.moments.weight:
            return False
        strengths, y_norms = share * sample.strength * alphas, np.sqrt(abs(sample.centred.yy))
        a1, a2 = l1_ratio * (strengths / (y_norms + 1e-150)).max(), (1 - l1_ratio) * strengths.max()
        if len(delicate := sample.gram.delicate(a1, a2)) < _GLANCE:
            return False
    chosen = delicate[spread(len(delicate), min(len(delicate), _COLUMNS))]
    rank = pivoted(part.gram(chosen, sample.centres), sample.gram.norms[chosen])[2]
    return rank < _FULL_ENOUGH * len(chosen)


def first_pass(
    design: Design, options: Options, plan: Plan, alphas: np.ndarray, l1_ratio: float, cold: bool
) -> Regression:
    """The plan's moments, unless the data show that only a factor will do, or that working sets
    would hold most features."""
    n = design.n
    if plan.looks_first and _is_hopeless(design, options, plan, alphas, l1_ratio):
        near = design.subset(spread(n, _GLANCE)).moments(diagonal=True, cross=False)
        x, y = near.x_mean, near.y_mean
        factor = design.factor((x, y)).seen_from(-x, -y)
        moments = factor.moments(diagonal=True)
        return Regression(
            design.backend,
            replace(plan, form="columns"),
            options,
            moments,
            n,
            lambda: design,
            factor,
        )
    if plan.forecasts and cold:
        return with_forecast(design, options, plan, alphas, l1_ratio)
    regression = Regression.gather(design, options, plan)
    if cold and plan.fills_sets(1.0):
        limits = CLEARLY * l1_ratio * regression.strength * alphas
        pulls = np.abs(regression.cross(np.arange(design.k)))
        eager = pulls > np.outer(limits, regression.gram.penalty.w1)
        return regression.with_gram if plan.fills_sets(eager.mean()) else regression
    return regression


def pooled(
    earlier: Moments | Factor | None,
    design: Design,
    options: Options,
    plan: Plan,
    alphas: np.ndarray,
    l1_ratio: float,
) -> Moments | Factor:
    """All rows of a stream: as moments, or as a factor from when those would no longer do."""
    if isinstance(earlier, Factor):
        before: Factor | None = earlier
        origin = earlier.x_mean, earlier.y_mean
    else:
        sums = statistics(design, plan)
        sums = sums if earlier is None else earlier.on(sums.xp) + sums
        regression = of_stream(sums, design.backend, options, plan)
        if not _needs_factor(regression, alphas, l1_ratio).any() and regression.redundancy is None:
            return sums
        before = None if earlier is None else Factor.of_moments(earlier.on(HOST))
        origin = sums.x_mean, sums.y_mean
    factor = design.factor(origin)
    factor = factor if before is None else before.seen_from(*origin) + factor
    return factor.seen_from(-origin[0], -origin[1])


def of_stream(sums: Moments | Factor, device: Backend, options: Options, plan: Plan) -> Regression:
    if isinstance(sums, Moments):
        return Regression(device, plan, options, sums, plan.job.n, None)
    moments = sums.moments().on(device if plan.resident else HOST)
    return Regression(device, plan, options, moments, plan.job.n, None, sums)


def sums_of(regression: Regression) -> Moments | Factor | None:
    """The most precise statistic of a fit that further rows can be added to."""
    factor = regression.known_factor
    if factor is not None:  # with fewer rows than columns, it is the samples themselves
        return factor if len(factor.r) >= factor.r.shape[1] else factor.moments()
    return regression.moments if regression.moments.is_square else None


def as_fields(sums: Moments | Factor) -> dict[str, Any]:
    """Plain arrays and numbers, which open on any machine and in any release."""
    sums = sums.on(HOST) if isinstance(sums, Moments) else sums
    return {each.name: getattr(sums, each.name) for each in fields(sums) if each.name != "xp"}


def from_fields(stored: dict[str, Any]) -> Moments | Factor:
    return Factor(**stored) if "r" in stored else Moments(**stored)
