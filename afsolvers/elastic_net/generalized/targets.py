"""What the first passes tell of each target."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from afsolvers_backends import Array

from ...samples.frames import ColumnError
from ...samples.matrices import EPS
from ..model.family import CERTAIN, GAUSSIAN
from .samples import Block, Samples

SEPARATED = 1e-14
"""A loss of classes below this is as good as none."""
_CONSTANT = 1e-12  # the share of a column's squares that a target's own weights must leave it


def _means(block: Block) -> list[Array]:
    xp, y, (least, most) = block.xp, block.y, block.response.family.limits
    zero, outside = 0.0 * block.predictor, xp.maximum(xp.maximum(least - y, y - most), 0.0)
    terms = 1.0, y, 1.0 - y, xp.abs(y * (1.0 - y)), block.predictor, outside
    return [block.total(zero + term) for term in terms]


def _saturated(block: Block) -> list[Array]:
    return [block.total(0.0 * block.predictor + block.response.family.saturated(block.xp, block.y))]


def _scatter(block: Block) -> list[Array]:
    return [block.total(2.0 * block.terms()[0])]


def _columns(block: Block) -> list[Array]:
    x, ones = block.x, 0.0 * block.predictor + 1.0
    squares = x.power(2) if sparse.issparse(x) else x * x
    return [block.products(ones)[0], block.products(ones, squares)[0]]


def _summed(samples: Samples, work: Callable[[Block], list[Array]], most: int) -> list[np.ndarray]:
    """With a row for each target, of which a pass takes `most`. The predictor is the offset."""
    xp, k, parts = samples.xp, samples.response.k, []
    for run in np.array_split(np.arange(k), -(-k // most)):
        parts.append(xp.download(*samples.sums(work, xp.full((len(run), 1), 0.0, np.float64), run)))
    return [np.concatenate(each) for each in zip(*parts, strict=True)]


@dataclass(frozen=True)
class Targets:
    """Vectors have an entry for each target, or for each model where they say so."""

    samples: Samples
    """Complete with the targets' levels, shares and saturated losses."""
    weights: np.ndarray
    intercepts: np.ndarray
    """A first guess. A target that never leaves a limit gets a certain prediction."""
    sizes: np.ndarray
    """Of the terms that cancel in the loss."""

    @classmethod
    def gather(cls, samples: Samples, fit_intercept: bool, most: int) -> "Targets":
        family = samples.response.family
        weights, *totals = np.hstack(_summed(samples, _means, most)).T
        shares = 1 / np.where(weights > 0, weights, np.inf)
        mean, rest, fractions, offset, outside = shares * totals
        if outside.any():
            least, top = family.limits
            wanted = f"from {least:g} to {top:g}" if top < np.inf else "of at least 0"
            fault = f"The {family.name} loss needs values {wanted}; y has others in {{}}."
            raise ColumnError(fault, "y", int(np.flatnonzero(outside)[0]), "column")
        link = np.where((rest == 0) & (family.name == "binomial"), CERTAIN, family.link(mean))
        intercepts, samples = (
            (link - offset) * (weights > 0) * fit_intercept,
            replace(samples, shares=shares),
        )
        if family == GAUSSIAN:
            samples = replace(samples, levels=intercepts)
            sizes = shares * _summed(samples, _scatter, most)[0][:, 0] + EPS * mean**2
            return cls(samples, weights, 0 * intercepts, sizes)
        if family.limits[1] > 1 or fractions.any():  # for plain labels it is 0
            samples = replace(
                samples, saturated=shares * _summed(samples, _saturated, most)[0][:, 0]
            )
        return cls(
            samples, weights, intercepts, np.abs(samples.saturated) + mean * (family.limits[1] > 1)
        )

    @property
    def is_absent(self) -> np.ndarray:
        return self.intercepts < -CERTAIN / 2

    @property
    def is_certain(self) -> np.ndarray:
        """For each model, whether its loss is 0 without any feature."""
        response, certain = self.samples.response, np.abs(self.intercepts) > CERTAIN / 2
        uncertain = (~certain & (self.weights > 0)).reshape(response.classes, -1).sum(0)
        return uncertain <= response.family.coupled

    @property
    def floors(self) -> np.ndarray:
        """For each model, a gap that is small enough whatever the objective."""
        response = self.samples.response
        floors = 16 * EPS * self.sizes.reshape(response.classes, -1).sum(0)
        return floors + SEPARATED * (response.family.limits[1] == 1)

    @property
    def suits_float32(self) -> bool:
        sizes, levels = self.sizes[self.sizes > 0], self.samples.levels
        near = levels is None or (levels**2 <= 1e4 * self.sizes).all()
        return bool(near and ((sizes > 1e-16) & (sizes < 1e16)).all())

    def columns(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Under each target's own weights: the columns' mean squares about the centres, and their
        deviations, which are 0 for those that are constant."""
        centre, shares = self.samples.centre, self.samples.shares[:, None]
        means, squares = (shares * total for total in _summed(self.samples, _columns, most))
        variances, noise = squares - means**2, _CONSTANT * squares
        about = np.maximum(squares - 2 * centre * means + centre**2, noise)
        return about, np.sqrt(np.where(variances > noise, variances, 0))
