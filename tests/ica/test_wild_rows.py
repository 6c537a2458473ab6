"""Sentinels, bursts and padding; and the peaks of real sources, which must stay."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from afsolvers import EFICA, Whitening
from benchmarks.ica_problems import FAMILIES, mixture

SCATTERED = np.arange(30, 10_000, 331)
BURSTS = np.add.outer(np.arange(500, 9000, 1000), np.arange(20)).ravel()
WILD = {
    "a burst": (np.s_[2000:2100], lambda rng: 80 * rng.normal(size=(100, 6)), "rows 2000 to 2099"),
    "many bursts": (BURSTS, lambda rng: 80 * rng.normal(size=(180, 6)), "rows 500 to 519, 1500 to"),
    "a pop": (np.s_[50:150, 2], lambda rng: 300 * rng.normal(size=100), r"rows 5\d to 14\d"),
    "a sentinel": (np.s_[77], lambda rng: -999, "row 77 "),
    "sentinels in a channel": (np.s_[SCATTERED, 1], lambda rng: 1e12, "rows 30, 361, .* 23 more"),
    "glitches": (SCATTERED, lambda rng: 60 * rng.normal(size=(31, 6)), "rows 30, 361"),
    "padding": (np.s_[7500:], lambda rng: 0, "rows 7500 to 9999"),
    "padding at the mean": (np.s_[:600], lambda rng: 3, "rows 0 to 599"),
}


@pytest.fixture
def clean():
    X, mixing = mixture(FAMILIES["half Laplace, half uniform"], 10_000, 6, 3)
    return X - X.mean(0) + 3, mixing


@pytest.mark.parametrize("name", WILD)
def test_wild_rows_are_survived_and_named(separates, rng, clean, name):
    (X, mixing), (where, values, named) = clean, WILD[name]
    X[where] = values(rng)
    with pytest.warns(UserWarning, match=named):
        model = separates(X, mixing)
    assert model.isr_.sum(1).max() < 0.01
    assert_allclose(model.transform(X).std(0), 1, atol=1e-3)
    assert_allclose(model.mean_, 3, atol=0.1)


@pytest.mark.parametrize("model", [EFICA(), EFICA(6), Whitening()])
@pytest.mark.parametrize("where", [np.s_[4321], np.s_[4321, 2:]])
def test_a_sentinel_that_hides_the_rank_is_refused(device, clean, model, where):
    X = 1e-6 * clean[0]
    X[where] = -9999
    with pytest.raises(ValueError, match="row 4321 "):
        model.set_params(device=device).fit(X)


@pytest.mark.parametrize("size", [1, 500])
def test_a_batch_with_a_sentinel_changes_nothing(clean, size):
    X = clean[0]
    model = Whitening().partial_fit(X[:5000])
    before, batch = model.components_, X[-size:].copy()
    batch[-1] = 1e20
    with pytest.raises(ValueError, match=f"row {size - 1} "):
        model.partial_fit(batch)
    assert_array_equal(model.components_, before)


def test_dask_names_the_same_rows(client, rng, clean):
    import dask.array as da

    X = clean[0]
    X[6950:7050] += 80 * rng.normal(size=(100, 6))
    with pytest.warns(UserWarning, match="rows 6950 to 7049"):
        lazy = EFICA(random_state=0).fit(da.from_array(X, (3500, 6)))
    with pytest.warns(UserWarning, match="rows 6950 to 7049"):
        want = EFICA(random_state=0).fit(X)
    assert_allclose(lazy.isr_, want.isr_, rtol=0.05)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [3, 6])
def test_blinks_stay_even_with_more_sources_than_components(device, rng, clean, count):
    onsets = (rng.random(10_000) < 0.002) * rng.uniform(0.7, 1.3, 10_000)
    blinks = np.convolve(onsets, np.hanning(30), "same")
    X = clean[0] + 200 * np.outer(blinks, rng.normal(size=6))
    found = EFICA(count, device=device, random_state=0).fit_transform(X)
    assert abs(np.corrcoef(found[:, 0], blinks)[0, 1]) > 0.99


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("d", [2, 6])
@pytest.mark.parametrize("name", ["Cauchy", "sparse spikes", "binary", "Poisson(3)", "arcsine"])
def test_a_sources_own_peaks_and_levels_stay(separates, name, d):
    separates(*mixture(FAMILIES[name], 5000, d, 0))
