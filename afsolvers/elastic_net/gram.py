"""Solves lanes on a Gram matrix: coordinate descent while it is cheap, then ADMM."""

from collections.abc import Callable

import numpy as np

from afsolvers_backends import Backend, get_backend

from ..runtime.memory import device_budget
from ..runtime.threads import interruptible, stop_flag, thread_count, thread_map
from .admm import admm
from .compiled.gram_descent import PADDING, descend_on_gram
from .problem import ALL, WORTH_A_THREAD, Controls, Lanes, Quadratic, Solution

# Costs in the time that a sweep takes for one multiply-add.
_EIGH = 4.0  # times p^3
_ADMM_LANE = 250.0  # times p^2, on a CPU
_ADMM_CALLS = 4e7  # the interpreter's share
_GPU_ADVANTAGE = 30.0
_TRIAL = 4
_BRIEF = 3e7


def over_targets(work: Callable[[slice], None], targets: int, cost: float) -> None:
    """`work` on runs of targets, threaded unless it is all over in a moment."""
    if cost < WORTH_A_THREAD:
        return work(ALL)
    size = -(-targets // (4 * thread_count()))
    thread_map(
        work, [slice(first, first + size) for first in range(0, targets, size)], join=cost < _BRIEF
    )


def descend(
    problem: Quadratic, lanes: Lanes, out: Solution, controls: Controls, allowance: float = np.inf
) -> None:
    """Coordinate descent and Newton steps, spending about `allowance` on each lane at most."""
    p = len(problem.gram)

    def work(rows: slice) -> None:
        part = lanes[rows]
        descend_on_gram(
            problem.gram,
            np.zeros((p, p + PADDING), np.float32),
            problem.xy.take(part.targets, 0),
            problem.yy[part.targets],
            problem.table,
            part.a1,
            part.a2,
            part.start,
            *out[rows].arrays,
            controls.tol,
            controls.max_iter,
            controls.exact_size,
            allowance,
            controls.seed,
            stop_flag(),
        )

    over_targets(work, len(lanes.targets), 30.0 * lanes.a1.size * problem.gram.size)


def finish(problem: Quadratic, lanes: Lanes, out: Solution, controls: Controls) -> None:
    """Certify `out.coefs` in float64 on the host, and descend from those that fall short."""
    p = len(problem.gram)
    flat = out.coefs.reshape(-1, p)
    gradients = interruptible(lambda: flat @ problem.gram, 2 * p * flat.size).reshape(
        out.coefs.shape
    )
    np.subtract(problem.xy[lanes.targets, None], gradients, out=gradients)
    out.gaps[:], out.objectives[:] = problem.certify(lanes, out.coefs, gradients)
    cheap = (out.gaps > 0) & (np.count_nonzero(out.coefs, axis=2) <= controls.exact_size)
    where = np.nonzero(cheap | ~out.converged(controls.tol))
    if len(where[0]):
        rest = out[where][:, None]
        descend(problem, lanes.apart(where, out.coefs[where]), rest, controls)
        out[where] = rest[:, 0]


def solve_gram(xp: Backend, problem: Quadratic, lanes: Lanes, controls: Controls) -> Solution:
    """Solve every lane with the solver that `controls` asks for."""
    out, p = Solution.blank(lanes), len(problem.gram)
    if controls.solver == "cd":
        descend(problem, lanes, out, controls)
        return out
    k, tried = len(lanes.targets), 0
    if controls.solver == "auto":
        # Descent may spend on a lane what ADMM would. A few targets show whether that is enough.
        shared = 0.0 if "spectrum" in vars(problem) else _EIGH * p**3
        allowance = (shared + _ADMM_CALLS) / lanes.a1.size
        allowance += _ADMM_LANE * p * p / (_GPU_ADVANTAGE if xp.is_gpu else 1)
        for last in (_TRIAL, k) if k > 2 * _TRIAL else (k,):
            rows = ALL if last - tried == k else slice(tried, last)
            descend(problem, lanes[rows], out[rows], controls, allowance)
            tried, solved = last, np.count_nonzero(out.converged(controls.tol)[:last])
            if solved == lanes.a1.size:
                return out
            if 2 * solved < last * lanes.a1.shape[1]:
                break
    out.coefs[tried:], out.gaps[tried:] = lanes.start[tried:, None], np.inf
    where = np.nonzero(~out.converged(controls.tol) & (out.iterations < controls.max_iter))
    if not len(where[0]):
        return out
    rest, apart = out[where][:, None], lanes.apart(where, out.coefs[where])
    fits = xp.on_host or 16 * p * p <= device_budget(xp)
    admm(xp if fits else get_backend("numpy"), problem, apart, rest, controls)
    finish(problem, apart, rest, controls)
    out[where] = rest[:, 0]
    return out
