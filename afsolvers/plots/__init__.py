"""Plots. Each takes and returns a matplotlib `Axes`, and needs the extra "plot"."""

from .elastic_net import plot_cv, plot_path

__all__ = ["plot_cv", "plot_path"]
