"""A pass that lists the rows beyond some reach of a point, or within it."""

from functools import partial
from typing import Any

import numpy as np

from afsolvers_backends import Array, Backend

from ..samples.local import LocalRows, upload_constants
from ..samples.rows import Rows
from .passes import block_elements


def rows_by_reach(
    rows: Rows,
    unmixing: np.ndarray | None,
    centre: np.ndarray,
    reach: np.ndarray,
    *,
    within: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows' positions, and their largest distances in units of the reach.

    Distances are those of the sources, or without `unmixing` those of the raw channels.
    """
    constants = None if unmixing is None else unmixing.T, centre[None], 1 / reach[None]
    local = partial(_listed, constants=constants, within=within)
    positions, sizes = rows.reduce(local, lambda a, b: np.hstack([a, b]))
    return positions.astype(int), sizes


def _listed(rows: LocalRows, constants: Any, within: bool) -> np.ndarray:
    here, dtype = (rows.on_host(), np.float64) if constants[0] is None else (rows, np.float32)
    xp, height, found = here.backend, here.height(block_elements(rows)), []
    with xp.activate():
        on_device = upload_constants(xp, constants, dtype)
        for i, (block, *_) in enumerate(here.blocks(dtype, height)):
            sizes = xp.download(_size(xp, block, *on_device))[0][:, 0]
            chosen = np.flatnonzero((sizes <= 1) == within)
            found.append(np.array([rows.first + i * height + chosen, sizes[chosen]]))
    return np.hstack(found)


def _size(xp: Backend, x: Array, unmixing: Array, centre: Array, scale: Array) -> Array:
    y = x if unmixing is None else xp.matmul(x, unmixing)
    return xp.max(xp.abs(y - centre) * scale, 1)
