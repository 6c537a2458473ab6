"""Where the iteration starts: at the loudest samples, improved on a part of the data."""

from dataclasses import replace
from typing import TypeAlias

import numpy as np

from afsolvers_backends import Array, Backend, get_backend

from ..samples.moments import moments
from ..samples.rows import LocalRows, Rows
from .passes import block_elements, whitened
from .scores import histograms, negentropy
from .symmetric import Symmetric, orthonormal

Random: TypeAlias = np.random.Generator | np.random.RandomState

_WARM_UP_ITER = 20


def pilot_of(rows: Rows) -> Rows:
    """Enough rows to find the sources roughly, or `rows` itself if that would save little."""
    dimensions = rows.widths[0]
    count = max(4000, 250 * dimensions, 3 * dimensions**2)
    return rows if rows.n < 2.5 * count else rows.sample(count)


def starting_rows(
    rows: Rows, pilot: Rows, n_components: int, stage: Symmetric, rng: Random
) -> np.ndarray:
    """Orthonormal rows, components x dimensions, from which `stage` converges quickly."""
    dimensions = rows.widths[0]
    # In a larger space, search for spare components too and keep the least Gaussian.
    count = min(2 * n_components + 8, dimensions)
    unmixing = _loud_directions(pilot, count, rng)
    if pilot is not rows:
        unmixing = _warm_up(pilot, unmixing, stage)
    elif count > n_components:
        unmixing = stage.run(rows, unmixing, _WARM_UP_ITER).unmixing
    if count > n_components:
        unmixing = unmixing[np.argsort(-negentropy(histograms(rows, unmixing)))[:n_components]]
    return unmixing


def _loud_directions(rows: Rows, count: int, rng: Random) -> np.ndarray:
    """A sample of great length tends to point along one heavy-tailed source.

    With 256 sources, starting there takes about half the iterations of a random start.
    """
    loud = rows.reduce(
        lambda local: _loudest(local, 2 * count),
        lambda a, b: _longest_on_host(np.vstack([a, b]), 2 * count),
    )
    loud = loud / np.linalg.norm(loud[0])
    blend = np.eye(count, len(loud)) + rng.normal(0, 0.2 / np.sqrt(len(loud)), (count, len(loud)))
    # The last term only keeps the rows independent where loud samples repeat.
    return orthonormal(blend @ loud + rng.normal(0, 1e-6, (count, loud.shape[1])))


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


def _longest_on_host(a: np.ndarray, count: int) -> np.ndarray:
    return _longest(get_backend("numpy"), a, count)


def _warm_up(pilot: Rows, unmixing: np.ndarray, stage: Symmetric) -> np.ndarray:
    """Iterate on the pilot, whitened afresh: its error in covariance would drown the contrast."""
    summary = moments(pilot)
    values, vectors = np.linalg.eigh(summary.xx / pilot.n)
    if values[0] < 1e-3 * values[-1]:  # the pilot missed a source that is rarely active
        return unmixing
    whitener = (vectors / np.sqrt(values)) @ vectors.T
    white = whitened(pilot, summary.x_mean, whitener, np.float32)
    rough = replace(stage, tol=max(stage.tol, 1e-3)).run(white, unmixing, _WARM_UP_ITER)
    return orthonormal(rough.unmixing @ whitener)
