"""A pass whose sums are kept apart for successive stretches of time.

Their scatter shows the sampling error, however the samples within a stretch depend on each other.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from afsolvers_backends import Array

from ..samples.local import LocalRows, upload_constants
from ..samples.rows import Rows
from .passes import block_elements

_STRETCHES = 24  # enough for a variance to 1.3 dB, and few enough to outlast slow rhythms

_Sums: TypeAlias = dict[int, Array]


def products_by_stretch(rows: Rows, function: Callable[..., Array], *constants: Any) -> np.ndarray:
    """Each stretch's sum of f(z) z', stretches x outputs x dimensions, in float32.

    f is `function(backend, block, *constants)`. The stretches are the same on every route.
    """
    local = partial(_local_sums, function=function, constants=constants, n=rows.n)
    return np.array(list(rows.reduce(local, _merged).values()))


def _local_sums(rows: LocalRows, function: Callable[..., Array], constants: Any, n: int) -> _Sums:
    xp, height, count = rows.backend, rows.height(block_elements(rows)), min(_STRETCHES, n)

    def total(span: slice) -> _Sums:
        sums: _Sums = {}
        with xp.activate():
            on_device = upload_constants(xp, constants, np.float32)
            start = rows.first + span.start
            for (z,) in rows.subset(span).blocks(np.float32, height):
                f, begin = function(xp, z, *on_device), 0
                while begin < z.shape[0]:
                    stretch = (start + begin) * count // n
                    piece = slice(begin, min(-(-(stretch + 1) * n // count) - start, z.shape[0]))
                    term = xp.matmul(xp.take(f, piece, 0), xp.take(z, piece, 0), ta=True)
                    if stretch in sums:
                        term += sums[stretch]
                        xp.evaluate(term)
                    sums[stretch], begin = term, piece.stop
                start += begin
            (joined,) = xp.download(xp.concatenate(list(sums.values()), 0))
        return dict(zip(sums, joined.reshape(len(sums), -1, joined.shape[1]), strict=True))

    return reduce(_merged, rows.share(total, height))


def _merged(earlier: _Sums, later: _Sums) -> _Sums:
    return earlier | later | {key: earlier[key] + later[key] for key in earlier.keys() & later}
