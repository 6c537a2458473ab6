"""Histograms of the sources, and how far from Gaussian they are."""

import numpy as np

from afsolvers_backends import Array, Backend

from ..samples.rows import Rows
from .passes import average

BINS = 512
_KNEE = 1.5
_CENTRES = (2 * np.arange(BINS) + 1) / BINS - 1
GRID = _KNEE * _CENTRES / (1 - np.abs(_CENTRES))
"""The value of a source at the centre of each bin: 0.006 apart near zero, and out to 766."""

# Hyvarinen's (1998) bounded terms, orthonormal to 1, y, y^2 and each other under a Gaussian.
_BELL = np.exp(-0.5 * np.minimum(GRID**2, 100))
ODD = GRID * _BELL * np.sqrt(72 / (8 * np.sqrt(3) - 9))
EVEN = (_BELL - np.sqrt(0.5)) * np.sqrt(48 / (16 * np.sqrt(3) - 27))


def position(xp: Backend, y: Array) -> Array:
    """Where values lie among the bins, from -1 to 1."""
    denominator = xp.abs(y)
    denominator += _KNEE
    return y / denominator


def histograms(rows: Rows, unmixing: np.ndarray) -> np.ndarray:
    """The share of each source's samples in each bin, sources x bins."""
    return average(rows, _count, unmixing.T)[0]


def _count(xp: Backend, z: Array, unmixing: Array) -> list[Array]:
    return [xp.histogram(position(xp, xp.matmul(z, unmixing)), BINS)]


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
