"""What the cross-validated estimators share: the search, the choice and the refit."""

import warnings
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.metadata_routing import get_routing_for_object

from ...plots.elastic_net import plot_cv
from ...runtime.memory import require_memory
from ...runtime.progress import progress
from ...samples.checks import check_choice
from ..base import LinearModel, per_model
from ..fitters import Fitter, Squares, fitter_of, opened, response_of, solved
from ..grid import geometric, parse_alphas
from ..model.design import Design
from ..model.inputs import Inputs, plan_for
from ..model.options import Options, check_l1_ratio
from ..model.regression import Regression
from ..path import path_of, require_path_memory
from ..results import warn_of
from . import leave_one_out
from .errors import Errors, FoldErrors
from .folds import Fold, fold_count, make_folds
from .leave_out import LeaveOutErrors
from .measures import HIGHER_IS_BETTER, measures_for
from .reach import EXACT, SEPARATED, choose, search
from .scoring import FoldScores

if TYPE_CHECKING:
    from collections.abc import Callable

    from matplotlib.axes import Axes

    Folds = Callable[[], tuple[list[Fold], np.ndarray]]


class Ratios(np.ndarray):
    """An array that is true if all of it is, as `SelectFromModel` needs of `l1_ratio_`."""

    def __bool__(self) -> bool:
        return bool(np.asarray(self).all())

    def __repr__(self) -> str:
        return repr(np.asarray(self))


class SearchedModel(LinearModel):
    """Tables have the axes (models, ratios, shares of relaxing, steps, folds)."""

    alphas: Any
    eps: float | None
    cv: Any
    rule: str
    scoring: str
    keep: bool
    relax: Any

    def _search_and_refit(
        self, inputs: Inputs, family: str, cv: Any, split: tuple[Any, Any, Inputs, Any]
    ) -> None:
        """`split` has X, y, their checked form and the groups, as the splitter is to see them."""
        check_choice("rule", self.rule, ("min", "1se"))
        check_choice("keep", self.keep, (True, False))
        ratios = [check_l1_ratio(ratio) for ratio in np.ravel(self.l1_ratio).tolist() or [[]]]
        options = Options.parse(vars(self), inputs, family)
        check_choice("scoring", self.scoring, measures_for(options.family))
        if self.keep or self.scoring == "correlation":  # these need y itself, not y less an offset
            options = replace(options, is_plain=options.is_plain and inputs.offset is None)
        inputs = inputs.less_offset() if options.is_plain else inputs
        models, n = response_of(inputs, options).models, inputs.x.shape[0]
        grid, steps = parse_alphas(self.alphas, 1 if self.eps is None else self.eps, models)
        each_row = fold_count(cv, n, split[3]) == n
        made = None if each_row else make_folds(cv, *split)
        count = n if made is None else len(made[0])
        table = 32.0 * models * len(ratios) * len(options.relax) * steps * count
        require_memory(table, "The table of errors", "Fit fewer targets at a time.")
        require_path_memory(inputs, options, steps * self.keep)

        def folds() -> tuple[list[Fold], np.ndarray]:
            return made or make_folds(n, *split[:3], None)

        with opened(inputs, options, self.device, steps * count) as design:
            fitter_on = partial(
                fitter_of, inputs=inputs, options=options, steps=steps, is_ridge=not any(ratios)
            )
            errors: Errors
            if options.is_plain and self.scoring == "deviance":
                errors = _of_squares(
                    design, inputs, options, steps, not any(ratios), folds, each_row
                )
                fitter: Fitter = Squares(errors.whole, response_of(inputs, options))
            else:
                errors = self._scores(
                    inputs, options, fitter := fitter_on(design), fitter_on, folds
                )
            grids, deviances, scores = self._search(fitter, errors, options, ratios, grid, steps)
            chosen = self._choose(inputs, options, errors.weights, ratios, grids, deviances, scores)
            self._refit(inputs, options, fitter, *chosen)
            if self.keep:
                each_fold = self._scores(
                    inputs, options, fitter, partial(fitter_on, steps=1), folds
                )
                self.cv_predictions_ = inputs.per_target(each_fold.predictions(*chosen[1:]).T).T

    def _scores(
        self, inputs: Inputs, options: Options, fitter: Fitter, fitter_on: Any, folds: "Folds"
    ) -> FoldScores:
        (each, weights), response = folds(), response_of(inputs, options)
        if inputs.own_weights is not None and response.classes == 1:
            weights = np.array([inputs.own_weights[fold.test].sum(0) for fold in each]).T
        return FoldScores(
            fitter.whole, response, fitter_on, each, weights, self.scoring, options.relax
        )

    def _search(
        self,
        fitter: Fitter,
        errors: Errors,
        options: Options,
        ratios: list[float],
        grid: np.ndarray | None,
        steps: int,
    ) -> tuple[np.ndarray, ...]:
        """The grids (models, ratios, steps), and the tables of deviances and scores on them."""
        parts, exact = [], SEPARATED if options.family.limits[1] < np.inf else EXACT
        with progress(self.verbose, type(self).__name__, len(ratios), "l1_ratio") as tick:
            for ratio in ratios:
                own = fitter.alpha_max(ratio) if grid is None else grid
                if grid is None and self.eps is None:
                    parts.append(search(errors, own, steps, ratio, exact))
                else:
                    own = geometric(own, self.eps * own, steps) if grid is None else own
                    parts.append((own, *errors(np.arange(len(own)), own, ratio)))
                tick(1)
        grids, table, missed = (np.stack(each, 1) for each in zip(*parts, strict=True))
        warn_of(missed, None, options.tol)
        if isinstance(errors, FoldScores):
            return grids, *np.stack([errors.tables[ratio] for ratio in ratios], 2)
        table = (
            table[:, :, None]
            if len(options.relax) == 1
            else np.stack([table] * len(options.relax), 2)
        )
        return grids, table, table

    def _choose(
        self,
        inputs: Inputs,
        options: Options,
        weights: np.ndarray,
        ratios: list[float],
        grids: np.ndarray,
        deviances: np.ndarray,
        scores: np.ndarray,
    ) -> tuple[np.ndarray, ...]:
        """Store the tables, and return each model's grid, alpha, l1_ratio and share of relaxing."""
        each, models, relax = (
            partial(per_model, inputs),
            np.arange(len(grids)),
            np.array(options.relax),
        )
        errors = -scores if self.scoring in HIGHER_IS_BETTER else scores
        if scores is not deviances and (unscored := np.isnan(scores).all((1, 2, 3, 4))).any():
            if len(lost := np.flatnonzero(np.isnan(deviances).all((1, 2, 3, 4)))):
                name = inputs.targets[lost[0]] if inputs.targets else lost[0]
                raise ValueError(
                    f"No fold has weight on both training and test rows for target {name}."
                )
            warnings.warn(
                f"For {unscored.sum()} of {len(scores)} targets, y is constant on every fold's "
                f"test rows, so there is no {self.scoring}. Their alpha is chosen by deviance.",
                stacklevel=4,
            )
            errors = np.where(unscored[:, None, None, None, None], deviances, errors)
        choice = choose(errors, weights, relax)
        grids_used, l1_ratios = grids[models, choice.ratio], np.array(ratios)[choice.ratio]
        least, within = (grids_used[models, step] for _, step in (choice.least, choice.simplest))
        alphas, share = (
            (least, choice.least[0]) if self.rule == "min" else (within, choice.simplest[0])
        )
        if self.eps is not None or np.ndim(self.alphas):
            _warn_at_the_end(alphas, grids_used)
        self.alpha_, self.l1_ratio_, self.relax_ = map(
            each, (alphas, l1_ratios.view(Ratios), relax[share])
        )
        self.alpha_min_, self.alpha_1se_ = each(least), each(within)
        listed = [slice(None) if np.ndim(given) else 0 for given in (self.l1_ratio, self.relax)]
        self.alphas_, self.score_path_ = each(grids[:, listed[0]]), each(scores[:, *listed])
        for name in ("mse_path_", "path_", "cv_predictions_"):
            self.__dict__.pop(name, None)
        if options.family.name == "gaussian":
            self.mse_path_ = (
                self.score_path_ if scores is deviances else each(deviances[:, *listed])
            )
        self.fold_weights_ = weights / weights.sum(-1, keepdims=True)
        self._choice = {
            "scoring": self.scoring,
            "ratio": choice.ratio,
            "share": share,
            "axes": [each != 0 for each in listed],
        }
        return grids_used, alphas, l1_ratios, relax[share]

    def _refit(
        self,
        inputs: Inputs,
        options: Options,
        fitter: Fitter,
        grids: np.ndarray,
        alphas: np.ndarray,
        l1_ratios: np.ndarray,
        relax: np.ndarray,
    ) -> None:
        if self.keep:
            known: dict[str, Any] = {
                "automatic": not np.ndim(self.alphas),
                "classes": getattr(self, "classes_", None),
            }
            self.path_ = path_of(inputs, options, fitter, grids, l1_ratios[:, None], relax, **known)
        whole = fitter.whole
        single = plan_for(whole.design, whole.options, 1, False)
        whole.plan = replace(whole.plan, exact_size=single.exact_size)
        results, _ = solved(fitter, alphas[:, None], l1_ratios[:, None], relax, inputs.dtype)
        self._store(inputs, options, results, alphas, l1_ratios)

    def plot(self, ax: "Axes | None" = None, *, target: int = 0) -> "Axes":
        """Draw one target's score against alpha; see `afsolvers.plots.plot_cv`."""
        return plot_cv(self, ax, target=target)

    def get_metadata_routing(self) -> Any:
        """Ask for `groups` if the splitter does, unless `set_fit_request` has said otherwise."""
        request = super().get_metadata_routing()
        if request.fit.requests.get("groups") is None:
            wanted = get_routing_for_object(self.cv).consumes("split", ["groups"])
            request.fit.add_request(param="groups", alias=bool(wanted))
        return request


def _of_squares(
    design: Design,
    inputs: Inputs,
    options: Options,
    steps: int,
    is_ridge: bool,
    folds: "Folds",
    each_row: bool,
) -> Errors:
    """Plain squared errors, which follow from the folds' statistics."""
    plan = plan_for(design, options, steps, is_ridge)

    def refits() -> FoldErrors:
        return FoldErrors.gather(design, options, plan, *folds())

    weighty = inputs.w is None or np.count_nonzero(inputs.w) > 1
    if each_row and weighty and leave_one_out.is_possible(design, options, plan):
        return leave_one_out.LeaveOneOutErrors(Regression.gather(design, options, plan), refits)
    return LeaveOutErrors(refits())


def _warn_at_the_end(alphas: np.ndarray, grids: np.ndarray) -> None:
    last = grids[:, -1]
    if count := np.count_nonzero((alphas == last) & (last > 0) & (last < grids[:, 0])):
        warnings.warn(
            f"For {count} of {len(alphas)} targets the best alpha is the smallest of the grid, so "
            "a smaller one may be better. Extend the grid, or leave alphas and eps unset.",
            stacklevel=5,
        )
