"""Results of glmnet 4.1-6 and adelie 1.1.52, which `references/make.py` stored."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from afsolvers import ElasticNetClassifierCV, ElasticNetCV, elastic_net_path

STORED = dict(np.load(Path(__file__).parents[1] / "references" / "generalized.npz"))
X, W = STORED["X"], STORED["w"]
NAMES = ["gaussian", "binomial", "poisson", "multinomial", "joint"]


def settings(name, device):
    """The family, y, what goes with the samples, and the options."""
    family = "multinomial" if name == "joint" else name
    y = STORED[family].argmax(1) if family == "multinomial" else STORED[family][:, 0]
    given = {"sample_weight": W, "offset": STORED["offset"] if name == "poisson" else None}
    options = {"l1_ratio": 1 if name == "gaussian" else 0.7, "joint": name == "joint"}
    return family, y, given, options | {"standardize": True, "tol": 1e-10, "device": device}


def searched(name, device, **more):
    family, y, given, options = settings(name, device)
    model = ElasticNetClassifierCV() if "nomial" in family else ElasticNetCV(family=family)
    model.set_params(alphas=STORED[f"{name}_alphas"][1:], cv=STORED["folds"], **options, **more)
    return model.fit(X, y, **given)


def as_glmnet_has_it(path):
    both = np.concatenate([path.intercepts[..., None], path.coefs], -1)
    return both.swapaxes(-1, -2).reshape(-1, len(path.alphas))


@pytest.mark.parametrize("name", NAMES)
def test_glmnets_paths(device, name):
    family, y, given, options = settings(name, device)
    path = elastic_net_path(X, y, family=family, alphas=12, eps=0.02, **given, **options)
    assert_allclose(path.alphas, STORED[f"{name}_alphas"], rtol=1e-7)
    assert_allclose(as_glmnet_has_it(path), STORED[f"{name}_coefs"], atol=5e-5)
    assert_allclose(path.deviance_ratio, STORED[f"{name}_explained"], atol=1e-5)


OTHERS = [("binomial", "auc"), ("binomial", "class"), ("multinomial", "class"), ("poisson", "mae")]


@pytest.mark.parametrize(("name", "measure"), [(name, "deviance") for name in NAMES] + OTHERS)
def test_glmnets_choices(device, name, measure):
    model = searched(name, device, scoring=measure.replace("class", "accuracy"))
    means = model.score_path_ @ model.fold_weights_
    found = model.alpha_min_, model.alpha_1se_, *(1 - means if measure == "class" else means)
    assert_allclose(found, STORED[f"{name}_{measure}"], rtol=2e-5)


@pytest.mark.parametrize("name", ["gaussian", "binomial", "multinomial"])
def test_glmnets_relaxed_fits(device, name):
    """Its gamma is 1 less `relax`."""
    family, y, given, options = settings(name, device)
    alphas = STORED[f"{name}_alphas"][1:]
    path = elastic_net_path(X, y, family=family, alphas=alphas, relax=0.75, **given, **options)
    miss = (as_glmnet_has_it(path) - STORED[f"{name}_relaxed_coefs"]).reshape(-1, 13, 11)
    # Without a penalty, adding the same to all classes changes nothing.
    assert_allclose(miss - (len(miss) > 1) * miss.mean(0), 0, atol=2e-4)
    model, theirs = searched(name, device, relax=[0, 0.5, 1], rule="1se"), STORED[f"{name}_relaxed"]
    assert_allclose([model.alpha_, 1 - model.relax_], theirs[2:])
    # Alphas with the same features tie when fully relaxed.
    means = model.score_path_ @ model.fold_weights_
    assert means[round(2 - 2 * theirs[1]), alphas == theirs[0]] == pytest.approx(means.min())


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_adelies_groups(device, family):
    options = {"feature_groups": np.arange(5).repeat([1, 3, 2, 4, 2]), "l1_ratio": 1, "tol": 1e-10}
    options |= {"family": family, "sample_weight": W, "device": device}
    path = elastic_net_path(X, STORED[family][:, 0], alphas=8, eps=0.03, **options)
    assert_allclose(
        np.c_[path.alphas, path.intercepts, path.coefs], STORED[f"{family}_groups"], atol=5e-5
    )
