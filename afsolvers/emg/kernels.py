"""Compiled loops over firings, which are too few and scattered for matrix products."""

import numpy as np

from afsolvers_backends import jit


@jit(fastmath=True)
def alternate_sums(
    samples: np.ndarray, times: np.ndarray, lags: np.ndarray, out: np.ndarray
) -> None:
    """Add the rows at some lags from the even times to `out[0]`, and from the odd to `out[1]`."""
    for i in range(len(times)):
        for j in range(len(lags)):
            row, total = samples[times[i] + lags[j]], out[i % 2, j]
            for channel in range(len(row)):
                total[channel] += row[channel]


@jit(fastmath=True)
def add_copies(
    values: np.ndarray,
    starts: np.ndarray,
    weights: np.ndarray,
    shape: np.ndarray,
    slope: np.ndarray,
) -> None:
    """From each start, add a weighted sum of two vectors to a longer one."""
    for i in range(len(starts)):
        part, size, shift = values[starts[i] :], weights[i, 0], weights[i, 1]
        for j in range(len(shape)):
            part[j] += size * shape[j] - shift * slope[j]


@jit()
def find_peaks(pulses: np.ndarray, gap: int, out: np.ndarray) -> int:
    """List the positive values that are the highest within `gap` on both sides, and count them."""
    count = t = 0
    while t < len(pulses):
        height, later, end = pulses[t], t + 1, min(t + gap + 1, len(pulses))
        while later < end and pulses[later] <= height:
            later += 1
        if later == end and height > 0:
            earlier = max(t - gap, 0)
            while pulses[earlier] < height:
                earlier += 1
            if earlier == t:
                out[count] = t
                count += 1
        t = later
    return count


@jit()
def count_common(
    own: np.ndarray, others: np.ndarray, slack: int, counts: np.ndarray, out: np.ndarray
) -> None:
    """For each train in `others`, the most firings that coincide with `own` to within `slack`.

    `others` holds ascending trains, each ended by a -1. `counts` is zero, and has an entry for each
    delay that is tried.
    """
    reach, train, first = len(counts) // 2, 0, 0
    for t in others:
        if t < 0:
            common = 0
            for delay in range(len(counts)):
                common += counts[delay]
                if delay > 2 * slack:
                    common -= counts[delay - 2 * slack - 1]
                out[train] = max(out[train], common)
            for delay in range(len(counts)):
                counts[delay] = 0
            train, first = train + 1, 0
            continue
        while first < len(own) and own[first] < t - reach:
            first += 1
        near = first
        while near < len(own) and own[near] <= t + reach:
            counts[own[near] - t + reach] += 1
            near += 1
