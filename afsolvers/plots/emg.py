"""The firings and the action potentials of motor units."""

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .axes import axes_or_new, some_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_firings(model: Any, ax: "Axes | None" = None, *, firings: Any = None) -> "Axes":
    """Draw a tick for each firing of a fitted `MotorUnits`, one unit a row from the top.

    `firings` may be a result of `predict`, to draw in place of `firings_`.
    """
    check_is_fitted(model, "firings_")
    firings, ax = model.firings_ if firings is None else firings, axes_or_new(ax)
    for k, times in enumerate(firings):
        ax.vlines(np.divide(times, model.sfreq), k - 0.4, k + 0.4, f"C{k % 10}", linewidth=0.7)
    ax.set(xlabel="time (s)", ylabel="motor unit", xmargin=0)
    ax.set(yticks=some_ticks(len(firings)), ylim=(len(firings) - 0.4, -0.6))
    return ax


def plot_action_potentials(
    model: Any, unit: int, ax: "Axes | None" = None, *, grid: Any = None
) -> "Axes":
    """Draw one unit's action potential on each channel of a fitted `MotorUnits`, all to one scale.

    `grid` is (rows, columns), which the channels fill row by row; or a matrix with the channel at
    each place, and -1 where there is none. By default the grid is about square.
    """
    check_is_fitted(model, "action_potentials_")
    count, length, channels = model.action_potentials_.shape
    if not isinstance(unit, Integral) or not -count <= int(unit) < count:
        raise ValueError(f"unit must be an index below {count}, got {unit!r}.")
    shape, places, ax = model.action_potentials_[unit], _places(grid, channels), axes_or_new(ax)
    rows, columns = np.nonzero(places >= 0)
    traces = rows - 0.6 * shape[:, places[rows, columns]] / np.abs(shape).max()
    across = columns + np.linspace(-0.45, 0.45, length)[:, None]
    ax.plot(across, traces, color=f"C{unit % count % 10}", linewidth=0.8)
    ax.set(xticks=some_ticks(places.shape[1]), yticks=some_ticks(len(places)))
    ax.set(xlabel="column", ylabel="row", ylim=(len(places) - 0.3, -0.7))
    ax.set_title(f"unit {unit}: {np.ptp(shape, axis=0).max():.3g} from peak to peak")
    return ax


def _places(grid: Any, channels: int) -> np.ndarray:
    side = int(np.ceil(np.sqrt(channels)))
    places = np.asarray((-(-channels // side), side) if grid is None else grid)
    if places.dtype.kind in "iu":
        if places.shape == (2,) and places.min() > 0 and places.prod() >= channels:
            order = np.arange(places.prod()).reshape(places)
            return np.where(order < channels, order, -1)
        if places.ndim == 2 and places.max() < channels:
            return places
    raise ValueError(
        f"grid must be (rows, columns) with room for {channels} channels, or a matrix of their "
        f"indices, got {grid!r}."
    )
