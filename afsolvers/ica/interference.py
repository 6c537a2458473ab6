"""How much of each source leaks into each estimate, predicted without ground truth.

Tuning solves mean(psi_k(y_k) y_l) = 0 for every pair. If sampling moves that mean by F_kl, the leak
is (H_lk F_kl - F_lk) / (H_kl H_lk - 1), where H_kl = E[psi_k' y_l^2]. The variance of F comes from
its scatter over stretches of time, so that no sample need be independent of the next.
"""

import numpy as np

from afsolvers_backends import Array, Backend

from ..samples.rows import Rows
from .gaussianity import GRID, WIDTHS, leverage, looks_gaussian, position
from .pairs import Pairs, examine_pairs
from .passes import average
from .refinement import Tuned
from .scores import choose_scores

# Sources that are loud together have less curvature than independent ones. Heavy tails make its
# estimate erratic, so it counts only within these multiples of the independent value.
_CURVATURE_RANGE = 0.4, 2.0
# A leak of power S takes 4 S of a source's information, and fitting the noise feigns as much.
_OVERFIT = 8.0
_REPEATED = 2.0  # independent samples stay below this, but for heavy tails
_MOST_LEVERAGE = 0.85  # the histogram's outer bins are too wide to tell more
# H leaves out the terms that couple three sources. Dependent ones have those, and give way more
# easily. So many nats of dependence doubled the error in block bootstraps of EEG and EMG.
_SOFTENING = 0.07
_LARGER_SAMPLE = 8192
BLEND = 0.1
"""The ISR above which a component is not one source."""


def predicted_isr(rows: Rows, tuned: Tuned) -> np.ndarray:
    """The power of source l in estimate k relative to source k's own, at most 1.

    The diagonal has the leak from the directions that no component spans.
    """
    n, scores, (d, dimensions) = rows.n, tuned.scores, tuned.unmixing.shape
    information = np.maximum(scores.information, 1e-6)[:, None]
    hessian, square, linear, nonlinear = _score_moments(tuned, information)
    within, plain, outside = _scatter(tuned, hessian)

    # How many times the variance exceeds what independent samples would give. The constant and
    # linear parts of psi cancel over all the rows but not within a stretch, hence a ratio.
    independent = hessian.T**2 * square + square.T - 2 * hessian.T * linear * linear.T
    inflation = within / (n * np.maximum(independent, 1e-12))
    np.fill_diagonal(inflation, outside / (n * max(dimensions - d, 1) * square[:, 0]))
    ideal = (hessian.T - 1) ** 2 + hessian.T**2 * nonlinear + nonlinear.T
    ideal /= n * (hessian * hessian.T - 1) ** 2
    np.fill_diagonal(ideal, (dimensions - d) * nonlinear / (n * information**2))
    isr = inflation * ideal

    # How many samples count as one. A sharp score forgets sooner than the source does, so F itself
    # has a say: for nearly Gaussian sources it is their plain product.
    slowest = np.maximum(inflation, plain / (n * square) * (1 - np.eye(d)))
    repeats = np.maximum((slowest * ideal).sum(1) / (ideal.sum(1) + 1e-300), 1)
    significance, real = scores.significance / np.sqrt(repeats), information
    if repeats.max() > _REPEATED:  # some of the scores' terms may fit only noise
        cautious = choose_scores(tuned.shares, n / repeats)
        significance, real = cautious.significance, np.minimum(cautious.information[:, None], real)
    softness = 1 + tuned.pairs.excess(n / repeats) / _SOFTENING
    trust = np.maximum(1 - _OVERFIT * softness * isr.sum(1), 0) ** 2
    real = real * np.where(looks_gaussian(significance, dimensions), 0, trust)[:, None]
    # A fit bends to the loudest samples, which hides their error (MacKinnon and White, 1985).
    hidden = np.minimum(leverage(tuned.shares, n), _MOST_LEVERAGE)
    isr = np.maximum(isr, hidden * ideal) / (1 - hidden)
    isr *= softness[:, None] * _bound(np.maximum(real, 1e-100)) / _bound(information)
    isr += tuned.untaken
    return np.where(_entangled(rows, tuned.pairs, isr.sum(1) < BLEND), 1, np.minimum(isr, 1))


def _entangled(rows: Rows, pairs: Pairs, rated: np.ndarray) -> np.ndarray:
    """The pairs that are not two sources, though a member is `rated` as one.

    A larger sample has the last word, since the small one is noisy.
    """
    chosen = pairs.entangled(rated, perhaps=True).any(1)
    entangled = np.zeros(pairs.shared.shape, bool)
    if chosen.any():
        again = examine_pairs(rows.sample(_LARGER_SAMPLE), pairs.unmixing[chosen])
        entangled[np.ix_(chosen, chosen)] = again.entangled(rated[chosen])
    return entangled


def _bound(information: np.ndarray) -> np.ndarray:
    """The Cramer-Rao bound for one sample; on the diagonal, against a Gaussian direction."""
    other = information.T * (1 - np.eye(len(information)))
    return (1 + other) / (information + other + information * other)


def _scatter(tuned: Tuned, hessian: np.ndarray) -> tuple[np.ndarray, ...]:
    """The variances of n (H_lk F_kl - F_lk), of n F_kl, and of n F_k outside the rows' span."""
    w, count = tuned.unmixing.astype(np.float32), len(tuned.stretches)
    deviations = tuned.stretches - tuned.stretches.mean(0)
    f = (deviations.reshape(-1, w.shape[1]) @ w.T).reshape(count, len(w), len(w))
    outside = np.zeros(len(w))
    if len(w) < w.shape[1]:
        rest = deviations - f @ np.linalg.solve(w @ w.T, w)
        outside = np.einsum("bki,bki->k", rest, rest)
    leaks = hessian.T.astype(np.float32) * f - f.transpose(0, 2, 1)
    sums = np.einsum("bkl,bkl->kl", leaks, leaks), np.einsum("bkl,bkl->kl", f, f), outside
    return tuple(total.astype(float) * count / (count - 1) for total in sums)


def _score_moments(tuned: Tuned, information: np.ndarray) -> tuple[np.ndarray, ...]:
    """H, and as columns E psi^2, E psi y and the variance of psi about its regression on y."""
    tables = tuned.scores.tables
    slopes = np.zeros_like(tables)
    slopes[:, 1:-1] = (tables[:, 2:] - tables[:, :-2]) / (2 * WIDTHS[1:-1])
    joint, means = average(tuned.pairs.sample, _step, tuned.unmixing.T, tables + GRID, slopes)
    slope, y, psi, y_y, psi_y, psi_psi = means[:, :, None]
    variance = np.maximum(y_y - y * y, 1e-12)
    ratio = 1 + (joint / (y_y.T + 1e-12) - slope) / information
    linear = (psi_y - psi * y) / variance
    nonlinear = np.maximum(psi_psi - psi * psi - linear**2 * variance, 0)
    hessian = 1 + information * ratio.clip(*_CURVATURE_RANGE)
    return hessian, psi**2 + linear**2 + nonlinear, linear, nonlinear


def _step(xp: Backend, z: Array, unmixing: Array, scores: Array, slopes: Array) -> list[Array]:
    y = xp.matmul(z, unmixing)
    where = position(xp, y)
    psi, slope, square = xp.interpolate(scores, where), xp.interpolate(slopes, where), y * y
    sums = [xp.sum(term, 0) for term in (slope, y, psi, square, psi * y, psi * psi)]
    return [xp.matmul(slope, square, ta=True), xp.concatenate(sums, 0)]
