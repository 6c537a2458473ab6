import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn import model_selection as ms

from afsolvers import ElasticNet, ElasticNetCV, elastic_net_path
from benchmarks.regression_problems import correlated
from regression import random_problem

TIGHT = {"tol": 1e-12, "max_iter": 100_000}


@pytest.mark.parametrize("seed", range(10))
def test_the_first_alpha_is_the_smallest_with_nothing_fitted(device, seed):
    rng = np.random.default_rng(seed)
    X, y, w, options = random_problem(rng, 40, 700 if seed % 2 else 12, None)
    options |= {"l1_ratio": options["l1_ratio"] or 0.3, "device": device}
    path = elastic_net_path(X, y, alphas=2, eps=1 - 1e-4, sample_weight=w, tol=1e-14, **options)
    penalized = options.get("penalty_factor", np.ones(X.shape[1])) > 0
    origin = np.clip(np.zeros(X.shape[1]), *options.get("bounds", (0, 0)))
    moved = np.abs(path.coefs - origin)[:, penalized].max(1)
    assert moved[0] < 1e-4 * moved[1]
    first = elastic_net_path(X, y, alphas=1, sample_weight=w, **options)
    assert (first.coefs == origin)[:, penalized].all()


def test_each_target_has_its_own_grid(device, rng):
    X, Y = correlated(rng, 80, 20, 3)
    Y *= [1, 100, 0]
    path = elastic_net_path(X, Y, alphas=20, device=device)
    assert path.coefs.shape == (3, 20, 20) and path.dual_gaps.shape == (3, 20)
    assert not path.coefs[2].any() and np.isfinite(path.alphas).all()
    for t in range(2):
        centred = X - X.mean(0), Y[:, t] - Y[:, t].mean()
        alphas, coefs, _ = linear_model.enet_path(*centred, alphas=path.alphas[t], **TIGHT)
        assert alphas[0] == pytest.approx(np.abs(centred[1] @ centred[0]).max() / 40)
        assert_allclose(path.coefs[t], coefs.T, atol=1e-7)
        assert_allclose(path.intercepts[t], Y[:, t].mean() - X.mean(0) @ coefs, atol=1e-7)


@pytest.mark.parametrize("shape", [(80, 20), (30, 900)])
def test_ridge_has_a_grid(device, rng, shape):
    X, y = correlated(rng, *shape)
    path = elastic_net_path(X, y, l1_ratio=0, device=device)
    assert np.isfinite(path.alphas).all() and (np.diff(path.alphas) < 0).all()
    for i in (0, 99):
        want = linear_model.Ridge(len(X) * path.alphas[i]).fit(X, y).coef_
        assert_allclose(path.coefs[i], want, atol=1e-9)
    assert ElasticNetCV(l1_ratio=0, alphas=10, device=device).fit(X, y).alpha_ > 0


def test_a_given_grid_is_sorted_and_may_reach_zero(device, rng):
    X, y = correlated(rng, 50, 8)
    path = elastic_net_path(X, y, alphas=[0, 1, 0.1], device=device)
    assert path.alphas.tolist() == [1, 0.1, 0]
    assert_allclose(path.coefs[2], linear_model.LinearRegression().fit(X, y).coef_)


SPLITTERS = [
    4,
    ms.KFold(3, shuffle=True, random_state=0),
    ms.TimeSeriesSplit(3, gap=2),
    ms.GroupKFold(3),
    ms.ShuffleSplit(7, test_size=0.3, random_state=0),
    [(np.arange(40).repeat(2), np.arange(35, 61))],
]


@pytest.mark.parametrize("cv", SPLITTERS, ids=lambda cv: type(cv).__name__)
def test_each_target_has_scikit_learns_errors_and_takes_their_least(device, rng, cv):
    X, Y = correlated(rng, 61, 12, 3, noise=2)
    w = rng.random(61) + 0.1
    groups = np.arange(61) % 7 if isinstance(cv, ms.GroupKFold) else None
    ours = ElasticNetCV(alphas=20, cv=cv, device=device).fit(X, Y, w, groups)
    folds = list(ms.check_cv(cv).split(X, groups=groups))
    for t in range(3):
        theirs = linear_model.ElasticNetCV(alphas=ours.alphas_[t], cv=folds, **TIGHT)
        theirs.fit(X, Y[:, t], w)
        errors = theirs.mse_path_.reshape(20, -1)
        assert_allclose(ours.mse_path_[t], errors, rtol=1e-7)
        best = np.average(errors, 1, [w[test].sum() for _, test in folds]).argmin()
        refit = linear_model.ElasticNet(ours.alphas_[t, best], **TIGHT).fit(X, Y[:, t], w)
        assert ours.alpha_[t] == refit.alpha
        assert_allclose(ours.coef_[t], refit.coef_, atol=1e-7)


def test_l1_ratio_is_chosen_for_each_target(device, rng):
    X = rng.standard_normal((60, 30))
    Y = np.c_[3 * X[:, 0], X.sum(1) / 3] + rng.standard_normal((60, 2))
    ours = ElasticNetCV(l1_ratio=[0.1, 1], alphas=15, device=device).fit(X, Y)
    assert ours.l1_ratio_.tolist() == [1, 0.1] and ours.mse_path_.shape == (2, 2, 15, 5)
    for t in range(2):
        grid = ours.alphas_[t, 1 - t]
        theirs = linear_model.ElasticNetCV(l1_ratio=ours.l1_ratio_[t], alphas=grid, **TIGHT)
        assert_allclose(ours.coef_[t], theirs.fit(X, Y[:, t]).coef_, atol=1e-7)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("p", [10, 800])
def test_each_fold_is_fitted_on_its_own_rows_alone(device, rng, p, container):
    X, y = correlated(rng, 45, p)
    X[:15, 0] += 50
    X[15:, 1] = 0.7  # constant in the first training set only
    factors = np.r_[1, 1, 0, np.inf, np.ones(p - 4)]
    options = {
        "standardize": True,
        "reduction": "sum",
        "penalty_factor": factors,
        "bounds": (-1, 1),
        "tol": 1e-10,
    }
    model = ElasticNetCV(alphas=6, eps=0.05, cv=3, device=device, **options).fit(container(X), y)
    for fold, (train, test) in enumerate(ms.KFold(3).split(X)):
        for i in (0, 5):
            alone = ElasticNet(model.alphas_[i], **options).fit(X[train], y[train])
            want = np.mean((alone.predict(X[test]) - y[test]) ** 2)
            assert model.mse_path_[i, fold] == pytest.approx(want, rel=1e-4)


def test_one_standard_error(device, rng):
    X, y = correlated(rng, 80, 20, noise=2)
    model = ElasticNetCV(rule="1se", device=device).fit(X, y)
    mean = model.mse_path_.mean(1)
    limit = mean.min() + model.mse_path_[mean.argmin()].std(ddof=1) / 5**0.5
    assert model.alpha_ == model.alphas_[mean <= limit].max() > model.alpha_min_
    assert_allclose(model.coef_, ElasticNet(model.alpha_).fit(X, y).coef_, atol=1e-9)


@pytest.mark.parametrize("cv", [4, ms.KFold(4)])
def test_a_fold_without_weight_is_left_out(device, rng, cv):
    X, y = correlated(rng, 80, 10)
    w = np.arange(80) // 20 != 1
    model = ElasticNetCV(cv=cv, device=device).fit(X, y, w)
    assert_allclose(model.mse_path_, ElasticNetCV(cv=3).fit(X[w], y[w]).mse_path_)


def test_errors_near_zero_are_not_lost_to_cancellation(device, rng):
    X, y = correlated(rng, 60, 5, noise=1e-9)
    model = ElasticNetCV(alphas=[1e-3, 0], device=device).fit(X, y)
    assert_allclose(model.mse_path_[1], 1e-18, rtol=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 11}, "more folds than samples"),
        ({"cv": 1}, "cv"),
        ({"cv": []}, "no folds"),
        ({"cv": [([0, 1], [99])]}, "row numbers"),
        ({"rule": "max"}, "rule"),
        ({"l1_ratio": [0.5, 2]}, "l1_ratio"),
        ({"l1_ratio": []}, "l1_ratio"),
        ({"alphas": [1, -1]}, "alphas"),
        ({"alphas": 0.5}, "alphas"),
        ({"eps": 0}, "eps"),
    ],
)
def test_impossible_options(rng, options, message):
    with pytest.raises(ValueError, match=message):
        ElasticNetCV(**options).fit(*correlated(rng, 10, 3))


def test_plots(rng):
    figure = pytest.importorskip("matplotlib.figure")
    pandas = pytest.importorskip("pandas")
    X, Y = correlated(rng, 60, 14, 2)
    left, right = figure.Figure().subplots(1, 2)
    frame = pandas.DataFrame(X).add_prefix("gene")
    path = elastic_net_path(frame, Y)
    assert path.plot(left, target=1) is left
    for line in left.get_lines()[-10:]:
        assert_allclose(line.get_ydata(), path.coefs[1, :, int(line.get_label()[4:])])
    model = ElasticNetCV(l1_ratio=[0.2, 0.9]).fit(frame, Y)
    assert model.plot(right, target=1) is right
    marks = [line.get_xdata()[0] for line in right.get_lines()[-2:]]
    assert marks == [model.alpha_min_[1], model.alpha_1se_[1]]
