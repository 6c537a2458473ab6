"""Filters that turn a unit's action potentials into pulses, and reject all else in a residual."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from afsolvers_backends import Array, Backend

from ..runtime.threads import interruptible
from ..samples.local import LocalRows
from .residual import Residual
from .timing import Timing
from .trains import Train

_RIDGE = 0.1  # of the sensors' noise, which keeps the band-pass's stop band from being amplified
_LEAST_RIDGE = 1e-4  # of a channel's variance; well above the rounding of float32 products
_WORTH_SHARING = 64  # rows for a thread
_DOUBT = 0.02  # the share of the removed firings that is taken to be wrong


@dataclass(frozen=True)
class Whitener:
    """The inverse Cholesky factor of a residual's extended covariance."""

    backend: Backend
    matrix: Array

    def __call__(self, patterns: np.ndarray, *, back: bool = False) -> np.ndarray:
        """Rows of the extended signal in white coordinates, or with `back` a filter from those."""
        xp, flat = self.backend, patterns.reshape(-1, patterns.shape[-1])

        def mapped(span: slice) -> np.ndarray:
            with xp.activate():
                rows = xp.upload(flat[span], np.float32)
                return xp.download(xp.matmul(rows, self.matrix, tb=not back))[0]

        rows = LocalRows(xp, (flat,), len(flat), flat.shape[1:], range(len(flat)))
        return np.concatenate(rows.share(mapped, _WORTH_SHARING)).reshape(patterns.shape)

    def matched(self, averages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For results of `Residual.average` at the delays: the filters of least variance whose
        pulses have height 1, and how much of that height is the echo of the averages' noise."""
        white = self(averages.reshape(len(averages), 2, -1))
        power = (white * white).sum(2) + np.float32(1e-20)
        return self(white[:, 0] / power[:, :1], back=True), power[:, 1] / power[:, 0]

    def best_offsets(self, shapes: np.ndarray, timing: Timing) -> np.ndarray:
        """For each action potential, where after a firing its filter should start to read."""
        room = 2 * timing.half - timing.reach  # its middle half keeps clear of the fading ends
        starts = np.arange(room // 4, 3 * room // 4 + 1, 2 * timing.slack)
        windows = shapes[:, starts[:, None] + timing.delays].reshape(len(shapes), len(starts), -1)
        white = self(windows)
        return starts[np.einsum("ksd,ksd->ks", white, white).argmax(1)] - timing.half


class Whiteners:
    """Makes the `Whitener` for each state of a residual, starting from the whole signal."""

    def __init__(self, signal: Residual) -> None:
        self.whole, p = signal.covariance(), signal.samples.shape[1]
        noise = np.linalg.eigvalsh(self.whole[:p, :p])[p // 4]
        self.ridge = _RIDGE * noise + _LEAST_RIDGE
        self.first = self._of(self.whole.copy(), signal.backend)

    def __call__(self, residual: Residual) -> Whitener:
        """A little of the removed units stays in, so that filters reject those too if they can."""
        covariance = residual.covariance()
        covariance += _DOUBT * (self.whole - covariance)
        return self._of(covariance, residual.backend)

    def _of(self, covariance: np.ndarray, xp: Backend) -> Whitener:
        def invert() -> np.ndarray:
            lower, _ = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
            return lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]

        covariance[np.diag_indices(len(covariance))] += self.ridge
        inverse = interruptible(invert, len(covariance) ** 3)
        with xp.activate():
            return Whitener(xp, xp.upload(inverse, np.float32))


@dataclass(frozen=True)
class Filters:
    """One for each of some units."""

    weights: np.ndarray
    offsets: np.ndarray
    """The time from a firing to its pulse."""
    echoes: np.ndarray
    responses: np.ndarray
    """What each makes of its own action potential."""

    @classmethod
    def of(cls, averages: np.ndarray, whitener: Whitener, timing: Timing) -> "Filters":
        """From each unit's action potential and its noise, as `Residual.average` has them."""
        shapes, delays = averages[:, 0], timing.delays
        offsets = whitener.best_offsets(shapes, timing)
        windows = [a[:, timing.half + at + delays] for a, at in zip(averages, offsets, strict=True)]
        weights, echoes = whitener.matched(np.array(windows))
        products = weights.reshape(len(shapes), len(delays), -1) @ shapes.transpose(0, 2, 1)
        responses = np.zeros((len(shapes), shapes.shape[1] + timing.reach), np.float32)
        for j, delay in enumerate(delays):
            responses[:, timing.reach - delay :][:, : shapes.shape[1]] += products[:, j]
        return cls(weights, offsets, echoes, responses)

    def pulses(self, residual: Residual, removed: list[Train]) -> np.ndarray:
        """Each unit's pulse train, as if only the other units had been `removed`."""
        pulses, timing = residual.filtered(self.weights), residual.timing
        for own, train, response, at in zip(
            pulses, removed, self.responses, self.offsets, strict=True
        ):
            train.add(own, response, -timing.half - timing.reach)
            own *= residual.whole
            own[: timing.margin + at] = own[timing.margin + residual.n + at :] = 0
        return pulses
