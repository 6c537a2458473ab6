"""What `Whitening` and `EFICA` share: a linear map of the centred channels, and the way back."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ..samples.affine import affine
from ..samples.checks import check_features
from ..samples.inputs import as_matrix, float_dtype


class LinearTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A transformer whose `fit` sets `mean_`, `components_` and `mixing_`."""

    device: str
    mean_: np.ndarray
    components_: np.ndarray
    mixing_: np.ndarray

    def transform(self, X: Any) -> Any:
        """`(X - mean_) @ components_.T`, for X of shape (n_samples, n_channels).

        Device arrays and tensors come back as such, and Dask arrays stay lazy.
        """
        matrix, (first, *others) = self._channels(X), self._forward()
        result = self._map(X, matrix, first, centre=self.mean_)
        for weights in others:
            result = self._map(result, as_matrix(result, "X"), weights)
        return result

    def inverse_transform(self, X: Any) -> Any:
        """`X @ mixing_.T + mean_`: from the output of `transform` back to the channels."""
        check_is_fitted(self)
        matrix = as_matrix(X, "X")
        if matrix.shape[1] != self._n_features_out:
            raise ValueError(
                f"X has {matrix.shape[1]} columns, but {type(self).__name__} has "
                f"{self._n_features_out} components."
            )
        *others, last = self._backward()
        for weights in others:
            X = self._map(X, matrix, weights)
            matrix = as_matrix(X, "X")
        return self._map(X, matrix, last, offset=self.mean_)

    def _forward(self) -> list[np.ndarray]:
        """The factors of `components_.T`."""
        return [self.components_.T]

    def _backward(self) -> list[np.ndarray]:
        """The factors of `mixing_.T`."""
        return [self.mixing_.T]

    def _channels(self, X: Any) -> Any:
        check_is_fitted(self)
        matrix = as_matrix(X, "X")
        check_features(self, X, matrix, reset=False)
        return matrix

    def _map(self, X: Any, matrix: Any, weights: np.ndarray, **parts: np.ndarray) -> Any:
        return affine(X, matrix, weights, dtype=float_dtype(matrix), device=self.device, **parts)

    @property
    def _n_features_out(self) -> int:
        return self._forward()[-1].shape[1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
