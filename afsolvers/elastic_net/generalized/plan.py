"""Which methods a working set gets, and every threshold of cost. All functions are pure."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

LARGEST_HESSIAN = 4096
"""Unknowns beyond which a lane is left to FISTA."""
NEARLY_ALL = 0.7
"""The share of the features beyond which gathering a working set is not worth it."""

WORTH_THREADS = 150
"""Unknowns in a quadratic model, from which each gets a thread."""
THOROUGH = 2
"""The effort from which Newton's method has the first word, and goes on past its estimate."""

_LEAST_ROOM, _ROOM = 40, 0.6
_HESSIANS_AT_ONCE = 1 << 23  # entries
_ROWS_A_COLUMN, _LEAST_ROWS = 30, 4000  # in the sample for a shared Hessian
_LEAST_LANES = 6  # a pass for fewer waits for memory, and takes as long
_FEW_FEATURES, _TALL, _TALL_FEATURES = 48, 8, 1200  # for which working sets gain nothing
_HOST_LANES = 256  # solved at a time
_WINDOW, _SCREENED_WINDOW = 25, 15  # lanes along paths
_COEFFICIENTS, _PREDICTORS = 1 << 21, 1 << 22  # that the host holds at a time
_COPIES = 24  # of those, on a device
_CALLS = 1e7  # multiply-adds that take as long as the interpreter does for an iteration
_CHEAP_HESSIAN = 2 * _CALLS
_NEWTON_STEPS = 1.5  # what a first-order method may spend
_PATIENCE = 400, 3000  # its least and most iterations; two runs must leave some of max_iter
_GRAM_ITERATIONS = 150
_CHEAP_POLISH = 3e6
_WORTH_FLOAT32 = 2e6  # multiply-adds in a pass
_WIDE = 2  # columns a sample, beyond which a pass costs less than a sweep of the Hessian
_SPARSE_FEATURES = 400  # beyond which a sparse pass costs less than a sweep of a dense Hessian


class Shape(NamedTuple):
    """Lanes on n samples of some columns."""

    n: int
    columns: int
    entries: float
    lanes: int
    classes: int
    steps: int
    is_sparse: bool
    is_grouped: bool
    by_products: bool
    """Whether the device should do all that it can: on a GPU, or with solver="admm"."""

    @property
    def own_hessian(self) -> float:
        """Multiply-adds, to form one and to use it."""
        size = self.columns * self.classes
        return (self.entries * self.classes) ** 2 / self.n + size**2 * (20 + size / 12)

    @property
    def iteration(self) -> float:
        """Multiply-adds of a first-order method, for each lane."""
        return max(2 * self.entries * pass_lanes(self.lanes * self.classes), _CALLS) / self.lanes


class Stage(NamedTuple):
    method: Literal["fista", "shared", "newton"]
    dtype: type
    most: int
    """Iterations."""
    extra: int = 0
    """Further ones once a lane is done, which give small problems their last digits."""


def stages(shape: Shape, effort: int) -> list[Stage]:
    """Each method takes the lanes that those before it leave. `effort` counts earlier failures."""
    rows, newton = shape.lanes * shape.classes, Stage("newton", np.float64, 60)
    last = [newton, Stage("fista", np.float64, 1 << 60)]
    if effort >= THOROUGH:
        return [newton._replace(extra=1), *last[1:]]
    worth = shape.entries * rows > _WORTH_FLOAT32 and rows * shape.steps > 3
    dtypes = (np.float32, np.float64)[effort > 0 or not (worth or shape.by_products) :]
    patience = int(np.clip(_NEWTON_STEPS * shape.own_hessian / shape.iteration, *_PATIENCE))
    fista = [Stage("fista", dtype, patience) for dtype in dtypes]
    shared = [Stage("shared", dtype, patience // 10) for dtype in dtypes]
    widest = min(max(_WIDE * shape.n, _SPARSE_FEATURES), LARGEST_HESSIAN)
    if shape.is_grouped or shape.classes > 1 or shape.columns > widest:
        shared = []
    if shape.lanes * shape.own_hessian <= _CHEAP_POLISH and shape.steps == 1:
        return [newton._replace(extra=2), *last[1:]]
    if shape.by_products:
        return fista + shared[-1:] + last
    if shape.lanes * shape.own_hessian <= _CHEAP_HESSIAN and not shape.is_grouped:
        return last if shape.lanes == 1 or not shared else shared + last
    is_scattered = shape.is_sparse and shape.columns > _SPARSE_FEATURES
    return (shared if shared and not is_scattered else fista) + last


def room(used: int, p: int, is_sparse: bool) -> float:
    """How many features may join a working set in a round. Sparse ones cost little."""
    return max(_LEAST_ROOM + is_sparse * p / 10, _ROOM * used)


def takes_all_features(n: int, p: int, is_sparse: bool) -> bool:
    return p <= _FEW_FEATURES or (n >= _TALL * p and p <= _TALL_FEATURES and not is_sparse)


def prefers_gram(shape: Shape) -> bool:
    """For squared error: whether X'X repays its cost, in iterations that don't read the samples."""
    size, rows = shape.columns, max(shape.lanes * shape.classes, _LEAST_LANES)
    return size * size <= shape.entries and size <= min(_GRAM_ITERATIONS * rows, LARGEST_HESSIAN)


def lanes_at_once(n: int, p: int, classes: int, is_sparse: bool, memory: float | None) -> int:
    """`memory` is that of a device which holds the predictors of all samples at once, or None."""
    if memory is not None:
        return max(int(memory / 8 / _COPIES / (min(n, 1 << 20) + p) / classes), 1)
    rows = min(_HOST_LANES, _COEFFICIENTS // p, _PREDICTORS // n if is_sparse else _HOST_LANES)
    return max(rows // classes, 1)


def window(models: int, classes: int, most_lanes: int, is_gpu: bool, screens: bool) -> int:
    """How many steps of each path are solved together. More are efficient, but start worse, and
    make a working set harder to foresee."""
    lanes = min((_SCREENED_WINDOW if screens else _WINDOW) // classes, most_lanes)
    return max((most_lanes if is_gpu else lanes) // models, 1)


def hessian_rows(width: int) -> int:
    return max(_ROWS_A_COLUMN * width, _LEAST_ROWS)


def hessian_passes(rows: Any, width: int) -> float:
    """What a shared Hessian costs, in the unit of `pass_cost`. A Gram matrix never changes."""
    return np.inf if rows is None else (width / 4 + 20) * min(hessian_rows(width) / rows.n, 1)


def pass_lanes(lanes: int) -> float:
    return max(lanes, _LEAST_LANES)


def pass_cost(rows: Any, width: int, lanes: int) -> float:
    """An iteration, in passes for one lane."""
    return pass_lanes(lanes) + (0 if rows is None else _CALLS / (rows.n * width))


def runs_of_hessians(lanes: np.ndarray, sizes: np.ndarray) -> Iterator[np.ndarray]:
    """Runs of `lanes` whose Hessians can be held together."""
    runs = np.cumsum(sizes[lanes] ** 2) // _HESSIANS_AT_ONCE
    return (lanes[runs == run] for run in np.unique(runs))
