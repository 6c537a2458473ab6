"""`predict` and `transform`: an affine map of each row, returned in the input's own kind."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from afsolvers_backends import Array, Backend, get_backend, library_of

from ..runtime.devices import OnDevice, choose_backend, device_for_fitted
from .inputs import as_matrix, is_dask
from .local import LocalRows, upload_constants

_BLOCK = 1 << 18


def affine(
    data: Any,
    matrix: Any,
    weights: np.ndarray,
    *,
    centre: np.ndarray | None = None,
    offset: np.ndarray | None = None,
    dtype: DTypeLike,
    device: str,
) -> Any:
    """`(matrix - centre) @ weights + offset` as `dtype`, where `matrix` is `as_matrix(data)`.

    Vector `weights` give a vector. Dask arrays stay lazy; device arrays and tensors come back as
    such, on their own device. NaN or infinity in the input raises `ValueError`.
    """
    if is_dask(matrix):

        def chunk(block: Any) -> Any:
            if not len(block):
                return np.empty((0, *weights.shape[1:]), dtype)
            options: Any = {"centre": centre, "offset": offset, "dtype": dtype, "device": device}
            return affine(block, as_matrix(block, "X"), weights, **options)

        return matrix.rechunk({1: -1}).map_blocks(
            chunk,
            chunks=(matrix.chunks[0], *((size,) for size in weights.shape[1:])),
            drop_axis=[1] if weights.ndim == 1 else [],
            meta=np.empty((0,) * weights.ndim, dtype),
        )
    columns = weights.reshape(len(weights), -1)
    offset = np.zeros(columns.shape[1]) if offset is None else offset
    if centre is not None:
        # The blocks are centred in `dtype`; what that rounds off the centre joins the offset.
        rounded = centre.astype(dtype)
        offset, centre = offset + (rounded - centre) @ columns, rounded[None]
    constants = columns, centre, np.reshape(offset, (1, -1))
    if sparse.issparse(matrix):
        require_finite_sparse(matrix)
        shift = offset if centre is None else offset - centre @ columns
        result = (matrix @ columns + shift).astype(dtype, copy=False)
    elif isinstance(matrix, OnDevice):
        result = _on_device(matrix, constants, dtype)
    else:
        # A GPU first has to win back some 200 operations for each number that travels.
        flops = matrix.shape[0] * (2.0 * columns.size - 200 * sum(columns.shape))
        backend = choose_backend(device_for_fitted(device), matrix, flops)
        result = _from_host(backend, matrix, constants, dtype)
    if weights.ndim == 1 and library_of(result) != "arrayfire":
        result = result[:, 0]
    if library_of(data) == "torch":
        import torch

        return torch.from_dlpack(result).to(data.device)
    return result


def require_finite_sparse(matrix: Any) -> None:
    """Refuse a SciPy sparse matrix that holds NaN or infinity."""
    if not np.isfinite(matrix.data).all():
        kind = "NaN" if np.isnan(matrix.data).any() else "infinity"
        raise ValueError(f"Input X contains {kind}.")


def _map(xp: Backend, x: Array, weights: Array, centre: Array, offset: Array) -> Array:
    result = xp.matmul(x if centre is None else x - centre, weights)
    result += offset
    return result


def _from_host(xp: Backend, x: np.ndarray, constants: Any, dtype: DTypeLike) -> np.ndarray:
    if not xp.has_float64 and np.dtype(dtype) == np.float64:
        xp = get_backend("numpy")
    result = np.empty((len(x), constants[0].shape[1]), dtype)
    widths = (x.shape[1], result.shape[1])
    rows = LocalRows(xp, (x,), len(x), widths, range(len(x)))
    height = rows.height(max(_BLOCK, 256 * sum(widths) if result.shape[1] > 8 else 0))

    def fill(span: slice) -> bool:
        finite = True
        with xp.activate(), np.errstate(over="ignore", invalid="ignore"):
            on_device = upload_constants(xp, constants, dtype)
            for i, (block,) in enumerate(rows.subset(span).blocks(dtype, height)):
                (mapped,) = xp.download(_map(xp, block, *on_device))
                result[span][i * height : (i + 1) * height] = mapped
                # NaN or infinity anywhere in a row reaches every column of its product.
                finite &= bool(np.isfinite(mapped[:, 0]).all())
        return finite

    if not all(rows.share(fill, height)):
        rows.require_finite(["X"])
    return result


def _on_device(x: OnDevice, constants: Any, dtype: DTypeLike) -> Any:
    xp = x.backend
    dtype = dtype if xp.has_float64 else np.float32
    with xp.activate():
        result = _map(xp, xp.astype(x.array, dtype), *upload_constants(xp, constants, dtype))
        if not np.isfinite(xp.download(xp.sum(result * 0.0, 0))[0]).all():
            LocalRows.of(xp, x).require_finite(["X"])
        return xp.export(result)
