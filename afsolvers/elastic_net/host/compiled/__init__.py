"""The scalar loops, compiled by numba. They run on the host, in float64, without the GIL.

Arrays are C-ordered and writable, so that each function compiles once. A `table` has one column
for each feature and the rows named below. A lane with strengths `a1` and `a2` minimizes

    |y - X b|^2 / 2 + sum_j a1 L1_j |b_j| + a2 L2_j b_j^2 / 2,   LOWER_j <= b_j <= UPPER_j.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

from afsolvers_backends import jit

L1, L2, LOWER, UPPER, NORM = range(5)
"""The rows of a table. NORM is the length of the feature's column."""

EPS = float(np.finfo(np.float64).eps)

# Sums may be reordered, so that they vectorize. Infinities keep their meaning.
_FLAGS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    "no_cfunc_wrapper": True,
    "no_rewrites": True,  # of array expressions, which there are none of
}
entry = jit(**_FLAGS)
"""For functions that Python calls."""
leaf = jit(_nrt=False, **_FLAGS)
"""For those of them that allocate nothing. Without reference counts they compile far sooner."""
inner = njit(no_cpython_wrapper=True, _nrt=False, **_FLAGS)
"""For functions that only compiled code calls. They can't allocate either."""
once = njit(inline="always", **_FLAGS)
"""For those with one call site: merged into the caller, they are optimized once, not twice."""

zero: Callable[[], int] = once(lambda: np.int64(0))
"""A literal 0 would have each function that it is passed to compiled twice."""


@intrinsic
def _keep_short(context: Any) -> Any:
    def generate(context: Any, builder: Any, *_: Any) -> Any:
        builder.function.attributes.add("optsize")
        return context.get_dummy_value()

    return types.none(), generate


keep_short: Callable[[], None] = _keep_short
"""Asks that the calling function's loops be neither unrolled nor vectorized. That halves the time
to compile it, and costs nothing unless they are the innermost."""
