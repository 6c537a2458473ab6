"""From a pulse train to firings."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .kernels import add_copies, count_common, find_peaks
from .timing import SLACK, Timing

LEAST_FIRINGS = 10
_OUTLIERS = 5  # peaks that count for no more than the next, lest they form a class of their own
_CLEAR = 0.9  # a silhouette
_CROWDED = 0.8  # the share of firings among the peaks
_SIZE_TRUST = 0.5  # the other half of a pulse's excess height is taken for noise
_AMPLE = 0.075  # seconds that are never a short interval: near its threshold a unit is erratic
_BY_CHANCE = 2  # more firings coincide at the best of all delays
_END = np.array([-1], np.int64)


@dataclass(frozen=True)
class Train:
    """Firings, each with its own size and its own time between two samples."""

    times: np.ndarray
    weights: np.ndarray
    """Firings x 2: those of a shape, and of the shape's change with a delay of one sample."""

    @classmethod
    def plain(cls, times: np.ndarray) -> "Train":
        return cls(times, np.tile(np.array([1, 0], np.float32), (len(times), 1)))

    @classmethod
    def at(cls, pulses: np.ndarray, peaks: np.ndarray, offset: int) -> "Train":
        """From a parabola through each peak."""
        before, top, after = pulses[peaks - 1], pulses[peaks], pulses[peaks + 1]
        shifts = (after - before) / (2 * (2 * top - before - after))
        excess = (top + (after - before) * shifts / 4) - 1
        sizes = 1 + _SIZE_TRUST * excess.clip(-0.5, 0.5)
        return cls(peaks - offset, np.column_stack([sizes, sizes * shifts]).astype(np.float32))

    def add(self, signal: np.ndarray, shape: np.ndarray, first: int) -> None:
        """Add `shape` to `signal` at each firing, from `first` samples after it."""
        slope, width = np.zeros_like(shape), shape[0].size
        slope[2:-2] = (8 * (shape[3:-1] - shape[1:-3]) - shape[4:] + shape[:-4]) / 12
        starts = (self.times + first) * width
        add_copies(signal.reshape(-1), starts, self.weights, shape.ravel(), slope.ravel())


class Detection(NamedTuple):
    """The peaks of a pulse train, and which of them are firings."""

    peaks: np.ndarray
    heights: np.ndarray
    threshold: float
    silhouette: float

    @property
    def firings(self) -> np.ndarray:
        return self.peaks[self.heights > self.threshold]


def detect(pulses: np.ndarray, own: np.ndarray, echo: float, timing: Timing) -> Detection:
    """Each peak counts as if it had played no part in making the filter.

    A filter that is an average over the times `own` finds their noise again, as an `echo`.
    """

    def apart(gap: int) -> Detection:
        peaks = peaks_of(pulses, gap)
        near = own.searchsorted(peaks - timing.slack) < own.searchsorted(peaks + timing.slack + 1)
        heights = np.maximum(pulses[peaks] - echo * near, 0)
        return Detection(peaks, heights, *_split(heights))

    found = apart(timing.gap)
    if found.silhouette < _CLEAR:  # a fast unit leaves no room for other peaks to compare with
        dense = apart(timing.gap // 2)
        if dense.silhouette > _CLEAR and len(dense.firings) > _CROWDED * len(found.peaks):
            return found._replace(threshold=dense.threshold, silhouette=dense.silhouette)
    return found


def peaks_of(pulses: np.ndarray, gap: int) -> np.ndarray:
    """The times at which a unit may have fired."""
    room = np.empty(len(pulses) // gap + 1, np.int64)
    return room[: find_peaks(pulses, gap, room)]


def _split(heights: np.ndarray) -> tuple[float, float]:
    """The threshold between firings and other peaks, by 2-means, and their silhouette.

    As in Negro and others (2016), that is 1 less the ratio of the firings' squared distances from
    their own mean and from the others' mean, among squared heights.
    """
    if len(heights) < 2 * LEAST_FIRINGS:
        return np.inf, 0.0
    descending = -np.sort(-heights.astype(float))
    descending[:_OUTLIERS] = descending[_OUTLIERS]
    sums, counts = descending.cumsum(), np.arange(1, len(heights))
    between = (sums[:-1] - counts * sums[-1] / len(heights)) ** 2 / (counts * counts[::-1])
    count = between.argmax() + 1
    firings, others = descending[:count] ** 2, descending[count:] ** 2
    apart = (firings.mean() - others.mean()) ** 2
    threshold = (descending[:count].mean() + descending[count:].mean()) / 2
    return threshold, apart / (apart + firings.var() + 1e-300)


def irregularity(times: np.ndarray, timing: Timing) -> tuple[float, float, float]:
    """The shares of the intervals under 0.5 and over 1.5 times their median; and that, in seconds.

    Merged units have a quarter of short ones, as chance has. Missed firings leave long ones.
    """
    intervals = np.sort(np.diff(times)) / timing.sfreq
    usual = intervals[len(intervals) // 2]
    below, within = intervals.searchsorted([min(0.5 * usual, _AMPLE), 1.5 * usual]) / len(intervals)
    return below, 1 - within, usual


def common(
    times: np.ndarray, others: list[np.ndarray], timing: Timing, slack: float = SLACK
) -> np.ndarray:
    """How many firings a train shares with each other one, at the delay at which that is most."""
    joined = np.concatenate([part for other in others for part in (other, _END)])
    counts, shared = np.zeros(4 * timing.half + 1, np.int64), np.zeros(len(others), np.int64)
    count_common(times, joined, timing.samples(slack), counts, shared)
    return shared


def repeats(
    times: np.ndarray, others: list[np.ndarray], timing: Timing, share: float, slack: float = SLACK
) -> bool:
    """Whether a train and one of the `others` have that share of the shorter one in common."""
    limits = share * np.minimum(len(times), [len(other) for other in others]) + _BY_CHANCE
    return bool(others) and bool((common(times, others, timing, slack) > limits).any())
