"""What a few rows show about each channel: how finely it was stored, and where its bulk lies."""

from dataclasses import dataclass, replace

import numpy as np

from afsolvers_backends import jit

from ..samples.rows import Rows
from .passes import on_host

_ROWS = 256  # two of as many 16-bit values lie within a few steps of each other
_PROBES = 256  # channels; of very many, the others are examined only if these show a grid
_LEAST_LEVELS = 12  # with fewer, values are states or counts rather than a rounded signal
_FINEST = 1e-6  # of the spread; finer rounding is below float32's, which always counts
_MOST_STEPS = 512  # in the smallest gap between two values
_OFF_GRID = 0.1  # of a step; scaled integers may have passed through float32 or text


@dataclass(frozen=True)
class Storage:
    """For each channel."""

    rounding: np.ndarray
    """The variance of the error of rounding to the grid on which its values lie, if any."""
    centre: np.ndarray
    spread: np.ndarray
    """The median and the interquartile range; 0 if the channel wasn't examined."""
    count: int
    """The rows that these stand for."""
    waiting: np.ndarray | None = None
    """Channels x values, sorted: those of a stream that are yet too few to go by."""


def storage(rows: Rows, before: Storage | None = None, *, stream: bool = False) -> Storage:
    """That of rows which hold (X,) or (X, None, weights), together with any rows `before`.

    In a `stream`, more may follow.
    """
    if before and before.count and before.spread.any() and not before.rounding.any():
        return before  # values that are off every grid stay so, whatever follows
    x, *weights = on_host(rows.subset(slice(0, None, max(rows.n // _ROWS, 1))))
    values = (x[weights[0][:, 0] > 0] if weights else x).T
    if before and before.waiting is not None:
        values = np.hstack([before.waiting, values])
    size = values.shape[1]
    if not size:
        unknown = np.zeros(len(values))
        return before or Storage(unknown, unknown, unknown, 0)
    waiting = np.sort(values) if stream and size < _ROWS else None
    if before and before.count and waiting is not None:
        return replace(before, waiting=waiting)
    found, probed = np.zeros((3, len(values))), slice(0, None, max(len(values) // _PROBES, 1))
    found[:, probed] = _measured(values[probed])
    if probed.step > 1 and found[0].any():
        found = _measured(values)
    count, earlier = max(rows.n, size) * (waiting is None), before.count if before else 0
    if before and earlier:
        found[0] += (before.rounding - found[0]) * earlier / (earlier + count)
    return Storage(found[0], found[1], found[2], earlier + count, waiting)


def _measured(values: np.ndarray) -> np.ndarray:
    """The rounding, centre and spread of each row of values."""
    values, size = np.array(values, np.float64, order="C"), values.shape[1]
    values.sort()
    gaps = values[:, 1:] - values[:, :-1]
    gaps.sort()
    spread = values[:, 3 * size // 4] - values[:, size // 4]
    return np.array([_rounding(values, gaps, _FINEST * spread), values[:, size // 2], spread])


@jit()
def _rounding(values: np.ndarray, gaps: np.ndarray, finest: np.ndarray) -> np.ndarray:
    """From each row of sorted values, and of the sorted gaps between them."""
    variances = np.zeros(len(values))
    for j in range(len(values)):
        own, size = values[j], values.shape[1]
        repeats = run = most = 0
        for i in range(1, size):
            run = run + 1 if own[i] - own[i - 1] <= finest[j] else 0
            repeats, most = repeats + (run > 0), max(most, run)
        if size - repeats >= _LEAST_LEVELS:
            step = _even_step(gaps[j, repeats:], finest[j])
            square = max(step * step, _floating(own, 2.0, 20), _floating(own, 10.0, 6))
            variances[j] = square / 12 * (1 - most / size)  # a channel at rest has no error
    return variances


@jit()
def _even_step(gaps: np.ndarray, finest: float) -> float:
    """The largest step of which all the ascending gaps are multiples, as with scaled integers."""
    for steps in range(1, _MOST_STEPS):
        length, count = gaps[0], float(steps)
        if length < finest * count:
            break
        for gap in gaps:
            multiple = gap * count / length
            if abs(multiple - np.rint(multiple)) > _OFF_GRID:
                break
            length, count = length + gap, count + np.rint(multiple)  # refines the step
        else:
            return length / count
    return 0.0


@jit()
def _floating(values: np.ndarray, base: float, most_digits: int) -> float:
    """The mean squared step of values with only so many significant digits, as in float16."""
    top, levels, total = 1.0, base, 0.0
    for value in values:
        size = abs(value)
        if not 1e-150 < size < 1e150:
            continue
        while size >= top:
            top *= base
        while size * base < top:
            top /= base
        # Rounding to more digits must leave no trace at the finest level either.
        while abs(size / top * levels - np.rint(size / top * levels)) > (
            _OFF_GRID * levels / base**most_digits
        ):
            levels *= base
            if levels > 1.5 * base**most_digits:
                return 0.0
        total += top * top
    return total / levels**2 / len(values)
