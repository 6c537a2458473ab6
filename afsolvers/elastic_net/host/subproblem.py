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
from ..model.sparse_design import SparseDesign
from ..plan import LARGEST_GRAM, SWEEPS_TO_POLISH, is_crowded
from .compiled.acceleration import CYCLE
from .compiled.column_descent import SCRATCH, descend_on_columns
from .descent import over_targets, solve_gram
from .dual_newton import dual_newton
from .pool import Pool


def sweep_columns(
    held: Columns, weight: float, gram: Gram, lanes: Lanes, controls: Controls, most: int
) -> Solution:
    """Coordinate descent on the residual. A path ends where a step needs over `most` sweeps."""
    p, most = len(gram.norms), min(most, controls.max_iter)
    out = Solution.blank(lanes, p)

    def work(rows: slice) -> None:
        part, found = lanes[rows], out.rows(rows)
        descend_on_columns(
            held.csc,
            held.means,
            weight,
            held.ys[rows],
            np.ascontiguousarray(part.xy),
            part.yy,
            gram.table,
            gram.rounding,
            gram.curvature,
            part.a1,
            part.a2,
            part.starts(gram.penalty.origin),
            found.paths,
            *found.reports,
            controls.tol,
            most,
            controls.exact_size**3 / SWEEPS_TO_POLISH,
            controls.seed,
            stop_flag(),
            np.empty((SCRATCH, p + CYCLE)),
            np.arange(p)[None].repeat(3, 0),
            np.empty((2, held.ys.shape[1])),
        )

    over_targets(work, len(lanes.targets), 2.0 * most * lanes.a1.size * len(held.csc[0]))
    return out


def solve_on(
    regression: Regression,
    whole: Gram,
    columns: np.ndarray,
    lanes: Lanes,
    controls: Controls,
    pool: Pool | None = None,
) -> Solution:
    """Solve `lanes` with all features but `columns` at zero. The coefficients are theirs alone.

    Without a `pool` that holds those columns, they are read from the samples.
    """
    design, size, centres = regression.design, len(columns), regression.centres
    xy, start = lanes.xy.take(columns, 1), lanes.start.take(columns, 1)
    lanes = Lanes(lanes.targets, lanes.a1, lanes.a2, lanes.yy, xy, start)
    own = HOST, whole.penalty.of(columns), whole.norms[columns], whole.rounding
    large = size > LARGEST_GRAM
    newton = lanes.a2.min() * own[1].w2.min() > 0 and (
        design.n <= LARGEST_GRAM or not design.is_sparse
    )
    crowded = (pool or newton) and is_crowded(design.n, size, start)
    if design.has_columns and (large or crowded):
        gram = Gram(*own, curvature=whole.curvature)
        held = pool.held() if pool else design.columns(columns, lanes.targets, centres)
        most = 20 + design.n // 4 if newton or not large else controls.max_iter
        out = sweep_columns(held, regression.moments.weight, gram, lanes, controls, most)
        if newton and not out.certified(lanes, controls.tol).all():
            x = (
                design.implicit(centres, columns)
                if isinstance(design, SparseDesign)
                else held.dense
            )
            interruptible(lambda: dual_newton(x, held.ys, gram, lanes, out, controls))
        ended = out.certified(lanes, controls.tol) | (out.iterations >= controls.max_iter)
        is_small = np.count_nonzero(out.coefs.any(0)) <= controls.exact_size  # and so made exact
        if large or (ended.all() and not is_small):
            return out
        lanes = replace(lanes, start=out.paths[:, 0].copy())
    require_memory(
        32.0 * size * size,
        f"The Gram matrix of the {size:,} features in play",
        "Raise alpha or l1_ratio.",
    )
    matrix = pool.gram() if pool else design.gram(columns, centres)
    gram = Gram(*own, matrix, curvature=whole.curvature)
    return solve_gram(gram, lanes, controls, regression.plan.method != "cd" and not pool)
