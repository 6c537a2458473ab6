"""Checks of an estimator's parameters and state."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from .frames import header

_REALS, _INTEGERS, _PLAIN = float | int | Real, int | Integral, str | bool | np.bool_ | None


def check_features(estimator: Any, data: Any, matrix: Any, *, reset: bool) -> None:
    """Record or verify `n_features_in_` and `feature_names_in_`, as scikit-learn does."""
    named = header(data)
    if named is None and not hasattr(estimator, "feature_names_in_"):
        if reset:
            estimator.n_features_in_ = matrix.shape[1]
        if estimator.n_features_in_ == matrix.shape[1]:
            return
    named = np.empty((1, matrix.shape[1])) if named is None else named
    validate_data(estimator, named, reset=reset, skip_check_array=True)


@contextmanager
def all_or_nothing(estimator: Any) -> Iterator[None]:
    """Restore the estimator's attributes if the body fails or is interrupted."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise


def check_number(name: str, value: Any, holds: Callable[[Any], bool], wanted: str) -> None:
    """Require a real number for which `holds` is true; `wanted` says that in words."""
    if not isinstance(value, _REALS) or not holds(value):
        raise ValueError(f"{name} must be {wanted}, got {value!r}.")


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Require an integer of at least `least`."""
    if not isinstance(value, _INTEGERS) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}.")


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    """Require one of `choices`."""
    if not isinstance(value, _PLAIN) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
