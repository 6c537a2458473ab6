"""Second derivatives of the loss. The device takes the products, and the results are small."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import linalg, sparse

from afsolvers_backends import Array, Backend

from ...samples.matrices import HOST, moved
from .samples import Block, Point, Samples
from .sparse_rows import SparseRows

_LEAST_HEIGHT = 2048  # rows, so that adding a block's matrix costs little beside forming it
_LEAST_SAMPLED = 0.25  # a diagonal entry, lest a rare feature that the sample missed look flat


def _with_constant(block: Block, features: np.ndarray, scale: Array) -> Any:
    """Some features and the constant, with each sample's values times its `scale`, a row."""
    xp, x, scale = block.xp, block.x, block.xp.transpose(scale)
    if sparse.issparse(x):
        return sparse.hstack([sparse.diags_array(scale[:, 0]) @ x[:, features], scale], "csc")
    if not len(features):
        return scale
    x = x if len(features) == x.shape[1] else xp.take(x, features, 1)
    return xp.concatenate([x * scale, scale], 1)


def _square(xp: Backend, parts: list[Any]) -> Array:
    if sparse.issparse(parts[0]):
        joined = sparse.hstack(parts, "csc")
        return (joined.T @ joined).toarray()
    joined = parts[0] if len(parts) == 1 else xp.concatenate(parts, 1)
    return xp.matmul(joined, joined, ta=True)


def _each_lane(block: Block, picks: list[np.ndarray]) -> list[Array]:
    """Each row's own matrix; and then, for coupled classes, each lane's products between them."""
    xp, (_, pull, variance), response = block.xp, block.terms(), block.response

    def parts(scales: Array, rows: range) -> list[Any]:
        return [_with_constant(block, picks[i], xp.take(scales, slice(i, i + 1), 0)) for i in rows]

    roots, count = xp.sqrt(block.weighted(variance)), len(picks)
    found = [_square(xp, parts(roots, range(i, i + 1))) for i in range(count)]
    if response.family.coupled:
        means, lanes = block.y - pull, count // response.classes
        means = means if block.w is None else means * xp.sqrt(block.w)
        found += [_square(xp, parts(means, range(lane, count, lanes))) for lane in range(lanes)]
    return found


def _blended(block: Block, mix: Array) -> list[Array]:
    roots = block.xp.sqrt(block.xp.matmul(mix, block.weighted(block.terms()[2])))
    return [_square(block.xp, [_with_constant(block, np.arange(block.x.shape[1]), roots)])]


def _in_units(samples: Samples, matrix: np.ndarray, picks: list[np.ndarray]) -> np.ndarray:
    """From the products of raw features, for each class's picks and constant in turn."""
    if samples.centre.any():
        sizes = [len(features) + 1 for features in picks]
        constant = (np.cumsum(sizes) - 1).repeat(sizes)
        centre = np.concatenate([np.append(samples.centre[features], 0) for features in picks])
        matrix = matrix - centre[:, None] * matrix[constant]
        matrix -= matrix[:, constant] * centre
    units = np.concatenate([np.append(samples.units[features], 1) for features in picks])
    return matrix if (units == 1).all() else matrix / units / units[:, None]


def own_hessians(
    loss: "Samples | Quadratic", b: np.ndarray, targets: np.ndarray, chosen: np.ndarray
) -> list[np.ndarray]:
    """Each lane's matrix over its `chosen` entries of `b`, class by class."""
    classes = loss.response.classes
    lanes = len(targets) // classes
    if isinstance(loss, Quadratic):
        blocks = [loss.on_host[np.ix_(row, row)] for row in chosen]
        return (
            blocks if classes == 1 else [linalg.block_diag(*blocks[i::lanes]) for i in range(lanes)]
        )
    picks, on_device = [row[:-1].nonzero()[0] for row in chosen], loss.xp.upload(b, loss.dtype)
    sums = loss.sums(_each_lane, on_device, targets, picks, least_height=_LEAST_HEIGHT)
    sums, found = loss.xp.download(*sums), []
    for lane in range(lanes):
        rows = range(lane, len(targets), lanes)
        blocks = [sums[i] * loss.shares[targets[i]] for i in rows]
        matrix = blocks[0] if classes == 1 else linalg.block_diag(*blocks)
        if loss.response.family.coupled:
            owner = np.arange(classes).repeat([len(each) for each in blocks])
            matrix -= (owner != owner[:, None]) * sums[len(targets) + lane] * loss.shares[0]
        matrix = _in_units(loss, matrix, [picks[i] for i in rows])
        if not chosen[rows, -1].all():
            kept = np.concatenate([np.append(picks[i] >= 0, chosen[i, -1]) for i in rows])
            matrix = matrix[np.ix_(kept, kept)]
        found.append(matrix)
    return found


def typical_hessian(
    loss: "Samples | Quadratic", b: np.ndarray, targets: np.ndarray, variance: np.ndarray, most: int
) -> np.ndarray:
    """The mean of the rows' matrices, each over its `variance`, from `most` samples."""
    if isinstance(loss, Quadratic):
        return loss.on_host
    sampled = most < loss.rows.n and not isinstance(loss.rows, SparseRows)
    part = replace(loss, rows=loss.rows.sample(most)) if sampled else loss
    mix = loss.shares[targets] / variance
    sums = part.sums(
        _blended,
        loss.xp.upload(b, loss.dtype),
        targets,
        mix[None] / mix.max(),
        least_height=_LEAST_HEIGHT,
    )
    matrix = _in_units(loss, moved(loss.xp, HOST, sums[0]), [np.arange(len(loss.units))])
    matrix = matrix / (matrix[-1, -1] or 1.0)
    # Rounding can leave the matrix indefinite.
    diagonal = (1 + 8 * np.finfo(loss.dtype).eps * len(matrix) ** 0.5) * matrix.diagonal()
    np.fill_diagonal(matrix, np.maximum(diagonal, _LEAST_SAMPLED if sampled else 1e-12))
    return matrix


@dataclass(frozen=True)
class Quadratic:
    """Squared error from a Gram matrix, with the methods of `Samples`."""

    xp: Backend
    response: Any
    on_host: np.ndarray
    matrix: Array
    known: np.ndarray
    """The targets that `at_zero` has, in order."""
    at_zero: Point
    dtype: type
    typical: list[np.ndarray] = field(default_factory=list, init=False)

    @classmethod
    def of(cls, samples: Samples, targets: np.ndarray) -> "Quadratic":
        xp, width = samples.xp, len(samples.units) + 1
        single = replace(samples, response=replace(samples.response, classes=1))
        (matrix,) = own_hessians(
            single, np.zeros((1, width)), targets[:1], np.ones((1, width), bool)
        )
        at_zero = samples.evaluate(xp.full((len(targets), 1), 0.0, np.float64), targets)
        return cls(
            xp, samples.response, matrix, xp.upload(matrix, "f8"), targets, at_zero, np.float64
        )

    def on(self, xp: Backend, dtype: type) -> "Quadratic":
        matrix, *terms = (moved(self.xp, xp, a, dtype) for a in (self.matrix, *self.at_zero[:3]))
        return replace(self, xp=xp, matrix=matrix, at_zero=Point(*terms), dtype=dtype)

    def gradient(self, b: Array, targets: np.ndarray) -> Array:
        cross = self.xp.take(self.at_zero.g, self.known.searchsorted(targets), 0)
        return cross - self.xp.matmul(b, self.matrix)

    def evaluate(self, b: Array, targets: np.ndarray) -> Point:
        xp, rows = self.xp, self.known.searchsorted(targets)
        cross, loss, variance = (xp.take(a, rows, 0) for a in self.at_zero[:3])
        g = cross - xp.matmul(b, self.matrix)
        return Point(g, xp.maximum(loss - 0.5 * xp.sum(b * (cross + g), 1), 0.0), variance)
