"""Solves lanes on working sets, with ever stronger methods, until the certificate holds."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from afsolvers_backends import Array, Backend

from ...runtime.threads import stop_flag
from ...samples.matrices import as_column
from ..model.lanes import with_rows
from . import plan
from .certificate import certify
from .objective import Objective
from .problem import Ask, Problem
from .stage import run

logger = logging.getLogger("afsolvers")

_MARGIN = 0.85  # features whose pull is this near their threshold are worth including
_ROUGH = 3e-2  # the gap that is enough to choose the next working set
_AIM, _TIGHTER = 0.5, 20.0  # of tol, for the methods' estimates; and after each failure
_LAST_EFFORT = 3


@dataclass
class Solved:
    """`b` is on the samples' device. The numbers are for each lane."""

    columns: np.ndarray
    b: Array
    gaps: np.ndarray
    values: np.ndarray
    losses: np.ndarray
    iterations: np.ndarray
    scores: np.ndarray | None = None
    """Each feature's strongest pull, over the strength that holds it."""


def reindexed(xp: Backend, b: Array, old: np.ndarray, new: np.ndarray) -> Array:
    """Coefficients of the `old` columns for the `new` ones, with zeros for those that they lack."""
    if np.array_equal(old, new):
        return b
    places = np.where(np.isin(new, old), old.searchsorted(new), len(old) + 1)
    padded = xp.concatenate([b, xp.full((b.shape[0], 1), 0.0, b.dtype)], 1)
    return xp.take(padded, np.append(places, len(old)), 1)


def _next_columns(
    problem: Problem, found: Solved, scores: np.ndarray, growth: float, keep_all: bool
) -> tuple[np.ndarray, bool]:
    """The features in use and the likeliest others; and whether many more want to enter."""
    xp, columns, chosen = problem.samples.xp, found.columns, np.zeros(problem.p + 1, bool)
    chosen[columns[xp.download(xp.max(xp.abs(found.b), 0))[0][0, :-1] > 0]] = True
    chosen[problem.always] = True
    chosen = problem.whole_groups(chosen)[:-1]
    room = int(growth * plan.room(int(chosen.sum()), problem.p, problem.whole.design.is_sparse))
    chosen[columns] |= keep_all
    others = scores[~chosen & (scores > _MARGIN)]
    crowded = bool(np.count_nonzero(others > 1) > room)
    if len(others):
        chosen |= scores >= np.partition(others, -min(room, len(others)))[-min(room, len(others))]
        chosen = problem.whole_groups(np.append(chosen, False))[:-1]
    count = np.count_nonzero(chosen)
    if count > plan.NEARLY_ALL * problem.p:
        return np.arange(problem.p), False
    if np.count_nonzero(chosen[columns]) == count >= plan.NEARLY_ALL * len(columns):
        return columns, crowded  # whose samples are at hand
    return np.flatnonzero(chosen) if count else np.zeros(1, np.intp), crowded


def _minimize(
    problem: Problem,
    objective: Objective,
    found: Solved,
    lanes: np.ndarray,
    steps: int,
    effort: int,
    goal: tuple[float, np.ndarray],
) -> None:
    xp, most = problem.samples.xp, problem.options.controls.max_iter
    shape = problem.shape(found.columns, len(lanes), steps, objective.groups is not None)
    for stage in plan.stages(shape, effort):
        if stage.dtype is np.float32 and not problem.targets.suits_float32:
            continue
        part = objective.take(lanes)
        part = replace(
            part, loss=problem.loss(found.columns, stage.dtype, objective.targets, shape)
        )
        stage = stage if goal[0] < _ROUGH else stage._replace(extra=0)
        logger.debug("%d lanes on %d features: %s", len(lanes), len(found.columns), stage)
        rows, own = objective.rows(lanes), (goal[0], goal[1][lanes])
        b = xp.take(found.b, rows, 0)
        b, done, counts = run(stage, part, b, xp, effort, own, most - found.iterations[lanes])
        found.b = b if len(lanes) == objective.lanes else with_rows(xp, found.b, rows, b)
        found.iterations[lanes] += counts
        # What stalls Newton's method is rounding, unless it was too large to try.
        done |= stage.method == "newton" and b.shape[1] * objective.classes <= plan.LARGEST_HESSIAN
        if not len(lanes := lanes[~done & (found.iterations[lanes] < most)]):
            return


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def solve(
    problem: Problem,
    ask: Ask,
    columns: np.ndarray,
    b: Array,
    scores: np.ndarray | None,
    steps: int,
    tol: float,
    effort: int = 0,
) -> Solved:
    """From `b`, on paths of `steps` in all. Without `scores`, no other feature may enter."""
    xp, count, screen = problem.samples.xp, len(ask.models), scores is not None
    gaps, values, losses = np.zeros((3, count))
    found = Solved(columns, b + 0.0, gaps, values, losses, np.zeros(count, np.int64))
    lanes, floors, rounds, crowded = np.arange(count), problem.targets.floors[ask.models], 0, False
    while True:
        if scores is not None:
            growth = 1.5 ** max(rounds - 1, 0)
            columns, crowded = _next_columns(
                problem, found, scores, growth, rounds > 0 and not crowded
            )
            found.b, found.columns = reindexed(xp, found.b, found.columns, columns), columns
            crowded &= rounds > 0 or steps == 1
        objective = problem.objective(ask, columns)
        aim = max(_ROUGH * crowded, _AIM * tol / _TIGHTER**effort)
        _minimize(problem, objective, found, lanes, steps, effort, (aim, floors / _TIGHTER**effort))
        part, b = objective.take(lanes), xp.take(found.b, objective.rows(lanes), 0)
        proof = certify(problem, part, columns, b, screen, False)
        met = proof.verdict.gaps <= tol * proof.verdict.values + floors[lanes]
        if effort >= plan.THOROUGH and not met.all():
            gaps = certify(problem, part, columns, b, screen, True).verdict.gaps
            proof.verdict.gaps[:] = np.fmin(proof.verdict.gaps, gaps)
            met = proof.verdict.gaps <= tol * proof.verdict.values + floors[lanes]
        found.gaps[lanes], found.values[lanes], found.losses[lanes] = proof.verdict
        latest = None
        if scores is not None and proof.pulls is not None:
            latest = xp.download(xp.max(proof.pulls / as_column(xp, part.h[0]), 0))[0][0, :-1]
            found.scores = latest if rounds == 0 or crowded else np.maximum(latest, scores)
        open_ = ~met & (found.iterations[lanes] < problem.options.controls.max_iter)
        effort += bool(proof.complete[open_].all()) and not crowded
        if not open_.any() or effort > _LAST_EFFORT or stop_flag()[0]:
            return found
        lanes, scores, rounds = lanes[open_], latest, rounds + 1
