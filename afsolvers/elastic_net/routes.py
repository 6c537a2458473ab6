"""Chooses which statistics to gather, and which solver each lane gets."""

import logging
from dataclasses import replace

import numpy as np

from ..samples.local import LocalRows
from .compiled import L1, L2, NORM
from .data import Data
from .design import DenseDesign, Design
from .gram import finish, solve_gram
from .options import Options
from .precise import solve_precisely
from .problem import Controls, Lanes, Quadratic, Solution
from .ridge import TRUSTED, among, is_well_conditioned, ridge_on_gram
from .sparse_design import SparseDesign
from .working_set import Forecast, solve_by_working_sets

logger = logging.getLogger("afsolvers")

_TRUSTED_L1 = 1e-7  # relative to |x| |y|: weaker, and directions lost in a Gram matrix come to life
_LARGEST_GRAM = 4096
_LARGEST_SPARSE_FACTOR = 1 << 23


def wants_gram(
    design: Design, options: Options, steps: int, l1_ratio: float, forecast: bool = False
) -> bool:
    """Whether all of the Gram matrix is likely to cost less than working sets, which a
    `forecast` makes cheaper."""
    n, p, lanes = design.n, design.p, design.k * steps
    if design.is_sparse:
        work = design.entries**2 / n + 4.0 * p * p
        return p <= _LARGEST_GRAM and work <= max(1e6, 10.0 * design.entries * lanes)
    if p <= 128 or float(n + 100) * p * p <= 5e7:
        return p <= 512
    if l1_ratio == 0 and not options.bounded:
        return p < n
    assert isinstance(design, DenseDesign)
    # A pass is dearer on a cluster, and a product cheaper on a GPU.
    if design.backend.is_gpu or not isinstance(design.rows, LocalRows):
        return p <= (2 * _LARGEST_GRAM if p <= n or lanes >= 64 else 1024)
    if p <= 2 * n:
        return p <= min((128 if forecast else 320) + 40 * lanes, _LARGEST_GRAM) or p <= 4 * lanes
    return p <= min(24 * design.k, _LARGEST_GRAM)


def gather(design: Design, options: Options, steps: int, l1_ratio: float) -> Data:
    """The first pass, for paths of `steps` penalties."""
    diagonal = not wants_gram(design, options, steps, l1_ratio)
    return Data(design, options, design.moments(diagonal=diagonal), design.n)


def lanes_of(
    data: Data,
    targets: np.ndarray,
    alphas: np.ndarray,
    l1_ratio: float | np.ndarray,
    start: np.ndarray | None = None,
) -> Lanes:
    """Lanes for `alphas` (targets, steps), from `start` or else from zero."""
    strengths = data.strength * np.ascontiguousarray(alphas)
    if start is None:
        start = data.problem.origin[None].repeat(len(targets), 0)
    return Lanes(targets, strengths * l1_ratio, strengths * (1 - l1_ratio), start)


def weak(problem: Quadratic, lanes: Lanes) -> np.ndarray:
    """The lanes whose penalty is too small to hide rounding errors in the Gram matrix."""
    table, penalized = problem.table, problem.penalized
    if not len(penalized):
        return np.full(lanes.a1.shape, problem.movable.any())
    delicate = lanes.a2 * (table[L2] / table[NORM] ** 2)[penalized].min() < TRUSTED
    if np.count_nonzero(delicate):
        l1 = (table[L1] / table[NORM])[penalized].min()
        delicate &= lanes.a1 * l1 < _TRUSTED_L1 * np.sqrt(problem.yy[lanes.targets, None])
    return delicate


def iterate(
    data: Data, lanes: Lanes, controls: Controls, forecast: Forecast | None = None
) -> Solution:
    """Solve `lanes` with the iterative solvers alone."""
    if data.has_gram:
        return solve_gram(data.design.backend, data.problem, lanes, controls)
    return solve_by_working_sets(data, lanes, controls, forecast)


def _classify(data: Data, lanes: Lanes) -> tuple[np.ndarray, np.ndarray]:
    """Which lanes start from a ridge solution on the Gram matrix, and which need the QR factor."""
    problem = data.problem
    delicate, unbounded = weak(problem, lanes), not data.options.bounded
    direct = (lanes.a1 == 0) & (unbounded and len(problem.penalized) + len(problem.free) > 0)
    if not data.has_gram:
        return np.zeros_like(direct), delicate | direct

    def trusted(features: np.ndarray) -> bool:
        return is_well_conditioned(among(problem.gram, features))

    if len(problem.free) > 1 and not trusted(problem.free):
        return np.zeros_like(direct), np.ones_like(direct)
    if not np.count_nonzero(delicate):
        return direct, delicate
    if trusted(np.flatnonzero(problem.movable)):
        return direct | (delicate & unbounded), np.zeros_like(direct)
    return direct & ~delicate, delicate


def solve(data: Data, lanes: Lanes, forecast: Forecast | None = None) -> Solution:
    """Solve `lanes`, each by the cheapest method that is accurate for it."""
    problem, design = data.problem, data.design
    # Exact solutions are worth a small share of the time that reading the data takes.
    spare = (2e6 + 0.25 * design.entries) / (design.k * lanes.a1.shape[1])
    exact_size = int((3 * spare) ** (1 / 3))
    controls = data.options.controls._replace(exact_size=exact_size)
    direct, precise = _classify(data, lanes)
    too_dense = min(design.n, design.p) * design.p > _LARGEST_SPARSE_FACTOR
    if isinstance(design, SparseDesign) and too_dense and not data.has_gram:
        lanes = _least_squares_starts(data, design, problem, lanes)
        precise = direct = np.zeros_like(direct)
    logger.debug(
        "Elastic net on %s with %s: %d lanes, %d by QR and %d by Cholesky",
        design.backend.name,
        "a Gram matrix" if data.has_gram else "working sets",
        direct.size,
        np.count_nonzero(precise),
        np.count_nonzero(direct),
    )

    def directly(part: Lanes) -> Solution:
        found = Solution.blank(part)
        found.coefs[:] = ridge_on_gram(problem, part)
        finish(problem, part, found, controls)
        return found

    def precisely(part: Lanes) -> Solution:
        return solve_precisely(data.factor, problem, part, controls)

    special = direct | precise
    if not np.count_nonzero(special):
        return iterate(data, lanes, controls, forecast)
    if direct.all() or precise.all():
        return directly(lanes) if direct.all() else precisely(lanes)
    out, rows = Solution.blank(lanes), np.flatnonzero(~special.all(1))
    out.coefs[:] = lanes.start[:, None]
    if len(rows):  # the special steps of these paths repeat the weakest ordinary one, as a start
        weakest = np.where(special, np.inf, lanes.a1 + lanes.a2).argmin(1)[:, None]
        a1, a2 = (
            np.where(special, np.take_along_axis(a, weakest, 1), a) for a in (lanes.a1, lanes.a2)
        )
        out[rows] = iterate(data, replace(lanes, a1=a1, a2=a2)[rows], controls)
    for chosen, method in ((direct, directly), (precise, precisely)):
        if chosen.any():
            where = np.nonzero(chosen)
            out[where] = method(lanes.apart(where, out.coefs[where]))[:, 0]
    return out


def _least_squares_starts(
    data: Data, design: SparseDesign, problem: Quadratic, lanes: Lanes
) -> Lanes:
    """Descent would find any least-squares solution, so start it at the one of least norm."""
    start, scale = lanes.start.copy(), problem.movable / data.scale
    for i in np.flatnonzero((lanes.a1[:, 0] + lanes.a2[:, 0] == 0) & (not data.options.bounded)):
        t, most = lanes.targets[i], data.options.controls.max_iter
        start[i] = design.least_squares(t, data.x_centre, data.y_centre[t], scale, most)
    return replace(lanes, start=start)


def batches(data: Data, steps: int) -> list[np.ndarray]:
    """Runs of targets whose paths are small enough to hold at once."""
    p, k = data.moments.xy.shape
    elements = 1 << (24 if data.design.backend.is_gpu else 21)
    height = max(p, data.design.n if data.design.is_sparse else 0)
    size = max(elements // (height * steps), 2)
    return np.array_split(np.arange(k), -(-k // size)) if k > size else [np.arange(k)]
