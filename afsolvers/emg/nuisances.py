"""Drift and mains hum. A unit's filter can null them, but not keep them out of its averages."""

from dataclasses import dataclass

import numpy as np
import scipy  # which imports its slow parts on demand

_SLOW, _HIGH_PASS = 8, 20.0  # hertz
_MOST_SLOW = 0.1  # of the power; band-passed EMG has less than a hundredth there
_HARMLESS = 0.02  # an offset, in deviations of the signal
_UNBALANCED = 0.03  # seconds; the integral of band-passed EMG stays within so many deviations
_MAINS = 50.0, 60.0
_MISTUNING = 0.01  # of the frequency
_SEGMENTS = 16  # of a second each
_PROMINENCE = 5.0  # times the power of the frequencies around a line
_AROUND = 17  # hertz
_TERMS = 3  # of the polynomials that a line's amplitude and phase follow within a second


@dataclass(frozen=True)
class Nuisances:
    """Those that a recording has."""

    sfreq: float
    drift: bool
    hum: np.ndarray
    """In hertz."""

    def removed_from(self, samples: np.ndarray) -> np.ndarray:
        """`samples` is used up."""
        if self.drift:
            sections = scipy.signal.butter(2, _HIGH_PASS, "highpass", fs=self.sfreq, output="sos")
            padding = min(round(2 * self.sfreq / _HIGH_PASS), len(samples) - 1)
            for channel in samples.T:
                channel[:] = scipy.signal.sosfiltfilt(sections, channel, padlen=padding)
        if len(self.hum):
            _remove_lines(samples, self.hum / self.sfreq, round(self.sfreq))
        return samples


def without_any(samples: np.ndarray, usable: np.ndarray, sfreq: float) -> np.ndarray:
    """Less the offsets, drift and hum that show in them. Those that aren't `usable` are 0."""
    count = max(int(usable.sum()), 1)
    offsets = samples.sum(0, float) / count
    if np.sqrt(np.mean(offsets**2)) > _HARMLESS + _UNBALANCED * sfreq / count:
        samples[usable] -= offsets.astype(np.float32)
    return find_nuisances(samples, sfreq).removed_from(samples) if count >= sfreq else samples


def find_nuisances(samples: np.ndarray, sfreq: float) -> Nuisances:
    """From a spectrum with a bin for each hertz."""
    length = round(sfreq)
    count = min(2 * len(samples) // length - 1, _SEGMENTS)
    taper, power = np.hanning(length)[:, None].astype(np.float32), np.full(length // 2 + 1, 1e-30)
    for start in np.linspace(0, len(samples) - length, count).astype(int):
        spectra = scipy.fft.rfft(samples[start : start + length] * taper, axis=0)
        power += (np.abs(spectra) ** 2).sum(1)
    lines = _lines(power) * sfreq / length
    harmonics = lines[:, None] / _MAINS
    mains = (np.abs(harmonics - harmonics.round()) < _MISTUNING * harmonics).any(1)
    return Nuisances(sfreq, bool(power[:_SLOW].sum() > _MOST_SLOW * power.sum()), lines[mains])


def _lines(power: np.ndarray) -> np.ndarray:
    """The peaks that stand out, in bins and fractions of one."""
    floor, level = scipy.ndimage.median_filter(power, _AROUND), np.log(power)
    before, top, after = level[:-2], level[1:-1], level[2:]
    (lines,) = np.nonzero((top > before) & (top >= after) & (power > _PROMINENCE * floor)[1:-1])
    before, top, after = before[lines], top[lines], after[lines]
    return lines + 1 + (after - before) / (2 * (2 * top - before - after))


def _remove_lines(samples: np.ndarray, frequencies: np.ndarray, second: int) -> None:
    """Subtract the lines, fitted to overlapping seconds that fade into each other.

    Unlike a notch filter, this doesn't ring at the signal's ends.
    """
    n, length = len(samples), min(second, len(samples))
    terms = -(-_TERMS * length // second)
    if length < 8 * terms * len(frequencies):  # they would take too much of the signal with them
        return
    phases = 2 * np.pi * np.outer(np.arange(length), frequencies)
    waves = np.hstack([np.cos(phases), np.sin(phases)])
    powers = np.vander(np.linspace(-1, 1, length), terms)
    basis = np.linalg.qr((waves[:, None] * powers[..., None]).reshape(length, -1))[0]
    basis, fade = basis.astype(np.float32), np.hanning(length + 2)[1:-1, None].astype(np.float32)
    spans = [slice(at, at + length) for at in [*range(0, n - length, length // 2), n - length]]
    fits, total = [basis.T @ samples[span] for span in spans], np.zeros((n, 1), np.float32)
    for span in spans:
        total[span] += fade
    for span, fit in zip(spans, fits, strict=True):
        samples[span] -= (basis * (fade / total[span])) @ fit
