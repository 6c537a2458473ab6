"""The coefficient path and the cross-validation curve."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..samples.spread import mean_and_spread
from .axes import axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMED = 10  # as many as the default colours


def _alpha_axes(ax: "Axes | None", alphas: np.ndarray, ylabel: str) -> "Axes":
    ax = axes_or_new(ax)
    if alphas.min() > 0 or not alphas.any():
        ax.set_xscale("log" if alphas.any() else "linear")
    else:
        ax.set_xscale("symlog", linthresh=alphas[alphas > 0].min())
    ax.set(xlabel="alpha", ylabel=ylabel)
    return ax


def _of_target(array: Any, has_targets: bool, target: int) -> np.ndarray:
    array = np.asarray(array if has_targets else [array])
    if not -len(array) <= target < len(array):
        raise ValueError(f"target must be below the number of targets, {len(array)}, got {target}.")
    return array[target]


def plot_path(
    path: Any, ax: "Axes | None" = None, *, target: int = 0, feature_names: Any = None
) -> "Axes":
    """Draw one target's coefficients from `elastic_net_path` against alpha.

    The ten features that enter first get colours and names; the others are grey. Names come from
    `feature_names`, else from the columns of a data frame.
    """
    alphas, coefs = (_of_target(a, path.coefs.ndim == 3, target) for a in (path.alphas, path.coefs))
    p = coefs.shape[1]
    names = path.feature_names if feature_names is None else list(feature_names)
    if names is not None and len(names) != p:
        raise ValueError(f"feature_names has {len(names)} names for {p} features.")
    ax = _alpha_axes(ax, alphas, "coefficient")
    used = np.flatnonzero(coefs.any(0))
    order = used[np.lexsort((-np.abs(coefs[-1, used]), (coefs[:, used] != 0).argmax(0)))]
    if len(order) > _NAMED:
        ax.plot(alphas, coefs[:, order[_NAMED:]], color="0.75", linewidth=0.7)
    for j in order[:_NAMED]:
        ax.plot(alphas, coefs[:, j], label=f"x{j}" if names is None else names[j])
    if len(order):
        ax.legend(loc="best", ncols=2, fontsize="small", frameon=False)
    return ax


def plot_cv(model: Any, ax: "Axes | None" = None, *, target: int = 0) -> "Axes":
    """Draw a fitted `ElasticNetCV`'s mean error against alpha, at one target's chosen l1_ratio.

    Bars show one standard error, and lines mark the choices of both rules.
    """
    check_is_fitted(model)
    fitted = model.alphas_, model.mse_path_, model.l1_ratio_, model.alpha_min_, model.alpha_1se_
    alphas, errors, ratio, least, within = (
        _of_target(a, model.coef_.ndim == 2, target) for a in fitted
    )
    if alphas.ndim == 2:
        chosen = (errors @ model.fold_weights_).min(1).argmin()
        alphas, errors = alphas[chosen], errors[chosen]
    ax = _alpha_axes(ax, alphas, "mean squared error")
    mean, spread = mean_and_spread(errors, model.fold_weights_)
    ax.errorbar(alphas, mean, spread, fmt=".", markersize=4, ecolor="0.75", elinewidth=1)
    ax.axvline(float(least), color="C1", linestyle="--", label=f"min: alpha = {least:.3g}")
    ax.axvline(float(within), color="C2", linestyle=":", label=f"1se: alpha = {within:.3g}")
    ax.legend(title=f"l1_ratio = {ratio:g}", loc="upper left")
    return ax
