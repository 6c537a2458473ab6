"""Solves on a few columns at a time, then checks all the others in one pass.

No p x p matrix is formed. A round solves the next few steps of each target's path on a set of
likely features; a step is accepted once its certificate holds over every feature.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..runtime.threads import stop_flag, thread_map
from .compiled import L1, LOWER, UPPER
from .data import Data
from .problem import Controls, Lanes, Solution
from .subproblem import LARGEST_SET, solve_on

_MARGIN = 0.8  # features whose pull is this near their threshold are worth including
_ROUGH = 1e-2


def _groups(sets: Sequence[np.ndarray], p: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of targets with the union of their sets, which stays within LARGEST_SET if it can."""
    first, size, union = 0, 0, np.zeros(p, bool)
    for i, columns in enumerate(sets):
        size += int(np.count_nonzero(~union[columns]))
        if size > LARGEST_SET and i > first:
            yield slice(first, i), np.flatnonzero(union)
            first, size, union[:] = i, len(columns), False
        union[columns] = True
    yield slice(first, len(sets)), np.flatnonzero(union)


class Forecast(NamedTuple):
    """Near-optimal coefficients (k, p) for a first step, and an estimate of X'r there."""

    coefs: np.ndarray
    gradients: np.ndarray

    def of(self, targets: np.ndarray) -> "Forecast":
        return Forecast(self.coefs[targets], self.gradients[targets])


class _Screen:
    """What is known of each target's features, and from that its next working set."""

    def __init__(self, data: Data, coefs: np.ndarray, gradients: np.ndarray) -> None:
        design, problem, table = data.design, data.problem, data.problem.table
        inverse = np.zeros(design.p)
        inverse[problem.penalized] = 1 / table[L1, problem.penalized]
        self.rising, self.falling = inverse * (table[UPPER] > 0), -inverse * (table[LOWER] < 0)
        self.two_sided = not data.options.bounded
        self.free = problem.free
        self.latest, self.kept, self.pull = coefs.copy(), coefs != 0, self.pull_of(gradients)
        self.growth = np.ones(len(coefs))
        # A set of this size takes about as long to solve as a pass takes to check.
        self.least_room = 32
        if design.has_columns:
            self.least_room += design.p // 16 if design.is_sparse else int(1.5 * design.p**0.5)

    def pull_of(self, gradients: np.ndarray) -> np.ndarray:
        """The L1 strength at which each feature would leave zero."""
        if self.two_sided:
            return np.abs(gradients * self.rising)
        return np.maximum(gradients * self.rising, gradients * self.falling)

    def next_set(self, t: int, a1: float) -> tuple[np.ndarray, bool]:
        """The features in use and the likeliest others; and whether many more want to enter."""
        chosen, pull = self.kept[t].copy(), self.pull[t]
        chosen[self.free] = True
        others = np.flatnonzero((pull > _MARGIN * a1) & ~chosen)
        eager, used = int(np.count_nonzero(pull[others] > a1)), int(np.count_nonzero(chosen))
        room = min(int(max(self.least_room, used) * self.growth[t]), 2 * eager + 32)
        if len(others) > room:
            others = others[np.argpartition(pull[others], -room)[-room:]]
        chosen[others] = True
        return (
            np.flatnonzero(chosen) if used + len(others) else np.zeros(1, np.intp)
        ), eager > room

    def learn(
        self, t: int, coefs: np.ndarray, gradients: np.ndarray, size: int, moved: bool
    ) -> None:
        """Take in the steps that are still open, solved on a set of `size` features."""
        self.latest[t], self.kept[t] = coefs[0], coefs.any(0)
        self.pull[t] = self.pull_of(gradients).max(0)
        # A set that the solution fills, or that keeps falling short, must grow faster.
        crowded = np.count_nonzero(self.kept[t]) > 0.8 * size
        self.growth[t] = 1.0 if moved else max(1.1 * self.growth[t], 3.0 * crowded)

    def calm(self, gradients: np.ndarray, columns: np.ndarray, a1: np.ndarray) -> np.ndarray:
        """For each step, whether no feature outside `columns` wants to enter."""
        pull = self.pull_of(gradients)
        pull[:, columns] = 0
        return pull.max(1) <= a1


def solve_by_working_sets(
    data: Data, lanes: Lanes, controls: Controls, forecast: Forecast | None = None
) -> Solution:
    """Solve every lane."""
    if forecast is None:
        cold = not lanes.start.any()
        gradients = (
            data.problem.xy[lanes.targets] if cold else data.gradients(lanes.start, lanes.targets)
        )
        forecast = Forecast(lanes.start, gradients)
    screen, out = _Screen(data, *forecast), Solution.blank(lanes)
    steps, step = lanes.a1.shape[1], np.zeros(len(lanes.targets), int)
    window = min(steps, 8 if data.design.entries * len(step) > 500_000 else 16)
    while len(open_ := np.flatnonzero(step < steps)) and not stop_flag()[0]:
        ahead = np.minimum(step[open_, None] + np.arange(window), steps - 1)
        where = open_[:, None], ahead
        now = Lanes(lanes.targets[open_], lanes.a1[where], lanes.a2[where], screen.latest[open_])
        sets, early = zip(*map(screen.next_set, open_.tolist(), now.a1.min(1)), strict=True)
        # While sets are far from complete, a rough solution is enough to choose the next.
        rough = all(early) and steps == 1 and controls.tol < _ROUGH
        inner = controls._replace(tol=_ROUGH, exact_size=0) if rough else controls
        found, gradients = _round(data, now, sets, inner)
        gave_up, within = ~found.converged(inner.tol), (found.gaps.copy(), found.objectives.copy())
        found.gaps[:], found.objectives[:] = data.problem.certify(now, found.coefs, gradients)
        accepted = found.converged(controls.tol) | gave_up
        for i, t in enumerate(open_.tolist()):
            if not rough and not accepted[i].all():
                # With no outside feature astir, the set's own certificate covers the whole. It is
                # the more precise: a pass doesn't centre the columns before it multiplies.
                calm = screen.calm(gradients[i], sets[i], now.a1[i])
                found.gaps[i, calm], found.objectives[i, calm] = (a[i, calm] for a in within)
                accepted[i] |= calm
            count = min(int(np.append(accepted[i], False).argmin()), steps - step[t])
            if count:
                out[t, step[t] : step[t] + count] = found[i, :count]
                step[t] += count
            if step[t] < steps:
                rest = i, slice(min(count, ahead.shape[1] - 1), None)
                screen.learn(t, found.coefs[rest], gradients[rest], len(sets[i]), count > 0)
    return out


def _round(
    data: Data, now: Lanes, sets: Sequence[np.ndarray], controls: Controls
) -> tuple[Solution, np.ndarray]:
    """Each target solved on its set, and the gradient over all features."""
    design, found = data.design, Solution.blank(now)
    alone = design.has_columns and design.backend.on_host
    singles = ((slice(i, i + 1), columns) for i, columns in enumerate(sets))
    groups = list(singles if alone else _groups(sets, design.p))

    def solve(group: tuple[slice, np.ndarray]) -> Solution:
        return solve_on(data, group[1], now[group[0]], controls)

    parts = thread_map(solve, groups) if alone and len(groups) > 1 else map(solve, groups)
    for (rows, columns), part in zip(groups, parts, strict=True):
        found.coefs[rows, :, columns] = part.coefs
        for mine, theirs in zip(found.arrays[1:], part.arrays[1:], strict=True):
            mine[rows] = theirs
    flat = data.gradients(found.coefs.reshape(-1, design.p), now.targets.repeat(now.a1.shape[1]))
    return found, flat.reshape(found.coefs.shape)
