"""Stacked sources, and the matrix of predicted interference."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..samples.checks import check_number
from ..samples.inputs import as_matrix, to_host
from .axes import axes_or_new, some_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NUMBERED = 10  # components whose cells still have room for a number


def plot_sources(
    sources: Any, ax: "Axes | None" = None, *, sfreq: float | None = None, labels: Any = None
) -> "Axes":
    """Draw the columns of `sources`, samples x components, one above another from the top.

    Each is scaled to fill its lane. With `sfreq`, in hertz, the horizontal axis is in seconds.
    """
    traces = np.array(to_host(as_matrix(sources, "sources", vector=True)), float)
    n, count = traces.shape
    if sfreq is not None:
        check_number("sfreq", sfreq, lambda value: value > 0, "positive")
    if labels is not None and len(labels) != count:
        raise ValueError(f"labels has {len(labels)} names for {count} sources.")
    ax = axes_or_new(ax)
    low, high = np.nanmin(traces, 0), np.nanmax(traces, 0)
    lanes = np.arange(count) - 0.9 * (traces - (low + high) / 2) / np.where(
        high > low, high - low, 1
    )
    ax.plot(np.arange(n) / (sfreq or 1), lanes, color="C0", linewidth=0.6)
    ticks = some_ticks(count)
    ax.set_yticks(ticks, [str(k if labels is None else list(labels)[k]) for k in ticks])
    ax.set(xlabel="time (s)" if sfreq else "sample", ylim=(count - 0.4, -0.6), xmargin=0)
    return ax


def plot_isr(model: Any, ax: "Axes | None" = None) -> "Axes":
    """Draw a fitted `EFICA`'s `isr_` in dB. Bright cells mark poor separation."""
    check_is_fitted(model, "isr_")
    decibels = 10 * np.ma.log10(model.isr_.astype(float))
    count, ax = len(decibels), axes_or_new(ax)
    lowest = min(decibels.filled(0).min(), -40)
    image = ax.imshow(decibels, vmin=lowest, vmax=0)
    ax.figure.colorbar(image, ax=ax, label="predicted ISR (dB)")
    if count <= _MOST_NUMBERED:
        for (row, column), value in np.ma.ndenumerate(decibels):
            colour = "black" if value > 0.4 * lowest else "white"
            ax.text(column, row, f"{value:.0f}", ha="center", va="center", color=colour)
    ax.set(
        xticks=some_ticks(count),
        yticks=some_ticks(count),
        xlabel="leaking source",
        ylabel="estimate",
    )
    return ax
