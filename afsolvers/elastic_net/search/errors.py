"""The test errors of all folds, for any targets and grids."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from ...runtime.threads import thread_count, thread_map
from ...samples.matrices import as_column, as_row
from ..model.design import DenseDesign, Design
from ..model.options import Options
from ..model.regression import Regression
from ..plan import LARGEST_CROSS, Plan
from ..walk import batches
from .folds import Cells, Fold
from .split import Split

_WORTH_THREADS = 1 << 14  # entries of X, times targets
_TASKS_A_THREAD = 3  # so that they end at about the same time
_LEAST_TARGETS = 8  # in a task, unless threads would idle: fewer make its products slow
_LEAST_FOLDS = 3  # about what BLAS's threads speed a decomposition up by


class Errors(Protocol):
    """One way to cross-validate."""

    @property
    def whole(self) -> Regression:
        """That of all the rows."""

    @property
    def weights(self) -> np.ndarray:
        """Of each fold's test rows."""

    def has_spectrum(self, l1_ratio: float) -> bool:
        """Whether further alphas cost little, as for ridge."""

    def __call__(
        self, targets: np.ndarray, alphas: np.ndarray, l1_ratio: float, tol: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Mean deviances (targets, steps, folds), and the worst shortfall (targets, steps).

        A `tol` marks a probe, whose results only guide the choice of the grid.
        """


@dataclass
class FoldErrors:
    """Fits every fold. Their statistics and spectra are kept between calls if they fit."""

    whole: Regression
    folds: list[Fold]
    weights: np.ndarray
    cells: Cells | None
    splits: dict[int, Split] = field(default_factory=dict)

    @classmethod
    def gather(
        cls, design: Design, options: Options, plan: Plan, folds: list[Fold], weights: np.ndarray
    ) -> "FoldErrors":
        cross = design.p * design.k <= LARGEST_CROSS
        if cells := Cells.gather(design, folds, plan, cross):
            whole = Regression(
                design.backend, plan, options, cells.whole(), design.n, lambda: design
            )
        else:
            whole = Regression.gather(design, options, plan, cross)
        return cls(whole, folds, weights, cells)

    def has_spectrum(self, l1_ratio: float) -> bool:
        possible = self.whole.plan.form != "columns" or self.whole.plan.can_factor
        return l1_ratio == 0 and not self.whole.options.bounded and possible

    def _split(self, number: int) -> Split:
        whole, fold = self.whole, self.folds[number]
        design, options, plan = whole.design, whole.options, whole.plan

        def rows() -> Design:
            return design.subset(fold.train_index(design.n))

        if self.cells:
            moments, test_moments = self.cells.split(number)
            train = Regression(
                design.backend, plan, options, moments, fold.train_size(design.n), rows
            )
        else:
            cross = design.p * design.k <= LARGEST_CROSS
            train, test_moments = Regression.gather(rows(), options, plan, cross), None
        return Split(train, design.subset(fold.test), test_moments)

    def map(self, work: Callable[[Any], Any], tasks: Sequence[Any], least: int) -> Iterable[Any]:
        """A task a thread; or, with fewer than `least`, all threads on each in turn."""
        design = self.whole.design
        threaded = design.backend.on_host and design.entries * design.k > _WORTH_THREADS
        return (thread_map if threaded and len(tasks) >= least else map)(work, tasks)

    @cached_property
    def _rotated(self) -> "FoldErrors | None":
        """Ridge sees wide samples only through X X', so folds can share n columns that have it."""
        whole, job = self.whole, self.whole.plan.job
        if whole.plan.form != "samples" or job.p <= 2 * job.n or not whole.has_one_penalty:
            return None
        assert isinstance(whole.design, DenseDesign)
        xp, spectrum, weights = whole.xp, whole.spectrum, whole.design.weights()
        x = spectrum.left * as_row(xp, np.sqrt(spectrum.values * spectrum.shrinks))
        design = whole.design.with_columns(
            xp, x / as_column(xp, np.sqrt(np.where(weights, weights, 1)))
        )
        bound = np.full(job.n, np.inf)
        options = replace(
            whole.options, factors=np.ones(job.n), lower=-bound, upper=bound, resolution=0
        )
        plan = replace(
            whole.plan,
            job=job._replace(p=job.n, is_direct=True),
            batch=whole.plan.batch * job.p // job.n,
        )
        return FoldErrors.gather(design, options, plan, self.folds, self.weights)

    def __call__(
        self, targets: np.ndarray, alphas: np.ndarray, l1_ratio: float, tol: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        whole, count, least = self.whole, len(self.folds), float(alphas.min())
        ridge = self.has_spectrum(l1_ratio)
        if ridge and self._rotated and whole.spectrum.serves(least * whole.strength):
            return self._rotated(targets, alphas, l1_ratio)
        errors, missed = np.empty((count, *alphas.shape)), np.zeros((count, *alphas.shape))

        def prepare(number: int) -> Split:
            split = self.splits.get(number) or self._split(number)
            split.train.gram.table  # noqa: B018 (once, before the threads ask)
            if ridge:
                split.prepare_ridge(least)
            return split

        def score(splits: dict[int, Split], task: tuple[int, np.ndarray]) -> None:
            number, rows = task
            split, chosen = splits[number], (targets[rows], alphas[rows])
            if ridge:
                errors[number, rows] = split.along_ridge(*chosen, least)
            else:
                found = split.along_paths(*chosen, l1_ratio, tol)
                errors[number, rows], missed[number, rows] = found

        # A pass over a fold's rows can use every thread. Descent and decompositions can't.
        together, only_passes = self._together(ridge), not (ridge or self.cells)
        least_folds = 1 + thread_count() // 2 if only_passes else min(_LEAST_FOLDS, thread_count())
        for first in range(0, count, together):
            numbers = range(count)[first : first + together]
            splits = dict(zip(numbers, self.map(prepare, numbers, least_folds), strict=True))
            runs = self._runs(len(targets), alphas.shape[1], len(numbers), ridge)
            tasks = [(i, rows) for i in numbers for rows in runs]
            list(self.map(partial(score, splits), tasks, 2))
            self.splits = splits if together >= count else {}
        errors /= self.weights[:, None, None]
        return errors.transpose(1, 2, 0), missed.max(0)

    def _together(self, ridge: bool) -> int:
        """How many folds to hold at once."""
        plan, job = self.whole.plan, self.whole.plan.job
        held = {"gram": job.p * job.p, "samples": job.n * job.p, "columns": 0}[plan.form]
        held += job.entries * job.is_sparse + min(job.n, job.p) * job.p * ridge
        held = 4 * (held + min(job.p * job.k, LARGEST_CROSS)) + job.n
        return max(plan.kept // held, 1)

    def _runs(self, k: int, steps: int, folds: int, ridge: bool) -> list[np.ndarray]:
        """Runs of targets that are small enough to hold, and enough to keep every thread busy."""
        runs = batches(self.whole, np.arange(k), 1 if ridge and self.whole.xp.on_host else steps)
        threads = thread_count() if self.whole.device.on_host else 0
        count = min(-(-_TASKS_A_THREAD * threads // folds), k // _LEAST_TARGETS)
        count = count if ridge else max(count, min(-(-threads // folds), k))
        return runs if len(runs) >= count else np.array_split(np.arange(k), count)
