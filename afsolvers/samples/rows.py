"""The pass over samples: a map and a sum over blocks of rows.

This one mechanism gives cache blocking and threads on a CPU, residency or streaming on a device,
memory maps, folds and, through `cluster.py`, Dask.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from afsolvers_backends import Array, Backend

from .frames import ColumnError

if TYPE_CHECKING:
    from .local import LocalRows

type Step = Callable[..., Sequence[Array]]
"""`step(backend, *blocks, *constants)`: from a block of rows of each array to some arrays."""

CACHE_ELEMENTS = 1 << 16
"""The size of a block on the host, unless a pass asks for another."""


@lru_cache(8)
def spread(n: int, count: int) -> np.ndarray:
    """One random row from each of `count` stretches: a stride could lock on to a rhythm."""
    edges = np.arange(count + 1) * n // count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


class Rows(ABC):
    """Aligned matrices, one sample a row. An absent matrix (no weights, say) is None."""

    backend: Backend
    """The device of this process."""
    n: int
    widths: tuple[int, ...]

    @abstractmethod
    def reduce[R](self, local: "Callable[[LocalRows], R]", merge: Callable[[R, R], R]) -> R:
        """`local` on the rows that each machine holds, merged."""

    @abstractmethod
    def subset(self, index: slice | np.ndarray) -> "Rows":
        """The rows at a slice or at integer positions. Nothing is read yet."""

    @abstractmethod
    def prepare(self, step: Step, *constants: Any, dtype: DTypeLike) -> "Rows":
        """Rows whose blocks are `step` of these, for many passes: kept where they fit.

        `step` keeps the number of rows, and is computed in `dtype`.
        """

    def sum(
        self, step: Step, *constants: Any, dtype: DTypeLike, elements: int = CACHE_ELEMENTS
    ) -> list[np.ndarray]:
        """The float64 sums of `step` over all blocks, in one download.

        Blocks, and constants that are floating-point host matrices, reach `step` on the device in
        `dtype`; other constants reach it as they are. `step` must not change its arguments.
        `elements` is the size of a block on the host.
        """
        return self.reduce(
            lambda rows: rows.sum(step, *constants, dtype=dtype, elements=elements),
            lambda a, b: [x + y for x, y in zip(a, b, strict=True)],
        )

    def sample(self, count: int) -> "Rows":
        """At most `count` rows spread over all, the same on every call and device."""
        return self if count >= self.n else self.subset(spread(self.n, count))

    def require_finite(self, names: Sequence[str], noun: str = "column") -> NoReturn:
        """Name the value that made a pass's sums NaN or infinite."""
        worse = partial(max, key=itemgetter(0))
        _, array, column, value = self.reduce(lambda rows: rows.worst_value(len(names)), worse)
        raise not_finite(names[array], column, value, noun)


def not_finite(name: str, column: int, value: float, noun: str = "column") -> ColumnError:
    """The error for a value that is NaN or infinite, or that overflows when squared."""
    if np.isfinite(value):
        fault = f"{name} has values too large for their squares to be summed,"
    else:
        fault = f"Input {name} contains {'NaN' if np.isnan(value) else 'infinity'}"
    return ColumnError(fault + " in {}.", name, column, noun)
