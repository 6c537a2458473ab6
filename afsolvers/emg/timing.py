"""The durations that the decomposition works with, in samples."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_HALF = 0.03  # seconds; a band-passed action potential has died away this far from its peak
_FADING = 0.5  # of its length
_LONGEST_FILTER = 0.02  # seconds
_GAP = 0.02  # seconds; no unit keeps up 50 firings a second
SLACK = 5e-4
"""Seconds within which the field counts two firings as one."""
_LONGEST_STEP = 1e-3  # seconds; longer ones would alias the band of surface EMG
_DIMENSIONS = 1024  # about what Negro and others (2016) recommend
_LEAST_DELAYS = 6
_SAMPLES_EACH = 8  # for each dimension of the covariance


@dataclass(frozen=True)
class Timing:
    """A firing's time is that of its action potential's peak."""

    sfreq: float
    delays: np.ndarray
    """The samples that a filter reads, from the first."""

    @cached_property
    def half(self) -> int:
        """An action potential lasts this long on either side of its firing."""
        return max(self.samples(_HALF), self.reach)

    @cached_property
    def taper(self) -> np.ndarray:
        """Fades an action potential out. Subtracting one that ends abruptly would leave clicks."""
        inside = (1 - np.abs(np.linspace(-1, 1, 2 * self.half + 1, dtype=np.float32))) / _FADING
        return np.sin(np.pi / 2 * np.minimum(inside, 1))[:, None] ** 2

    @cached_property
    def reach(self) -> int:
        return int(self.delays[-1])

    @cached_property
    def margin(self) -> int:
        """The zeros before and after a signal, within which every window stays."""
        return 4 * self.half

    @cached_property
    def gap(self) -> int:
        """The shortest interval between a unit's firings."""
        return self.samples(_GAP)

    @cached_property
    def slack(self) -> int:
        return self.samples(SLACK)

    def samples(self, seconds: float) -> int:
        """At least 1."""
        return max(round(seconds * self.sfreq), 1)


def choose_timing(samples: np.ndarray, sfreq: float, n_delays: int | None) -> Timing:
    """Delays about a radian of the typical frequency apart: closer ones repeat each other."""
    (n, p), early, late = samples.shape, samples[:-1], samples[1:]
    correlations = np.einsum("ij,ij->j", early, late) / np.einsum("ij,ij->j", samples, samples)
    radians = np.arccos(np.clip(np.median(correlations), -1, 1 - 1e-6))
    step = max(round(min(1 / radians, _LONGEST_STEP * sfreq)), 1)
    if n_delays is None:
        most = min(round(_LONGEST_FILTER * sfreq) // step + 1, max(n // (_SAMPLES_EACH * p), 1))
        n_delays = min(max(_DIMENSIONS // p, _LEAST_DELAYS), most)
    return Timing(sfreq, step * np.arange(n_delays))
