"""The ways to solve some lanes, each by the solver that suits the plan's form and device."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from afsolvers_backends import Array

from ..samples.matrices import HOST, as_row, moved
from .device.iterate import certified, iterate
from .device.ridge import kernel_ridge, ridge
from .host.conjugate import conjugate_gradients
from .host.descent import judged, solve_gram
from .host.qr import solve_precisely
from .host.working_set import solve_by_working_sets
from .model.gram import Gram
from .model.lanes import Controls, Lanes, Solution
from .model.regression import Regression

logger = logging.getLogger("afsolvers")


class Methods(NamedTuple):
    """Each takes lanes, and gives their solution with whatever certificate it has earned."""

    regression: Regression
    gram: Gram
    """The regression's, with the curvature of these lanes' delicate features."""
    controls: Controls

    def directly(self, lanes: Lanes) -> Solution:
        """As ridge."""
        regression, gram = self.regression, self.gram
        if regression.plan.conjugate_steps:
            return conjugate_gradients(regression, gram, lanes, self.controls)
        if gram.matrix is None and not len(gram.penalty.unpenalized):
            return kernel_ridge(regression, lanes)
        return self._certified(lanes, ridge(regression, lanes))

    def iteratively(self, lanes: Lanes) -> Solution:
        """By the plan's method. A pure lasso sees one of each set of duplicate columns."""
        regression, gram, start = self.regression, self.gram, lanes.start
        lanes = self._with_cross(lanes)
        is_lasso = not np.count_nonzero(lanes.a2) and lanes.a1.all()
        if not is_lasso or (fewer := regression.without_twins) is regression:
            return self._iterated(lanes)
        if start is not None:
            spare = gram.penalty.movable & ~fewer.gram.penalty.movable
            start = start * as_row(regression.xp, 1.0 - spare)
        found = self._for(fewer)._iterated(replace(lanes, start=start))
        whole = self._certified(lanes, moved(found.xp, regression.xp, found.coefs))
        return replace(whole, iterations=found.iterations)

    def on_host(self, lanes: Lanes) -> Solution:
        """By descent, for what the device has left unproven."""
        return self._for(self.regression.on_host)._descended(lanes.on(HOST), with_admm=False)

    def precisely(self, lanes: Lanes) -> Solution:
        """On a QR factor."""
        return solve_precisely(self.regression, replace(lanes, xy=None).on(HOST), self.controls)

    def _for(self, other: Regression) -> "Methods":
        return Methods(other, other.gram.given(self.gram.curvature), self.controls)

    def _with_cross(self, lanes: Lanes) -> Lanes:
        """A plan for ridge on the samples leaves out X'y, which the other methods need."""
        if lanes.xy is not None:
            return lanes
        return replace(lanes, xy=self.regression.cross(lanes.targets))

    def _iterated(self, lanes: Lanes) -> Solution:
        plan, device, gram = self.regression.plan, self.regression.device, self.gram
        if plan.method in ("descent", "cd"):
            return self._descended(lanes, with_admm=plan.method == "descent")
        patience = plan.patience if plan.method == "proximal" else 0
        found = iterate(
            device,
            gram,
            lanes,
            self.controls,
            patience,
            device is gram.xp,
            plan.probes,
            plan.abreast,
        )
        if device is not gram.xp and len(gram.norms) <= self.controls.exact_size:
            # float32 can't give a small problem its last digits.
            retry(lanes, found, found.iterations < self.controls.max_iter, self.on_host)
        return found

    def _descended(self, lanes: Lanes, with_admm: bool) -> Solution:
        if self.gram.matrix is None:
            return solve_by_working_sets(self.regression, self.gram, lanes, self.controls)
        return solve_gram(self.gram, lanes, self.controls, with_admm)

    def _certified(self, lanes: Lanes, coefs: Array) -> Solution:
        regression, gram, lanes = self.regression, self.gram, self._with_cross(lanes)
        if not gram.xp.on_host:
            return certified(gram, lanes, coefs)
        coefs, steps = np.ascontiguousarray(coefs), lanes.a1.shape[1]
        if gram.matrix is None and gram.samples is None:
            gradients = regression.gradients(coefs, lanes.targets.repeat(steps))
        else:
            gradients = gram.times(coefs)
            paths = gradients.reshape(-1, steps, coefs.shape[1])
            np.subtract(lanes.xy[:, None], paths, out=paths)
        return judged(gram, lanes, Solution.unproven(HOST, lanes, coefs), gradients)


def retry(
    lanes: Lanes, out: Solution, chosen: np.ndarray, method: Callable[[Lanes], Solution]
) -> None:
    """Give some lanes to `method`, from where they are."""
    where = np.nonzero(chosen)
    if not len(where[0]):
        return
    logger.debug(
        "%d of %d lanes are solved %s",
        len(where[0]),
        chosen.size,
        method.__name__.replace("_", " "),
    )
    before = out.apart(where)
    found = method(lanes.apart(where, moved(out.xp, lanes.xp, before.coefs)))
    found.iterations += before.iterations
    out.put(where, found)
