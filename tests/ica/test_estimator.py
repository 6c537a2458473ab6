"""The interface of `EFICA`, and its place among scikit-learn's tools."""

import logging
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from afsolvers import EFICA, Whitening
from benchmarks.ica_problems import FAMILIES, mixture


@parametrize_with_checks([EFICA(), EFICA(whiten="pca"), Whitening(), Whitening("pca")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("seed", range(40))
def test_the_attributes_fit_together(seed):
    rng = np.random.default_rng(seed)
    rank, extra = int(rng.integers(1, 6, endpoint=True)), int(rng.integers(0, 2, endpoint=True))
    count = int(rng.integers(1, rank, endpoint=True))
    whiten = ["zca", "pca", False][seed % 3]
    n_pcs = [None, "all", "auto"][rng.integers(3)] if whiten else None
    sources = FAMILIES["assorted"](rng, (int(rng.integers(50, 3000, endpoint=True)), rank))
    X = sources @ rng.normal(size=(rank, rank + extra)) + 10
    model = EFICA(count, whiten=whiten, n_pcs=n_pcs, random_state=0)
    found = model.fit_transform(X)
    assert_allclose([found.mean(0), found.std(0)], [[0] * count, [1] * count], atol=1e-7)
    assert_allclose(model.components_ @ model.mixing_, np.eye(count), atol=1e-7)
    white = model.whitening_.transform(X) if whiten else X - model.mean_
    assert_allclose(white @ model.unmixing_.T, found, atol=1e-7)
    assert_allclose(model.mixing_.T, np.linalg.lstsq(found, X - X.mean(0))[0], atol=1e-7)
    assert model.isr_.shape == (count, count) and 0 <= model.isr_.min() <= model.isr_.max() <= 1


def test_order_and_sign_do_not_depend_on_the_seed(separates):
    X, mixing = mixture(FAMILIES["assorted"], 20_000, 5, 0)
    first, *others = (separates(X, mixing, random_state=seed).transform(X) for seed in range(3))
    assert_allclose(others, [first, first], atol=0.05)
    correlations = np.corrcoef(first.T, X.T)[:5, 5:]
    assert_array_equal(correlations.max(1), np.abs(correlations).max(1))


def test_fewer_components_search_the_leading_directions(device, rng):
    loud, quiet = rng.uniform(-9, 9, (5000, 2)), 0.1 * rng.laplace(size=(5000, 1)) ** 3
    X = np.hstack([loud, quiet]) @ np.linalg.qr(rng.normal(size=(3, 3)))[0]

    def finds_quiet(**options):
        found = EFICA(2, device=device, random_state=0, **options).fit_transform(X)
        return abs(np.corrcoef(found[:, 0], quiet[:, 0])[0, 1]) > 0.99

    assert finds_quiet(n_pcs="all") and not finds_quiet()


@pytest.mark.parametrize("whiten", ["zca", "pca", False])
def test_w_init_resumes_a_fit(separates, whiten):
    X, mixing = mixture(FAMILIES["uniform"], 5000, 6, 0)
    first = separates(X, mixing, whiten=whiten)
    w_init = first.unmixing_.copy()
    resumed = separates(X, mixing, whiten=whiten, w_init=w_init)
    assert resumed.n_iter_ <= 2 < first.n_iter_
    assert_allclose(resumed.transform(X), first.transform(X), atol=0.03)
    assert_array_equal(w_init, first.unmixing_)


def test_a_start_on_a_saddle_separates(separates, rng):
    half = rng.laplace(size=(2500, 2))
    sources = np.vstack([half, half[:, ::-1]])  # the symmetry makes the saddle exact
    separates(sources, np.eye(2), w_init=[[1, 1], [1, -1]])


def test_removing_a_component_leaves_the_rest(device, rng):
    blink = 30 * (rng.random((8000, 1)) < 0.02) * rng.exponential(size=(8000, 1))
    brain = rng.uniform(-1, 1, (8000, 6)) @ rng.normal(size=(6, 6)) + 5
    X = brain + (blink - blink.mean()) * rng.normal(size=6)
    model = EFICA(3, n_pcs="all", device=device, random_state=0).fit(X)
    part = np.outer(model.transform(X)[:, 0], model.mixing_[:, 0])
    for chosen in (0, [0, -3], {0}, np.array([True, False, False])):
        assert_allclose(model.remove_components(X, chosen), X - part, atol=1e-10)
    assert_allclose(model.remove_components(X, []), X, atol=1e-12)
    assert np.linalg.matrix_rank(X - part - model.mean_, tol=1e-6) == 5
    assert (X - part - brain).std() < 0.1 * (X - brain).std()
    for bad in (3, [0.5], [True], "0"):
        with pytest.raises(ValueError, match="components must be"):
            model.remove_components(X, bad)


def test_float32_stays_float32(separates, laplace):
    X = laplace[0].astype("f4")
    model = separates(X, laplace[1])
    sources = model.transform(X)
    results = sources, model.inverse_transform(sources), model.remove_components(X, 0)
    assert {a.dtype for a in (*results, model.components_, model.mixing_)} == {X.dtype}
    with pytest.raises(ValueError, match="3 columns, but EFICA has 4"):
        model.inverse_transform(sources[:, :3])


def test_pickles_and_feature_names(separates, laplace):
    frame = pytest.importorskip("pandas").DataFrame(laplace[0], columns=["Fz", "Cz", "Pz", "Oz"])
    model = pickle.loads(pickle.dumps(separates(frame, laplace[1])))
    sources = model.set_output(transform="pandas").transform(frame)
    assert list(sources) == ["efica0", "efica1", "efica2", "efica3"]
    assert_allclose(model.inverse_transform(sources), frame, atol=1e-10)
    assert list(model.whitening_.feature_names_in_) == list(frame)
    with pytest.raises(ValueError, match="feature names"):
        model.transform(frame[frame.columns[::-1]])


def test_grid_search_in_processes(laplace):
    X = laplace[0]
    pipeline = make_pipeline(EFICA(random_state=0), LinearRegression())
    search = GridSearchCV(pipeline, {"efica__n_components": [1, 4]}, cv=2, n_jobs=2)
    assert search.fit(X, X @ [1, -2, 3, 1]).best_params_ == {"efica__n_components": 4}


def test_progress_and_diagnostics(laplace, capsys, caplog):
    with caplog.at_level(logging.INFO, "afsolvers"):
        EFICA(random_state=0).fit(laplace[0])
    assert capsys.readouterr() == ("", "") and "iterations" in caplog.text
    pytest.importorskip("tqdm")
    EFICA(random_state=0, verbose=True).fit(laplace[0])
    assert "EFICA" in capsys.readouterr().err
