"""Training and test rows, and their statistics from one pass."""

from dataclasses import dataclass
from itertools import compress, pairwise
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.model_selection import LeaveOneOut, check_cv

from ...samples.checks import check_count
from ...samples.inputs import is_dask, to_host
from ...samples.moments import Moments
from ..model.design import Design
from ..model.inputs import Inputs
from ..model.regression import statistics
from ..plan import Plan

Index = slice | np.ndarray

_MOST_CELLS = 32


@dataclass(frozen=True)
class Fold:
    """One split. A training set of None stands for all rows but the test's, which is a slice."""

    train: Index | None
    test: Index

    def test_edges(self) -> tuple[int, int]:
        assert isinstance(self.test, slice)
        return self.test.start, self.test.stop

    def train_size(self, n: int) -> int:
        return n - _size(self.test, n) if self.train is None else _size(self.train, n)

    def train_index(self, n: int) -> Index:
        if self.train is not None:
            return self.train
        return np.delete(np.arange(n), self.test)


def _size(index: Index, n: int) -> int:
    return len(range(n)[index] if isinstance(index, slice) else index)


class _Deferred:
    """A matrix that is read only if a splitter looks at its values."""

    def __init__(self, matrix: Any) -> None:
        self.matrix, self.shape = matrix, matrix.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        self.matrix = to_host(self.matrix)
        return np.asarray(self.matrix, dtype)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]


def _compact(index: Any, n: int) -> Index:
    """Row numbers in order, as a slice if they are consecutive, which spares copying the rows."""
    index = np.asarray(index)
    if index.ndim != 1 or (index.dtype == bool and len(index) != n):
        raise ValueError(f"cv gives rows of shape {index.shape}, but X has {n} samples.")
    index = np.flatnonzero(index) if index.dtype == bool else index
    if not index.size:
        raise ValueError("cv gives a fold with no training rows or no test rows.")
    if index.dtype.kind not in "iu" or index.min() < -n or index.max() >= n:
        raise ValueError(f"cv must give integer row numbers below the {n} samples.")
    index = np.sort(index.astype(np.intp, copy=False) % n)
    return slice(int(index[0]), int(index[-1]) + 1) if (np.diff(index) == 1).all() else index


def fold_count(cv: Any, n: int, groups: Any) -> int | None:
    """The number of unshuffled folds, if that is what `cv` means."""
    if type(cv) is LeaveOneOut and n > 1:
        return n
    if cv is not None and not isinstance(cv, Integral | float):
        return None
    count: Any = 5 if cv is None else cv
    check_count("cv, as a number of folds,", count, 2)
    if groups is not None:
        raise ValueError("groups needs a splitter that uses them, such as cv=GroupKFold(5).")
    if count > n:
        raise ValueError(f"cv={count} asks for more folds than samples: n_samples={n}.")
    return int(count)


def _by_label(labels: np.ndarray, n: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """A fold for each label. As in scikit-learn, rows labelled -1 are never tested."""
    if len(labels) != n or (labels != labels).any():
        raise ValueError(f"cv must give a fold, and not NaN, to each of the {n} samples.")
    return [(labels != each, labels == each) for each in np.unique(labels) if each != -1]


def _splits(cv: Any, X: Any, y: Any, inputs: Inputs, groups: Any) -> Any:
    listed = not hasattr(cv, "split") and hasattr(cv, "__len__")
    if listed and np.isscalar(next(iter(cv := to_host(cv)), None)):
        return _by_label(np.asarray(cv), inputs.x.shape[0])
    usable = isinstance(inputs.x, np.ndarray) or sparse.issparse(inputs.x)
    X = X if usable else inputs.x if is_dask(inputs.x) else _Deferred(inputs.x)
    if inputs.y.shape[1] == 1:
        y = y if isinstance(inputs.y, np.ndarray) and inputs.one_target else to_host(inputs.y)[:, 0]
    else:
        y = inputs.y if isinstance(inputs.y, np.ndarray) else _Deferred(inputs.y)
    return check_cv(cv).split(X, y, to_host(groups))


def make_folds(
    cv: Any, X: Any, y: Any, inputs: Inputs, groups: Any
) -> tuple[list[Fold], np.ndarray]:
    """The folds that have weight on both sides, and the weight of each one's test rows."""
    n, w = inputs.x.shape[0], inputs.w
    if count := fold_count(cv, n, groups):
        edges = [i * (n // count) + min(i, n % count) for i in range(count + 1)]
        folds = [Fold(None, slice(*pair)) for pair in pairwise(edges)]
    else:
        splits = _splits(cv, X, y, inputs, groups)
        folds = [Fold(_compact(train, n), _compact(test, n)) for train, test in splits]
    if not folds:
        raise ValueError("cv gives no folds. A generator can be used only once; pass a list.")
    if w is None:
        return folds, np.array([_size(fold.test, n) for fold in folds], float)
    folds = [fold for fold in folds if w[fold.test].any() and w[fold.train_index(n)].any()]
    if not folds:
        raise ValueError("sample_weight leaves no fold with weight on its training and test rows.")
    return folds, np.array([w[fold.test].sum() for fold in folds])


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
    def gather(cls, design: Design, folds: list[Fold], plan: Plan, cross: bool) -> "Cells | None":
        """One pass over the rows; None if the folds overlap in too many ways for that to pay."""
        found = _cells(folds, design.n) if plan.form == "gram" else None
        if found is None or len(found[0]) * design.p * (design.p + cross * design.k) > plan.kept:
            return None
        return cls([statistics(design.subset(index), plan, cross) for index in found[0]], found[1])

    def whole(self) -> Moments:
        return Moments.pooled(self.moments)

    def split(self, fold: int) -> tuple[Moments, Moments]:
        """The moments of a fold's training rows and of its test rows."""
        train, test = (compress(self.moments, self.roles[:, fold] == role) for role in (1, 2))
        return Moments.pooled(train), Moments.pooled(test)
