"""The one place that imports matplotlib, and only on demand."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TICKS = 32


def axes_or_new(ax: "Axes | None") -> "Axes":
    """`ax`, or those of a new figure."""
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("Plots need matplotlib. Install the extra 'plot'.") from error
    return plt.subplots(layout="constrained")[1]


def some_ticks(count: int) -> range:
    """Evenly spaced integers below `count`, few enough to be labelled."""
    return range(0, count, max(-(-count // _MOST_TICKS), 1))
