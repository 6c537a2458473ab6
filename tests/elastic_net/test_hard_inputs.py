"""Inputs that invite a confident, wrong answer."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectFromModel

from afsolvers import ElasticNet, ElasticNetCV, elastic_net_path
from benchmarks.regression_problems import correlated
from regression import assert_optimal


def by_route(route, X, y, alpha, **options):
    """The coefficients and the intercept."""
    if route == "path":
        path = elastic_net_path(X, y, alphas=[10 * alpha, alpha], **options)
        return path.coefs[1], path.intercepts[1]
    model = ElasticNet(alpha, **options)
    if route == "stream":
        for half in np.array_split(np.arange(len(y)), 2):
            model.partial_fit(X[half], y[half])
    elif route == "cv":
        model = ElasticNetCV(alphas=[alpha], cv=2, **options).fit(X, y)
    else:
        model.fit(sparse.csr_array(X) if route == "sparse" else X, y)
    return model.coef_, model.intercept_


ROUTES = pytest.mark.parametrize("route", ["fit", "sparse", "path", "cv", "stream"])


@ROUTES
@pytest.mark.parametrize("others", [10, 600])
def test_a_duration_hidden_in_two_timestamps(device, rng, route, others):
    begun, lasted = 1.7e9 + rng.uniform(0, 3e8, 300), rng.exponential(5, 300)
    X = np.c_[begun, begun + lasted, rng.random((300, others)) < 0.02]
    y = lasted + rng.standard_normal(300)
    coefs, intercept = by_route(route, X, y, 0.1, device=device)
    assert_allclose(coefs[:2], [-1, 1], atol=0.05)
    assert np.std(y - X @ coefs - intercept) < 1.1


@ROUTES
@pytest.mark.parametrize("others", [5, 600])
def test_an_unpenalized_polynomial_in_the_year(device, rng, route, others):
    year, noise = rng.uniform(1990, 2020, 200), rng.standard_normal((200, others))
    y = np.cos((year - 2005) / 3) + noise[:, 0] + 0.1 * rng.standard_normal(200)
    options = {"penalty_factor": np.r_[np.zeros(4), np.ones(others)], "device": device}
    fits = []
    for base in (year, year - 2005):
        X = np.c_[base[:, None] ** np.arange(1, 5), noise]
        coefs, intercept = by_route(route, X, y, 0.1, **options)
        fits.append(X @ coefs + intercept)
    assert_allclose(*fits, atol=5e-3)


@ROUTES
def test_results_are_float32_only_if_that_loses_nothing(device, rng, route):
    X, y = correlated(rng, 400, 5)
    X = X.astype(np.float32)
    assert by_route(route, X, y, 0.01, device=device)[0].dtype == np.float32
    coefs, intercept = by_route(route, X, y + 1.7e9, 0.01, device=device)
    assert coefs.dtype == np.float64 and np.std(y - X @ coefs) < 0.6
    assert intercept - 1.7e9 == pytest.approx(2, abs=0.1)
    coefs, _ = by_route(route, X, y, 0.01, bounds=(-0.1, 0.1), device=device)
    assert np.abs(coefs.astype(float)).max() == 0.1


@ROUTES
def test_shares_that_sum_to_one_but_for_rounding_are_constant(device, rng, route):
    X, y = correlated(rng, 200, 5)
    X[:, 4] = rng.dirichlet(np.ones(7), 200).sum(1)
    assert by_route(route, X, y, 1e-3, standardize=True, device=device)[0][4] == 0


@pytest.mark.parametrize("route", ["fit", "sparse", "path", "cv"])
@pytest.mark.parametrize("p", [12, 900])
def test_a_lasso_leaves_no_crumbs_on_duplicates(device, rng, route, p):
    X, y = correlated(rng, 80, p // 3)
    X = np.c_[X, X, -X]
    coefs, _ = by_route(route, X, y, 0.05, l1_ratio=1, device=device)
    assert_optimal(coefs, X, y, alpha=0.05, l1_ratio=1)
    assert np.count_nonzero(coefs.reshape(3, -1), axis=0).max() == 1


def test_a_full_set_of_unpenalized_dummies(device, rng):
    X, y = correlated(rng, 150, 20)
    X[:, :4] = np.eye(4)[rng.integers(4, size=150)]
    options = {"penalty_factor": np.r_[np.zeros(4), np.ones(16)]}
    model = ElasticNet(0.05, device=device, **options).fit(X, y + X[:, 1])
    assert_optimal(model.coef_, X, y + X[:, 1], alpha=0.05, **options)
    assert model.coef_[:4].sum() == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("model", [ElasticNet(1e-3), ElasticNetCV(alphas=[1e-3])], ids=str)
def test_a_fit_that_is_cut_short_warns(device, rng, model):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model.set_params(max_iter=1, device=device).fit(*correlated(rng, 60, 600, rho=0.99))
    assert not model.converged_ and model.dual_gap_ > 0


def test_options_follow_the_columns_names(rng):
    pandas = pytest.importorskip("pandas")
    X = pandas.DataFrame(rng.standard_normal((100, 3)), columns=["dose", "sex", "age"])
    Y = pandas.DataFrame({"u": X.sum(axis=1), "v": X.sum(axis=1)})
    named = {"penalty_factor": pandas.Series({"age": 0, "sex": 1, "dose": 1})}
    named["bounds"] = None, {"sex": 0.2, "age": 9, "dose": 9}
    model = ElasticNet({"v": 0.01, "u": 100}, **named).fit(X, Y)
    assert model.coef_[0].nonzero()[0].tolist() == [2] and model.coef_[1, 1] == 0.2
    with pytest.raises(ValueError, match=r"Missing: \['sex'\]; unknown: \['gender'\]"):
        ElasticNet(penalty_factor={"age": 0, "dose": 1, "gender": 1}).fit(X, Y)
    with pytest.raises(ValueError, match="column 0 of y is 'v' and was 'u'"):
        ElasticNet().partial_fit(X, Y).partial_fit(X, Y[["v", "u"]])


def test_code_written_for_scikit_learn_runs(rng):
    X = rng.standard_normal((60, 5))
    model = ElasticNet(0.05, precompute=True, copy_X=False, n_jobs=1)
    model.fit(X, X[:, 3], check_input=False)
    assert model.sparse_coef_.indices.tolist() == [3] and json.loads(json.dumps(model.n_iter_)) >= 1
    for chooser in (ElasticNet(0.05, l1_ratio=1), ElasticNetCV(l1_ratio=1)):
        chosen = SelectFromModel(chooser).fit(X, X[:, [1, 4]]).get_support(indices=True)
        assert chosen.tolist() == [1, 4]


@pytest.mark.parametrize("model", [ElasticNet(0.1), ElasticNet(0), ElasticNetCV(alphas=3)], ids=str)
def test_a_fits_pickle_holds_nothing_of_the_rows(rng, model):
    X, y = correlated(rng, 400, 200)
    stored = pickle.dumps(model.fit(X, y))
    assert len(stored) < 5 * 8 * 200
    assert (pickle.loads(stored).predict(X) == model.predict(X)).all()


def test_a_pickled_fit_says_why_it_takes_no_batches(rng):
    X, y = correlated(rng, 40, 3)
    with pytest.raises(ValueError, match="pickled"):
        pickle.loads(pickle.dumps(ElasticNet().fit(X, y))).partial_fit(X, y)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_cost_does_not_depend_on_the_units_of_x(rng, scale):
    X, y = correlated(rng, 80, 6)
    want = ElasticNet(0.1, l1_ratio=1).fit(X, y).cost(X, y)
    model = ElasticNet(0.1 * scale, l1_ratio=1).fit(scale * X, y)
    assert model.cost(scale * X, y) == pytest.approx(want, rel=1e-9)
