"""Histograms of the sources, and how far from Gaussian they are."""

from functools import cache

import numpy as np
from scipy.special import ndtr

from afsolvers_backends import Array, Backend

from ..samples.rows import Rows
from .passes import average

BINS = 512
_KNEE = 1.5
_ENTROPY_BINS = 128
_ENTROPY_BLUR = 0.1  # the deviation of the noise that smooths a small sample's histogram


def _value_at(positions: np.ndarray) -> np.ndarray:
    """The inverse of `position`."""
    return _KNEE * positions / (1 - np.abs(positions))


GRID = _value_at((2 * np.arange(BINS) + 1) / BINS - 1)
"""The value of a source at the centre of each bin: 0.006 apart near zero, and out to 766."""
SQUARES, WIDTHS = GRID**2, np.gradient(GRID)

# Hyvarinen's (1998) bounded terms, orthonormal to 1, y, y^2 and each other under a Gaussian.
_BELL = np.exp(-0.5 * np.minimum(GRID**2, 100))
ODD = GRID * _BELL * np.sqrt(72 / (8 * np.sqrt(3) - 9))
EVEN = (_BELL - np.sqrt(0.5)) * np.sqrt(48 / (16 * np.sqrt(3) - 27))


def position(xp: Backend, y: Array) -> Array:
    """Where values lie among the bins, from -1 to 1."""
    return xp.fuse(_position)(y)[0]


def _position(xp: Backend, y: Array) -> tuple[Array]:
    denominator = xp.abs(y)
    denominator += _KNEE
    return (y / denominator,)


def histograms(rows: Rows, unmixing: np.ndarray, bins: int = BINS) -> np.ndarray:
    """The share of each source's samples in each bin, sources x bins."""
    return average(rows, _count, unmixing.T, bins, outputs=len(unmixing))[0]


def _count(xp: Backend, z: Array, unmixing: Array, bins: int) -> list[Array]:
    return [xp.histogram(position(xp, xp.matmul(z, unmixing)), bins)]


def entropies(rows: Rows, unmixing: np.ndarray) -> np.ndarray:
    """The entropy of each source with a little noise added. It is blind to no shape."""
    blur, widths = _smoothing()
    shares = histograms(rows, unmixing, _ENTROPY_BINS) @ blur + 1e-12
    return -(shares * np.log(shares / widths)).sum(1)


@cache
def _smoothing() -> tuple[np.ndarray, np.ndarray]:
    """The share of each bin that the noise moves to each other, and the bins' widths."""
    points = _value_at(np.linspace(-1, 1, 2 * _ENTROPY_BINS + 1).clip(-0.999, 0.999))
    edges, centres = points[::2], points[1::2]
    return np.diff(ndtr((edges - centres[:, None]) / _ENTROPY_BLUR)).round(12), np.diff(edges)


def quantile_bins(shares: np.ndarray, tail: float) -> np.ndarray:
    """Two rows: the bins below and above which that share of each source lies."""
    below = shares.cumsum(1)
    return np.array([(below < tail).sum(1), (below < 1 - tail).sum(1)])


def leverage(shares: np.ndarray, n_samples: int) -> np.ndarray:
    """About the share of each source's power that its loudest sample holds."""
    return shares @ SQUARES**2 / (n_samples * (shares @ SQUARES) ** 2)


def negentropy(shares: np.ndarray) -> np.ndarray:
    """Each histogram's approximate distance from a Gaussian, in nats."""
    return ((shares @ ODD) ** 2 + (shares @ EVEN) ** 2) / 2


def looks_gaussian(significance: np.ndarray, dimensions: int) -> np.ndarray:
    """The estimates that are no less Gaussian than a search in pure noise would make them.

    `significance` is in standard errors. A search finds more, the more Gaussian dimensions there
    are. The limits on the largest and on the typical value are about the 99th percentiles in
    simulations with 2 to 32 such dimensions.
    """
    order = np.argsort(significance)
    ascending, count = significance[order], np.arange(1, len(order) + 1)
    root = np.sqrt(dimensions - len(order) + count)
    typical = np.sqrt((ascending**2).cumsum() / count)
    by_chance = (ascending < 2.6 + 1.4 * root) & (typical < 1.4 + 1.35 * root)
    gaussian = np.zeros(len(order), bool)
    gaussian[order[: (count * by_chance).max()]] = True
    return gaussian
