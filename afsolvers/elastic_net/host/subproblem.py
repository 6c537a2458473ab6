"""Solves lanes on one working set, from its columns or from their Gram matrix."""

from dataclasses import replace

import numpy as np

from ...runtime.memory import require_memory
from ...runtime.threads import interruptible, stop_flag
from ...samples.matrices import HOST
from ..model.design import Columns
from ..model.gram import Gram
from ..model.lanes import Controls, Lanes, Solution
from ..model.regression import Regression
from ..plan import LARGEST_GRAM
from .compiled.column_descent import descend_on_columns
from .descent import over_targets, solve_gram
from .dual_newton import dual_newton

_SPARSE_SWEEPS = 200  # after which a Gram matrix and its stronger solvers are worth forming


def _descend(
    held: Columns, weight: float, gram: Gram, lanes: Lanes, controls: Controls, most: int
) -> Solution:
    out, most = Solution.blank(lanes, len(gram.norms)), min(most, controls.max_iter)

    def work(rows: slice) -> None:
        part, found = lanes[rows], out.rows(rows)
        descend_on_columns(
            held.csc,
            held.means,
            weight,
            held.ys[rows],
            part.yy,
            gram.table,
            gram.rounding,
            gram.curvature,
            part.a1,
            part.a2,
            part.start,
            found.paths,
            *found.reports,
            controls.tol,
            most,
            controls.seed,
            stop_flag(),
        )

    over_targets(work, len(lanes.targets), float(most) * lanes.a1.size * len(held.csc[0]))
    return out


def solve_on(
    regression: Regression, whole: Gram, columns: np.ndarray, lanes: Lanes, controls: Controls
) -> Solution:
    """Solve `lanes` with all features but `columns` at zero. The coefficients are theirs alone."""
    design, size = regression.design, len(columns)
    xy, start = lanes.xy.take(columns, 1), lanes.start.take(columns, 1)
    lanes = Lanes(lanes.targets, lanes.a1, lanes.a2, lanes.yy, xy, start)
    own = HOST, whole.penalty.of(columns), whole.norms[columns], whole.rounding
    large = size > LARGEST_GRAM
    crowded = np.count_nonzero(start) > design.n * len(start) or size > 3 * design.n + 300
    cheaper = size > controls.exact_size and (design.is_sparse or crowded)
    if design.has_columns and (large or cheaper):
        gram = Gram(*own, curvature=whole.curvature)
        held = design.columns(columns, lanes.targets, regression.centres)
        newton = not design.is_sparse and lanes.a2.min() * gram.penalty.w2.min() > 0
        most = 20 + design.n // 4 if newton else controls.max_iter if large else _SPARSE_SWEEPS
        out = _descend(held, regression.moments.weight, gram, lanes, controls, most)
        if newton and not out.certified(lanes, controls.tol).all():
            dense = held.csc[0].reshape(size, -1)
            interruptible(lambda: dual_newton(dense, held.ys, gram, lanes, out, controls))
        ended = out.certified(lanes, controls.tol) | (out.iterations >= controls.max_iter)
        if large or ended.all():
            return out
        lanes = replace(lanes, start=out.paths[:, 0].copy())
    require_memory(
        32.0 * size * size,
        f"The Gram matrix of the {size:,} features in play",
        "Raise alpha or l1_ratio.",
    )
    gram = Gram(*own, design.gram(columns, regression.centres), curvature=whole.curvature)
    return solve_gram(gram, lanes, controls, regression.plan.method != "cd")
