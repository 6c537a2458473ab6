"""Formulas as kernels of torch's jiterator, which compiles for CUDA and for ROCm.

A kernel reads at most eight tensors. A formula with more first stores some of its terms.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

from .protocol import Formula
from .tracing import Symbol, Trace, kernel_name, trimmed

MOST_TENSORS = 8


class Kernel(NamedTuple):
    """What one launch reads, computes and stores."""

    tensors: list[Symbol]
    terms: list[Symbol]
    results: tuple[Symbol, ...]

    @classmethod
    def of(cls, trace: Trace, results: tuple[Symbol, ...], stored: Iterable[Symbol]) -> "Kernel":
        stored, needed, terms = dict.fromkeys(stored), set(results), []
        for term in reversed(trace.terms.values()):
            if term in needed and term not in stored:
                needed.update(term.inputs)
                terms.append(term)
        return cls([each for each in stored if each in needed], terms[::-1], results)

    def source(self, name: str, numbers: list[Symbol]) -> str:
        parameters = [f"T {each.name}" for each in (*self.tensors, *numbers)]
        parameters += [f"T& y{i}" for i in range(len(self.results))]
        body = " ".join(term.statement for term in self.terms)
        body += "".join(f" y{i} = {result.name};" for i, result in enumerate(self.results))
        body = body.replace("CUDART_INF", "POS_INFINITY").replace("CUDART_NAN", "NAN")
        return f"template <typename T> void {name}({', '.join(parameters)}) {{ {body} }}"


def kernels(trace: Trace, tensors: list[Symbol]) -> list[Kernel]:
    """Each but the last stores the term that leaves the last with the fewest tensors to read."""
    stored, earlier = list(tensors), []

    def left(kernel: Kernel) -> int:
        return len(Kernel.of(trace, trace.results, (*stored, *kernel.results)).tensors)

    while len((last := Kernel.of(trace, trace.results, stored)).tensors) > MOST_TENSORS:
        candidates = (Kernel.of(trace, (term,), stored) for term in reversed(last.terms))
        earlier.append(min((c for c in candidates if 0 < len(c.tensors) <= MOST_TENSORS), key=left))
        stored += earlier[-1].results
    return [*earlier, last]


def fused(formula: Formula, compile_: Callable[..., Any]) -> Callable[..., tuple[Any, ...]]:
    """`formula` of tensors and numbers. `compile_` makes a kernel with several results."""

    @cache
    def build(is_tensor: tuple[bool, ...]) -> tuple[Trace, list[Symbol], list[tuple[Kernel, Any]]]:
        trace = Trace(formula, len(is_tensor))
        tensors = [each for each, is_one in zip(trace.operands, is_tensor, strict=True) if is_one]
        numbers = [each for each in trace.operands if each not in tensors]
        name, defaults = kernel_name(formula), {each.name: 0.0 for each in numbers}
        launches = [
            (kernel, compile_(kernel.source(name, numbers), len(kernel.results), **defaults))
            for kernel in kernels(trace, tensors)
        ]
        return trace, numbers, launches

    def call(*operands: Any) -> tuple[Any, ...]:
        trace, numbers, launches = build(tuple(hasattr(each, "shape") for each in operands))
        values = dict(zip(trace.operands, operands, strict=True))
        named = {each.name: float(values[each]) for each in numbers}
        for kernel, launch in launches:
            results = launch(*(values[each] for each in kernel.tensors), **named)
            results = results if len(kernel.results) > 1 else (results,)
            values[kernel.results[0]] = results[0]
        return trimmed(results, trace.results, operands)

    return call
