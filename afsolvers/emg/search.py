"""The search for units: many candidates at once, each a filter that is refined by its own pulses.

A filter starts from one loud instant, and so responds to the units that fired then. Averaging the
signal at its highest peaks is FastICA's fixed point for a contrast that counts only those, and
soon leaves one unit. After that the peaks are those above a threshold (Negro and others, 2016).
"""

from dataclasses import dataclass, replace

import numpy as np

from ..ica.start import Random
from .filters import Whitener
from .quality import UNMISTAKABLE
from .residual import Residual
from .timing import Timing
from .trains import LEAST_FIRINGS, detect, irregularity, repeats

_SEEDS = 24  # most of them lead to the dozen clearest units, so more would find no more
_POOL = 256  # random instants, of which the loudest are the seeds
_RATES = 1.0, 2.0, 3.0, 5.0  # peaks a second in the first averages; few units fire more slowly
_REFINEMENTS = 5
_SETTLED = 0.03  # the share of the firings that a refinement changes
_HOPELESS = 0.2  # the share of short intervals, after two refinements; chance has 0.29
_SAME = 0.5  # the share of common firings from which two candidates will end as one


@dataclass(frozen=True)
class Candidate:
    """Times at which a filter peaks."""

    times: np.ndarray
    clarity: float = 0.0
    """Which of two alike is kept. In the end, it is the silhouette."""
    settled: bool = False

    def promising(self, timing: Timing) -> bool:
        return self.clarity > UNMISTAKABLE or irregularity(self.times, timing)[0] < _HOPELESS


def search(residual: Residual, whitener: Whitener, rng: Random) -> list[Candidate]:
    """Distinct candidates, the clearest first."""
    timing, instants = residual.timing, np.flatnonzero(residual.whole)
    pool = np.unique(rng.choice(instants, _POOL))
    white = whitener(residual.extended(pool))
    loudest = np.argsort(-(white * white).sum(1))[:_SEEDS]
    moving = [Candidate(pool[[i]]) for i in loudest]
    weights, echoes = whitener(white[loudest], back=True), np.full(len(moving), 1e30)
    settled: list[Candidate] = []
    seconds = len(instants) / timing.sfreq
    for step, rate in enumerate([*_RATES, *[None] * _REFINEMENTS], 1):
        pulses = residual.filtered(weights)
        pulses *= residual.whole
        count = max(round(rate * seconds), LEAST_FIRINGS) if rate else None
        found = [_next(*each, count, timing) for each in zip(moving, pulses, echoes, strict=True)]
        found = _distinct(found, settled, timing)
        settled += [candidate for candidate in found if candidate.settled]
        moving = [candidate for candidate in found if not candidate.settled]
        if step > len(_RATES) + 1:
            moving = [candidate for candidate in moving if candidate.promising(timing)]
        if not moving or step == len(_RATES) + _REFINEMENTS:
            break
        if step == len(_RATES):
            moving = _at_best_delays(moving, residual, whitener)
        averages = [residual.average(candidate.times, timing.delays) for candidate in moving]
        weights, echoes = whitener.matched(np.array(averages))
    return sorted(settled + moving, key=lambda candidate: -candidate.clarity)


def _next(
    old: Candidate, pulses: np.ndarray, echo: float, count: int | None, timing: Timing
) -> Candidate:
    """The `count` highest peaks, or else those above the threshold."""
    peaks, heights, _, silhouette = found = detect(pulses, old.times, echo, timing)
    if count and len(peaks) > 2 * count:
        order = np.argsort(-heights)
        clarity = heights[order[count // 2]] / (heights[order[len(order) // 2]] + 1e-20)
        return Candidate(np.sort(peaks[order[:count]]), clarity)
    times = found.firings
    changed = len(np.setxor1d(old.times, times, assume_unique=True))
    return Candidate(times, silhouette, changed < _SETTLED * len(times))


def _distinct(found: list[Candidate], settled: list[Candidate], timing: Timing) -> list[Candidate]:
    kept: list[Candidate] = []
    for candidate in sorted(found, key=lambda candidate: -candidate.clarity):
        times, others = candidate.times, [other.times for other in settled + kept]
        if len(times) >= LEAST_FIRINGS and not repeats(times, others, timing, _SAME):
            kept.append(candidate)
    return kept


def _at_best_delays(
    candidates: list[Candidate], residual: Residual, whitener: Whitener
) -> list[Candidate]:
    """A seed catches a unit at any point of its action potential, which may be a faint one."""
    middle = residual.timing.reach // 2
    shapes = np.array([residual.average(each.times + middle)[0] for each in candidates])
    offsets = whitener.best_offsets(shapes, residual.timing) + middle
    return [replace(c, times=c.times + at) for c, at in zip(candidates, offsets, strict=True)]
