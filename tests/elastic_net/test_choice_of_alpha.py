"""Cross-validation finds the least error, and its shortcuts agree with refitting."""

import warnings

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn import model_selection as ms
from sklearn.pipeline import make_pipeline

from afsolvers import ElasticNetCV
from afsolvers.elastic_net.search import leave_out, ridge_errors
from afsolvers_backends import get_backend
from benchmarks.measure import peak_memory
from benchmarks.regression_problems import correlated, reservoir


def least_errors(model):
    return (model.mse_path_ @ model.fold_weights_).min(-1)


def unscaled(rng):
    X, Y = correlated(rng, 200, 12, 3, noise=0.1)
    return X * np.r_[1e5, np.ones(11)], Y


DATA = {
    "reservoir": lambda rng: reservoir(rng, 500, 40, 3),
    "unscaled": unscaled,
    "mixed noise": lambda rng: correlated(rng, 150, 20, 3, 0.95, np.array([1e-4, 0.1, 3])),
    "wide": lambda rng: correlated(rng, 40, 300, 3),
}


@pytest.mark.parametrize("name", DATA)
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_the_default_grid_is_as_good_as_a_far_longer_one(rng, name, l1_ratio):
    X, Y = DATA[name](rng)
    model = ElasticNetCV(l1_ratio=l1_ratio, alphas=60, cv=3, device="numpy").fit(X, Y)
    assert model.alphas_.shape == (3, 60) and (np.diff(model.alphas_) < 0).all()
    long = ElasticNetCV(l1_ratio=l1_ratio, eps=1e-4 if name == "wide" else 1e-13, alphas=130, cv=3)
    long.set_params(device="numpy")
    assert (least_errors(model) <= 1.05 * least_errors(long.fit(X, Y))).all()


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_fat_in_meat_from_spectra(dataset, l1_ratio):
    X, y = dataset("tecator")["X"], dataset("tecator")["y"][:, 1]
    model = ElasticNetCV(l1_ratio=l1_ratio, alphas=40, standardize=True, device="numpy")
    assert np.mean((model.fit(X[:172], y[:172]).predict(X[172:]) - y[172:]) ** 2) < 4.5


@pytest.mark.parametrize("grid", [{"eps": 0.1}, {"alphas": [3, 1]}])
def test_the_end_of_a_users_grid_warns(rng, grid):
    with pytest.warns(UserWarning, match="smallest of the grid"):
        model = ElasticNetCV(**grid).fit(*correlated(rng, 100, 5, noise=0.01))
    assert model.alpha_ == model.alphas_[-1]


def test_a_fold_of_next_to_no_weight_does_not_decide(device, rng):
    X, y = correlated(rng, 100, 10)
    y[:20] = 50 * rng.standard_normal(20)
    w, grid = np.where(np.arange(100) < 20, 1e-9, 1), np.geomspace(10, 1e-3, 30)
    model = ElasticNetCV(alphas=grid, device=device).fit(X, y, w)
    without = ElasticNetCV(alphas=grid, cv=4).fit(X[20:], y[20:])
    assert model.alpha_ == without.alpha_
    assert_allclose(model.fold_weights_, [0, 0.25, 0.25, 0.25, 0.25], atol=1e-9)


def test_unequal_folds_give_glmnets_choices(device):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 10))
    y = X[:, :3] @ [1, -0.5, 0.25] + rng.normal(size=150)
    options = {"l1_ratio": 1, "standardize": True, "cv": np.arange(5).repeat([4, 6, 10, 30, 100])}
    model = ElasticNetCV(alphas=np.geomspace(1, 0.01, 30), device=device, **options).fit(X, y)
    assert_allclose([model.alpha_min_, model.alpha_1se_], [0.06723358, 0.2395027], rtol=1e-6)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_splitters_see_the_samples_and_labels_name_folds(rng, container):
    X, y = correlated(rng, 60, 6)
    labels = np.where(X[:, 0] > 0, "north", "south")

    class BySign(ms.BaseCrossValidator):
        def get_n_splits(self, *_):
            return 2

        def _iter_test_masks(self, X, *_):
            return (sign * (X @ np.eye(6)[0]) > 0 for sign in (1, -1))

    want = ElasticNetCV(cv=ms.LeaveOneGroupOut()).fit(X, y, groups=labels).mse_path_
    for cv in (BySign(), labels, labels.tolist()):
        assert_allclose(ElasticNetCV(cv=cv).fit(container(X), y).mse_path_, want)


def test_routed_groups_arrive_unasked(rng):
    X, y = correlated(rng, 60, 6)
    groups, model = np.arange(60) % 4, ElasticNetCV(cv=ms.GroupKFold(4))
    want = model.fit(X, y, groups=groups).mse_path_
    with sklearn.config_context(enable_metadata_routing=True):
        assert_allclose(make_pipeline(model).fit(X, y, groups=groups)[0].mse_path_, want)


OPTIONS = [
    {},
    {"fit_intercept": False, "reduction": "sum"},
    {"penalty_factor": np.r_[0, 2, np.inf]},
    {"standardize": True},
]


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "+".join(options))
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("p", [6, 200])
def test_leaving_one_out_is_refitting(device, rng, p, weighted, options):
    X, Y = correlated(rng, 16, p, 2)
    w = rng.integers(0, 4, 16) + 0.0 if weighted else None
    options = {name: np.resize(v, p) if np.ndim(v) else v for name, v in options.items()}
    if "penalty_factor" in options:
        options["penalty_factor"][3:] = 1
    options |= {"l1_ratio": 0, "alphas": [10, 0.1, 1e-4]}
    closed = ElasticNetCV(cv=ms.LeaveOneOut(), device=device, **options).fit(X, Y, w)
    refits = ElasticNetCV(cv=list(ms.LeaveOneOut().split(X)), **options).fit(X, Y, w)
    assert_allclose(closed.mse_path_, refits.mse_path_, rtol=1e-6)
    assert_allclose(closed.coef_, refits.coef_, atol=1e-9)


@pytest.mark.parametrize("p", [30, 300])
def test_leaving_one_out_gives_scikit_learns_ridge(gpu, rng, p):
    X, Y = correlated(rng, 100, p, 4, noise=2)
    grid = np.geomspace(1e4, 1e-2, 13)
    options = {"l1_ratio": 0, "reduction": "sum", "cv": ms.LeaveOneOut(), "device": "gpu"}
    ours = ElasticNetCV(alphas=grid, **options).fit(X, Y)
    theirs = linear_model.RidgeCV(grid, alpha_per_target=True, store_cv_results=True).fit(X, Y)
    assert_allclose(ours.mse_path_, theirs.cv_results_.transpose(1, 2, 0), rtol=1e-6)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-9)
    assert gpu.calls["eigh"] == gpu.has_float64


def test_a_row_alone_in_its_unpenalized_category_is_refitted(device, rng):
    X, y = correlated(rng, 15, 4)
    X[:, 0] = np.arange(15) == 7
    options = {"l1_ratio": 0, "alphas": [1e3, 0.1, 1e-9], "penalty_factor": [0, 1, 1, 1]}
    closed = ElasticNetCV(cv=ms.LeaveOneOut(), device=device, **options).fit(X, y)
    refits = ElasticNetCV(cv=list(ms.LeaveOneOut().split(X)), **options).fit(X, y)
    assert_allclose(closed.mse_path_, refits.mse_path_, rtol=1e-6)


@pytest.mark.parametrize(("n", "p"), [(120, 30), (400, 60), (40, 400)])
def test_ridge_errors_are_those_of_scikit_learn(gpu, device, rng, n, p):
    X, Y = correlated(rng, n, p, 3, noise=2)
    w = rng.random(n)
    for name in (device, "gpu"):
        model = ElasticNetCV(l1_ratio=0, alphas=5, cv=3, device=name).fit(X + 100, Y, w)
        for fold, (train, test) in enumerate(ms.KFold(3).split(X)):
            for step in range(5):
                ridge = linear_model.Ridge(model.alphas_[:, step] * w[train].sum(), solver="svd")
                misses = ridge.fit(X[train], Y[train], w[train]).predict(X[test]) - Y[test]
                want = np.average(misses**2, 0, w[test])
                assert_allclose(model.mse_path_[:, step, fold], want, rtol=1e-7)


@pytest.mark.parametrize(("n", "p"), [(120, 30), (900, 40), (60, 400)])
@pytest.mark.parametrize("noise", [2, 1e-4])
def test_interpolated_ridge_errors_are_those_of_scikit_learn(device, rng, monkeypatch, n, p, noise):
    chosen, between = [], ridge_errors.Nodes.between

    def counted(*arguments):
        chosen.append(between(*arguments))
        return chosen[-1]

    monkeypatch.setattr(ridge_errors, "_LARGE", 0)
    monkeypatch.setattr(ridge_errors.Nodes, "between", counted)
    X, Y = correlated(rng, n, p, 4, noise=noise)
    Y[:, 0] = 1e3 * rng.standard_normal(n)  # its grid differs from the others'
    w = rng.random(n)
    model = ElasticNetCV(l1_ratio=0, cv=3, device=device).fit(X + 100, Y, w)
    assert 3 < len(chosen[-1].strengths) < 50
    for fold, (train, test) in enumerate(ms.KFold(3).split(X)):
        for step in (0, 17, 50, 83, 99):
            ridge = linear_model.Ridge(model.alphas_[:, step] * w[train].sum(), solver="svd")
            misses = ridge.fit(X[train], Y[train], w[train]).predict(X[test]) - Y[test]
            want = np.average(misses**2, 0, w[test])
            assert_allclose(model.mse_path_[:, step, fold], want, rtol=3e-5)


SPLITTERS = [3, ms.KFold(4, shuffle=True, random_state=0), ms.ShuffleSplit(2, random_state=0)]


@pytest.mark.parametrize("cv", [*SPLITTERS, ms.TimeSeriesSplit(2)])
@pytest.mark.parametrize(
    ("p", "k", "intercept"), [(150, 3, True), (400, 40, True), (400, 3, False)]
)
def test_wide_ridge_leaves_rows_out_in_closed_form(gpu, rng, monkeypatch, cv, p, k, intercept):
    if not gpu.has_float64:
        pytest.skip("without float64, the host decomposes")
    monkeypatch.setattr(leave_out, "affordable_strengths", lambda *_: 60)
    X, Y = correlated(rng, 60, p, k, noise=2)
    X[7], w, factors = X[50], rng.random(60) * (np.arange(60) != 3), rng.uniform(0.5, 2, p)
    options = {"l1_ratio": 0, "cv": cv, "fit_intercept": intercept, "penalty_factor": factors}
    model = ElasticNetCV(device="gpu", **options).fit(X, Y, w)
    assert (gpu.calls["eigh"] == 1) == (cv in SPLITTERS)
    Z = X / np.sqrt(factors)
    for fold, (train, test) in enumerate(ms.check_cv(cv).split(X)):
        for step in (0, 40, 99):
            alphas = model.alphas_[:, step] * w[train].sum()
            ridge = linear_model.Ridge(alphas, fit_intercept=intercept, solver="svd")
            misses = ridge.fit(Z[train], Y[train], w[train]).predict(Z[test]) - Y[test]
            want = np.average(misses**2, 0, w[test])
            assert_allclose(model.mse_path_[:, step, fold], want, rtol=1e-5)


def test_nearly_exact_and_constant_targets_get_refits(device, rng, monkeypatch):
    X = rng.standard_normal((60, 5)) @ rng.standard_normal((5, 200))
    Y = np.c_[X[:, 0] + 1e-3 * rng.standard_normal(60), np.ones(60), rng.standard_normal(60)]
    options, paths = {"l1_ratio": 0, "alphas": np.geomspace(1e3, 1e-4, 30), "device": device}, []
    for count in (0, 60):
        monkeypatch.setattr(leave_out, "affordable_strengths", lambda *_, count=count: count)
        with warnings.catch_warnings(action="ignore"):
            paths.append(ElasticNetCV(**options).fit(X, Y).mse_path_)
    assert_allclose(*paths, rtol=1e-5)


@pytest.mark.parametrize("seed", range(30))
def test_nodes_give_every_directions_gain_between_them(seed):
    rng, xp = np.random.default_rng(seed), get_backend("numpy")
    values = np.r_[1, 10 ** rng.uniform(-rng.uniform(0, 12), 0, 30), [0] * (seed % 2)]
    least = 10 ** rng.uniform(-9, 2)
    strengths = np.geomspace(least, least * 10 ** rng.uniform(0, 12), 57)
    nodes = ridge_errors.Nodes.between(least, strengths[-1], values, 200)
    gains = [
        (values[:, None] + least) / (values[:, None] + at) for at in (nodes.strengths, strengths)
    ]
    found = nodes.interpolated(xp, gains[0], np.tile(strengths, (len(values), 1)))
    assert_allclose(found, gains[1], atol=1e-6)


@pytest.mark.parametrize(("n", "p"), [(200, 100), (60, 300)])
def test_ridge_on_50000_targets_holds_little_but_its_results(rng, n, p):
    X, Y = (rng.standard_normal((n, size), np.float32) for size in (p, 50_000))
    model = ElasticNetCV(l1_ratio=0, alphas=10, cv=3, device="numpy", n_jobs=2)
    peak = peak_memory(lambda: model.fit(X, Y + X[:, :1]))
    assert peak < Y.nbytes + model.coef_.nbytes + 4 * model.mse_path_.nbytes + 150e6
