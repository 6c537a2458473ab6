"""Refuses values that NumPy would turn into numbers without a word, or with an obscure one."""

import datetime
from typing import Any

import numpy as np

_DATES = "holds dates. Convert them to numbers, such as days since some start."
_DURATIONS = "holds durations. Divide them by a unit, such as a day."
_TEXT = "holds text. Convert it to numbers, or encode it, as OneHotEncoder does."
_MASKED = "has masked values. Drop or fill them first."
_MISSING = "contains NaN or other missing values. Drop or fill them first."

_BY_KIND = {"M": _DATES, "m": _DURATIONS, "S": _TEXT, "U": _TEXT, "T": _TEXT}
_BY_TYPE: dict[Any, str] = {
    str | bytes: _TEXT,
    datetime.date | datetime.time | np.datetime64: _DATES,
    datetime.timedelta | np.timedelta64: _DURATIONS,
    type(np.ma.masked): _MASKED,
}
_BY_NAME = {"Period": _DATES, "NAType": _MISSING}  # pandas's, which needn't be installed


def require_numeric_dtype(dtype: np.dtype, what: str) -> None:
    """Refuse a dtype of dates, durations or text. `what` starts the message."""
    if dtype.kind in _BY_KIND:
        raise ValueError(f"{what} {_BY_KIND[dtype.kind]}")


def _is_masked(data: Any) -> bool:
    if not isinstance(data, list | tuple):
        return isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data)
    nested = any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, data)))
    return nested and any(map(np.ma.is_masked, data))


def as_numbers(data: Any, what: str) -> np.ndarray:
    """`data` as a plain array, unless it holds dates, durations, text or masked values."""
    if _is_masked(data):
        raise ValueError(f"{what} {_MASKED}")
    values = np.asarray(data)
    require_numeric_dtype(values.dtype, what)
    if values.dtype != object:
        return values
    kinds = set(map(type, values.flat))
    faults = [fault for base, fault in _BY_TYPE.items() for k in kinds if issubclass(k, base)]
    faults += [_BY_NAME[kind.__name__] for kind in kinds if kind.__name__ in _BY_NAME]
    if faults:
        raise ValueError(f"{what} {faults[0]}")
    return values.astype(np.float64)


def as_reals(data: Any, what: str) -> np.ndarray:
    """As `as_numbers`, but whatever isn't real raises a `ValueError` that starts with `what`."""
    try:
        values = as_numbers(data, what)
    except (TypeError, ValueError) as error:
        if str(error).startswith(what):
            raise
        raise ValueError(f"{what} must hold real numbers: {error}") from None
    if values.dtype.kind not in "fiub":
        raise ValueError(f"{what} must hold real numbers, got {values.dtype}.")
    return values
