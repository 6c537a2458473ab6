"""An elementwise formula as CUDA C, found by running it on symbols in place of arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .protocol import Array, Formula


def _operator(template: str, ctype: str = "T") -> Any:
    return lambda *operands: operands[0].trace.emit(template, operands, ctype)


def _function(template: str) -> Any:
    return lambda trace, *operands: trace.emit(template, operands, "T")


@dataclass(frozen=True, eq=False)
class Symbol:
    """One element of an array, held in a C variable."""

    trace: "Trace"
    name: str
    ctype: str
    sources: frozenset[int]
    """The positions of the operands that it depends on."""
    statement: str = ""
    inputs: tuple["Symbol", ...] = ()
    """What the statement reads."""

    __array_ufunc__ = None  # NumPy scalars defer to the reflected operators
    __neg__ = _operator("-{0}")
    __add__ = __radd__ = _operator("{0} + {1}")
    __mul__ = __rmul__ = _operator("{0} * {1}")
    __sub__, __rsub__ = _operator("{0} - {1}"), _operator("{1} - {0}")
    __truediv__, __rtruediv__ = _operator("{0} / {1}"), _operator("{1} / {0}")
    __lt__, __le__ = _operator("{0} < {1}", "bool"), _operator("{0} <= {1}", "bool")
    __gt__, __ge__ = _operator("{0} > {1}", "bool"), _operator("{0} >= {1}", "bool")

    def __bool__(self) -> bool:
        raise TypeError("A fused formula can't branch on its operands. Use xp.where.")


def _literal(number: float) -> str:
    if math.isfinite(number):
        return f"T({float(number)!r})"
    return "T(CUDART_NAN)" if math.isnan(number) else f"T({'-' * int(number < 0)}CUDART_INF)"


class Trace:
    """The C statements that compute the results y0, y1, ... from the operands x0, x1, ...

    While the formula runs, this object is its `xp`. T is the operands' type.
    """

    preamble = "#include <cupy/math_constants.h>"

    def __init__(self, formula: Formula, count: int) -> None:
        self.terms: dict[str, Symbol] = {}  # by expression, so that none is computed twice
        self.operands = [Symbol(self, f"x{i}", "T", frozenset([i])) for i in range(count)]
        self.results: tuple[Symbol, ...] = formula(self, *self.operands)
        self.statements = [term.statement for term in self.terms.values()]
        self.statements += [f"y{i} = {result.name};" for i, result in enumerate(self.results)]

    def emit(self, template: str, operands: tuple[Symbol | float, ...], ctype: str) -> Symbol:
        """The variable that holds an expression."""
        name, inputs = f"v{len(self.terms)}", tuple(x for x in operands if isinstance(x, Symbol))
        value = template.format(
            *(x.name if isinstance(x, Symbol) else _literal(x) for x in operands)
        )
        sources = frozenset().union(*(x.sources for x in inputs))
        term = Symbol(self, name, ctype, sources, f"const {ctype} {name} = {value};", inputs)
        return self.terms.setdefault(value, term)

    where = _function("{0} ? {1} : {2}")
    # As in NumPy, NaN is passed on. C's fmax and fmin would hide it.
    maximum = _function("{0} > {1} || {0} != {0} ? {0} : {1}")
    minimum = _function("{0} < {1} || {0} != {0} ? {0} : {1}")
    sign = _function("T(({0} > 0) - ({0} < 0))")
    abs = _function("fabs({0})")
    sqrt = _function("sqrt({0})")
    exp = _function("exp({0})")
    log = _function("log({0})")
    tanh = _function("tanh({0})")


def kernel_name(formula: Formula) -> str:
    """What a profiler calls the kernel."""
    return "afsolvers_" + "".join(c for c in formula.__name__ if c.isascii() and c.isalnum())


def trimmed(
    results: Sequence[Array], symbols: Sequence[Symbol], operands: Sequence[Array | float]
) -> tuple[Array, ...]:
    """A kernel's results, which it repeats along the axes that their own operands don't have."""
    shapes = [getattr(operand, "shape", None) or (1, 1) for operand in operands]
    return tuple(
        result
        if any(shapes[i] == result.shape for i in own)
        else result[: max(shapes[i][0] for i in own), : max(shapes[i][1] for i in own)]
        for result, own in zip(results, (symbol.sources for symbol in symbols), strict=True)
    )
