"""A ridge's error at any strength, from its errors at a few.

As a function of the strength, the error is rational, with poles at minus the eigenvalues. An
interpolant with some of those poles converges geometrically, the faster the narrower the spectrum
(Beckermann and Townsend, 2017).
"""

from typing import NamedTuple

import numpy as np

from afsolvers_backends import Array, Backend

_TOLERANCE = 1e-7  # of each direction's largest gain
_LEAST_ERROR = 1e-3  # of a curve's largest, or of the target's variance, that leaves enough digits
_CANDIDATES = 80  # strengths, and eigenvalues


class Nodes(NamedTuple):
    """Strengths, and their barycentric weights."""

    strengths: np.ndarray
    weights: np.ndarray

    @classmethod
    def between(cls, least: float, most: float, values: np.ndarray, fewer: int) -> "Nodes | None":
        """For eigenvalues of at most 1, by complete pivoting. None if it takes `fewer` or more."""
        tried = np.geomspace(least, most, _CANDIDATES)
        poles = np.geomspace(values.min() + least, values.max() + least, _CANDIDATES) - least
        error = (poles + least) / (poles + tried[:, None])
        # The first pole is at infinity, for the constant.
        error *= (tried[:, None] - most) / (poles + most)
        nodes = [most]
        chosen: list[float] = []
        while len(nodes) < fewer:
            i, j = np.unravel_index(np.abs(error).argmax(), error.shape)
            if abs(error[i, j]) < _TOLERANCE:
                at = np.sort(nodes)[:, None]  # in order, so that no factor is extreme
                apart = (at - at.T)[~np.eye(len(at), dtype=bool)].reshape(len(at), -1)
                weights = ((at + np.sort(chosen)) / apart).prod(1)
                return cls(at[:, 0], weights / np.abs(weights).max())
            error *= ((tried - tried[i]) / (tried + poles[j]))[:, None]
            error *= (poles - poles[j]) / (poles + tried[i])
            nodes.append(tried[i])
            chosen.append(poles[j])
        return None

    def curves(
        self, xp: Backend, known: np.ndarray, strengths: np.ndarray, yy: np.ndarray
    ) -> np.ndarray:
        """`interpolated` of host arrays, with NaN for a target whose least error is too small."""
        found = self.interpolated(xp, *(xp.upload(a, np.float64) for a in (known, strengths)))
        (errors,) = xp.download(found)
        sure = errors.min(1) >= _LEAST_ERROR * np.maximum(known.max(1), yy)
        return np.where(sure[:, None], errors, np.nan)

    def interpolated(self, xp: Backend, errors: Array, strengths: Array) -> Array:
        """Rows of errors at these nodes, at rows of other strengths."""
        above = below = 0.0 * strengths
        for i, (node, weight) in enumerate(zip(self.strengths, self.weights, strict=True)):
            known = xp.take(errors, slice(i, i + 1), 1)
            above, below = xp.fuse(_add)(above, below, strengths, known, float(node), float(weight))
        return above / below


def _add(xp: Backend, above: Array, below: Array, at: Array, *node: Array) -> tuple[Array, Array]:
    error, strength, weight = node
    term = weight / xp.where(xp.abs(at - strength) > 0.0, at - strength, 1e-30 * at)
    return above + term * error, below + term
