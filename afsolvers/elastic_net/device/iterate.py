"""FISTA and ADMM along paths: in float32 while that makes headway, then in float64."""

from dataclasses import replace
from functools import cache

import numpy as np

from afsolvers_backends import Array, Backend

from ...samples.matrices import as_column, as_row, columns_to_host, moved
from ..model import penalty
from ..model.gram import Gram
from ..model.lanes import EXACT_FIT, Controls, Lanes, Solution, with_rows
from .admm import Admm, first_rho
from .certificate import Block, certify, each_step
from .ledger import Ledger
from .proximal import Fista

_MOST_FLOAT32, _MOST_FLOAT64 = 1000, 6000  # of ADMM; the host's Newton steps get what is left


def _within(xp: Backend, b: Array, lower: Array, upper: Array) -> tuple[Array]:
    """b within its bounds. Values that aren't finite, from an overflow in float32, start afresh."""
    return (penalty.clip(xp, xp.where(xp.abs(b) < penalty.INF, b, 0.0), lower, upper),)


def _extrapolated(xp: Backend, b: Array, before: Array, by: Array, *bounds: Array) -> tuple[Array]:
    return _within(xp, b + by * (b - before), *bounds)


def _unscaled(xp: Backend, b: Array, units: Array, *bounds: Array) -> tuple[Array]:
    low, high, lower, upper = bounds
    inside = penalty.clip(xp, b * units, lower, upper)
    return (xp.where(b > low, xp.where(b < high, inside, upper), lower),)


def _scaled(gram: Gram, lanes: Lanes, coefs: Array) -> tuple[Block, Array, float]:
    """The float64 block, `coefs` in its units, and the length that the targets were divided by."""
    xp, y_norm = gram.xp, float(np.sqrt(lanes.yy.max())) or 1.0
    block = Block.of(gram, lanes, y_norm, xp, np.float64)
    b = coefs * as_row(xp, gram.norms / y_norm)
    return block, xp.fuse(_within)(b, *block.rows[2:])[0], y_norm


@np.errstate(over="ignore", invalid="ignore")
def certified(gram: Gram, lanes: Lanes, coefs: Array) -> Solution:
    """The certificate of coefficients that were found some other way."""
    block, b, y_norm = _scaled(gram, lanes, coefs)
    found = columns_to_host(gram.xp, *certify(block, b, block.gradient(b)))
    gaps, objectives = (a.reshape(lanes.a1.shape) * y_norm**2 for a in found[:2])
    return Solution(coefs, gaps, objectives, np.zeros(gaps.shape, np.int64), gram.xp)


def _legs(k: int, steps: int, abreast: int) -> np.ndarray:
    """A path's steps, cut into rows of which k paths have about `abreast`. The last is padded."""
    count = -(-steps // min(max(k * steps // abreast, 1), steps))
    return np.minimum(np.arange(count * -(-steps // count)), steps - 1).reshape(count, -1)


def _strides(strengths: np.ndarray) -> np.ndarray:
    """Each step along the last axis over the one before it, at most 1. Paths are nearly linear."""
    steps = np.diff(strengths, prepend=strengths[..., :1])
    return np.nan_to_num(steps[..., 1:] / steps[..., :-1], posinf=0).clip(0, 1)


def _settle(
    ledger: Ledger,
    block: Block,
    rough: Block,
    b: Array,
    lanes: np.ndarray,
    patience: int,
    finish: bool,
) -> Array:
    """b with some lanes solved: on the float32 block first, and then on the float64 one."""
    xp, slow = block.xp, lanes
    guess = moved(xp, rough.xp, b, np.float32)
    if patience:
        guess, slow = ledger.run(Fista, rough, guess, lanes, patience)
    guess = moved(rough.xp, xp, ledger.run(Admm, rough, guess, slow, _MOST_FLOAT32)[0])
    (guess,) = xp.fuse(_within)(guess, *block.rows[2:])
    b = guess if len(lanes) == b.shape[0] else with_rows(xp, b, lanes, xp.take(guess, lanes, 0))
    b, late = ledger.run(Fista, block, b, np.setdiff1d(lanes, slow, True), patience * finish)
    return ledger.run(Admm, block, b, np.union1d(slow, late), _MOST_FLOAT64 * finish)[0]


@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def iterate(
    device: Backend,
    gram: Gram,
    lanes: Lanes,
    controls: Controls,
    patience: int,
    finish: bool = True,
    probe: bool = False,
    abreast: int | None = None,
) -> Solution:
    """FISTA for `patience` iterations, and then ADMM.

    float32 iterations run on `device`. The certificate is computed where `gram` is, and so are the
    float64 iterations, if they are to `finish` the lanes. To `probe` for the least eigenvalue
    costs a few factorizations, and can halve the iterations.

    Paths are cut into just enough legs to keep `abreast` lanes going, or else all of them. A wave
    is one step of every leg, and starts where the two before it point.
    """
    xp, (k, steps), p = gram.xp, lanes.a1.shape, len(gram.norms)
    legs = _legs(k, steps, abreast or k * steps)
    waves = [replace(lanes, a1=lanes.a1[:, each], a2=lanes.a2[:, each]) for each in legs.T]
    strides, count = _strides((lanes.a1 + lanes.a2)[:, legs]), k * len(legs)
    start = xp.full((k, p), 0.0, np.float64) if lanes.start is None else lanes.start
    block, b, y_norm = _scaled(gram, waves[0], each_step(xp, start, len(legs)))
    convexity = max(block.gram.least - p * block.rounding, 0.0) if probe else 0.0
    block, floor = replace(block, convexity=convexity), EXACT_FIT * lanes.yy / y_norm**2
    polish = finish and min(block.gram.array.shape) <= controls.exact_size
    bounds = [as_row(xp, row) for row in (y_norm / gram.norms, *gram.penalty.rows[2:])]

    @cache
    def rough() -> Block:
        return replace(Block.of(gram, waves[0], y_norm, device, np.float32), convexity=convexity)

    coefs: list[Array] = []
    reports, before, opening = [], b, 0
    for i, wave in enumerate(waves):
        ledger = Ledger(first_rho(gram, wave), floor.repeat(len(legs)), controls, polish, opening)
        open_ = np.arange(count)
        if i:
            block, by = block.at(wave), as_column(xp, strides[..., i - 1])
            (b,), before = xp.fuse(_extrapolated)(b, before, by, *block.rows[2:]), b
        elif lanes.start is not None:
            b, open_ = ledger.run(Fista, block, b, open_, 0)
        if len(open_):
            b = _settle(ledger, block, rough().at(wave), b, open_, patience, finish)
        opening = ledger.opening
        coefs += xp.fuse(_unscaled)(b, bounds[0], *block.rows[2:], *bounds[1:])
        reports.append((ledger.gaps, ledger.objectives, ledger.iterations))
    gaps, objectives, iterations = (
        np.stack(each, 1).reshape(k, -1)[:, :steps].copy() for each in zip(*reports, strict=True)
    )
    whole = xp.reshape(xp.concatenate(coefs, 1), (k * legs.size, p)) if coefs[1:] else coefs[0]
    if legs.size > steps:
        whole = xp.take(whole, np.flatnonzero(np.arange(k * legs.size) % legs.size < steps), 0)
    return Solution(whole, gaps * y_norm**2, objectives * y_norm**2, iterations, xp)
