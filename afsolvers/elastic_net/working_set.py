"""Solves on a few columns at a time, then checks all the others in one pass.

No p x p matrix is formed. A round solves the next few steps of each target's path on a set of
likely features; a step is accepted once its certificate holds over every feature.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..runtime.threads import stop_flag, thread_map
from .compiled import L1, LOWER, UPPER
from .data import Data
from .problem import Controls, Lanes, Solution
from .subproblem import LARGEST_SET, solve_on

_WINDOW = 8  # steps of a path in one round
_MARGIN = 0.8  # features whose pull is this near their threshold are worth including


def _groups(sets: list[np.ndarray], largest: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of targets with the union of their sets, which stays within `largest` if it can."""
    first, union = 0, sets[0]
    for i in range(1, len(sets)):
        merged = np.union1d(union, sets[i]) if largest else sets[i]
        if len(merged) > largest:
            yield slice(first, i), union
            first, merged = i, sets[i]
        union = merged
    yield slice(first, len(sets)), union


def _next_set(kept: np.ndarray, pull: np.ndarray, bar: float, room: int) -> np.ndarray:
    """The `kept` features, and up to `room` others whose pull is above `bar`."""
    others = np.flatnonzero((pull > bar) & ~kept)
    if len(others) > room:
        others = others[np.argpartition(pull[others], -room)[-room:]]
    chosen = kept.copy()
    chosen[others] = True
    return np.flatnonzero(chosen) if chosen.any() else np.zeros(1, np.intp)


def solve_by_working_sets(
    data: Data, lanes: Lanes, controls: Controls, likely: np.ndarray | None = None
) -> Solution:
    """Solve every lane. `likely` marks features (k, p) that are expected in the first solution."""
    design, whole, out = data.design, data.problem, Solution.blank(lanes)
    table = whole.table
    (k, steps), p = lanes.a1.shape, design.p
    always = whole.movable & (table[L1] == 0)
    inverse = np.divide(whole.movable, table[L1], out=np.zeros(p), where=table[L1] > 0)
    rising, falling = inverse * (table[UPPER] > 0), -inverse * (table[LOWER] < 0)

    def pull_of(gradients: np.ndarray) -> np.ndarray:
        """The L1 strength at which each feature would leave zero."""
        return np.maximum(gradients * rising, gradients * falling)

    latest = lanes.start.copy()
    pull = pull_of(
        data.gradients(latest, lanes.targets) if latest.any() else whole.xy[lanes.targets]
    )
    kept = (latest != 0) | always | (False if likely is None else likely)
    # A set of this size takes about as long to solve as a pass takes to check.
    least_room = p // 16 if design.is_sparse else int(1.5 * p**0.5) if design.has_columns else 16
    growth, step = np.full(k, 1.0 if likely is None else 0.25), np.zeros(k, int)
    alone = design.has_columns and design.backend.on_host
    while len(open_ := np.flatnonzero(step < steps)) and not stop_flag()[0]:
        ahead = np.minimum(step[open_, None] + np.arange(min(_WINDOW, steps)), steps - 1)
        where = open_[:, None], ahead
        now = Lanes(lanes.targets[open_], lanes.a1[where], lanes.a2[where], latest[open_])
        sets = [
            _next_set(
                kept[t],
                pull[t],
                _MARGIN * a1,
                int(max(least_room, 16, np.count_nonzero(kept[t])) * growth[t]),
            )
            for t, a1 in zip(open_, now.a1.min(1), strict=True)
        ]
        found, gradients = _round(data, now, sets, controls, alone)
        gave_up = found.gaps > controls.tol * found.objectives
        within = found.gaps.copy(), found.objectives.copy()
        found.gaps[:], found.objectives[:] = whole.certify(now, found.coefs, gradients)
        accepted = found.converged(controls.tol) | gave_up
        for i, t in enumerate(open_):
            if not accepted[i].all():
                # With no outside feature astir, the set's own certificate covers the whole. It is
                # the more precise: this pass doesn't centre the columns before it multiplies.
                outside = pull_of(gradients[i])
                outside[:, sets[i]] = 0
                calm = outside.max(1) <= now.a1[i]
                found.gaps[i, calm], found.objectives[i, calm] = (a[i, calm] for a in within)
                accepted[i] |= calm
            count = min(int(np.append(accepted[i], False).argmin()), steps - step[t])
            out[t, step[t] : step[t] + count] = found[i, :count]
            step[t] += count
            if step[t] == steps:
                continue
            rest = slice(min(count, ahead.shape[1] - 1), None)
            latest[t] = found.coefs[i, rest][0]
            kept[t] = found.coefs[i, rest].any(0) | always
            pull[t] = pull_of(gradients[i, rest]).max(0)
            # A set that the solution fills, or that keeps falling short, must grow faster.
            crowded = np.count_nonzero(kept[t]) > 0.7 * len(sets[i])
            growth[t] = 1.0 if count else max(1.25 * growth[t], 3.0 if crowded else 0.5)
    return out


def _round(
    data: Data, now: Lanes, sets: list[np.ndarray], controls: Controls, alone: bool
) -> tuple[Solution, np.ndarray]:
    """Each target solved on its set, and the gradient over all features."""
    found, p = Solution.blank(now), data.design.p
    groups = list(_groups(sets, 0 if alone else LARGEST_SET))
    # A little short of the tolerance, which leaves room for the other features' share of the gap.
    tighter = replace(controls, tol=0.9 * controls.tol)

    def solve(group: tuple[slice, np.ndarray]) -> Solution:
        return solve_on(data, group[1], now[group[0]], tighter)

    parts = thread_map(solve, groups) if alone and len(groups) > 1 else map(solve, groups)
    for (rows, columns), part in zip(groups, parts, strict=True):
        found.coefs[rows, :, columns] = part.coefs
        for mine, theirs in zip(found.arrays[1:], part.arrays[1:], strict=True):
            mine[rows] = theirs
    flat = data.gradients(found.coefs.reshape(-1, p), now.targets.repeat(now.a1.shape[1]))
    return found, flat.reshape(found.coefs.shape)
