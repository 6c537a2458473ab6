"""`predict` and `transform`: an affine map of each row, returned in the input's own kind."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from afsolvers_backends import Array, Backend, get_backend, library_of

from ..runtime.devices import OnDevice, choose_backend, device_for_fitted
from .frames import header, naming_columns
from .inputs import as_matrix, is_dask
from .local import LocalRows, upload_constants
from .rows import not_finite

_BLOCK = 1 << 18


def affine(
    data: Any,
    matrix: Any,
    weights: np.ndarray,
    *,
    centre: np.ndarray | None = None,
    offset: np.ndarray | None = None,
    back: np.ndarray | None = None,
    dtype: DTypeLike,
    device: str,
) -> Any:
    """`(matrix - centre) @ weights + offset` as `dtype`, where `matrix` is `as_matrix(data)`.

    With `back`, the result is a dense `matrix` less the product of that map and `back`.

    Vector `weights` give a vector. Dask collections stay lazy, as arrays; device arrays and tensors
    come back as such, on their own device. NaN or infinity in the input raises `ValueError`.
    """
    options: Any = {"centre": centre, "offset": offset, "back": back, "device": device}
    tail = weights.shape[1:] if back is None else back.shape[1:]
    if is_dask(matrix):
        named = header(data)

        def chunk(block: Any) -> Any:
            if not len(block):
                return np.empty((0, *tail), dtype)
            return affine(named, as_matrix(block, "X"), weights, dtype=dtype, **options)

        return matrix.rechunk({1: -1}).map_blocks(
            chunk,
            chunks=(matrix.chunks[0], *((size,) for size in tail)),
            drop_axis=[] if tail else [1],
            meta=np.empty((0,) * weights.ndim, dtype),
        )
    columns = weights.reshape(len(weights), -1)
    offset = np.zeros(columns.shape[1]) if offset is None else offset
    if centre is not None:
        # The blocks are centred in `dtype`; what that rounds off the centre joins the offset.
        rounded = centre.astype(dtype)
        offset, centre = offset + (rounded - centre) @ columns, rounded[None]
    constants = columns, centre, np.reshape(offset, (1, -1)), back
    with naming_columns(X=data):
        if sparse.issparse(matrix):
            require_finite_sparse(matrix)
            shift = offset if centre is None else offset - centre @ columns
            result = (matrix @ columns + shift).astype(dtype, copy=False)
        elif isinstance(matrix, OnDevice):
            result = _on_device(matrix, constants, (*tail, 1)[0], dtype)
        else:
            result = _from_host(device, matrix, constants, (*tail, 1)[0], np.dtype(dtype))
    if not tail and getattr(result, "ndim", 1) == 2:  # to ArrayFire, a column is a vector already
        result = result[:, 0]
    if library_of(data) == "torch" and isinstance(result, np.ndarray):
        import torch

        return torch.from_numpy(result).to(data.device)
    return result


def require_finite_sparse(matrix: Any) -> None:
    """Refuse a SciPy sparse matrix that holds NaN or infinity."""
    if not np.isfinite(matrix.data).all():
        entries = matrix.tocoo()
        first = np.isfinite(entries.data).argmin()
        raise not_finite("X", int(entries.col[first]), entries.data[first])


def _map(xp: Backend, x: Array, weights: Array, centre: Array, offset: Array, back: Array) -> Array:
    result = xp.matmul(x if centre is None else x - centre, weights)
    result += offset
    return result if back is None else x - xp.matmul(result, back)


def _from_host(device: str, x: Any, constants: Any, width: int, dtype: np.dtype) -> np.ndarray:
    n, widths = x.shape[0], (x.shape[1], width)
    flops = 2.0 * n * constants[0].size * (1 if constants[-1] is None else 2)
    flops64, flops32 = (0.0, flops) if dtype == np.float32 else (flops, 0.0)
    traffic = n * sum(widths) * dtype.itemsize
    xp = choose_backend(device_for_fitted(device), x, flops64, flops32=flops32, traffic=traffic)
    if not xp.has_float64 and dtype == np.float64:
        xp = get_backend("numpy")
    result = np.empty((n, width), dtype)
    rows = LocalRows(xp, (x,), n, widths, range(n))
    height = rows.height(max(_BLOCK, 256 * sum(widths) if width > 8 else 0))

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


def _on_device(x: OnDevice, constants: Any, width: int, dtype: DTypeLike) -> Any:
    xp, n = x.backend, x.shape[0]
    dtype = dtype if xp.has_float64 else np.float32
    rows = LocalRows(xp, (x,), n, (x.shape[1], width), range(n))
    with xp.activate():
        on_device, result = upload_constants(xp, constants, dtype), xp.full((n, width), 0, dtype)
        xp.evaluate(result)
        height = rows.height(_BLOCK)
        for i, (block,) in enumerate(rows.blocks(dtype, height)):
            result = xp.put_rows(result, i * height, _map(xp, block, *on_device))
        (check,) = xp.download(xp.sum(xp.take(result, slice(0, 1), 1) * 0.0, 0))
        if not np.isfinite(check).all():
            rows.require_finite(["X"])
        return xp.export(result)
