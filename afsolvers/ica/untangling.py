"""The way out of blends: turn dependent pairs, and separate knots of several rows afresh."""

import numpy as np

from ..runtime.progress import silent
from ..samples.rows import Rows
from .contrasts import CONTRASTS
from .gaussianity import entropies
from .pairs import LEAST_GAIN, Pairs, examine_pairs
from .passes import whitened
from .start import warm_up
from .symmetric import Symmetric, orthonormal

_MOST_SWEEPS = 20
# No source is in the blind spot of both of these and of logcosh, unless it is nearly Gaussian.
_OTHER_VIEWS = [Symmetric(CONTRASTS[fun], 1e-3, silent) for fun in ("skewness", "kurtosis")]


def untangled(pairs: Pairs, *, knots: bool) -> np.ndarray | None:
    """Rows that are more independent than those of `pairs`, or None if none are found.

    Separating the `knots` afresh costs far more than turning pairs.
    """
    sample, best = pairs.sample, _swept(pairs)
    for stage in _OTHER_VIEWS if knots else ():
        knot = best.knotted
        if not knot.any():
            break
        basis = orthonormal(best.unmixing[knot])
        subspace = whitened(sample, None, basis, np.float32)
        start = warm_up(subspace, np.eye(len(basis)), stage) @ basis
        fresh = _swept(examine_pairs(sample, start)).unmixing
        gain = _dependence(sample, best.unmixing[knot]) - _dependence(sample, fresh)
        if gain > len(fresh) * LEAST_GAIN / sample.n:
            unmixing = best.unmixing.copy()
            unmixing[knot] = fresh
            best = _swept(examine_pairs(sample, unmixing))
    return None if best is pairs else best.unmixing


def _swept(pairs: Pairs) -> Pairs:
    for _ in range(_MOST_SWEEPS):
        turned = pairs.turned()
        if turned is None:
            break
        pairs = examine_pairs(pairs.sample, turned)
    return pairs


def _dependence(sample: Rows, unmixing: np.ndarray) -> float:
    """The rows' mutual information, up to a constant of their span."""
    return entropies(sample, unmixing).sum() - np.linalg.slogdet(unmixing @ unmixing.T)[1] / 2
