"""Formulas as CuPy kernels."""

from typing import Any, NamedTuple

import numpy as np

from .protocol import Array, Formula
from .tracing import Trace

_BLOCK = 256  # threads
_BUSY = 1 << 17  # threads that fill a large GPU

# `span` neighbouring threads share a row. Two bits of `axes` tell which axes each operand has.
_ROW_TOTALS = """{preamble}
typedef {ctype} T;
extern "C" __global__ void {name}({parameters}, T* out,
        long long rows, long long columns, long long axes, long long span) {{
    __shared__ T parts[{count}][{block}];
    const int thread = threadIdx.x, lane = thread % (int)span;
    const long long row = (long long)blockIdx.x * ({block} / (int)span) + thread / (int)span;
    T total[{count}];
    for (int k = 0; k < {count}; k++) total[k] = k < {sums} ? T(0) : T(-CUDART_INF);
    {starts}
    if (row < rows) for (long long j = lane; j < columns; j += span) {{
        T {results};
        {statements}
        const T y[] = {{{results}}};
        for (int k = 0; k < {count}; k++) total[k] = {joined};
    }}
    for (int k = 0; k < {count}; k++) parts[k][thread] = total[k];
    __syncthreads();
    if (row < rows) for (int k = lane; k < {count}; k += span) {{
        T all = parts[k][thread - lane];
        for (int i = 1; i < span; i++) {{
            const T part = parts[k][thread - lane + i];
            all = {gathered};
        }}
        out[k * rows + row] = all;
    }}
}}
"""
_JOIN = "k < {sums} ? {0} + {1} : {0} > {1} || {0} != {0} ? {0} : {1}"


def _name(formula: Formula) -> str:
    """What a profiler calls the kernel."""
    return "afsolvers_" + "".join(c for c in formula.__name__ if c.isascii() and c.isalnum())


class _Built(NamedTuple):
    kernel: Any
    sources: list[frozenset[int]]
    """The operands of each result."""
    common: list[int]


class Elementwise:
    """A formula as one kernel."""

    def __init__(self, cupy: Any, formula: Formula) -> None:
        self.cupy, self.formula = cupy, formula
        self.kernels: dict[int, _Built] = {}

    def _build(self, count: int) -> _Built:
        trace = Trace(self.formula, count)
        kernel = self.cupy.ElementwiseKernel(
            ", ".join(f"T {operand.name}" for operand in trace.operands),
            ", ".join(f"{result.ctype} y{i}" for i, result in enumerate(trace.results)),
            "\n".join(trace.statements),
            _name(self.formula),
            preamble=trace.preamble,
            return_tuple=True,
        )
        sources = [result.sources for result in trace.results]
        self.kernels[count] = _Built(kernel, sources, sorted(frozenset.intersection(*sources)))
        return self.kernels[count]

    def __call__(self, *operands: Array | float) -> tuple[Array, ...]:
        kernel, sources, common = self.kernels.get(len(operands)) or self._build(len(operands))
        results = kernel(*operands)
        for i in common:
            if getattr(operands[i], "shape", None) == results[0].shape:
                return results
        # The kernel repeats a result along the axes that its own operands don't have.
        shapes = [getattr(operand, "shape", None) or (1, 1) for operand in operands]
        return tuple(
            result
            if any(shapes[i] == result.shape for i in own)
            else result[: max(shapes[i][0] for i in own), : max(shapes[i][1] for i in own)]
            for result, own in zip(results, sources, strict=True)
        )


class RowTotals:
    """A formula and its totals along rows as one kernel, which stores nothing but the totals."""

    def __init__(self, cupy: Any, formula: Formula, maxima: int) -> None:
        self.cupy, self.formula, self.maxima = cupy, formula, maxima
        self.kernels: dict[tuple[np.dtype, int], tuple[Any, int]] = {}

    def _build(self, dtype: np.dtype, count: int) -> tuple[Any, int]:
        trace, each = Trace(self.formula, count), range(count)
        sums = len(trace.results) - self.maxima
        wide, tall = ([f"(axes >> {2 * i + bit} & 1)" for i in each] for bit in (0, 1))
        loads = [f"const T x{i} = a{i}[{wide[i]} ? j : 0];" for i in each]
        source = _ROW_TOTALS.format(
            preamble=trace.preamble,
            ctype="float" if dtype == np.float32 else "double",
            name=_name(self.formula),
            parameters=", ".join(f"const T* a{i}" for i in each),
            count=len(trace.results),
            block=_BLOCK,
            sums=sums,
            starts="\n".join(f"a{i} += {tall[i]} * row * ({wide[i]} ? columns : 1);" for i in each),
            results=", ".join(f"y{i}" for i in range(len(trace.results))),
            statements="\n".join(loads + trace.statements),
            joined=_JOIN.format("total[k]", "y[k]", sums=sums),
            gathered=_JOIN.format("all", "part", sums=sums),
        )
        kernel = self.cupy.RawKernel(source, _name(self.formula))
        self.kernels[dtype, count] = kernel, len(trace.results)
        return self.kernels[dtype, count]

    def __call__(self, *operands: Array) -> tuple[Array, ...]:
        key = dtype, _ = operands[0].dtype, len(operands)
        kernel, count = self.kernels.get(key) or self._build(*key)
        (rows, columns), axes = operands[0].shape, 0
        for a in reversed(operands):
            height, width = a.shape
            axes = axes << 2 | (height > 1) << 1 | (width > 1)
        # A warp reads a row at full speed. Few rows need more threads each, and short ones fewer.
        span = 1 << (min(max(_BUSY // rows, 32), _BLOCK, -(-columns // 4)) - 1).bit_length()
        out = self.cupy.ndarray((count, rows, 1), dtype)
        arrays = map(self.cupy.ascontiguousarray, operands)
        kernel((-(-rows * span // _BLOCK),), (_BLOCK,), (*arrays, out, rows, columns, axes, span))
        return tuple(out)
