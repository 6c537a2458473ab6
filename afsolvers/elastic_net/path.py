"""The regularization path."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..plots.elastic_net import plot_path
from ..runtime.memory import require_memory
from ..runtime.progress import progress
from .base import warn_if_unconverged
from .data import Inputs, own_threads
from .grid import alpha_max, geometric, null_model, parse_alphas
from .options import Options, check_l1_ratio
from .routes import batches, gather, lanes_of, solve

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class ElasticNetPath:
    """Fits along falling alphas. If y had two axes, each array has a leading axis of targets."""

    alphas: np.ndarray
    """(n_alphas,)."""
    coefs: np.ndarray
    """(n_alphas, n_features), in the data's units."""
    intercepts: np.ndarray
    """(n_alphas,)."""
    dual_gaps: np.ndarray
    """(n_alphas,) bounds on how far each objective is above its optimum."""
    feature_names: list[str] | None
    """The columns of X, if it was a data frame."""
    device: str
    """The device that ran the fits."""

    def plot(
        self, ax: "Axes | None" = None, *, target: int = 0, feature_names: Any = None
    ) -> "Axes":
        """Draw one target's coefficients against alpha; see `afsolvers.plots.plot_path`."""
        return plot_path(self, ax, target=target, feature_names=feature_names)


def elastic_net_path(
    X: Any,
    y: Any,
    *,
    alphas: Any = 100,
    eps: float = 1e-3,
    l1_ratio: float = 0.5,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    reduction: str = "mean",
    penalty_factor: Any = None,
    positive: bool = False,
    bounds: Any = None,
    solver: str = "auto",
    tol: float = 1e-6,
    max_iter: int = 10_000,
    selection: str = "cyclic",
    random_state: Any = None,
    device: str = "auto",
    verbose: bool = False,
) -> ElasticNetPath:
    """Fit the elastic net at many alphas, each with its certificate.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
    y : array of shape (n_samples,) or (n_samples, n_targets)
    alphas : int, or array of shape (n_alphas,) or (n_targets, n_alphas)
        A number gives each target a geometric grid from its own alpha_max, the smallest alpha at
        which every penalized coefficient is zero. A given grid is sorted into falling order.
    eps : float
        An automatic grid's last alpha over its first.

    The other parameters are those of `ElasticNet` and its `fit`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> path = elastic_net_path(*load_diabetes(return_X_y=True), alphas=4, l1_ratio=1.0)
    >>> (path.coefs != 0).sum(axis=1).tolist()
    [0, 5, 8, 10]
    """
    given = locals()
    inputs, l1_ratio = Inputs.parse(X, y, sample_weight), check_l1_ratio(l1_ratio)
    p, k = inputs.x.shape[1], inputs.y.shape[1]
    options, (grid, steps) = Options.parse(given, p), parse_alphas(alphas, eps, k)
    require_memory(
        float(inputs.dtype.itemsize) * k * steps * p,
        f"A path of {k:,} x {steps:,} x {p:,} coefficients",
        "Use fewer targets or alphas at a time, or ElasticNetCV, which keeps no paths.",
    )
    coefs = np.empty((k, steps, p), inputs.dtype)
    used, intercepts, gaps, objectives = np.empty((4, k, steps))
    design = inputs.design(device, steps)
    with own_threads(design), progress(verbose, "Path", k, "target") as tick:
        data = gather(design, options, steps, l1_ratio)
        runs = batches(data, steps)
        for targets in runs:
            null = null_model(data, targets)
            if grid is None:
                top = alpha_max(data, targets, null, l1_ratio)
            used[targets] = geometric(top, eps * top, steps) if grid is None else grid[targets]
            found = solve(data, lanes_of(data, targets, used[targets], l1_ratio, null))
            rounded = found.coefs.astype(inputs.dtype, copy=False)
            if len(runs) == 1:
                coefs = rounded
            else:
                coefs[targets] = rounded
            intercepts[targets] = data.intercepts(rounded, targets[:, None])
            gaps[targets], objectives[targets] = found.gaps, found.objectives
            tick(len(targets))
    warn_if_unconverged(gaps, objectives, tol)
    arrays = used, coefs, intercepts.astype(inputs.dtype), gaps / data.strength
    names = [str(name) for name in X.columns] if hasattr(X, "columns") else None
    used, coefs, intercepts, gaps = map(inputs.per_target, arrays)
    return ElasticNetPath(used, coefs, intercepts, gaps, names, design.backend.name)
