"""Ordinary inputs on which other ICA tools go wrong, and inputs that must be refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from afsolvers import EFICA
from benchmarks.ica_problems import FAMILIES, mixture


@pytest.mark.parametrize("dtypes", [("f8", "f8"), ("f4", "f4"), ("f4", "f8")])
def test_an_average_reference_leaves_no_ghost(separates, device, rng, dtypes):
    mixing = rng.normal(size=(5, 4))
    X = (rng.laplace(size=(5000, 4)) @ mixing.T).astype(dtypes[0])
    X = (X - X.mean(1, keepdims=True)).astype(dtypes[1])
    model = separates(X, mixing - mixing.mean(0))
    restored = model.inverse_transform(model.transform(X))
    assert_allclose(restored, X, atol=1e3 * np.finfo(dtypes[0]).eps)
    with pytest.raises(ValueError, match=r"n_components=5 .* rank of X, which is 4"):
        EFICA(5, device=device).fit(X)


@pytest.mark.parametrize("where", [0, 4])
@pytest.mark.parametrize("level", [0, 0.7])
def test_a_flat_channel_is_restored(separates, laplace, where, level):
    X = np.insert(laplace[0], where, level, axis=1)
    model = separates(X, np.insert(laplace[1], where, 0, axis=0))
    assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-11)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("units", [[1e-13] * 4, [1e-13, 1e-5, 1e-13, 1e-5], [1e12, 1, 1e-12, 1]])
def test_units_change_nothing(separates, laplace, units, dtype):
    X, mixing = laplace
    scaled = (X * units).astype(dtype)
    model = separates(scaled, mixing * np.c_[units])
    sources = model.transform(scaled)
    assert_allclose(sources, separates(X, mixing).transform(X), atol=2e-3)
    assert_allclose(model.inverse_transform(sources) / units, X, atol=1e-4)


@pytest.mark.parametrize(("offset", "dtype"), [(1e8, "f8"), (1e4, "f4")])
def test_a_large_offset(separates, laplace, offset, dtype):
    X = (laplace[0] + offset).astype(dtype)
    assert_allclose(separates(X, laplace[1]).transform(X).std(0), 1, atol=1e-3)


def test_an_ill_conditioned_mixing_keeps_every_source(separates, rng):
    left, right = (np.linalg.qr(rng.normal(size=(4, 4)))[0] for _ in range(2))
    mixing = left * [1, 1e-2, 1e-4, 1e-6] @ right
    separates(rng.laplace(size=(5000, 4)) @ mixing.T, mixing)


@pytest.mark.parametrize("fun", ["logcosh", "gauss", "kurtosis", "skewness", "rati", "exp1"])
def test_every_contrast_separates(separates, fun):
    family = FAMILIES["exponential" if fun == "skewness" else "Laplace"]
    separates(*mixture(family, 5000, 4, 1), fun=fun)


@pytest.mark.filterwarnings("ignore:EFICA left out row 100 ")
@pytest.mark.parametrize("fun", ["logcosh", "gauss", "kurtosis", "rati", "exp1"])
def test_an_outlier_in_float32(device, laplace, fun):
    X = laplace[0].astype("f4")
    X[100, 2] = 200 * X[:, 2].std()
    sources = EFICA(fun=fun, device=device, random_state=0).fit_transform(X)
    assert_allclose(sources.std(0), 1, atol=1e-3)


def test_pca_keeps_every_dimension_and_gives_the_same_sources(separates, laplace):
    assert_allclose(separates(*laplace, whiten="pca").components_, separates(*laplace).components_)


def test_layouts_and_containers_agree_and_stay_unchanged(separates, laplace):
    X = np.round(laplace[0] * 500)
    want = separates(X, laplace[1]).components_
    frozen = X.copy()
    frozen.flags.writeable = False
    strided = np.repeat(X, 2, axis=1)[:, ::2]
    for given in (frozen, strided, X[::-1], np.asfortranarray(X), X.astype("i2"), X.tolist()):
        before = np.array(given)
        assert_allclose(separates(given, laplace[1]).components_, want, atol=1e-4 * abs(want).max())
        assert_array_equal(given, before)
    nullable = pytest.importorskip("pandas").DataFrame(X).astype("Int64")
    assert_allclose(separates(nullable, laplace[1]).components_, want, atol=1e-4 * abs(want).max())


def test_a_second_fit_is_as_a_first(separates, laplace):
    other = mixture(FAMILIES["uniform"], 3000, 6, 1)
    refitted = separates(*laplace).fit(other[0])
    assert_array_equal(refitted.components_, separates(*other).components_)
    assert refitted.whitening_.n_pcs_ == 6


@pytest.mark.parametrize("seed", [None, 3, np.random.RandomState(3), np.random.default_rng(3)])
def test_the_global_generator_is_untouched(separates, laplace, seed):
    before = np.random.get_state()
    separates(*laplace, random_state=seed)
    np.testing.assert_equal(np.random.get_state(), before)


def with_value(X, value):
    X = X.copy()
    X[1234, 2] = value
    return X


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X: with_value(X, np.nan), "NaN in channel 2"),
        (lambda X: with_value(X, -np.inf), "infinity in channel 2"),
        (lambda X: X * 0 + 0.7, "no variance"),
        (lambda X: X[:1], "1 sample"),
        (lambda X: X.T, "transpose"),
        (lambda X: X[:, 0], "2D array"),
    ],
)
def test_bad_data_is_named_and_leaves_the_earlier_fit(separates, laplace, spoil, message):
    model = separates(*laplace)
    before = model.transform(laplace[0])
    with pytest.raises(ValueError, match=message):
        model.fit(spoil(laplace[0]))
    assert_array_equal(model.transform(laplace[0]), before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 0}, "n_components"),
        ({"n_components": 1.0}, "n_components"),
        ({"n_components": 3, "n_pcs": 2}, "exceeds n_pcs"),
        ({"n_pcs": 5}, "n_pcs=5 exceeds the rank"),
        ({"n_pcs": "some"}, "n_pcs"),
        ({"n_pcs": 2, "whiten": False}, "needs whitening"),
        ({"whiten": "unit-variance"}, "whiten"),
        ({"fun": "cube"}, "fun"),
        ({"tol": 0}, "tol"),
        ({"tol_finetune": np.nan}, "tol_finetune"),
        ({"max_iter_finetune": -1}, "max_iter_finetune"),
        ({"random_state": "seed"}, "random_state"),
        ({"w_init": np.eye(4, 5)}, "5 columns"),
        ({"w_init": np.eye(4), "n_components": 3}, "4 rows"),
        ({"w_init": np.ones((4, 4))}, "independent"),
        ({"w_init": np.full((4, 4), np.nan)}, "NaN"),
    ],
)
def test_bad_options_are_named(laplace, options, message):
    with pytest.raises(ValueError, match=message):
        EFICA(**options).fit(laplace[0])


def test_running_out_of_iterations_warns(device, laplace):
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = EFICA(max_iter=1, device=device, random_state=0).fit(laplace[0])
    assert not model.converged_ and model.n_iter_ == 1
    X, _ = mixture(FAMILIES["gamma(4)"], 5000, 4, 0)
    with pytest.warns(ConvergenceWarning, match="max_iter_finetune=1"):
        model = EFICA(max_iter_finetune=1, device=device, random_state=0).fit(X)
    assert not model.converged_ and np.isfinite(model.components_).all()


def test_fewer_samples_than_channels_need_n_components(device, rng):
    sources = EFICA(3, device=device, random_state=0).fit_transform(rng.laplace(size=(30, 50)))
    assert_allclose(sources.std(0), np.ones(3))
