"""Users' X, y and weights, checked, and opened on a device with a plan."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from ...runtime.devices import choose_backend, rates
from ...runtime.memory import device_budget
from ...runtime.threads import serial_blas
from ...samples.cluster import open_rows
from ...samples.frames import column_names
from ...samples.inputs import as_matrix, float_dtype, is_dask, ndim, to_host
from ..plan import Job, Machine, Plan, make_plan
from .design import DenseDesign, Design
from .options import Options
from .sparse_design import SparseDesign
from .weights import as_offset, weighted_targets

logger = logging.getLogger("afsolvers")

_TYPICAL_ITERATIONS = 100
_TINY = 1 << 14  # entries of X, for which switching BLAS's threads costs more than it saves


@dataclass(frozen=True)
class Inputs:
    """X, Y and the weights, checked in all but the values of X and Y."""

    x: Any
    y: Any
    w: np.ndarray | None
    one_target: bool
    """Whether y came with one axis."""
    dtype: np.dtype
    """That of the results, if it can hold them."""
    features: list[Any] | None
    targets: list[Any] | None
    """The names of the columns, if they have any."""
    own_weights: np.ndarray | None = None
    """n x k, if the targets' weights differ. `w` is then their blend."""
    offset: np.ndarray | None = None
    """n x 1 or n x k."""

    @classmethod
    def parse(
        cls,
        X: Any,
        y: Any,
        sample_weight: Any,
        offset: Any = None,
        *,
        may_weigh_nothing: bool = False,
    ) -> "Inputs":
        if y is None:
            raise ValueError("The elastic net requires y to be passed, but the target y is None.")
        x, targets = as_matrix(X, "X", allow_sparse=True), as_matrix(y, "y", vector=True)
        if x.shape[0] != targets.shape[0]:
            raise ValueError(
                "X and y have inconsistent numbers of samples: "
                f"X has {x.shape[0]} and y has {targets.shape[0]}."
            )
        names = column_names(y)
        targets, w, own = weighted_targets(targets, sample_weight, names)
        if w is not None and not may_weigh_nothing and not w.any():
            raise ValueError("sample_weight is all zero; at least one weight must be positive.")
        return cls(
            x,
            targets,
            w,
            ndim(y) == 1,
            float_dtype(x),
            column_names(X),
            names,
            own,
            as_offset(offset, *targets.shape),
        )

    def less_offset(self) -> "Inputs":
        """For squared error, an offset is the same as other targets."""
        if self.offset is None:
            return self
        return replace(
            self, y=(self.y if is_dask(self.y) else to_host(self.y)) - self.offset, offset=None
        )

    @contextmanager
    def opened(self, device: str, steps: int = 1) -> Iterator[Design]:
        """The samples on the device that suits paths of `steps` penalties, which is then active."""
        (n, p), k = self.x.shape, self.y.shape[1]
        statistics = float(n) * p * (min(n, p) + 2 * k)
        iterations = 2.0 * _TYPICAL_ITERATIONS * min(n, p) ** 2 * k * steps
        design: Design
        if sparse.issparse(self.x):
            backend = choose_backend(device, self.x, statistics)
            design = SparseDesign(backend, self.x, to_host(self.y), self.w)
        else:
            rows = open_rows(device, statistics, self.x, self.y, self.w, flops32=iterations)
            design = DenseDesign(rows)
        own_threads = design.backend.on_host and design.entries > _TINY
        with design.backend.activate(), serial_blas() if own_threads else nullcontext():
            yield design

    def per_target(self, array: np.ndarray) -> Any:
        """An array with a leading axis of targets, less that axis if y had none."""
        return array[0] if self.one_target else array


def plan_for(
    design: Design, options: Options, steps: int, without_l1: bool, streamed: int = 0
) -> Plan:
    """The plan for paths of `steps` penalties, or for a stream that has `streamed` rows in all."""
    xp, direct = design.backend, without_l1 and not options.bounded
    shape = streamed or design.n, design.p, design.k, steps, design.entries
    job = Job(*shape, design.is_sparse, design.is_local, direct, options.solver, streamed > 0)
    speed = rates(xp) if xp.is_gpu else None
    speeds = (speed.float32, speed.factorization, speed.launch) if speed else ()
    plan = make_plan(job, Machine(xp.is_gpu, xp.has_float64, device_budget(xp), *speeds))
    logger.debug("Elastic net on %s: %s", xp.name, plan)
    return plan
