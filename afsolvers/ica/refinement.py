"""EFICA's last stages: one-unit tuning with each source's own score, and the weighted refinement.

Koldovsky, Tichavsky and Oja (2006) tune each row to convergence and refine once. Here each tuning
step is refined at once. The pair is then a Newton step on the mutual information, which keeps two
rows from drifting to one source, and a step is rejected if the mutual information rises.
"""

import logging
from functools import partial

import numpy as np

from afsolvers_backends import Array, Backend

from ..runtime.progress import Tick
from ..samples.rows import Rows
from .descent import Point, descend
from .gaussianity import histograms, position
from .passes import average
from .scores import Scores, choose_scores
from .symmetric import Estimate

logger = logging.getLogger(__name__)

_LEAST_INFORMATION = 0.01  # bounds the steps of nearly Gaussian sources
_STALE = 0.03  # the squared turn of a row, times its Fisher information, that outdates its score
_PATIENCE = 8  # passes with outdated scores; each new choice also costs the descent its memory


def fine_tune(
    rows: Rows, unmixing: np.ndarray, shares: np.ndarray, tol: float, max_iter: int, tick: Tick
) -> tuple[Estimate, Scores]:
    """Tune and refine until no row would gain `tol` nats a sample for each component.

    `shares` are the histograms at the start. The scores are chosen again whenever the rows have
    moved, so they describe the rows returned.
    """
    n_iter, patience = 0, _PATIENCE
    scores = choose_scores(shares, rows.n)
    while True:
        for count, point in enumerate(descend(unmixing, partial(_measure, rows, scores), unit), 1):
            n_iter += 1
            tick(1)
            gains = -(point.gradient * point.newton).sum(1) / 2
            logger.debug("Fine-tuning %d: largest gain %.2e", n_iter, gains.max())
            settled = gains.max() < tol * len(gains)
            tuned = unit(point.stepped()) if settled else point.unmixing
            stale = _outdated(scores, unmixing, tuned)
            if settled or n_iter == max_iter or (stale and count >= patience):
                break
        unmixing, patience = tuned, patience + _PATIENCE // 2
        if stale or not settled:
            scores = choose_scores(histograms(rows, unmixing), rows.n)
        if not stale or n_iter == max_iter:
            # Sampling noise alone is worth this gain, so a step that gains less is of no interest.
            within_noise = gains.mean() < unmixing.shape[1] / (2 * rows.n)
            return Estimate(unmixing, n_iter, bool(settled or within_noise)), scores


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


def _measure(rows: Rows, scores: Scores, w: np.ndarray) -> Point:
    """The gradient of the mutual information, sum_k H(y_k) - log det(W W') / 2, for unit rows."""
    (products,) = average(rows, _step, w.T, scores.tables)
    dual = np.linalg.solve(w @ w.T, w)
    gradient = products + (1 - (products * w).sum(1, keepdims=True)) * w - dual
    variances = 1 / np.maximum(scores.information, _LEAST_INFORMATION)

    def solve(vector: np.ndarray) -> np.ndarray:
        tuning = variances[:, None] * vector  # the one-unit Newton step of every row
        leaks = tuning @ w.T
        refined = refine(leaks, variances) @ w
        return refined if len(w) == w.shape[1] else refined + tuning - leaks @ dual

    return Point(w, gradient, solve, reach=np.sqrt(variances))


def _step(xp: Backend, z: Array, unmixing: Array, tables: Array) -> list[Array]:
    g = xp.interpolate(tables, position(xp, xp.matmul(z, unmixing)))
    return [xp.matmul(g, z, ta=True)]
