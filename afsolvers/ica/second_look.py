"""Every contrast is blind to some sources, so those get a second look through another one."""

from dataclasses import replace

import numpy as np

from afsolvers_backends import Array, Backend

from ..samples.rows import Rows
from .contrasts import CONTRASTS
from .gaussianity import EVEN, histograms, looks_gaussian, negentropy
from .passes import average, whitened
from .symmetric import Symmetric

_MAX_ITER = 25
_MARGIN = 1.01
_FAINT = 0.1  # a Laplace source has 0.4


def second_look(
    rows: Rows, unmixing: np.ndarray, stage: Symmetric
) -> tuple[np.ndarray, np.ndarray]:
    """The rows, separated further by logcosh or skewness where that helps, and their histograms."""
    shares = histograms(rows, unmixing)

    def retry(chosen: np.ndarray, fun: str) -> None:
        subspace = whitened(rows, None, unmixing[chosen], np.float32)
        other = replace(stage, contrast=CONTRASTS[fun])
        rotation = other.roughly(subspace, np.eye(chosen.sum()), _MAX_ITER)
        found = histograms(subspace, rotation)
        if negentropy(found).sum() > _MARGIN * negentropy(shares[chosen]).sum():
            unmixing[chosen], shares[chosen] = rotation @ unmixing[chosen], found

    unmixing = unmixing.copy()
    if stage.contrast is not CONTRASTS["logcosh"]:
        retry(np.ones(len(unmixing), bool), "logcosh")
    even = np.abs(shares @ EVEN)
    faint = (even < _FAINT) | looks_gaussian(even * np.sqrt(rows.n), len(unmixing))
    if faint.sum() > 1 and _skewed(rows, unmixing[faint]):
        retry(faint, "skewness")
    return unmixing, shares


def _skewed(rows: Rows, unmixing: np.ndarray) -> bool:
    """Whether the moments E[y_k^2 y_l] are beyond chance, by a chi-squared test."""
    (moments,) = average(rows, _third_moments, unmixing.T)
    statistic = rows.n * (moments**2 / (2 + 4 * np.eye(len(moments)))).sum()
    return bool(statistic > moments.size + 5 * np.sqrt(2 * moments.size))


def _third_moments(xp: Backend, z: Array, unmixing: Array) -> list[Array]:
    y = xp.matmul(z, unmixing)
    return [xp.matmul(y * y, y, ta=True)]
