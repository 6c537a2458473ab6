"""The stages of EFICA in order, from whitened samples to an unmixing matrix."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from ..samples.rows import Rows
from .interference import predicted_isr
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
    if w_init is None:
        w_init = starting_rows(rows, n_components, stage, rng)
    else:
        w_init = orthonormal(w_init)
    symmetric = _past_saddles(rows, w_init, stage, max_iter)
    unmixing, shares = second_look(rows, symmetric.unmixing, stage)
    tuned, scores = fine_tune(rows, unmixing, shares, tol_finetune, max_iter_finetune, stage.tick)
    logger.info("EFICA: %d symmetric and %d tuning iterations", symmetric.n_iter, tuned.n_iter)
    order = np.argsort(-scores.negentropy, kind="stable")
    isr = predicted_isr(scores, rows.n, rows.widths[0])
    return Separation(
        symmetric, replace(tuned, unmixing=tuned.unmixing[order]), isr[order][:, order]
    )


def _past_saddles(rows: Rows, start: np.ndarray, stage: Symmetric, max_iter: int) -> Estimate:
    estimate = stage.run(rows, start, max_iter)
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
