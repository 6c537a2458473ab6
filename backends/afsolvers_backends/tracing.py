"""An elementwise formula as CUDA C, found by running it on symbols in place of arrays."""

import math
from dataclasses import dataclass
from typing import Any

from .protocol import Formula


def _operator(template: str, ctype: str = "T") -> Any:
    return lambda *operands: operands[0].trace.emit(template, operands, ctype)


def _function(template: str) -> Any:
    return lambda trace, *operands: trace.emit(template, operands, "T")


@dataclass(frozen=True)
class Symbol:
    """One element of an array, held in a C variable."""

    trace: "Trace"
    name: str
    ctype: str
    sources: frozenset[int]
    """The positions of the operands that it depends on."""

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
        self.statements: list[str] = []
        self.operands = [Symbol(self, f"x{i}", "T", frozenset([i])) for i in range(count)]
        self.results: tuple[Symbol, ...] = formula(self, *self.operands)
        self.statements += [f"y{i} = {result.name};" for i, result in enumerate(self.results)]

    def emit(self, template: str, operands: tuple[Symbol | float, ...], ctype: str) -> Symbol:
        """Add the statement that computes one more variable."""
        name = f"v{len(self.statements)}"
        terms = (x.name if isinstance(x, Symbol) else _literal(x) for x in operands)
        self.statements.append(f"const {ctype} {name} = {template.format(*terms)};")
        sources = frozenset().union(*(x.sources for x in operands if isinstance(x, Symbol)))
        return Symbol(self, name, ctype, sources)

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
