"""Rows that may be no mixture of the sources, as the components' histograms give them away."""

import numpy as np

from ..samples.rows import Rows
from .gaussianity import BINS, GRID, SQUARES, quantile_bins
from .interference import BLEND
from .passes import on_host
from .reach import rows_by_reach
from .separation import Separation

FEW = 0.1
"""The largest share of the rows that counts as a few."""
_FAR = 2.0  # times the range of the central four fifths: 5 deviations of a Gaussian
_RULING = 0.25  # of a component's variance; the tails of a Student t with 5 degrees have 0.1
_GAP = 2.5  # the ratio of one size to the next
_ALIKE = 5.0  # the ratio of the median size to the least; a smooth bump has far more
_MOST_OF = 0.9  # of the far rows' power, which the loudest of them hold
_EPISODES = 4
_PAUSE = 0.005  # the share of the recording that ends an episode
_GLITCHES = 0.01  # of the rows; one heavy-tailed source has about as many far ones
_PADDING = 0.003, 0.5  # the least and the most of the rows; the least gives 6 in the sample
_SAMPLE = 2048


def ruling_rows(white: Rows, result: Separation) -> np.ndarray:
    """A few rows that make up much of some component, and don't look like a source's peaks.

    Blinks and heartbeats recur, last a while and pass through all sizes. Wild rows come in a few
    episodes, or singly, or leave a gap between their sizes and all others, or make blends of most
    components at once.
    """
    shares = result.shares
    first, last = quantile_bins(shares, 0.1)
    low, high = GRID[np.maximum(first - 1, 0)], GRID[np.minimum(last + 1, BINS - 1)]
    centre, reach = (low + high) / 2, _FAR * (high - low)
    near = (shares * (np.abs(GRID - centre[:, None]) < reach[:, None])) @ SQUARES
    ruled = near < 1 - _RULING
    if not ruled.any():
        return np.empty(0, int)
    far, sizes = rows_by_reach(white, result.tuned.unmixing[ruled], centre[ruled], reach[ruled])
    if not len(far):
        return far
    order = np.argsort(-sizes)
    power = np.cumsum(sizes[order] ** 2)
    loudest = np.sort(far[order[: np.searchsorted(power, _MOST_OF * power[-1]) + 1]])
    # Where the sources did come apart, heavy tails explain the loudest of many far rows.
    blended = result.isr.sum(1) > BLEND
    single = _single(loudest if blended.any() else far, white.n)
    everywhere = far[(sizes > _GAP) & ((ruled & blended).sum() > max(len(ruled) / 2, 1))]
    kinds = _past_a_gap(far, sizes), _in_few_episodes(loudest, white.n), single, everywhere
    return next((rows for rows in kinds if 0 < len(rows) <= FEW * white.n), far[:0])


def padding_rows(rows: Rows, result: Separation) -> np.ndarray:
    """Copies of one row among rows that otherwise differ. They give every component a spike, in
    more of the same samples than independent sources would share."""
    shares, none = result.shares, np.empty(0, int)
    spikes = (shares[:, 2:-2] - np.maximum(shares[:, :-4], shares[:, 4:])).max(1)
    if spikes.min() < _PADDING[0] + 5 * np.sqrt(_PADDING[0] / rows.n):
        return none
    (sample,) = on_host(rows.sample(_SAMPLE))
    keys = np.ascontiguousarray(sample).view(f"V{sample[0].nbytes}")
    _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
    share, repeated = counts.max() / len(keys), len(keys) - len(counts) - counts.max()
    by_chance = 1.5 * shares.max(1).prod() if len(shares) > 1 else 0
    if repeated > FEW * len(keys) or not max(by_chance, _PADDING[0]) < share < _PADDING[1]:
        return none
    row = sample[firsts[counts.argmax()]].astype(float)
    return rows_by_reach(rows, None, row, np.spacing(np.abs(row)) + 1e-100, within=True)[0]


def _past_a_gap(far: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    ascending = np.sort(sizes)
    middle = ascending[(np.arange(len(far)) + len(far)) // 2]  # of each size and all above
    past = (ascending > _GAP * np.append(1, ascending[:-1])) & (middle < _ALIKE * ascending)
    return far[sizes >= ascending[past].min(initial=np.inf)]


def _in_few_episodes(far: np.ndarray, n: int) -> np.ndarray:
    episodes = np.split(far, np.flatnonzero(np.diff(far) > _PAUSE * n)[:_EPISODES] + 1)
    if len(episodes) > _EPISODES:
        return far[:0]
    return np.hstack([np.arange(rows[0], rows[-1] + 1) for rows in episodes])


def _single(far: np.ndarray, n: int) -> np.ndarray:
    apart = len(far) <= _GLITCHES * n and (np.diff(far) == 1).sum() <= FEW * len(far)
    return far if apart else far[:0]
