"""Reading a path, other measures in cross-validation, and out-of-fold predictions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model, metrics
from sklearn import model_selection as ms

import glm
from afsolvers import (
    ElasticNet,
    ElasticNetClassifier,
    ElasticNetClassifierCV,
    ElasticNetCV,
    elastic_net_path,
)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "multinomial"])
def test_reading_a_path(device, rng, family):
    X, Y = glm.problem(rng, family, 80, 10, 3)
    offset, w = rng.normal(0, 0.2, (80, 3)), rng.random(80)
    given = {"family": family, "offset": offset, "sample_weight": w, "device": device}
    path = elastic_net_path(X, Y, alphas=5, eps=0.05, **given)
    steps, between = path.predict(X, offset=offset), path.alphas[..., 2:4] @ [0.25, 0.75]
    assert steps.shape == (80, 3, 5) and len(repr(path)) < 100
    assert_allclose(path.predict(X, path.alphas[..., 3], offset=offset), steps[..., 3])
    assert_allclose(path.coef_at(between), 0.25 * path.coefs[:, 2] + 0.75 * path.coefs[:, 3])
    linear = X @ path.coef_at(between).T + path.intercept_at(between)
    assert_allclose(path.predict(X, between, linear=True), linear, atol=1e-12)
    assert (path.n_nonzero == (path.coefs != 0).sum(2)).all() and not path.coef_at(1e9).any()
    with pytest.raises(ValueError, match="outside the path"):
        path.coef_at(1e-9)
    for rows in [slice(None)] if family == "multinomial" else [[0], [1]]:
        objective = glm.Objective(X, Y[:, rows], w, offset[:, rows], family=family, alpha=0)
        losses = [objective.loss(path.coefs[rows, i], path.intercepts[rows, i]) for i in range(5)]
        want = 1 - np.divide(losses, losses[0])
        assert_allclose(np.ravel(path.deviance_ratio[rows]), want, atol=1e-8)


def test_a_path_of_one_target_has_no_axis_for_it(rng):
    X, Y = glm.problem(rng, "gaussian", 50, 6)
    path = elastic_net_path(X, Y[:, 0], alphas=[1, 0.1, 0.01])
    assert path.predict(X).shape == (50, 3) and path.n_nonzero.shape == (3,)
    assert_allclose(
        path.predict(sparse.csr_array(X), 0.1), ElasticNet(0.1).fit(X, Y[:, 0]).predict(X)
    )
    with pytest.raises(ValueError, match="outside the path"):
        elastic_net_path(X, Y[:, 0], alphas=[0.1, 0.01]).coef_at(0.2)


def correlation(y, predicted, sample_weight):
    covariance = np.cov(y, predicted, aweights=sample_weight)
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


MEASURES = {
    ("gaussian", "mae"): metrics.mean_absolute_error,
    ("gaussian", "correlation"): correlation,
    ("poisson", "deviance"): metrics.mean_poisson_deviance,
    ("poisson", "correlation"): correlation,
    ("binomial", "deviance"): lambda *a, **w: 2 * metrics.log_loss(*a, **w),
    ("binomial", "auc"): metrics.roc_auc_score,
    ("binomial", "accuracy"): lambda y, p, **w: metrics.accuracy_score(y, p > 0.5, **w),
    ("multinomial", "deviance"): lambda *a, **w: 2 * metrics.log_loss(*a, **w),
    ("multinomial", "auc"): lambda y, p, **w: metrics.roc_auc_score(np.eye(3)[y], p, **w),
    ("multinomial", "accuracy"): lambda y, p, **w: metrics.accuracy_score(y, p.argmax(1), **w),
}


@pytest.mark.parametrize(("family", "scoring"), MEASURES)
@pytest.mark.parametrize("container", [np.asarray, sparse.csc_array])
def test_scores_and_predictions_are_those_of_refitting(device, rng, family, scoring, container):
    X, Y = glm.problem(rng, family, 120, 8, 3)
    y, w = Y.argmax(1) if family == "multinomial" else Y[:, 0], rng.random(120)
    options, grid = {"standardize": True, "tol": 1e-12}, [0.05, 0.02, 0.001]
    search, single, splitter = ElasticNetClassifierCV, ElasticNetClassifier, ms.StratifiedKFold(3)
    if "nomial" not in family:
        search, single, splitter, options["family"] = ElasticNetCV, ElasticNet, ms.KFold(3), family
    model = search(alphas=grid, cv=3, scoring=scoring, keep=True, device=device, **options)
    model.fit(container(X), y, w)
    want, sizes = np.empty((3, 3)), []
    for fold, (train, test) in enumerate(splitter.split(X, y)):
        sizes.append(w[test].sum())
        for step, alpha in enumerate(grid):
            fit = single(alpha, **options).fit(X[train], y[train], w[train])
            predicted = getattr(fit, "predict_proba", fit.predict)(X[test])
            if alpha == model.alpha_:
                assert_allclose(model.cv_predictions_[test], predicted, atol=1e-5)
            predicted = predicted[:, 1] if family == "binomial" else predicted
            want[step, fold] = MEASURES[family, scoring](y[test], predicted, sample_weight=w[test])
    assert_allclose(model.score_path_, want, rtol=1e-5)
    best = np.argmin if scoring in ("mae", "deviance") else np.argmax
    assert model.alpha_ == grid[best(want @ sizes)]
    assert_allclose(np.ravel(model.path_.coef_at(model.alpha_)), model.coef_.ravel(), atol=1e-5)
    assert hasattr(model, "mse_path_") == (family == "gaussian")


def test_squared_errors_are_kept_whatever_the_measure(device, rng):
    X, Y = glm.problem(rng, "gaussian", 80, 10, 2)
    options = {"alphas": 8, "l1_ratio": [0, 0.7], "eps": 0.01, "device": device}
    plain, other = (ElasticNetCV(scoring=name, **options).fit(X, Y) for name in ("deviance", "mae"))
    assert_allclose(other.mse_path_, plain.mse_path_, rtol=1e-5)
    assert plain.score_path_ is plain.mse_path_


def test_shared_features_get_scikit_learns_choice(device, rng):
    X, Y = glm.problem(rng, "gaussian", 60, 25, 4)
    ours = ElasticNetCV(joint=True, alphas=12, eps=0.01, cv=3, tol=1e-10, device=device).fit(X, Y)
    theirs = linear_model.MultiTaskElasticNetCV(alphas=ours.alphas_, cv=3, tol=1e-10).fit(X, Y)
    assert_allclose(ours.mse_path_, theirs.mse_path_, rtol=1e-4)
    assert ours.alpha_ == theirs.alpha_


def test_a_target_with_gaps_is_cross_validated_on_its_own_rows(device, rng):
    X, Y = glm.problem(rng, "gaussian", 90, 6, 2)
    folds, known = np.arange(90) % 3, rng.random(Y.shape) < 0.8
    known[folds == 1, 1] = False
    options = {"alphas": [1, 0.1, 0.01], "standardize": True, "tol": 1e-12, "keep": True}
    model = ElasticNetCV(cv=folds, device=device, **options).fit(
        X, np.where(known, Y, np.nan), known
    )
    for t, rows in enumerate(known.T):
        alone = ElasticNetCV(cv=folds[rows], **options).fit(X[rows], Y[rows, t])
        scored = ~np.isnan(model.mse_path_[t, 0])
        assert_allclose(model.mse_path_[t][:, scored], alone.mse_path_, rtol=1e-5)
        assert (model.alpha_[t], model.alpha_1se_[t]) == (alone.alpha_, alone.alpha_1se_)
        assert_allclose(model.cv_predictions_[rows, t], alone.cv_predictions_, atol=1e-5)


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("scoring", ["deviance", "auc", "accuracy"])
def test_a_class_that_a_fold_lacks(device, rng, scoring):
    X, Y = glm.problem(rng, "binomial", 90, 5, strength=4)
    y = np.where(np.arange(90) == 3, "rare", np.where(Y[:, 0], "yes", "no"))
    model = ElasticNetClassifierCV(alphas=6, cv=3, scoring=scoring, device=device).fit(X, y)
    assert np.isfinite(model.score_path_).all() and model.score(X, y) > 0.8


def test_a_label_that_no_fold_can_rank_goes_by_deviance(rng):
    X, Y = glm.problem(rng, "binomial", 60, 5, 3)
    Y[:, 1], Y[:, 2] = 0, np.arange(60) == 7
    with pytest.warns(UserWarning, match="For 1 of 3 targets, y is constant"):
        model = ElasticNetClassifierCV(alphas=5, cv=3, scoring="auc").fit(X, Y)
    assert model.converged_.all() and np.isnan(model.score_path_).sum((1, 2)).tolist() == [
        0,
        15,
        10,
    ]


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_the_default_grid_reaches_past_a_column_in_large_units(device, rng, family):
    X, Y = glm.problem(rng, family, 300, 8, strength=3)
    X = np.c_[X, 1e5 * rng.standard_normal(300)]
    options = {"alphas": 30, "cv": 3, "l1_ratio": 1}
    search = (
        ElasticNetCV(family=family, **options)
        if family == "poisson"
        else ElasticNetClassifierCV(**options)
    )
    errors = [
        search.set_params(**each).fit(X, Y[:, 0]).score_path_.mean(1).min()
        for each in ({"device": device}, {"eps": 1e-9})
    ]
    assert errors[0] <= 1.03 * errors[1]


def test_plots_count_the_features(rng):
    figure = pytest.importorskip("matplotlib.figure")
    X, Y = glm.problem(rng, "multinomial", 90, 8, 3)
    options = {"alphas": 7, "eps": 0.05, "l1_ratio": [0.5, 1], "relax": [0, 0.5], "keep": True}
    model = ElasticNetClassifierCV(scoring="accuracy", cv=3, **options).fit(X, Y.argmax(1))
    assert model.score_path_.shape == (2, 2, 7, 3)
    left, right = figure.Figure().subplots(1, 2)
    counts = model.path_.coefs.any(0).sum(1), model.path_.n_nonzero[1]
    for ax, want in zip((model.plot(left), model.path_.plot(right, target=1)), counts, strict=True):
        assert [
            int(label.get_text()) for label in ax.child_axes[0].get_xticklabels()
        ] == want.tolist()
    assert left.get_ylabel() == "accuracy"
