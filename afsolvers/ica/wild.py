"""What becomes of rows that are no mixture of the sources: sentinels, bursts and padding."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..samples.rows import Rows
from .covariance import Covariance, covariance
from .principal import Principal, spectrum
from .reach import rows_by_reach
from .separation import Separation
from .storage import Storage
from .suspects import FEW, padding_rows, ruling_rows

_DWARFED = 1e3  # a channel's deviation over its bulk's, from which rounding can hide directions
_MOST_TRIALS = 3  # the largest wild rows can mask lesser ones
_LEAST_ROWS = 100  # with fewer, any row can rule a component
_HARMLESS = 0.01  # the power of a leak
_CERTAIN = 10.0  # times its predicted error, by which a source must differ from every component
_NAMED = 8  # runs of rows in a message


@dataclass(frozen=True)
class Decomposition:
    """What EFICA made of some rows."""

    seen: Covariance
    stored: Storage
    rank: int
    space: Principal
    white: Rows
    result: Separation

    @property
    def components(self) -> np.ndarray:
        return self.result.tuned.unmixing @ self.space.whitener


def without_wild_rows(
    rows: Rows, found: Decomposition, decompose: Callable[[Rows], Decomposition]
) -> tuple[Decomposition, np.ndarray]:
    """`found`, or a decomposition that lacks some rows; and the positions of those.

    Rows that rule a component may yet be a source's peaks. They stay, unless the other rows alone
    show sources that they blend.
    """
    tried, kept = found, rows
    left_out = suspects = np.empty(0, int)
    for _ in range(_MOST_TRIALS if rows.n >= _LEAST_ROWS else 0):
        padding = padding_rows(kept, tried.result)
        more = padding if len(padding) else ruling_rows(tried.white, tried.result)
        if not len(more):
            break
        suspects = np.union1d(suspects, np.delete(np.arange(rows.n), suspects)[more])
        kept = _without(rows, suspects)
        try:
            tried = decompose(kept)
        except ValueError:  # too few directions are left, so those rows do hold sources
            break
        if (len(padding) and len(tried.result.isr) > 1) or _blends(found, tried):
            found, left_out = tried, suspects
    return found, left_out


def _blends(found: Decomposition, tried: Decomposition) -> bool:
    """Whether a source that `tried` separates is, on its rows, spread over those of `found`."""
    count = len(tried.result.isr)
    joint = tried.seen.of(np.vstack([tried.components, found.components]))
    scale = np.sqrt(np.maximum(joint.diagonal(), np.finfo(float).tiny))
    matches = (joint[:count, count:] / scale[:count, None] / scale[count:]) ** 2
    spread = matches.sum(1) > 0.5  # the others were merely not among those found
    limit = _HARMLESS + _CERTAIN * tried.result.isr.sum(1)
    return bool(((1 - matches.max(1) > limit) & (spread | (tried.rank > found.rank))).any())


def refuse_sentinels(
    rows: Rows, seen: Covariance, stored: Storage, dtype: Any, before: Covariance | None = None
) -> None:
    """Raise `ValueError` if a few of the rows are so large that the rank is lost beside them.

    `seen` is the covariance of these rows and of those `before`.
    """
    reach = _DWARFED * stored.spread
    dwarfed = (seen.deviations > reach) & (reach > 0)
    if dwarfed.sum() < 2:
        return
    far, _ = rows_by_reach(rows, None, stored.centre, np.where(dwarfed, reach, np.inf))
    if not 0 < len(far) <= max(FEW * max(rows.n, stored.count), 1):
        return
    rest = covariance(_without(rows, far), before) if len(far) < rows.n else before or seen
    if spectrum(rest, stored.rounding, dtype).rank > spectrum(seen, stored.rounding, dtype).rank:
        raise ValueError(
            f"X has values in {name_rows(far)} so much larger than the rest that they hide its "
            "rank. If they stand for missing data, drop those rows."
        )


def name_rows(positions: np.ndarray) -> str:
    """Ascending positions in words, as in "rows 3, 10 to 19"."""
    runs = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)
    names = [f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs[:_NAMED]]
    more = sum(map(len, runs[_NAMED:]))
    tail = f" and {more:,} more up to {positions[-1]}" if more else ""
    return f"row{'s' * (len(positions) > 1)} {', '.join(names)}{tail}"


def _without(rows: Rows, positions: np.ndarray) -> Rows:
    return rows.subset(np.delete(np.arange(rows.n), positions))
