"""What ElasticNet and ElasticNetCV share: a fitted linear model."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from ..runtime.devices import device_for_fitted
from ..runtime.threads import limit_threads
from ..samples.affine import affine
from ..samples.checks import check_features
from ..samples.frames import naming_columns
from ..samples.inputs import as_matrix, float_dtype
from ..samples.matrices import HOST
from ..samples.score import r_squared
from .model import penalty
from .model.design import Centres
from .model.inputs import Inputs
from .results import Results

FORMAT = 2
"""Of pickles. One without a number has format 1."""


class LinearModel(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Coefficients, their certificate, and what can be computed from them."""

    device: str
    n_jobs: int | None

    def _store(self, inputs: Inputs, results: Results, alphas: np.ndarray, l1_ratio: Any) -> None:
        """Keep a solution of one step for every target."""
        results.warn()
        each, regression = inputs.per_target, results.regression
        self.coef_ = each(results.coefs[:, 0])
        self.intercept_ = each(results.intercepts[:, 0].astype(results.dtype))
        self.dual_gap_ = each(results.gaps[:, 0])
        self.converged_ = each(results.missed[:, 0] == 0)
        iterations = np.maximum(results.iterations[:, 0], 1)
        self.n_iter_ = int(iterations[0]) if inputs.one_target else iterations
        self.device_ = regression.device.name
        self._objective = {
            "l1": alphas * l1_ratio,
            "l2": alphas * (1 - l1_ratio),
            "factors": regression.options.factors,
            "scale": regression.scale,
            "reduction": regression.options.reduction,
        }

    @property
    def sparse_coef_(self) -> sparse.csr_matrix:
        """`coef_` as a sparse matrix, with a row for each target."""
        check_is_fitted(self)
        return sparse.csr_matrix(np.atleast_2d(self.coef_))

    def predict(self, X: Any) -> Any:
        """Predict from X of shape (n_samples, n_features).

        The result has the axes that y had. A device array, tensor or Dask array gives its own kind.
        """
        if "coef_" not in vars(self):
            check_is_fitted(self)
        matrix = as_matrix(X, "X", allow_sparse=True)
        check_features(self, X, matrix, reset=False)
        dtype = np.promote_types(float_dtype(matrix), self.coef_.dtype)
        offset = np.atleast_1d(self.intercept_)
        with limit_threads(self.n_jobs):
            return affine(X, matrix, self.coef_.T, offset=offset, dtype=dtype, device=self.device)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2 of the predictions, averaged over the targets."""
        return float(r_squared(y, self.predict(X), sample_weight).mean())

    def cost(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """The objective that `fit` minimized, evaluated on these samples, for each target."""
        check_is_fitted(self)
        inputs = Inputs.parse(X, y, sample_weight)
        check_features(self, X, inputs.x, reset=False)
        coefs, terms = np.atleast_2d(self.coef_).astype(np.float64), self._objective
        if inputs.y.shape[1] != len(coefs):
            raise ValueError(f"y has {inputs.y.shape[1]} targets, but the model has {len(coefs)}.")
        centres = Centres(np.zeros(coefs.shape[1]), np.atleast_1d(self.intercept_).astype(float))
        device = device_for_fitted(self.device)
        with limit_threads(self.n_jobs), naming_columns(X=X, y=y), inputs.opened(device) as design:
            loss = design.losses(coefs, np.arange(len(coefs)), centres)
        loss /= design.n if inputs.w is None else inputs.w.sum()
        w1 = terms["factors"] * terms["scale"]
        h = terms["l1"][:, None], terms["l2"][:, None], w1, w1 * terms["scale"], None, None
        total = loss * (1 if terms["reduction"] == "mean" else design.n)
        total += penalty.value(HOST, coefs, *h).sum(1)
        return total[0] if self.coef_.ndim == 1 else total

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format": FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if state.pop("_format", 1) == 1:
            self._upgrade_from_1(state)
        super().__setstate__(state)

    def _upgrade_from_1(self, state: dict[str, Any]) -> None:
        state.update(n_jobs=None, precompute="auto", copy_X=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
