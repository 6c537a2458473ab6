"""`fit_mne_ica` against the real MNE-Python."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from afsolvers import fit_mne_ica

mne = pytest.importorskip("mne")
EEG = ["Fp1", "Fp2", "F3", "F4", "C3", "C4", "O1", "O2"]


@pytest.fixture
def recording(rng):
    """A simulated recording with blinks and an EOG channel, and its EEG without them."""
    blinks = np.convolve(rng.random(12_000) < 0.003, np.hanning(30), "same")
    blinks -= blinks.mean()
    clean = 1e-6 * rng.normal(size=(8, 7)) @ rng.laplace(size=(7, 12_000))
    eeg = clean + 1e-4 * np.outer(0.6 ** np.arange(8), blinks)
    info = mne.create_info([*EEG, "EOG", "STI"], 100, ["eeg"] * 8 + ["eog", "stim"])
    raw = mne.io.RawArray(np.vstack([eeg, 1e-4 * blinks, 0 * blinks]), info)
    return raw.set_montage(mne.channels.make_standard_montage("easycap-M1")), clean


def assert_standard_and_complete(ica, inst):
    sources = ica.get_sources(inst).get_data()
    sources = np.hstack(sources) if sources.ndim == 3 else sources
    assert_allclose([sources.mean(1), sources.std(1) - 1], 0, atol=1e-6)
    scale = np.abs(inst.get_data()).max(-1, keepdims=True) + 1e-30
    assert_allclose(ica.apply(inst.copy()).get_data() / scale, inst.get_data() / scale, atol=1e-7)


def test_blinks_are_found_removed_and_saved(device, recording, tmp_path):
    raw, clean = recording
    before = raw.get_data()
    ica = fit_mne_ica(raw, device=device, random_state=0)
    assert isinstance(ica, mne.preprocessing.ICA) and ica.ch_names == EEG
    assert_array_equal(raw.get_data(), before)
    assert_standard_and_complete(ica, raw)
    ica.exclude = ica.find_bads_eog(raw, measure="correlation", threshold=0.9)[0]
    assert ica.exclude == [0]
    cleaned = ica.apply(raw.copy()).get_data()
    assert (cleaned[:8] - clean).std() < 0.05 * clean.std()
    assert_array_equal(cleaned[8:], before[8:])
    ica.save(tmp_path / "blinks-ica.fif")
    loaded = mne.preprocessing.read_ica(tmp_path / "blinks-ica.fif")
    assert_allclose(loaded.apply(raw.copy()).get_data(), cleaned, atol=1e-12)
    assert loaded.method == "efica" and "efica" in repr(loaded)


def test_components_plot(recording):
    plt = pytest.importorskip("matplotlib.pyplot")
    figure = fit_mne_ica(recording[0], 5, random_state=0).plot_components(show=False)
    assert [ax.get_label() for ax in figure.axes] == [f"ICA00{k}" for k in range(5)]
    plt.close(figure)


def test_bad_channels_and_annotations_are_left_out(recording):
    raw = recording[0]
    raw.info["bads"] = ["C3"]
    raw[4, :], raw[:, 1000:1500] = np.nan, np.nan
    raw.set_annotations(mne.Annotations([10, 50], [5, 5], ["BAD_cable", "stimulus"]))
    ica = fit_mne_ica(raw, random_state=0)
    assert "C3" not in ica.ch_names and (ica.n_components_, ica.n_samples_) == (7, 11_500)
    assert fit_mne_ica(raw, picks=["Fp1", "O2", "F3"], decim=2).n_samples_ == 5750
    with pytest.raises(ValueError, match=r"Fp1.*NaN"):
        fit_mne_ica(raw, reject_by_annotation=False)


@pytest.mark.parametrize("projection", [False, True])
def test_an_average_reference_lowers_the_rank(recording, projection):
    raw = recording[0].set_eeg_reference(projection=projection).apply_proj()
    ica = fit_mne_ica(raw, random_state=0)
    assert ica.n_components_ == 7
    assert_standard_and_complete(ica, raw)
    sources = fit_mne_ica(raw, picks=EEG[:5], random_state=0).get_sources(raw).get_data()
    assert_allclose(sources.std(1), np.ones(5 - projection))


def test_epochs_with_fewer_components_than_channels(recording, tmp_path):
    epochs = mne.make_fixed_length_epochs(recording[0], 2.0, preload=True).drop([3])
    ica = fit_mne_ica(epochs, 4, random_state=0)
    assert (ica.current_fit, ica.n_components_, ica.n_samples_) == ("epochs", 4, 11_800)
    assert_standard_and_complete(ica, epochs)
    ica.save(tmp_path / "epochs-ica.fif")


def test_channel_types_count_equally(rng):
    sources = rng.laplace(size=(4, 5000))
    data = np.vstack([1e-13 * rng.normal(size=(3, 2)) @ sources[:2], 1e-5 * sources[2:]])
    raw = mne.io.RawArray(data, mne.create_info(5, 100, ["mag"] * 3 + ["eeg"] * 2))
    ica = fit_mne_ica(raw, random_state=0)
    assert_standard_and_complete(ica, raw)
    assert np.abs(np.corrcoef(ica.get_sources(raw).get_data(), sources)[:4, 4:]).max(0).min() > 0.99


def test_what_mne_cannot_hold_is_refused(recording):
    with pytest.raises(TypeError, match="Raw or Epochs"):
        fit_mne_ica(recording[1])
    for options in ({"n_components": 1}, {"n_pcs": "all", "n_components": 3}, {"whiten": False}):
        with pytest.raises(ValueError, match=next(iter(options))):
            fit_mne_ica(recording[0], **options)
