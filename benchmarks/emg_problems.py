"""Simulated high-density EMG with known firings, a real recording, and measures of agreement."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal

RECORDING = Path(__file__).resolve().parents[2] / "shared/data/openhdemg_vastus_hdsemg.npz"
FOUND = 0.9
"""The agreement from which a unit counts as found."""
_FALSE = 0.5  # a train that agrees less than this with every true one is no unit
_REPEAT = 0.3  # the field's limit on the firings that two units have in common
_FINE = 4  # steps in a sample: firings don't wait for the converter's clock


@dataclass(frozen=True)
class Muscle:
    """Motor units under a grid of electrodes. Lengths are in millimetres."""

    units: int = 80
    grid: tuple[int, int] = (8, 8)
    """Electrodes along and across the fibres."""
    spacing: float = 4.0
    snr: float = 20.0
    """In dB, before the band-pass."""
    sfreq: float = 2048.0
    seed: int = 0

    def action_potentials(self) -> np.ndarray:
        """Units x 40 ms in fine steps x channels.

        Each unit is a line source in an anisotropic conductor. Rosenfalck's wave of membrane
        voltage runs from the end plate to both tendons.
        """
        rng = np.random.default_rng([self.seed, 0])
        along, across = (self.spacing * (i.ravel() - i.mean()) for i in np.indices(self.grid))
        ms = np.arange(round(0.04 * self.sfreq) * _FINE) * 1e3 / (self.sfreq * _FINE) - 4
        shapes = []
        for size in np.geomspace(1, 8, self.units):
            side, depth = rng.uniform(-1, 1) * (across.max() + 6), rng.uniform(3, 12)
            plate, speed = rng.normal(along.min() / 2, 5), rng.normal(4, 0.4)
            z = np.arange(-rng.uniform(40, 60), rng.uniform(40, 60), 0.5)
            behind = np.maximum(speed * ms[:, None] - np.abs(z), 0)
            slope = np.gradient(behind**3 * np.exp(-behind), axis=1)
            offset = z[:, None] + plate - along
            field = offset / (5 * (depth**2 + (across - side) ** 2) + offset**2) ** 1.5
            scatter = rng.uniform(0.2, 0.6) * 1e-3 * self.sfreq * _FINE  # of the fibres' delays
            shapes.append(size * ndimage.gaussian_filter1d(slope @ field, scatter, axis=0))
        return np.array(shapes)

    def record(self, seconds: float, take: int = 0) -> tuple[np.ndarray, list[np.ndarray]]:
        """Band-passed samples x channels, and each unit's firings. Each `take` has new ones."""
        rng, shapes = np.random.default_rng([self.seed, 1, take]), self.action_potentials()
        n, length = round(seconds * self.sfreq), shapes.shape[1] // _FINE
        X, firings = np.zeros((n + 2 * length, shapes.shape[2])), []
        for shape, rate in zip(shapes, np.linspace(18, 8, self.units), strict=True):
            intervals = rng.normal(1, 0.15, int(2 * rate * seconds) + 9).clip(0.5) / rate
            times = (intervals.cumsum() - rng.uniform(1, 2) / rate) * self.sfreq + length
            steps = (times[(times > 0) & (times < n + length - 1)] * _FINE).astype(int)
            starts = -(-steps // _FINE)
            for start, phase in zip(starts, -steps % _FINE, strict=True):
                X[start : start + length] += rng.normal(1, 0.05) * shape[phase::_FINE]
            peaks = starts - length + np.abs(shape).max(1).argmax() // _FINE
            firings.append(peaks[(peaks >= 0) & (peaks < n)])
        X = X[length:-length]
        X += rng.normal(0, X.std() * 10 ** (-self.snr / 20), X.shape)
        return band_passed(X, self.sfreq), firings


def band_passed(X: np.ndarray, sfreq: float) -> np.ndarray:
    """From 20 to 500 Hz, as is usual for surface EMG."""
    sections = signal.butter(2, [20, min(500, 0.45 * sfreq)], "bandpass", fs=sfreq, output="sos")
    return np.ascontiguousarray(signal.sosfiltfilt(sections, X.astype(float), axis=0))


def recording() -> tuple[np.ndarray, list[np.ndarray], float]:
    """openhdemg's sample, band-passed; the firings that another program found; and its rate."""
    file = np.load(RECORDING)
    firings, sfreq = [np.flatnonzero(train) for train in file["mu_firings"].T], float(file["sfreq"])
    return band_passed(file["X"], sfreq), firings, sfreq


def agreement(a: np.ndarray, b: np.ndarray, sfreq: float) -> float:
    """The rate of agreement: the firings in common over those in either train.

    Common firings are within 0.5 ms of each other, at the best delay of up to 50 ms.
    """
    reach, slack = round(0.05 * sfreq), max(round(5e-4 * sfreq), 1)
    gaps = np.subtract.outer(a, b).ravel()
    counts = np.bincount(gaps[np.abs(gaps) <= reach] + reach, minlength=1)
    common = np.convolve(counts, np.ones(2 * slack + 1)).max()
    return common / max(len(a) + len(b) - common, 1)


class Score(NamedTuple):
    """How some trains compare with the true ones."""

    units: int
    found: int
    """The true units that some train agrees with to 0.9."""
    false: int
    """The trains that agree with no true unit to 0.5."""
    repeats: int
    """The trains that agree with an earlier one to 0.3."""


def score(trains: list[np.ndarray], truth: list[np.ndarray], sfreq: float) -> Score:
    table = np.array([agreement(a, b, sfreq) for a in trains for b in truth])
    table = table.reshape(len(trains), len(truth))
    found, false = table.max(0, initial=0) >= FOUND, table.max(1, initial=0) < _FALSE
    repeats = len(trains) - len(without_repeats(trains, sfreq))
    return Score(len(trains), int(found.sum()), int(false.sum()), repeats)


def without_repeats(trains: list[np.ndarray], sfreq: float) -> list[np.ndarray]:
    """The first of each set of trains that agree."""
    kept: list[np.ndarray] = []
    for train in trains:
        if all(agreement(train, other, sfreq) <= _REPEAT for other in kept):
            kept.append(train)
    return kept
