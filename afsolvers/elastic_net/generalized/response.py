"""The targets, with their own weights and offsets, which travel as further columns of Y."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from afsolvers_backends import Array, Backend

from ...samples.inputs import is_dask, to_host
from ..model.family import Family
from ..model.inputs import Inputs


def packed(inputs: Inputs) -> Any:
    """Y, followed by the targets' own weights and the offsets, if there are any."""
    extras = [a for a in (inputs.own_weights, inputs.offset) if a is not None]
    if not extras:
        return inputs.y
    if is_dask(inputs.y):
        import dask.array as da

        return da.concatenate([inputs.y, *(da.asarray(a) for a in extras)], 1)
    return np.concatenate([to_host(inputs.y), *extras], 1)


@dataclass(frozen=True)
class Response:
    """How to read the columns that `packed` gives."""

    family: Family
    k: int
    classes: int
    """The targets of one model: all of them if the loss or the penalty ties them, else 1."""
    has_weights: bool
    offsets: int

    @classmethod
    def of(cls, inputs: Inputs, family: Family, joint: bool) -> "Response":
        k, offsets = inputs.y.shape[1], 0 if inputs.offset is None else inputs.offset.shape[1]
        classes = k if joint or family.coupled else 1
        return cls(family, k, classes, inputs.own_weights is not None, offsets)

    @property
    def models(self) -> int:
        return self.k // self.classes

    def targets(self, models: np.ndarray) -> np.ndarray:
        """The target of each row, for lanes of these models."""
        return models if self.classes == 1 else np.arange(self.k).repeat(len(models))

    def read(self, xp: Backend, y: Array, w: Array, targets: np.ndarray) -> tuple[Array, ...]:
        """A block's targets, weights and offsets, each with a row for each of `targets` or one row
        for all, or None."""

        def rows(index: np.ndarray) -> Array:
            if xp.on_host:  # this way round, the rows come out contiguous
                return xp.take(xp.transpose(y), index, 0)
            return xp.transpose(xp.take(y, index, 1))

        index = targets[:1] if self.k == 1 else targets
        weights = rows(index + self.k) if self.has_weights else w if w is None else xp.transpose(w)
        first = self.k * (1 + self.has_weights)
        offsets = self.offsets and rows(first + (index if self.offsets > 1 else 0 * index[:1]))
        return rows(index), weights, offsets if self.offsets else None
