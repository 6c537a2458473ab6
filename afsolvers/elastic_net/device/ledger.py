"""One method on many lanes at once, until each is proven, at rest or out of iterations."""

import numpy as np

from afsolvers_backends import Array

from ...runtime.threads import stop_flag
from ..model.lanes import Controls, with_rows
from .admm import Admm
from .certificate import Block
from .proximal import Fista

# Iterations between two checks, which cost as much as five. ADMM tunes its steps at each.
_SHORTEST_STRETCH, _LONGEST_STRETCH = {Fista: 20, Admm: 10}, 50
_FEWEST = 10  # in a stretch whose length the last wave foretold
_NATS, _SPARE_NATS = 10.0, 0.5  # about what a warm start's gap must fall by; a margin
_COMPACT = 0.4  # the share of finished lanes that is worth dropping
_FLOAT32_REST = 2 * float(np.finfo(np.float32).eps)
_FLOAT32_STALL, _FLOAT64_STALL = 60, 2000  # iterations without halving the gap
_POLISH = 300  # further iterations that a small problem may spend on its last digits


def _foretold(count: int, excess: np.ndarray) -> int:
    """The iterations that all lanes need, if `count` left their gaps so many times too wide."""
    nats = np.log(np.clip(np.nan_to_num(excess).max(), 1e-2, 1e4)) + _SPARE_NATS
    return int(np.clip(np.ceil(count * (1 + nats / _NATS)), _FEWEST, _LONGEST_STRETCH))


class Ledger:
    """What the host knows of each lane, in the block's units."""

    def __init__(
        self, rho: np.ndarray, floor: np.ndarray, controls: Controls, polish: bool, opening: int = 0
    ) -> None:
        self.rho, self.floor, self.controls, self.polish = rho, floor, controls, polish
        self.opening = opening
        """The length of FISTA's first stretch if known; afterwards, what would have sufficed."""
        self.gaps, self.objectives = np.zeros((2, len(rho)))
        self.iterations = np.zeros(len(rho), np.int64)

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
        opens = method is Fista and not exact
        used, count, left = 0, 0 if exact else (opens and self.opening) or shortest, []
        best, since, proven = np.full(len(lanes), np.inf), *np.zeros((2, len(lanes)), int)
        while True:
            room = self.controls.max_iter - self.iterations[lanes]
            count = min(count, limit - used, int(room.min()))
            gaps, objectives, unrest = solver.advance(count)
            used += count
            self.gaps[lanes], self.objectives[lanes], self.rho[lanes] = gaps, objectives, solver.rho
            self.iterations[lanes] += count
            allowed = (tol if exact else tol / 2) * objectives + self.floor[lanes]
            done = gaps <= allowed
            if opens and used == count:
                self.opening = _foretold(count, gaps / allowed)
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
