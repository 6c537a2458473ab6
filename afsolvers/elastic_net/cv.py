"""Cross-validation, with alpha and l1_ratio chosen for each target."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..plots.elastic_net import plot_cv
from ..runtime.memory import require_memory
from ..runtime.progress import Tick, progress
from ..runtime.threads import thread_count, thread_map
from ..samples.checks import all_or_nothing, check_choice, check_features
from ..samples.moments import Moments
from .base import LinearModel, warn_if_unconverged
from .compiled import EPS
from .data import Data, Inputs, own_threads
from .design import Design
from .folds import Cells, Fold, make_folds
from .grid import alpha_max, geometric, null_model, parse_alphas
from .options import Options, check_l1_ratio
from .problem import Solution
from .routes import batches, gather, lanes_of, solve, wants_gram

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _squared_errors(
    test: Moments, coefs: np.ndarray, offsets: np.ndarray, targets: np.ndarray
) -> np.ndarray | None:
    """r'Wr on the test rows from their moments, or None if cancellation leaves too few digits."""
    bias = test.y_mean[targets] - offsets - coefs @ test.x_mean
    quadratic = np.einsum("ij,ij->i", coefs @ test.xx - 2 * test.xy.T[targets], coefs)
    squares = test.yy[targets] + quadratic + test.weight * bias**2
    size = np.sqrt(test.yy[targets]) + np.abs(coefs) @ np.sqrt(np.maximum(test.squares, 0))
    return squares if (squares >= 1e6 * EPS * size**2).all() else None


@dataclass(frozen=True)
class _Search:
    """Every fold's paths, of which only the test errors are kept."""

    design: Design
    options: Options
    folds: list[Fold]
    cells: Cells | None
    ratios: list[float]
    grids: np.ndarray
    """(targets, ratios, steps)."""
    tick: Tick

    def _training(self, fold: Fold, moments: Moments | None) -> Data:
        design, n = self.design, self.design.n
        if moments is None:
            part = design.subset(fold.train_index(n))
            return gather(part, self.options, self.grids.shape[2], min(self.ratios))
        return Data(
            design,
            self.options,
            moments,
            fold.train_size(n),
            make_factor=lambda: design.subset(fold.train_index(n)).factor(),
        )

    def errors(self, number: int) -> np.ndarray:
        """One fold's mean squared errors, gaps and objectives, each shaped like the grids."""
        fold, steps = self.folds[number], self.grids.shape[2]
        train, test = self.cells.split(number) if self.cells else (None, None)
        data, out = self._training(fold, train), np.empty((3, *self.grids.shape))
        held_out = None
        for targets in batches(data, steps):
            null, lanes = null_model(data, targets), targets.repeat(steps)
            for i, ratio in enumerate(self.ratios):
                found = solve(data, lanes_of(data, targets, self.grids[targets, i], ratio, null))
                coefs = found.coefs.reshape(len(lanes), -1)
                model = coefs, data.intercepts(coefs, lanes), lanes
                squares = None if test is None else _squared_errors(test, *model)
                if squares is None or test is None:
                    held_out = held_out or self.design.subset(fold.test)
                    squares, weight = held_out.squared_errors(*model)
                else:
                    weight = test.weight
                out[:, targets, i] = (
                    squares.reshape(-1, steps) / weight,
                    found.gaps,
                    found.objectives,
                )
                self.tick(len(targets))
        return out


def _choose(errors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From errors (targets, ratios, steps, folds): each target's ratio, best step and 1se step."""
    mean, each = errors.mean(3), np.arange(len(errors))
    ratio, best = np.divmod(mean.reshape(len(each), -1).argmin(1), errors.shape[2])
    folds = errors.shape[3]
    spread = errors[each, ratio, best].std(1) / np.sqrt(max(folds - 1, 1))
    limit = mean[each, ratio, best] + spread
    return ratio, best, (mean[each, ratio] <= limit[:, None]).argmax(1)


class ElasticNetCV(LinearModel):
    """The elastic net with alpha and l1_ratio chosen by cross-validation, for each target.

    Parameters
    ----------
    alphas : int, or array of shape (n_alphas,) or (n_targets, n_alphas)
        The grid, as in `elastic_net_path`. An automatic one is made from all the rows.
    eps : float
        An automatic grid's last alpha over its first.
    l1_ratio : float or list of floats
        The values to choose from.
    cv : int, splitter or iterable of (train, test)
        A number gives that many unshuffled folds. A fold whose training or test weights are all
        zero is left out.
    rule : {"min", "1se"}
        The alpha with the least mean error, or the largest within a standard error of that.

    The other parameters are those of `ElasticNet`.

    Attributes
    ----------
    alpha_, l1_ratio_ : ndarray of shape (n_targets,)
        The choices, with which the model is refitted on all rows. No attribute has an axis of
        targets if y had none, nor one of ratios if `l1_ratio` is a number.
    alpha_min_, alpha_1se_ : ndarray of shape (n_targets,)
        What each rule chooses, at `l1_ratio_`.
    alphas_ : ndarray of shape (n_targets, n_ratios, n_alphas)
    mse_path_ : ndarray of shape (n_targets, n_ratios, n_alphas, n_folds)
        Weighted mean squared errors on the test rows.
    coef_, intercept_, dual_gap_, converged_, n_iter_, device_
        As in `ElasticNet`.

    Examples
    --------
    >>> from sklearn.datasets import load_linnerud
    >>> model = ElasticNetCV(cv=4, rule="1se").fit(*load_linnerud(return_X_y=True))
    >>> model.alpha_.shape, model.mse_path_.shape
    ((3,), (3, 100, 4))
    """

    def __init__(
        self,
        *,
        alphas: Any = 100,
        eps: float = 1e-3,
        l1_ratio: Any = 0.5,
        cv: Any = 5,
        rule: str = "min",
        fit_intercept: bool = True,
        standardize: bool = False,
        reduction: str = "mean",
        penalty_factor: Any = None,
        positive: bool = False,
        bounds: Any = None,
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int = 10_000,
        selection: str = "cyclic",
        random_state: Any = None,
        device: str = "auto",
        verbose: bool = False,
    ) -> None:
        self.alphas = alphas
        self.eps = eps
        self.l1_ratio = l1_ratio
        self.cv = cv
        self.rule = rule
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.reduction = reduction
        self.penalty_factor = penalty_factor
        self.positive = positive
        self.bounds = bounds
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.selection = selection
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search and refit. `groups` (n_samples,) goes to the splitter; see `ElasticNet.fit`."""
        with all_or_nothing(self):
            inputs = Inputs.parse(X, y, sample_weight)
            check_features(self, X, inputs.x, reset=True)
            check_choice("rule", self.rule, ("min", "1se"))
            ratios = [check_l1_ratio(ratio) for ratio in np.ravel(self.l1_ratio).tolist() or [[]]]
            options = Options.parse(vars(self), inputs.x.shape[1])
            folds = _weighty(make_folds(self.cv, inputs, groups), inputs.w)
            grid, steps = parse_alphas(self.alphas, self.eps, inputs.y.shape[1])
            with own_threads(design := inputs.design(self.device, steps * len(folds))):
                data, grids, errors = self._search(design, options, folds, ratios, grid, steps)
                self._refit(inputs, data, np.array(ratios), grids, errors)
        return self

    def _search(
        self,
        design: Design,
        options: Options,
        folds: list[Fold],
        ratios: list[float],
        grid: np.ndarray | None,
        steps: int,
    ) -> tuple[Data, np.ndarray, np.ndarray]:
        k = design.k
        fits = k * len(ratios) * len(folds)
        require_memory(32.0 * fits * steps, "The table of errors", "Fit fewer targets at a time.")
        pooled = wants_gram(design, options, steps, min(ratios))
        cells = Cells.gather(design, folds) if pooled else None
        if cells:
            data = Data(design, options, cells.whole(), design.n)
        else:
            data = gather(design, options, 1, min(ratios))
        grids = np.empty((k, len(ratios), steps))
        if grid is not None:
            grids[:] = grid[:, None]
        for targets in batches(data, 1) if grid is None else []:
            null = null_model(data, targets)
            for i, ratio in enumerate(ratios):
                top = alpha_max(data, targets, null, ratio)
                grids[targets, i] = geometric(top, self.eps * top, steps)
        with progress(self.verbose, "ElasticNetCV", fits, "path") as tick:
            search = _Search(design, options, folds, cells, ratios, grids, tick)
            # Threads take a fold each, unless there are too few folds and enough targets.
            together = design.backend.on_host and (
                k < 4 * thread_count() or len(folds) >= 2 * thread_count()
            )
            together = together and design.entries * k > 1 << 14
            results = (thread_map if together else map)(search.errors, range(len(folds)))
            errors, gaps, objectives = np.stack(list(results), -1)
        warn_if_unconverged(gaps, objectives, self.tol)
        return data, grids, errors.copy()

    def _refit(
        self, inputs: Inputs, data: Data, ratios: np.ndarray, grids: np.ndarray, errors: np.ndarray
    ) -> None:
        each, (ratio, best, simplest) = inputs.per_target, _choose(errors)
        least, within = (grids[np.arange(len(grids)), ratio, step] for step in (best, simplest))
        alphas, l1_ratios = least if self.rule == "min" else within, ratios[ratio]
        parts = [
            solve(data, lanes_of(data, t, alphas[t, None], l1_ratios[t, None], null_model(data, t)))
            for t in batches(data, 1)
        ]
        self._store(inputs, data, Solution.join(parts), alphas, l1_ratios)
        self.alpha_, self.l1_ratio_ = each(alphas), each(l1_ratios)
        self.alpha_min_, self.alpha_1se_ = each(least), each(within)
        listed = slice(None) if np.ndim(self.l1_ratio) else 0
        self.alphas_, self.mse_path_ = each(grids[:, listed]), each(errors[:, listed])

    def plot(self, ax: "Axes | None" = None, *, target: int = 0) -> "Axes":
        """Draw one target's error against alpha; see `afsolvers.plots.plot_cv`."""
        return plot_cv(self, ax, target=target)


def _weighty(folds: list[Fold], w: np.ndarray | None) -> list[Fold]:
    """The folds that have weight on both sides."""
    if w is None:
        return folds
    kept = [fold for fold in folds if w[fold.test].any() and w[fold.train_index(len(w))].any()]
    if not kept:
        raise ValueError("sample_weight leaves no fold with weight on its training and test rows.")
    return kept
