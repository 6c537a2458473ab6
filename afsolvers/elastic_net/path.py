"""The regularization path."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..plots.elastic_net import plot_path
from ..runtime.memory import require_memory
from ..runtime.progress import progress
from ..runtime.threads import limit_threads
from ..samples.frames import naming_columns
from .grid import alpha_max, geometric, parse_alphas
from .model.inputs import Inputs, plan_for
from .model.options import Options, check_l1_ratio
from .model.regression import Regression
from .results import Results
from .walk import walk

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
    n_jobs: int | None = None,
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
    options, (grid, steps) = Options.parse(given, inputs), parse_alphas(alphas, eps, k)
    require_memory(
        float(inputs.dtype.itemsize) * k * steps * p,
        f"A path of {k:,} x {steps:,} x {p:,} coefficients",
        "Use fewer targets or alphas at a time, or ElasticNetCV, which keeps no paths.",
    )
    with limit_threads(n_jobs), naming_columns(X=X, y=y), inputs.opened(device, steps) as design:
        regression = Regression.gather(
            design, options, plan_for(design, options, steps, l1_ratio == 0)
        )
        if grid is None:
            top = alpha_max(regression, l1_ratio)
            grid = geometric(top, eps * top, steps)
        results = Results(regression, k, steps, inputs.dtype)
        with progress(verbose, "Path", k, "target") as tick:
            for lanes, found in walk(regression, np.arange(k), grid, l1_ratio):
                results.add(lanes, found)
                tick(len(lanes.targets))
    results.warn()
    arrays = grid, results.coefs, results.intercepts.astype(results.dtype), results.gaps
    grid, coefs, intercepts, gaps = map(inputs.per_target, arrays)
    names = inputs.features and [str(name) for name in inputs.features]
    return ElasticNetPath(grid, coefs, intercepts, gaps, names, design.backend.name)
