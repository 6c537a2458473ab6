"""FISTA and ADMM on all lanes at once: in float32 while that makes headway, then in float64."""

from dataclasses import dataclass, replace

import numpy as np

from afsolvers_backends import Array, Backend

from ...runtime.threads import stop_flag
from ...samples.matrices import as_row, columns_to_host, moved
from ..model import penalty
from ..model.gram import Gram
from ..model.lanes import EXACT_FIT, Controls, Lanes, Solution, with_rows
from .admm import Admm, first_rho
from .certificate import Block, certify, each_step
from .proximal import Fista

# Iterations between two checks, which cost as much as five. ADMM tunes its steps at each.
_SHORTEST_STRETCH, _LONGEST_STRETCH = {Fista: 20, Admm: 10}, 50
_COMPACT = 0.4  # the share of finished lanes that is worth dropping
_FLOAT32_REST = 2 * float(np.finfo(np.float32).eps)
_FLOAT32_STALL, _FLOAT64_STALL = 60, 2000  # iterations without halving the gap
_MOST_FLOAT32, _MOST_FLOAT64 = 1000, 6000  # of ADMM; the host's Newton steps get what is left
_POLISH = 300  # further iterations that a small problem may spend on its last digits


@dataclass
class _Ledger:
    """What the host knows of each lane, in the block's units."""

    gaps: np.ndarray
    objectives: np.ndarray
    iterations: np.ndarray
    rho: np.ndarray
    floor: np.ndarray
    controls: Controls
    polish: bool

    def run(
        self, method: type[Fista | Admm], block: Block, b: Array, lanes: np.ndarray, most: int
    ) -> tuple[Array, np.ndarray]:
        """Iterate on some lanes, `most` times at most. Returns b and the lanes still unfinished."""
        if not len(lanes):
            return b, lanes
        xp, exact = block.xp, b.dtype == np.float64
        whole = len(lanes) == b.shape[0]
        solver = method(block.take(lanes), b if whole else xp.take(b, lanes, 0), self.rho[lanes])
        tol, rest = self.controls.tol, block.rounding if exact else _FLOAT32_REST
        stall = _FLOAT64_STALL if exact else _FLOAT32_STALL
        shortest, limit, begun = _SHORTEST_STRETCH[method], most, len(lanes)
        used, count, left = 0, 0 if exact else shortest, []
        best, since, proven = np.full(len(lanes), np.inf), *np.zeros((2, len(lanes)), int)
        while True:
            room = self.controls.max_iter - self.iterations[lanes]
            count = min(count, limit - used, int(room.min()))
            gaps, objectives, unrest = solver.advance(count)
            used += count
            self.gaps[lanes], self.objectives[lanes], self.rho[lanes] = gaps, objectives, solver.rho
            self.iterations[lanes] += count
            done = gaps <= (tol if exact else tol / 2) * objectives + self.floor[lanes]
            if self.polish and exact:
                proven += count * (done | (proven > 0))
                done &= proven >= _POLISH
            halved = gaps < best / 2
            best, since = np.where(halved, gaps, best), np.where(halved, 0, since + count)
            done |= ~(unrest > rest) | (room <= count) | ((since >= stall) & (method is Admm))
            if method is Fista and 2 * np.count_nonzero(~done) < begun:
                limit = 2 * most  # the last of an easy batch aren't worth a spectrum
            last = done.all() or used >= limit or stop_flag()[0]
            if last or done.mean() >= _COMPACT or (room <= count).any():
                gone = np.flatnonzero(done | last)
                left.append((lanes[gone], solver.b if last else xp.take(solver.b, gone, 0)))
                if last:
                    break
                solver.keep(going := np.flatnonzero(~done))
                lanes, best, since, proven = (a[going] for a in (lanes, best, since, proven))
            count = min(max(shortest, used // 4), _LONGEST_STRETCH)
        if whole and len(left) == 1:
            return solver.b, lanes[~done]
        rows, parts = zip(*left, strict=True)
        return with_rows(xp, b, np.concatenate(rows), xp.concatenate(parts, 0)), lanes[~done]


def _within(xp: Backend, b: Array, lower: Array, upper: Array) -> tuple[Array]:
    """b within its bounds. Values that aren't finite, from an overflow in float32, start afresh."""
    return (penalty.clip(xp, xp.where(xp.abs(b) < penalty.INF, b, 0.0), lower, upper),)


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


@np.errstate(over="ignore", invalid="ignore")
def iterate(
    device: Backend,
    gram: Gram,
    lanes: Lanes,
    controls: Controls,
    patience: int,
    finish: bool = True,
    probe: bool = False,
) -> Solution:
    """FISTA for `patience` iterations, and then ADMM.

    float32 iterations run on `device`. The certificate is computed where `gram` is, and so are the
    float64 iterations, if they are to `finish` the lanes. To `probe` for the least eigenvalue
    costs a few factorizations, and can halve the iterations.
    """
    xp, (k, steps), p = gram.xp, lanes.a1.shape, len(gram.norms)
    start = xp.full((k, p), 0.0, np.float64) if lanes.start is None else lanes.start
    block, b, y_norm = _scaled(gram, lanes, each_step(xp, start, steps))
    convexity = max(block.gram.least - p * block.rounding, 0.0) if probe else 0.0
    block = replace(block, convexity=convexity)
    yy = lanes.yy.repeat(steps) / y_norm**2
    ledger = _Ledger(
        np.zeros(k * steps),
        np.zeros(k * steps),
        np.zeros(k * steps, np.int64),
        first_rho(gram, lanes),
        EXACT_FIT * yy,
        controls,
        finish and min(block.gram.array.shape) <= controls.exact_size,
    )
    open_ = np.arange(k * steps)
    if lanes.start is not None:
        b, open_ = ledger.run(Fista, block, b, open_, 0)
    slow = open_
    if len(open_):
        rough = replace(Block.of(gram, lanes, y_norm, device, np.float32), convexity=convexity)
        guess = moved(xp, device, b, np.float32)
        if patience:
            guess, slow = ledger.run(Fista, rough, guess, open_, patience)
        guess = ledger.run(Admm, rough, guess, slow, _MOST_FLOAT32)[0]
        guess = xp.take(moved(device, xp, guess), open_, 0)
        b = with_rows(xp, b, open_, xp.fuse(_within)(guess, *block.rows[2:])[0])
        b, late = ledger.run(Fista, block, b, np.setdiff1d(open_, slow, True), patience * finish)
        b = ledger.run(Admm, block, b, np.union1d(slow, late), _MOST_FLOAT64 * finish)[0]
    bounds = (as_row(xp, row) for row in gram.penalty.rows[2:])
    (coefs,) = xp.fuse(_unscaled)(b, as_row(xp, y_norm / gram.norms), *block.rows[2:], *bounds)
    gaps, objectives = (a.reshape(k, steps) * y_norm**2 for a in (ledger.gaps, ledger.objectives))
    return Solution(coefs, gaps, objectives, ledger.iterations.reshape(k, steps), xp)
