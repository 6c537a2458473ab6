"""Solves lanes on a Gram matrix: coordinate descent while it is cheap, then ADMM."""

from collections.abc import Callable

import numpy as np

from ...runtime.threads import stop_flag, thread_count, thread_map
from ...samples.matrices import HOST
from ..device.iterate import iterate
from ..model.gram import Gram
from ..model.lanes import ALL, Controls, Lanes, Solution
from ..plan import WORTH_A_THREAD, descent_allowance
from .compiled.certificate import certify
from .compiled.gram_descent import PADDING, descend_on_gram

_TRIAL = 4  # targets that show whether descent is cheap enough
_BRIEF = 1e8  # multiply-adds that the calling thread may do without holding up Ctrl-C
_CACHED = 1 << 17  # coefficients that ADMM's arrays can have and stay in a core's cache
_SIGNS_TOL = 1e-4  # the gap at which ADMM has the signs right, and Newton steps end it sooner
_LEAST_ADMM, _FEATURES_AN_ITERATION = 30, 25  # further iterations cost more than they spare Newton


def over_targets(work: Callable[[slice], None], targets: int, cost: float, most: int = 0) -> None:
    """`work` on runs of targets, threaded unless it is all over in a moment.

    Runs are short, so that the threads end together; or, for work that gains from company, as long
    as they can be with `most` targets.
    """
    if cost < WORTH_A_THREAD or (targets == 1 and cost < _BRIEF):
        return work(ALL)
    runs = -(-targets // (most * thread_count())) if most else 4
    size = -(-targets // (runs * thread_count()))
    thread_map(
        work, [slice(first, first + size) for first in range(0, targets, size)], join=cost < _BRIEF
    )


def judged(gram: Gram, lanes: Lanes, out: Solution, gradients: np.ndarray) -> Solution:
    """`out` with the certificate that follows from X'r at each of its rows."""
    paths, settings = gradients.reshape(out.paths.shape), (gram.rounding, gram.curvature)

    def work(rows: slice) -> None:
        arrays = out.paths, paths, lanes.xy, lanes.yy, lanes.a1, lanes.a2
        own = (np.ascontiguousarray(a[rows]) for a in arrays)
        certify(*own, gram.table, *settings, out.gaps[rows], out.objectives[rows])

    over_targets(work, len(lanes.targets), 20.0 * gradients.size, len(lanes.targets))
    return out


def descend(
    gram: Gram, lanes: Lanes, out: Solution, controls: Controls, allowance: float = np.inf
) -> None:
    """Coordinate descent and Newton steps, spending about `allowance` on each lane at most."""
    p = len(gram.norms)

    def work(rows: slice) -> None:
        part, found = lanes[rows], out.rows(rows)
        descend_on_gram(
            gram.matrix,
            np.zeros((p + 2, p + PADDING), np.float32),
            np.ascontiguousarray(part.xy),
            part.yy,
            gram.table,
            gram.rounding,
            gram.curvature,
            part.a1,
            part.a2,
            part.starts(gram.penalty.origin),
            found.paths,
            *found.reports,
            controls.tol,
            controls.max_iter,
            controls.exact_size,
            allowance,
            controls.seed,
            stop_flag(),
        )

    over_targets(work, len(lanes.targets), 30.0 * lanes.a1.size * p * p)


def _admm(gram: Gram, lanes: Lanes, out: Solution, controls: Controls) -> None:
    """Bring single-step `lanes` near their optima, in `out`."""
    count, p = out.coefs.shape
    gram.unit(HOST, np.float32).spectrum  # noqa: B018 (once, before the threads ask)
    most = max(_LEAST_ADMM, p // _FEATURES_AN_ITERATION)
    left = min(controls.max_iter - int(out.iterations.max()), most)
    rough = Controls(max(controls.tol, _SIGNS_TOL), left, 0)
    size = max(_CACHED // p, 64)
    if threaded := count * p * p > WORTH_A_THREAD:
        size = min(size, max(-(-count // thread_count()), 8))

    def work(first: int) -> None:
        found = iterate(HOST, gram, lanes[(rows := slice(first, first + size))], rough, 0)
        out.coefs[rows] = found.coefs
        out.iterations[rows] += found.iterations

    list((thread_map if threaded else map)(work, range(0, count, size)))


def solve_gram(gram: Gram, lanes: Lanes, controls: Controls, with_admm: bool) -> Solution:
    """Solve every lane."""
    k, p = len(lanes.targets), len(gram.norms)
    out, tried = Solution.blank(lanes, p), 0
    if not with_admm:
        descend(gram, lanes, out, controls)
        return out
    # Descent may spend on a lane what ADMM would. A few targets show whether that is enough.
    allowance = descent_allowance(p, lanes.a1.size, bool(gram.units))
    for last in (_TRIAL, k) if k > 2 * _TRIAL else (k,):
        rows = ALL if last - tried == k else slice(tried, last)
        descend(gram, lanes[rows], out.rows(rows), controls, allowance)
        tried, solved = last, np.count_nonzero(out.certified(lanes, controls.tol))
        if solved == lanes.a1.size:
            return out
        if 2 * solved < last * lanes.a1.shape[1]:
            break
    out.paths[tried:] = lanes.starts(gram.penalty.origin)[tried:, None]
    where = np.nonzero(~out.certified(lanes, controls.tol) & (out.iterations < controls.max_iter))
    if len(where[0]):
        rest = out.apart(where)
        _admm(gram, lanes.apart(where, rest.coefs), rest, controls)
        descend(gram, lanes.apart(where, rest.coefs.copy()), rest, controls)
        out.put(where, rest)
    return out
