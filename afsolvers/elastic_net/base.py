"""What the estimators share: a fitted linear model."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from ..runtime.devices import device_for_fitted
from ..runtime.progress import progress
from ..runtime.threads import limit_threads
from ..samples.affine import affine
from ..samples.checks import check_choice, check_features
from ..samples.frames import column_names, naming_columns
from ..samples.inputs import as_matrix, float_dtype, to_host
from ..samples.matrices import HOST
from ..samples.score import r_squared
from .fitters import approach
from .generalized.paths import Paths
from .generalized.response import Response, packed
from .generalized.samples import Samples
from .generalized.walk import Walker
from .model.design import Centres
from .model.family import FAMILIES
from .model.groups import Groups, root_sizes
from .model.inputs import Inputs
from .model.options import Options
from .model.weights import weighted_targets
from .predictions import mean_of, with_offset
from .results import Results
from .search.measures import deviances

FORMAT = 2
"""Of pickles. One without a number has format 1."""


class LinearModel(BaseEstimator):
    """Coefficients, their certificate, and what can be computed from them."""

    device: str
    n_jobs: int | None
    l1_ratio: Any
    verbose: bool

    def _store(
        self,
        inputs: Inputs,
        options: Options,
        results: Results | Paths,
        alphas: np.ndarray,
        l1_ratio: Any,
    ) -> None:
        """Keep a solution of one step for every model."""
        results.warn()
        each, regression = inputs.per_target, results.regression
        self.coef_ = each(results.coefs[:, 0])
        self.intercept_ = each(results.intercepts[:, 0].astype(results.dtype))
        self.dual_gap_ = per_model(inputs, results.gaps[:, 0])
        self.converged_ = per_model(inputs, results.missed[:, 0] == 0)
        iterations = per_model(inputs, np.maximum(results.iterations[:, 0], 1))
        self.n_iter_ = iterations if iterations.ndim else int(iterations)
        self.device_ = regression.device.name
        self._objective = {
            "l1": alphas * l1_ratio,
            "l2": alphas * (1 - l1_ratio),
            "factors": options.factors,
            "scale": results.problem.scale if isinstance(results, Paths) else regression.scale,
            "reduction": options.reduction,
            "family": options.family.name,
            "groups": options.groups,
            "joint": options.joint,
        }

    def _walk(self, inputs: Inputs, walker: Walker, alphas: np.ndarray, warm: bool) -> None:
        """A single fit, by the solvers for any loss and penalty."""
        problem, steps, start = walker.problem, getattr(self, "path_len", None) or 1, None
        path = (
            approach(walker.alpha_max(self.l1_ratio), alphas, steps)
            if steps > 1
            else alphas[:, None]
        )
        if (
            warm
            and hasattr(self, "coef_")
            and np.size(self.coef_) == problem.response.k * problem.p
        ):
            start = (
                self.coef_.reshape(-1, problem.p),
                np.resize(self.intercept_, problem.response.k),
            )
        paths, relax = Paths(walker, 1), np.repeat(problem.options.relax, len(alphas))
        fits = walker.fits(
            np.arange(len(alphas)), path, self.l1_ratio, refit=bool(relax.any()), start=start
        )
        with progress(self.verbose, type(self).__name__, path.size, "fit") as tick:
            for fitted in fits:
                paths.add(fitted, relax, steps - 1)
                tick(len(fitted.rows))
        self._store(inputs, problem.options, paths, alphas, self.l1_ratio)

    @property
    def sparse_coef_(self) -> sparse.csr_matrix:
        """`coef_` as a sparse matrix, with a row for each target."""
        check_is_fitted(self)
        return sparse.csr_matrix(np.atleast_2d(self.coef_))

    def _predictor(self, X: Any, offset: Any, flat: bool = False) -> Any:
        if "coef_" not in vars(self):
            check_is_fitted(self)
        matrix = as_matrix(X, "X", allow_sparse=True)
        check_features(self, X, matrix, reset=False)
        dtype = np.promote_types(float_dtype(matrix), self.coef_.dtype)
        weights, intercepts = (
            self.coef_[0] if flat else self.coef_.T,
            np.atleast_1d(self.intercept_),
        )
        with limit_threads(self.n_jobs):
            found = affine(X, matrix, weights, offset=intercepts, dtype=dtype, device=self.device)
        return with_offset(found, offset, len(intercepts))

    def _inputs(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Inputs:
        """For a fitted model."""
        return Inputs.parse(X, y, sample_weight, offset)

    def cost(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Any:
        """The objective that `fit` minimized, evaluated on these samples, for each target. Targets
        or classes that are fitted as one model have one."""
        check_is_fitted(self)
        inputs = self._inputs(X, y, sample_weight, offset)
        check_features(self, X, inputs.x, reset=False)
        coefs, terms = np.atleast_2d(self.coef_).astype(np.float64), self._objective
        (k, p), labels = coefs.shape, terms["groups"]
        if inputs.y.shape[1] != k:
            raise ValueError(f"y has {inputs.y.shape[1]} targets, but the model has {k}.")
        response = Response.of(inputs, FAMILIES[terms["family"]], terms["joint"])
        whole = replace(inputs, y=packed(inputs))
        with (
            limit_threads(self.n_jobs),
            naming_columns(X=X, y=y),
            whole.opened(device_for_fitted(self.device)) as design,
        ):
            samples = Samples.of(design, response, Centres(np.zeros(p), np.zeros(k)))
            b = samples.xp.upload(np.c_[coefs, np.atleast_1d(self.intercept_)], np.float64)
            losses = (
                deviances(design, samples, b)
                / 2
                * (1 if terms["reduction"] == "mean" else design.n)
            )
        # Not by `Grouped`, which counts on the solvers' units: these may be of any size.
        scaled = coefs * terms["scale"]
        norms = Groups(labels, k if terms["joint"] else 1).norms(HOST, scaled)
        l1 = terms["l1"][:, None] * root_sizes(labels) * (scaled / np.where(norms > 0, norms, 1))
        slopes = terms["factors"] * (l1 + terms["l2"][:, None] / 2 * scaled)
        total = losses + (slopes * scaled).sum(1)
        return total if np.ndim(self.dual_gap_) else total.sum()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format": FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if state.pop("_format", 1) == 1:
            self._upgrade_from_1(state)
        super().__setstate__(state)

    def _upgrade_from_1(self, state: dict[str, Any]) -> None:
        state.update(n_jobs=None, precompute="auto", copy_X=True)
        state.update(family="gaussian", feature_groups=None, joint=False, relax=0.0)
        if "_objective" in state:
            state["_objective"] |= {"family": "gaussian", "groups": None, "joint": False}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def per_model(inputs: Inputs, array: np.ndarray) -> Any:
    """An array with a leading axis of models, less that axis unless the models are y's columns."""
    return array[0] if inputs.one_target or len(array) < inputs.y.shape[1] else array


class Regressor(MultiOutputMixin, RegressorMixin, LinearModel):
    """A model of numbers or of counts."""

    family: str

    def _family(self) -> str:
        if self.family in ("binomial", "multinomial"):
            raise ValueError(f"For family={self.family!r}, use ElasticNetClassifier or its CV.")
        check_choice("family", self.family, ("gaussian", "poisson"))
        return self.family

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """Predict the mean from X of shape (n_samples, n_features).

        The result has the axes that y had. A device array, tensor or Dask array gives its own kind.
        """
        return mean_of(self._predictor(X, offset), FAMILIES[self._objective["family"]], 1)

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        multioutput: str = "uniform_average",
    ) -> Any:
        """R^2 of the predictions: the mean over the targets, or with "raw_values" each one's."""
        check_choice("multioutput", multioutput, ("uniform_average", "raw_values"))
        predicted = self.predict(X, offset=offset)
        with naming_columns(y=y):
            targets = as_matrix(y, "y", vector=True)
            filled, w, own = weighted_targets(targets, sample_weight, column_names(y))
        if own is None:
            scores = r_squared(y if filled is targets else filled, predicted, w)
        else:
            columns = zip(to_host(filled).T, to_host(predicted).T, own.T, strict=True)
            scores = np.concatenate([r_squared(*each) for each in columns])
        return scores if multioutput == "raw_values" else float(scores.mean())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family == "poisson"
        return tags
