"""A score function for each source, chosen from its histogram.

The best nonlinearity for a source of density p is its score, -p'/p. Its least-squares fit by
functions h needs only E[h h'] and the mean derivatives of h (Pham and Garat, 1997), which a
histogram gives. The host can therefore try dozens of functions after one pass, and later passes
read the chosen sum off a table, at one cost whatever it is made of.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from afsolvers_backends import jit

from .gaussianity import BINS, GRID, WIDTHS, negentropy

# A fraction of a sample, spread widely, keeps a score tame where the histogram is empty.
_PRIOR = 0.3 * np.exp(-np.minimum(np.abs(GRID) / 2, 30)) * WIDTHS / 4
# Sources count as holding noise of this variance, so that discrete ones have a finite score.
_BLUR = np.float32(0.02**2)
_TAIL_SAMPLES = 10.5  # between two counts, so that rounding decides nothing
_SPARE_BINS = 4  # leave room for the steep score at an abrupt edge
_REQUIRED, _MOST_EXTRA = 3, 7  # terms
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


def choose_scores(shares: np.ndarray, n_samples: float | np.ndarray) -> Scores:
    """Start from tanh, FastICA's own choice, and add only terms that clearly beat it.

    `n_samples` is how many independent ones the histograms stand for, for all sources or for each.
    """
    tables, (information, noise) = np.zeros_like(shares), np.zeros((2, len(shares)))
    counts = np.full(len(shares), n_samples, float)
    for k, share in enumerate((shares + _PRIOR / counts[:, None]).astype(np.float32)):
        information[k], noise[k] = _fit(share, _dictionary().copy(), counts[k], tables[k])
        _level_tails(tables[k], shares[k], counts[k])
    return Scores(tables, information, information / np.sqrt(noise), negentropy(shares))


@jit()
def _level_tails(table: np.ndarray, share: np.ndarray, n_samples: float) -> None:
    """Hold a score, g + y, level and of the sign of y over the few outermost samples and beyond.

    The fit is arbitrary there, and a wrong sign would draw in the outliers of other sources.
    """
    tail, below, first, last = min(_TAIL_SAMPLES / n_samples, 0.02), 0.0, -_SPARE_BINS, _SPARE_BINS
    for b in range(BINS):
        below += share[b]
        first, last = first + (below <= tail), last + (below < 1 - tail)
    first, last = max(first, 0), min(last, BINS - 1)
    for b in range(first):
        table[b] = min(table[first] + GRID[first], 0) - GRID[b]
    for b in range(last + 1, BINS):
        table[b] = max(table[last] + GRID[last], 0) - GRID[b]


@cache
def _dictionary() -> np.ndarray:
    """Candidates x (values, derivatives) x bins. The first three candidates are always used."""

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

    slopes = (terms(GRID + 1e-5) - terms(GRID - 1e-5)) / 2e-5
    return np.stack([terms(GRID), slopes], 1).round(9).astype(np.float32)  # without subnormals


@jit(fastmath=True)
def _fit(
    share: np.ndarray, terms: np.ndarray, n_samples: float, table: np.ndarray
) -> tuple[float, float]:
    """Forward selection by Gram-Schmidt, in place. Returns E g' and its sampling variance.

    A term h that is orthogonal to those in use adds (E h')^2 / E h^2 to the information.
    """
    information, noise = 0.0, 1e-300
    best, square, slope, slope_square = 0, 1.0, 0.0, 0.0  # the constant term
    for step in range(_REQUIRED + _MOST_EXTRA):
        chosen, norm = terms[best], square
        if step >= 2:  # 1 and y do nothing to white data
            information += slope**2 / norm
            noise += slope**2 / norm * (slope_square / norm + 1) / n_samples
            for b in range(BINS):
                table[b] += slope / norm * chosen[0, b]
        taken, best, most = best, -1, 0.0
        for j in range(min(step + 1, _REQUIRED), len(terms)):
            if j == taken:
                continue
            h2, h1, d2 = _orthogonalize(share, terms[j], chosen, norm)
            gain = (h1**2 - _MARGIN * (d2 + (1 + information) * h2) / n_samples) / h2
            if j == step + 1 < _REQUIRED:
                gain = 1e300  # the next required term wins regardless
            if h2 > 1e-9 and gain > most:
                best, most, square, slope, slope_square = j, gain, h2, h1, d2
        if best < 0:
            break
        chosen[:] = 0  # used up
    return information, noise


@jit(fastmath=True)
def _orthogonalize(
    share: np.ndarray, h: np.ndarray, other: np.ndarray, norm: float
) -> tuple[float, float, float]:
    """Remove from h its projection on `other`, whose blurred E h^2 is `norm`.

    Returns the blurred E h^2, E h' and E h'^2 of what is left.
    """
    overlap = square = slope = slope_square = np.float32(0)
    for b in range(BINS):
        overlap += share[b] * (other[0, b] * h[0, b] + _BLUR * other[1, b] * h[1, b])
    weight = np.float32(overlap / norm)
    for b in range(BINS):
        h[0, b] -= weight * other[0, b]
        h[1, b] -= weight * other[1, b]
        square += share[b] * h[0, b] * h[0, b]
        slope += share[b] * h[1, b]
        slope_square += share[b] * h[1, b] * h[1, b]
    return float(square + _BLUR * slope_square), float(slope), float(slope_square)
