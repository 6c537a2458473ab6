"""A pass whose sums are kept apart for successive stretches of time.

Their scatter shows the sampling error, however the samples within a stretch depend on each other.
"""

from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from afsolvers_backends import Array, Backend

from ..samples.local import LocalRows, upload_constants
from ..samples.rows import Rows
from .passes import block_elements

_STRETCHES = 24  # enough for a variance to 1.3 dB, and few enough to outlast slow rhythms


class _Sums(NamedTuple):
    first: int
    """The stretch of `sums[0]`."""
    sums: np.ndarray


def products_by_stretch(rows: Rows, function: Callable[..., Array], *constants: Any) -> np.ndarray:
    """Each stretch's sum of f(z) z', stretches x outputs x dimensions, in float32.

    f is `function(backend, block, *constants)`. The stretches are the same on every route: of one
    length, but for the last, which may be shorter.
    """
    length = -(-rows.n // _STRETCHES)
    local = partial(_local_sums, function=function, constants=constants, length=length)
    return rows.reduce(local, _joined).sums


def _local_sums(
    rows: LocalRows, function: Callable[..., Array], constants: Any, length: int
) -> _Sums:
    xp, height = rows.backend, rows.height(block_elements(rows))

    def total(span: slice) -> _Sums:
        start = rows.first + span.start
        sums: list[Array] = []
        with xp.activate():
            on_device = upload_constants(xp, constants, np.float32)
            for i, (z,) in enumerate(rows.subset(span).blocks(np.float32, height)):
                head = -(start + i * height) % length  # the rest of a stretch that has begun
                terms = _products(xp, function(xp, z, *on_device), z, head, length)
                if head and sums:
                    sums[-1] = sums[-1] + terms.pop(0)
                    xp.evaluate(sums[-1])
                sums += terms
            (joined,) = xp.download(xp.concatenate(sums, 0))
        return _Sums(start // length, joined.reshape(len(sums), -1, joined.shape[1]))

    return reduce(_joined, rows.share(total, height))


def _products(xp: Backend, f: Array, z: Array, head: int, length: int) -> list[Array]:
    """f'z over the first `head` rows, if any, and then over each `length` of them."""
    n = z.shape[0]
    count = (n - head) // length
    if isinstance(z, np.ndarray) and count > 1:  # one call: for small fits, calls are the cost
        whole = slice(head, head + count * length)
        left, right = (a[whole].reshape(count, length, -1) for a in (f, z))
        before = [f[:head].T @ z[:head]] if head else []
        after = [f[whole.stop :].T @ z[whole.stop :]] if whole.stop < n else []
        return [*before, *(left.transpose(0, 2, 1) @ right), *after]
    pieces = (slice(*ends) for ends in pairwise([0, *range(head or length, n, length), n]))
    return [xp.matmul(xp.take(f, s, 0), xp.take(z, s, 0), ta=True) for s in pieces]


def _joined(earlier: _Sums, later: _Sums) -> _Sums:
    shared = later.first < earlier.first + len(earlier.sums)
    sums = np.concatenate([earlier.sums[: later.first - earlier.first], later.sums])
    if shared:
        sums[len(earlier.sums) - 1] += earlier.sums[-1]
    return _Sums(earlier.first, sums)
