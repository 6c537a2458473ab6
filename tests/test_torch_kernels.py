"""How formulas are cut to fit torch's kernels. The conformance tests run those on a GPU."""

import numpy as np
import pytest

from afsolvers.elastic_net.device.proximal import _step
from afsolvers_backends.torch_kernels import MOST_TENSORS, kernels
from afsolvers_backends.tracing import Trace


@pytest.mark.parametrize("seed", range(20))
def test_each_kernel_reads_few_tensors_and_only_what_exists(seed):
    rng = np.random.default_rng(seed)

    def formula(xp, number, *arrays):
        terms = list(arrays)
        for _ in range(40):
            a, b, c = (terms[i] for i in rng.choice(len(terms), 3))
            terms.append(xp.where(a > b, c, number) if rng.random() < 0.3 else a * b + c)
        return tuple(terms[-3:])

    trace = Trace(formula, rng.integers(2, 25))
    number, *stored = trace.operands
    for kernel in (found := kernels(trace, stored[:])):
        assert 0 < len(kernel.tensors) <= MOST_TENSORS and set(kernel.tensors) <= set(stored)
        known = {number, *kernel.tensors}
        for term in kernel.terms:
            assert known >= set(term.inputs)
            known.add(term)
        assert known >= set(kernel.results)
        stored += kernel.results
    assert found[-1].results == trace.results


def test_a_step_of_fista_stores_one_term():
    trace = Trace(_step, 15)
    assert len(kernels(trace, trace.operands[:7] + trace.operands[9:])) == 2
