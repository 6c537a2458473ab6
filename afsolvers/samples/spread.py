"""The error of a cross-validation, from those of its folds.

Errors have a first axis of targets and a last of folds, and are NaN where a fold can't score a
target. Weights are for each fold, or for each target and fold.
"""

import numpy as np


def _shares(errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weights = weights.reshape(len(np.atleast_2d(weights)), *[1] * (errors.ndim - 2), -1)
    weights = np.where(np.isnan(errors), 0, weights)
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


def mean_of_folds(errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean, as in glmnet."""
    if weights.ndim == 1 and not np.isnan(mean := errors @ (weights / weights.sum())).any():
        return mean
    return (np.nan_to_num(errors) * _shares(errors, weights)).sum(-1)


def mean_and_spread(errors: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and its standard error, as in glmnet."""
    mean, folds = mean_of_folds(errors, weights), np.count_nonzero(~np.isnan(errors), axis=-1)
    variance = mean_of_folds((errors - mean[..., None]) ** 2, weights)
    return mean, np.sqrt(variance / np.maximum(folds - 1, 1))
