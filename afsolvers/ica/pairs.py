"""Dependence that is left between pairs of components, and the turns that remove it.

Sources near a contrast's blind spot have blends that it prefers, and tuning can settle at a false
minimum of the entropy. Both leave pairs that depend on each other, whatever their marginals are.
"""

from dataclasses import dataclass

import numpy as np

from afsolvers_backends import Array, Backend

from ..samples.rows import Rows
from .gaussianity import entropies, position
from .passes import average

LEAST_GAIN = 15.0
"""Nats in the whole sample that a turn must gain. Noise in the entropies is worth about 4."""
_POWERS = 4
_BY_CHANCE = 40.0  # chi-squared with _POWERS^2 degrees of freedom exceeds this once in 1,300
_ANGLES = 6  # in a quarter turn; tuning finds its way from half a step off
_KNOT = 0.03  # nats; lattice sources that blend five at a time still share this
_REMOVED = 0.25  # of what a pair shares; turns that gain less are within the reach of tuning
# Sources that are merely loud together, as real ones are, stay short of both limits.
_BOUND = 0.25  # nats that a pair shares when one member largely fixes the other
_FLAT = 2.5  # times the information that a pair's angle makes a difference to


@dataclass(frozen=True)
class Pairs:
    """The dependence between some rows, in a sample."""

    sample: Rows
    unmixing: np.ndarray
    shared: np.ndarray
    """Each pair's mutual information."""
    loudness: np.ndarray
    """The part of that which comes from being loud together, and is no sign of a blend."""

    @property
    def knotted(self) -> np.ndarray:
        """A mask of the rows that depend strongly on another, in more than their loudness."""
        floor = np.maximum(_KNOT + _BY_CHANCE / (2 * self.sample.n), 2 * self.loudness)
        return (self.shared - self.loudness > floor).any(1)

    def excess(self, n_independent: np.ndarray) -> np.ndarray:
        """What each row shares with all others, beyond loudness and beyond chance."""
        chance = (len(self.shared) - 1) * _POWERS**2 / 2 / np.minimum(n_independent, self.sample.n)
        return np.maximum((self.shared - self.loudness).sum(1) - chance, 0)

    def turned(self) -> np.ndarray | None:
        """The rows with some pairs made more independent, or None if no turn does that."""
        first, second = self._partners(self.shared - 2 * self.loudness)
        if not len(first):
            return None
        candidates, costs = _scan(self.sample, self.unmixing[first], self.unmixing[second])
        gains = np.zeros(self.shared.shape)
        gains[first, second] = self._surplus(costs, self.shared[first, second])
        turned = self.unmixing.copy()
        for pair in disjoint_pairs(gains).T:
            (at,) = np.flatnonzero((first == pair[0]) & (second == pair[1]))
            turned[pair] = candidates[:, at, costs[at].argmin()]
        return turned if gains.max() > 0 else None

    def entangled(self, among: np.ndarray, *, perhaps: bool = False) -> np.ndarray:
        """A mask of the pairs that are not two sources, at this angle or at any; or that `perhaps`
        aren't, given the noise. Only the rows `among` count, each with its closest partner."""
        n, result = self.sample.n, np.zeros(self.shared.shape, bool)
        # Loudness has a single degree of freedom, and so stands out of the noise sooner.
        first, second = self._partners(np.maximum(self.shared, 2 * self.loudness) * among[:, None])
        if len(first):
            _, costs = _scan(self.sample, self.unmixing[first], self.unmixing[second])
            shared = self.shared[first, second]
            depth = costs[:, 1:].mean(1) - costs[:, 0] - perhaps * LEAST_GAIN / n
            flat = shared - _POWERS**2 / (2 * n) > np.minimum(_FLAT * depth, _BOUND)
            result[first, second] = flat | (self._surplus(costs, shared) > 0)
        return result | result.T

    def _partners(self, dependence: np.ndarray) -> np.ndarray:
        """Two rows of indices: each row and its closest partner, if that is beyond chance."""
        (rows,) = np.nonzero(dependence.max(1) > _BY_CHANCE / (2 * self.sample.n))
        pairs = np.array([rows, dependence[rows].argmax(1)])
        return np.unique(np.sort(pairs, 0), axis=1) if len(rows) else pairs

    def _surplus(self, costs: np.ndarray, shared: np.ndarray) -> np.ndarray:
        needed = np.maximum(LEAST_GAIN / self.sample.n, _REMOVED * np.minimum(shared, _BOUND))
        return costs[:, 0] - costs.min(1) - needed


def disjoint_pairs(gains: np.ndarray) -> np.ndarray:
    """Two rows of indices: pairs of positive gain, the best first, that share no member."""
    if gains.max() <= 0:
        return np.empty((2, 0), int)
    chosen: list[list[int]] = []
    used: set[int] = set()
    for pair in np.argwhere(gains > 0)[np.argsort(-gains[gains > 0])].tolist():
        if used.isdisjoint(pair):
            used.update(pair)
            chosen.append(pair)
    return np.array(chosen, int).reshape(-1, 2).T


def examine_pairs(sample: Rows, unmixing: np.ndarray) -> Pairs:
    """Measure every pair's dependence.

    To second order, the mutual information is half the sum of the squared correlations between
    orthonormal functions of the one and of the other. Bounded polynomials serve, even ones first.
    """
    d, each = len(unmixing), np.arange(len(unmixing))
    products, means = average(sample, _polynomial_products, unmixing, outputs=_POWERS * d)
    covariance = (products - means * means.T).reshape(_POWERS, d, _POWERS, d).transpose(1, 0, 3, 2)
    # A source with few levels has fewer independent polynomials, and the ridge mutes the rest.
    factors = np.linalg.cholesky(covariance[each, :, each] + 1e-4 * np.eye(_POWERS))
    whiteners = np.linalg.inv(factors)
    half = (whiteners @ covariance.reshape(d, _POWERS, -1)).reshape(-1, d, _POWERS)
    correlations = (whiteners @ half.transpose(1, 2, 0)).reshape(d, _POWERS, d, _POWERS)
    correlations[each, :, each] = 0
    squares = np.square(correlations.transpose(1, 3, 0, 2), order="C") / 2
    even, lead = squares[:2, :2].sum((0, 1)), np.maximum(correlations[:, 0, :, 0], 0)
    return Pairs(sample, unmixing, squares.sum((0, 1)), np.minimum(even, lead * lead))


def _polynomial_products(xp: Backend, z: Array, unmixing: Array) -> list[Array]:
    sources = xp.matmul(unmixing, z, tb=True)  # as rows, which join faster than narrow columns
    terms = xp.concatenate(xp.fuse(_polynomials)(position(xp, sources)), 0)
    return [xp.matmul(terms, terms, tb=True), xp.sum(terms, 1)]


def _polynomials(xp: Backend, t: Array) -> tuple[Array, ...]:
    square = t * t * 2  # the factor keeps the powers' variances alike, as the ridge needs
    return square, square * square, t, square * t


def _scan(rows: Rows, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Candidates for pairs of rows, 2 x pairs x angles x dimensions, and their mutual information
    up to a constant. The first candidate is the pair as it is; the others are orthonormal."""
    cosine = (a * b).sum(1, keepdims=True)
    sine = np.sqrt(np.maximum(1 - cosine**2, 1e-12))
    u, v = a[:, None], ((b - cosine * a) / sine)[:, None]
    angles = np.arange(_ANGLES + 1)[:, None] * (np.pi / 2 / _ANGLES)
    cos, sin = np.cos(angles), np.sin(angles)
    candidates = np.array([cos * u + sin * v, cos * v - sin * u])
    candidates[1, :, 0] = b
    costs = entropies(rows, candidates.reshape(-1, a.shape[1])).reshape(2, len(a), -1).sum(0)
    costs[:, :1] -= np.log(sine)
    return candidates, costs
