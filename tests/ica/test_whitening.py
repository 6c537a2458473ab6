import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError

from afsolvers import Whitening


@pytest.fixture
def X(rng):
    return rng.normal(size=(600, 5)) @ rng.normal(size=(5, 5)) + 100


def test_zca_is_the_inverse_root_of_the_covariance(device, X):
    model = Whitening(device=device).fit(X)
    assert_allclose(model.mixing_, linalg.sqrtm(np.cov(X.T, bias=True)), atol=1e-9)
    assert_allclose(model.components_ @ model.mixing_, np.eye(5), atol=1e-9)
    assert_allclose(model.inverse_transform(model.transform(X)), X)


def test_pca_is_scikit_learns(device, X):
    model, pca = Whitening("pca", n_pcs=3, device=device).fit(X), PCA(3, whiten=True).fit(X)
    white = model.transform(X)
    assert_allclose(white * np.sqrt(599 / 600), pca.transform(X), atol=1e-8)
    assert_allclose(model.inverse_transform(white), pca.inverse_transform(pca.transform(X)))
    assert (model.n_pcs_, model.rank_) == (3, 5)


@pytest.mark.parametrize("method", ["zca", "pca"])
def test_dependent_and_flat_channels_in_mixed_units(device, X, method):
    X = np.column_stack([X - 100, X[:, 0] - X[:, 1], np.full(600, 0.7)])
    units = [1e-13, 1e-5, 1, 1e-13, 1e-5, 1e-13, 1]
    model = Whitening(method, device=device).fit(X * units)
    white = model.transform(X * units)
    assert white.shape[1] == {"zca": 7, "pca": 5}[method]
    assert_allclose(linalg.svdvals(white).round(6) ** 2 / 600, np.arange(white.shape[1]) < 5, 1e-6)
    assert_allclose(model.inverse_transform(white) / units, X, atol=1e-8)


def test_auto_stops_at_a_noise_floor_and_only_there(device, rng, X):
    noisy = X @ rng.normal(size=(5, 20)) + 0.05 * rng.normal(size=(600, 20))
    for data, count in ((noisy, 5), (X, 5), (rng.normal(size=(600, 8)), 8)):
        assert Whitening(n_pcs="auto", device=device).fit(data).n_pcs_ == count


def test_batches_give_one_fit_on_repeated_rows(device, rng, X):
    X, weights = X + np.linspace(0, 50, 600)[:, None], rng.integers(0, 4, 600)
    weights[:2] = 0, 1
    model = Whitening(device=device)
    for part in np.split(np.arange(600), [1, 2, 3, 50, 51, 400]):
        model = pickle.loads(pickle.dumps(model))
        model.partial_fit(X[part], sample_weight=weights[part])
        if part[-1] > 40:
            seen = np.repeat(X[: part[-1] + 1], weights[: part[-1] + 1], axis=0)
            assert_allclose(model.transform(X), Whitening().fit(seen).transform(X), atol=1e-8)


def test_one_row_is_accepted_but_not_yet_usable(X):
    model = Whitening().partial_fit(X[:1])
    with pytest.raises(NotFittedError, match="1 sample"):
        model.transform(X)
    assert model.partial_fit(X[1:3]).n_pcs_ == 2


def test_a_refused_batch_changes_nothing(device, X):
    model = Whitening(device=device).fit(X[:300])
    before = model.transform(X)
    for batch, weights in ((X * [1, 1, np.nan, 1, 1], None), (X[:, :4], None), (X, -np.ones(600))):
        with pytest.raises(ValueError, match=r"NaN in channel 2|4 features|negative"):
            model.partial_fit(batch, sample_weight=weights)
    assert_array_equal(model.transform(X), before)
    assert_allclose(model.partial_fit(X[300:]).mixing_, Whitening().fit(X).mixing_, atol=1e-9)


@pytest.mark.parametrize("options", [{"method": "svd"}, {"n_pcs": 0}, {"n_pcs": 6}, {"n_pcs": 0.5}])
def test_bad_options_are_named(X, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Whitening(**options).fit(X)
