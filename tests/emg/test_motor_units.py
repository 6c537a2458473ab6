"""`MotorUnits` on simulated muscles, whose firings and action potentials are known."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from afsolvers import MotorUnits
from benchmarks.emg_problems import Muscle, agreement, band_passed, score
from benchmarks.measure import peak_memory

SFREQ = 2048
ALL = 6, 6, 0, 0  # units, found, false, repeats


def fit(X, **options):
    return MotorUnits(**{"sfreq": SFREQ, "device": "numpy", "random_state": 0, **options}).fit(X)


def assert_same_firings(got, want):
    assert len(got) == len(want)
    for a, b in zip(got, want, strict=True):
        assert_array_equal(a, b)


def test_every_unit_is_found_once_and_decoded_in_new_signal(device, muscle, emg):
    model = fit(emg[0], device=device, n_delays=8)
    assert model.device_ == device and score(model.firings_, emg[1], SFREQ) == ALL
    X, truth = muscle.record(3, take=1)
    assert score(model.predict(X), truth, SFREQ) == ALL


@pytest.mark.parametrize("seed", range(6))
def test_random_muscles_give_no_false_unit_and_no_repeat(seed):
    rng = np.random.default_rng(seed)
    grid, sfreq = tuple(rng.integers(3, 6, 2)), rng.choice([1000, 2048, 4000])
    muscle = Muscle(rng.integers(5, 25), grid, rng.uniform(3, 8), rng.uniform(10, 30), sfreq, seed)
    X, truth = muscle.record(6)
    found = score(fit(X, sfreq=sfreq).firings_, truth, sfreq)
    assert found.found >= max(0.7 * found.units, 3) and found.false == found.repeats == 0


@pytest.mark.parametrize(("rate", "sfreq"), [(4, 2000), (32, 2000), (12, 512)])
def test_slow_and_fast_units_and_a_low_sampling_rate(rng, rate, sfreq):
    X = rng.normal(0, 0.2, (8 * sfreq, 12))
    truth = [rng.normal(sfreq / rate, 0.1 * sfreq / rate, 7 * rate).cumsum() for _ in range(4)]
    truth = [times.astype(int) for times in truth]
    for times in truth:
        X[times[:, None] + np.arange(5)] += rng.normal(size=(5, 12))
    assert score(fit(X, sfreq=sfreq).firings_, truth, sfreq) == (4, 4, 0, 0)


def test_the_files_units_are_found_in_a_real_recording(dataset):
    file = dataset("openhdemg_vastus_hdsemg")
    theirs = [np.flatnonzero(train) for train in file["mu_firings"].T]
    found = score(fit(band_passed(file["X"], SFREQ), n_delays=8).firings_, theirs, SFREQ)
    assert found.found >= 4 and found.units >= 10 and not found.repeats


def test_action_potentials_are_the_true_ones_largest_first(muscle, emg, fitted):
    shapes, middle = muscle.action_potentials(), fitted.action_potentials_.shape[1] // 2
    for times, got in zip(fitted.firings_, fitted.action_potentials_, strict=True):
        k = np.argmax([agreement(times, true, SFREQ) for true in emg[1]])
        padded = np.pad(signal.resample_poly(shapes[k], 1, 4), ((200, 200), (0, 0)))
        windows = np.lib.stride_tricks.sliding_window_view(band_passed(padded, SFREQ), got.shape)
        assert ((windows - got) ** 2).sum((1, 2, 3)).min() < 0.15 * (got**2).sum()
        assert abs((got**2 / emg[0].var(0)).sum(1).argmax() - middle) <= 4
    assert (np.diff(np.ptp(fitted.action_potentials_, axis=(1, 2))) < 0).all()


def test_pulses_are_about_1_at_the_firings_and_give_the_silhouette(emg, fitted):
    assert_same_firings(fitted.predict(emg[0]), fitted.firings_)
    pulses = fitted.transform(emg[0])
    assert pulses.shape == (len(emg[0]), 6) and len(fitted.get_feature_names_out()) == 6
    for y, times, silhouette in zip(pulses.T, fitted.firings_, fitted.silhouette_, strict=True):
        assert y[times].mean() == pytest.approx(1, abs=0.06)
        spikes, noise = (
            y[times] ** 2,
            y[np.setdiff1d(signal.find_peaks(y, 0, distance=41)[0], times)],
        )
        within, between = (((spikes - c.mean()) ** 2).sum() for c in (spikes, noise**2))
        assert silhouette == pytest.approx(1 - within / between, abs=0.01)


def test_short_pieces_decode_as_the_whole_does(emg, fitted):
    for start in (0, 3000, 7777):
        piece = fitted.predict(emg[0][start : start + 400])
        for own, whole in zip(piece, fitted.firings_, strict=True):
            inner = whole[(whole > start + 80) & (whole < start + 320)] - start
            assert_allclose(own[(own > 80) & (own < 320)], inner, atol=1)
    assert_same_firings(fitted.predict(emg[0][:1]), [[]] * 6)


def test_sign_units_and_containers_do_not_matter(emg, fitted, tmp_path):
    X = emg[0]
    np.save(tmp_path / "emg.npy", X)
    frame = pytest.importorskip("pandas").DataFrame(X).add_prefix("e")
    others = (
        -X,
        np.asfortranarray(X, "f4"),
        X * 1e-9 + 1e-6,
        np.load(tmp_path / "emg.npy", "r"),
        frame,
    )
    for other in (*others, np.round(X / X.std() * 1000).astype("i2")):
        model = fit(other)
        pairs = zip(model.firings_, fitted.firings_, strict=True)
        assert min(agreement(a, b, SFREQ) for a, b in pairs) > 0.97
        assert model.transform(other).dtype == ("f4" if other is others[1] else "f8")


def hum(rng, shape, hertz):
    phases = 2 * np.pi * hertz * np.arange(shape[0])[:, None] / SFREQ
    waves = (np.sin(k * phases + rng.uniform(0, 7, shape[1])) / k for k in (1, 2, 3, 5))
    return sum(waves) * rng.normal(size=shape[1])


def heartbeat(rng, shape):
    beats = np.isin(np.arange(shape[0]), rng.normal(0.4 * SFREQ, 20, 100).cumsum().astype(int))
    return np.outer(np.convolve(beats, np.diff(np.hanning(40)), "same"), rng.normal(0, 50, 12))


def on_channel(channel, values):
    return np.outer(values, np.arange(12) == channel)


TROUBLE = {
    "50 Hz hum": lambda rng, X: X + 30 * hum(rng, X.shape, 49.93),
    "60 Hz hum": lambda rng, X: X + hum(rng, X.shape, 60.05),
    "drift": lambda rng, X: X + 30 * hum(rng, X.shape, 0.4),
    "a noisy channel": lambda rng, X: X + on_channel(5, rng.normal(0, 100, len(X))),
    "bridged channels": lambda rng, X: X[:, [0, 0, *range(2, 12)]],
    "a sum of channels": lambda rng, X: np.column_stack([X, X.sum(1)]),
    "a few pops": lambda rng, X: X + on_channel(5, 300 * (rng.random(len(X)) < 5e-4)),
    "many pops": lambda rng, X: X + on_channel(5, 30 * (rng.random(len(X)) < 1e-2)),
    "a burst": lambda rng, X: (
        X + np.pad(rng.normal(0, 3, (60, 12)), ((5000, len(X) - 5060), (0, 0)))
    ),
    "a sentinel": lambda rng, X: np.where(np.arange(len(X))[:, None] == 5000, -9999, X),
}


@pytest.mark.parametrize("name", TROUBLE)
def test_trouble_costs_no_unit(rng, emg, name):
    X = TROUBLE[name](rng, emg[0] / emg[0].std())
    model = fit(X)
    assert score(model.firings_, emg[1], SFREQ) == ALL
    assert_same_firings(model.predict(X), model.firings_)


@pytest.mark.parametrize("name", ["50 Hz hum", "60 Hz hum", "drift", "a sentinel", "offsets"])
def test_trouble_that_only_the_new_signal_has(rng, muscle, emg, fitted, name):
    X, truth = muscle.record(5, take=1)
    trouble = TROUBLE.get(name, lambda rng, X: X + rng.normal(0, 3, 12))
    X = trouble(rng, X / X.std()) * X.std()
    assert score(fitted.predict(X), truth, SFREQ) == ALL


@pytest.mark.parametrize("noise", [0, 3])
def test_a_channel_that_fails_after_the_fit_is_replaced_and_named(rng, muscle, fitted, noise):
    X, truth = muscle.record(5, take=1)
    X[:, 4] = rng.normal(0, noise * X.std(), len(X))
    with pytest.warns(UserWarning, match=r"Channels \[4\]"):
        assert score(fitted.predict(X), truth, SFREQ) == ALL


def test_flat_noisy_and_popping_channels_are_named(rng, emg):
    X = emg[0].copy()
    X[:, 2], X[:, 7], X[::1500, 9] = 0, 3.3, 1000 * X.std()
    X[:, 4] = rng.normal(size=len(X))
    model = fit(X)
    assert model.bad_channels_.tolist() == [2, 4, 7, 9]
    assert not model.action_potentials_[..., [2, 4, 7, 9]].any()
    assert score(model.firings_, emg[1], SFREQ) == ALL


def test_the_edges_add_no_firing(emg, fitted):
    for start in range(1000, 1200, 20):
        piece = fitted.predict(emg[0][start : start + 2000])
        for own, whole in zip(piece, fitted.firings_, strict=True):
            assert np.abs(np.subtract.outer(own + start, whole)).min(1).max() <= 2


NOTHING = {
    "white noise": lambda rng, shape: rng.normal(size=shape),
    "mixed, band-passed noise": lambda rng, shape: band_passed(
        rng.normal(size=shape) @ rng.normal(size=(12, 12)), SFREQ
    ),
    "crackle": lambda rng, shape: band_passed(rng.laplace(size=shape) ** 3, SFREQ),
    "hum in noise": lambda rng, shape: rng.normal(size=shape) + 30 * hum(rng, shape, 50),
    "hum alone": lambda rng, shape: hum(rng, shape, 50),
    "a heartbeat": lambda rng, shape: rng.normal(size=shape) + heartbeat(rng, shape),
    "a tone": lambda rng, shape: rng.normal(0, 0.1, shape) + hum(rng, shape, 43),
    "zeros": lambda rng, shape: np.zeros(shape),
}


@pytest.mark.parametrize("name", NOTHING)
def test_a_signal_without_units_gives_none(rng, name):
    X = NOTHING[name](rng, (20_000, 12))
    model = fit(X)
    assert model.firings_ == model.predict(X) == [] and model.transform(X).shape == (20_000, 0)
    assert len(model.silhouette_) == len(model.action_potentials_) == 0


def test_bad_input_names_its_cause_and_leaves_the_earlier_fit(emg, fitted):
    X, model = emg[0], pickle.loads(pickle.dumps(fitted))
    broken = np.where(np.arange(X.size).reshape(X.shape) == 1204, np.nan, X)
    for bad, cause in ((X.T, "transpose"), (X[:3000], "too short"), (broken, "NaN in channel 4")):
        with pytest.raises(ValueError, match=cause):
            model.fit(bad)
    for bad, cause in ((X[:, :5], "5 features"), (broken, "NaN in channel 4")):
        with pytest.raises(ValueError, match=cause):
            model.predict(bad)
    assert_same_firings(model.predict(X), fitted.firings_)
    with pytest.raises(NotFittedError):
        clone(model).predict(X)
    for name, value in {"sfreq": 2.048, "min_silhouette": 90, "n_delays": 0, "max_iter": 0}.items():
        with pytest.raises(ValueError, match=name):
            fit(X, **{name: value})


def test_options(emg, fitted, capsys):
    least = np.median(fitted.silhouette_)
    strict = fit(emg[0], min_silhouette=least, verbose=True)
    assert 0 < len(strict.firings_) < 6 and strict.silhouette_.min() >= least
    assert "MotorUnits" in capsys.readouterr().err
    assert_same_firings(clone(fitted).fit_predict(emg[0]), fitted.firings_)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        fit(emg[0], max_iter=1)


def test_the_extended_signal_is_never_held(muscle, fitted):
    X = muscle.record(30)[0].astype("f4")
    assert peak_memory(lambda: fit(X, n_delays=24)) < 12 * X.nbytes
