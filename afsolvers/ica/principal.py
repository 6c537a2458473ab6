"""Principal directions of a covariance, with a rank that doesn't depend on the units."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..runtime.threads import interruptible
from .covariance import Covariance
from .units import evening_weights

# Recordings are usually stored or referenced in float32 at some point, whatever they are now.
_FLOAT32 = (4 * float(np.finfo(np.float32).eps)) ** 2
# A direction that holds only rounding has that variance, to within these factors. With less, the
# values are exact ones that happen to lie on a grid; with more, there is a source in it.
_GHOST = 0.25, 2.0
_WELL_CONDITIONED = 1e-6  # of a Gram matrix, whose eigenvectors then give axes good to 1e-10
_LINKED = 0.05  # the squared correlations of a channel with all others, beyond chance


@dataclass(frozen=True)
class Principal:
    """Some directions in which data vary, by decreasing variance."""

    axes: np.ndarray
    """Orthonormal rows, directions x channels."""
    deviations: np.ndarray
    whitener: np.ndarray
    """From centred channels to uncorrelated coordinates of unit variance, directions x channels."""
    colourer: np.ndarray
    """The way back, channels x directions."""


@dataclass(frozen=True)
class Spectrum:
    """All directions above the rounding noise, as eigenvectors of the correlation matrix.

    They stay combinations of the rows of `root` until some are asked for, as wide data need.
    """

    values: np.ndarray
    basis: np.ndarray
    """`basis @ root` is each direction's pattern, scaled by the root of its eigenvalue."""
    root: np.ndarray
    scale: np.ndarray
    """The channels' deviations, which are 0 for flat ones."""
    chance: float
    """What the squared correlations of a channel with all others add up to in noise."""

    @property
    def rank(self) -> int:
        return len(self.values)

    @property
    def deviations(self) -> np.ndarray:
        """Along the principal directions, with units evened out: what makes a direction lead."""
        return self._leading[0]

    def first(self, count: int) -> Principal:
        """The leading directions."""
        return interruptible(partial(self._first, count), 8.0 * self.rank * self.root.size)

    def _first(self, count: int) -> Principal:
        chosen = np.eye(count) if count == self.rank else self._leading[1][:count]
        patterns = chosen @ self.basis @ self.root
        patterns *= self.scale
        # This only rotates coordinates that are already white, so they stay white however widely
        # the channels' scales differ.
        deviations, rotation, axes = _singular(patterns @ patterns.T, lambda: patterns)
        patterns = rotation @ patterns
        signs = peak_signs((patterns if axes is None else axes).T)[:, None]
        patterns *= signs
        axes = patterns / deviations[:, None] if axes is None else axes * signs
        whitener = (signs * rotation @ chosen / self.values) @ self.basis @ self.root
        whitener /= np.where(self.scale > 0, self.scale, np.inf)
        return Principal(axes, deviations, whitener, patterns.T)

    @cached_property
    def _leading(self) -> tuple[np.ndarray, np.ndarray]:
        def linked() -> np.ndarray:
            loadings = self.basis @ self.root
            return self.values @ np.square(loadings, loadings) > 1 + _LINKED + 1.5 * self.chance

        def decompose() -> tuple[np.ndarray, np.ndarray]:
            weights = evening_weights(self.scale, linked)
            even = self.root * (self.scale if weights is None else self.scale * weights)
            gram = self.basis @ (even @ even.T) @ self.basis.T
            return _singular(gram, lambda: self.basis @ even)[:2]

        return interruptible(decompose, 8.0 * self.rank * self.root.size)


def _singular(gram: np.ndarray, matrix: Callable[[], np.ndarray]) -> tuple[Any, Any, Any]:
    """The singular values of a matrix, its left vectors as rows, and perhaps its right ones."""
    values, vectors = np.linalg.eigh(gram)
    if values[0] > _WELL_CONDITIONED * values[-1]:
        return np.sqrt(values[::-1]), vectors.T[::-1].copy(), None
    right, singular, left = np.linalg.svd(matrix().T, full_matrices=False)
    return singular, left, right.T


def spectrum(seen: Covariance, rounding: np.ndarray, dtype: Any) -> Spectrum:
    """That of samples held in `dtype`, and before that rounded with the variance `rounding`.

    Raises `ValueError` if no direction is left.
    """
    if not seen.weight:
        raise ValueError("Every sample_weight is zero.")
    if seen.weight == 1 and not seen.matrix.any():
        raise ValueError("X has 1 sample, and so no variance.")
    flops = 10.0 * len(seen.matrix) * seen.matrix.size
    return interruptible(partial(_decompose, seen, rounding, dtype), flops)


def _decompose(seen: Covariance, rounding: np.ndarray, dtype: Any) -> Spectrum:
    # The rank comes from the correlation matrix, where teslas count for as much as volts.
    (m, p), scale = seen.matrix.shape, seen.deviations
    resolution = np.finfo(dtype).eps * np.abs(seen.mean)
    live = scale > resolution
    if not live.any():
        raise ValueError("X has no variance: every channel is constant.")
    scale, inverse = scale * live, live / np.where(live, scale, 1)
    errors = np.array([(resolution * inverse) ** 2 + _FLOAT32, rounding * inverse**2])
    if seen.wide:
        root = seen.matrix * (inverse / np.sqrt(seen.weight))
        values, vectors = np.linalg.eigh(root @ root.T)
        # All channels' noise gathers in m directions, and scatters as Marchenko and Pastur found.
        most = errors.mean(1) * (1 + np.sqrt(p / m)) ** 2 + errors.max(1)
        (floor, ceiling), usual = most, np.full(m, errors[1].sum() / m)
    else:
        values, vectors = np.linalg.eigh(inverse[:, None] * seen.matrix * (inverse / seen.weight))
        floor, ceiling = errors @ vectors**2
        usual = ceiling
    real = values > floor + p * np.finfo(float).eps * values[-1]
    ghosts = real & (values < _GHOST[1] * ceiling) & (values < values[-1])
    if values[ghosts].sum() > _GHOST[0] * usual[ghosts].sum():
        real &= ~ghosts
    values, basis = values[real], vectors.T[real]
    if not seen.wide:
        root, basis = np.sqrt(values)[:, None] * basis, np.eye(len(values))
    return Spectrum(values, basis, root, scale, p / max(seen.weight, m))


def peak_signs(matrix: np.ndarray) -> np.ndarray:
    """For each column, the sign of its entry of largest magnitude."""
    return np.where(matrix.max(0) >= -matrix.min(0), 1.0, -1.0)


def count_explaining(deviations: np.ndarray, share: float) -> int:
    """The fewest leading directions that hold more than a share of the variance."""
    held = np.cumsum((deviations / deviations[0]) ** 2)
    return min(int((held <= share * held[-1]).sum()) + 1, len(held))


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
