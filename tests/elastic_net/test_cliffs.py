"""Ordinary jobs that a dear method would also get right: they must not need it."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse
from sklearn.exceptions import ConvergenceWarning

from afsolvers import ElasticNet, ElasticNetCV, elastic_net_path
from afsolvers.elastic_net import estimator, methods
from afsolvers.elastic_net.host import working_set
from afsolvers.elastic_net.model import design, sparse_design
from benchmarks.regression_problems import correlated
from regression import Objective, assert_optimal


@pytest.fixture
def without_qr(monkeypatch):
    monkeypatch.setattr(methods, "solve_precisely", None)


def dummies(rng, n, variables, levels):
    columns = levels * np.arange(variables) + rng.integers(levels, size=(n, variables))
    rows = np.arange(n).repeat(variables)
    return sparse.csr_array((np.ones(len(rows)), (rows, columns.ravel())), (n, variables * levels))


def scattered(rng, n, p, density):
    return sparse.csr_array(rng.standard_normal((n, p)) * (rng.random((n, p)) < density))


def assert_ridge_is_certified(model, X, Y, w, **options):
    """Against the normal equations."""
    for b, gap, y in zip(model.coef_, model.dual_gap_, Y.T, strict=True):
        cost = Objective(X.toarray(), y, w, l1_ratio=0, **options)
        best = linalg.solve(cost.A.T @ cost.A + np.diag(cost.l2), cost.A.T @ cost.z, assume_a="pos")
        assert cost(b) - cost(best) <= gap + 1e-14 * cost(b) <= 1e-6 * cost(b)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_one_price_among_many_columns(rng, without_qr, container, l1_ratio):
    X = scattered(rng, 150, 2000, 0.2).toarray()
    y = X[:, :8].sum(1) + rng.standard_normal(150)
    X[:, 0] = 3e7 + 1e7 * (X[:, 0] + rng.standard_normal(150))
    model = ElasticNet(0.05, l1_ratio=l1_ratio, device="numpy").fit(container(X), y)
    assert_optimal(model.coef_, X, y, alpha=0.05, l1_ratio=l1_ratio)


@pytest.mark.parametrize("kind", ["dummies", "wide", "a price", "unpenalized"])
def test_sparse_ridge_needs_only_products(rng, without_qr, monkeypatch, kind):
    X = dummies(rng, 3000, 8, 150) if kind == "dummies" else scattered(rng, 500, 1200, 0.02)
    Y, w = X @ rng.standard_normal((1200, 2)) + rng.standard_normal((X.shape[0], 2)), None
    options = {"alpha": 0.01}
    if kind == "a price":
        X, w = sparse.hstack([1e6 * rng.uniform(1, 2, (500, 1)), X[:, 1:]]), rng.random(500)
    if kind == "unpenalized":
        options["penalty_factor"] = np.r_[0, 0, rng.uniform(0.5, 2, 1198)]
    monkeypatch.setattr(methods, "ridge", None)
    monkeypatch.setattr(methods, "solve_by_working_sets", None)
    model = ElasticNet(l1_ratio=0, device="numpy", **options).fit(X, Y, w)
    assert_ridge_is_certified(model, X, Y, w, **options)


def test_conjugate_gradients_pass_over_an_empty_unpenalized_column(rng, without_qr):
    X, y = scattered(rng, 500, 1200, 0.02), rng.standard_normal(500)
    model = ElasticNet(0.01, l1_ratio=0, device="numpy")
    want = model.fit(X, y).coef_
    model.set_params(penalty_factor=np.r_[0, np.ones(1200)])
    assert_allclose(model.fit(sparse.hstack([np.zeros((500, 1)), X]), y).coef_, np.r_[0, want])


def test_features_that_a_bound_holds_back_stay_out_of_the_working_set(rng, monkeypatch):
    X = rng.standard_normal((60, 3000)) + np.outer(y := rng.standard_normal(60), [1, -1, -1] * 1000)
    sizes, solve_on = [], working_set.solve_on
    monkeypatch.setattr(
        working_set, "solve_on", lambda *given: sizes.append(len(given[2])) or solve_on(*given)
    )
    options = {"alpha": 100.0, "l1_ratio": 0, "positive": True}
    assert_optimal(ElasticNet(device="numpy", **options).fit(X, y).coef_, X, y, **options)
    assert 1000 <= max(sizes) < 2000


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, np.longdouble])
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_wide_columns_are_read_in_their_own_type(rng, dtype, l1_ratio):
    X, Y = rng.random((30, 900)) < 0.4, rng.standard_normal((30, 8))
    model = ElasticNet(0.1, l1_ratio=l1_ratio, device="numpy")
    assert_allclose(model.fit(X.astype(dtype), Y).coef_, model.fit(1.0 * X, Y).coef_, atol=1e-3)


def test_a_gram_matrix_takes_over_from_slow_conjugate_gradients(rng, without_qr, caplog):
    X = scattered(rng, 1300, 1200, 0.004)
    X = sparse.csr_array(X + 0.999 * X[:, np.arange(1200) - 1])
    Y = rng.standard_normal((1300, 2))
    with caplog.at_level("DEBUG", "afsolvers"):
        model = ElasticNet(1e-9, l1_ratio=0, device="numpy").fit(X, Y)
    assert "solved on a gram matrix" in caplog.text
    assert_ridge_is_certified(model, X, Y, None, alpha=1e-9)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("standardize", [False, True])
def test_least_squares_on_dependent_columns(device, rng, without_qr, container, standardize):
    X = np.c_[dummies(rng, 400, 3, 7).toarray(), 50 + rng.standard_normal((400, 3)) * [1, 30, 1e3]]
    X, w = np.c_[X, X[:, [0, 21, 23]] * [1, -2, 4]], rng.uniform(0.5, 2, 400)
    y = X[:, :22] @ rng.standard_normal(22) + rng.standard_normal(400)
    model = ElasticNet(0, standardize=standardize, device=device).fit(container(X), y, w)
    cost = Objective(X, y, w, alpha=0)
    units = np.linalg.norm(cost.A, axis=0) if standardize else 1
    assert_allclose(model.coef_, linalg.lstsq(cost.A / units, cost.z, 1e-12)[0] / units, atol=1e-8)


def test_nearly_dependent_columns_are_not_taken_for_dependent(rng):
    X = rng.standard_normal((200, 6))
    hidden = rng.standard_normal(200)
    X[:, 5] = X[:, 4] + 1e-11 * hidden
    y = hidden + 0.1 * rng.standard_normal(200)
    assert ElasticNet(0, tol=1e-2).fit(X, y).score(X, y) > 0.98


@pytest.mark.parametrize("alpha", [1e-3, 1e-7])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_bounded_ridge_on_wide_sparse_columns(rng, alpha, fit_intercept):
    X, y, w = scattered(rng, 30, 5000, 0.1), rng.standard_normal(30), rng.uniform(0.5, 2, 30)
    options = {"l1_ratio": 0, "positive": True, "fit_intercept": fit_intercept}
    model = ElasticNet(alpha, device="numpy", **options).fit(X, y, w)
    cost = Objective(X.toarray(), y, w, alpha=alpha, **options)
    r = cost.z - cost.A @ model.coef_
    dual = r @ cost.z - r @ r / 2 - (np.maximum(cost.A.T @ r, 0) ** 2).sum() / (2 * alpha)
    assert cost(model.coef_) <= dual * (1 + 1e-6)
    assert model.n_iter_ < 200


@pytest.mark.parametrize(
    ("alpha", "unused"), [(0.5, "solve_gram"), (1e-4, "solve_by_working_sets")]
)
def test_the_pulls_at_zero_choose_between_sets_and_a_gram_matrix(rng, monkeypatch, alpha, unused):
    X, Y = correlated(rng, 600, 500, 2)
    monkeypatch.setattr(methods, unused, None)
    assert_optimal(ElasticNet(alpha, device="numpy").fit(X, Y).coef_, X, Y, alpha=alpha)


@pytest.mark.parametrize("order", "CF")
def test_tall_float32_columns_are_screened_in_pieces(rng, monkeypatch, order):
    X, y = correlated(rng, 4500, 700, rho=0.5)
    X, w = np.asarray(X + 1, np.float32, order), rng.integers(0, 3, 4500)
    monkeypatch.setattr(design.DenseDesign, "gradients", None)
    assert_optimal(ElasticNet(0.2, device="numpy").fit(X, y, w).coef_, X, y, w, alpha=0.2)


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("full", [[0], [299], [3, 4, 150]])
def test_full_columns_far_from_zero_anywhere_in_sparse_data(rng, form, full):
    X, w = scattered(rng, 200, 300, 0.05).toarray(), rng.integers(0, 3, 200)
    X[:, full] = 1e6 + rng.standard_normal((200, len(full)))
    y = X[:, full].sum(1) + X[:, 7] + rng.standard_normal(200)
    X[w == 0] = 0  # so that those columns have holes
    given = sparse.coo_array(X).asformat(form)
    assert_optimal(ElasticNet(0.02).fit(given, y, w).coef_, X, y, w, alpha=0.02)
    assert (given.toarray() == X).all()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 20), (1, 1e4), (1e-25, 0), (1e25, 0)])
def test_screening_in_float32_misses_nothing(rng, order, scale, offset):
    X, y = correlated(rng, 60, 1500, rho=0.9)
    X, w = np.asarray(scale * (X + offset), np.float32, order), rng.integers(0, 3, 60)
    path = elastic_net_path(X, y, alphas=20, eps=0.01, l1_ratio=1, sample_weight=w, device="numpy")
    for step in (6, 19):
        assert_optimal(path.coefs[step], X, y, w, alpha=path.alphas[step], l1_ratio=1)


@pytest.mark.parametrize("container", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("l1_ratio", [0.9, 1])
def test_every_step_of_a_path_on_nearly_equal_columns(rng, container, l1_ratio):
    """Newton steps reuse their factor along it, and sparse descent hands it over on the way."""
    X, y = correlated(rng, 80, 2500, rho=0.995)
    path = elastic_net_path(container(X), y, alphas=40, l1_ratio=l1_ratio, device="numpy")
    for alpha, b in zip(path.alphas[::3], path.coefs[::3], strict=True):
        assert_optimal(b, X, y, alpha=alpha, l1_ratio=l1_ratio)


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_a_sparse_gram_matrix_in_several_bands(rng, form):
    X, w = scattered(rng, 900, 700, 0.05).asformat(form), rng.random(900)
    means = w @ X / w.sum()
    centred = X.toarray() - means
    assert_allclose(sparse_design.centred_gram(X, w, means), centred.T * w @ centred, atol=1e-11)


def test_a_wide_grid_leaves_out_its_useless_end(rng):
    X, y = correlated(rng, 60, 400, noise=2)
    model = ElasticNetCV(l1_ratio=1, alphas=20).fit(X, y)
    assert model.alphas_[-1] == pytest.approx(model.alphas_[0] / 100)
    assert model.alpha_ > 2 * model.alphas_[-1]


@pytest.fixture
def stream(device, rng):
    X, Y = correlated(rng, 300, 12, 2)
    model = ElasticNet(0.05, device=device)
    for rows in np.split(np.arange(300), 10):
        model.partial_fit(X[rows], Y[rows])
    return model, X, Y


def test_a_stream_is_solved_once_when_read(device, request, monkeypatch):
    walks, walk = [], estimator.walk
    monkeypatch.setattr(estimator, "walk", lambda *given: walks.append(0) or walk(*given))
    model, X, Y = request.getfixturevalue("stream")
    assert (len(walks), model.n_samples_seen_) == (0, 300)
    assert model.converged_.all() and model.score(X, Y) > 0.5 and len(walks) == 1
    assert_optimal(model.coef_, X, Y, alpha=0.05)


@pytest.mark.parametrize("use", [lambda m: m, copy.copy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_stream_has_the_options_of_its_last_batch(stream, use):
    model, X, Y = stream
    with pytest.raises(ValueError, match="NaN"):
        model.set_params(alpha=5.0).partial_fit(X * np.nan, Y)
    model = use(model)
    assert_optimal(model.coef_, X, Y, alpha=0.05)
    assert_optimal(model.partial_fit(X, Y).coef_, X, Y, alpha=5.0)


def test_a_fit_replaces_a_stream_that_was_never_read(stream):
    model, X, Y = stream
    restored = pickle.loads(pickle.dumps(model.fit(X[:50], Y[:50, 0])))
    assert_optimal(restored.coef_, X[:50], Y[:50, 0], alpha=0.05)


def test_a_stream_that_is_cut_short_warns_when_read(rng):
    X, y = correlated(rng, 200, 60, rho=0.99)
    model = ElasticNet(1e-4).partial_fit(X[:100], y[:100])
    model.set_params(max_iter=1).partial_fit(X[100:], -y[100:])
    with pytest.warns(ConvergenceWarning):
        assert not model.converged_
