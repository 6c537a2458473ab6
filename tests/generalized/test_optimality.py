"""Every loss and penalty reaches its optimum, on every route. AFSOLVERS_CASES sets the count."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn import linear_model

import glm
from afsolvers import ElasticNet, ElasticNetClassifier, elastic_net_path

FAMILIES = ["gaussian", "binomial", "poisson", "multinomial"]
SHAPES = [(120, 8), (200, 30), (90, 120)]


def case(seed):
    rng, family, (n, p) = np.random.default_rng(seed), FAMILIES[seed % 4], SHAPES[seed % 3]
    k = 3 if family == "multinomial" else int(rng.choice([1, 2, 4]))
    X, Y = glm.problem(rng, family, n, p, k, rng.choice([0, 0.6, 0.95]), strength=1)
    w, offset, options = glm.random_options(rng, family, n, p, k)
    route = rng.choice(["dense", "sparse", "gpu"])
    X = X * 10 ** rng.uniform(-1, 1, p) * (route != "sparse" or rng.random(X.shape) < 0.4)
    X += rng.choice([0, 50]) * (route != "sparse" and options["fit_intercept"])
    if np.ndim(w) == 2:
        Y = np.where(w > 0, Y, np.nan)
    return route, X, Y, w, offset, options | {"family": family}


@pytest.mark.only_on("numpy")
@pytest.mark.parametrize("seed", range(int(os.environ.get("AFSOLVERS_CASES", 36))))
def test_the_conditions_hold_and_the_gap_bounds_the_excess(device, gpu, seed):
    check(seed, device)


@pytest.mark.parametrize("seed", range(36, 60, 3))  # which have the smallest shape
def test_the_same_on_every_device(device, gpu, seed):
    check(seed, device)


def check(seed, device):
    route, X, Y, w, offset, options = case(seed)
    given = {"sample_weight": w, "offset": offset, **options}
    path = elastic_net_path(
        sparse.csr_array(X) if route == "sparse" else X,
        Y,
        alphas=3,
        eps=0.05,
        device="gpu" if route == "gpu" else device,
        **given,
    )
    best = elastic_net_path(X, Y, alphas=path.alphas, tol=1e-11, device="numpy", **given)
    for i in range(3):
        objective = glm.Objective(X, Y, w, offset, alpha=path.alphas[..., i], **options)
        assert objective.violation(best.coefs[:, i], best.intercepts[:, i]) < 1e-4
        value, least = (objective(each.coefs[:, i], each.intercepts[:, i]) for each in (path, best))
        assert value - least - 1e-14 * value <= path.dual_gaps[..., i].sum() <= 1e-6 * value


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(int(os.environ.get("AFSOLVERS_CASES", 36))))
def test_the_gap_bounds_the_excess_of_a_fit_that_is_cut_short(seed):
    _, X, Y, w, offset, options = case(seed + 1000)
    given = {"sample_weight": w, "offset": offset, "device": "numpy", **options}
    best = elastic_net_path(X, Y, alphas=2, eps=0.1, **given)
    objective = glm.Objective(X, Y, w, offset, alpha=best.alphas[..., 1], **options)
    least = objective(best.coefs[:, 1], best.intercepts[:, 1])
    for stop in ({"max_iter": 2}, {"max_iter": 12, "solver": "admm"}, {"tol": 1e-2}):
        path = elastic_net_path(X, Y, alphas=best.alphas[..., 1:], **given, **stop)
        value = objective(path.coefs[:, 0], path.intercepts[:, 0])
        assert value - least <= path.dual_gaps.sum() + 1e-14 * value


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.only_on("numpy")
def test_the_first_alpha_is_the_smallest_with_nothing_fitted(device, seed):
    _, X, Y, w, offset, options = case(seed + 2000)
    options |= {"l1_ratio": options["l1_ratio"] or 0.3, "sample_weight": w, "offset": offset}
    path = elastic_net_path(X, Y, alphas=2, eps=0.99, tol=1e-9, device=device, **options)
    penalized = np.broadcast_to(options.get("penalty_factor", 1), path.coefs[:, 0].shape) > 0
    assert not path.coefs[:, 0][penalized].any() and path.coefs[:, 1][penalized].any()


@pytest.mark.parametrize("family", FAMILIES)
def test_cost_is_the_documented_objective(device, rng, family):
    X, Y = glm.problem(rng, family, 100, 12, 3)
    options = {"standardize": True, "feature_groups": list("aabbbcddddee"), "reduction": "sum"}
    w, offset = rng.random(100), rng.normal(0, 0.3, (100, 3))
    for joint in (False, True):
        settings = {"joint": joint, "device": device, **options}
        y, model = Y, ElasticNet(2.0, family=family, **settings)
        if "nomial" in family:
            y = Y.argmax(1) if family == "multinomial" else Y
            model = ElasticNetClassifier(2.0, **settings)
        model.fit(X, y, w, offset=offset)
        objective = glm.Objective(X, Y, w, offset, family=family, alpha=2, joint=joint, **options)
        cost = model.cost(X, y, w, offset=offset)
        assert np.shape(cost) == np.shape(model.dual_gap_) == np.shape(model.converged_)
        assert np.sum(cost) == pytest.approx(objective(model.coef_, model.intercept_), rel=1e-12)
        assert objective.violation(model.coef_, model.intercept_) < 1e-4


@pytest.mark.parametrize("shape", [(100, 20), (40, 300)])
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_shared_features_are_scikit_learns_multitask(device, rng, shape, l1_ratio):
    X, Y = glm.problem(rng, "gaussian", *shape, 5)
    ours = ElasticNet(0.3, l1_ratio=l1_ratio, joint=True, tol=1e-11, device=device).fit(X, Y)
    theirs = linear_model.MultiTaskElasticNet(0.3, l1_ratio=l1_ratio, tol=1e-12, max_iter=10**5)
    assert_allclose(ours.coef_, theirs.fit(X, Y).coef_, atol=2e-5)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=2e-5)


@pytest.mark.parametrize("alpha", [0, 0.1])
def test_counts_are_scikit_learns_poisson_regression(device, rng, alpha):
    X, Y = glm.problem(rng, "poisson", 200, 6)
    exposure = rng.uniform(1, 5, 200)
    ours = ElasticNet(alpha * exposure.mean(), l1_ratio=0, family="poisson", device=device)
    ours.fit(X, Y[:, 0], offset=np.log(exposure))
    theirs = linear_model.PoissonRegressor(alpha=alpha, solver="newton-cholesky", tol=1e-12)
    theirs.fit(X, Y[:, 0] / exposure, exposure)
    assert_allclose(ours.predict(X, offset=np.log(exposure)), theirs.predict(X) * exposure, 1e-7)


def test_many_groups_of_many_sizes(gpu, rng):
    X, Y = glm.problem(rng, "binomial", 60, 1200, 2)
    options = {"feature_groups": rng.integers(300, size=1200)}
    for l1_ratio in (0.01, 0.9):
        options["l1_ratio"] = l1_ratio
        model = ElasticNetClassifier(0.1, device="gpu", **options).fit(X, Y)
        objective = glm.Objective(X, Y, family="binomial", alpha=0.1, **options)
        assert model.coef_.any() and objective.violation(model.coef_, model.intercept_) < 2e-3


def test_bounded_groups_against_a_general_optimizer(device, rng):
    X, Y = glm.problem(rng, "binomial", 80, 6)
    options = {"feature_groups": [0, 0, 0, 1, 1, 1], "bounds": (np.r_[0.05, [-0.1] * 5], 0.2)}
    model = ElasticNetClassifier(0.02, device=device, **options).fit(X, Y[:, 0])
    objective = glm.Objective(X, Y, family="binomial", alpha=0.02, **options)
    bounds = [*zip(options["bounds"][0], [0.2] * 6, strict=True), (None, None)]
    found = optimize.minimize(
        lambda v: objective(v[None, :6], v[6]), np.full(7, 0.1), bounds=bounds, tol=1e-14
    )
    assert_allclose(np.r_[model.coef_[0], model.intercept_], found.x, atol=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize(
    "options", [{}, {"standardize": True, "feature_groups": np.arange(10) // 2}]
)
def test_a_target_with_gaps_is_fitted_on_its_own_rows(device, rng, family, options):
    X, Y = glm.problem(rng, family, 90, 10, 3)
    known, factors = rng.random(Y.shape) < 0.7, rng.uniform(0.5, 2, (3, 5)).repeat(2, 1)
    options = {"alpha": 0.05, "family": family, "tol": 1e-12, **options}
    model = ElasticNet(penalty_factor=factors, device=device, **options)
    scores = model.fit(X, Y := np.where(known, Y, np.nan), known).score(
        X, Y, known, multioutput="raw_values"
    )
    for t, rows in enumerate(known.T):
        alone = ElasticNet(penalty_factor=factors[t], **options).fit(X[rows], Y[rows, t])
        assert_allclose(model.coef_[t], alone.coef_, atol=1e-5)
        assert scores[t] == pytest.approx(alone.score(X[rows], Y[rows, t]), abs=1e-5)


@pytest.mark.parametrize("shape", [(100, 15), (40, 200)])
def test_relaxing_blends_in_least_squares_on_the_support(device, rng, shape):
    X, Y = glm.problem(rng, "gaussian", *shape, 2)
    options = {"alpha": 0.2, "l1_ratio": 1, "tol": 1e-12, "device": device}
    lasso, relaxed = (ElasticNet(relax=share, **options).fit(X, Y) for share in (0, 0.75))
    for t, used in enumerate(lasso.coef_ != 0):
        refit = linear_model.LinearRegression().fit(X[:, used], Y[:, t]).predict(X[:, used])
        want = 0.25 * lasso.predict(X)[:, t] + 0.75 * refit
        assert_allclose(relaxed.predict(X)[:, t], want, atol=1e-5)
    assert ((relaxed.coef_ != 0) == (lasso.coef_ != 0)).all()


def test_an_offset_is_taken_off_squared_errors_targets(device, rng):
    X, Y = glm.problem(rng, "gaussian", 60, 8, 2)
    offset, model = rng.standard_normal(60), ElasticNet(0.1, device=device)
    want = model.fit(X, Y - offset[:, None]).predict(X) + offset[:, None]
    assert_allclose(model.fit(X, Y, offset=offset).predict(X, offset=offset), want)


OF_SUMS = [
    {"feature_groups": np.arange(12) // 3, "standardize": True},
    {"joint": True, "reduction": "sum"},
    {"relax": 0.5, "fit_intercept": False},
    {"penalty_factor": np.arange(24).reshape(2, 12) / 10},
]


@pytest.mark.parametrize("options", OF_SUMS, ids=lambda options: next(iter(options)))
def test_batches_give_one_fit_with_any_penalty(device, rng, options):
    X, Y = glm.problem(rng, "gaussian", 100, 12, 2)
    w, model = rng.random(100), ElasticNet(0.1, tol=1e-12, device=device, **options)
    for rows in np.split(np.arange(100), [30, 31, 70]):
        model.partial_fit(X[rows] + 3, Y[rows], w[rows])
    want = ElasticNet(0.1, tol=1e-12, **options).fit(X + 3, Y, w)
    assert_allclose(model.predict(X), want.predict(X), atol=1e-4)


def test_a_warm_start_saves_iterations_and_a_bad_one_does_no_harm(device, rng):
    X, Y = glm.problem(rng, "poisson", 3000, 80, 4)
    model = ElasticNet(0.02, family="poisson", warm_start=True, path_len=3, device=device).fit(X, Y)
    want = model.set_params(path_len=None).coef_
    assert model.fit(X, Y).n_iter_.max() == 1
    model.coef_ = model.coef_ + 1e3
    assert_allclose(model.fit(X, Y).coef_, want, atol=2e-3)
