"""The signal less the units found so far, and the passes over it and its delayed copies.

The extended signal, whose row t holds the samples at t + `delays`, is never formed.
"""

from functools import reduce
from operator import iadd

import numpy as np

from afsolvers_backends import Array, Backend

from ..runtime.devices import OnDevice
from ..samples.local import LocalRows, upload_constants
from .kernels import alternate_sums
from .timing import Timing
from .trains import Train

_BLOCK_ROWS = 1024  # on the host


class Residual:
    """Times count from the start of the margin of zeros that precedes the signal."""

    def __init__(self, backend: Backend, samples: np.ndarray, usable: np.ndarray, timing: Timing):
        self.backend, self.timing, self.n = backend, timing, len(samples)
        self.samples = np.pad(samples, ((timing.margin, timing.margin), (0, 0)))
        self._unusable = np.pad(~usable, timing.margin, constant_values=True).cumsum()
        self.whole = self.intact(0, timing.reach)
        """The times whose extended rows have only usable samples."""
        self._delayed: LocalRows | None = None

    def intact(self, before: int, after: int) -> np.ndarray:
        """A mask of the times around which all samples are usable."""
        length = before + after + 1
        return np.pad(self._unusable[length:] == self._unusable[:-length], (before + 1, after))

    def add(self, train: Train, shape: np.ndarray) -> None:
        """Add an action potential at each firing."""
        train.add(self.samples, shape, -self.timing.half)
        self._delayed = None

    def extended(self, times: np.ndarray) -> np.ndarray:
        """Some rows of the extended signal."""
        return self.samples[times[:, None] + self.timing.delays].reshape(len(times), -1)

    def average(self, times: np.ndarray, lags: np.ndarray | None = None) -> np.ndarray:
        """The mean of the samples at some lags from the times, by default an action potential's;
        and noise as large as that mean holds, from the difference of two halves."""
        lags = np.arange(-self.timing.half, self.timing.half + 1) if lags is None else lags
        halves = np.zeros((2, len(lags), self.samples.shape[1]), np.float32)
        alternate_sums(self.samples, times, lags, halves)
        even, odd = halves[0] / ((len(times) + 1) // 2), halves[1] / (len(times) // 2)
        return np.array([(halves[0] + halves[1]) / len(times), (even - odd) / 2])

    def covariance(self) -> np.ndarray:
        """That of the extended signal. Each block depends only on the difference of two delays."""
        rows = self._rows()
        lagged = rows.sum(_lagged_products, dtype=np.float32, elements=self._elements)
        count, p = len(lagged), self.samples.shape[1]
        blocks = np.array([*(block.T for block in lagged[:0:-1]), *lagged]) / self.n
        table = np.arange(count) - np.arange(count)[:, None] + count - 1
        return blocks[table].transpose(0, 2, 1, 3).reshape(count * p, count * p)

    def filtered(self, weights: np.ndarray) -> np.ndarray:
        """Filters x times: the product of each row of `weights` with the extended signal."""
        rows, xp = self._rows(), self.backend
        height, taps = rows.height(self._elements), np.hsplit(weights, len(rows.widths))
        pulses = np.zeros((len(weights), len(self.samples)), np.float32)

        def fill(span: slice) -> None:
            with xp.activate():
                on_device = upload_constants(xp, taps, np.float32)
                for i, blocks in enumerate(rows.subset(span).blocks(np.float32, height)):
                    terms = (
                        xp.matmul(w, x, tb=True) for w, x in zip(on_device, blocks, strict=True)
                    )
                    (block,) = xp.download(reduce(iadd, terms))
                    pulses[:, span][:, i * height : (i + 1) * height] = block

        rows.share(fill, height)
        return pulses

    @property
    def _elements(self) -> int:
        return _BLOCK_ROWS * len(self.timing.delays) * self.samples.shape[1]

    def _rows(self) -> LocalRows:
        """A view for each delay, of samples that are uploaded once if they fit."""
        if self._delayed is None:
            xp, n = self.backend, len(self.samples) - self.timing.reach
            (held,) = LocalRows.of(xp, self.samples).arrays
            spans = [slice(delay, delay + n) for delay in self.timing.delays.tolist()]
            with xp.activate():
                views = tuple(
                    OnDevice(xp, xp.take(held.array, span, 0))
                    if isinstance(held, OnDevice)
                    else held[span]
                    for span in spans
                )
            self._delayed = LocalRows(xp, views, n, (held.shape[1],) * len(spans), range(n))
        return self._delayed


def _lagged_products(xp: Backend, *delayed: Array) -> list[Array]:
    return [xp.matmul(delayed[0], block, ta=True) for block in delayed]
