"""Principal directions of a covariance matrix, with a rank that doesn't depend on the units."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..runtime.threads import interruptible

# Recordings are usually stored or referenced in float32 at some point, whatever they are now.
_ROUNDING = (4 * float(np.finfo(np.float32).eps)) ** 2


@dataclass(frozen=True)
class Principal:
    """The directions in which data vary, by decreasing variance."""

    axes: np.ndarray
    """Orthonormal rows, directions x channels."""
    deviations: np.ndarray
    whitener: np.ndarray
    """From centred channels to uncorrelated coordinates of unit variance, directions x channels."""
    colourer: np.ndarray
    """The way back, channels x directions."""

    def first(self, count: int) -> "Principal":
        parts = self.axes, self.deviations, self.whitener, self.colourer.T
        axes, deviations, whitener, colourer = (part[:count] for part in parts)
        return Principal(axes, deviations, whitener, colourer.T)


def principal_directions(n: float, mean: np.ndarray, scatter: np.ndarray, dtype: Any) -> Principal:
    """All directions above the rounding noise of `n` samples held in `dtype`.

    `scatter` is their sum of centred products. Raises `ValueError` if there is no such direction.
    """
    if not n:
        raise ValueError("Every sample_weight is zero.")
    if n == 1 and not scatter.any():
        raise ValueError("X has 1 sample, and so no variance.")
    return interruptible(partial(_decompose, scatter / n, mean, dtype), 30.0 * len(mean) ** 3)


def _decompose(covariance: np.ndarray, mean: np.ndarray, dtype: Any) -> Principal:
    # The rank comes from the correlation matrix, where teslas count for as much as volts.
    scale = np.sqrt(np.maximum(covariance.diagonal(), 0))
    resolution = np.finfo(dtype).eps * np.abs(mean)
    live = scale > resolution
    if not live.any():
        raise ValueError("X has no variance: every channel is constant.")
    scale, inverse = scale * live, live / np.where(live, scale, 1)
    values, vectors = np.linalg.eigh(inverse[:, None] * covariance * inverse)
    noise = (resolution * inverse) ** 2 @ vectors**2 + _ROUNDING
    real = values > noise + len(mean) * np.finfo(float).eps * values[-1]
    roots, vectors = np.sqrt(values[real]), vectors[:, real]
    # covariance = factor factor'. Its SVD only rotates coordinates that are already white, so they
    # stay white however widely the channels' scales differ.
    factor = scale[:, None] * vectors * roots
    axes, deviations, rotation = np.linalg.svd(factor, full_matrices=False)
    signs = peak_signs(axes)
    rotation *= signs[:, None]
    whitener = rotation @ (vectors / roots).T * inverse
    return Principal((axes * signs).T, deviations, whitener, factor @ rotation.T)


def peak_signs(matrix: np.ndarray) -> np.ndarray:
    """For each column, the sign of its entry of largest magnitude."""
    return np.where(matrix.max(0) >= -matrix.min(0), 1.0, -1.0)


def count_above_noise(deviations: np.ndarray, n_samples: float) -> int:
    """How many directions rise above a flat floor of noise; all of them if there is no floor.

    This is the minimum description length rule of Wax and Kailath (1985).
    """
    variances = (deviations[::-1] / deviations[0]) ** 2
    total = len(variances)
    in_floor = np.arange(1, total + 1)
    kept = total - in_floor
    unevenness = in_floor * np.log(variances.cumsum() / in_floor) - np.log(variances).cumsum()
    length = n_samples * unevenness + kept * (2 * total - kept + 1) / 2 * np.log(n_samples)
    best = int(kept[length.argmin()])
    return best if 0 < best < total - 1 else total  # a floor of one direction is no floor
