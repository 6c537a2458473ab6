"""Solves on a few columns at a time, then checks all the others in one pass.

No p x p matrix is formed. A round solves the next few steps of each target's path on a set of
likely features. A feature at zero whose pull stays below its threshold adds nothing to the duality
gap, so once that holds for all outside the set, a step's certificate on the set is the whole one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...runtime.threads import stop_flag
from ...samples.matrices import EPS
from ..model.design import DenseDesign
from ..model.gram import Gram
from ..model.lanes import ALL, Controls, Lanes, Solution
from ..model.regression import Regression
from ..plan import LARGEST_GRAM, SPARSE_SWEEPS, STEPS_A_ROUND, Room, pooled_targets
from .descent import judged, over_targets
from .pool import Pool
from .subproblem import solve_on, sweep_columns

_ROUGH = 1e-2


class _Screen:
    """Turns X'r into pulls: the L1 strength at which each feature would leave zero."""

    def __init__(self, regression: Regression, gram: Gram) -> None:
        penalty, self.gram = gram.penalty, gram
        self.inverse, live = np.zeros(len(gram.norms)), penalty.penalized
        self.inverse[live] = (1 + 4 * EPS) / penalty.w1[live]
        self.barred = None
        if regression.options.bounded:
            self.barred = np.where([penalty.upper > 0, penalty.lower < 0], 0, -np.inf)
        self.lengths = np.sqrt(gram.norms**2 + regression.moments.weight * regression.centres.x**2)
        self.per_norm, self.per_length = self.inverse * gram.norms, self.inverse * self.lengths

    def pulls(self, gradients: np.ndarray) -> np.ndarray:
        pulls = gradients * self.inverse
        if self.barred is None:
            return np.abs(pulls, out=pulls)
        return np.maximum(self.barred[0] + pulls, self.barred[1] - pulls, out=pulls)

    def doubt(self, search: "_Search", raw_error: float) -> np.ndarray:
        """How much stronger a pull may be at the dual points that certify the search's steps.

        Rounding adds to it, and so does the move that delicate features need, which the gap bounds.
        """
        gram, found = self.gram, search.found
        size = search.lanes.yy[0] ** 0.5 + (np.abs(found.coefs) @ gram.norms[search.features]).max()
        error = gram.rounding * size
        if gram.curvature:
            proven = found.certified(search.lanes, search.tol)
            error += np.sqrt(2 * found.gaps.max(initial=0, where=proven))
        return (error + raw_error) * self.per_length if raw_error else error * self.per_norm


@dataclass
class _Search:
    """One target's way along its path."""

    lanes: Lanes
    """All its steps, with the latest coefficients as their start."""
    out: Solution
    tol: float
    step: int
    pull: np.ndarray
    """Each feature's strongest, over the steps that are still open."""
    pool: Pool | None
    used: np.ndarray
    """The features that any of those steps uses."""
    features: np.ndarray
    found: Solution
    """The last round's set, and its solution on that."""
    growth: float = 1.0

    def ahead(self, window: int) -> Lanes:
        """The next steps, with the last repeated if the path ends sooner."""
        lanes = self.lanes
        if lanes.a1.shape[1] == 1:
            return lanes
        steps = np.arange(self.step, self.step + window)
        a1, a2 = (a.take(steps, 1, mode="clip") for a in (lanes.a1, lanes.a2))
        return Lanes(lanes.targets, a1, a2, lanes.yy, lanes.xy, lanes.start)

    def wanted(self, a1: float, room: Room, always: np.ndarray) -> tuple[np.ndarray, bool]:
        """A mask of the features in use and the likeliest others; and whether many more want in."""
        chosen, pull = np.zeros(len(self.pull), bool), self.pull
        chosen[self.used] = chosen[always] = True
        pull[self.used] = 0
        others = (pull > room.margin * a1).nonzero()[0]
        eager = int(np.count_nonzero(pull[others] > a1))
        if len(others) > (most := room.for_new(len(self.used), eager, self.growth)):
            others = others[pull[others].argpartition(-most)[-most:]]
        chosen[others if len(others) + len(self.used) else 0] = True
        return chosen, eager > most

    def learn(self, now: Lanes, pulls: np.ndarray, doubt: np.ndarray, controls: Controls) -> None:
        """Accept the leading steps at which no feature outside the set wants to enter."""
        found, features, steps = self.found, self.features, self.lanes.a1.shape[1]
        pulls += doubt
        inside, pulls[:, features] = pulls[:, features], 0
        complete = pulls.max(1) <= now.a1[0]
        complete[1:] &= found.gaps[0, 1:] < np.inf  # descent may have left the path
        accepted = complete & (controls.tol <= self.tol)
        accepted |= found.iterations[0] >= controls.max_iter
        count = min(len(accepted) if accepted.all() else accepted.argmin(), steps - self.step)
        if count:
            span, out = slice(self.step, self.step + count), self.out
            out.coefs[span, features] = found.coefs[:count]
            proven = complete & found.certified(now, self.tol)[0]
            out.gaps[0, span] = np.where(proven, found.gaps[0], np.inf)[:count]
            out.objectives[0, span] = found.objectives[0, :count]
            out.iterations[0, span] = found.iterations[0, :count]
            self.step += count
        if self.step < steps:
            rest = slice(min(count, len(pulls) - 1), None)
            pulls[:, features] = inside
            self.pull, self.used = pulls[rest].max(0), features[found.coefs[rest].any(0)]
            self.lanes.start[:] = 0
            self.lanes.start[0, features] = found.coefs[rest.start]
            # A set that the solution fills, or that keeps falling short, must grow faster.
            is_full = len(self.used) > 0.8 * len(features)
            self.growth = 1.0 if count else max(1.1 * self.growth, 3.0 * is_full)


def _groups(sets: Sequence[np.ndarray]) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of masks with their union, which stays within LARGEST_GRAM features if it can."""
    first, union = 0, sets[0]
    for i, mask in enumerate(sets):
        if np.count_nonzero(union | mask) > LARGEST_GRAM and i > first:
            yield slice(first, i), union.nonzero()[0]
            first, union = i, mask
        union = union | mask
    yield slice(first, len(sets)), union.nonzero()[0]


def _solve_sets(
    regression: Regression,
    gram: Gram,
    searches: Sequence[_Search],
    ahead: Sequence[Lanes],
    sets: Sequence[np.ndarray],
    controls: Controls,
) -> None:
    """Each target on its own set; or, where columns cost a pass, on the union of many."""
    if regression.design.has_columns:
        for search, now, mask in zip(searches, ahead, sets, strict=True):
            search.features = search.pool.hold(mask) if search.pool else mask.nonzero()[0]
            search.found = solve_on(regression, gram, search.features, now, controls, search.pool)
        return
    for rows, union in _groups(sets):
        found = solve_on(regression, gram, union, Lanes.joined(ahead[rows]), controls)
        for i, search in enumerate(searches[rows]):
            search.features, search.found = union, found.rows(slice(i, i + 1))


def _gradients(
    regression: Regression, searches: Sequence[_Search], rough: bool
) -> tuple[np.ndarray, np.ndarray]:
    """X'r at each step found; and its error beyond rounding's, over the columns' raw lengths."""
    design, shape = regression.design, (len(searches), len(searches[0].found.coefs), -1)
    if rough and isinstance(design, DenseDesign):
        residuals = [s.pool.residuals(s.found.coefs) for s in searches if s.pool]
        gradients, errors = design.rough_products(np.concatenate(residuals), regression.centres)
        return gradients.reshape(shape), errors.reshape(shape).max((1, 2))
    coefs = np.zeros((*shape[:2], design.p))
    for rows, search in zip(coefs, searches, strict=True):
        rows[:, search.features] = search.found.coefs
    targets = np.concatenate([search.lanes.targets for search in searches]).repeat(shape[1])
    gradients = design.gradients(coefs.reshape(-1, design.p), targets, regression.centres)
    return gradients.reshape(shape), np.zeros(len(searches))


def _follow(
    regression: Regression,
    screen: _Screen,
    lanes: Lanes,
    first: np.ndarray,
    gradients: np.ndarray,
    out: Solution,
    controls: Controls,
) -> None:
    """Fill `out` from each target's `first` step on, given X'r at the lanes' start."""
    design, gram, (k, steps) = regression.design, screen.gram, lanes.a1.shape
    pools: list[Pool | None] = [None] * k
    rough = False
    if isinstance(design, DenseDesign) and design.has_columns:
        ys = design.weighted_targets(lanes.targets, regression.centres)
        pools = [Pool(design, regression.centres, y) for y in ys]
        rough = design.has_rough_products(gram.norms, screen.lengths)
    searches = []
    for i, pull in enumerate(screen.pulls(gradients)):
        rows, used = slice(i, i + 1) if k > 1 else ALL, lanes.start[i].nonzero()[0]
        state = controls.tol, int(first[i]), pull, pools[i], used, used, out
        searches.append(_Search(lanes[rows], out.rows(rows), *state))
    window, room = min(steps, STEPS_A_ROUND), Room.of(design.n, design.p, design.has_columns)
    while (searches := [s for s in searches if s.step < steps]) and not stop_flag()[0]:
        ahead = [search.ahead(window) for search in searches]
        sets, early = zip(
            *(
                search.wanted(now.a1.min(), room, gram.penalty.unpenalized)
                for search, now in zip(searches, ahead, strict=True)
            ),
            strict=True,
        )
        # While sets are far from complete, a rough solution is enough to choose the next.
        inner = controls
        if all(early) and steps == 1 and controls.tol < _ROUGH:
            inner = controls._replace(tol=_ROUGH, exact_size=0)
        _solve_sets(regression, gram, searches, ahead, sets, inner)
        found = _gradients(regression, searches, rough)
        for search, now, gradient, error in zip(searches, ahead, *found, strict=True):
            search.learn(now, screen.pulls(gradient), screen.doubt(search, error), inner)


def solve_by_working_sets(
    regression: Regression, gram: Gram, lanes: Lanes, controls: Controls
) -> Solution:
    """Solve every lane."""
    design, (k, steps) = regression.design, lanes.a1.shape
    start, first, gradients = lanes.starts(gram.penalty.origin).copy(), np.zeros(k, int), None
    if design.is_sparse:  # its columns are at hand, and descent on them is seldom slow
        held = design.columns(None, lanes.targets, regression.centres)
        out = sweep_columns(held, regression.moments.weight, gram, lanes, controls, SPARSE_SWEEPS)
        done = out.certified(lanes, controls.tol)
        if done.all():
            return out
        first = np.where(done.all(1), steps, done.argmin(1))
        start = out.paths[np.arange(k), np.minimum(first, steps - 1)]
        out.paths[np.arange(steps) >= first[:, None]] = 0
    else:
        out = Solution.blank(lanes, design.p)
        if regression.forecast and lanes.start is None:
            start, gradients = (a[lanes.targets] for a in regression.forecast)
    if gradients is None:
        gradients = regression.gradients(start, lanes.targets) if start.any() else lanes.xy
    screen, lanes = _Screen(regression, gram), replace(lanes, start=start)

    def work(rows: slice) -> None:
        _follow(
            regression, screen, lanes[rows], first[rows], gradients[rows], out.rows(rows), controls
        )

    if design.has_columns and design.backend.on_host:
        over_targets(work, k, np.inf if k > 1 else 0, pooled_targets(design.n, design.p))
    else:
        work(ALL)
    if np.count_nonzero(unproven := np.isinf(out.gaps)):
        where = unproven.nonzero()
        rest, alone = out.apart(where), lanes.apart(where, None)
        out.put(where, judged(gram, alone, rest, regression.gradients(rest.coefs, alone.targets)))
    return out
