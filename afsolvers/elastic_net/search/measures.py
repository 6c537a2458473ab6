"""How good predictions are. All but AUC are sums, which stay on the device until the last."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from afsolvers_backends import Array

from ...samples.affine import require_finite_sparse
from ...samples.local import LocalRows, upload_constants
from ...samples.matrices import HOST, columns_to_host
from ..generalized.samples import Block, Samples
from ..generalized.sparse_rows import SparseRows
from ..model.design import Design
from ..model.family import Family
from ..model.sparse_design import SparseDesign

HIGHER_IS_BETTER = ("correlation", "accuracy", "auc")
_WORST = -np.log(1e-5)  # as in glmnet: one certain mistake must not decide the choice


def measures_for(family: Family) -> tuple[str, ...]:
    if family.limits[1] < np.inf:
        return "deviance", "mae", "correlation", "accuracy", "auc"
    return "deviance", "mae", "correlation"


def _hits(block: Block) -> Array:
    """Where the prediction is right. A tie between classes is a share of a hit."""
    xp, y, z, classes = block.xp, block.y, block.predictor, block.response.classes
    if not block.response.family.coupled:
        return xp.where(z > 0.0, y + 0.0 * z, 1.0 - y)
    z = xp.reshape(z, (classes, z.shape[0] // classes * z.shape[1]))
    chosen = xp.where(z < xp.max(z, 0), 0.0 * z, 1.0)
    return y * xp.reshape(chosen / xp.sum(chosen, 0), y.shape)


def _sums(block: Block, measure: str, worst: float, centres: Array) -> list[Array]:
    xp, y, (loss, pull, _) = block.xp, block.y, block.terms()
    terms = [0.0 * pull + 1.0, xp.minimum(loss, worst) - block.response.family.saturated(xp, y)]
    if measure == "mae":
        terms.append(xp.abs(pull))
    elif measure == "accuracy":
        terms.append(_hits(block))
    elif measure == "correlation":
        y = y - centres
        mean = y - pull
        terms += [y, mean, y * y, mean * mean, y * mean]
    return [block.total(term) for term in terms]


def _correlation(y: Any, mean: Any, yy: Any, mm: Any, ym: Any) -> np.ndarray:
    """0 for a constant prediction, and NaN for a constant target."""
    spread, varies = yy - y * y, mm - mean * mean > 1e-12 * (mm + yy)
    found = np.where(varies, (ym - y * mean) / np.sqrt(spread * (mm - mean * mean)), 0)
    return np.where(spread > 1e-12 * yy, found, np.nan)


def _whole(block: Block) -> list[Array]:
    zeros = 0.0 * block.predictor
    return [block.predictor, block.y + zeros, block.weighted(zeros + 1.0)]


def _joined(*parts: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [np.hstack(each) for each in zip(*parts, strict=True)]


def _collect(rows: LocalRows, step: Any, constants: Any) -> list[np.ndarray]:
    rows = rows if rows.backend.has_float64 else rows.on_host()
    with (xp := rows.backend).activate():
        constants = upload_constants(xp, constants, np.float64)
        blocks = rows.blocks(np.float64, rows.height(1 << 18))
        parts = [xp.download(*step(xp, *block, *constants)) for block in blocks]
    return _joined(*parts)


def predictors(
    samples: Samples, b: Array, targets: np.ndarray, columns: np.ndarray
) -> list[np.ndarray]:
    """The linear predictors, targets and weights on the host, with a row for each of b's."""
    step, *constants = samples.constants(_whole, b, targets, columns)
    if isinstance(samples.rows, SparseRows):
        return _joined(*samples.rows.each(step, *constants, dtype=np.float64))
    collect = partial(_collect, step=step, constants=constants)
    return samples.rows.reduce(collect, _joined)


def _auc(z: np.ndarray, y: np.ndarray, w: np.ndarray) -> float:
    ranks = stats.rankdata(z, "dense").astype(np.intp)
    positive, negative = np.bincount(ranks, w * y), np.bincount(ranks, w * (1 - y))
    return positive @ (negative.cumsum() - negative / 2) / (positive.sum() * negative.sum())


@np.errstate(divide="ignore", invalid="ignore")
def scores(
    samples: Samples,
    b: Array,
    targets: np.ndarray,
    columns: np.ndarray,
    measure: str,
    centres: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each lane's deviance and `measure`, or NaN where these samples can't tell.

    `centres` are near the targets' means. Classes add up, and other targets of one model average.
    """
    family, classes = samples.response.family, samples.response.classes
    worst = _WORST if family.limits[1] < np.inf else np.inf
    sums = samples.sums(_sums, b, targets, measure, worst, centres[targets, None], columns=columns)
    weight, *sums = columns_to_host(samples.xp, *sums)
    loss, *rest = sums / weight
    found = 2 * loss if measure == "deviance" else rest[0] if len(rest) == 1 else None
    if measure == "correlation":
        found = _correlation(*rest)
    elif measure == "auc":
        z, y, w = predictors(samples, b, targets, columns)
        z = family.mean(HOST, z, classes) if family.coupled else z
        found = np.array([_auc(*each) for each in zip(z, y, w, strict=True)])

    def pooled(values: Any, add: bool) -> np.ndarray:
        values = values.reshape(classes, -1)
        counts = np.count_nonzero(~np.isnan(values), axis=0)
        return np.nansum(values, 0) / (np.sign(counts) if add and family.coupled else counts)

    return pooled(2 * loss, True), pooled(found, measure not in ("correlation", "auc"))


def deviances(design: Design, samples: Samples, b: Array) -> np.ndarray:
    """Each target's mean, for one row of `b` a target."""
    sums = samples.sums(_sums, b, np.arange(b.shape[0]), "deviance", np.inf, None)
    weight, loss = columns_to_host(samples.xp, *sums)
    if isinstance(design, SparseDesign):
        require_finite_sparse(design.x)
    if not np.isfinite(loss + weight).all():
        design.moments(diagonal=True, cross=False)  # which names a value that is to blame
    return 2 * loss / weight
