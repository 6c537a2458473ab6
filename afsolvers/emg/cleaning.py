"""What is done to a recording before it is decomposed or decoded."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from ..samples.local import LocalRows
from ..samples.moments import moments
from ..samples.rows import CACHE_ELEMENTS
from .artefacts import FLAT, Screen, fit_screen
from .nuisances import Nuisances, find_nuisances, without_any

_ROUNDING = 1e-12  # of a channel's mean
_MOST_TRIALS = 4


@dataclass(frozen=True)
class _Scaling:
    channels: np.ndarray
    mean: np.ndarray
    scale: np.ndarray

    def __call__(self, rows: LocalRows) -> np.ndarray:
        samples = np.empty((rows.n, len(self.channels)), np.float32)
        height = rows.height(CACHE_ELEMENTS)
        with np.errstate(all="ignore"):
            for i, (block,) in enumerate(rows.blocks(np.float64, height)):
                scaled = (block.take(self.channels, 1) - self.mean) / self.scale
                samples[i * height : (i + 1) * height] = scaled
            if not np.isfinite(np.vdot(samples, samples)):
                rows.require_finite(["X"], "channel")
        return samples


@dataclass(frozen=True)
class Cleaning:
    """Keeps the good channels at unit variance, and removes drift, hum and artefacts: those
    that the fit found, and any that another recording has."""

    scaling: _Scaling
    nuisances: Nuisances
    screen: Screen

    def __call__(self, rows: LocalRows) -> tuple[np.ndarray, np.ndarray]:
        """Samples x channels in float32, and which samples are usable. The others are 0."""
        samples = self.nuisances.removed_from(self.scaling(rows))
        usable = self._silence(samples)  # first, since a burst could pass for an offset
        samples = without_any(samples, usable, self.nuisances.sfreq)
        samples[~usable] = 0
        if failed := self.screen.mend(samples):
            warnings.warn(
                f"Channels {sorted(self.scaling.channels[failed].tolist())} of X have gone flat or "
                "noisy, and were replaced by what the others predict of them.",
                stacklevel=4,
            )
        return samples, usable & self._silence(samples)

    def _silence(self, samples: np.ndarray) -> np.ndarray:
        """Set artefacts to 0, and return a mask of the other samples."""
        usable = self.screen.usable(self.screen.powers(samples), len(samples))
        samples[~usable] = 0
        return usable


def fit_cleaning(rows: LocalRows, sfreq: float) -> Cleaning | None:
    """None if nothing is left. Raises `ValueError` on NaN or infinity."""
    seen = moments(rows, diagonal=True, noun="channel")
    scale, mean = np.sqrt(np.maximum(seen.squares, 0) / rows.n), seen.x_mean
    (channels,) = np.nonzero(scale > _ROUNDING * np.abs(mean))
    for trial in range(1, _MOST_TRIALS + 1):
        if not len(channels):
            return None
        scaling = _Scaling(channels, mean[channels], scale[channels])
        samples = scaling(rows)
        nuisances = find_nuisances(samples, sfreq)
        samples = nuisances.removed_from(samples)
        screen, usable, faulty = fit_screen(samples, sfreq)
        if not usable.any():
            return None
        shift = samples.mean(0, where=usable[:, None])
        sizes = np.maximum(samples.std(0, where=usable[:, None]), 1e-12)
        bad = faulty | ((samples.std(0) < FLAT) & (not nuisances.drift))
        if not bad.any() or trial == _MOST_TRIALS:
            break
        channels = channels[~bad]
    scaling = _Scaling(channels, scaling.mean + shift * scaling.scale, scaling.scale * sizes)
    return Cleaning(scaling, nuisances, replace(screen, whitener=screen.whitener * sizes[:, None]))
