"""Cross-validation, with alpha and l1_ratio chosen for each target."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.utils.metadata_routing import get_routing_for_object

from ..plots.elastic_net import plot_cv
from ..runtime.memory import require_memory
from ..runtime.progress import progress
from ..runtime.threads import limit_threads
from ..samples.checks import all_or_nothing, check_choice, check_features
from ..samples.frames import naming_columns
from .base import LinearModel
from .grid import alpha_max, geometric, parse_alphas
from .model.design import Design
from .model.inputs import Inputs, plan_for
from .model.options import Options, check_l1_ratio
from .model.regression import Regression
from .results import Results, warn_of
from .search import leave_one_out
from .search.errors import Errors, FoldErrors
from .search.folds import fold_count, make_folds
from .search.reach import choose, search
from .walk import walk

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _Ratios(np.ndarray):
    """An array that is true if all of it is, as `SelectFromModel` needs of `l1_ratio_`."""

    def __bool__(self) -> bool:
        return bool(np.asarray(self).all())

    def __repr__(self) -> str:
        return repr(np.asarray(self))


class ElasticNetCV(LinearModel):
    """The elastic net with alpha and l1_ratio chosen by cross-validation, for each target.

    Parameters
    ----------
    alphas : int, or array of shape (n_alphas,) or (n_targets, n_alphas)
        The grid, as in `elastic_net_path`. An automatic one is made from all the rows.
    eps : float, optional
        An automatic grid's last alpha over its first. By default that is 1e-3, or as much less as
        each target needs to get past its least error.
    l1_ratio : float or list of floats
        The values to choose from.
    cv : int, splitter, array of shape (n_samples,) or iterable of (train, test)
        A number gives that many unshuffled folds, and an array names each row's fold. A fold whose
        training or test weights are all zero is left out.
    rule : {"min", "1se"}
        The alpha with the least mean error, or the largest within a standard error of that.

    The other parameters are those of `ElasticNet`.

    Attributes
    ----------
    alpha_, l1_ratio_ : ndarray of shape (n_targets,)
        The choices, with which the model is refitted on all rows. No attribute has an axis of
        targets if y had none, nor one of ratios if `l1_ratio` is a number.
    alpha_min_, alpha_1se_ : ndarray of shape (n_targets,)
        What each rule chooses, at `l1_ratio_`.
    alphas_ : ndarray of shape (n_targets, n_ratios, n_alphas)
    mse_path_ : ndarray of shape (n_targets, n_ratios, n_alphas, n_folds)
        Weighted mean squared errors on the test rows.
    fold_weights_ : ndarray of shape (n_folds,)
        Each fold's share of the test weight, by which it counts in the mean error.
    coef_, intercept_, dual_gap_, converged_, n_iter_, device_
        As in `ElasticNet`.

    Examples
    --------
    >>> from sklearn.datasets import load_linnerud
    >>> model = ElasticNetCV(cv=4, rule="1se").fit(*load_linnerud(return_X_y=True))
    >>> model.alpha_.shape, model.mse_path_.shape
    ((3,), (3, 100, 4))
    """

    def __init__(
        self,
        *,
        alphas: Any = 100,
        eps: float | None = None,
        l1_ratio: Any = 0.5,
        cv: Any = 5,
        rule: str = "min",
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
        precompute: Any = "auto",
        copy_X: bool = True,
    ) -> None:
        self.alphas = alphas
        self.eps = eps
        self.l1_ratio = l1_ratio
        self.cv = cv
        self.rule = rule
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.reduction = reduction
        self.penalty_factor = penalty_factor
        self.positive = positive
        self.bounds = bounds
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.selection = selection
        self.random_state = random_state
        self.device = device
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.precompute = precompute
        self.copy_X = copy_X

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search and refit. `groups` (n_samples,) goes to the splitter; see `ElasticNet.fit`."""
        with all_or_nothing(self), limit_threads(self.n_jobs), naming_columns(X=X, y=y):
            inputs = Inputs.parse(X, y, sample_weight)
            check_features(self, X, inputs.x, reset=True)
            check_choice("rule", self.rule, ("min", "1se"))
            ratios = [check_l1_ratio(ratio) for ratio in np.ravel(self.l1_ratio).tolist() or [[]]]
            options = Options.parse(vars(self), inputs)
            grid, steps = parse_alphas(
                self.alphas, 1 if self.eps is None else self.eps, inputs.y.shape[1]
            )
            n = inputs.x.shape[0]
            each_row = fold_count(self.cv, n, groups) == n
            folds = None if each_row else make_folds(self.cv, X, y, inputs, groups)
            count = n if folds is None else len(folds[0])
            table = 24.0 * inputs.y.shape[1] * len(ratios) * steps * count
            require_memory(table, "The table of errors", "Fit fewer targets at a time.")
            with inputs.opened(self.device, steps * count) as design:
                plan = plan_for(design, options, steps, not any(ratios))

                def refits() -> Errors:
                    return FoldErrors.gather(
                        design, options, plan, *(folds or make_folds(n, X, y, inputs, None))
                    )

                weighty = inputs.w is None or np.count_nonzero(inputs.w) > 1
                if each_row and weighty and leave_one_out.is_possible(design, options, plan):
                    whole = Regression.gather(design, options, plan)
                    errors: Errors = leave_one_out.LeaveOneOutErrors(whole, refits)
                else:
                    errors = refits()
                grids, table = self._search(errors, ratios, grid, steps)
                self._refit(inputs, design, errors, np.array(ratios), grids, table)
        return self

    def _search(
        self, errors: Errors, ratios: list[float], grid: np.ndarray | None, steps: int
    ) -> tuple[np.ndarray, Any]:
        """The grids (targets, ratios, steps), and the errors on them for each fold."""
        whole, parts = errors.whole, []
        targets = np.arange(whole.plan.job.k)
        with progress(self.verbose, "ElasticNetCV", len(ratios), "l1_ratio") as tick:
            for ratio in ratios:
                if grid is None and self.eps is None:
                    parts.append(search(errors, steps, ratio))
                else:
                    own = grid
                    if own is None:
                        top = alpha_max(whole, ratio)
                        own = geometric(top, self.eps * top, steps)
                    parts.append((own, *errors(targets, own, ratio)))
                tick(1)
        grids, table, missed = (np.stack(each, 1) for each in zip(*parts, strict=True))
        warn_of(missed, True, whole.options.tol)
        return grids, table

    def _refit(
        self,
        inputs: Inputs,
        design: Design,
        errors: Errors,
        ratios: np.ndarray,
        grids: np.ndarray,
        table: np.ndarray,
    ) -> None:
        each, (ratio, best, simplest) = inputs.per_target, choose(table, errors.weights)
        whole, targets = errors.whole, np.arange(len(grids))
        least, within = (grids[targets, ratio, step] for step in (best, simplest))
        alphas, l1_ratios = least if self.rule == "min" else within, ratios[ratio]
        if self.eps is not None or np.ndim(self.alphas):
            _warn_at_the_end(alphas, grids[targets, ratio])
        whole.plan = replace(
            whole.plan, exact_size=plan_for(design, whole.options, 1, False).exact_size
        )
        results = Results(whole, len(targets), 1, inputs.dtype)
        for lanes, found in walk(whole, targets, alphas[:, None], l1_ratios[:, None]):
            results.add(lanes, found)
        self._store(inputs, results, alphas, l1_ratios)
        self.alpha_, self.l1_ratio_ = each(alphas), each(l1_ratios.view(_Ratios))
        self.alpha_min_, self.alpha_1se_ = each(least), each(within)
        listed = slice(None) if np.ndim(self.l1_ratio) else 0
        self.alphas_, self.mse_path_ = each(grids[:, listed]), each(table[:, listed])
        self.fold_weights_ = errors.weights / errors.weights.sum()

    def plot(self, ax: "Axes | None" = None, *, target: int = 0) -> "Axes":
        """Draw one target's error against alpha; see `afsolvers.plots.plot_cv`."""
        return plot_cv(self, ax, target=target)

    def get_metadata_routing(self) -> Any:
        """Ask for `groups` if the splitter does, unless `set_fit_request` has said otherwise."""
        request = super().get_metadata_routing()
        if request.fit.requests.get("groups") is None:
            wanted = get_routing_for_object(self.cv).consumes("split", ["groups"])
            request.fit.add_request(param="groups", alias=bool(wanted))
        return request

    def _upgrade_from_1(self, state: dict[str, Any]) -> None:
        super()._upgrade_from_1(state)
        if "mse_path_" in state:  # its folds counted alike
            folds = state["mse_path_"].shape[-1]
            state["fold_weights_"] = np.full(folds, 1 / folds)
            if np.ndim(state["l1_ratio_"]):
                state["l1_ratio_"] = state["l1_ratio_"].view(_Ratios)


def _warn_at_the_end(alphas: np.ndarray, grids: np.ndarray) -> None:
    last = grids[:, -1]
    if count := np.count_nonzero((alphas == last) & (last > 0) & (last < grids[:, 0])):
        warnings.warn(
            f"For {count} of {len(alphas)} targets the best alpha is the smallest of the grid, so "
            "a smaller one may be better. Extend the grid, or leave alphas and eps unset.",
            stacklevel=4,
        )
