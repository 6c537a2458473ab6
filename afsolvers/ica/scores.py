"""A score function for each source, chosen from its histogram.

The best nonlinearity for a source of density p is its score, -p'/p. Its least-squares fit by
functions h needs only E[h h'] and the mean derivatives of h (Pham and Garat, 1997), which a
histogram gives. The host can therefore try dozens of functions after one pass, and later passes
read the chosen sum off a table, at one cost whatever it is made of.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numba import njit

from .gaussianity import BINS, GRID, negentropy

# A fraction of a sample, spread widely, keeps a score tame where the histogram is empty.
_PRIOR = 0.3 * np.exp(-np.minimum(np.abs(GRID) / 2, 50)) * np.gradient(GRID) / 4
_MOST_TERMS = 8
_BLUR = 0.02  # sources count as holding this much noise, so that discrete ones have a finite score
_MARGIN = 10.0  # a term must add this many times the information that noise alone would add


@dataclass(frozen=True)
class Scores:
    """For each source, the nonlinear part g of its score, and what g can tell."""

    tables: np.ndarray
    """g on `GRID`, sources x bins, uncorrelated with the source."""
    information: np.ndarray
    """E g' = E g^2, the Fisher information beyond a Gaussian's. EFICA's V is its inverse."""
    significance: np.ndarray
    """How many standard errors the information lies from none at all."""
    negentropy: np.ndarray


def choose_scores(shares: np.ndarray, n_samples: int) -> Scores:
    """Start from tanh, FastICA's own choice, and add only terms that clearly beat it."""
    values, slopes = _dictionary()
    tables, (information, noise) = np.zeros_like(shares), np.zeros((2, len(shares)))
    for k, share in enumerate(shares + _PRIOR / n_samples):
        information[k], noise[k] = _fit(share, values.copy(), slopes.copy(), n_samples, tables[k])
    return Scores(tables, information, information / np.sqrt(noise), negentropy(shares))


@cache
def _dictionary() -> tuple[np.ndarray, np.ndarray]:
    """The candidate terms and their derivatives on the grid. The first three are always used."""

    def terms(y: np.ndarray) -> np.ndarray:
        required = [np.ones_like(y), y, np.tanh(y)]
        peaked = [np.tanh(rate * y) for rate in (0.5, 2.5, 6, 16, 40)] + [y * np.exp(-y * y / 2)]
        # Powers suit flat densities. Each levels off past its limit, so no outlier can rule it.
        flat = [
            np.sign(y) * (1 + (limit / y) ** 16) ** (-power / 16)
            for power, limit in ((3, 4), (5, 3), (8, 2.4), (14, 2), (28, 1.9))
        ]
        skewed = [1 / (1 + rate * y * y) for rate in (0.3, 1, 4)]
        edges = []  # for densities that end abruptly or have several modes
        for centre in (0.5, 1, 1.5, 2):
            for rate in (1.5, 4):
                right, left = np.tanh(rate * (y - centre)), np.tanh(rate * (y + centre))
                edges += [right, left, right + left]
        return np.array(required + peaked + flat + skewed + edges)

    return terms(GRID), (terms(GRID + 1e-5) - terms(GRID - 1e-5)) / 2e-5


@njit(nogil=True, cache=True, error_model="numpy", fastmath=True)
def _fit(
    share: np.ndarray, values: np.ndarray, slopes: np.ndarray, n_samples: int, table: np.ndarray
) -> tuple[float, float]:
    """Forward selection by Gram-Schmidt, in place. Returns E g' and its sampling variance.

    A term h that is orthogonal to those in use adds (E h')^2 / E h^2 to the information.
    """
    information, noise = 0.0, 1e-300
    term, slope = np.zeros(BINS), np.zeros(BINS)
    best = 0
    for step in range(2 + _MOST_TERMS):
        square, mean_slope, slope_square = _moments(share, values[best], slopes[best])
        if square < 1e-12:
            break
        scale = 1 / np.sqrt(square)
        weight = mean_slope * scale if step >= 2 else 0.0  # 1 and y do nothing to white data
        information += weight**2
        noise += weight**2 * (slope_square / square + 1) / n_samples
        for b in range(BINS):
            term[b], slope[b] = values[best, b] * scale, slopes[best, b] * scale
            table[b] += weight * term[b]
        best, most = (step + 1 if step < 2 else -1), 0.0
        for j in range(min(step + 1, 3), len(values)):
            _remove(share, term, slope, values[j], slopes[j])
            if step >= 2:
                square, mean_slope, slope_square = _moments(share, values[j], slopes[j])
                chance = (slope_square + (1 + information) * square) / n_samples
                if square > 1e-9 and mean_slope**2 - _MARGIN * chance > most * square:
                    best, most = j, (mean_slope**2 - _MARGIN * chance) / square
        if best < 0:
            break
    return information, noise


@njit(nogil=True, cache=True, fastmath=True)
def _moments(share: np.ndarray, h: np.ndarray, slope: np.ndarray) -> tuple[float, float, float]:
    """E h^2 after the blur, E h' and E h'^2."""
    square = mean_slope = slope_square = 0.0
    for b in range(BINS):
        square += share[b] * h[b] * h[b]
        mean_slope += share[b] * slope[b]
        slope_square += share[b] * slope[b] * slope[b]
    return square + _BLUR**2 * slope_square, mean_slope, slope_square


@njit(nogil=True, cache=True, fastmath=True)
def _remove(
    share: np.ndarray, unit: np.ndarray, unit_slope: np.ndarray, h: np.ndarray, slope: np.ndarray
) -> None:
    """Take from h, and from its derivative, h's projection on a function of unit norm."""
    overlap = 0.0
    for b in range(BINS):
        overlap += share[b] * (unit[b] * h[b] + _BLUR**2 * unit_slope[b] * slope[b])
    for b in range(BINS):
        h[b] -= overlap * unit[b]
        slope[b] -= overlap * unit_slope[b]
