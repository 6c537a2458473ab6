"""Short artefacts. EMG is smooth over the electrodes and they aren't, so whitening shows them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

FLAT = 1e-3
"""Of a channel's deviation: what is left of pure hum."""
_WINDOW = 0.05  # seconds
_LASTING = 40  # windows; what is loud for so long is a contraction
_WILD = 6.0  # times the lasting power; a large unit that seldom fires reaches 2 or 3
_RIDGE = 1e-4  # of a channel's variance
_TRIALS = 3  # the largest artefacts mask lesser ones
_POP = 20.0  # times a single channel's lasting power
_FEW = 0.25  # of the channels; an artefact on no more of them is their own fault
_OWN, _OWN_RATIO = 0.5, 10.0  # a noisy channel's unexplained share, and that over the median
_FAILED = 10.0  # times the others' whitened power: what they leave unexplained of a failed channel
_LEAST_POPS = 3  # windows; fewer cost less than the channel would


@dataclass(frozen=True)
class Screen:
    """Tells the samples that are far louder than the rest, after whitening over the channels."""

    window: int
    whitener: np.ndarray
    lasting: float = 0.0
    """The power of a window in the signal that was fitted."""

    def powers(self, samples: np.ndarray) -> np.ndarray:
        """Windows x channels. The last window counts as padded with zeros."""
        windows = np.split(samples, range(self.window, len(samples), self.window))
        white = (window @ self.whitener for window in windows)
        return np.array([np.einsum("ij,ij->j", z, z, dtype=float) for z in white])

    def wild(self, powers: np.ndarray) -> np.ndarray:
        """A mask of the windows."""
        return powers.sum(1) > _WILD * max(self.lasting, _lasting(powers.sum(1)))

    def usable(self, powers: np.ndarray, n: int) -> np.ndarray:
        """A mask of the samples, which also leaves out the ringing around an artefact."""
        return (np.convolve(self.wild(powers), np.ones(3))[1:-1] == 0).repeat(self.window)[:n]

    def mend(self, samples: np.ndarray) -> list[int]:
        """Replace a few channels that are flat, or no longer follow the others as they did in the
        fit, by what the others predict of them. Returns those channels."""
        precision, most = self.whitener.astype(float) @ self.whitener.T, _FEW * samples.shape[1]
        failed = np.flatnonzero(np.ptp(samples, 0) < FLAT).tolist()
        if len(failed) > most or len(samples) < self.window:
            return []
        alone = replace(self, whitener=(precision / np.sqrt(precision.diagonal())).astype("f4"))
        while True:
            if failed:
                weights = np.linalg.solve(precision[np.ix_(failed, failed)], -precision[failed])
                samples[:, failed] = 0
                samples[:, failed] = samples @ weights.T.astype(np.float32)
            if len(failed) + 1 > most:
                return failed
            # In the fit, both kinds of power were 1 for each sample and channel.
            surprises = alone.powers(samples)
            worst = surprises[:, channel := int(_lasting(surprises).argmax())]
            others = (self.powers(samples).sum(1) - worst) / (samples.shape[1] - 1)
            if _lasting(worst) < _FAILED * max(_lasting(others), self.window):
                return failed
            failed.append(channel)


def fit_screen(samples: np.ndarray, sfreq: float) -> tuple[Screen, np.ndarray, np.ndarray]:
    """A screen, the samples that it passes, and a mask of the channels that are faulty."""
    window, usable = round(_WINDOW * sfreq), np.ones(len(samples), bool)
    for _ in range(_TRIALS):
        whitener, own = _whitener(samples if usable.all() else samples[usable])
        screen = Screen(window, whitener)
        powers = screen.powers(samples)
        before, usable = usable, screen.usable(powers, len(samples))
        if (usable == before).all() or not usable.any():
            break
    pops = powers > _POP * _lasting(powers)
    popping = pops[pops.mean(1) <= _FEW].sum(0) >= _LEAST_POPS
    noisy = own > max(_OWN, _OWN_RATIO * np.median(own))
    return Screen(window, whitener, _lasting(powers.sum(1))), usable, popping | noisy


def _lasting(powers: np.ndarray) -> Any:
    return np.sort(powers, 0)[-min(_LASTING, len(powers) // 2)]


def _whitener(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One whose outputs stay near their own channels, and the share of each channel's variance
    that the others don't explain."""
    products = (samples.T @ samples).astype(float) / len(samples)
    scale = np.sqrt(products.diagonal()) + 1e-12
    values, vectors = np.linalg.eigh(products / scale / scale[:, None])
    root = (vectors / np.sqrt(values + _RIDGE)) @ vectors.T
    return (root / scale[:, None]).astype(np.float32), 1 / (root * root).sum(1)
