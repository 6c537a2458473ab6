"""The coefficient path and the cross-validation curve."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..samples.spread import mean_and_spread
from .axes import axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMED = 10  # as many as the default colours
_COUNTS = 7


def _alpha_axes(ax: "Axes | None", alphas: np.ndarray, ylabel: str) -> "Axes":
    ax = axes_or_new(ax)
    if alphas.min() > 0 or not alphas.any():
        ax.set_xscale("log" if alphas.any() else "linear")
    else:
        ax.set_xscale("symlog", linthresh=alphas[alphas > 0].min())
    ax.set(xlabel="alpha", ylabel=ylabel)
    return ax


def _count_on_top(ax: "Axes", alphas: np.ndarray, coefs: np.ndarray) -> None:
    steps = np.unique(np.linspace(0, len(alphas) - 1, _COUNTS).round().astype(int))
    top = ax.secondary_xaxis("top")
    top.set_xticks(alphas[steps], np.count_nonzero(coefs[steps], axis=1))
    top.set_xticks([], minor=True)
    top.set_xlabel("non-zero coefficients")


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
    `feature_names`, else from the columns of a data frame. The top axis counts those in use.
    """
    coefs = _of_target(path.coefs, path.coefs.ndim == 3, target)
    alphas = path.alphas[target] if path.alphas.ndim == 2 else path.alphas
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
    _count_on_top(ax, alphas, coefs)
    return ax


def plot_cv(model: Any, ax: "Axes | None" = None, *, target: int = 0) -> "Axes":
    """Draw a cross-validation's mean score against alpha, at one target's l1_ratio and relax.

    Bars show one standard error, and lines mark the choices of both rules. If the model has kept
    its path, the top axis counts the features in use.
    """
    check_is_fitted(model)
    several, choice = np.ndim(model.alpha_) == 1, model._choice
    fitted = model.alphas_, model.score_path_, model.l1_ratio_, model.alpha_min_, model.alpha_1se_
    alphas, scores, ratio, least, within = (_of_target(a, several, target) for a in fitted)
    if choice["axes"][0]:
        alphas, scores = alphas[choice["ratio"][target]], scores[choice["ratio"][target]]
    scores = scores[choice["share"][target]] if choice["axes"][1] else scores
    squared = choice["scoring"] == "deviance" and hasattr(model, "mse_path_")
    ax = _alpha_axes(ax, alphas, "mean squared error" if squared else choice["scoring"])
    weights = model.fold_weights_
    mean, spread = mean_and_spread(scores, weights[target] if weights.ndim == 2 else weights)
    ax.errorbar(alphas, mean, spread, fmt=".", markersize=4, ecolor="0.75", elinewidth=1)
    ax.axvline(float(least), color="C1", linestyle="--", label=f"min: alpha = {least:.3g}")
    ax.axvline(float(within), color="C2", linestyle=":", label=f"1se: alpha = {within:.3g}")
    relaxed = f", relax = {_of_target(model.relax_, several, target):g}" * choice["axes"][1]
    ax.legend(title=f"l1_ratio = {ratio:g}{relaxed}", loc="best")
    if hasattr(model, "path_"):
        coefs = model.path_.coefs[target] if several else model.path_.coefs
        _count_on_top(ax, alphas, coefs.reshape(-1, *coefs.shape[-2:]).any(0))
    return ax
