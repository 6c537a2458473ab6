import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn import datasets, linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import glm
from afsolvers import ElasticNet, ElasticNetClassifier, ElasticNetClassifierCV, elastic_net_path

CHECKED = [
    ElasticNetClassifier(),
    ElasticNetClassifierCV(alphas=3, eps=0.03, cv=3),
]


@parametrize_with_checks(CHECKED)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("class_weight", [None, "balanced", {"b": 3}])
def test_a_ridge_is_scikit_learns_logistic_regression(device, rng, classes, class_weight):
    X, Y = glm.problem(rng, "multinomial", 150, 6, classes)
    y = np.array(list("abcd"))[Y.argmax(1)]
    ours = ElasticNetClassifier(0.05, l1_ratio=0, class_weight=class_weight, device=device).fit(
        X, y
    )
    total = 150 + 2 * np.sum(y == "b") * isinstance(class_weight, dict)
    theirs = linear_model.LogisticRegression(
        alpha=0.05 * total, class_weight=class_weight, solver="newton-cg", tol=1e-12
    ).fit(X, y)
    for name in ("decision_function", "predict_proba", "predict_log_proba"):
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-6)
    assert (ours.predict(X) == theirs.predict(X)).all() and ours.coef_.shape == theirs.coef_.shape
    assert ours.score(X, y) == theirs.score(X, y)


def test_labels_are_independent_models(device, rng):
    X, Y = glm.problem(rng, "binomial", 120, 10, 3)
    options = {"class_weight": "balanced", "tol": 1e-12}
    model = ElasticNetClassifier(device=device, **options).fit(X, sparse.csr_array(Y))
    scores = model.score(X, Y, multioutput="raw_values")
    for t in range(3):
        alone = ElasticNetClassifier(**options).fit(X, Y[:, t])
        assert_allclose(model.predict_proba(X)[:, t], alone.predict_proba(X)[:, 1], atol=1e-5)
        assert scores[t] == alone.score(X, Y[:, t]) and model.alpha_[t] == pytest.approx(
            alone.alpha_
        )
    assert model.score(X, Y) == (model.predict(X) == Y).all(1).mean()
    assert (pickle.loads(pickle.dumps(model)).predict(X) == model.predict(X)).all()


@pytest.mark.parametrize(
    "load", [datasets.load_breast_cancer, datasets.load_wine, datasets.load_iris]
)
@pytest.mark.parametrize("scale", [1, 1e-4])
def test_the_default_is_a_useful_model_in_any_units(device, load, scale):
    X, y = load(return_X_y=True)
    model = ElasticNetClassifier(l1_ratio=1 if scale < 1 else 0.5, device=device)
    assert model.fit(scale * X[::2], y[::2]).score(scale * X[1::2], y[1::2]) > 0.7 + 0.2 * scale


@pytest.mark.parametrize("classes", [2, 3])
def test_separable_classes_have_an_optimum_only_with_a_penalty(device, rng, classes):
    y = np.arange(60) % classes
    X = rng.standard_normal((60, 4)) + 10 * np.eye(4)[y]
    model = ElasticNetClassifier(1e-8, device=device).fit(X, y)
    assert model.converged_ and model.score(X, y) == 1
    with pytest.warns(ConvergenceWarning, match="separable"):
        model.set_params(alpha=0).fit(X, y)
    assert not model.converged_ and model.score(X, y) == 1


def test_labels_that_are_rare_absent_or_everywhere(device, rng):
    X, Y = glm.problem(rng, "binomial", 3000, 10, 4)
    Y[:, 0], Y[:, 1], Y[:, 2] = 0, 1, np.arange(3000) == 5
    model = ElasticNetClassifier(1e-4, device=device).fit(X, Y)
    assert model.converged_.all() and not model.coef_[:2].any()
    assert (model.predict_proba(X)[:, :2] == [0, 1]).all()
    objective = glm.Objective(X, Y[:, 2:], family="binomial", alpha=1e-4)
    assert objective.violation(model.coef_[2:], model.intercept_[2:]) < 1e-4


def test_a_class_without_weight_is_never_predicted(device, rng):
    X, Y = glm.problem(rng, "multinomial", 120, 5, 4)
    y, model = Y.argmax(1), ElasticNetClassifier(0.02, device=device)
    want = model.fit(X[y != 1], y[y != 1]).predict_proba(X)
    assert_allclose(model.fit(X, y, y != 1).predict_proba(X), np.insert(want, 1, 0, 1), atol=1e-6)


@pytest.mark.parametrize("size", [0, 1e-8, 1e6, 1e12])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_counts_of_any_size(device, rng, size, noise):
    X = rng.standard_normal((500, 5))
    means = size * np.exp(X[:, 0] - 0.5 * X[:, 1] + noise * rng.standard_normal(500))
    y = rng.poisson(means) if size > 1 else means
    model = ElasticNet(min(size, 1) / 1e3 or 1, family="poisson", device=device).fit(X, y)
    assert model.converged_
    assert_allclose(model.coef_, np.sign(size) * np.r_[1, -0.5, 0, 0, 0], atol=0.08)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=1e-4)


def test_wild_values_overflow_nothing(device, rng):
    X, Y = glm.problem(rng, "poisson", 200, 5)
    X[0], X[1, 0], w = 1e4, 300, np.arange(200) > 0
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        counts = ElasticNet(0.01, family="poisson", device=device).fit(X, Y, w)
        classes = ElasticNetClassifier(device=device).fit(X, np.minimum(Y[:, 0], 2))
        assert_allclose(classes.predict_proba(1e3 * X).sum(1), 1)
    objective = glm.Objective(X[1:], Y[1:], family="poisson", alpha=0.01)
    assert objective.violation(counts.coef_, counts.intercept_) < 1e-5


@pytest.mark.parametrize("kind", ["str", "category", "bool", "Int64", "object"])
def test_labels_as_users_hold_them(rng, kind):
    pandas = pytest.importorskip("pandas")
    X, Y = glm.problem(rng, "binomial", 60, 4)
    y = pandas.Series(Y[:, 0].astype(int))
    y = (y.map({0: "no", 1: "yes"}) if kind in ("str", "category") else y).astype(kind)
    model = ElasticNetClassifier().fit(X, y)
    assert_allclose(model.coef_, ElasticNetClassifier().fit(X, Y[:, 0]).coef_)
    assert model.score(X, y) > 0.6 and set(model.predict(X)) == set(y)


def test_shares_and_labels_in_a_path(device, rng):
    X = rng.standard_normal((40, 3))
    trials = rng.integers(1, 6, 40)
    wins = rng.binomial(trials, special.expit(X[:, 0]))
    options = {"family": "binomial", "alphas": [0.05], "tol": 1e-12, "device": device}
    shares = elastic_net_path(X, wins / trials, sample_weight=trials, **options)
    rows = np.tile(X, (2, 1)), np.repeat(["win", "loss"], 40)
    labels = elastic_net_path(*rows, sample_weight=np.r_[wins, trials - wins], **options)
    assert_allclose(shares.coefs, labels.coefs, atol=1e-6)
    assert labels.classes.tolist() == ["loss", "win"]


REFUSED = [
    (ElasticNet(family="poisson"), lambda y: {"y": y - 2}, "at least 0"),
    (ElasticNet(family="binomial"), lambda y: {}, "ElasticNetClassifier"),
    (ElasticNet(family="cox"), lambda y: {}, "family"),
    (ElasticNet([1, 2], joint=True), lambda y: {}, "one alpha"),
    (ElasticNet(joint=True, penalty_factor=[[1, 1, 1], [1, 2, 1]]), lambda y: {}, "feature 1"),
    (ElasticNet(feature_groups=[0, 0, 1], penalty_factor=[1, 2, 1]), lambda y: {}, "share a norm"),
    (ElasticNet(feature_groups=[0, 1]), lambda y: {}, "feature_groups"),
    (ElasticNet(penalty_factor=np.ones((3, 2))), lambda y: {}, r"\(2, 3\)"),
    (ElasticNet(relax=[0, 1]), lambda y: {}, "one number"),
    (ElasticNet(relax=2), lambda y: {}, "relax"),
    (ElasticNet(), lambda y: {"offset": np.ones(5)}, "offset"),
    (ElasticNet(), lambda y: {"offset": np.full(12, -np.inf)}, "offset"),
    (ElasticNet(), lambda y: {"sample_weight": y * [1, 0]}, "all zero for target 1"),
    (ElasticNet(), lambda y: {"sample_weight": y - 0.5}, "negative"),
    (ElasticNet(), lambda y: {"y": y * np.nan, "sample_weight": y + 1}, "NaN"),
    (ElasticNetClassifier(), lambda y: {"y": 2 * y}, "0 and 1"),
    (ElasticNetClassifier(), lambda y: {"y": ["a"] * 12}, "1 class"),
    (ElasticNetClassifier(), lambda y: {"y": [None, *"ababababab", "a"]}, "row 0"),
    (ElasticNetClassifier(class_weight={"z": 1}), lambda y: {"y": y[:, 0]}, "'z'"),
    (ElasticNetClassifierCV(scoring="f1"), lambda y: {}, "scoring"),
]


@pytest.mark.parametrize(("model", "change", "message"), REFUSED)
def test_what_has_no_meaning_is_refused(rng, model, change, message):
    Y = np.c_[np.arange(12) % 2, np.arange(12) % 3 == 0] * 1.0
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": rng.standard_normal((12, 3)), "y": Y, **change(Y)})
    assert not hasattr(model, "n_features_in_")


def test_batches_need_sums(rng):
    X, Y = glm.problem(rng, "poisson", 20, 3, 2)
    with pytest.raises(ValueError, match="poisson loss has none"):
        ElasticNet(family="poisson").partial_fit(X, Y)
    with pytest.raises(ValueError, match="can't differ"):
        ElasticNet().partial_fit(X, Y, Y + 1)
