"""The scalar loops, compiled by numba. They run on the host, in float64, without the GIL.

Arrays are C-ordered and writable, so that each function compiles once. A `table` has one column
for each feature and the rows named below. A lane with strengths `a1` and `a2` minimizes

    |y - X b|^2 / 2 + sum_j a1 L1_j |b_j| + a2 L2_j b_j^2 / 2,   LOWER_j <= b_j <= UPPER_j.
"""

from typing import Any

import numpy as np
from numba import njit

from afsolvers_backends import jit

L1, L2, LOWER, UPPER, NORM = range(5)
"""The rows of a table. NORM is the length of the feature's column."""

EPS = float(np.finfo(np.float64).eps)

# Sums may be reordered, so that they vectorize. Infinities keep their meaning.
_FLAGS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    "no_cfunc_wrapper": True,
}
entry = jit(**_FLAGS)
"""For functions that Python calls."""
inner = njit(no_cpython_wrapper=True, **_FLAGS)
"""For functions that only compiled code calls."""
once = njit(inline="always", **_FLAGS)
"""For those with one call site: merged into the caller, they are optimized once, not twice."""
