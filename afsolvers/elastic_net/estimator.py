"""The ElasticNet estimator."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from afsolvers_backends import Array, Backend

from ..runtime.progress import progress
from ..runtime.threads import limit_threads, serial_blas
from ..samples.checks import all_or_nothing, check_features
from ..samples.factor import Factor
from ..samples.frames import naming_columns
from ..samples.matrices import moved
from ..samples.moments import Moments
from .base import Regressor
from .fitters import approach, opened, parse_fit, walker_of, walker_of_sums
from .grid import alpha_max
from .model.inputs import Inputs, plan_for
from .model.options import Options
from .model.regression import Regression
from .plan import Plan
from .results import Results
from .statistics import as_fields, first_pass, from_fields, of_stream, pooled, sums_of
from .walk import solve, walk

_LARGEST_KEPT = 1024  # features up to which `fit` keeps its sums for `partial_fit`
_SOLVED = "coef_", "intercept_", "dual_gap_", "converged_", "n_iter_", "device_", "_objective"


class _Unsolved(NamedTuple):
    """What solving a stream needs, as it was at the last batch."""

    state: dict[str, Any]
    """The estimator's, with the coefficients that were last solved for."""
    inputs: Inputs
    options: Options
    alphas: np.ndarray
    device: Backend
    plan: Plan


class ElasticNet(Regressor):
    """Linear regression with L1 and L2 penalties, for one target or thousands.

    With weights w scaled to mean 1, each target minimizes::

        c/2 sum_i w_i (y_i - b0 - x_i.b)^2
            + alpha sum_j f_j (l1_ratio |b_j| + (1 - l1_ratio)/2 b_j^2)

    For counts, half the squared error is replaced by half the Poisson deviance.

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
    penalty_factor : array of shape (n_features,) or (n_targets, n_features), optional
        f, not rescaled. 0 leaves a feature unpenalized and infinity excludes it.
    family : {"gaussian", "poisson"}
        The loss. "poisson" predicts exp(b0 + x.b).
    feature_groups : array of shape (n_features,), optional
        A label for each feature. A group's L1 term is the root of its size times its norm.
    joint : bool
        Make the targets share their features: the L1 term takes each one's norm over the targets.
    relax : float
        From 0 to 1: the share of the result that comes from refitting the features in use without
        a penalty.
    positive : bool
        Keep the coefficients at or above 0.
    bounds : (lower, upper), optional
        Each is None, a number or an array of shape (n_features,).
    solver : {"auto", "cd", "admm"}
        "auto" runs FISTA on a GPU and coordinate descent on a CPU, and then ADMM if those are slow.
        "cd" runs on the host whatever the device.
    tol : float
        The bound on each target's duality gap, as a fraction of its objective.
    max_iter : int
        The most sweeps, Newton steps and other iterations for one target, alpha and working set.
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
    n_jobs : int, optional
        The most threads to use. None and -1 use as many as BLAS may.
    precompute, copy_X
        Without effect: the fit decides whether to form a Gram matrix, and never changes X.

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

    _unsolved: _Unsolved | None = None

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        standardize: bool = False,
        reduction: str = "mean",
        penalty_factor: Any = None,
        family: str = "gaussian",
        feature_groups: Any = None,
        joint: bool = False,
        relax: float = 0.0,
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
        n_jobs: int | None = None,
        precompute: Any = "auto",
        copy_X: bool = True,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.reduction = reduction
        self.penalty_factor = penalty_factor
        self.family = family
        self.feature_groups = feature_groups
        self.joint = joint
        self.relax = relax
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
        self.n_jobs = n_jobs
        self.precompute = precompute
        self.copy_X = copy_X

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        check_input: bool = True,
        *,
        offset: Any = None,
    ) -> Self:
        """Fit X (n_samples, n_features) to y (n_samples,) or (n_samples, n_targets).

        X may be dense, sparse, memory-mapped, a Dask array or on a device. It is checked whatever
        `check_input` says, since that takes no pass of its own. `sample_weight` and `offset`, which
        is added to the linear predictor, have a value for each sample, or for each sample and
        target. Where a weight is 0, y may be NaN.
        """
        with all_or_nothing(self), limit_threads(self.n_jobs), naming_columns(X=X, y=y):
            inputs = Inputs.parse(X, y, sample_weight, offset)
            check_features(self, X, inputs.x, reset=True)
            options, alphas = parse_fit(vars(self), inputs, self._family(), self.alpha)
            self._sums, self._streamed, self._target_names = None, False, inputs.targets
            if not options.is_plain:
                with opened(inputs, options, self.device) as design:
                    self._walk(inputs, walker_of(design, inputs, options), alphas, self.warm_start)
                self.n_samples_seen_, self._unsolved = design.n, None
                return self
            inputs = inputs.less_offset()
            with inputs.opened(self.device) as design:
                plan = plan_for(design, options, self.path_len or 1, self._has_no_l1(alphas))
                cold = self.init == "zero" and not (self.warm_start and hasattr(self, "coef_"))
                regression = first_pass(design, options, plan, alphas, self.l1_ratio, cold)
                self._solve(inputs, regression, alphas, self.warm_start)
            self._sums = sums_of(regression) if design.p <= _LARGEST_KEPT else None
            self.n_samples_seen_, self._unsolved = design.n, None
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Add a batch of any size. The model is then that of one `fit` on all rows so far.

        It is solved only when it is next used or stored.
        """
        if self._family() != "gaussian":
            raise ValueError(
                f"partial_fit needs sums that stand for the rows, and the {self.family} loss has "
                "none. Give all rows to fit, which reads a memory map or a Dask array in blocks."
            )
        with all_or_nothing(self), limit_threads(self.n_jobs), naming_columns(X=X, y=y):
            first = not hasattr(self, "n_samples_seen_")
            inputs = Inputs.parse(
                X, y, sample_weight, offset, may_weigh_nothing=not first
            ).less_offset()
            if inputs.own_weights is not None:
                raise ValueError(
                    "partial_fit keeps one set of sums for all targets, so sample_weight can't "
                    "differ between them. Use fit, or a model for each target."
                )
            check_features(self, X, inputs.x, reset=first)
            earlier, seen = (None, 0) if first else (self._earlier(inputs), self.n_samples_seen_)
            if not first:
                last = self._unsolved.inputs if self._unsolved else None
                dtype = np.promote_types(inputs.dtype, last.dtype if last else self.coef_.dtype)
                one_target = last.one_target if last else self.coef_.ndim == 1
                names = self._target_names or inputs.targets
                inputs = replace(inputs, one_target=one_target, dtype=dtype, targets=names)
            options, alphas = parse_fit(vars(self), inputs, "gaussian", self.alpha)
            shared = options if options.is_plain else options.plain()
            with inputs.opened(self.device) as design:
                plan = plan_for(design, shared, 1, self._has_no_l1(alphas), seen + design.n)
                each = np.resize(alphas, design.k)
                self._sums = pooled(earlier, design, shared, plan, each, self.l1_ratio)
            self.n_samples_seen_, self._streamed, self._target_names = (
                plan.job.n,
                True,
                inputs.targets,
            )
            self._put_off(inputs, options, alphas, design.backend, plan)
            if not options.is_plain:
                self._catch_up()
        return self

    def _put_off(self, inputs: Inputs, options: Options, *job: Any) -> None:
        """Take the results away, so that reading one of them solves for them all."""
        state = (self._unsolved.state if self._unsolved else {}) | vars(self) | {"_unsolved": None}
        if options.is_plain:  # only the batch's widths are of further use
            x, y = (np.empty((0, a.shape[1])) for a in (inputs.x, inputs.y))
            inputs = replace(inputs, x=x, y=y, w=None)
        self._unsolved = _Unsolved(state, inputs, options, *job)
        for name in _SOLVED:
            self.__dict__.pop(name, None)

    def _catch_up(self) -> None:
        if (unsolved := self._unsolved) is None:
            return
        state, inputs, options, alphas, device, plan = unsolved
        then = object.__new__(type(self))
        then.__dict__.update(state)
        with limit_threads(then.n_jobs), device.activate(), serial_blas(device.on_host):
            shared = options if options.is_plain else options.plain()
            regression = of_stream(state["_sums"], device, shared, plan)
            if options.is_plain:
                then._solve(inputs, regression, alphas, True)
            else:
                then._walk(inputs, walker_of_sums(regression, inputs, options), alphas, True)
        self.__dict__.update({name: getattr(then, name) for name in _SOLVED} | vars(self))
        self._unsolved = None

    def __getattr__(self, name: str) -> Any:
        if name in _SOLVED:
            self._catch_up()
        return object.__getattribute__(self, name)

    def _has_no_l1(self, alphas: np.ndarray) -> bool:
        return self.l1_ratio == 0 or not np.count_nonzero(alphas)

    def _earlier(self, inputs: Inputs) -> Moments | Factor:
        if self._sums is None:
            raise ValueError(
                "partial_fit can't add to this model: it came from fit, which either formed no "
                "sums of its rows, or was pickled or copied, which drops them. Give the first "
                "batch to partial_fit on a new model, instead of fit."
            )
        k, before, now = len(self._sums.y_mean), self._target_names, inputs.targets
        if inputs.y.shape[1] != k:
            raise ValueError(f"y has {inputs.y.shape[1]} targets, but earlier batches had {k}.")
        if before and now and before != now:
            j = next(j for j in range(k) if before[j] != now[j])
            raise ValueError(
                f"The targets must keep their names and order, but column {j} of y is {now[j]!r} "
                f"and was {before[j]!r}."
            )
        return self._sums

    def _solve(
        self, inputs: Inputs, regression: Regression, alphas: np.ndarray, warm: bool
    ) -> None:
        xp, penalty, k = regression.xp, regression.gram.penalty, len(alphas)
        previous = np.atleast_2d(self.coef_) if warm and hasattr(self, "coef_") else None
        path, results = alphas[:, None], Results(regression, k, 1, inputs.dtype)
        if (steps := self.path_len or 1) > 1:
            path = approach(alpha_max(regression, self.l1_ratio), alphas, steps)

        def start(targets: np.ndarray) -> Array:
            if previous is not None and previous.shape == (k, len(penalty.w1)):
                return xp.upload(previous[targets].clip(penalty.lower, penalty.upper), np.float64)
            if self.init == "zero":
                return None
            share = 1 - self.l1_ratio or 1.0  # a lasso has no L2 part of its own
            found = solve(regression, regression.lanes(targets, alphas[targets, None] * share, 0.0))
            return moved(found.xp, xp, found.coefs)

        with progress(self.verbose, "ElasticNet", k, "fit") as tick:
            for lanes, found in walk(regression, np.arange(k), path, self.l1_ratio, start):
                count = len(lanes.targets)
                if steps > 1:
                    where = np.arange(count), np.full(count, steps - 1)
                    lanes, found = lanes.apart(where, None), found.apart(where)
                results.add(lanes, found)
                tick(count)
        self._store(inputs, regression.options, results, alphas, self.l1_ratio)

    def __getstate__(self) -> dict[str, Any]:
        """The sums can give rows away, so only a stream, which needs them, stores them."""
        self._catch_up()
        state = super().__getstate__()
        if state.get("_sums") is not None:
            state["_sums"] = as_fields(state["_sums"]) if self._streamed else None
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if state.get("_sums") is not None:
            self._sums = from_fields(state["_sums"])

    def _upgrade_from_1(self, state: dict[str, Any]) -> None:
        super()._upgrade_from_1(state)
        if "_sums" in state:
            state.update(_streamed=True, _target_names=None)
