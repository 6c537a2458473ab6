"""Where the iteration starts: at the loudest samples, improved on a part of the data."""

from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import lapack

from afsolvers_backends import Array, Backend, get_backend

from ..samples.local import LocalRows
from ..samples.rows import Rows
from .gaussianity import histograms, negentropy
from .passes import average, block_elements, pilot_of, whitened
from .symmetric import Symmetric, orthonormal

type Random = np.random.Generator | np.random.RandomState

_WARM_UP_ITER = 20


def generator(random_state: Any) -> Random:
    """A source of random numbers that is never NumPy's global one."""
    if isinstance(random_state, np.random.RandomState):
        return random_state
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise ValueError(
            f"random_state must be None, a seed of at least 0 or a generator, got {random_state!r}."
        ) from None


def starting_rows(rows: Rows, n_components: int, stage: Symmetric, rng: Random) -> np.ndarray:
    """Orthonormal rows, components x dimensions, from which `stage` converges quickly."""
    dimensions, pilot = rows.widths[0], pilot_of(rows)
    # In a larger space, search for spare components too and keep the least Gaussian.
    count = min(max(2 * n_components, 32), dimensions)
    unmixing = _loud_directions(pilot, count, rng)
    if pilot is not rows:
        unmixing = warm_up(pilot, unmixing, stage)
    if count > n_components:
        unmixing = stage.roughly(rows, unmixing, _WARM_UP_ITER)
        unmixing = unmixing[np.argsort(-negentropy(histograms(rows, unmixing)))[:n_components]]
    return unmixing


def _loud_directions(rows: Rows, count: int, rng: Random) -> np.ndarray:
    """A sample of great length tends to point along one heavy-tailed source.

    With 256 sources, starting there takes about half the iterations of a random start.
    """
    wanted = 4 * count + 16
    loud = rows.reduce(
        partial(_loudest, count=wanted),
        lambda a, b: _longest(get_backend("numpy"), np.vstack([a, b]), wanted),
    )
    # The seed mutes a quarter of them. The noise only matters where samples repeat one another.
    loud = loud * rng.uniform(0, 4, (len(loud), 1)).clip(max=1) + rng.normal(0, 1e-6, loud.shape)
    pivots = lapack.dgeqp3(loud.T)[1] - 1  # each the loudest outside the span of those before
    return orthonormal(loud[pivots[:count]])


def _loudest(rows: LocalRows, count: int) -> np.ndarray:
    xp, height = rows.backend, rows.height(block_elements(rows))
    with xp.activate():
        best = None
        for (block,) in rows.blocks(np.float32, height):
            top = _longest(xp, block, count)
            best = top if best is None else _longest(xp, xp.concatenate([best, top], 0), count)
        return xp.download(best)[0].astype(np.float64)


def _longest(xp: Backend, a: Array, count: int) -> Array:
    return xp.top_rows(a, xp.sum(a * a, 1), count)


def warm_up(pilot: Rows, unmixing: np.ndarray, stage: Symmetric) -> np.ndarray:
    """Iterate on the pilot, whitened afresh: its error in covariance would drown the contrast."""
    products, mean = average(pilot, _products)  # nearly white, so float32 will do
    values, vectors = np.linalg.eigh(products - mean.T * mean)
    if values[0] < 1e-3 * values[-1]:  # the pilot missed a source that is rarely active
        return unmixing
    whitener = (vectors / np.sqrt(values)) @ vectors.T
    white = whitened(pilot, mean[0], whitener, np.float32)
    return orthonormal(stage.roughly(white, unmixing, _WARM_UP_ITER) @ whitener)


def _products(xp: Backend, z: Array) -> list[Array]:
    return [xp.matmul(z, z, ta=True), xp.sum(z, 0)]
