"""The one path driver, and the order in which the solvers get their turn at a lane."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from afsolvers_backends import Array

from ..samples.matrices import as_row, moved
from .device.certificate import each_step
from .methods import Methods, retry
from .model.gram import Gram
from .model.lanes import Controls, Lanes, Solution
from .model.regression import Regression

_NULL_TOL = 1e-12  # the gradient at the null model fixes the grid
_WORTH_A_TRY = 1e-4  # of a delicate L2 penalty, down to which a device tries before the host's QR


def batches(regression: Regression, targets: np.ndarray, steps: int) -> list[np.ndarray]:
    """Runs of targets whose paths are small enough to hold at once."""
    size = max(regression.plan.batch // steps, 1 if regression.plan.resident else 2)
    return np.array_split(targets, -(-len(targets) // size)) if len(targets) > size else [targets]


def walk(
    regression: Regression,
    targets: np.ndarray,
    alphas: np.ndarray,
    l1_ratio: float | np.ndarray,
    start: Callable[[np.ndarray], Array] | None = None,
    tol: float | None = None,
) -> Iterator[tuple[Lanes, Solution]]:
    """Solve each target along its row of `alphas`, and yield each batch while it is on its device.

    `l1_ratio` is a number or a column. `start` gives some targets' first coefficients, which are
    otherwise those of the null model. `tol` replaces the options' own.
    """
    for rows in batches(regression, np.arange(len(targets)), alphas.shape[1]):
        own, ratio = targets[rows], l1_ratio[rows] if isinstance(l1_ratio, np.ndarray) else l1_ratio
        first = start(own) if start else null_model(regression, own)
        lanes = regression.lanes(own, alphas.take(rows, 0), ratio, first)
        found = solve(regression, lanes, tol)
        if regression.redundancy:
            regression.redundancy.to_least_norm(found, np.ones(regression.plan.job.p))
        yield lanes, found


def null_model(regression: Regression, targets: np.ndarray) -> Array:
    """The coefficients under an infinite penalty, or None if they are all at the origin."""
    penalty = regression.gram.penalty
    if not (len(penalty.unpenalized) and len(penalty.penalized)) or regression.plan.job.is_direct:
        return None
    alone = regression.fixing(penalty.penalized)
    lanes = alone.lanes(targets, np.ones((len(targets), 1)), 1.0)
    found = solve(alone, lanes, _NULL_TOL)
    return moved(found.xp, regression.xp, found.coefs)


def conditioning(regression: Regression, lanes: Lanes) -> tuple[Gram, np.ndarray, np.ndarray]:
    """The Gram matrix with its delicate features' curvature; the lanes in which every feature is
    delicate; and the lanes that only a QR factor can solve."""
    gram, penalty = regression.gram, regression.gram.penalty
    nowhere, (least, most) = np.zeros(lanes.a1.shape, bool), gram.delicate_below
    if np.count_nonzero(weak := lanes.a2 <= most[1]):
        weak &= lanes.a1 <= most[0] * (y_norms := np.sqrt(lanes.yy)[:, None])
    if np.count_nonzero(weak):
        a1 = (lanes.a1 / np.maximum(y_norms, 1e-150))[weak].min()
        if curvature := regression.curvature(gram.delicate(a1, lanes.a2[weak].min())):
            smooth = (lanes.a2 <= least[1]) & (lanes.a1 <= least[0] * y_norms)
            return gram.given(curvature), smooth, nowhere
    if not len(penalty.unpenalized):
        # Only here: a curvature below holds for the unpenalized features, not for other weak ones.
        if regression.plan.resident:
            weak &= lanes.a2 <= _WORTH_A_TRY * most[1]
        return gram, nowhere, weak
    curvature = regression.curvature(penalty.unpenalized)
    return gram.given(curvature), nowhere | (not len(penalty.penalized)), weak | (not curvature)


def solve(regression: Regression, lanes: Lanes, tol: float | None = None) -> Solution:
    """Give each lane the cheapest method that suits it, and pass on what that can't certify."""
    plan, options = regression.plan, regression.options
    controls = Controls(*options.controls[:3], plan.exact_size)
    controls = controls if tol is None else controls._replace(tol=tol, max_iter=10_000)
    gram, smooth, precise = conditioning(regression, lanes)
    methods, direct = Methods(regression, gram, controls), (lanes.a1 == 0) | smooth
    if np.count_nonzero(direct):
        direct &= ~precise & (not options.bounded and gram.penalty.movable.any())
        if plan.has_gram_in_reserve and np.count_nonzero(smooth | precise):
            return solve(regression.with_gram, lanes, tol)
        if plan.form == "columns" and plan.can_factor and not plan.conjugate_steps:
            precise = precise | direct
        direct &= plan.form == "gram" or plan.conjugate_steps > 0 or plan.is_kernel_ridge

    if not np.count_nonzero(special := direct | precise):
        out = methods.iteratively(lanes)
    elif direct.all():
        out = methods.directly(lanes)
    else:
        out = _partly(lanes, ~special, methods.iteratively, gram)
        retry(lanes, out, direct, methods.directly)

    def unproven() -> np.ndarray:
        return ~out.certified(lanes, controls.tol) & (out.iterations < controls.max_iter)

    def on_a_gram_matrix(part: Lanes) -> Solution:
        return solve(regression.with_gram, part, tol)

    def on_independent_columns(part: Lanes) -> Solution:
        found = regression.redundancy_among(gram.penalty.penalized)
        if found is None:
            return Solution.unproven(part.xp, part, part.start)
        least = solve(regression.fixing(found.features), replace(part, start=None), tol)
        found.to_least_norm(least, gram.penalty.w2)
        return least

    if not np.count_nonzero(left := unproven()):
        return out
    if plan.has_gram_in_reserve:
        retry(lanes, out, left, on_a_gram_matrix)
        return out
    if plan.form == "gram" and not (options.bounded or len(gram.penalty.unpenalized)):
        retry(lanes, out, precise & (lanes.a1 + lanes.a2 == 0), on_independent_columns)
    if lanes.xy is not None:
        retry(lanes, out, left & direct & (lanes.a1 > 0), methods.iteratively)
        if plan.method in ("proximal", "admm"):
            retry(lanes, out, unproven() & ~precise, methods.on_host)
    retry(lanes, out, unproven(), methods.precisely)
    return out


def _partly(
    lanes: Lanes, chosen: np.ndarray, method: Callable[[Lanes], Solution], gram: Gram
) -> Solution:
    """The `chosen` steps by `method`. The others get a start: their path's weakest chosen step."""
    xp, (k, steps) = lanes.xp, chosen.shape
    start = lanes.start
    if start is None:
        start = xp.take(as_row(xp, gram.penalty.origin), np.zeros(k, np.intp), 0)
    out = Solution.unproven(xp, lanes, each_step(xp, start, steps) + 0.0)
    if len(rows := np.flatnonzero(chosen.any(1))):
        weakest = np.where(chosen, lanes.a1 + lanes.a2, np.inf).argmin(1)[:, None]
        a1, a2 = (
            np.where(chosen, a, np.take_along_axis(a, weakest, 1)) for a in (lanes.a1, lanes.a2)
        )
        out.put(
            (rows.repeat(steps), np.tile(np.arange(steps), len(rows))),
            method(replace(lanes, a1=a1, a2=a2)[rows]),
        )
        out.gaps[~chosen], out.iterations[~chosen] = np.inf, 0
    return out
