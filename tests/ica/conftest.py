import numpy as np
import pytest

from afsolvers import EFICA
from benchmarks.ica_problems import FAMILIES, decibels, isr_by_source, mixture


@pytest.fixture
def laplace():
    """5,000 samples of 4 mixed Laplace sources, and the mixing matrix."""
    return mixture(FAMILIES["Laplace"], 5000, 4, 0)


@pytest.fixture
def separates(device):
    """Fit on the device, and require one finite component a source, with an ISR under -25 dB."""

    def fit(X, mixing, **options):
        model = EFICA(**{"device": device, "random_state": 0, **options}).fit(X)
        assert model.components_.shape == mixing.T.shape
        assert np.isfinite(model.components_).all() and np.isfinite(model.mixing_).all()
        assert decibels(isr_by_source(model.components_, mixing)) < -25
        return model

    return fit
