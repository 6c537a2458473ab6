"""The ElasticNet estimator."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from ..runtime.progress import progress
from ..samples.checks import all_or_nothing, check_choice, check_count, check_features
from ..samples.factor import Factor, empty_factor
from ..samples.moments import Moments
from .base import LinearModel
from .compiled import LOWER, UPPER
from .data import Data, Inputs, own_threads
from .design import Design
from .grid import alpha_max, geometric, null_model
from .options import Options, check_alphas, check_l1_ratio, per_item
from .pilot import gather_for
from .problem import Solution
from .routes import batches, lanes_of, solve, weak
from .working_set import Forecast

_LARGEST_KEPT = 1024  # features up to which `fit` keeps its sums for `partial_fit`


class ElasticNet(LinearModel):
    """Linear regression with L1 and L2 penalties, for one target or thousands.

    With weights w scaled to mean 1, each target minimizes::

        c/2 sum_i w_i (y_i - b0 - x_i.b)^2
            + alpha sum_j f_j (l1_ratio |b_j| + (1 - l1_ratio)/2 b_j^2)

    Parameters
    ----------
    alpha : float or array of shape (n_targets,)
        The penalty's strength. 0 gives the least-squares solution of least norm.
    l1_ratio : float
        From 0 (ridge) to 1 (lasso).
    fit_intercept : bool
        Whether to fit b0, which is never penalized.
    standardize : bool
        Penalize the coefficients of columns scaled to unit weighted variance. `coef_` and
        `bounds` stay in the data's units.
    reduction : {"mean", "sum"}
        c is 1/n_samples or 1.
    penalty_factor : array of shape (n_features,), optional
        f, not rescaled. 0 leaves a feature unpenalized and infinity excludes it.
    positive : bool
        Keep the coefficients at or above 0.
    bounds : (lower, upper), optional
        Each is None, a number or an array of shape (n_features,).
    solver : {"auto", "cd", "admm"}
        "auto" runs coordinate descent while it is cheap, then ADMM.
    tol : float
        The bound on each target's duality gap, as a fraction of its objective.
    max_iter : int
        The most sweeps, Newton steps and ADMM iterations for one target, alpha and working set.
    path_len : int, optional
        Reach alpha in this many geometric steps from alpha_max. None lets the solver choose.
    init : {"zero", "ridge"}
        Where to start.
    warm_start : bool
        Start from the previous fit's coefficients.
    selection : {"cyclic", "random"}
        The order of coordinate descent.
    random_state : int, Generator or RandomState, optional
        Seeds `selection="random"`.
    device : str
        "auto", "cpu", "cuda", "opencl" or a name from `afsolvers.devices()`.
    verbose : bool
        Show progress.

    Attributes
    ----------
    coef_ : ndarray of shape (n_targets, n_features)
        Like the next four, it has no axis of targets if y had none.
    intercept_ : ndarray of shape (n_targets,)
    dual_gap_ : ndarray of shape (n_targets,)
        A bound on how far the objective is above its optimum, in the objective's units.
    converged_ : ndarray of shape (n_targets,)
    n_iter_ : ndarray of shape (n_targets,)
    n_samples_seen_ : int
    device_ : str
        The device that ran the fit.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = ElasticNet(alpha=0.5, l1_ratio=1.0).fit(X, y)
    >>> model.coef_.nonzero()[0].tolist()
    [2, 3, 6, 8]
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        standardize: bool = False,
        reduction: str = "mean",
        penalty_factor: Any = None,
        positive: bool = False,
        bounds: Any = None,
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int = 10_000,
        path_len: int | None = None,
        init: str = "zero",
        warm_start: bool = False,
        selection: str = "cyclic",
        random_state: Any = None,
        device: str = "auto",
        verbose: bool = False,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.reduction = reduction
        self.penalty_factor = penalty_factor
        self.positive = positive
        self.bounds = bounds
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.path_len = path_len
        self.init = init
        self.warm_start = warm_start
        self.selection = selection
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X (n_samples, n_features) to y (n_samples,) or (n_samples, n_targets).

        X may be dense, sparse, memory-mapped, a Dask array or on a device.
        """
        with all_or_nothing(self):
            inputs = Inputs.parse(X, y, sample_weight)
            check_features(self, X, inputs.x, reset=True)
            options, alphas = self._parse(inputs)
            with own_threads(design := inputs.design(self.device)):
                data, forecast = gather_for(design, options, alphas, self.l1_ratio)
                self._solve(inputs, data, alphas, self.warm_start, forecast)
            self._sums = data.sums(streaming=False) if data.design.p <= _LARGEST_KEPT else None
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a batch of any size. The model is then that of one `fit` on all rows so far."""
        with all_or_nothing(self):
            first = not hasattr(self, "n_samples_seen_")
            inputs = Inputs.parse(X, y, sample_weight, may_weigh_nothing=not first)
            check_features(self, X, inputs.x, reset=first)
            options, alphas = self._parse(inputs)
            earlier, seen = (None, 0) if first else (self._earlier(inputs), self.n_samples_seen_)
            if not first:
                dtype = np.promote_types(inputs.dtype, self.coef_.dtype)
                inputs = replace(inputs, one_target=self.coef_.ndim == 1, dtype=dtype)
            with own_threads(design := inputs.design(self.device)):
                data = self._pool(earlier, design, options, alphas, seen)
                self._solve(inputs, data, alphas, True, None)
            self._sums = data.sums(streaming=True)
        return self

    def _parse(self, inputs: Inputs) -> tuple[Options, np.ndarray]:
        check_l1_ratio(self.l1_ratio)
        check_choice("init", self.init, ("zero", "ridge"))
        check_choice("warm_start", self.warm_start, (True, False))
        if self.path_len is not None:
            check_count("path_len", self.path_len)
        alphas = check_alphas("alpha", per_item("alpha", self.alpha, inputs.y.shape[1], "target"))
        return Options.parse(vars(self), inputs.x.shape[1]), alphas

    def _earlier(self, inputs: Inputs) -> Moments | Factor:
        if self._sums is None:
            raise ValueError(
                "partial_fit can't add to this model: its fit was too large to keep the sums of "
                "its rows. Give the first batch to partial_fit on a new model, instead of fit."
            )
        k = len(self._sums["y_mean"])
        if inputs.y.shape[1] != k:
            raise ValueError(f"y has {inputs.y.shape[1]} targets, but earlier batches had {k}.")
        return Factor(**self._sums) if "r" in self._sums else Moments(**self._sums)

    def _pool(
        self,
        earlier: Moments | Factor | None,
        design: Design,
        options: Options,
        alphas: np.ndarray,
        seen: int,
    ) -> Data:
        """All rows so far: as moments, or as a factor once the penalty is too weak for those."""
        n = seen + design.n
        if not isinstance(earlier, Factor):
            batch = design.moments(diagonal=False)
            sums = batch if earlier is None else earlier + batch
            data = Data(design, options, sums, n, make_factor=lambda: Factor.of_moments(sums))
            lanes = lanes_of(data, np.arange(design.k), alphas[:, None], self.l1_ratio)
            if not weak(data.problem, lanes).any():
                return data
            earlier = Factor.of_moments(earlier) if earlier else empty_factor(design.p, design.k)
        pooled = earlier + design.factor()
        return Data(design, options, pooled.moments(), n, pooled)

    def _solve(
        self, inputs: Inputs, data: Data, alphas: np.ndarray, warm: bool, forecast: Forecast | None
    ) -> None:
        k, p = data.problem.xy.shape
        previous = np.atleast_2d(self.coef_) if warm and hasattr(self, "coef_") else None
        runs, parts = batches(data, 1), []
        with progress(self.verbose, "ElasticNet", k * (self.path_len or 1), "fit") as tick:
            for targets in runs:
                start, path = None, alphas[targets, None]
                if previous is not None and previous.shape == (k, p):
                    start = previous[targets].astype(np.float64, order="C")
                    start = start.clip(data.problem.table[LOWER], data.problem.table[UPPER])
                elif self.init == "ridge":
                    share = 1 - self.l1_ratio or 1.0  # a lasso has no L2 part of its own
                    start = solve(data, lanes_of(data, targets, path * share, 0.0)).coefs[:, 0]
                if (self.path_len or 1) > 1:
                    top = alpha_max(data, targets, null_model(data, targets), self.l1_ratio)
                    steps = geometric(np.maximum(top, path[:, 0]), path[:, 0], self.path_len or 1)
                    path = np.hstack([np.where(path > 0, steps[:, :-1], 0), path])
                for step in range(path.shape[1]):
                    lanes = lanes_of(data, targets, path[:, step, None], self.l1_ratio, start)
                    found = solve(data, lanes, forecast and forecast.of(targets))
                    start = found.coefs[:, 0]
                    tick(len(targets))
                parts.append(found)
        self._store(inputs, data, Solution.join(parts), alphas, self.l1_ratio)
        self.n_samples_seen_ = data.n
