"""How much of each source leaks into each estimate, predicted without ground truth."""

import numpy as np

from .gaussianity import looks_gaussian
from .scores import Scores


def predicted_isr(scores: Scores, n_samples: int, dimensions: int) -> np.ndarray:
    """The power of source l in estimate k relative to source k's own, at most 1; 0 for k = l.

    It is V_k (V_l + 1) / (N (V_k + V_l + 1)), written with I = 1 / V so that a Gaussian source
    can have I = 0.
    """
    gaussian = looks_gaussian(scores.significance, dimensions)
    own = np.where(gaussian, 0.0, scores.precision)[:, None]
    other = own.T
    isr = (1 + other) / np.maximum(n_samples * (own + other + own * other), 1 + other)
    np.fill_diagonal(isr, 0)
    return isr
