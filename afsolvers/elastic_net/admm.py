"""ADMM on the Gram matrix: the engine for every device, and for ill-conditioned problems.

With the scaled Gram matrix decomposed once as V diag(values) V', every lane has its own step
size for free. Each lane is a row, with x and y scaled to length 1.
"""

from dataclasses import dataclass, fields

import numpy as np

from afsolvers_backends import Array, Backend

from ..runtime.memory import device_budget
from ..runtime.threads import stop_flag, thread_count, thread_map
from .compiled import L1, L2, LOWER, NORM, UPPER
from .problem import WORTH_A_THREAD, Controls, Lanes, Quadratic, Solution

_RELAXATION = 1.7
_CHECK_EVERY = 10
_MOST_ITERATIONS = 1000
_ARRAYS_PER_LANE = 24


@dataclass
class _State:
    """One row for each running lane, on the device."""

    z: Array
    """The coefficients."""
    dual: Array
    xy: Array
    l1: Array
    l2: Array
    lower: Array
    upper: Array

    def keep(self, xp: Backend, rows: np.ndarray) -> "_State":
        return _State(*(xp.take(getattr(self, f.name), rows, 0) for f in fields(self)))


def _iterate(
    xp: Backend, s: _State, spectrum: list[Array], rho: Array, count: int
) -> list[np.ndarray]:
    """Advance by `count` iterations. Returns z, its gradient and four squared norms a lane."""
    values, vectors = spectrum
    inverse, threshold, ridge = 1.0 / (values + rho), s.l1 / rho, rho / (rho + s.l2)
    z, u, pull = s.z, s.dual / rho, s.xy / rho
    inverse *= rho
    xp.evaluate(inverse, threshold, ridge, pull)
    for _ in range(count):
        x = xp.matmul(xp.matmul(pull + z - u, vectors) * inverse, vectors, tb=True)
        v = _RELAXATION * x + (1 - _RELAXATION) * z + u
        shrunk = (v - xp.minimum(xp.maximum(v, -threshold), threshold)) * ridge
        previous, z = z, xp.minimum(xp.maximum(shrunk, s.lower), s.upper)
        xp.evaluate(z)
        u = v - z
        xp.evaluate(u)
    s.z, s.dual = z, u * rho
    gradient = s.xy - xp.matmul(xp.matmul(z, vectors) * values, vectors, tb=True)
    return xp.download(z, gradient, *(xp.sum(a * a, 1) for a in (x - z, z, z - previous, u)))


def _rebalance(norms: list[np.ndarray]) -> np.ndarray:
    """The factor on each step size that evens out the relative primal and dual residuals."""
    primal, size, dual, dual_size = (n[:, 0].astype(np.float64) + 1e-60 for n in norms)
    return np.clip((primal / size / (dual / dual_size)) ** 0.25, 0.1, 10)


def _run(
    xp: Backend,
    spectrum: list[Array],
    problem: Quadratic,
    lanes: Lanes,
    out: Solution,
    controls: Controls,
) -> None:
    table, dtype = problem.table, spectrum[0].dtype
    y_norm = np.sqrt(problem.yy[lanes.targets, None])
    y_norm[y_norm == 0] = 1
    to_unit, from_unit = table[NORM] / y_norm, table[NORM] * y_norm
    l1 = lanes.a1 * table[L1] / from_unit
    l2 = lanes.a2 * table[L2] / table[NORM] ** 2
    xy = problem.xy[lanes.targets] / from_unit
    host = lanes.start * to_unit, xy, xy, l1, l2, table[LOWER] * to_unit, table[UPPER] * to_unit
    s = _State(*(xp.upload(a, dtype) for a in host))
    slope = s.xy - xp.matmul(xp.matmul(s.z, spectrum[1]) * spectrum[0], spectrum[1], tb=True)
    s.dual = xp.minimum(xp.maximum(slope - s.l2 * s.z, -s.l1), s.l1) + s.l2 * s.z
    rho = np.clip((l1 + l2).mean(1) ** 0.75, 1e-8, 1)
    running, settled = np.arange(len(rho)), np.zeros(len(rho), int)
    # The host's Newton step is the cheaper way to finish once the signs have stopped changing.
    patience = 10 if xp.is_gpu else 2
    used = int(out.iterations.max())
    limit = min(controls.max_iter, used + _MOST_ITERATIONS)
    while used < limit and not stop_flag()[0]:
        count = min(_CHECK_EVERY, limit - used)
        used += count
        z, gradient, *norms = _iterate(xp, s, spectrum, xp.upload(rho[:, None], dtype), count)
        coefs = np.clip(z / to_unit[running], table[LOWER], table[UPPER])
        gaps, objectives = problem.certify(lanes[running], coefs, gradient * from_unit[running])
        same = (np.sign(coefs) == np.sign(out.coefs[running, 0])).all(1)
        settled = (settled + 1) * same
        out.coefs[running, 0], out.iterations[running] = coefs, used
        rho = np.clip(rho * _rebalance(norms), 1e-14, 1e4)
        # Half the tolerance, so that the host's own arithmetic agrees.
        keep = np.flatnonzero((gaps > controls.tol / 2 * objectives)[:, 0] & (settled < patience))
        if len(keep) == 0:
            return
        if len(keep) < len(running):
            s, rho, settled, running = s.keep(xp, keep), rho[keep], settled[keep], running[keep]


def admm(xp: Backend, problem: Quadratic, lanes: Lanes, out: Solution, controls: Controls) -> None:
    """Bring single-step `lanes` to or near their optima, in `out.coefs` and `out.iterations`."""
    values, vectors = problem.spectrum
    dtype = np.float64 if xp.has_float64 else np.float32
    count, p = len(lanes.targets), len(values)
    elements = 1 << 17 if xp.on_host else device_budget(xp) // (16 * _ARRAYS_PER_LANE)
    batch = max(min(elements, 1 << 24) // p, 64 if xp.on_host else 1)
    threaded = xp.on_host and count * p * p > WORTH_A_THREAD
    if threaded:
        batch = min(batch, max(-(-count // thread_count()), 8))
    with xp.activate():
        spectrum = [xp.upload(values[None], dtype), xp.upload(vectors, dtype)]

        def work(first: int) -> None:
            rows = slice(first, first + batch)
            _run(xp, spectrum, problem, lanes[rows], out[rows], controls)

        list((thread_map if threaded else map)(work, range(0, count, batch)))
