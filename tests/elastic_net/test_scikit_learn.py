"""The estimators behave as scikit-learn's do."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from afsolvers import ElasticNet, ElasticNetCV
from benchmarks.regression_problems import correlated


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_estimator_checks(device):
    check_estimator(ElasticNet(device=device))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_estimator_checks_of_cross_validation():
    check_estimator(ElasticNetCV())


def test_pipeline_grid_search_and_pickle(device, rng):
    X, y = correlated(rng, 120, 8)
    pipeline = make_pipeline(StandardScaler(), ElasticNet(device=device))
    search = GridSearchCV(pipeline, {"elasticnet__alpha": [10, 0.01]}, cv=3, n_jobs=2).fit(X, y)
    assert search.best_params_ == {"elasticnet__alpha": 0.01}
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))
    assert_allclose(clone(search.best_estimator_).fit(X, y).predict(X), search.predict(X))


def test_feature_names(rng):
    pandas = pytest.importorskip("pandas")
    X, y = correlated(rng, 40, 3)
    frame = pandas.DataFrame(X, columns=["a", "b", "c"])
    model = ElasticNet(0.1).fit(frame, y)
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[["c", "b", "a"]])
    assert not hasattr(model.fit(X, y), "feature_names_in_")


def test_random_order_leaves_the_global_generator_alone(rng):
    X, y = correlated(rng, 40, 10)
    state = pickle.dumps(np.random.get_state())
    ElasticNet(0.1, selection="random").fit(X, y)
    assert pickle.dumps(np.random.get_state()) == state


def test_progress_shows_only_when_asked(rng, capsys, caplog):
    pytest.importorskip("tqdm")
    X, y = correlated(rng, 40, 3)
    with caplog.at_level("DEBUG", "afsolvers"):
        ElasticNet().fit(X, y)
    assert capsys.readouterr() == ("", "") and "Gram matrix" in caplog.text
    for estimator in (ElasticNet, ElasticNetCV):
        estimator(verbose=True).fit(X, y)
        assert "100%" in capsys.readouterr().err
