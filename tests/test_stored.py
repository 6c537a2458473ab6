"""Models that earlier releases pickled open whole. `stored/N` holds those of format N.

Each was fitted on the first 250 rows of `expected.npz`, which also has its output on the last 5.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

STORED = Path(__file__).parent / "stored" / "1"
EXPECTED = dict(np.load(STORED / "expected.npz"))
X, Y = EXPECTED["X"], EXPECTED["Y"]

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def opened(name):
    return pickle.loads((STORED / f"{name}.pickle").read_bytes())


def public(model):
    return {name for name in vars(model) if not name.startswith("_")}


@pytest.mark.parametrize("name", ["fit", "cv", "stream_of_moments", "stream_of_factors"])
def test_regressions(name):
    model = opened(name)
    again = clone(model).fit(X[:250], Y[:250])
    assert public(model) == public(again)
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert_allclose(each.predict(X[-5:]), EXPECTED[name], rtol=1e-12)
        assert (each.cost(X, Y) > 0).all() and each.score(X, Y) > 0


@pytest.mark.parametrize("name", ["fit", "stream_of_moments", "stream_of_factors"])
def test_sums_carry_on(name):
    model = pickle.loads(pickle.dumps(opened(name))).partial_fit(X[250:], Y[250:])
    assert model.n_samples_seen_ == len(X)
    assert_allclose(model.predict(X), clone(model).fit(X, Y).predict(X), atol=1e-6)


def test_a_path():
    path = opened("path")
    assert (path.coefs == EXPECTED["path"]).all() and path.alphas.shape == path.intercepts.shape


@pytest.mark.parametrize("name", ["efica", "whitening", "whitening_stream"])
def test_transformers(name):
    model = opened(name)
    assert all(hasattr(model, name) for name in public(clone(model).fit(X[:250])))
    assert_allclose(model.transform(X[-5:]), EXPECTED[name], rtol=1e-10)
    assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-8)


def test_whitening_carries_on():
    model = opened("whitening_stream").partial_fit(X[250:])
    assert_allclose(model.transform(X), clone(model).fit(X).transform(X), atol=1e-8)


def test_plots_of_stored_models():
    figure = pytest.importorskip("matplotlib.figure")
    for name in ("cv", "path"):
        assert opened(name).plot(figure.Figure().subplots()).get_lines()
