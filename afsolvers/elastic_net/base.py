"""What ElasticNet and ElasticNetCV share: a fitted linear model."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from ..runtime.devices import device_for_fitted
from ..samples.affine import affine
from ..samples.checks import check_features
from ..samples.inputs import as_matrix, float_dtype
from .data import Data, Inputs
from .problem import Solution


def warn_if_unconverged(gaps: np.ndarray, objectives: np.ndarray, tol: float) -> None:
    missed = gaps > tol * objectives
    if np.count_nonzero(missed):
        warnings.warn(
            f"{np.count_nonzero(missed)} of {missed.size} fits did not converge: the duality gap "
            f"is up to {(gaps[missed] / objectives[missed]).max():.1e} of the objective, and tol "
            f"is {tol:g}. Raise max_iter.",
            ConvergenceWarning,
            stacklevel=4,
        )


class LinearModel(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Coefficients, their certificate, and what can be computed from them."""

    device: str

    def _store(
        self, inputs: Inputs, data: Data, found: Solution, alphas: np.ndarray, l1_ratio: Any
    ) -> None:
        """Keep a solution of one step for every target."""
        tol, each = data.options.controls.tol, inputs.per_target
        warn_if_unconverged(found.gaps, found.objectives, tol)
        coefs = found.coefs[:, 0].astype(inputs.dtype, copy=False)
        self.coef_ = each(coefs)
        self.intercept_ = each(data.intercepts(coefs, np.arange(len(coefs))).astype(inputs.dtype))
        self.dual_gap_ = each(found.gaps[:, 0] / data.strength)
        self.converged_ = each(found.converged(tol)[:, 0])
        self.n_iter_ = each(np.maximum(found.iterations[:, 0], 1))
        self.device_ = data.design.backend.name
        self._objective = {
            "l1": alphas * l1_ratio,
            "l2": alphas * (1 - l1_ratio),
            "factors": data.options.factors,
            "scale": data.scale,
            "reduction": data.options.reduction,
        }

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
        return affine(X, matrix, self.coef_.T, offset=offset, dtype=dtype, device=self.device)

    def cost(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """The objective that `fit` minimized, evaluated on these samples, for each target."""
        check_is_fitted(self)
        inputs = Inputs.parse(X, y, sample_weight)
        check_features(self, X, inputs.x, reset=False)
        coefs, terms = np.atleast_2d(self.coef_).astype(np.float64), self._objective
        if inputs.y.shape[1] != len(coefs):
            raise ValueError(f"y has {inputs.y.shape[1]} targets, but the model has {len(coefs)}.")
        design, offsets = (
            inputs.design(device_for_fitted(self.device)),
            np.atleast_1d(self.intercept_),
        )
        squares, weight = design.squared_errors(coefs, offsets, np.arange(len(coefs)))
        loss = squares / (2 * weight) * (1 if terms["reduction"] == "mean" else design.n)
        scaled = np.abs(coefs * terms["scale"])
        l1, l2 = scaled @ terms["factors"], scaled**2 @ terms["factors"]
        total = loss + terms["l1"] * l1 + terms["l2"] * l2 / 2
        return total[0] if self.coef_.ndim == 1 else total

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
