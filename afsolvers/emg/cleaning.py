"""What is done to a recording before it is decomposed or decoded."""

from dataclasses import dataclass, replace

import numpy as np

from ..samples.local import LocalRows
from ..samples.moments import moments
from ..samples.rows import CACHE_ELEMENTS
from .artefacts import Screen, fit_screen
from .nuisances import Nuisances, find_nuisances

_ROUNDING = 1e-12  # of a channel's mean
_FLAT = 1e-3  # of a channel's deviation: what is left of pure hum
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
    """Keeps the good channels at unit variance, and removes drift, hum and artefacts."""

    scaling: _Scaling
    nuisances: Nuisances
    screen: Screen

    def __call__(self, rows: LocalRows) -> tuple[np.ndarray, np.ndarray]:
        """Samples x channels in float32, and which samples are usable. The others are 0."""
        samples = self.nuisances.removed_from(self.scaling(rows))
        usable = self.screen.usable(self.screen.powers(samples), rows.n)
        samples[~usable] = 0
        return samples, usable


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
        bad = faulty | ((samples.std(0) < _FLAT) & (not nuisances.drift))
        if not bad.any() or trial == _MOST_TRIALS:
            break
        channels = channels[~bad]
    scaling = _Scaling(channels, scaling.mean + shift * scaling.scale, scaling.scale * sizes)
    return Cleaning(scaling, nuisances, replace(screen, whitener=screen.whitener * sizes[:, None]))
