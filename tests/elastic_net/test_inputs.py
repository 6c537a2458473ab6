"""Awkward, differently stored and bad input."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from afsolvers import ElasticNet, elastic_net_path
from benchmarks.regression_problems import correlated
from regression import Objective, assert_optimal

SHAPES = [(60, 6), (30, 900)]  # a Gram matrix, and working sets


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("solver", ["auto", "admm"])
def test_a_constant_target(device, rng, shape, solver):
    X, Y = correlated(rng, *shape, 3)
    Y[:, 1] = 0.7
    model = ElasticNet(0.1, solver=solver, device=device).fit(X, Y)
    assert not model.coef_[1].any() and model.intercept_[1] == 0.7 and model.converged_.all()
    assert_allclose(model.coef_[2], ElasticNet(0.1).fit(X, Y[:, 2]).coef_, atol=1e-7)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("alpha", [0, 0.01])
def test_constant_columns(device, rng, shape, alpha, container):
    X, y = correlated(rng, *shape)
    w = rng.random(len(X))
    w[:7], X[:, 0], X[7:, 1] = 0, 0.7, -1e9 / 3
    model = ElasticNet(alpha, standardize=True, device=device)
    assert not model.fit(container(X), y, w).coef_[:2].any()
    assert not model.fit(container(X[:, :2]), y, w).coef_.any()
    assert model.intercept_ == pytest.approx(np.average(y, weights=w))


def test_integer_weights_repeat_rows(device, rng):
    X, y = correlated(rng, 50, 8)
    w = rng.integers(0, 4, 50)
    options = {"alphas": 10, "standardize": True, "device": device}
    weighted = elastic_net_path(X, y, sample_weight=w, **options)
    repeated = elastic_net_path(X.repeat(w, 0), y.repeat(w), **options)
    assert_allclose(weighted.alphas, repeated.alphas)
    assert_allclose(weighted.coefs, repeated.coefs, atol=1e-10)


@pytest.mark.parametrize("shape", [(200, 60), (40, 900)])
@pytest.mark.parametrize("solver", ["auto", "cd", "admm"])
def test_running_out_of_iterations_is_honest(device, rng, shape, solver):
    X, y = correlated(rng, *shape, rho=0.99)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = ElasticNet(0.003, max_iter=2, solver=solver, device=device).fit(X, y)
    above = model.cost(X, y) - ElasticNet(0.003).fit(X, y).cost(X, y)
    assert not model.converged_ and model.n_iter_ == 2
    assert 0 < above <= model.dual_gap_ < np.inf


def test_float32_with_an_offset_and_indicators(device, rng):
    for X in (rng.standard_normal((200_000, 4)) + 1e4, rng.random((50_000, 6)) < 0.3):
        X = X.astype(np.float32)
        y = ((X - X[0]) @ np.arange(X.shape[1]) + rng.standard_normal(len(X))).astype(np.float32)
        model = ElasticNet(1e-3, device=device).fit(X, y)
        # Rounded to float32, coefficients would move predictions of 1e4 by too much.
        assert model.coef_.dtype == model.predict(X).dtype == ("f4" if X.max() == 1 else "f8")
        assert_optimal(model.coef_, X, y, alpha=1e-3)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("scale", "offset"), [(1e-13, 0), (1e13, 0), (1, 1e8)])
def test_units_and_offsets(device, rng, shape, scale, offset):
    X, y = correlated(rng, *shape)
    model = ElasticNet(0.05, standardize=True, device=device)
    want = model.fit(X, y).coef_
    assert_allclose(model.fit(X * scale + offset, y + offset).coef_ * scale, want, atol=1e-5)


@pytest.mark.parametrize(("x", "y"), [((9, 3), (9, 1)), ((9, 1), (9,)), ((1, 3), (1,))])
def test_predict_has_the_shape_of_y(device, rng, x, y):
    X, y = rng.random(x), rng.random(y)
    assert ElasticNet(0.01, device=device).fit(X, y).predict(X).shape == y.shape


def _read_only(a):
    a = a.copy()
    a.flags.writeable = False
    return a


def _nullable(a):
    pandas = pytest.importorskip("pandas")
    return (pandas.DataFrame if a.ndim == 2 else pandas.Series)(a).astype("Int64")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "store",
    [
        *(lambda a, t=t: a.astype(t) for t in (np.uint8, np.float16, ">f8", object, np.longdouble)),
        np.ndarray.tolist,
        np.asfortranarray,
        lambda a: a[::-1].copy()[::-1],
        lambda a: a.repeat(2, -1)[..., ::2],
        _read_only,
        _nullable,
    ],
)
def test_storage_does_not_matter(device, rng, shape, store):
    X, y = rng.integers(0, 256, shape).astype(float), rng.integers(0, 256, shape[0]).astype(float)
    want = ElasticNet(100.0).fit(X, y)
    given = store(X.copy()), store(y.copy())
    model = ElasticNet(100.0, device=device).fit(*given)
    assert_allclose(model.coef_, want.coef_, atol=1e-7)
    assert_allclose(model.predict(given[0]), want.predict(X), rtol=1e-5)
    assert_array_equal(np.asarray(given[0], float), X)
    assert_array_equal(np.asarray(given[1], float), y)


def test_booleans(device, rng):
    X, y = rng.random((300, 5)) < 0.9, rng.random(300) < 0.9
    model = ElasticNet(1e-4, device=device).fit(X, y)
    assert Objective(X, y, alpha=1e-4).violation(model.coef_) < 1e-10


def _with(a, index, value):
    a = a.copy()
    a[index] = value
    return a


BAD_DATA = {
    "X contains NaN in column 2": lambda X, y: (_with(X, (5, 2), np.nan), y),
    "X contains infinity": lambda X, y: (_with(X, (5, 2), np.inf), y),
    "X contains NaN": lambda X, y: (sparse.csr_array(_with(X, (5, 2), np.nan)), y),
    "y contains NaN": lambda X, y: (X, _with(y, 3, np.nan)),
    "y contains infinity": lambda X, y: (sparse.csr_array(X), _with(y, 3, np.inf)),
    "too large": lambda X, y: (X * 1e200, y),
    "masked": lambda X, y: (np.ma.masked_greater(X, 1), y),
    "inconsistent numbers of samples": lambda X, y: (X, y[1:]),
    "negative weights": lambda X, y: (X, y, _with(y * y, 0, -1)),
    "all zero": lambda X, y: (X, y, 0 * y),
    "sample_weight contains NaN": lambda X, y: (X, y, y * np.nan),
    "sample_weight has shape": lambda X, y: (X, y, [1, 2]),
}
BAD_OPTIONS = [
    {"alpha": -1},
    {"alpha": np.nan},
    {"alpha": [1, 2]},
    {"alpha": "big"},
    {"l1_ratio": 1.5},
    {"reduction": "avg"},
    {"solver": "lars"},
    {"selection": "greedy"},
    {"init": "ones"},
    {"tol": -1},
    {"max_iter": 0},
    {"path_len": 2.5},
    {"standardize": "yes"},
    {"device": "tpu"},
    {"penalty_factor": [1, -1, 1, 1]},
    {"penalty_factor": [1, 1]},
    {"bounds": (1, 0)},
    {"bounds": (None, -1), "positive": True},
    {"bounds": 3},
    {"penalty_factor": np.inf, "bounds": (1, 2)},
]


@pytest.mark.parametrize("message", BAD_DATA)
def test_bad_data_is_named_and_leaves_the_fit(device, rng, message):
    X, y = correlated(rng, 30, 6)
    model = ElasticNet(0.1, device=device).fit(X[:, :4], y)
    before = model.predict(X[:, :4])
    with pytest.raises(ValueError, match=message):
        model.fit(*BAD_DATA[message](X, y))
    assert_array_equal(model.predict(X[:, :4]), before)


@pytest.mark.parametrize("options", BAD_OPTIONS, ids=str)
def test_bad_options_are_named(rng, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ElasticNet(**options).fit(*correlated(rng, 30, 4))


def test_nan_is_refused_in_a_column_that_the_model_ignores(device, rng):
    X, y = correlated(rng, 30, 40)
    model = ElasticNet(1e3, device=device).fit(X, y)
    for method in (model.predict, lambda X: model.cost(X, y)):
        with pytest.raises(ValueError, match="NaN in column 7"):
            method(_with(X, (4, 7), np.nan))
