"""The decomposition's rounds: search, peel the units off, and detect each without the others."""

import logging
from dataclasses import replace

import numpy as np

from ..ica.start import Random
from ..runtime.progress import Tick
from .filters import Filters, Whitener, Whiteners
from .quality import Quality, Unit
from .residual import Residual
from .search import search
from .trains import Train, detect

logger = logging.getLogger(__name__)

_LEAST_GROWTH = 1.04  # of the number of units in two rounds, for a further round


def peel(
    residual: Residual,
    whiteners: Whiteners,
    quality: Quality,
    max_iter: int,
    rng: Random,
    tick: Tick,
) -> tuple[list[Unit], int, bool]:
    """Subtract units until no more are found. Returns them, the rounds, and whether that ended."""
    units: list[Unit] = []
    whitener, counts = whiteners.first, [0]
    for n_iter in range(1, max_iter + 1):
        found = [_centred(residual, c.times, c.clarity) for c in search(residual, whitener, rng)]
        if sum(quality.removable(unit) and quality.is_new(unit, units) for unit in found) < 2:
            quality = replace(quality, stalled=True)
        for unit in found:
            if quality.removable(unit) and quality.is_new(unit, units):
                residual.add(unit.train, -unit.average[0])
                units.append(unit)
        if units:
            whitener = whiteners(residual)
            _detect_again(residual, units, whitener)
            units = _survivors(residual, units, quality)
            _fit_shapes(residual, units)
        counts.append(sum(map(quality.passes, units)))
        logger.info("Round %d: %d units peeled off, %d pass", n_iter, len(units), counts[-1])
        tick(1)
        if n_iter > 1 and max(counts[-2:]) <= _LEAST_GROWTH * max(counts[:-2]):
            return units, n_iter, True
    return units, max_iter, False


def _centred(residual: Residual, times: np.ndarray, silhouette: float) -> Unit:
    """The unit whose action potential a filter meets at those times."""
    times = times + residual.timing.reach // 2
    times = times + _off_centre(residual.average(times)[0])
    return Unit(Train.plain(times), residual.average(times) * residual.timing.taper, silhouette)


def _off_centre(shape: np.ndarray) -> int:
    return int((shape * shape).sum(1).argmax()) - len(shape) // 2


def _detect_again(residual: Residual, units: list[Unit], whitener: Whitener) -> None:
    timing = residual.timing
    filters = Filters.of(np.array([unit.average for unit in units]), whitener, timing)
    trains = filters.pulses(residual, [unit.train for unit in units])
    for unit, pulses, offset, echo in zip(
        units, trains, filters.offsets, filters.echoes, strict=True
    ):
        found = detect(pulses, unit.train.times + offset, echo, timing)
        residual.add(unit.train, unit.average[0])
        unit.train, unit.silhouette = Train.at(pulses, found.firings, offset), found.silhouette
        residual.add(unit.train, -unit.average[0])


def _survivors(residual: Residual, units: list[Unit], quality: Quality) -> list[Unit]:
    kept = quality.distinct(units, quality.removable)
    for k in sorted(set(range(len(units))) - set(kept)):
        residual.add(units[k].train, units[k].average[0])
    return [units[k] for k in kept]


def _fit_shapes(residual: Residual, units: list[Unit]) -> None:
    """A sweep of Gauss-Seidel on the least-squares fit of all action potentials together."""
    for unit in units:
        before, unit.average = unit.average[0], residual.average(unit.train.times)
        unit.average[0] = (before + unit.average[0]) * residual.timing.taper
        residual.add(unit.train, before - unit.average[0])
        # The peak of a faint unit shows only when the louder ones are gone.
        if abs(shift := _off_centre(unit.average[0])) > residual.timing.slack:
            residual.add(unit.train, unit.average[0])
            unit.train = replace(unit.train, times=unit.train.times + shift)
            unit.average = residual.average(unit.train.times) * residual.timing.taper
            residual.add(unit.train, -unit.average[0])
