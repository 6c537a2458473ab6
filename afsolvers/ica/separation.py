"""The stages of EFICA in order, from whitened samples to an unmixing matrix."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from ..samples.rows import Rows
from .gaussianity import histograms
from .heavy_tails import sharpened
from .interference import predicted_isr
from .larger_space import tune_in_larger_space
from .passes import has_pilot
from .refinement import fine_tune
from .saddle import leave_saddles
from .second_look import second_look
from .start import Random, starting_rows
from .symmetric import Estimate, Symmetric, orthonormal

logger = logging.getLogger(__name__)

_SADDLE_TESTS = 2


@dataclass(frozen=True)
class Separation:
    """The estimates of both iterative stages, the final one ordered from the least Gaussian."""

    symmetric: Estimate
    tuned: Estimate
    isr: np.ndarray
    shares: np.ndarray
    """The histograms of the sources."""


def separate(
    rows: Rows,
    n_components: int,
    w_init: np.ndarray | None,
    stage: Symmetric,
    *,
    max_iter: int,
    tol_finetune: float,
    max_iter_finetune: int,
    rng: Random,
) -> Separation:
    """Separate `rows`, which have zero mean and unit covariance."""
    complete = n_components == rows.widths[0]
    # After a start from a part of the rows, tuning makes good whatever one step leaves.
    near = complete and max_iter_finetune > 0 and w_init is None and has_pilot(rows)
    if w_init is None:
        w_init = starting_rows(rows, n_components, stage, rng)
    else:
        w_init = orthonormal(w_init)
    symmetric = _past_saddles(rows, w_init, stage, max_iter, near)
    unmixing, shares = second_look(rows, symmetric.unmixing, stage)
    tune = fine_tune if complete else tune_in_larger_space
    tuned = tune(rows, unmixing, shares, tol_finetune, max_iter_finetune, stage.tick)
    sharper = sharpened(rows, tuned) if max_iter_finetune else None
    if sharper is not None:
        measured = fine_tune(rows, sharper, histograms(rows, sharper), tol_finetune, 0, stage.tick)
        tuned = replace(measured, n_iter=tuned.n_iter, converged=tuned.converged, untaken=0.0)
    logger.info("EFICA: %d symmetric and %d tuning iterations", symmetric.n_iter, tuned.n_iter)
    order = np.argsort(-tuned.scores.negentropy, kind="stable")
    final = Estimate(tuned.unmixing[order], tuned.n_iter, tuned.converged)
    return Separation(
        symmetric, final, predicted_isr(rows, tuned)[order][:, order], tuned.shares[order]
    )


def _past_saddles(
    rows: Rows, start: np.ndarray, stage: Symmetric, max_iter: int, near: bool
) -> Estimate:
    estimate = stage.run(rows, start, max_iter, near)
    for _ in range(_SADDLE_TESTS):
        if estimate.n_iter == max_iter:
            break
        turned = leave_saddles(rows, estimate.unmixing, stage.contrast)
        if turned is None:
            break
        logger.info("The saddle test turned some pairs of components")
        again = stage.run(rows, turned, max_iter - estimate.n_iter)
        estimate = replace(again, n_iter=estimate.n_iter + again.n_iter)
    return estimate
