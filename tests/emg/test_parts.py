"""The passes and the loops over firings, against plain NumPy and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from afsolvers.emg.filters import Whiteners
from afsolvers.emg.residual import Residual
from afsolvers.emg.timing import Timing
from afsolvers.emg.trains import Train, common, peaks_of
from afsolvers_backends import get_backend

TIMING = Timing(2000.0, np.array([0, 2, 4, 6]))


def residual_of(samples, device="numpy"):
    return Residual(get_backend(device), samples.astype("f4"), np.ones(len(samples), bool), TIMING)


@pytest.mark.parametrize("memory", [None, 200_000])
def test_passes_equal_products_with_the_extended_signal(device, rng, monkeypatch, memory):
    if memory:
        monkeypatch.setenv("AFSOLVERS_DEVICE_MEMORY", str(memory))
    residual = residual_of(rng.normal(size=(3000, 5)).cumsum(0) / 30, device)
    for _ in range(2):
        Z = np.hstack([np.roll(residual.samples, -d, 0) for d in TIMING.delays]).astype(float)
        weights = rng.normal(size=(3, 20))
        assert_allclose(residual.covariance(), Z.T @ Z / 3000, atol=1e-4)
        assert_allclose(residual.filtered(weights), weights @ Z.T, atol=1e-4)
        residual.add(Train.plain(np.array([500, 900])), rng.normal(size=(121, 5)).astype("f4"))


def test_the_echo_is_what_a_filter_finds_of_its_own_noise(rng):
    residual = residual_of(rng.normal(size=(60_000, 50)))
    times = np.arange(300, 59_000, 150)
    residual.add(Train.plain(times), rng.normal(0, 0.07, (121, 50)).astype("f4"))
    whitener = Whiteners(residual).first
    weights, echoes = whitener.matched(residual.average(times[::2], TIMING.delays)[None])
    (pulses,) = residual.filtered(weights)
    assert pulses[times[::2]].mean() == pytest.approx(1, abs=1e-3)
    assert pulses[times[1::2]].mean() == pytest.approx(1 - echoes[0], abs=0.12) and echoes > 0.3


def test_a_firing_between_two_samples_is_placed_there():
    def bump(at):
        return np.exp(-((np.arange(200) - at) ** 2) / 30).astype("f4")

    rebuilt = np.zeros(200, "f4")
    Train.at(bump(100.4), np.array([100]), 0).add(rebuilt, bump(20)[:41], -20)
    assert_allclose(rebuilt, bump(100.4), atol=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_peaks_and_coincidences(seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=5000).astype("f4") - seed / 2
    highest = ndimage.maximum_filter1d(y, 2 * TIMING.gap + 1)
    assert_array_equal(peaks_of(y, TIMING.gap), np.flatnonzero((y == highest) & (y > 0)))
    own, *others = (rng.integers(41, 200, size).cumsum() for size in (60, 90, 1, 0))
    others.append(own[::2] + rng.integers(-1, 2, 30) + 20 * seed)
    gaps = [np.subtract.outer(own, other) for other in others]
    want = [max((abs(gap - delay) <= 1).sum() for delay in range(-119, 120)) for gap in gaps]
    assert common(own, others, TIMING).tolist() == want
