"""Tables with named columns: those of pandas, polars, Arrow and Dask."""

from typing import Any

import numpy as np

from afsolvers_backends import library_of

from .values import as_reals


def is_dask_frame(data: Any) -> bool:
    """Whether `data` is a Dask DataFrame or Series."""
    return hasattr(type(data), "to_dask_array")


def column_names(data: Any) -> list[Any] | None:
    """The labels of a table's columns, which need not be strings; None for anything else."""
    # An Arrow table's `columns` are the values.
    names = getattr(data, "column_names" if library_of(data) == "pyarrow" else "columns", None)
    return None if names is None or getattr(data, "ndim", 2) != 2 else list(names)


def _label(noun: str, position: int, names: list[Any] | None) -> str:
    if names is None or str(names[position]) == str(position):
        return f"{noun} {position}"
    return f"{noun} {position} ({names[position]!r})"


class ColumnError(ValueError):
    """A fault in one column of an input. `naming_columns` adds the column's name to the message.

    The message is `template` with `{}` replaced by the column, as in "channel 3".
    """

    def __init__(self, template: str, source: str, position: int, noun: str = "column") -> None:
        super().__init__(template, source, position, noun)
        self.template, self.source, self.position, self.noun = template, source, position, noun
        self.names: list[Any] | None = None

    def __str__(self) -> str:
        return self.template.format(_label(self.noun, self.position, self.names))


class naming_columns:
    """Within `naming_columns(X=X, y=y)`, a fault found in a table gives its column's name."""

    def __init__(self, **inputs: Any) -> None:
        self.inputs = inputs

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ColumnError):
            error.names = column_names(self.inputs.get(error.source)) or error.names


def frame_values(frame: Any, names: list[Any], name: str) -> Any:
    """A table's numbers as an array. A pandas frame of sparse or nullable numbers stays a frame."""
    if hasattr(frame, "iloc"):
        dtypes = set(frame.dtypes)
        if dtypes and all(dtype.kind in "fiub" for dtype in dtypes):
            plain = all(isinstance(dtype, np.dtype) for dtype in dtypes)
            return frame.to_numpy(np.result_type(*dtypes)) if plain else frame
        columns = (column for _, column in frame.items())
    elif library_of(frame) == "pyarrow":
        columns = frame.columns
    else:
        columns = (frame[label] for label in names)
    arrays = []
    for position, column in enumerate(columns):
        what = f"{name}'s {_label('column', position, names)}"
        arrays.append(as_reals(column, what))
        if arrays[-1].ndim != 1:
            raise ValueError(f"{what} holds lists. Give each of their entries a column.")
    return np.array(arrays).T if arrays else np.empty((len(frame), 0))


def header(data: Any) -> Any:
    """A table in memory with the columns and types of `data`, or None if that is no table."""
    if not is_dask_frame(data):
        return None if column_names(data) is None else data
    from dask.dataframe.dispatch import make_meta, meta_nonempty

    return meta_nonempty(make_meta(data))
