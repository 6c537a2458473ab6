"""Class labels as targets and weights."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from ..samples.frames import column_names
from ..samples.inputs import as_weights, ndim, to_host
from .model.inputs import Inputs


def is_matrix(y: Any) -> bool:
    """Whether y holds several independent labels."""
    if y is None:
        raise ValueError("The classifier requires y to be passed, but the target y is None.")
    return ndim(y) == 2 and np.shape(y if hasattr(y, "shape") else to_host(y))[1] > 1


def as_labels(y: Any, sample_weight: Any) -> np.ndarray:
    """A vector on the host, in which a row without weight may have had no label."""
    y = to_host(y)
    if np.ma.is_masked(y):
        raise ValueError("y has masked values. Give those rows a sample_weight of 0, or drop them.")
    labels = column_or_1d(y.toarray() if sparse.issparse(y) else y, warn=True)
    missing = (
        labels != labels if labels.dtype != object else np.array([_is_missing(v) for v in labels])
    )
    if missing.any():
        w = None if sample_weight is None else as_weights(sample_weight, len(labels))
        if w is None or w[missing].any() or missing.all():
            raise ValueError(f"Input y contains NaN or None, first in row {missing.argmax()}.")
        labels = np.where(missing, labels[missing.argmin()], labels)
    if labels.dtype == object and not isinstance(labels[0], str):
        labels = np.array(labels.tolist())
    check_classification_targets(labels)
    return labels


def _is_missing(value: Any) -> bool:
    return value is None or ((value != value) is not False and (value != value) is not np.False_)


def codes_of(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    codes = classes.searchsorted(labels).clip(0, len(classes) - 1)
    if (unknown := classes[codes] != labels).any():
        raise ValueError(f"y has the label {labels[unknown.argmax()]!r}, which the model has not.")
    return codes


def _of_classes(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """`totals` has the weight of each class along its last axis."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        return 1 / np.where(totals > 0, totals, np.inf)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, got {class_weight!r}.")
    unknown = [label for label in class_weight if label not in classes.tolist()]
    if unknown and len(class_weight) - len(unknown) < len(classes):
        raise ValueError(f"class_weight names {unknown[0]!r}, which is not a class of y.")
    weights = np.array([class_weight.get(label, 1.0) for label in classes.tolist()], float)
    if not ((weights >= 0) & (weights < np.inf)).all():
        raise ValueError(f"class_weight must be finite and at least 0, got {class_weight!r}.")
    return weights


def of_classes(
    X: Any,
    codes: np.ndarray,
    classes: np.ndarray,
    sample_weight: Any,
    class_weight: Any,
    offset: Any,
) -> Inputs:
    """With a column of y for each class, or for two classes one for the second."""
    y = codes.astype(np.uint8) if len(classes) == 2 else codes[:, None] == np.arange(len(classes))
    inputs = Inputs.parse(X, y, None, offset)
    w = as_weights(sample_weight, len(codes))
    if class_weight is not None:
        w = np.ones((len(codes), 1)) if w is None else w
        totals = np.bincount(codes, w[:, 0], len(classes))
        w = w * _of_classes(class_weight, classes, totals)[codes, None]
    if w is not None and not w.any():
        raise ValueError("sample_weight is all zero; at least one weight must be positive.")
    return replace(inputs, w=w)


def of_labels(X: Any, y: Any, sample_weight: Any, class_weight: Any, offset: Any) -> Inputs:
    """For a 0/1 matrix. `class_weight` is for each label's 0 and 1, or a list with one for each."""
    inputs = Inputs.parse(X, y, sample_weight, offset)
    values, names = to_host(inputs.y), column_names(y)
    if (other := ((values != 0) & (values != 1)).any(0)).any():
        j = int(other.argmax())
        raise ValueError(
            "A matrix y must hold 0 and 1, with a column for each label, but column "
            f"{names[j] if names else j!r} has other values. Give a missing one a weight of 0."
        )
    if class_weight is None:
        return inputs
    w = next(a for a in (inputs.own_weights, inputs.w, np.ones((1, 1))) if a is not None)
    totals = np.stack([(w * (values == value)).sum(0) for value in (0, 1)], 1)
    each = class_weight if isinstance(class_weight, list) else [class_weight] * len(totals)
    if len(each) != len(totals):
        raise ValueError(f"class_weight has {len(each)} entries for {len(totals)} labels.")
    zero, one = np.transpose(
        [_of_classes(a, np.arange(2), b) for a, b in zip(each, totals, strict=True)]
    )
    return replace(Inputs.parse(X, values, w * np.where(values, one, zero), offset), targets=names)
