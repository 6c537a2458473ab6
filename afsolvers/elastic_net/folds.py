"""Training and test rows, and their statistics from one pass."""

from dataclasses import dataclass
from functools import reduce
from itertools import compress, pairwise
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from ..samples.checks import check_count
from ..samples.inputs import to_host
from ..samples.moments import Moments
from .data import Inputs
from .design import Design

Index = slice | np.ndarray

_MOST_CELLS = 32
_CELL_BYTES = 1 << 30


@dataclass(frozen=True)
class Fold:
    """One split. A training set of None stands for all rows but the test's, which is a slice."""

    train: Index | None
    test: Index

    def test_edges(self) -> tuple[int, int]:
        assert isinstance(self.test, slice)
        return self.test.start, self.test.stop

    def train_size(self, n: int) -> int:
        index = self.test if self.train is None else self.train
        size = len(range(n)[index] if isinstance(index, slice) else index)
        return n - size if self.train is None else size

    def train_index(self, n: int) -> Index:
        if self.train is not None:
            return self.train
        return np.delete(np.arange(n), self.test)


def _compact(index: Any, n: int) -> Index:
    """Row numbers as a slice if they are consecutive, which spares copying the rows."""
    index = np.asarray(index)
    index = np.flatnonzero(index) if index.dtype == bool else index
    if not index.size:
        raise ValueError("cv gives a fold with no training rows or no test rows.")
    if index.dtype.kind not in "iu" or index.min() < -n or index.max() >= n:
        raise ValueError(f"cv must give integer row numbers below the {n} samples.")
    index = index.astype(np.intp, copy=False) % n
    return slice(int(index[0]), int(index[-1]) + 1) if (np.diff(index) == 1).all() else index


def make_folds(cv: Any, inputs: Inputs, groups: Any) -> list[Fold]:
    """The folds of a number, a scikit-learn splitter or an iterable of (train, test)."""
    n = inputs.x.shape[0]
    if cv is None or isinstance(cv, Integral | float):
        count: Any = 5 if cv is None else cv
        check_count("cv, as a number of folds,", count, 2)
        if groups is not None:
            raise ValueError("groups needs a splitter that uses them, such as cv=GroupKFold(5).")
        if count > n:
            raise ValueError(f"cv={count} asks for more folds than samples: n_samples={n}.")
        edges = [i * (n // count) + min(i, n % count) for i in range(count + 1)]
        return [Fold(None, slice(*pair)) for pair in pairwise(edges)]
    y = to_host(inputs.y) if inputs.y.shape[1] == 1 or isinstance(inputs.y, np.ndarray) else None
    y = y[:, 0] if y is not None and y.shape[1] == 1 else y
    splits = check_cv(cv).split(np.broadcast_to(0.0, inputs.x.shape), y, to_host(groups))
    folds = [Fold(_compact(train, n), _compact(test, n)) for train, test in splits]
    if not folds:
        raise ValueError("cv gives no folds. A generator can be used only once; pass a list.")
    return folds


def _cells(folds: list[Fold], n: int) -> tuple[list[Index], np.ndarray] | None:
    """Groups of rows that every fold treats alike, and each group's role (0 unused, 1 training,
    2 test) in each fold. None if there are too many, or if a fold uses a row twice."""
    if len(folds) > _MOST_CELLS:
        return None
    if folds[0].train is None:  # folds without weight may be missing, and leave gaps
        edges = sorted({0, n, *(e for fold in folds for e in fold.test_edges())})
        cells: list[Index] = [slice(*pair) for pair in pairwise(edges)]
        tested = np.equal.outer(edges[:-1], [fold.test_edges()[0] for fold in folds])
        return cells, 1 + tested
    labels, roles = np.zeros(n, np.uint8), np.zeros((1, 0), int)
    for fold in folds:
        role = np.zeros(n, np.uint8)
        role[fold.train], role[fold.test] = 1, 2
        if np.count_nonzero(role) != role[fold.train].size + role[fold.test].size:
            return None
        labels = 3 * labels + role
        present = np.flatnonzero(np.bincount(labels))
        if len(present) > _MOST_CELLS:
            return None
        roles = np.column_stack([roles[present // 3], present % 3])
        labels = present.searchsorted(np.arange(3 * _MOST_CELLS)).astype(np.uint8)[labels]
    return [_compact(labels == cell, n) for cell in range(len(roles))], roles


@dataclass(frozen=True)
class Cells:
    """The moments of each group of rows that the folds treat alike."""

    moments: list[Moments]
    roles: np.ndarray

    @classmethod
    def gather(cls, design: Design, folds: list[Fold]) -> "Cells | None":
        """One pass over the rows; None if the folds overlap in too many ways for that to pay."""
        found = _cells(folds, design.n)
        if found is None or 8 * len(found[0]) * design.p * (design.p + design.k) > _CELL_BYTES:
            return None
        return cls([design.subset(index).moments(diagonal=False) for index in found[0]], found[1])

    def whole(self) -> Moments:
        return reduce(Moments.__add__, self.moments)

    def split(self, fold: int) -> tuple[Moments, Moments]:
        """The moments of a fold's training rows and of its test rows."""
        train, test = (compress(self.moments, self.roles[:, fold] == role) for role in (1, 2))
        return reduce(Moments.__add__, train), reduce(Moments.__add__, test)
