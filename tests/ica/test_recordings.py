"""Real recordings, on defaults. A ConvergenceWarning fails a test."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

from afsolvers import EFICA
from benchmarks.ica_problems import fastica, high_passed, image_patches, information_removed

# The most bits a sample that FastICA or Picard-O removed; see benchmarks/efica_accuracy.py.
RECORDINGS = {"eeglab_sample_eeg": (1, 62.98), "openhdemg_vastus_hdsemg": (20, 227.74)}


def beats_per_minute(source, sfreq):
    energy = stats.zscore(source**2)
    echo = signal.correlate(energy, energy)[len(energy) - 1 :] / len(energy)
    shortest = int(sfreq / 4)
    lag = shortest + echo[shortest : int(1.2 * sfreq)].argmax()
    return 60 * sfreq / lag if echo[lag] > 0.25 else 0


def test_the_foetal_heartbeat_is_found(device, dataset):
    recording = dataset("daisy_foetal_ecg")
    sources = EFICA(device=device, random_state=0).fit_transform(recording["X"])
    rates = np.array([beats_per_minute(y, float(recording["sfreq"])) for y in sources.T])
    assert (abs(rates - 134) < 4).any() and (abs(rates - 80) < 4).any()


@pytest.mark.parametrize("name", RECORDINGS)
def test_as_much_information_is_removed_as_by_the_peers(device, dataset, name):
    hertz, peers = RECORDINGS[name]
    X = high_passed(dataset(name), hertz)
    model = EFICA(device=device, random_state=0).fit(X)
    assert information_removed(X, model.components_) > peers - 0.03


def test_image_patches_give_sparse_components(device):
    pytest.importorskip("PIL")  # reads scikit-learn's photographs
    X = image_patches(10_000, 5)
    model = EFICA(device=device, random_state=0).fit(X)
    sources = model.transform(X)
    assert information_removed(X, model.components_) > information_removed(X, fastica(X))
    assert np.median(stats.kurtosis(sources)) > 10
    assert np.abs(np.corrcoef(sources.T) - np.eye(25)).max() < 0.5


@pytest.mark.parametrize("name", ["mne_kit_meg", "mne_sample_meg_eeg_evoked"])
def test_meg_in_its_own_units(device, dataset, name):
    X = dataset(name)["X"][:, ::6]
    model = EFICA(device=device, random_state=0).fit(X)
    sources = model.transform(X)
    assert sources.shape == X.shape
    assert_allclose(sources.std(0), 1, atol=1e-3)
    assert_allclose(model.inverse_transform(sources) / X.std(0), X / X.std(0), atol=1e-3)


def test_motor_units_from_emg_extended_to_1000_channels(dataset):
    recording = dataset("openhdemg_vastus_hdsemg")
    X = high_passed(recording, 20).astype("f4")
    extended = np.hstack([X[15 - delay : len(X) - delay] for delay in range(16)])
    sources = EFICA(5, n_pcs="all", random_state=0).fit_transform(extended)
    assert stats.kurtosis(sources).min() > 10
    peaks = np.abs(sources[:, 0]) > 4
    overlaps = [
        signal.correlate(train.astype(float), peaks.astype(float))[len(X) - 80 : len(X) + 50].max()
        / train.sum()
        for train in recording["mu_firings"].T
    ]
    assert max(overlaps) > 0.5  # by chance, under 0.1
