"""Runs one method until each lane is done, stalls or is out of iterations."""

import numpy as np

from afsolvers_backends import Array, Backend

from ...runtime.threads import stop_flag
from ...samples.matrices import HOST, moved
from . import plan
from .newton import Newton
from .objective import Objective
from .proximal import Fista
from .shared_newton import SharedNewton

_METHODS: dict[str, type[Fista | Newton]] = {
    "fista": Fista,
    "shared": SharedNewton,
    "newton": Newton,
}
_HEADWAY = 1e-3  # of the gap: an objective that falls by less has stalled


def _snapped(xp: Backend, b: Array, lower: Array, upper: Array) -> tuple[Array]:
    near = 2e-7 * xp.abs(b)
    return (xp.where(b - near > lower, xp.where(b + near < upper, b, upper), lower),)


def run(
    stage: plan.Stage,
    objective: Objective,
    b: Array,
    home: Backend,
    effort: int,
    goal: tuple[float, np.ndarray],
    room: np.ndarray,
) -> tuple[Array, np.ndarray, np.ndarray]:
    """`b` is on `home`, and `goal` has a relative gap and absolute ones. Returns
    b, which lanes are done, and their iterations."""
    method, (aim, floors) = _METHODS[stage.method], goal
    xp, dtype = (objective.loss.xp, stage.dtype) if method is Fista else (HOST, np.float64)
    solver = method(objective, moved(home, xp, b, dtype), effort + stage.extra)
    lanes, used, left, count = np.arange(objective.lanes), 0, [], 0
    finished, counts, since, proven = np.zeros((4, len(lanes)), int)
    best, lowest = np.full((2, len(lanes)), np.inf)
    while True:
        gaps, values, _ = solver.verdict
        done = gaps <= aim * values + floors[lanes]
        least = np.maximum(_HEADWAY * gaps, 8 * np.finfo(stage.dtype).eps * np.abs(values))
        halved = gaps < best[lanes] / 2
        headway = halved | (values < lowest[lanes] - least)
        best[lanes], lowest[lanes] = (
            np.where(halved, gaps, best[lanes]),
            np.fmin(lowest[lanes], values),
        )
        since[lanes] = np.where(headway, 0, since[lanes] + count)
        finished[lanes], counts[lanes], proven[lanes] = done, used, proven[lanes] + done
        over = (proven[lanes] > stage.extra) | solver.lost | (since[lanes] >= solver.patience)
        over |= (room[lanes] <= used) | (used >= stage.most or bool(stop_flag()[0]))
        if over.any():
            rows = solver.objective.rows(np.flatnonzero(over))
            left.append((objective.rows(lanes[over]), xp.take(solver.b, rows, 0)))
            if over.all():
                break
            solver.keep(np.flatnonzero(~over))
            lanes = lanes[~over]
        count = solver.advance(int(room[lanes].min()) - used)
        used += count
    if not used:
        return b, finished > 0, counts
    places, parts = zip(*left, strict=True)
    found = xp.take(xp.concatenate(parts, 0), np.argsort(np.concatenate(places)), 0)
    found = moved(xp, home, found)
    if stage.dtype is np.float32:  # whose bounds were rounded
        (found,) = home.fuse(_snapped)(
            found, *(home.upload(a, np.float64) for a in objective.h[4:])
        )
    return found, finished > 0, counts
