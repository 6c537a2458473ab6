"""Channels in different units, told apart by their sizes alone."""

from collections.abc import Callable

import numpy as np

# Channels in one unit seldom leave such a gap among their sizes; millivolts beside volts do.
_GAP = 200.0
_SLACK = 3.0  # a channel this much louder than any in a group may still belong to it


def evening_weights(sizes: np.ndarray, linked: Callable[[], np.ndarray]) -> np.ndarray | None:
    """Weights that give each unit's channels a mean power of 1, or None if there is one unit.

    `linked()` marks the channels that share a signal with others. The rest start no unit, so that
    the noise of a dead channel is not amplified.
    """
    if sizes.max() < _GAP * sizes[sizes > 0].min():
        return None
    ascending = np.sort(sizes[linked()])
    groups = np.split(ascending, np.flatnonzero(ascending[1:] > _GAP * ascending[:-1]) + 1)
    if len(groups) == 1:
        return None
    unit = np.searchsorted([_SLACK * group[-1] for group in groups[:-1]], sizes)
    return np.array([np.mean(group**2) ** -0.5 for group in groups])[unit]
