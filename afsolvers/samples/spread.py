"""The error of a cross-validation, from those of its folds."""

import numpy as np


def mean_and_spread(errors: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the last axis, of folds, and its standard error, both as in glmnet."""
    shares = weights / weights.sum()
    mean = errors @ shares
    return mean, np.sqrt((errors - mean[..., None]) ** 2 @ shares / max(len(shares) - 1, 1))
