"""Plots. Each takes and returns a matplotlib `Axes`, and needs the extra "plot"."""

from .elastic_net import plot_cv, plot_path
from .ica import plot_isr, plot_sources

__all__ = ["plot_cv", "plot_isr", "plot_path", "plot_sources"]
