"""Separation against the truth, against FastICA, and as `isr_` predicts it."""

import numpy as np
import pytest
from scipy import stats

from afsolvers import EFICA
from benchmarks.ica_problems import FAMILIES, decibels, fastica, in_turn, isr_by_source, mixture

GOALS = {"Laplace": -29.4, "uniform": -38, "half Laplace, half uniform": -32.4, "gamma(4)": -28}
PREDICTABLE = [*GOALS, "Student t, 5", "logistic", "exponential", "binary", "sparse spikes"]


@pytest.mark.parametrize("family", FAMILIES)
def test_never_behind_fastica(family):
    ours, theirs, predicted = [], [], []
    for seed in range(100, 120):
        X, mixing = mixture(FAMILIES[family], 5000, 8, seed)
        model = EFICA(device="numpy", random_state=seed).fit(X)
        ours.append(isr_by_source(model.components_, mixing))
        theirs.append(isr_by_source(fastica(X, seed, max_iter=50), mixing))
        predicted.append(model.isr_.sum(1))
    assert decibels(ours) < min(decibels(theirs), GOALS.get(family, np.inf)) + 0.3
    if family in PREDICTABLE:
        assert decibels(predicted) == pytest.approx(decibels(ours), abs=1.5)


@pytest.mark.parametrize("family", ["Laplace", "gamma(4)", "Rayleigh", "assorted", "binary"])
@pytest.mark.parametrize("n", [5000, 30_000])
def test_backends_agree_on_the_sources(separates, family, n):
    X, mixing = mixture(FAMILIES[family], n, 6, 0)
    want = separates(X, mixing, device="numpy").transform(X)
    np.testing.assert_allclose(separates(X, mixing).transform(X), want, atol=5e-3)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("gaussians", [2, 4])
def test_gaussian_sources_are_flagged_and_spoil_no_others(device, seed, gaussians):
    rng = np.random.default_rng(seed)
    sources = np.hstack([rng.laplace(0, 0.5**0.5, (5000, 3)), rng.normal(size=(5000, gaussians))])
    mixing = rng.normal(size=(3 + gaussians,) * 2)
    model = EFICA(device=device, random_state=0).fit(sources @ mixing.T)
    assert (model.isr_[3:, 3:] == 1 - np.eye(gaussians)).all()
    assert decibels(model.isr_[:3].sum(1)) < -25
    assert decibels(isr_by_source(model.components_, mixing)[:3]) < -25


def test_isr_has_estimates_in_rows(rng):
    measured, predicted = np.zeros((2, 2, 2))
    for _ in range(100):
        sources = np.column_stack([rng.uniform(-1, 1, 2000), rng.logistic(size=2000)])
        model = EFICA(random_state=0).fit(stats.zscore(sources))
        measured += model.components_**2
        predicted += model.isr_
    for pair in ((0, 1), (1, 0)):
        assert decibels(predicted[pair]) == pytest.approx(decibels(measured[pair]), abs=2.5)
    assert predicted[1, 0] > 5 * predicted[0, 1]


@pytest.mark.parametrize("family", ["Laplace", "uniform", "gamma(4)"])
def test_a_few_sources_from_a_large_space(device, rng, family):
    sources = rng.normal(size=(12_000, 50))
    sources[:, :3] = FAMILIES[family](rng, (12_000, 3))
    sources[:, 0] = FAMILIES["sparse spikes"](rng, (12_000,))
    X = sources @ rng.normal(size=(50, 50))
    found = EFICA(3, n_pcs="all", device=device, random_state=0).fit_transform(X)
    match = np.abs(np.corrcoef(found.T, sources[:, :3].T)[:3, 3:])
    assert match[0, 0] > 0.999 and match.max(0).min() > 0.99


def test_many_sources_from_few_samples(separates):
    X, mixing = mixture(FAMILIES["uniform"], 12_000, 48, 0)
    assert separates(X, mixing).n_iter_ < 40


@pytest.mark.parametrize("seed", range(20, 26))
@pytest.mark.parametrize("names", [("uniform", "Cauchy"), ("arcsine", "Poisson(3)", "Laplace")])
def test_flat_and_false_optima_are_left(separates, names, seed):
    separates(*mixture(in_turn(*names), 20_000, 6, seed))


@pytest.mark.parametrize(("fun", "family"), [("skewness", "binary"), ("logcosh", "Poisson(3)")])
def test_sources_that_the_contrast_cannot_see(separates, fun, family):
    separates(*mixture(FAMILIES[family], 5000, 12, 0), fun=fun)
