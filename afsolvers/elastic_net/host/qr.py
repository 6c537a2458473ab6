"""Lanes that a Gram matrix's rounding would spoil, solved on a QR factor or on sparse X itself."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from ...runtime.threads import interruptible, stop_flag
from ...samples.factor import Factor
from ...samples.matrices import HOST
from ..device.ridge import by_spectrum
from ..model.lanes import Controls, Lanes, Solution
from ..model.penalty import DELICATE_L1
from ..model.regression import Regression
from ..model.sparse_design import SparseDesign
from ..model.spectrum import penalty_units
from ..plan import LARGEST_DENSE
from .compiled import EPS, L1, L2, LOWER, NORM, UPPER
from .compiled.newton import choose_entry, walk_entry
from .descent import over_targets
from .reduced import Face, Reduced

_DAMPING = 1e-13
_LARGEST_FALLBACK = 16 * LARGEST_DENSE  # a gigabyte


def _active_set(
    a: Any, z: np.ndarray, b: np.ndarray, a1: float, a2: float, table: np.ndarray, most: int
) -> tuple[int, np.ndarray]:
    """Newton steps on b until the optimality conditions hold. Returns their number, and r."""
    # The residual is updated, never recomputed: with large coefficients that would drown X'r.
    r, norms, stop = z - a @ b, table[NORM], stop_flag()
    floor, last_size, refining = EPS * float(np.linalg.norm(z)), np.inf, False
    work, chosen = np.empty((5, len(b))), np.empty(len(b), np.int64)
    for step in range(most):
        g, noise = r @ a, 32 * EPS * max(float(np.linalg.norm(r)), floor)
        inside = (b != 0) & (b > table[LOWER]) & (b < table[UPPER])
        room = 16 + np.count_nonzero(inside) // 4
        moving = np.flatnonzero(inside)
        if not refining:
            moving = chosen[: choose_entry(b, g, noise, a1, a2, table, room, work[0], chosen)]
        if stop[0] or not (len(moving) or refining):
            return step, r
        columns, moved, before = a[:, moving], work[0, : len(moving)], b.copy()
        ridge = np.sqrt(a2 * table[L2, moving]) / norms[moving] + _DAMPING
        u = np.linalg.qr(np.vstack([columns / norms[moving], np.diag(ridge)]), "r")
        walk_entry(np.ascontiguousarray(u), moving.copy(), b, g, noise, a1, a2, table, work, stop)
        fitted = columns @ moved
        r -= fitted
        gain = fitted @ fitted + a2 * table[L2, moving] @ moved**2
        gain += a1 * abs(table[L1] @ (np.abs(b) - np.abs(before)))
        objective = r @ r + a1 * table[L1] @ np.abs(b) + a2 * table[L2] @ b**2
        same_signs = np.array_equal(np.sign(b), np.sign(before))
        if not refining and gain <= (1e-13 if same_signs else EPS) * objective + floor**2:
            return step + 1, r
        # A long step leaves rounding errors in r, which would let the wrong features enter next.
        size = norms[moving] @ np.abs(moved)
        refining = EPS * size > noise and (not refining or size < last_size / 2)
        last_size = size
    return most, r


def _triangular(rows: Reduced, lanes: Lanes) -> tuple[np.ndarray, Face] | None:
    """Ridge at one penalty by back substitution; None if the columns are dependent."""
    a, norms, z = rows.a, rows.gram.norms, rows.z(lanes.targets).T
    if a.shape != (len(norms),) * 2 or not rows.gram.penalty.movable.all() or np.ptp(lanes.a2):
        return None
    rcond = linalg.lapack.dtrcon(a / norms)[0]
    if rcond < 16 * EPS:
        return None
    ridge = lanes.a2[0, 0] * rows.gram.penalty.w2
    if (ridge / norms**2).max() > 1e-10 * rcond**2:  # else it changes nothing in ten digits
        stacked = Factor(0, a[0], z[0], a, z, np.zeros(z.shape[1]))
        stacked = stacked.with_rows(np.diag(np.sqrt(ridge)), np.zeros_like(z), len(norms))
        a, z = stacked.r, stacked.z
    else:
        ridge = 0 * ridge
    coefs = linalg.solve_triangular(a, z, check_finite=False).T
    return coefs, Face.of_triangle(np.arange(len(norms)), a / norms, ridge)


def _by_ridge(regression: Regression, rows: Reduced, lanes: Lanes, controls: Controls) -> Solution:
    """Single-step lanes as if they had no L1 penalty and no bounds."""
    penalty, face = regression.gram.penalty, None
    if not isinstance(rows.a, np.ndarray):
        units, most = penalty_units(regression.gram), controls.max_iter
        units[penalty.unpenalized] = 1
        pairs = zip(rows.z(lanes.targets), lanes.a2[:, 0], strict=True)
        coefs = np.array([rows.a.ridge(y, a2, units, most) for y, a2 in pairs])
    elif found := interruptible(lambda: _triangular(rows, lanes), rows.a.size * len(lanes.a2)):
        coefs, face = found
    else:
        coefs = by_spectrum(regression, regression.precise_spectrum, lanes)
    within = np.clip(coefs, penalty.lower, penalty.upper)
    out = Solution.unproven(HOST, lanes, within)
    out.iterations[:] = 1
    rows.certify(lanes, out, None, controls.tol, face)
    return out


def _by_active_set(rows: Reduced, lanes: Lanes, controls: Controls) -> Solution:
    """Single-step lanes one by one, each from its start or from its target's previous solution."""
    out = Solution.unproven(HOST, lanes, lanes.start.copy())
    repeats = np.r_[False, np.diff(lanes.targets) == 0]
    repeats[1:] &= (lanes.start[1:] == lanes.start[:-1]).all(1)

    def work(part: slice) -> None:
        for count, i in enumerate(range(len(lanes.targets))[part]):
            lane, found = lanes[i : i + 1], out.rows(slice(i, i + 1))
            if count and repeats[i]:
                out.coefs[i] = out.coefs[i - 1]
            strengths = lane.a1.item(), lane.a2.item()
            out.iterations[i], r = _active_set(
                rows.a,
                rows.z(lane.targets)[0],
                out.coefs[i],
                *strengths,
                rows.gram.table,
                controls.max_iter,
            )
            rows.certify(lane, found, r[None], controls.tol)

    over_targets(work, len(lanes.targets), np.inf)
    return out


def solve_precisely(regression: Regression, lanes: Lanes, controls: Controls) -> Solution:
    """Solve single-step lanes: by ridge where L1 can't matter, else by an active set."""
    gram, job = regression.gram, regression.plan.job
    penalty, entries = gram.penalty, min(regression.n, job.p) * job.p
    lanes = replace(lanes, start=lanes.starts(penalty.origin))
    out = Solution.unproven(HOST, lanes, lanes.start.copy())
    strongest = (penalty.w1 / gram.norms)[penalty.movable].max(initial=0)
    smooth = lanes.a1[:, 0] * strongest <= DELICATE_L1 * np.sqrt(lanes.yy)

    def attempt(rows: Reduced, chosen: np.ndarray, by_ridge: bool) -> None:
        where = np.nonzero(chosen[:, None] & ~out.certified(lanes, controls.tol))
        if len(where[0]):
            part = lanes.apart(where, out.coefs[where[0]])
            found = (
                _by_ridge(regression, rows, part, controls)
                if by_ridge
                else _by_active_set(rows, part, controls)
            )
            out.put(where, found)

    design = regression.design if job.is_sparse and regression.get_design else None
    if isinstance(design, SparseDesign) and not regression.plan.can_factor:
        rows = Reduced.of_sparse(regression, design)
        bounded = regression.options.bounded
        attempt(rows, ~smooth | bounded, False)
        attempt(rows, smooth & (gram.matrix is None and not bounded), True)
        smooth &= not bounded and entries <= _LARGEST_FALLBACK
        if not (smooth & ~out.certified(lanes, controls.tol)[:, 0]).any():
            return out
        chosen = smooth
    else:
        chosen = np.ones(len(smooth), bool)
    rows = Reduced.of_factor(regression)
    attempt(rows, smooth, True)
    # A dense start is a long way from a sparse solution.
    if len(rows.a) < job.p:
        again = ~out.certified(lanes, controls.tol)[:, 0] & (
            (lanes.a1[:, 0] > 0) | regression.options.bounded
        )
        out.coefs[again] = lanes.start[again]
        chosen = chosen & again
    attempt(rows, chosen, False)
    return out
