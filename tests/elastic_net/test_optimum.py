"""Fits reach the optimum that independent oracles find."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, sparse
from sklearn import linear_model

from afsolvers import ElasticNet, elastic_net_path
from benchmarks.regression_problems import correlated, reservoir
from regression import Objective, assert_optimal, random_problem

SOLVERS = ["auto", "cd", "admm"]


@pytest.mark.parametrize("solver", SOLVERS)
def test_defaults_are_scikit_learns(device, solver, rng):
    X, Y = correlated(rng, 200, 30, 3)
    w = rng.random(200)
    ours = ElasticNet(0.1, solver=solver, device=device).fit(X, Y, w)
    theirs = linear_model.ElasticNet(0.1, tol=1e-14, max_iter=10**5).fit(X, Y, w)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-8)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-7)
    assert ours.converged_.all() and ours.device_ == device


@pytest.mark.parametrize("seed", range(24))
def test_few_features_match_enumeration(device, seed):
    rng = np.random.default_rng(seed)
    X, Y, w, options = random_problem(rng, rng.choice([6, 40]), 3, 2)
    alphas = rng.choice([0, 1e-9, 1e-3, 0.1, 2], 2)
    model = ElasticNet(alphas, solver=SOLVERS[seed % 3], device=device, **options).fit(X, Y, w)
    for t, cost in enumerate(model.cost(X, Y, w)):
        objective = Objective(X, Y[:, t], w, alpha=alphas[t], **options)
        best, rounding = objective(objective.enumerate()), 1e-16 * objective(np.zeros(3))
        assert objective(model.coef_[t]) <= best * (1 + 1e-6) + rounding
        assert cost == pytest.approx(objective(model.coef_[t]), rel=1e-6, abs=rounding)


@pytest.mark.parametrize("seed", range(24))
def test_random_problems_meet_the_optimality_conditions(device, seed):
    rng = np.random.default_rng(100 + seed)
    n, p = [(80, 25), (25, 70), (40, 800), (700, 180)][seed % 4]
    X, Y, w, options = random_problem(rng, n, p, 2)
    given = X
    if seed % 5 < 2:
        X = X * (rng.random(X.shape) < 0.3)
        given = (sparse.csr_array, sparse.csc_matrix)[seed % 2](X)
    settings = {"solver": SOLVERS[seed % 3], "device": device, **options}
    if seed % 7 < 3:
        path = elastic_net_path(given, Y, alphas=12, eps=0.01, sample_weight=w, **settings)
        fits = [(path.alphas[:, i], path.coefs[:, i]) for i in (0, 5, 11)]
    else:
        alphas = rng.choice([0.01, 0.1, 1], 2)
        fits = [(alphas, ElasticNet(alphas, **settings).fit(given, Y, w).coef_)]
    for alphas, coefs in fits:
        assert_optimal(coefs, X, Y, w, alpha=alphas, **options)


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("alpha", [0.2, 1e-3])
def test_tall_data_with_small_and_large_supports(device, rng, alpha, k):
    X, Y = correlated(rng, 9000, 340, k)
    assert_optimal(ElasticNet(alpha, device=device).fit(X, Y).coef_, X, Y, alpha=alpha)


@pytest.mark.parametrize("l1_ratio", [0, 0.003, 1])
def test_20000_features(device, rng, l1_ratio):
    X, y = correlated(rng, 40, 20_000)
    model = ElasticNet(0.5, l1_ratio=l1_ratio, device=device).fit(X, y)
    assert Objective(X, y, alpha=0.5, l1_ratio=l1_ratio).violation(model.coef_) < 1e-4


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_reservoir_states(device, rng, l1_ratio):
    X, Y = reservoir(rng, 1500, 150, 4)
    model = ElasticNet(1e-6, l1_ratio=l1_ratio, device=device).fit(X, Y)
    assert_optimal(model.coef_, X, Y, alpha=1e-6, l1_ratio=l1_ratio)


@pytest.mark.parametrize(
    "options",
    [
        {"path_len": 7},
        {"init": "ridge"},
        {"init": "ridge", "l1_ratio": 1.0, "positive": True},
        {"selection": "random", "random_state": 3},
    ],
)
def test_the_way_there_does_not_change_the_answer(device, rng, options):
    X, Y = correlated(rng, 100, 30, 2, rho=0.9)
    model = ElasticNet([0.05, 0], device=device, **options).fit(X, Y)
    assert_optimal(model.coef_, X, Y, alpha=[0.05, 0], **options)


def test_warm_start_resumes(device, rng):
    X, y = correlated(rng, 100, 30, rho=0.9)
    model = ElasticNet(0.01, warm_start=True, device=device).fit(X, y)
    assert model.n_iter_ > 3
    assert model.fit(X, y).n_iter_ == 1


def test_non_negative_least_squares(device, rng):
    X, y = correlated(rng, 60, 25, rho=0.9)
    model = ElasticNet(0, positive=True, fit_intercept=False, device=device).fit(X, y)
    assert_allclose(model.coef_, optimize.nnls(X, y)[0], atol=1e-9)


def ill_conditioned(rng, n, p):
    u, v = (np.linalg.qr(rng.standard_normal(shape))[0] for shape in ((n, p), (p, p)))
    X = u * np.geomspace(1, 1e-10, p) @ v
    return X, u @ rng.standard_normal((p, 2)) + 1e-3 * rng.standard_normal((n, 2))


@pytest.mark.parametrize("shape", [(400, 60), (9000, 340)])
@pytest.mark.parametrize("alpha", [1e-28, 1e-18])
def test_tiny_ridge_gives_the_qr_answer(device, rng, shape, alpha):
    X, Y = ill_conditioned(rng, *shape)
    options = {"l1_ratio": 0, "reduction": "sum", "fit_intercept": False, "device": device}
    q, r = np.linalg.qr(np.vstack([X, alpha**0.5 * np.eye(shape[1])]))
    want = linalg.solve_triangular(r, q[: len(X)].T @ Y).T
    got = ElasticNet(alpha, **options).fit(X, Y).coef_
    assert np.linalg.norm(got - want) < 1e-5 * np.linalg.norm(want)


@pytest.mark.parametrize("alpha", [1e-28, 1e-16, 1e-11, 1e-8, 1e-6])
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_tiny_l1_penalties_on_ill_conditioned_data(device, rng, alpha, l1_ratio):
    X, Y = ill_conditioned(rng, 300, 40)
    options = {"alpha": alpha, "l1_ratio": l1_ratio, "reduction": "sum"}
    # Evaluating the objective at coefficients of 1e10 is itself only good to about 1e-5.
    within = 1e-4 if alpha < 1e-12 else 1e-6
    model = ElasticNet(**options, device=device).fit(X, Y)
    assert_optimal(model.coef_, X, Y, within=within, **options)


@pytest.mark.parametrize("shape", [(50, 8), (10, 40), (30, 900)])
def test_alpha_zero_gives_the_least_norm(device, rng, shape):
    X, y = correlated(rng, *shape)
    X[:, 3] = X[:, 0] - 2 * X[:, 1]
    want = np.linalg.pinv(X - X.mean(0), 1e-10) @ (y - y.mean())
    assert_allclose(ElasticNet(0, device=device).fit(X, y).coef_, want, atol=1e-9)


def test_least_squares_with_mixed_units_and_dummies(device, rng):
    dummies = np.eye(3)[rng.integers(3, size=200)]
    X = np.c_[1e16 * rng.random(200), dummies, 1e-9 * rng.random(200)]
    want = np.array([2e-16, 1, -3, 2, 4e9])
    got = ElasticNet(0, device=device).fit(X, X @ want + 5).coef_
    got[1:4] -= got[1:4].mean()  # only their differences are determined
    assert_allclose(got, want, rtol=1e-7)


@pytest.mark.parametrize("alpha", [1e-6, 1e-10, 1e-20])
def test_noiseless_lasso_finds_the_true_columns(device, rng, alpha):
    X, b = rng.standard_normal((80, 240)), np.zeros(240)
    b[[3, 50, 77, 200]] = 1, -2, 3, 1.5
    model = ElasticNet(alpha, l1_ratio=1, device=device).fit(X, X @ b)
    assert_allclose(model.coef_, b, atol=1e-5)
    if alpha > 1e-12:
        assert np.flatnonzero(model.coef_).tolist() == [3, 50, 77, 200]
