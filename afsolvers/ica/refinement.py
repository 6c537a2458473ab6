"""EFICA's last stages: one-unit tuning with each source's own score, and the weighted refinement.

Koldovsky, Tichavsky and Oja (2006) tune each row to convergence and refine once. Here each tuning
step is refined at once. The pair is then a Newton step on the mutual information, which keeps two
rows from drifting to one source, and a step is rejected if the mutual information rises.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from afsolvers_backends import Array, Backend

from ..runtime.progress import Tick
from ..samples.rows import Rows
from .descent import Point, descend
from .gaussianity import GRID, histograms, position
from .pairs import Pairs, examine_pairs
from .passes import gathered
from .scores import Scores, choose_scores
from .stretches import products_by_stretch
from .symmetric import Estimate
from .untangling import untangled

logger = logging.getLogger(__name__)

_LEAST_INFORMATION = 0.01  # bounds the steps of nearly Gaussian sources
_STALE = 0.03  # the squared turn of a row, times its Fisher information, that outdates its score
_PATIENCE = 8  # passes with outdated scores; each new choice also costs the descent its memory
_SAMPLE = 2048  # rows in which a blend of two sources shows as dependence
_MOST_TURNS = 4  # where tuning keeps undoing a turn, `isr_` reports the pair


@dataclass(frozen=True)
class Tuned(Estimate):
    """The rows after tuning, and what its last pass showed about their error."""

    scores: Scores
    shares: np.ndarray
    """The histograms from which the scores were chosen."""
    pairs: Pairs
    stretches: np.ndarray
    """The sums of psi(y) z' over each stretch of time."""
    untaken: np.ndarray | float = 0.0
    """The squared leaks that the next step would remove, if tuning was cut short."""


@dataclass(frozen=True, kw_only=True)
class _Measured(Point):
    stretches: np.ndarray

    @cached_property
    def gains(self) -> np.ndarray:
        """What each row's part of the plain step would gain."""
        return -(self.gradient * self.newton).sum(1) / 2


def fine_tune(
    rows: Rows, unmixing: np.ndarray, shares: np.ndarray, tol: float, max_iter: int, tick: Tick
) -> Tuned:
    """Tune and refine until no row would gain `tol` nats a sample for each component, and no
    dependent pair would gain by a turn.

    `shares` are the histograms at the start. The scores are chosen again whenever the rows have
    moved, so they describe the rows returned. With a `max_iter` of 0, only pairs are turned.
    """
    n_iter, turns, patience, converged = 0, 0, _PATIENCE, True
    sample, scores = gathered(rows.sample(_SAMPLE)), choose_scores(shares, rows.n)
    while True:
        settled, chosen_at = False, unmixing
        if n_iter < max_iter:
            points = descend(unmixing, partial(_measure, rows, scores), unit)
            point, count, settled = _follow(points, scores, tol, patience, max_iter - n_iter, tick)
            unmixing = unit(point.stepped()) if settled else point.unmixing
            n_iter, patience = n_iter + count, patience + _PATIENCE // 2
            # Sampling noise alone is worth this gain, so a step that gains less is of no interest.
            converged = settled or bool(point.gains.mean() < unmixing.shape[1] / (2 * rows.n))
        done, better = settled and not _outdated(scores, chosen_at, unmixing), None
        if done or n_iter >= min(_PATIENCE, max_iter):  # blends are slow to tune
            pairs = examine_pairs(sample, unmixing)
            if turns < _MOST_TURNS:
                better = untangled(pairs, knots=done or 2 * n_iter >= max_iter)
        if better is not None:
            logger.info("Some components were dependent, and were turned")
            unmixing, turns = better, turns + 1
        elif done:
            return Tuned(unmixing, n_iter, True, scores, shares, pairs, point.stretches)
        if unmixing is not chosen_at:
            shares = histograms(rows, unmixing)
            scores = choose_scores(shares, rows.n)
        if better is None and n_iter == max_iter:
            point = _measure(rows, scores, unmixing)
            untaken = _leaks(point.newton, unmixing)
            return Tuned(
                unmixing, n_iter, converged, scores, shares, pairs, point.stretches, untaken
            )


def _follow(
    points: Iterator[_Measured], scores: Scores, tol: float, patience: int, most: int, tick: Tick
) -> tuple[_Measured, int, bool]:
    """Follow a descent while its scores serve. Returns its end, the passes, and if it settled."""
    for count, point in enumerate(points, 1):
        tick(1)
        logger.debug("Fine-tuning %d: largest gain %.2e", count, point.gains.max())
        if count == 1:
            start = point.unmixing
        settled = bool(point.gains.max() < tol * len(start))
        if settled or count == most:
            break
        if count >= patience and _outdated(scores, start, point.unmixing):
            break
    return point, count, settled


def _leaks(step: np.ndarray, w: np.ndarray) -> np.ndarray:
    """The power of each other row in a step; on the diagonal, its power outside their span."""
    parts = np.linalg.solve(w @ w.T, w @ step.T).T
    leaks = parts**2
    np.fill_diagonal(leaks, ((step - parts @ w) ** 2).sum(1))
    return leaks


def _outdated(scores: Scores, chosen_at: np.ndarray, now: np.ndarray) -> bool:
    turns = 1 - (chosen_at * now).sum(1) ** 2
    return bool((turns * (1 + scores.information)).max() > _STALE)


def unit(matrix: np.ndarray) -> np.ndarray:
    """The rows scaled to unit length, which gives sources of unit variance."""
    return matrix / np.sqrt((matrix * matrix).sum(1, keepdims=True))


def refine(leaks: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The weighted refinement, in d^2 operations instead of d decompositions.

    `leaks[k, l]` is how much of estimate l one-unit tuning would add to estimate k, and
    `variances` are the scores' V. Rows k and l each measure the same turn, and the more precise
    one counts for more.
    """
    weights = variances[:, None] / (variances[:, None] + variances + 1)
    return (1 - weights) * leaks - weights * leaks.T


def _measure(rows: Rows, scores: Scores, w: np.ndarray) -> _Measured:
    """The gradient of the mutual information, sum_k H(y_k) - log det(W W') / 2, for unit rows."""
    stretches = products_by_stretch(rows, _score, w.T, scores.tables + GRID)
    products = stretches.sum(0, np.float64) / rows.n
    dual = np.linalg.solve(w @ w.T, w)
    gradient = products + (1 - (products * w).sum(1, keepdims=True)) * w - dual
    variances = 1 / np.maximum(scores.information, _LEAST_INFORMATION)

    def solve(vector: np.ndarray) -> np.ndarray:
        tuning = variances[:, None] * vector  # the one-unit Newton step of every row
        leaks = tuning @ w.T
        refined = refine(leaks, variances) @ w
        return refined if len(w) == w.shape[1] else refined + tuning - leaks @ dual

    return _Measured(w, gradient, solve, np.sqrt(variances), stretches=stretches)


def _score(xp: Backend, z: Array, unmixing: Array, tables: Array) -> Array:
    return xp.interpolate(tables, position(xp, xp.matmul(z, unmixing)))
