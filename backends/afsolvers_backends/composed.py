"""The operations that a backend gets from its others, unless its library has a faster way."""

from collections.abc import Callable
from typing import Any

from .protocol import Array, Formula


class Composed:
    """A base for backends."""

    def rough_matmul(self: Any, a: Array, b: Array, *, tb: bool = False) -> Array:
        return self.matmul(a, b, tb=tb)

    def row_totals(
        self: Any, formula: Formula, maxima: int = 0
    ) -> Callable[..., tuple[Array, ...]]:
        def totals(*operands: Array) -> tuple[Array, ...]:
            results = self.fuse(formula)(*operands)
            sums = len(results) - maxima
            return tuple((self.sum if i < sums else self.max)(a, 1) for i, a in enumerate(results))

        return totals
