"""From what users hold to matrices that a pass can read, without copying large ones."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array

from afsolvers_backends import Backend, home_of, library_of
from afsolvers_backends.torch import detached

from ..runtime.devices import OnDevice
from .frames import column_names, frame_values, header, is_dask_frame
from .stored import Stored, is_stored
from .values import as_numbers, as_reals, require_numeric_dtype


def is_dask(data: Any) -> bool:
    """Whether `data` is a Dask array."""
    return library_of(data) == "dask" and hasattr(type(data), "chunks")


def ndim(data: Any) -> int:
    """The number of axes of anything that `as_matrix` accepts."""
    if hasattr(data, "ndim"):
        return data.ndim
    if library_of(data) == "arrayfire" and (home := home_of(data)) is not None:
        with home.activate():
            return data.numdims()
    return len(data.shape) if hasattr(data, "shape") else np.asarray(data).ndim


def float_dtype(matrix: Any) -> np.dtype:
    """The dtype of results: float32 stays float32, and all else becomes float64."""
    return np.dtype("float32" if matrix.dtype.char == "f" else "float64")


def as_matrix(data: Any, name: str, *, vector: bool = False, allow_sparse: bool = False) -> Any:
    """`data` as a 2-D NumPy, SciPy sparse or Dask array, or as `Stored` or `OnDevice`.

    With `vector`, one axis is accepted and becomes a column, and a sparse matrix becomes dense.
    Numbers are not read: a pass finds NaN and infinity, and `Rows.require_finite` names them.
    """
    if _is_plain(data, vector):
        return np.asarray(data[:, None] if data.ndim == 1 else data)
    if (home := home_of(data)) is not None:
        return _adopted(home, data, name, vector)
    if is_dask_frame(data):
        data = _partitions_as_chunks(data, name, vector)
    if not (is_dask(data) or is_stored(data)):
        data = _in_memory(data, name, vector, allow_sparse)
    elif is_dask(data) and np.isnan(data.shape).any():
        data = data.compute_chunk_sizes()
    _require_real_matrix(data.shape, data.dtype, name, vector)
    if is_stored(data):
        stored = Stored(data)
        return stored if stored.shape[0] > stored.height else stored[:]
    return data[:, None] if data.ndim == 1 else data


def _is_plain(data: Any, vector: bool) -> bool:
    return (
        type(data) in (np.ndarray, np.memmap)
        and data.dtype.kind in "fiub"
        and data.size > 0
        and (data.ndim == 2 or (vector and data.ndim == 1))
    )


def _is_compressed(data: Any) -> bool:
    filled = len(data.shape) == 2 and all(data.shape)
    return filled and data.format in ("csc", "csr") and data.dtype in ("f4", "f8")


def _require_real_matrix(shape: tuple[int, ...], dtype: Any, name: str, vector: bool) -> None:
    require_numeric_dtype(dtype, name)
    if len(shape) == 1 and not vector:
        raise ValueError(
            f"{name} must be a matrix, got shape {shape}. Reshape your data with reshape(-1, 1) if "
            "it has one feature, or with reshape(1, -1) if it is one sample."
        )
    if len(shape) not in (1, 2) or 0 in shape or dtype.kind not in "fiub":
        raise ValueError(f"{name} must be a real, non-empty matrix, got shape {shape} of {dtype}.")


def _adopted(home: Backend, data: Any, name: str, vector: bool) -> OnDevice:
    with home.activate():
        matrix = OnDevice(home, home.adopt(data))
    # ArrayFire's arrays have no `ndim`: there a matrix of one column is a vector.
    shape = matrix.shape[:1] if getattr(data, "ndim", 2) == 1 else matrix.shape
    _require_real_matrix(shape, matrix.dtype, name, vector)
    return matrix


def _in_memory(data: Any, name: str, vector: bool, allow_sparse: bool) -> Any:
    if (names := column_names(data)) is not None:
        data = frame_values(data, names, name)
    elif not sparse.issparse(data):
        data = as_numbers(to_host(data), name)
    elif allow_sparse and _is_compressed(data):
        return data
    if _is_plain(data, vector):
        return data
    data = check_array(
        data,
        accept_sparse=("csr", "csc") if vector else ("csc", "csr") if allow_sparse else False,
        dtype=(np.float64, np.float32),
        ensure_2d=not vector,
        ensure_all_finite=False,
        input_name=name,
    )
    return data.toarray() if vector and sparse.issparse(data) else data


def _partitions_as_chunks(frame: Any, name: str, vector: bool) -> Any:
    import dask
    import dask.array as da

    like = as_matrix(header(frame), name, vector=vector)
    convert, width, dtype = dask.delayed(_partition_values), like.shape[1], float_dtype(like)
    heights = frame.map_partitions(len).compute()
    chunks = [
        da.from_delayed(convert(part, name, dtype), (height, width), dtype)
        for part, height in zip(frame.to_delayed(), heights, strict=True)
        if height
    ]
    return da.concatenate(chunks) if chunks else like[:0]


def _partition_values(part: Any, name: str, dtype: np.dtype) -> np.ndarray:
    return as_matrix(part, name, vector=True).astype(dtype, copy=False)


def to_host(data: Any) -> Any:
    """Device arrays, tensors and Dask collections in this process's memory; all else as it is."""
    if isinstance(data, OnDevice):
        with data.backend.activate():
            return data.backend.download(data.array)[0]
    if isinstance(data, Stored):
        return data.source[:].reshape(data.shape)
    if library_of(data) == "torch":
        return detached(data).numpy(force=True)
    if (home := home_of(data)) is not None:
        axes = ndim(data)
        with home.activate():
            (host,) = home.download(home.adopt(data))
        return host[:, 0] if axes == 1 else host
    return data.compute() if is_dask(data) or is_dask_frame(data) else data


def as_weights(sample_weight: Any, n: int) -> np.ndarray | None:
    """Weights as a float64 column on the host, or None if there are none."""
    if sample_weight is None:
        return None
    weights = to_host(sample_weight)
    if column_names(weights) is not None or sparse.issparse(weights):
        weights = as_matrix(weights, "sample_weight", vector=True)
    weights = as_reals(weights, "sample_weight").astype(np.float64, copy=False)
    weights = np.full(n, weights) if weights.ndim == 0 else weights
    if weights.shape not in ((n,), (n, 1)):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n} samples.")
    if not np.isfinite(weights).all():
        raise ValueError("sample_weight contains NaN or infinity.")
    if weights.min() < 0:
        raise ValueError("sample_weight contains negative weights.")
    if weights.max() > 1e150:
        raise ValueError("sample_weight is too large to be summed. Only its ratios matter.")
    return weights.reshape(n, 1)
