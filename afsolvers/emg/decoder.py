"""Finds known units in any signal, in layers: the clear ones first, and the rest without those."""

from dataclasses import dataclass

import numpy as np

from .filters import Filters, Whiteners
from .quality import Unit
from .residual import Residual
from .trains import Train, common, detect, peaks_of

_MOST_LAYERS = 10
_LEAST_AGREEMENT = 0.6  # with a unit's known firings, for its removal to do more good than harm
_LEAST_GAIN = 0.003  # in the mean agreement, for one more layer


@dataclass(frozen=True)
class _Layer:
    filters: Filters
    thresholds: np.ndarray
    """Infinite for the units that are left to later layers."""


class _Decoding:
    """A residual, and the firings that have been removed from it."""

    def __init__(self, residual: Residual, shapes: np.ndarray) -> None:
        self.residual, self.shapes = residual, shapes
        self.trains = [Train.plain(np.empty(0, np.int64))] * len(shapes)

    def revise(self, layer: _Layer, pulses: np.ndarray) -> None:
        for k in np.flatnonzero(np.isfinite(layer.thresholds)):
            peaks = peaks_of(pulses[k], self.residual.timing.gap)
            firings = peaks[pulses[k, peaks] > layer.thresholds[k]]
            self.residual.add(self.trains[k], self.shapes[k])
            self.trains[k] = Train.at(pulses[k], firings, layer.filters.offsets[k])
            self.residual.add(self.trains[k], -self.shapes[k])

    def certain(self) -> list[Train]:
        """The firings away from edges. An action potential that an edge cuts can't be removed, and
        may pass for another unit's."""
        inner = self.residual.intact(self.residual.timing.half, self.residual.timing.half)
        return [Train.plain(train.times[inner[train.times]]) for train in self.trains]


@dataclass(frozen=True)
class Decoder:
    """Each layer filters what the layers before it have left, and revises every unit's firings."""

    shapes: np.ndarray
    layers: list[_Layer]

    def __call__(self, signal: Residual) -> tuple[list[Train], np.ndarray]:
        """The firings, and units x samples of the last layer's pulses. `signal` is used up."""
        decoding = _Decoding(signal, self.shapes)
        for layer in self.layers:
            pulses = layer.filters.pulses(signal, decoding.trains)
            decoding.revise(layer, pulses)
        inner = signal.intact(signal.timing.half, signal.timing.half)
        for own, offset in zip(pulses, layer.filters.offsets, strict=True):
            own[:] = np.roll(own, -offset) * inner
        return decoding.certain(), pulses[:, signal.timing.margin :][:, : signal.n]


def train_decoder(
    signal: Residual, whiteners: Whiteners, units: list[Unit]
) -> tuple[Decoder, list[Unit]]:
    """A decoder, and the units as it finds them in `signal`, which is used up."""
    timing, averages = signal.timing, np.array([unit.average for unit in units])
    decoding, layers = _Decoding(signal, averages[:, 0].copy()), list[_Layer]()
    before, active = 0.0, np.zeros(len(units), bool)
    while len(layers) < _MOST_LAYERS:
        filters = Filters.of(averages, whiteners(signal) if layers else whiteners.first, timing)
        pulses = filters.pulses(signal, decoding.trains)
        thresholds, silhouettes, agreements = np.zeros((3, len(units)))
        for k, unit in enumerate(units):
            known = unit.train.times + filters.offsets[k]
            detection = detect(pulses[k], known, filters.echoes[k], timing)
            thresholds[k], silhouettes[k] = detection.threshold, detection.silhouette
            found = detection.firings
            (shared,) = common(known, [found], timing)
            agreements[k] = shared / (len(known) + len(found) - shared)
        active |= agreements > _LEAST_AGREEMENT
        layers.append(_Layer(filters, np.where(active, thresholds, np.inf)))
        decoding.revise(layers[-1], pulses)
        if len(layers) > 1 and agreements.mean() < before + _LEAST_GAIN:
            break
        before = agreements.mean()
    found_units = list(map(Unit, decoding.certain(), averages, silhouettes))
    return Decoder(decoding.shapes, layers), found_units
