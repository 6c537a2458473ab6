"""Lanes without an L1 penalty or bounds, solved directly."""

from functools import partial

import numpy as np
from scipy import linalg

from ..runtime.threads import interruptible
from ..samples.factor import Factor
from .compiled import EPS, L2, NORM
from .problem import Lanes, Quadratic

_FEW = 8  # up to this many distinct penalties, a factorization for each beats one decomposition
TRUSTED = 1e-9
"""The least eigenvalue of a Gram matrix with a unit diagonal that leaves 7 digits of a solution."""


def among(gram: np.ndarray, features: np.ndarray) -> np.ndarray:
    """The Gram matrix of the features at some sorted indices."""
    return gram if len(features) == len(gram) else gram[np.ix_(features, features)]


def _cholesky(gram: np.ndarray, diagonal: np.ndarray) -> np.ndarray | None:
    """LAPACK's lower factor of `gram` plus a diagonal, or None if that isn't positive definite."""
    shifted = gram.copy()
    shifted.flat[:: len(gram) + 1] += diagonal
    factor, failed = interruptible(
        lambda: linalg.lapack.dpotrf(shifted.T, lower=1, clean=0, overwrite_a=1), len(gram) ** 3
    )
    return None if failed else factor


def is_well_conditioned(gram: np.ndarray) -> bool:
    """Whether a Gram matrix determines its least-squares solution. Zero columns don't count."""
    squares = gram.diagonal()
    return _cholesky(gram, np.where(squares > 0, -TRUSTED * squares, 1.0)) is not None


def ridge_on_gram(problem: Quadratic, lanes: Lanes) -> np.ndarray:
    """Coefficients (k, steps, p) that ignore any L1 penalty, for `finish` to certify."""
    live = np.flatnonzero(problem.movable)
    gram, weights = among(problem.gram, live), problem.table[L2, live]
    xy, strengths = problem.xy[lanes.targets].take(live, 1), np.unique(lanes.a2)
    coefs = np.zeros((*lanes.a2.shape, len(problem.gram)))
    if len(strengths) > _FEW and weights.min() > 0:
        roots = np.sqrt(weights)
        scaled = gram / roots / roots[:, None]
        values, vectors = interruptible(lambda: np.linalg.eigh(scaled), 10 * len(live) ** 3)
        filtered = (xy / roots @ vectors)[:, None] / (np.maximum(values, 0) + lanes.a2[..., None])
        coefs[..., live] = filtered @ vectors.T / roots
        return coefs
    # Dependent unpenalized columns would otherwise leave the matrix singular.
    damping = np.where(weights > 0, 0, 4 * EPS * len(live) * gram.diagonal())
    for a2 in strengths:
        rows, steps = np.nonzero(lanes.a2 == a2)
        factor = _cholesky(gram, a2 * weights + damping)
        if factor is not None:  # else `finish` descends from zero
            solve = partial(linalg.lapack.dpotrs, factor, xy[rows].T, lower=1)
            found = np.zeros((len(rows), coefs.shape[2]))
            found[:, live] = interruptible(solve, 2 * gram.size * len(rows))[0].T
            coefs[rows, steps] = found
    return coefs


def _spectral(a: np.ndarray, z: np.ndarray, a2: np.ndarray) -> np.ndarray:
    """argmin |z - a b|^2 + a2 |b|^2 as (k, steps, p), given full row rank or a2 well above 0."""
    if a2.min() > TRUSTED * np.einsum("ij,ij->", a, a):
        values, u = np.linalg.eigh(a @ a.T)
        dual = (z.T @ u)[:, None] / (values + a2[..., None])
        return (dual.reshape(-1, len(a)) @ u.T @ a).reshape(*a2.shape, -1)
    # QR iteration on columns of falling length keeps the short ones' relative accuracy.
    lengths = np.linalg.norm(a, axis=0)
    order, graded = np.argsort(-lengths), lengths.max() > 1e5 * lengths.min()
    v, s, ut = linalg.svd(a[:, order].T, False, lapack_driver="gesvd" if graded else "gesdd")
    gain = s / np.maximum(s * s + a2[..., None], np.finfo(float).tiny)
    return ((ut @ z).T[:, None] * gain) @ v[np.argsort(order)].T


def _independent_rows(a: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """An orthonormal basis of what `a` spans beyond rounding error, whatever the columns' units."""
    scaled = (
        np.transpose(np.linalg.qr((a / norms).T, "r")) if a.shape[1] > 2 * len(a) else a / norms
    )
    u, s, _ = np.linalg.svd(scaled, full_matrices=False)
    return u[:, s > EPS * (32 + len(s) ** 0.5) * max(s[0], 1)]


def _any_rank(
    a: np.ndarray, z: np.ndarray, a2: np.ndarray, weights: np.ndarray, norms: np.ndarray
) -> np.ndarray:
    """Ridge with penalty `weights`; at a2 = 0, the solution of least weighted norm."""
    coefs, free = np.zeros((*a2.shape, a.shape[1])), weights == 0
    roots = np.sqrt(weights[~free])
    b, left = a[:, ~free], z
    if free.any():
        basis = _independent_rows(a[:, free], norms[free])
        b, left = b - basis @ (basis.T @ b), z - basis @ (basis.T @ z)
    if b.size and a2.min() <= TRUSTED * (norms[~free] ** 2 / weights[~free]).sum():
        spanned = _independent_rows(b, norms[~free])
        b, left = spanned.T @ b, spanned.T @ left
    if b.size:
        coefs[..., ~free] = _spectral(b / roots, left, a2) / roots
    if free.any():
        left = (z.T[:, None] - coefs @ a.T).reshape(-1, len(a)) @ basis
        fitted = _spectral(basis.T @ a[:, free], left.T, np.zeros((len(left), 1)))
        coefs[..., free] = fitted.reshape(*a2.shape, -1)
    return coefs


def _full_rank(data: Factor, norms: np.ndarray, ridge: np.ndarray) -> np.ndarray | None:
    """Coefficients (k, p) from a triangular factor, or None if its columns are dependent."""
    rcond = linalg.lapack.dtrcon(data.r / norms)[0]
    if rcond < 16 * EPS:
        return None
    if (ridge / norms**2).max() > 1e-10 * rcond**2:  # else it changes nothing in ten digits
        data = data.with_rows(np.diag(np.sqrt(ridge)), np.zeros_like(data.z), len(norms))
    return linalg.solve_triangular(data.r, data.z, check_finite=False).T


def ridge_on_factor(data: Factor, problem: Quadratic, lanes: Lanes) -> np.ndarray:
    """Coefficients (k, steps, p) for any penalty down to 0, where they have the least norm."""
    live = np.flatnonzero(problem.movable)
    weights, norms = problem.table[L2, live], problem.table[NORM, live]
    coefs = np.zeros((*lanes.a2.shape, len(problem.origin)))
    a, z = data.r, data.z[:, lanes.targets]
    if len(live) < a.shape[1]:
        a = a[:, live]
    if not (len(live) and len(a)):
        return coefs

    def solve() -> np.ndarray:
        if len(a) >= len(live) and lanes.a2.min() == lanes.a2.max():
            square = len(a) == len(live) == data.r.shape[1]
            cut = len(a) if square else 0
            tall = Factor(0, a[0], z[0], a[:cut], z[:cut], np.zeros(z.shape[1]))
            found = _full_rank(
                tall if square else tall.with_rows(a, z), norms, lanes.a2[0, 0] * weights
            )
            if found is not None:
                return found[:, None]
        return _any_rank(a, z, lanes.a2, weights, norms)

    coefs[..., live] = interruptible(solve, a.size * (10 * min(a.shape) + lanes.a2.size))
    return coefs
