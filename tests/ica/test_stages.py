"""Each stage against an independent oracle."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, stats
from sklearn.decomposition import fastica

from afsolvers import Whitening
from afsolvers.ica.contrasts import CONTRASTS
from afsolvers.ica.descent import Point, descend
from afsolvers.ica.gaussianity import GRID, histograms
from afsolvers.ica.refinement import fine_tune, refine, unit
from afsolvers.ica.saddle import leave_saddles
from afsolvers.ica.scores import choose_scores
from afsolvers.ica.symmetric import Symmetric, orthonormal
from afsolvers.runtime.progress import silent
from afsolvers.samples.cluster import open_rows
from afsolvers_backends import get_backend
from benchmarks.ica_problems import (
    FAMILIES,
    decibels,
    fisher_information,
    generalized_gaussian,
    isr_by_source,
    mixture,
)

FORMULAS = {
    "logcosh": lambda y: np.logaddexp(y, -y) - np.log(2),
    "gauss": lambda y: -np.exp(-(y**2) / 2),
    "kurtosis": lambda y: y**4 / 4,
    "skewness": lambda y: y**3 / 3,
    "rati": lambda y: np.log1p(y**2) / 2,
    "exp1": lambda y: -(1 + 3.3476 * abs(y)) * np.exp(-3.3476 * abs(y)) / 3.3476**2,
}


def white_mixture(family, n, d, seed=0):
    X, mixing = mixture(family, n, d, seed)
    whitening = Whitening().fit(X)
    return whitening.transform(X), whitening.components_ @ mixing


@pytest.mark.parametrize("name", CONTRASTS)
def test_contrasts_and_their_derivatives(device, name):
    xp, contrast, formula = get_backend(device), CONTRASTS[name], FORMULAS[name]
    y, h = np.array([[-200, -3, -0.4, 0.01, 1.1, 6]]), 1e-3
    with xp.activate():
        given = xp.upload(y, np.float32)
        got = xp.download(contrast.value(xp, given), *contrast.derivatives(xp, given))
    below, at, above = formula(y - h), formula(y), formula(y + h)
    want = at, (above - below) / (2 * h), (above - 2 * at + below) / h**2
    assert_allclose(got, want, rtol=1e-4, atol=1e-5)
    normal = integrate.quad(lambda y: formula(y) * stats.norm.pdf(y), -12, 12, points=[0])[0]
    assert contrast.normal_value == pytest.approx(normal, abs=1e-8)


def test_published_normal_values():
    got = [CONTRASTS[name].normal_value for name in ("kurtosis", "rati", "skewness")]
    assert_allclose(got, [0.75, 0.26673, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("logcosh",) * 2, ("gauss", "exp"), ("kurtosis", "cube")]
)
def test_the_symmetric_stage_is_fastica(device, rng, ours, theirs):
    Z, _ = white_mixture(FAMILIES["half Laplace, half uniform"], 4000, 5)
    start = orthonormal(rng.normal(size=(5, 5)))
    got = Symmetric(CONTRASTS[ours], 1e-10, silent).run(open_rows(device, 0, Z), start, 100)
    _, want, _ = fastica(Z, fun=theirs, whiten=False, w_init=start, tol=1e-12)
    assert got.converged
    assert decibels(isr_by_source(got.unmixing, want.T)) < -80


def test_orthonormal_is_the_polar_factor(rng):
    for matrix in (rng.normal(size=(3, 7)), rng.normal(size=(4, 4)) * np.c_[[1, 1, 1e-4, 1e-7]]):
        assert_allclose(orthonormal(matrix), linalg.polar(matrix)[0], atol=1e-7)


@pytest.mark.parametrize("name", ["logcosh", "gauss", "kurtosis", "rati", "exp1"])
@pytest.mark.parametrize("family", ["Laplace", "uniform", "half Laplace, half uniform", "Cauchy"])
def test_the_saddle_test_turns_mixed_pairs_and_no_others(device, name, family):
    Z, mixing = white_mixture(FAMILIES[family], 20_000, 6)
    rows, truth = open_rows(device, 0, Z), orthonormal(mixing.T)
    assert leave_saddles(rows, truth, CONTRASTS[name]) is None
    turns = [[[np.cos(t), np.sin(t)], [-np.sin(t), np.cos(t)]] for t in (np.pi / 4, 0, -0.5)]
    saddle = linalg.block_diag(*turns) @ truth
    turned = leave_saddles(rows, saddle, CONTRASTS[name])
    assert_allclose(np.abs(turned @ truth.T).max(1), 1, atol=2e-3)


@pytest.mark.parametrize("shape", [1, 1.5, 2.5, 3, 4, 8])
def test_the_chosen_score_is_that_of_the_true_shape(device, rng, shape):
    y = stats.zscore(generalized_gaussian(shape)(rng, (1_000_000, 1)))
    scores = choose_scores(histograms(open_rows(device, 0, y), np.eye(1)), len(y))
    assert scores.information + 1 == pytest.approx(fisher_information(np.array([shape])), rel=0.04)
    fitted = y[:, 0] + np.interp(y[:, 0], GRID, scores.tables[0])
    shapes = np.array([0.8, 1, 1.25, 1.5, 2, 2.5, 3, 4, 6, 8, 12])
    true = np.sign(y[:50_000]) * np.abs(y[:50_000]) ** (shapes - 1)
    assert shapes[np.corrcoef(fitted[:50_000], true.T)[0, 1:].argmax()] == shape


def test_nearly_gaussian_sources_keep_tanh(rng):
    y = stats.zscore(generalized_gaussian(2.2)(rng, (5000, 20)))
    tables = choose_scores(histograms(open_rows("numpy", 0, y), np.eye(20)), 5000).tables
    bulk = np.abs(GRID) < 2.5
    basis = np.column_stack([np.ones_like(GRID), GRID, np.tanh(GRID)])[bulk]
    assert (np.linalg.lstsq(basis, tables.T[bulk])[1] < 1e-9).sum() >= 19


def exact_refinement(tuned, variances):
    """Row k of the orthogonalized, reweighted rows, for each k (Koldovsky et al., 2006)."""
    rows = []
    for k, own in enumerate(variances):
        weights = own / (variances + 1)
        weights[k] = 1
        rows.append(linalg.polar(weights[:, None] * unit(tuned))[0][k])
    return np.array(rows)


def test_the_refinement_is_the_exact_one_to_first_order(rng):
    variances, leaks = rng.uniform(0.1, 10, 6), 1e-4 * rng.normal(size=(6, 6)) * (1 - np.eye(6))
    want = exact_refinement(np.eye(6) + leaks, variances)
    assert_allclose(np.eye(6) + refine(leaks, variances), want, atol=1e-6)


@pytest.mark.parametrize("family", ["Laplace", "half Laplace, half uniform", "Student t, 5"])
def test_fine_tuning_matches_one_unit_tuning_and_the_exact_refinement(family):
    ours, exact = [], []
    for seed in range(5):
        Z, mixing = white_mixture(FAMILIES[family], 10_000, 5, seed)
        rows, start = open_rows("numpy", 0, Z), fastica(Z, whiten=False, random_state=0)[1]
        estimate = fine_tune(rows, start, histograms(rows, start), 1e-7, 50, silent)
        tuned, scores = start.copy(), estimate.scores
        for k, table in enumerate(scores.tables):
            for _ in range(30):
                y = Z @ tuned[k]
                slope = np.interp(y, GRID, np.gradient(table, GRID)).mean()
                row = slope * tuned[k] - np.interp(y, GRID, table) @ Z / len(Z)
                tuned[k] = row / np.linalg.norm(row)
        ours.append(isr_by_source(estimate.unmixing, mixing))
        exact.append(isr_by_source(exact_refinement(tuned, 1 / scores.information), mixing))
    assert decibels(ours) == pytest.approx(decibels(exact), abs=0.15)


def test_a_rejected_step_keeps_the_statistics_of_the_kept_row():
    def measure(w):  # a model of the curvature that is ten times too flat
        return Point(w, w.copy(), lambda vector: 10 * vector)

    first, rejected, accepted = itertools.islice(descend(np.array([[0.01]]), measure, np.array), 3)
    assert rejected is first
    assert_allclose(accepted.unmixing, 0, atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_a_descent_that_has_only_rounding_left_stays_finite(seed):
    Z, _ = white_mixture(FAMILIES["Laplace"], 1000, 4, seed)
    stage, rows = Symmetric(CONTRASTS["exp1"], 1e-300, silent), open_rows("numpy", 0, Z)
    with np.errstate(over="raise", invalid="raise"):
        endless = stage.run(rows, np.eye(4), 2000)
    want = replace(stage, tol=1e-10).run(rows, np.eye(4), 200)
    assert decibels(isr_by_source(endless.unmixing, want.unmixing.T)) < -70


@pytest.mark.parametrize("max_iter", [2, 50])
def test_the_scores_describe_the_rows_returned(device, max_iter):
    Z, _ = white_mixture(FAMILIES["exponential"], 5000, 4)
    rows, start = open_rows(device, 0, Z), np.eye(4)
    estimate = fine_tune(rows, start, histograms(rows, start), 1e-5, max_iter, silent)
    afresh = choose_scores(histograms(rows, estimate.unmixing), len(Z))
    assert_allclose(estimate.scores.information, afresh.information, rtol=0.15)
