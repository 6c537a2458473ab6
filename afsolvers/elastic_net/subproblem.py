"""Solves lanes on one working set, from its columns or from their Gram matrix."""

from dataclasses import replace

import numpy as np

from ..runtime.memory import require_memory
from ..runtime.threads import interruptible, stop_flag
from .compiled import L2, NORM
from .compiled.column_descent import descend_on_columns
from .data import Data
from .design import Columns
from .dual_newton import dual_newton
from .gram import over_targets, solve_gram
from .problem import Controls, Lanes, Quadratic, Solution

LARGEST_SET = 4096
"""Features beyond which a working set's Gram matrix is avoided where possible."""
_SPARSE_SWEEPS = 200  # after which a Gram matrix and its stronger solvers are worth forming


def _descend(
    held: Columns, weight: float, problem: Quadratic, lanes: Lanes, controls: Controls, most: int
) -> Solution:
    out, most = Solution.blank(lanes), min(most, controls.max_iter)

    def work(rows: slice) -> None:
        part = lanes[rows]
        descend_on_columns(
            held.csc,
            held.means,
            weight,
            held.ys[rows],
            problem.yy[rows],
            problem.table,
            part.a1,
            part.a2,
            part.start,
            *out[rows].arrays,
            controls.tol,
            most,
            controls.seed,
            stop_flag(),
        )

    over_targets(work, len(lanes.targets), float(most) * lanes.a1.size * len(held.csc[0]))
    return out


def solve_on(data: Data, columns: np.ndarray, lanes: Lanes, controls: Controls) -> Solution:
    """Solve `lanes` with all features but `columns` at zero. The coefficients are theirs alone."""
    design, whole, size, targets = data.design, data.problem, len(columns), lanes.targets
    lanes = Lanes(np.arange(len(targets)), lanes.a1, lanes.a2, lanes.start.take(columns, 1))
    table, centre = whole.table.take(columns, 1), data.x_centre[columns]
    problem = Quadratic(
        table[NORM] ** 2, whole.xy[targets].take(columns, 1), whole.yy[targets], table
    )
    large = size > LARGEST_SET
    crowded = np.count_nonzero(lanes.start) > design.n * len(targets) or size > 3 * design.n + 300
    cheaper = size > controls.exact_size and (design.is_sparse or crowded)
    asked = controls.solver == "admm" or not design.backend.on_host
    if design.has_columns and (large or (cheaper and not asked)):
        held = design.columns(columns, centre, targets, data.y_centre[targets])
        newton = not design.is_sparse and lanes.a2.min() * table[L2].min() > 0
        most = 20 + design.n // 4 if newton else controls.max_iter if large else _SPARSE_SWEEPS
        out = _descend(held, data.moments.weight, problem, lanes, controls, most)
        if newton and not out.converged(controls.tol).all():
            dense = held.csc[0].reshape(size, -1)
            interruptible(lambda: dual_newton(dense, held.ys, problem, lanes, out, controls))
        if large or (out.converged(controls.tol) | (out.iterations >= controls.max_iter)).all():
            return out
        lanes = replace(lanes, start=out.coefs[:, 0].copy())
    require_memory(
        32.0 * size * size,
        f"The Gram matrix of the {size:,} features in play",
        "Raise alpha or l1_ratio.",
    )
    problem = replace(problem, gram=design.gram(columns, centre))
    return solve_gram(design.backend, problem, lanes, controls)
