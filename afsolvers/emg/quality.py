"""The test that firings are those of one motor unit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .timing import SLACK, Timing
from .trains import LEAST_FIRINGS, Train, irregularity, repeats

_ENOUGH_FIRINGS = 20  # an average of fewer can fit them, whatever they are
_MOST_SHORT, _MOST_LONG = 0.075, 0.15  # of the intervals
_BEYOND_DOUBT = 0.35  # of the least silhouette's distance from 1; pauses are then the unit's own
_SLOWEST = 0.35  # seconds; no unit is so slow, but a heart is
_LEAST_HERTZ = 35.0  # a large unit's tail has about 25, and a deep unit 50
_UNHURRIED = 0.06  # seconds; faster trains can't show the short intervals that give chance away
# Shares of common firings, and their slack in seconds. The first is the field's limit.
# The second tells what is left of a large action potential, whose timing is vague.
_REPEATS = (0.3, SLACK), (0.55, 3e-3)
_LENIENCE = 2.0  # a unit is worth peeling off within this many times the limits
_OBSTACLE = 0.85  # a silhouette that noise has only with few firings
UNMISTAKABLE = 0.95
"""A silhouette that merged units seldom have."""


@dataclass
class Unit:
    """What has been subtracted from a residual."""

    train: Train
    average: np.ndarray
    """The action potential and its noise, as `Residual.average` has them."""
    silhouette: float


@dataclass(frozen=True)
class Quality:
    """Pulses must stand out, and come at intervals that a motor neuron could keep."""

    least_silhouette: float
    timing: Timing
    stalled: bool = False
    """Whether the search has stopped finding units."""

    def passes(self, unit: Unit, lenience: float = 1.0) -> bool:
        times = unit.train.times
        if lenience * len(times) < _ENOUGH_FIRINGS:
            return False
        short, long, usual = irregularity(times, self.timing)
        blur, most_blur = 1 - unit.silhouette, lenience * (1 - self.least_silhouette)
        may_pause = blur <= _BEYOND_DOUBT * most_blur and usual > _UNHURRIED
        complete = long <= lenience * _MOST_LONG or may_pause
        single = short <= lenience * _MOST_SHORT
        brisk = usual <= _SLOWEST and lenience * self._hertz(unit.average[0]) >= _LEAST_HERTZ
        return bool(blur <= most_blur and single and complete and brisk)

    def _hertz(self, shape: np.ndarray) -> float:
        """The frequency of a sine that changes as much in 2 ms."""
        lag = self.timing.samples(2e-3)
        correlation = np.vdot(shape[lag:], shape[:-lag]) / np.vdot(shape, shape)
        return np.arccos(correlation) * self.timing.sfreq / (2 * np.pi * lag)

    def removable(self, unit: Unit) -> bool:
        """Whether it nearly passes, or is so clear that it would draw every search to itself, as
        a recurring artefact or a pair of like units does."""
        count = len(unit.train.times)
        clear = unit.silhouette > UNMISTAKABLE and count >= LEAST_FIRINGS
        clear |= self.stalled and unit.silhouette > _OBSTACLE and count >= 4 * _ENOUGH_FIRINGS
        return clear or self.passes(unit, _LENIENCE)

    def distinct(self, units: list[Unit], test: Callable[[Unit], bool]) -> list[int]:
        """The units that pass a test and repeat no clearer one."""
        kept: list[int] = []
        for k in np.argsort([-unit.silhouette for unit in units]).tolist():
            if test(units[k]) and self.is_new(units[k], [units[j] for j in kept]):
                kept.append(k)
        return kept

    def is_new(self, unit: Unit, others: list[Unit]) -> bool:
        """Whether it is none of the others again, at any delay."""
        known = [other.train.times for other in others]
        return not any(repeats(unit.train.times, known, self.timing, *test) for test in _REPEATS)
