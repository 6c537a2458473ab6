"""The duality gap over all features, from one pass in float64.

The dual point is the residual, moved along Newton's step on a face of features, which makes their
products exactly subgradients. The face has the unpenalized features and, as a last resort, all that
are in use. Every other product takes a bound on that move, and its own rounding, as its error.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from afsolvers_backends import Array

from ...samples.matrices import EPS, as_column, columns_to_host
from ..model.family import GAUSSIAN
from ..model.groups import Separable
from ..model.penalty import pulls
from . import plan
from .hessians import own_hessians
from .objective import Objective, Verdict, unpenalized
from .samples import Point

if TYPE_CHECKING:
    from .problem import Problem

_FLAT = 64 * EPS  # times the size: eigenvalues of a scaled Hessian that can't be told from 0
_FIRMLY = 30.0  # times the misfit: a pull against a bound that no move will undo
_LONGEST_MOVE = 0.5  # of a predictor, which keeps the moved means within their range


@dataclass(frozen=True)
class Certificate:
    """`pulls` is on the device: the L1 strength at which each feature would enter each row."""

    verdict: Verdict
    complete: np.ndarray
    """Whether no feature outside the columns wants to enter."""
    pulls: Array


def _decrement(
    matrix: np.ndarray, misfit: np.ndarray, noise: np.ndarray, extents: np.ndarray
) -> tuple[float, float]:
    """Bounds on the length of Newton's step, as the Hessian measures it, and on what it adds to any
    predictor. Where the Hessian is flat, only a misfit within the `noise` can be passed over."""
    curved = matrix.diagonal() > 0
    if misfit[~curved].any():
        return np.inf, np.inf
    matrix, (misfit, noise, extents) = (
        matrix[np.ix_(curved, curved)],
        np.stack([misfit, noise, extents])[:, curved],
    )
    scale = np.sqrt(matrix.diagonal())
    values, vectors = np.linalg.eigh(matrix / scale / scale[:, None])
    along, doubt = np.abs(misfit / scale @ vectors), noise / scale @ np.abs(vectors)
    values = values - _FLAT * len(values)
    real = values > 0
    if (along > 4 * doubt)[~real].any():
        return np.inf, np.inf
    along = (along + doubt)[real]
    reach = extents / scale @ np.abs(vectors[:, real]) @ (along / values[real])
    return float(np.sqrt(along**2 @ (1 / values[real]))), float(reach)


def _moves(
    objective: Objective,
    b: Array,
    misfit: Array,
    face: Array,
    noise: np.ndarray,
    extents: np.ndarray,
) -> np.ndarray:
    """`_decrement` of each lane. `noise` and `extents` have a row for each of b's."""
    b, misfit, face = objective.loss.xp.download(b, misfit, face)
    face = np.broadcast_to(face > 0, b.shape)
    counts = objective.per_lane(face.sum(1))
    found = np.where(counts > 0, np.inf, 0) * np.ones((2, 1))
    usable = (counts > 0) & (counts <= plan.LARGEST_HESSIAN)
    for lanes in plan.runs_of_hessians(np.flatnonzero(usable), counts):
        rows = objective.rows(lanes)
        matrices = own_hessians(objective.loss, b[rows], objective.targets[rows], face[rows])
        for lane, matrix in zip(lanes, matrices, strict=True):
            own = slice(lane, None, objective.lanes)
            if np.isfinite(matrix).all():
                found[:, lane] = _decrement(
                    matrix, *(a[own][face[own]] for a in (misfit, noise, extents))
                )
    return found


def _face(
    objective: Objective, penalty: Separable, b: Array, g: Array, wide: bool
) -> tuple[Array, Array]:
    """1 on the face, and the subgradients that the products there are to become."""
    xp, (lower, upper) = penalty.xp, penalty.h[4:]
    free, nearest = unpenalized(xp, *penalty.h), penalty.subgradient(b, g)
    face = (
        xp.maximum(free, xp.where(lower < upper, xp.sign(penalty.magnitudes(b)), 0.0))
        if wide
        else free
    )
    if not objective.loss.response.family.coupled:
        return face, nearest
    # A feature's products sum to 0 over the classes, so a bound can't take a part of just one.
    misfit = objective.pooled(xp, xp.sum(face * (g - nearest) * (g - nearest), 1))
    held = free * xp.abs(nearest) > _FIRMLY * xp.sqrt(misfit)
    return xp.where(held, 0.0 * b, face), xp.where(free > 0.0, 0.0 * b, nearest)


def pulls_of(problem: "Problem", g: Array, targets: np.ndarray) -> Array:
    """From the gradient over all features."""
    xp = problem.samples.xp
    (each,) = xp.fuse(pulls)(g, *problem.ways(targets))
    return each if problem.groups is None else problem.groups.norms(xp, each)


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def certify(
    problem: "Problem",
    objective: Objective,
    columns: np.ndarray,
    b: Array,
    screen: bool,
    wide: bool,
) -> Certificate:
    """Without `screen`, the other features stay out. A `wide` face has all features in use."""
    samples, targets, family = problem.samples, objective.targets, problem.response.family
    xp, entries = samples.xp, np.append(columns, problem.p)
    screen &= len(columns) < problem.p
    whole = (samples if screen else problem.narrowed(columns, np.float64)).evaluate(
        b, targets, columns, with_spreads=True
    )
    g = xp.take(whole.g, entries, 1) if screen else whole.g
    penalty, point = objective.penalty(xp, np.float64), Point(g, whole.loss, whole.variance)
    face, nearest = _face(objective, penalty, b, g, wide)
    misfit = g - nearest
    last = xp.take(misfit, slice(len(columns), None), 1)
    sums = last, whole.variance, *whole.spreads, xp.sum(xp.abs(b), 1), xp.sum(face + 0.0 * b, 1)
    last, variance, pull_squares, variance_squares, size, count = columns_to_host(xp, *sums)
    norms = problem.of_targets(problem.norms, targets)[:, entries]
    # A mean is rounded as a number of its own size, however near to y it is.
    noise = problem.rounding * np.sqrt(pull_squares) + EPS * np.sqrt(variance_squares) * (
        family != GAUSSIAN
    )
    if family.coupled or wide or (count > problem.options.fit_intercept).any():
        extents = np.broadcast_to(problem.extents(targets, entries), b.shape)
        shape = problem.shape(columns, objective.lanes, 1, False)
        narrow = replace(objective, loss=problem.loss(columns, np.float64, targets, shape))
        distance, reach = _moves(narrow, b, misfit, face, noise[:, None] * norms, extents)
        spread = (
            np.sqrt(variance_squares + family.coupled * 4.0).reshape(objective.classes, -1).max(0)
        )
    else:  # the intercept alone, whose Hessian is the variance
        last = (np.abs(last) + noise) * problem.options.fit_intercept
        steps = np.where(last > 0, last / variance, 0)
        distance, reach = np.sqrt(objective.per_lane(steps * last)), objective.per_lane(steps)
        spread = np.sqrt(variance_squares).reshape(objective.classes, -1).max(0)
    shift = np.fmin(np.sqrt(family.curvature) * distance, reach * spread)
    valid = np.isfinite(distance) & ((reach <= _LONGEST_MOVE) | (family == GAUSSIAN))
    # The predictors' own rounding moves the dual point too.
    blur = np.sqrt(objective.per_lane(variance * (problem.rounding * size) ** 2))
    error = objective.per_row(np.where(valid, shift, 0))[:, 0] + noise + 1e-300
    move = objective.per_row(np.where(valid, distance + blur, 1e150) / objective.classes**0.5)
    errors = as_column(xp, error) * xp.upload(norms, np.float64)
    verdict = objective.judge(penalty, b, point, (face, nearest), errors, as_column(xp, move))
    if not screen:
        return Certificate(verdict, np.ones(objective.lanes, bool), None)
    pulls, outside = pulls_of(problem, whole.g, targets), np.ones(problem.p + 1)
    outside[entries] = 0
    (strongest,) = columns_to_host(xp, xp.max(pulls * xp.upload(outside[None], np.float64), 1))
    a1 = objective.h[0][:, 0]
    error = objective.per_row(error.reshape(objective.classes, -1).max(0))[:, 0]
    proven = objective.per_lane(strongest + error * (problem.frailty * outside).max() > a1) == 0
    gaps = np.where(proven, verdict.gaps, np.maximum(verdict.gaps, verdict.values))
    return Certificate(verdict._replace(gaps=gaps), objective.per_lane(strongest > a1) == 0, pulls)
