"""Solves on a few columns at a time, then checks all the others in one pass.

No p x p matrix is formed. A round solves the next few steps of each target's path on a set of
likely features; a step is accepted once its certificate holds over every feature.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ...runtime.threads import stop_flag, thread_map
from ..model.gram import Gram
from ..model.lanes import Controls, Lanes, Solution
from ..model.regression import Regression
from ..plan import LARGEST_GRAM
from .descent import judged
from .subproblem import solve_on

_MARGIN = 0.8  # features whose pull is this near their threshold are worth including
_ROUGH = 1e-2
_WITHIN = 0.95  # of the tolerance, so that the check of all features, with its own rounding, agrees


def _groups(sets: Sequence[np.ndarray], p: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of targets with the union of their sets, which stays within LARGEST_GRAM if it can."""
    first, size, union = 0, 0, np.zeros(p, bool)
    for i, columns in enumerate(sets):
        size += int(np.count_nonzero(~union[columns]))
        if size > LARGEST_GRAM and i > first:
            yield slice(first, i), np.flatnonzero(union)
            first, size, union[:] = i, len(columns), False
        union[columns] = True
    yield slice(first, len(sets)), np.flatnonzero(union)


class _Screen:
    """What is known of each target's features, and from that its next working set."""

    def __init__(self, regression: Regression, coefs: np.ndarray, gradients: np.ndarray) -> None:
        design, penalty = regression.design, regression.gram.penalty
        inverse = np.zeros(design.p)
        inverse[penalty.penalized] = 1 / penalty.w1[penalty.penalized]
        self.rising, self.falling = inverse * (penalty.upper > 0), -inverse * (penalty.lower < 0)
        self.two_sided, self.unpenalized = not regression.options.bounded, penalty.unpenalized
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
        chosen[self.unpenalized] = True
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

    def is_complete(self, gradients: np.ndarray, columns: np.ndarray, a1: np.ndarray) -> np.ndarray:
        """For each step, whether no feature outside `columns` wants to enter."""
        pull = self.pull_of(gradients)
        pull[:, columns] = 0
        return pull.max(1) <= a1


def solve_by_working_sets(
    regression: Regression, gram: Gram, lanes: Lanes, controls: Controls
) -> Solution:
    """Solve every lane."""
    design, start = regression.design, lanes.starts(gram.penalty.origin)
    if regression.forecast and lanes.start is None:
        start, gradients = (a[lanes.targets] for a in regression.forecast)
    else:
        gradients = regression.gradients(start, lanes.targets) if start.any() else lanes.xy
    screen, out = _Screen(regression, start, gradients), Solution.blank(lanes, design.p)
    steps, step = lanes.a1.shape[1], np.zeros(len(lanes.targets), int)
    window = min(steps, 8 if design.entries * len(step) > 500_000 else 16)
    while len(open_ := np.flatnonzero(step < steps)) and not stop_flag()[0]:
        ahead = np.minimum(step[open_, None] + np.arange(window), steps - 1)
        a1, a2 = lanes.a1[open_[:, None], ahead], lanes.a2[open_[:, None], ahead]
        xy = lanes.xy if len(open_) == len(step) else lanes.xy[open_]
        now = Lanes(lanes.targets[open_], a1, a2, lanes.yy[open_], xy, screen.latest[open_])
        sets, early = zip(*map(screen.next_set, open_.tolist(), a1.min(1)), strict=True)
        # While sets are far from complete, a rough solution is enough to choose the next.
        rough = all(early) and steps == 1 and controls.tol < _ROUGH
        inner = controls._replace(tol=_WITHIN * controls.tol)
        inner = inner._replace(tol=_ROUGH, exact_size=0) if rough else inner
        found, gradients = _round(regression, gram, now, sets, inner)
        gave_up = found.iterations >= controls.max_iter
        accepted = judged(gram, now, found, gradients).certified(now, controls.tol) | gave_up
        gradients = gradients.reshape(found.paths.shape)
        for i, t in enumerate(open_.tolist()):
            if not rough and not accepted[i].all():  # then only rounding stands in the way
                accepted[i] |= screen.is_complete(gradients[i], sets[i], a1[i])
            count = min(int(np.append(accepted[i], False).argmin()), steps - step[t])
            if count:
                for mine, theirs in zip(
                    (out.paths, *out.reports), (found.paths, *found.reports), strict=True
                ):
                    mine[t, step[t] : step[t] + count] = theirs[i, :count]
                step[t] += count
            if step[t] < steps:
                rest = i, slice(min(count, window - 1), None)
                screen.learn(t, found.paths[rest], gradients[rest], len(sets[i]), count > 0)
    return out


def _round(
    regression: Regression, gram: Gram, now: Lanes, sets: Sequence[np.ndarray], controls: Controls
) -> tuple[Solution, np.ndarray]:
    """Each target solved on its set, and the gradient over all features."""
    design = regression.design
    found, alone = Solution.blank(now, design.p), design.has_columns and design.backend.on_host
    singles = ((slice(i, i + 1), columns) for i, columns in enumerate(sets))
    groups = list(singles if alone else _groups(sets, design.p))

    def solve(group: tuple[slice, np.ndarray]) -> Solution:
        return solve_on(regression, gram, group[1], now[group[0]], controls)

    parts = thread_map(solve, groups) if alone and len(groups) > 1 else map(solve, groups)
    for (rows, columns), part in zip(groups, parts, strict=True):
        found.paths[rows, :, columns], found.iterations[rows] = part.paths, part.iterations
    targets = now.targets.repeat(now.a1.shape[1])
    return found, design.gradients(found.coefs, targets, regression.centres)
