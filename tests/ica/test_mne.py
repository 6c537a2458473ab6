"""`fit_mne_ica` against the real MNE-Python."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from afsolvers import fit_mne_ica

mne = pytest.importorskip("mne")
pytestmark = pytest.mark.filterwarnings("ignore:.*high-pass", "ignore:EFICA left out")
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


def theirs(inst, n_components=None, settings=None, **selection):
    ica = mne.preprocessing.ICA(n_components, fit_params={"tol": 2}, **settings or {})
    return ica.fit(inst, **selection)


@pytest.mark.parametrize(
    "selection",
    [
        {"reject": {"eeg": 1e-3}, "tstep": 0.7, "decim": 3},
        {"flat": {"eeg": 1e-9}, "reject": {"eeg": 1e-3}, "start": 311},
        {"start": 25.0, "stop": 58.5},
    ],
)
@pytest.mark.parametrize("n_components", [None, 0.9999, 4])
def test_the_samples_and_directions_are_those_that_mne_would_use(
    recording, n_components, selection
):
    raw = recording[0].crop(1).set_annotations(mne.Annotations([40], [3], ["bad"]))
    raw[:8, 2000:2010], raw[:8, 6000:6600] = 1e-2, 0
    want = theirs(raw, n_components, **selection)
    ica = fit_mne_ica(raw, n_components, max_iter="auto", rng=0, **selection)
    for name in ("n_components", "n_components_", "n_samples_", "reject_", "current_fit"):
        assert getattr(ica, name) == getattr(want, name)
    assert getattr(ica, "drop_inds_", None) == getattr(want, "drop_inds_", None)
    assert_allclose(ica.pre_whitener_, want.pre_whitener_)
    assert_allclose(ica.pca_explained_variance_, want.pca_explained_variance_)
    assert ica.isr_.shape == (ica.n_components_,) * 2 and ica.converged_


def test_a_noise_covariance_whitens_first(recording, rng):
    raw, clean = recording
    raw.set_eeg_reference(projection=True).apply_proj()
    noise = mne.Covariance(np.diag(rng.uniform(1, 9, 8)) * 1e-12, EEG, [], raw.info["projs"], 999)
    ica = fit_mne_ica(raw, noise_cov=noise, rng=0)
    assert_allclose(ica.pre_whitener_, theirs(raw, None, {"noise_cov": noise}).pre_whitener_)
    assert_standard_and_complete(ica, raw)
    cleaned = ica.apply(raw.copy(), exclude=[0]).get_data("eeg")
    assert (cleaned - (clean - clean.mean(0))).std() < 0.5 * clean.std()


def test_reference_channels_count_only_if_allowed(rng):
    info = mne.create_info(4, 100, ["mag"] * 3 + ["ref_meg"])
    raw = mne.io.RawArray(1e-13 * rng.normal(size=(4, 4)) @ rng.laplace(size=(4, 3000)), info)
    assert [fit_mne_ica(raw, allow_ref_meg=on).n_components_ for on in (False, True)] == [3, 4]


@pytest.mark.parametrize(
    "picks", [EEG[::-1], [3, 1, 0, 2, 7, 6, 5, -6], np.arange(8)[::-1], slice(7, None, -1)]
)
def test_picks_in_any_order_apply_correctly(recording, picks):
    raw, clean = recording
    cleaned = fit_mne_ica(raw, picks=picks, rng=0).apply(raw.copy(), exclude=[0])
    assert (cleaned.get_data("eeg") - clean).std() < 0.05 * clean.std()


@pytest.mark.parametrize("step", [1e-9, 1e-6])
def test_rounding_adds_no_component(rng, step):
    volts = 1e-5 * rng.normal(size=(6, 5)) @ rng.laplace(size=(5, 8000))
    volts = np.round((volts - volts.mean(0)) / step) * step
    raw = mne.io.RawArray(volts, mne.create_info(6, 100, "eeg"))
    ica = fit_mne_ica(raw, rng=0)
    assert (ica.n_components, ica.n_components_) == (None, 5)
    assert_standard_and_complete(ica, raw)


def test_mnes_warnings_and_levels(recording, capsys):
    raw = recording[0]
    with pytest.warns(RuntimeWarning, match="high-pass"):
        fit_mne_ica(raw, verbose="info")
    assert "EFICA" in capsys.readouterr().err
    events = mne.make_fixed_length_events(raw)
    epochs = mne.Epochs(raw.copy().filter(1, None), events, preload=True)
    with pytest.warns(RuntimeWarning, match="baseline-corrected"):
        fit_mne_ica(epochs)
    capsys.readouterr()
    with warnings.catch_warnings(action="error"):
        fit_mne_ica(raw, verbose="error")
    assert capsys.readouterr() == ("", "")


def test_seeds_and_iterations(recording, tmp_path):
    raw = recording[0]
    seeds = [{"rng": 3}, {"random_state": 3}, {"rng": np.random.default_rng(3)}]
    first, *others = (fit_mne_ica(raw, **seed).unmixing_matrix_ for seed in seeds)
    assert_allclose(others, [first, first], atol=1e-4 * abs(first).max())
    with pytest.raises(TypeError, match="only one"):
        fit_mne_ica(raw, rng=0, random_state=0)
    with pytest.warns(ConvergenceWarning):
        ica = fit_mne_ica(raw, max_iter=np.int64(1), fit_params={"tol": 1e-12}, rng=0)
    assert not ica.converged_
    ica.save(tmp_path / "short-ica.fif")


def test_fit_refits_or_changes_nothing(recording):
    raw = recording[0]
    ica = pickle.loads(pickle.dumps(fit_mne_ica(raw, rng=0).copy()))
    ica.exclude, before = [0], ica.unmixing_matrix_
    with pytest.raises(RuntimeError, match="No clean segment"):
        ica.fit(raw, reject={"eeg": 1e-12})
    with pytest.raises(ValueError, match="No samples"):
        ica.fit(raw.copy().set_annotations(mne.Annotations([0], [120], ["bad"])))
    assert ica.unmixing_matrix_ is before and ica.exclude == [0]
    assert ica.fit(raw, EEG[:5], stop=6000) is ica
    assert (ica.method, ica.n_samples_, ica.isr_.shape, ica.exclude) == ("efica", 6000, (5, 5), [])
    assert_standard_and_complete(ica, raw.copy().crop(0, 59.99))
