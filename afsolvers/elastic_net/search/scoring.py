"""Cross-validation for any loss, penalty and measure: fit each fold, and score its test rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from afsolvers_backends import Array, Backend

from ...samples.local import LocalRows
from ...samples.matrices import HOST, moved
from ..fitters import Fitter
from ..generalized.response import Response
from ..generalized.samples import Samples
from ..generalized.walk import Fitted, Walker
from ..model.design import DenseDesign, Design
from ..model.regression import Regression
from .folds import Fold
from .measures import predictors, scores


@dataclass
class FoldScores:
    """As `Errors` it gives the deviances of the fits before any relaxing, and keeps the rest."""

    whole: Regression
    response: Response
    fitter_of: Callable[[Design], Fitter]
    folds: list[Fold]
    weights: np.ndarray
    """Of each fold's test rows; for each model, if theirs differ."""
    measure: str
    relax: tuple[float, ...]
    tables: dict[float, np.ndarray] = field(default_factory=dict)
    """For each l1_ratio, deviances and scores (2, models, shares, steps, folds)."""

    def has_spectrum(self, l1_ratio: float) -> bool:
        return False

    def _fits(
        self,
        fold: Fold,
        models: np.ndarray,
        alphas: np.ndarray,
        l1_ratio: float | np.ndarray,
        refit: bool,
        tol: float | None,
    ) -> Iterator[tuple[Fitted, Samples, Fitter]]:
        """Each batch, with the test rows in its units."""
        design = self.whole.design
        fitter = self.fitter_of(_gathered(design.subset(fold.train_index(design.n))))
        test = Samples.of(design.subset(fold.test), self.response, fitter.whole.centres)
        for fitted in fitter.fits(models, alphas, l1_ratio, refit=refit, tol=tol):
            yield (
                fitted,
                replace(test, units=fitted.frame.units, levels=fitted.frame.levels),
                fitter,
            )

    def __call__(
        self, targets: np.ndarray, alphas: np.ndarray, l1_ratio: float, tol: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        shares = (0.0,) if tol else tuple(dict.fromkeys((0.0, *self.relax)))
        measure, k = "deviance" if tol else self.measure, self.response.k
        table = np.empty((2, len(targets), len(shares), alphas.shape[1], len(self.folds)))
        missed = np.zeros(alphas.shape)
        for number, fold in enumerate(self.folds):
            for fitted, test, fitter in self._fits(
                fold, targets, alphas, l1_ratio, any(shares), tol
            ):
                centres = fitter.whole.moments.y_mean[:k] - (
                    0 if test.levels is None else test.levels
                )
                for i, share in enumerate(shares):
                    b = _moved(fitted, test, np.array([share]))
                    found = scores(test, b, fitted.targets, fitted.columns, measure, centres)
                    table[:, fitted.rows, i, fitted.steps, number] = found
                np.maximum.at(missed, (fitted.rows, fitted.steps), fitted.missed)
            if isinstance(fitter, Walker) and self.response.classes == 1:
                table[:, fitter.problem.targets.weights[targets] == 0, :, :, number] = np.nan
        if not tol:
            own = table[:, :, [shares.index(share) for share in self.relax]]
            self.tables.setdefault(l1_ratio, own)[:, targets] = own
        return table[0, :, 0], missed

    def predictions(
        self, alphas: np.ndarray, l1_ratios: np.ndarray, relax: np.ndarray
    ) -> np.ndarray:
        """Each row's mean prediction (n, k) by the folds that test it, or NaN."""
        n, response = self.whole.n, self.response
        total, counts, models = np.zeros((response.k, n)), np.zeros(n), np.arange(len(alphas))
        for fold in self.folds:
            rows = np.arange(n)[fold.test]
            np.add.at(counts, rows, 1)
            for fitted, test, _ in self._fits(
                fold, models, alphas[:, None], l1_ratios[:, None], bool(relax.any()), None
            ):
                b = _moved(fitted, test, relax[fitted.rows])
                z = predictors(test, b, fitted.targets, fitted.columns)[0]
                z = z if test.levels is None else z + test.levels[fitted.targets, None]
                means = response.family.mean(HOST, z, response.classes)
                np.add.at(total, np.ix_(fitted.targets, rows), means)
        return (total / np.where(counts > 0, counts, np.nan)).T


def _as_they_are(xp: Backend, *blocks: Array) -> tuple[Array, ...]:
    return blocks


def _gathered(design: Design) -> Design:
    """Scattered rows in one place, if they fit, since they are read on every iteration."""
    rows = design.rows if isinstance(design, DenseDesign) else None
    if (
        isinstance(rows, LocalRows)
        and rows.backend.has_float64
        and isinstance(rows.index, np.ndarray)
    ):
        held = rows.prepare(_as_they_are, dtype="f8")
        return design if held.stages else DenseDesign(held)
    return design


def _moved(fitted: Fitted, test: Samples, relax: np.ndarray) -> Array:
    return moved(fitted.frame.xp, test.xp, fitted.relaxed(relax))
