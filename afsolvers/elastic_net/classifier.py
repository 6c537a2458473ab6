"""The elastic net for classes and labels."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.model_selection import StratifiedKFold
from sklearn.utils.validation import check_is_fitted

from afsolvers_backends import Array, Backend

from ..runtime.threads import limit_threads
from ..samples.checks import all_or_nothing, check_choice, check_features
from ..samples.frames import naming_columns
from ..samples.inputs import as_matrix, is_dask, to_host
from . import labels
from .base import LinearModel, per_model
from .fitters import opened, parse_fit, walker_of
from .model.family import FAMILIES
from .model.inputs import Inputs
from .model.weights import weighted_targets
from .predictions import mapped, mean_of
from .search.folds import fold_count
from .search.model import SearchedModel

_DEFAULT_ALPHA = 0.01  # at most, and at most this share of alpha_max


def _both(xp: Backend, z: Array) -> Array:
    return FAMILIES["binomial"].mean(xp, xp.concatenate([-z, z], 1), 1)


def _decided(z: np.ndarray, classes: np.ndarray, dtype: np.dtype | None) -> np.ndarray:
    if dtype is not None:
        return (z > 0).astype(dtype)
    return classes[z.argmax(1) if z.ndim == 2 else (z > 0).astype(np.intp)]


class Classifier(ClassifierMixin, LinearModel):
    """A logistic model of two classes or of each label, or a multinomial one of several classes."""

    class_weight: Any
    _label_dtype: np.dtype | None
    """Of a matrix of labels; None for classes."""

    def _learn_classes(
        self, X: Any, y: Any, sample_weight: Any, offset: Any
    ) -> tuple[Inputs, str, np.ndarray | None]:
        """The inputs, their family, and y as a vector if it is one."""
        if labels.is_matrix(y):
            inputs, values = labels.of_labels(X, y, sample_weight, self.class_weight, offset), None
            self.classes_ = np.arange(inputs.y.shape[1])
            self._label_dtype = np.dtype(inputs.y.dtype if inputs.y.dtype.kind in "biu" else int)
        else:
            values = labels.as_labels(y, sample_weight)
            self.classes_, codes = np.unique(values, return_inverse=True)
            self._label_dtype = None
            inputs = labels.of_classes(
                X, codes, self.classes_, sample_weight, self.class_weight, offset
            )
            counted = codes if inputs.w is None else codes[inputs.w[:, 0] > 0]
            if not np.ptp(counted):
                only = self.classes_.tolist()[counted[0]]
                raise ValueError(
                    f"A classifier needs 2 classes, but y has 1 class with weight: {only!r}."
                )
        check_features(self, X, inputs.x, reset=True)
        several = values is not None and len(self.classes_) > 2
        return inputs, "multinomial" if several else "binomial", values

    def _inputs(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Inputs:
        if self._label_dtype is not None:
            return labels.of_labels(X, y, sample_weight, self.class_weight, offset)
        codes = labels.codes_of(labels.as_labels(y, sample_weight), self.classes_)
        return labels.of_classes(X, codes, self.classes_, sample_weight, self.class_weight, offset)

    def _store(self, *arguments: Any) -> None:
        super()._store(*arguments)
        self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)

    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """The linear predictor: (n_samples,) for the second of two classes, and otherwise with a
        column for each class or label. A device array, tensor or Dask array gives its own kind."""
        check_is_fitted(self)
        return self._predictor(X, offset, flat=len(self.coef_) == 1)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """The probability of each of `classes_`, or of a 1 for each label."""
        z = self.decision_function(X, offset=offset)
        if len(self.coef_) == 1:
            return mapped(z, _both, 2)
        return mean_of(z, FAMILIES[self._objective["family"]], len(self.coef_))

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Any:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return mapped(self.predict_proba(X, offset=offset), lambda xp, p: xp.log(p))

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """The likeliest class, or a 0/1 matrix of labels. In NumPy, or lazily for Dask."""
        z = self.decision_function(X, offset=offset)
        decide = partial(_decided, classes=self.classes_, dtype=self._label_dtype)
        if not is_dask(z):
            return decide(to_host(z))
        meta = decide(np.zeros((1, *z.shape[1:])))[:0]
        return z.map_blocks(decide, drop_axis=[1] * (z.ndim - meta.ndim), meta=meta)

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        multioutput: str = "all",
    ) -> Any:
        """Accuracy. With several labels, a sample counts if "all" that have weight are right, as in
        scikit-learn. "raw_values" gives each label's accuracy, and "uniform_average" their mean."""
        check_choice("multioutput", multioutput, ("all", "uniform_average", "raw_values"))
        predicted = to_host(self.predict(X, offset=offset))
        several = self._label_dtype is not None
        y = to_host(as_matrix(y, "y")) if several else labels.as_labels(y, sample_weight)
        if y.shape != predicted.shape:
            raise ValueError(f"y has shape {y.shape}, but the predictions have {predicted.shape}.")
        hits = (y == predicted).reshape(len(y), -1)
        _, w, own = weighted_targets(hits, sample_weight)
        if multioutput == "all":
            hits = (hits if own is None else hits | (own == 0)).all(1)
            return float(np.average(hits, weights=None if w is None else w[:, 0]))
        w = own if own is not None else np.ones((1, 1)) if w is None else w
        scores = np.average(hits, 0, np.broadcast_to(w, hits.shape))
        return scores if multioutput == "raw_values" else float(scores.mean())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class ElasticNetClassifier(Classifier):
    """Logistic regression with L1 and L2 penalties: for two classes, several, or many labels.

    It minimizes half the mean deviance plus the penalty of `ElasticNet`. Several classes each have
    coefficients of their own, and the columns of a 0/1 matrix are independent labels.

    Parameters
    ----------
    alpha : float or array of shape (n_labels,), optional
        By default 0.01, or a hundredth of the least alpha that leaves no feature if that is less.
    class_weight : dict or "balanced", optional
        Multiplies `sample_weight`. "balanced" gives every class the same weight in all. For labels
        it weighs each one's 0 and 1, and may be a list with an entry for each.
    joint : bool
        Make the classes or labels share their features.

    The other parameters are those of `ElasticNet`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        For labels, their positions.
    coef_ : ndarray of shape (n_classes, n_features)
        Two classes have one row, for the second.
    intercept_ : ndarray of shape (n_classes,)
    alpha_, dual_gap_, converged_, n_iter_
        Numbers, or arrays with an entry for each independent label.
    device_ : str

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> model = ElasticNetClassifier(0.2, l1_ratio=1.0, standardize=True, joint=True).fit(X, y)
    >>> model.coef_.shape, int(model.coef_.any(axis=0).sum())
    ((3, 13), 6)
    """

    def __init__(
        self,
        alpha: Any = None,
        *,
        l1_ratio: float = 0.5,
        class_weight: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        reduction: str = "mean",
        penalty_factor: Any = None,
        feature_groups: Any = None,
        joint: bool = False,
        relax: Any = 0.0,
        positive: bool = False,
        bounds: Any = None,
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int = 10_000,
        warm_start: bool = False,
        device: str = "auto",
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.reduction = reduction
        self.penalty_factor = penalty_factor
        self.feature_groups = feature_groups
        self.joint = joint
        self.relax = relax
        self.positive = positive
        self.bounds = bounds
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.device = device
        self.verbose = verbose
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Fit to classes y (n_samples,), or to 0/1 labels (n_samples, n_labels).

        See `ElasticNet.fit` for the kinds of X, the weights and the offset.
        """
        with all_or_nothing(self), limit_threads(self.n_jobs), naming_columns(X=X, y=y):
            inputs, family, _ = self._learn_classes(X, y, sample_weight, offset)
            alpha = _DEFAULT_ALPHA if self.alpha is None else self.alpha
            options, alphas = parse_fit(vars(self), inputs, family, alpha)
            with opened(inputs, options, self.device) as design:
                walker = walker_of(design, inputs, options)
                if self.alpha is None:
                    alphas = alphas * np.minimum(walker.alpha_max(self.l1_ratio), walker.unit)
                self._walk(inputs, walker, alphas, self.warm_start)
            self.alpha_ = per_model(inputs, alphas)
        return self


class ElasticNetClassifierCV(Classifier, SearchedModel):
    """`ElasticNetClassifier` with its penalty cross-validated, for each independent label.

    Parameters
    ----------
    cv : int, splitter, array of shape (n_samples,) or iterable of (train, test)
        A number gives that many unshuffled folds, which share out every class evenly.
    scoring : {"deviance", "accuracy", "auc", "mae", "correlation"}
        The last two compare probabilities with 0 and 1. For several classes, AUC and correlation
        are the means of each against the rest.

    The other parameters and the attributes are those of `ElasticNetCV` and `ElasticNetClassifier`.
    `cv_predictions_` holds probabilities, as `predict_proba` gives them.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = ElasticNetClassifierCV(alphas=20, scoring="auc", standardize=True).fit(X, y)
    >>> model.score_path_.shape, bool(model.score_path_.mean(axis=1).max() > 0.99)
    ((20, 5), True)
    """

    def __init__(
        self,
        *,
        alphas: Any = 100,
        eps: float | None = None,
        l1_ratio: Any = 0.5,
        cv: Any = 5,
        rule: str = "min",
        scoring: str = "deviance",
        keep: bool = False,
        class_weight: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        reduction: str = "mean",
        penalty_factor: Any = None,
        feature_groups: Any = None,
        joint: bool = False,
        relax: Any = 0.0,
        positive: bool = False,
        bounds: Any = None,
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int = 10_000,
        device: str = "auto",
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.alphas = alphas
        self.eps = eps
        self.l1_ratio = l1_ratio
        self.cv = cv
        self.rule = rule
        self.scoring = scoring
        self.keep = keep
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.reduction = reduction
        self.penalty_factor = penalty_factor
        self.feature_groups = feature_groups
        self.joint = joint
        self.relax = relax
        self.positive = positive
        self.bounds = bounds
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.device = device
        self.verbose = verbose
        self.n_jobs = n_jobs

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, *, offset: Any = None
    ) -> Self:
        """Search and refit. `groups` (n_samples,) goes to the splitter."""
        with all_or_nothing(self), limit_threads(self.n_jobs), naming_columns(X=X, y=y):
            inputs, family, values = self._learn_classes(X, y, sample_weight, offset)
            cv, n, seen = self.cv, inputs.x.shape[0], inputs
            if values is not None:
                seen = replace(inputs, y=values[:, None], one_target=True)
                if (count := fold_count(cv, n, groups)) and count < n:
                    cv = StratifiedKFold(count)
            self._search_and_refit(
                inputs, family, cv, (X, y if values is None else values, seen, groups)
            )
            if self.keep and len(self.coef_) == 1:
                self.cv_predictions_ = np.c_[1 - self.cv_predictions_, self.cv_predictions_]
        return self
