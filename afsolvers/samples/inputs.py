"""From what users hold to matrices that a pass can read, without copying large ones."""

from importlib import import_module
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from afsolvers_backends import (
    get_backend,
    home_of,
    library_of,
)

from ..runtime.devices import OnDevice


def is_dask(data: Any) -> bool:
    return library_of(data) == "dask" and hasattr(data, "chunks")


def ndim(data: Any) -> int:
    """The number of axes of anything that `as_matrix` accepts."""
    if library_of(data) == "arrayfire":
        with (home_of(data) or get_backend("numpy")).activate():
            return data.numdims()
    return data.ndim if hasattr(data, "ndim") else np.asarray(data).ndim


def float_dtype(matrix: Any) -> np.dtype:
    """The dtype of results: float32 stays float32, and all else becomes float64."""
    return np.dtype("float32" if matrix.dtype.char == "f" else "float64")


def as_matrix(data: Any, name: str, *, vector: bool = False, allow_sparse: bool = False) -> Any:
    """`data` as a 2-D NumPy, SciPy sparse or Dask array, or as `OnDevice`.

    With `vector`, one axis is accepted and becomes a column. Values are not read: the first pass
    finds NaN and infinity, and `Rows.require_finite` names them.
    """
    if _is_plain(data, vector):
        return np.asarray(data[:, None] if data.ndim == 1 else data)
    home = home_of(data)
    if library_of(data) == "torch":
        data = data.detach()
        data = data.float() if data.is_floating_point() and data.element_size() < 4 else data
        data = to_host(data) if home is None else import_module("cupy").from_dlpack(data)
    if home is not None:
        with home.activate():
            data = OnDevice(home, home.adopt(data))
    elif isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        raise ValueError(f"{name} has masked values. Drop or fill them first.")
    elif is_dask(data):
        data = data.compute_chunk_sizes() if np.isnan(data.shape).any() else data
    elif not _is_plain(data, vector):
        data = check_array(
            data,
            accept_sparse=("csc", "csr") if allow_sparse else False,
            dtype=(np.float64, np.float32),
            ensure_2d=not vector,
            ensure_all_finite=False,
            input_name=name,
        )
    if vector and len(data.shape) == 1:
        data = data[:, None]
    if len(data.shape) != 2 or 0 in data.shape or data.dtype.kind not in "fiub":
        raise ValueError(
            f"{name} must be a real, non-empty matrix, got shape {data.shape} of {data.dtype}."
        )
    return np.asarray(data) if isinstance(data, np.ndarray) else data


def _is_plain(data: Any, vector: bool) -> bool:
    return (
        type(data) in (np.ndarray, np.memmap)
        and data.dtype.kind in "fiub"
        and data.size > 0
        and (data.ndim == 2 or (vector and data.ndim == 1))
    )


def to_host(data: Any) -> Any:
    """Device arrays, tensors and Dask arrays as NumPy arrays; anything else as it is."""
    if library_of(data) == "torch":
        return data.detach().cpu().numpy()
    if isinstance(data, OnDevice):
        with data.backend.activate():
            return data.backend.download(data.array)[0]
    if home_of(data) is not None:
        host = to_host(as_matrix(data, "The array", vector=True))
        return host[:, 0] if ndim(data) == 1 else host
    return data.compute() if is_dask(data) else data


def as_weights(sample_weight: Any, n: int) -> np.ndarray | None:
    """Weights as a float64 column on the host, or None if there are none."""
    if sample_weight is None:
        return None
    weights = np.asarray(to_host(sample_weight), np.float64)
    weights = np.full(n, weights) if weights.ndim == 0 else weights
    if weights.shape != (n,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n} samples.")
    if not np.isfinite(weights).all():
        raise ValueError("sample_weight contains NaN or infinity.")
    if weights.min() < 0:
        raise ValueError("sample_weight contains negative weights.")
    if weights.max() > 1e150:
        raise ValueError("sample_weight is too large to be summed. Only its ratios matter.")
    return weights[:, None]
