"""Lanes whose penalty is too weak to hide a Gram matrix's rounding, solved on a QR factor."""

import numpy as np

from ..runtime.threads import interruptible, stop_flag
from ..samples.factor import Factor
from .compiled import EPS, L1, L2, LOWER, NORM, UPPER
from .compiled.newton import choose_entry, walk_entry
from .gram import over_targets
from .problem import Controls, Lanes, Quadratic, Solution
from .ridge import ridge_on_factor

_DAMPING = 1e-13


def _active_set(
    a: np.ndarray, z: np.ndarray, b: np.ndarray, a1: float, a2: float, table: np.ndarray, most: int
) -> tuple[int, bool]:
    """Newton steps on b until the optimality conditions hold. Returns their number and success."""
    # The residual is updated, never recomputed: with large coefficients that would drown X'r.
    r, norms, stop = z - a @ b, table[NORM], stop_flag()
    floor, last_size, refining = EPS * float(np.linalg.norm(z)), np.inf, False
    for step in range(most):
        g, noise = r @ a, 32 * EPS * max(float(np.linalg.norm(r)), floor)
        free = (b != 0) & (b > table[LOWER]) & (b < table[UPPER])
        room = 16 + np.count_nonzero(free) // 4
        moving = (
            np.flatnonzero(free) if refining else choose_entry(b, g, noise, a1, a2, table, room)
        )
        if stop[0] or not (len(moving) or refining):
            return step, not stop[0]
        columns, moved, before = a[:, moving], np.empty(len(moving)), b.copy()
        ridge = np.sqrt(a2 * table[L2, moving]) / norms[moving] + _DAMPING
        u = np.linalg.qr(np.vstack([columns / norms[moving], np.diag(ridge)]), "r")
        walk_entry(np.ascontiguousarray(u), moving, b, g, noise, a1, a2, table, moved, stop)
        fitted = columns @ moved
        r -= fitted
        gain = fitted @ fitted + a2 * table[L2, moving] @ moved**2
        gain += a1 * abs(table[L1] @ (np.abs(b) - np.abs(before)))
        objective = r @ r + a1 * table[L1] @ np.abs(b) + a2 * table[L2] @ b**2
        same_signs = np.array_equal(np.sign(b), np.sign(before))
        if not refining and gain <= (1e-13 if same_signs else EPS) * objective + floor**2:
            return step + 1, True
        # A long step leaves rounding errors in r, which would let the wrong features enter next.
        size = norms[moving] @ np.abs(moved)
        refining = EPS * size > noise and (not refining or size < last_size / 2)
        last_size = size
    return most, False


def solve_precisely(data: Factor, problem: Quadratic, lanes: Lanes, controls: Controls) -> Solution:
    """The ridge solution where the L1 penalty and the bounds can't matter; else an active set."""
    table, origin, out = problem.table, problem.origin, Solution.blank(lanes)
    out.coefs[:] = ridge_on_factor(data, problem, lanes)
    z = data.z[:, lanes.targets].T

    def measure() -> np.ndarray:
        """Set the objectives, and return their L1 parts."""
        flat = out.coefs.reshape(-1, len(origin))
        fitted = interruptible(lambda: flat @ data.r.T, 2 * len(flat) * data.r.size)
        residual = fitted.reshape(*lanes.a1.shape, len(data.r)) - z[:, None]
        loss = np.einsum("ijk,ijk->ij", residual, residual) + data.rest[lanes.targets, None]
        sparsity = lanes.a1 * (np.abs(out.coefs) @ table[L1])
        out.objectives[:] = (loss + lanes.a2 * (out.coefs**2 @ table[L2])) / 2 + sparsity
        return sparsity

    # The ridge optimum is a lower bound, so a feasible ridge solution's L1 part bounds its gap.
    out.gaps[:], out.iterations[:] = measure(), 1
    inside = ((out.coefs >= table[LOWER]) & (out.coefs <= table[UPPER])).all(2)
    rows, steps = np.nonzero(~(inside & out.converged(controls.tol)))
    if not len(rows):
        return out
    converged = np.zeros(len(rows), bool)

    def work(part: slice) -> None:
        for i in range(len(rows))[part]:
            lane = rows[i], steps[i]
            b = out.coefs[lane]
            if not inside[lane] or len(data.r) < len(origin):
                b[:] = lanes.start[rows[i]]
            out.iterations[lane], converged[i] = _active_set(
                data.r, z[rows[i]], b, lanes.a1[lane], lanes.a2[lane], table, controls.max_iter
            )

    over_targets(work, len(rows), np.inf)
    bound = out.objectives[rows, steps] - out.gaps[rows, steps]
    measure()
    trusted_bound = np.where(origin.any(), 0, bound)  # the ridge solution ignores fixed features
    out.gaps[rows, steps] = np.where(converged, 0, out.objectives[rows, steps] - trusted_bound)
    return out
