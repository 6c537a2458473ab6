"""A second look at components that seem Gaussian to an even contrast but may be skewed."""

from dataclasses import replace

import numpy as np

from afsolvers_backends import Array, Backend

from ..samples.rows import Rows
from .contrasts import CONTRASTS
from .gaussianity import EVEN, histograms, looks_gaussian, negentropy
from .passes import average, whitened
from .symmetric import Symmetric

_MAX_ITER = 25


def unmix_skewed(
    rows: Rows, unmixing: np.ndarray, shares: np.ndarray, stage: Symmetric
) -> tuple[np.ndarray, np.ndarray]:
    """The rows and their histograms, with those components separated by skewness if that helps."""
    blind = looks_gaussian(np.abs(shares @ EVEN) * np.sqrt(rows.n), len(unmixing))
    if blind.sum() < 2 or not _skewed(rows, unmixing[blind]):
        return unmixing, shares
    subspace = whitened(rows, None, unmixing[blind], np.float32)
    by_skewness = replace(stage, contrast=CONTRASTS["skewness"])
    rotation = by_skewness.roughly(subspace, np.eye(blind.sum()), _MAX_ITER)
    found = histograms(subspace, rotation)
    if negentropy(found).sum() > negentropy(shares[blind]).sum():
        unmixing, shares = unmixing.copy(), shares.copy()
        unmixing[blind], shares[blind] = rotation @ unmixing[blind], found
    return unmixing, shares


def _skewed(rows: Rows, unmixing: np.ndarray) -> bool:
    """Whether the moments E[y_k^2 y_l] are beyond chance, by a chi-squared test."""
    (moments,) = average(rows, _third_moments, unmixing.T)
    statistic = rows.n * (moments**2 / (2 + 4 * np.eye(len(moments)))).sum()
    return bool(statistic > moments.size + 5 * np.sqrt(2 * moments.size))


def _third_moments(xp: Backend, z: Array, unmixing: Array) -> list[Array]:
    y = xp.matmul(z, unmixing)
    return [xp.matmul(y * y, y, ta=True)]
