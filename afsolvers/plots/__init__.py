"""Plots. Each takes and returns a matplotlib `Axes`, and needs the extra "plot"."""

from .elastic_net import plot_cv, plot_path
from .emg import plot_action_potentials, plot_firings
from .ica import plot_isr, plot_sources

__all__ = [
    "plot_action_potentials",
    "plot_cv",
    "plot_firings",
    "plot_isr",
    "plot_path",
    "plot_sources",
]
