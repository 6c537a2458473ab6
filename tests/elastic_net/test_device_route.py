"""On a GPU the work stays there, and the host's solvers don't cover for it."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from afsolvers import ElasticNet, ElasticNetCV, elastic_net_path
from afsolvers.elastic_net import methods
from afsolvers.elastic_net.model import inputs
from afsolvers.elastic_net.plan import make_plan
from benchmarks.regression_problems import correlated, reservoir
from regression import Objective, assert_optimal, random_problem

SHAPES = {"tall": (300, 140), "wide": (40, 140)}


@pytest.fixture
def alone(gpu, monkeypatch):
    """The GPU, with the host's solvers out of reach."""
    if not gpu.has_float64:
        pytest.skip("without float64, the host has the last word")
    for name in ("solve_gram", "solve_by_working_sets", "solve_precisely", "judged"):
        monkeypatch.setattr(methods, name, None)
    return gpu


def downloaded(gpu):
    return [shape for wait in gpu.downloads for shape in wait]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("solver", ["auto", "admm"])
def test_only_the_result_comes_back(alone, rng, shape, l1_ratio, solver):
    (n, p), k = SHAPES[shape], 12
    X, Y = correlated(rng, n, p, k)
    w = rng.random(n)
    model = ElasticNet(0.1, l1_ratio=l1_ratio, solver=solver, device="gpu").fit(X, Y, w)
    assert_optimal(model.coef_, X, Y, w, alpha=0.1, l1_ratio=l1_ratio)
    assert alone.uploads.count((n, p)) == alone.uploads.count((n, k)) == 1
    assert [shape for shape in downloaded(alone) if min(shape) > 5] == [(k, p)]
    assert len(alone.downloads) <= 16 + model.n_iter_.max() / 10


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_cross_validation_downloads_errors_and_no_folds_coefficients(alone, rng, shape, l1_ratio):
    (n, p), k = SHAPES[shape], 8
    X, Y = correlated(rng, n, p, k, noise=2)
    options = {"alphas": 6, "cv": 3, "l1_ratio": l1_ratio}
    model = ElasticNetCV(device="gpu", **options).fit(X, Y)
    assert [shape for shape in downloaded(alone) if shape[1] == p and shape[0] > 5] == [(k, p)]
    assert max(rows * columns for rows, columns in downloaded(alone)) == k * p
    for t in (0, k - 1):
        assert_optimal(model.coef_[t], X, Y[:, t], alpha=model.alpha_[t], l1_ratio=l1_ratio)


def test_cross_validation_has_the_hosts_errors(gpu, rng):
    X, Y = correlated(rng, 200, 40, 3, noise=2)
    ours, host = (ElasticNetCV(alphas=10, device=name).fit(X, Y) for name in ("gpu", "numpy"))
    assert_allclose(ours.mse_path_, host.mse_path_, rtol=1e-3)
    assert_allclose(ours.alpha_, host.alpha_)


def test_easy_data_need_no_factorization_and_hard_data_one_for_each_precision(alone, rng):
    ElasticNet(0.1, device="gpu").fit(*correlated(rng, 600, 60, 4))
    assert not alone.calls["eigh"] + alone.calls["cholesky"]
    X, Y = reservoir(rng, 600, 60, 4)
    path = elastic_net_path(X, Y, alphas=[1e-4, 1e-5], device="gpu")
    assert 1 <= alone.calls["eigh"] <= 2
    assert_optimal(path.coefs[:, 1], X, Y, alpha=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_products_of_11_bits_change_neither_the_result_nor_much_of_the_work(alone, rng, shape):
    X, Y = correlated(rng, *SHAPES[shape], 6, rho=0.8)
    exact = ElasticNet(0.05, device="gpu").fit(X, Y)

    def rounded(a):
        fraction, exponent = np.frexp(alone.inner.download(a)[0])
        bits = 11 if a.dtype == np.float32 else 53
        return alone.inner.upload(np.ldexp(np.rint(fraction * 2.0**bits), exponent - bits), a.dtype)

    alone.rough_matmul = lambda a, b, tb=False: alone.matmul(rounded(a), rounded(b), tb=tb)
    rough = ElasticNet(0.05, device="gpu").fit(X, Y)
    assert_optimal(rough.coef_, X, Y, alpha=0.05)
    assert rough.converged_.all() and rough.n_iter_.mean() <= 1.2 * exact.n_iter_.mean()


@pytest.fixture
def planned(monkeypatch):
    """Sets what the plan otherwise decides on."""
    return lambda **facts: monkeypatch.setattr(
        inputs, "make_plan", lambda *job: replace(make_plan(*job), exact_size=0, **facts)
    )


def test_strong_convexity_proves_a_lasso_sooner(alone, rng, planned):
    (X, Y), counts = correlated(rng, 600, 60, 8, rho=0.7), []
    for on in (False, True):
        planned(probes=on)
        model = ElasticNet(0.01, l1_ratio=1, device="gpu").fit(X, Y)
        assert_optimal(model.coef_, X, Y, alpha=0.01, l1_ratio=1)
        counts.append(model.n_iter_.mean())
    assert counts[1] < 0.8 * counts[0]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(16))
def test_the_bound_from_strong_convexity_holds_far_from_the_optimum(alone, planned, seed):
    planned(probes=True)
    rng = np.random.default_rng(seed)
    X, y = correlated(rng, 40, 4, rho=rng.choice([0, 0.9, 0.999]))
    X *= 10 ** rng.uniform(-1, 1, 4)
    options = {"alpha": 0.05, "l1_ratio": rng.choice([0.3, 1])}
    options |= {"bounds": (-0.2, 1.0), "penalty_factor": rng.random(4)} if seed % 2 else {}
    objective = Objective(X, y, None, **options)
    lowest = objective(objective.enumerate())
    for count in (1, 4, 12):
        model = ElasticNet(max_iter=count, device="gpu", **options).fit(X, y)
        assert objective(model.coef_) - lowest <= model.dual_gap_ + 1e-13


@pytest.mark.parametrize("seed", range(12))
def test_awkward_problems_reach_their_optimum_with_that_bound(gpu, planned, seed):
    planned(probes=True)
    X, Y, w, options = random_problem(np.random.default_rng(seed), 120, 12, 2)
    model = ElasticNet(0.03, device="gpu", **options).fit(X, Y, w)
    assert_optimal(model.coef_, X, Y, w, alpha=0.03, **options)


def test_a_full_device_walks_its_paths_in_fewer_iterations(alone, rng, planned):
    (X, Y), counts = correlated(rng, 600, 60, 4, rho=0.85), []
    for count in (120, 4):
        planned(abreast=count)
        model = ElasticNet(0.005, path_len=30, device="gpu").fit(X, Y)
        assert_optimal(model.coef_, X, Y, alpha=0.005)
        counts.append(model.n_iter_.mean())
    assert counts[1] < 0.75 * counts[0]


@pytest.mark.parametrize("count", [1, 5, 8])
@pytest.mark.parametrize("seed", range(4))
def test_every_step_is_in_its_place_however_paths_are_cut(gpu, planned, seed, count):
    planned(abreast=count)
    X, Y, w, options = random_problem(np.random.default_rng(seed), 120, 12, 2)
    alphas = [3, 1, 1, 0.999, 0.1, 0.03, 0.002]
    path = elastic_net_path(X, Y, sample_weight=w, alphas=alphas, device="gpu", **options)
    for step, alpha in enumerate(alphas):
        assert_optimal(path.coefs[:, step], X, Y, w, alpha=alpha, **options)


@pytest.mark.parametrize("options", [{}, {"bounds": (-0.5, 1.0), "penalty_factor": np.arange(60)}])
def test_admm_alone_reaches_the_optimum(alone, rng, options):
    X, Y = reservoir(rng, 600, 60, 4)
    model = ElasticNet(1e-5, solver="admm", device="gpu", **options).fit(X, Y)
    assert model.n_iter_.max() < 2000
    assert_optimal(model.coef_, X, Y, alpha=1e-5, **options)


@pytest.mark.parametrize(("n", "p", "most"), [(300, 140, 4), (60, 400, 4)])
def test_ridge_decomposes_once_a_fold_however_many_batches(alone, rng, monkeypatch, n, p, most):
    monkeypatch.setenv("AFSOLVERS_DEVICE_MEMORY", "40000000")
    X, Y = correlated(rng, n, p, 600)
    ElasticNetCV(l1_ratio=0, alphas=20, eps=1e-4, cv=3, device="gpu").fit(X, Y)
    assert 3 <= alone.calls["eigh"] <= most


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("solver", ["auto", "admm"])
def test_operations_an_iteration_do_not_grow(alone, rng, solver):
    def operations(p, k, iterations):
        X, Y = correlated(rng, 300, p, k, rho=0.99)
        alone.reset()
        ElasticNet(1e-4, solver=solver, max_iter=iterations, device="gpu").fit(X, Y)
        return alone.calls.total(), len(alone.downloads)

    small, large = (
        np.subtract(operations(*size, 9), operations(*size, 3)) for size in ((9, 2), (90, 30))
    )
    assert small[0] == large[0] > 0
    assert small[1] == large[1] == 0


def test_a_device_without_float64_does_the_bulk_and_loses_nothing(gpu, rng):
    gpu.has_float64 = False
    X, Y = reservoir(rng, 600, 60, 3)
    X += 1e4
    model = ElasticNet(1e-5, device="gpu").fit(X, Y)
    assert gpu.calls["matmul"] + gpu.calls["rough_matmul"] >= 0.8 * model.n_iter_.max()
    assert_optimal(model.coef_, X, Y, alpha=1e-5)
    assert_allclose(model.predict(X), X @ model.coef_.T + model.intercept_, atol=1e-7)


@pytest.mark.parametrize("estimator", [ElasticNet, ElasticNetCV])
def test_wide_ridge_on_constant_columns_predicts_the_mean(gpu, device, rng, estimator):
    X, Y = np.full((40, 300), 3.0), rng.standard_normal((40, 2))
    for name in (device, "gpu"):
        model = estimator(l1_ratio=0, device=name).fit(X, Y)
        assert not model.coef_.any() and model.converged_.all()
        assert_allclose(model.intercept_, Y.mean(0))


def test_cd_is_a_host_method(gpu, rng):
    X, Y = correlated(rng, 200, 20, 3)
    model = ElasticNet(0.1, solver="cd", device="gpu").fit(X, Y)
    assert gpu.calls["matmul"] <= 4
    assert_optimal(model.coef_, X, Y, alpha=0.1)


@pytest.mark.parametrize(
    ("name", "l1_ratio"), [*product(["yeast", "tecator", "riboflavin"], [0, 0.5]), ("yeast", 1)]
)
def test_real_data_are_fitted_and_cross_validated_there(
    alone, dataset, monkeypatch, name, l1_ratio
):
    X, y = dataset(name)["X"], dataset(name)["y"]
    steps = 4 if name == "riboflavin" else 30
    model = ElasticNetCV(alphas=steps, cv=3, l1_ratio=l1_ratio, device="gpu").fit(X, y)
    host = ElasticNet(model.alpha_, l1_ratio=l1_ratio, tol=1e-10)
    monkeypatch.undo()
    assert_allclose(model.cost(X, y), host.set_params(device="numpy").fit(X, y).cost(X, y), 1e-6)
    assert np.all(model.dual_gap_ <= 1e-6 * model.cost(X, y))
