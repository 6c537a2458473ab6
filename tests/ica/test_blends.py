"""Sources whose blends a contrast prefers, and searches that tuning could lead astray."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

from afsolvers import EFICA
from afsolvers.ica.pairs import examine_pairs
from afsolvers.ica.symmetric import orthonormal
from afsolvers.ica.untangling import untangled
from afsolvers.samples.cluster import open_rows
from benchmarks.ica_problems import (
    FAMILIES,
    decibels,
    isr_by_component,
    isr_by_source,
    mixture,
    random_shapes,
)

BLIND = {
    "on for 20%": lambda rng, size: rng.normal(rng.random(size) < 0.2, 0.1),
    "on for 24%": lambda rng, size: (rng.random(size) < 0.24).astype(float),
    "beta(0.3, 1)": lambda rng, size: rng.beta(0.3, 1, size),
    "three levels": lambda rng, size: rng.choice([-1.0, 0, 1], size, p=[0.2, 0.6, 0.2]),
}


@pytest.mark.parametrize("d", [2, 9])
@pytest.mark.parametrize("name", BLIND)
def test_sources_near_the_blind_spot(separates, name, d):
    separates(*mixture(BLIND[name], 10_000, d, 7))


@pytest.mark.parametrize("seed", range(60))
def test_no_blend_goes_unreported(seed):
    X, mixing = mixture(random_shapes, 8000, 2 + seed % 15, seed)
    model = EFICA(device="numpy", random_state=seed).fit(X)
    occurs, rated = isr_by_component(model.components_, mixing), model.isr_.sum(1)
    assert (rated[occurs > 0.1] > 0.05).all()


def test_shared_information_is_that_of_the_canonical_correlations(device, rng):
    a, b, c = rng.uniform(-1, 1, (3, 2000))
    Y = stats.zscore(np.column_stack([a, b * a, c + a * a]))
    shared = examine_pairs(open_rows(device, 0, Y), np.eye(3)).shared
    t = Y / (1.5 + abs(Y))
    bases = [np.linalg.qr(np.vander(column, 5, increasing=True))[0][:, 1:] for column in t.T]
    want = np.array([[((p.T @ q) ** 2).sum() / 2 for q in bases] for p in bases]) * (1 - np.eye(3))
    assert_allclose(shared, want, atol=0.04)


@pytest.mark.parametrize(
    "blend",
    [
        [[1, 1, 0], [1, -1, 0], [0, 0, 1]],
        [[1, 0, 0], [1, 1, 0], [0, 0, 1]],
        [[1, 1, 0], [0, 1, 1], [1, 1, -1]],
    ],
)
def test_pairs_and_knots_come_apart(device, rng, blend):
    rows = open_rows(device, 0, stats.zscore(BLIND["on for 20%"](rng, (2000, 3))))
    assert untangled(examine_pairs(rows, np.eye(3)), knots=True) is None
    start = blend / np.linalg.norm(blend, axis=1, keepdims=True)
    found = untangled(examine_pairs(rows, start), knots=True)
    assert decibels(isr_by_source(found, np.eye(3))) < -18


@pytest.mark.filterwarnings("error")
def test_no_tuning_gives_fasticas_rows_and_their_error(device):
    X, mixing = mixture(FAMILIES["uniform"], 10_000, 8, 0)
    model = EFICA(max_iter_finetune=0, device=device, random_state=0).fit(X)
    assert model.converged_ and model.n_iter_finetune_ == 0
    assert_allclose(model.unmixing_, orthonormal(model.unmixing_), atol=1e-6)
    occurs = decibels(isr_by_source(model.components_, mixing))
    assert decibels(model.isr_.sum(1)) == pytest.approx(occurs, abs=2)


def test_tuning_still_refines_independent_sources_in_a_larger_space(device, rng):
    sources = np.hstack([rng.uniform(-1, 1, (10_000, 3)) * 3**0.5, rng.normal(size=(10_000, 27))])
    mixing = rng.normal(size=(30, 30))
    tuned, plain = (
        EFICA(3, n_pcs="all", max_iter_finetune=most, device=device, random_state=0)
        for most in (50, 0)
    )
    for model, below in ((plain, -20), (tuned, -32)):
        occurs = decibels(isr_by_component(model.fit(sources @ mixing.T).components_, mixing))
        assert occurs < below
        assert decibels(model.isr_.sum(1)) == pytest.approx(occurs, abs=3)


@pytest.mark.parametrize("seed", range(3))
def test_tuning_does_not_merge_spike_trains_among_their_delayed_copies(seed):
    rng, n, units = np.random.default_rng(seed), 20_000, 10
    trains = np.zeros((units, n))
    for train in trains:
        firings = rng.normal(rng.uniform(100, 200), 15, 300).cumsum().astype(int)
        train[firings[firings < n]] = 1
    shapes = signal.lfilter(np.hanning(7), 1, rng.normal(size=(units, 16, 16))) * np.hanning(16)
    X = signal.fftconvolve(trains[:, None], shapes, axes=2).sum(0)[:, :n].T
    X = X + 0.1 * X.std() * rng.normal(size=X.shape)
    extended = np.hstack([np.roll(X, delay, 0) for delay in range(8)])

    def matches(most):
        found = EFICA(6, n_pcs="all", max_iter_finetune=most, random_state=0).fit_transform(
            extended
        )
        delayed = stats.zscore(np.vstack([np.roll(trains, delay, 1) for delay in range(24)]), 1)
        power = ((delayed @ found / n) ** 2).reshape(24, units, -1).sum(0)
        return np.sort(power.max(0) / power.sum(0))

    assert (matches(50) > matches(0) - 0.01).all()
