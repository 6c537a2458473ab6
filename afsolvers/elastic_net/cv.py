"""The elastic net for numbers and counts, cross-validated."""

from typing import Any, Self

import numpy as np

from ..runtime.threads import limit_threads
from ..samples.checks import all_or_nothing, check_features
from ..samples.frames import naming_columns
from .base import Regressor
from .model.inputs import Inputs
from .search.model import Ratios, SearchedModel


class ElasticNetCV(Regressor, SearchedModel):
    """The elastic net with alpha and l1_ratio chosen by cross-validation, for each target.

    Parameters
    ----------
    alphas : int, or array of shape (n_alphas,) or (n_targets, n_alphas)
        The grid, as in `elastic_net_path`. An automatic one is made from all the rows.
    eps : float, optional
        An automatic grid's last alpha over its first. By default that is 1e-3, or for wide data
        l1_ratio / 100 if that is more; and as much less as each target needs to get past its least
        error.
    l1_ratio : float or list of floats
        The values to choose from.
    cv : int, splitter, array of shape (n_samples,) or iterable of (train, test)
        A number gives that many unshuffled folds, and an array names each row's fold. A fold whose
        training or test weights are all zero is left out.
    rule : {"min", "1se"}
        The alpha with the least mean error, or the largest within a standard error of that.
    scoring : {"deviance", "mae", "correlation"}
        What the choice goes by. For squared error, the deviance is that error.
    relax : float or list of floats
        The values to choose from.
    keep : bool
        Also store `path_` and `cv_predictions_`.

    The other parameters are those of `ElasticNet`.

    Attributes
    ----------
    alpha_, l1_ratio_, relax_ : ndarray of shape (n_targets,)
        The choices, with which the model is refitted on all rows. No attribute has an axis of
        targets if y had none or with `joint`, nor one for a single `l1_ratio` or `relax`.
    alpha_min_, alpha_1se_ : ndarray of shape (n_targets,)
        What each rule chooses, at `l1_ratio_`.
    alphas_ : ndarray of shape (n_targets, n_ratios, n_alphas)
    score_path_ : ndarray of shape (n_targets, n_ratios, n_relax, n_alphas, n_folds)
        The weighted `scoring` of the test rows, or NaN where a fold has none for a target.
    mse_path_ : ndarray
        The same for squared error, whatever `scoring` is. Only with `family="gaussian"`.
    fold_weights_ : ndarray of shape (n_folds,)
        Each fold's share of the test weight, by which it counts in the mean. With weights for each
        target, it has a leading axis of those.
    path_ : ElasticNetPath
        On all rows, at `l1_ratio_` and `relax_`.
    cv_predictions_ : ndarray of shape (n_samples, n_targets)
        At the choices, by the folds that test each row; NaN for a row that none does.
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
        scoring: str = "deviance",
        keep: bool = False,
        fit_intercept: bool = True,
        standardize: bool = False,
        reduction: str = "mean",
        penalty_factor: Any = None,
        family: str = "gaussian",
        feature_groups: Any = None,
        joint: bool = False,
        relax: Any = 0.0,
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
        self.scoring = scoring
        self.keep = keep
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
        self.selection = selection
        self.random_state = random_state
        self.device = device
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.precompute = precompute
        self.copy_X = copy_X

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, *, offset: Any = None
    ) -> Self:
        """Search and refit. `groups` (n_samples,) goes to the splitter; see `ElasticNet.fit`."""
        with all_or_nothing(self), limit_threads(self.n_jobs), naming_columns(X=X, y=y):
            inputs = Inputs.parse(X, y, sample_weight, offset)
            check_features(self, X, inputs.x, reset=True)
            self._search_and_refit(inputs, self._family(), self.cv, (X, y, inputs, groups))
        return self

    def _upgrade_from_1(self, state: dict[str, Any]) -> None:
        super()._upgrade_from_1(state)
        state.update(scoring="deviance", keep=False)
        if "mse_path_" not in state:
            return
        errors, ratios = state["mse_path_"], state["l1_ratio_"]
        listed = errors.ndim - np.ndim(ratios) == 3
        chosen = np.ravel(errors.mean(-1).min(-1).argmin(-1) if listed else 0 * ratios).astype(int)
        state.update(
            score_path_=errors,
            fold_weights_=np.full(
                errors.shape[-1], 1 / errors.shape[-1]
            ),  # its folds counted alike
            relax_=0 * ratios,
            l1_ratio_=ratios.view(Ratios) if np.ndim(ratios) else ratios,
            _choice={
                "scoring": "deviance",
                "ratio": chosen,
                "share": 0 * chosen,
                "axes": [listed, False],
            },
        )
