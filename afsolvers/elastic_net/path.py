"""The regularization path."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..plots.elastic_net import plot_path
from ..runtime.memory import require_memory
from ..runtime.progress import progress
from ..runtime.threads import limit_threads
from ..samples.affine import affine
from ..samples.checks import check_choice
from ..samples.frames import column_names, naming_columns
from ..samples.inputs import as_matrix, float_dtype, is_dask, to_host
from . import labels
from .base import per_model
from .fitters import Fitter, check_one_relax, fitter_of, opened, response_of, solved
from .grid import geometric, parse_alphas
from .model.family import FAMILIES
from .model.inputs import Inputs
from .model.options import Options, check_alphas, check_l1_ratio
from .predictions import mean_of, with_offset

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SAME = 1e-9  # an alpha this near to the end of a grid is on it


@dataclass(frozen=True, repr=False)
class ElasticNetPath:
    """Fits along falling alphas. If y had two axes, each array has a leading axis of targets.

    Classes, and targets with `joint`, are one model: only `coefs` and `intercepts` have it.
    """

    alphas: np.ndarray
    """(n_alphas,)."""
    coefs: np.ndarray
    """(n_alphas, n_features), in the data's units."""
    intercepts: np.ndarray
    """(n_alphas,)."""
    dual_gaps: np.ndarray
    """(n_alphas,) bounds on how far each objective is above its optimum."""
    feature_names: list[str] | None
    """The columns of X, if it was a data frame."""
    device: str
    """The device that ran the fits."""
    deviance_ratio: np.ndarray | None = None
    """(n_alphas,) the share of the null model's deviance that each fit explains."""
    family: str = "gaussian"
    classes: np.ndarray | None = None
    """The labels, if y was a vector of them. Of two, the second is modelled."""
    starts_at_null: bool = False
    """Whether any larger alpha is known to give the first fit."""

    def __repr__(self) -> str:
        *targets, steps, p = self.coefs.shape
        what = (
            f"{targets[0]} {'classes' if self.family == 'multinomial' else 'targets'}, "
            if targets
            else ""
        )
        return (
            f"ElasticNetPath({self.family}, {what}{p} features, {steps} alphas from "
            f"{self.alphas.max():.3g} to {self.alphas.min():.3g})"
        )

    @property
    def n_nonzero(self) -> np.ndarray:
        """(n_alphas,) how many coefficients are not zero."""
        return np.count_nonzero(self.coefs, axis=-1)

    def _at(self, values: np.ndarray, alpha: Any) -> np.ndarray:
        """From values (k, n_alphas, m), those (k, m) at one alpha or at one for each target."""
        k, steps = values.shape[:2]
        grids, each = np.broadcast_to(self.alphas, (k, steps)), np.arange(k)
        if np.shape(alpha) not in ((), (k,)):
            raise ValueError(f"alpha must be a number or one per target ({k}), got {alpha!r}.")
        alpha = check_alphas("alpha", np.full(k, alpha, float))
        open_ = self.starts_at_null | ~self.coefs.reshape(k, steps, -1)[:, 0].any(1)
        outside = (alpha < (1 - _SAME) * grids[:, -1]) | (
            (alpha > (1 + _SAME) * grids[:, 0]) & ~open_
        )
        if outside.any():
            t = outside.argmax()
            raise ValueError(
                f"alpha={alpha[t]:.3g} is outside the path{f' of target {t}' * (k > 1)}, from "
                f"{grids[t, 0]:.3g} to {grids[t, -1]:.3g}. Extend its grid, or fit at that alpha."
            )
        below = np.minimum((grids > alpha[:, None]).sum(1), steps - 1)
        above = np.maximum(below - 1, 0)
        span = grids[each, above] - grids[each, below]
        share = np.clip((alpha - grids[each, below]) / np.where(span > 0, span, np.inf), 0, 1)[
            :, None
        ]
        return (share * values[each, above] + (1 - share) * values[each, below]).astype(
            values.dtype
        )

    def coef_at(self, alpha: Any) -> np.ndarray:
        """The coefficients at one alpha, or at one for each target: linear between two steps."""
        found = self._at(self.coefs.reshape(-1, *self.coefs.shape[-2:]), alpha)
        return found if self.coefs.ndim == 3 else found[0]

    def intercept_at(self, alpha: Any) -> Any:
        """The intercepts that go with `coef_at`."""
        found = self._at(np.atleast_2d(self.intercepts)[..., None], alpha)[:, 0]
        return found if self.coefs.ndim == 3 else found[0]

    def predict(
        self, X: Any, alpha: Any = None, *, offset: Any = None, linear: bool = False
    ) -> Any:
        """Means or probabilities (n_samples, n_targets, n_alphas), or `linear` predictors.

        Given an `alpha`, there is no last axis. A device array, tensor or Dask array gives its own
        kind, except that ArrayFire's give a NumPy array if there are three axes.
        """
        matrix, names, p = (
            as_matrix(X, "X", allow_sparse=True),
            column_names(X),
            self.coefs.shape[-1],
        )
        if matrix.shape[1] != p:
            raise ValueError(f"X has {matrix.shape[1]} features, but the path has {p}.")
        if names and self.feature_names and list(map(str, names)) != self.feature_names:
            raise ValueError("The columns of X must have the path's feature_names, in that order.")
        coefs, intercepts = (
            (self.coefs, self.intercepts)
            if alpha is None
            else (self.coef_at(alpha), self.intercept_at(alpha))
        )
        k, dtype = (
            len(np.atleast_2d(self.intercepts)),
            np.promote_types(float_dtype(matrix), coefs.dtype),
        )
        weights = coefs if coefs.ndim == 1 else coefs.reshape(-1, p).T
        found = affine(
            X, matrix, weights, offset=np.ravel(intercepts), dtype=dtype, device=self.device
        )
        found = with_offset(found, offset, k)
        found = found if linear else mean_of(found, FAMILIES[self.family], k)
        if coefs.ndim < 3:
            return found
        found = found if is_dask(found) or hasattr(found, "reshape") else to_host(found)
        return found.reshape(matrix.shape[0], *coefs.shape[:2])

    def plot(
        self, ax: "Axes | None" = None, *, target: int = 0, feature_names: Any = None
    ) -> "Axes":
        """Draw one target's coefficients against alpha; see `afsolvers.plots.plot_path`."""
        return plot_path(self, ax, target=target, feature_names=feature_names)


def require_path_memory(inputs: Inputs, options: Options, steps: int) -> None:
    p, k, size = (
        inputs.x.shape[1],
        inputs.y.shape[1],
        inputs.dtype.itemsize if options.is_plain else 8,
    )
    require_memory(
        float(size) * k * steps * p,
        f"A path of {k:,} x {steps:,} x {p:,} coefficients",
        "Use fewer targets or alphas at a time, or cross-validation without keep.",
    )


def path_of(
    inputs: Inputs,
    options: Options,
    fitter: Fitter,
    grid: np.ndarray,
    l1_ratio: float | np.ndarray,
    relax: np.ndarray,
    *,
    automatic: bool,
    classes: np.ndarray | None = None,
    verbose: bool = False,
) -> ElasticNetPath:
    """Solve along `grid`, which has a row for each model."""
    with progress(verbose, "Path", grid.size, "fit") as tick:
        results, explained = solved(fitter, grid, l1_ratio, relax, inputs.dtype, tick)
    results.warn()
    return ElasticNetPath(
        per_model(inputs, grid),
        inputs.per_target(results.coefs),
        inputs.per_target(results.intercepts.astype(results.dtype)),
        per_model(inputs, results.gaps),
        inputs.features and [str(name) for name in inputs.features],
        fitter.whole.device.name,
        per_model(inputs, explained()),
        options.family.name,
        classes,
        automatic and bool(np.all(l1_ratio)),
    )


def _parsed(
    X: Any, y: Any, sample_weight: Any, offset: Any, family: str
) -> tuple[Inputs, np.ndarray | None]:
    """The inputs; and the classes, if y is a vector of labels rather than of shares."""
    check_choice("family", family, tuple(FAMILIES))
    if family not in ("binomial", "multinomial") or labels.is_matrix(y):
        inputs = Inputs.parse(X, y, sample_weight, offset)
        if family == "multinomial" and not np.allclose(
            to_host(inputs.y).sum(1), 1, rtol=0, atol=1e-9
        ):
            raise ValueError(
                "A multinomial y must be a vector of labels, or have rows that sum to 1."
            )
        return inputs, None
    if family == "binomial":
        values = np.asarray(to_host(y))
        if values.dtype.kind in "fiub" and not ((values < 0) | (values > 1)).any():
            return Inputs.parse(X, y, sample_weight, offset), None
    classes, codes = np.unique(labels.as_labels(y, sample_weight), return_inverse=True)
    if len(classes) < 2 or (family == "binomial" and len(classes) > 2):
        raise ValueError(f"The {family} family can't fit y, which has {len(classes)} class(es).")
    y = codes if family == "binomial" else codes[:, None] == np.arange(len(classes))
    return Inputs.parse(X, y, sample_weight, offset), classes


def elastic_net_path(
    X: Any,
    y: Any,
    *,
    alphas: Any = 100,
    eps: float = 1e-3,
    l1_ratio: float = 0.5,
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    reduction: str = "mean",
    penalty_factor: Any = None,
    family: str = "gaussian",
    feature_groups: Any = None,
    joint: bool = False,
    relax: float = 0.0,
    positive: bool = False,
    bounds: Any = None,
    solver: str = "auto",
    tol: float = 1e-6,
    max_iter: int = 10_000,
    selection: str = "cyclic",
    random_state: Any = None,
    device: str = "auto",
    verbose: bool = False,
    n_jobs: int | None = None,
) -> ElasticNetPath:
    """Fit the elastic net at many alphas, each with its certificate.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
    y : array of shape (n_samples,) or (n_samples, n_targets)
    alphas : int, or array of shape (n_alphas,) or (n_targets, n_alphas)
        A number gives each target a geometric grid from its own alpha_max, the smallest alpha at
        which every penalized coefficient is zero. A given grid is sorted into falling order.
    eps : float
        An automatic grid's last alpha over its first.
    family : {"gaussian", "poisson", "binomial", "multinomial"}
        A binomial y has two labels, or shares from 0 to 1 for each target. A multinomial y has
        labels, or each class's share in a column of its own.

    The other parameters are those of `ElasticNet` and its `fit`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> path = elastic_net_path(*load_diabetes(return_X_y=True), alphas=4, l1_ratio=1.0)
    >>> (path.coefs != 0).sum(axis=1).tolist()
    [0, 5, 8, 10]
    """
    given = locals()
    (inputs, classes), l1_ratio = (
        _parsed(X, y, sample_weight, offset, family),
        check_l1_ratio(l1_ratio),
    )
    check_one_relax(relax)
    options = Options.parse(given, inputs, family)
    inputs, models = (
        inputs.less_offset() if options.is_plain else inputs,
        response_of(inputs, options).models,
    )
    grid, steps = parse_alphas(alphas, eps, models)
    require_path_memory(inputs, options, steps)
    with (
        limit_threads(n_jobs),
        naming_columns(X=X, y=y),
        opened(inputs, options, device, steps) as design,
    ):
        fitter = fitter_of(design, inputs, options, steps, l1_ratio == 0)
        if automatic := grid is None:
            top = fitter.alpha_max(l1_ratio)
            grid = geometric(top, eps * top, steps)
        shares = np.repeat(options.relax, models)
        return path_of(
            inputs,
            options,
            fitter,
            grid,
            l1_ratio,
            shares,
            automatic=automatic,
            classes=classes,
            verbose=verbose,
        )
