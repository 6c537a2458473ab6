"""Ridge on wide samples: every fold's errors from the one spectrum of all the rows.

With H = I less the hat matrix, rows T that are left out have the residuals inv(H_TT) (H y)_T.
That takes a small factorization for each strength, where a refit takes a whole decomposition.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...runtime.devices import rates
from ...samples.matrices import as_row
from ..model.design import DenseDesign
from ..model.regression import Regression
from ..plan import HELD_COORDINATES, affordable_strengths
from .curves import Nodes
from .errors import FoldErrors

_LEAST_SHARE = 0.1  # of the weight in training rows; with none, H_TT is singular


class _Block(NamedTuple):
    """A fold's test rows."""

    rows: slice | np.ndarray
    strength: float
    share: float
    """Of the weight."""
    affordable: int


@dataclass
class LeaveOutErrors:
    """The closed form where it holds and is the cheaper, and else the `refits`."""

    refits: FoldErrors

    @property
    def whole(self) -> Regression:
        return self.refits.whole

    @property
    def weights(self) -> np.ndarray:
        return self.refits.weights

    def has_spectrum(self, l1_ratio: float) -> bool:
        return self.refits.has_spectrum(l1_ratio)

    @cached_property
    def _blocks(self) -> list[_Block] | None:
        whole, blocks = self.whole, []
        if not (whole.plan.form == "samples" and whole.has_one_penalty):
            return None
        assert isinstance(whole.design, DenseDesign)
        n, total, speed = whole.n, whole.moments.weight, rates(whole.xp)
        for fold, weight in zip(self.refits.folds, self.weights, strict=True):
            rows, size = np.arange(n), fold.train_size(n)
            each = np.sort(np.r_[rows[fold.test], rows[fold.train_index(n)]])
            affordable = affordable_strengths(n, n - size, speed)
            if not (np.array_equal(each, rows) and total - weight >= _LEAST_SHARE * total):
                return None
            strength = whole.options.strength(total - weight, size)
            blocks.append(_Block(fold.test, strength, weight / total, affordable))
        return blocks if min(block.affordable for block in blocks) > 1 else None

    def __call__(
        self, targets: np.ndarray, alphas: np.ndarray, l1_ratio: float, tol: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        whole, blocks = self.whole, self._blocks if self.has_spectrum(l1_ratio) else None
        if not (blocks and whole.spectrum.serves(alphas.min() * min(b.strength for b in blocks))):
            return self.refits(targets, alphas, l1_ratio, tol)
        least, most = alphas.min() / whole.spectrum.top, alphas.max() / whole.spectrum.top
        values = whole.spectrum.rescaled().values[whole.spectrum.shrinks > 0]
        nodes = [
            Nodes.between(b.strength * least, b.strength * most, values, b.affordable + 1)
            for b in blocks
        ]
        if None in nodes:
            return self.refits(targets, alphas, l1_ratio, tol)
        count = -(-len(targets) * whole.n // HELD_COORDINATES)
        runs = np.array_split(np.arange(len(targets)), min(count, len(targets)))
        errors = np.concatenate([self._run(targets[r], alphas[r], blocks, nodes) for r in runs])
        if len(unsure := np.flatnonzero(np.isnan(errors).any((1, 2)))):
            errors[unsure] = self.refits(targets[unsure], alphas[unsure], l1_ratio)[0]
        return errors, np.zeros(alphas.shape)

    def _run(
        self, targets: np.ndarray, alphas: np.ndarray, blocks: list[_Block], nodes: list[Any]
    ) -> np.ndarray:
        """Mean errors (targets, steps, folds), with NaN where too few digits are left."""
        whole, spectrum, xp = self.whole, self.whole.spectrum.rescaled(), self.whole.xp
        yy = np.maximum(whole.centred.yy[targets], 1e-300)
        many = len(targets) > whole.n * min(block.share for block in blocks)
        unit = xp.transpose(whole.coordinates(spectrum, targets)) / as_row(xp, np.sqrt(yy))
        unit = xp.astype(unit, np.float32 if many else np.float64)

        def sums(task: tuple[_Block, float]) -> np.ndarray:
            block, strength = task
            roots = as_row(xp, np.sqrt(spectrum.shrinks / (spectrum.values / strength + 1)))
            half = xp.take(spectrum.left, block.rows, 0) * roots
            lower, rows = xp.cholesky(xp.matmul(half, half, tb=True)), half * roots
            if many:
                root = xp.solve_triangular(lower, xp.upload(np.eye(half.shape[0]), np.float64))
                rows = xp.matmul(xp.matmul(root, root, ta=True), rows)
                residuals = xp.matmul(xp.astype(rows, np.float32), unit)
            else:
                residuals = xp.solve_triangular(lower, xp.matmul(rows, unit))
                residuals = xp.solve_triangular(lower, residuals, transposed=True)
            return xp.download(xp.dots(residuals, residuals))[0][0] * yy

        folds = list(zip(blocks, nodes, strict=True))
        found = iter(
            self.refits.map(sums, [(b, s) for b, each in folds for s in each.strengths], 2)
        )
        errors = []
        for block, each in folds:
            known = np.stack([next(found) for _ in each.strengths], 1)
            strengths = alphas * (block.strength / whole.spectrum.top)
            errors.append(each.curves(xp, known, strengths, block.share * yy))
        return np.stack(errors, 2) / self.weights
