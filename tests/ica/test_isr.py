"""`isr_` against the interference that occurs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from afsolvers import EFICA
from afsolvers.ica.stretches import products_by_stretch
from afsolvers.samples.cluster import open_rows
from benchmarks.ica_problems import (
    FAMILIES,
    IN_TIME,
    INSEPARABLE,
    beside_laplace,
    decibels,
    high_passed,
    isr_by_source,
    mixture,
)

RATED = IN_TIME | {name: FAMILIES[name] for name in ("Cauchy", "Student t, 2", "four levels")}


@pytest.mark.parametrize("name", RATED)
def test_within_3_db_of_what_occurs(name):
    errors = []
    for seed in range(15):
        X, mixing = mixture(RATED[name], 20_000, 8, seed)
        model = EFICA(device="numpy", random_state=0).fit(X)
        occurs = isr_by_source(model.components_, mixing)
        errors.append(decibels(model.isr_.sum(1)) - decibels(occurs))
    assert abs(np.median(errors)) < 3


def test_cauchy_sources_are_separated_to_their_own_scale(device):
    for seed in range(3):
        X, mixing = mixture(FAMILIES["Cauchy"], 50_000, 5, seed)
        model = EFICA(device=device, random_state=0).fit(X)
        assert decibels(isr_by_source(model.components_, mixing)) < -58


@pytest.mark.parametrize("name", INSEPARABLE)
def test_inseparable_pairs_are_blends_and_spoil_no_others(device, name):
    for seed in range(3):
        X, mixing = mixture(beside_laplace(INSEPARABLE[name]), 20_000, 5, seed)
        model = EFICA(device=device, random_state=0).fit(X)
        order = np.argsort(((model.components_ @ mixing)[:, 2:] ** 2).sum(1))
        rated = model.isr_.sum(1)[order]
        assert rated[:2].min() > 0.1 and rated[2:].max() < 0.01


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("count", [1, 3, 12])
def test_whatever_is_found_in_filtered_noise_is_a_blend(device, count):
    X, _ = mixture(INSEPARABLE["low-passed Gaussian"], 20_000, 12, 0)
    assert EFICA(count, n_pcs="all", device=device, random_state=0).fit(X).isr_.sum(1).min() > 0.1


def test_eeg_is_rated_as_a_block_bootstrap_rates_it(dataset, rng):
    X = high_passed(dataset("eeglab_sample_eeg"), 1)
    model, blocks = EFICA(random_state=0).fit(X), X[:30_464].reshape(-1, 256, 32)
    refits = (EFICA(random_state=0).fit(np.vstack(rng.choice(blocks, 119))) for _ in range(9))
    occurs = np.median([isr_by_source(refit.components_, model.mixing_) for refit in refits], 0)
    errors = 10 * np.log10(model.isr_.sum(1) / occurs)
    assert abs(errors[:2]).max() < 3 and abs(np.median(errors)) < 3
    assert 2 <= (model.isr_.sum(1) < 0.1).sum() <= 12


def squares(xp, z):
    return z * z


@pytest.mark.parametrize("n", [5, 1000, 250_007])
def test_stretches_are_equal_and_in_order(device, rng, n):
    Z = rng.normal(size=(n, 3)).astype("f4")
    got = products_by_stretch(open_rows(device, 0, Z), squares)
    stretch = np.arange(n) // -(-n // 24)
    want = [(Z[stretch == i] ** 2).T @ Z[stretch == i].astype(float) for i in range(len(got))]
    assert_allclose(got, want, atol=1e-2)
