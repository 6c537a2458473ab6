"""Grids that reach past each target's least error, and the choice along them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...samples.matrices import diagonal_of
from ...samples.spread import mean_and_spread, mean_of_folds
from ..grid import geometric
from ..model.gram import TRUSTED, cholesky
from ..model.regression import Regression
from .errors import Errors

_USUAL_END = 1e-3  # of a grid, over its start
_WIDE_END = 1e-2  # times l1_ratio: further down, wide fits mostly interpolate, and are the dearest
_PROBES = 10.0 ** -np.arange(0.5, 2.1, 0.5)  # below the last alpha tried, in a round
_MOST_ROUNDS, _PROBE_TOL = 9, 3e-5
_TIE = 1e-4  # errors within this share of the least are as good
_FLAT = 1e-3  # the share of the error that a decade must remove to be worth another
EXACT, SEPARATED = 1e-12, 1e-3
"""The share of the null model's error that counts as none: for numbers, and for classes."""
_PAST = 2.0  # the factor from the best alpha to the last, beyond a curve's mere wiggles
_OVERFITTED = {"tall": 2.0, "wide": 1.05}  # times the least error: no recovery follows
_DEPENDENT = 1e-13  # the share of a column's squares left by the others, if only rounding is left


class Choice(NamedTuple):
    """Positions, one for each target. Each rule has a share of relaxing and a step."""

    ratio: np.ndarray
    least: tuple[np.ndarray, ...]
    simplest: tuple[np.ndarray, ...]


def choose(errors: np.ndarray, weights: np.ndarray, relax: np.ndarray) -> Choice:
    """From errors (targets, ratios, shares, steps, folds). Of equally good models it takes the
    largest alpha, and then the least relaxed."""
    mean, each, order = mean_of_folds(errors, weights), np.arange(len(errors)), np.argsort(relax)
    ratio = mean.min((2, 3)).argmin(1)
    mean = mean[each, ratio][:, order].transpose(0, 2, 1).reshape(len(each), -1)

    def first_within(limit: np.ndarray) -> tuple[np.ndarray, ...]:
        step, share = np.divmod(
            (mean <= (limit + 1e-14 * np.abs(limit))[:, None]).argmax(1), len(order)
        )
        return order[share], step

    least = first_within(mean.min(1))
    spread = mean_and_spread(errors[each, ratio, *least], weights)[1]
    return Choice(ratio, least, first_within(mean.min(1) + spread))


@dataclass(frozen=True)
class Depth:
    """How weak the penalty must be before every feature has had its chance.

    A flat curve proves nothing until then: one column in large units sets alpha_max, and the
    others enter decades later. So do the differences of nearly equal columns.
    """

    l1: float
    """The L1 strength, over the deviation of the noise."""
    l2: float
    overfitted: float
    exact: float = EXACT

    @classmethod
    def of(cls, whole: Regression) -> "Depth":
        gram, live = whole.gram, whole.gram.penalty.penalized
        squares, wide = gram.norms**2, len(live) >= whole.n
        if gram.matrix is not None and not wide:
            factor = cholesky(
                gram.xp, gram.matrix, (_DEPENDENT / 4 + ~gram.penalty.movable) * squares
            )
            if factor is not None:
                left = diagonal_of(gram.xp, factor) ** 2
                squares = np.where(left > _DEPENDENT * squares, left, squares)
        if not len(live):
            return cls(np.inf, np.inf, 1.0)
        # Wide data are saturated once half as many features as samples have entered.
        rank = len(live) - max(whole.n // 2, 1) if wide else 0
        l1, l2 = (
            np.sqrt(squares[live]) / gram.penalty.w1[live],
            squares[live] / gram.penalty.w2[live],
        )
        l1, l2 = (float(np.partition(a, rank)[rank]) / whole.strength for a in (l1, l2))
        row_weight = whole.moments.weight / whole.n
        return cls(l1 * row_weight**0.5, l2, _OVERFITTED["wide" if wide else "tall"])

    def is_reached(self, alphas: np.ndarray, l1_ratio: float, variance: np.ndarray) -> np.ndarray:
        l1_is = alphas * l1_ratio <= self.l1 * np.sqrt(variance + 1e-300)
        return l1_is & (alphas * (1 - l1_ratio) <= self.l2)


def _scouts(whole: Regression, top: float, depth: Depth) -> np.ndarray:
    """An alpha a decade for ridge, from where nothing is fitted to where nearly all is."""
    gram, live = whole.gram, whole.gram.penalty.penalized
    trace = (gram.norms[live] ** 2 / gram.penalty.w2[live]).sum() / whole.strength or top
    bottom = min(max(depth.l2 / 10, 30 * TRUSTED * trace), top / 10)
    return top * 10.0 ** np.arange(
        max(np.ceil(np.log10(trace / top)) + 1, 0), np.log10(bottom / top) - 1, -1
    )


def _descend(
    errors: Errors, l1_ratio: float, depth: Depth, alphas: np.ndarray, table: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Try ever smaller alphas while a curve is unclear. Returns each target's best and its last."""
    each, weights = np.arange(len(alphas)), errors.weights
    means = mean_of_folds(table, weights)
    going, last = each, alphas[:, -1].copy()
    for round_ in range(_MOST_ROUNDS + 1):
        least = means.min(1)
        best = alphas[each, (means <= (1 + _TIE) * least[:, None]).argmax(1)]
        end = means[:, -1]
        earlier = means[each, np.maximum((alphas >= 9.99 * last[:, None]).sum(1) - 1, 0)]
        level = (best >= _PAST * last) | (earlier - end <= _FLAT * end)
        clear = level & depth.is_reached(last, l1_ratio, least)
        clear |= (end > depth.overfitted * least) | (least <= depth.exact * means[:, 0])
        going = going[~clear[going]]
        if not len(going) or round_ == _MOST_ROUNDS:
            break
        probes, found = (
            np.zeros((len(each), len(_PROBES))),
            np.full((len(each), len(_PROBES)), np.inf),
        )
        probes[going] = last[going, None] * _PROBES
        table = errors(going, probes[going], l1_ratio, _PROBE_TOL)[0]
        found[going] = mean_of_folds(table, weights if weights.ndim == 1 else weights[going])
        alphas, means = np.hstack([alphas, probes]), np.hstack([means, found])
        last[going] = probes[going, -1]
    return best, last


def search(
    errors: Errors, top: np.ndarray, steps: int, l1_ratio: float, exact: float
) -> tuple[np.ndarray, ...]:
    """Automatic grids (targets, steps) from `top`, with the errors and shortfalls on them."""
    whole = errors.whole
    is_wide = len(whole.gram.penalty.penalized) >= whole.n
    each, usual = np.arange(len(top)), top * max(_USUAL_END, is_wide * l1_ratio * _WIDE_END)
    grids = geometric(top, usual, steps)
    if steps < 3:
        return grids, *errors(each, grids, l1_ratio)
    depth = replace(Depth.of(whole), exact=exact)
    if errors.has_spectrum(l1_ratio):
        scouts = np.tile(_scouts(whole, top[0], depth), (len(each), 1))
        best, _ = _descend(errors, l1_ratio, depth, scouts, errors(each, scouts, l1_ratio)[0])
        top = np.maximum(top, 10 * best)
        grids = geometric(top, np.minimum(top * _USUAL_END, _beyond(top, best, steps)), steps)
        return grids, *errors(each, grids, l1_ratio)
    found, missed = errors(each, grids, l1_ratio)
    best, last = _descend(errors, l1_ratio, depth, grids, found)
    if len(short := np.flatnonzero((best <= 1.001 * usual) & (last < 0.999 * usual))):
        grids[short] = geometric(top[short], _beyond(top[short], best[short], steps), steps)
        found[short], missed[short] = errors(short, grids[short], l1_ratio)
    return grids, found, missed


def _beyond(top: np.ndarray, best: np.ndarray, steps: int) -> np.ndarray:
    """The end of a grid that has a decade, and a step, left after `best`."""
    return np.minimum(best / 10, top * (best / top) ** ((steps - 1) / (steps - 2)))
