"""The `Whitening` transformer."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from ..samples.checks import all_or_nothing, check_choice, check_features
from ..samples.cluster import open_rows
from ..samples.inputs import as_matrix, as_weights, float_dtype
from ..samples.moments import Moments, moments
from .principal import Principal, count_above_noise, principal_directions
from .transformer import LinearTransformer

_DERIVED = ("components_", "mixing_", "axes_", "explained_variance_", "n_pcs_", "rank_")


class Whitening(LinearTransformer):
    """Decorrelate channels and scale them to unit variance.

    Flat and linearly dependent channels are detected, whatever their units, and not amplified.

    Parameters
    ----------
    method : {"zca", "pca"}, default="zca"
        "pca" gives one column for each principal direction kept. "zca" turns those back to the
        channels' axes, which changes the data least: it gives one column for each channel, and
        their covariance has rank `n_pcs_`.
    n_pcs : int, "all" or "auto", default="all"
        How many principal directions to keep: that many, the numerical rank, or those above a flat
        floor of noise (all of them if the spectrum has no such floor).
    device : str, default="auto"
        Where the passes over the samples run; see `afsolvers.devices()`.

    Attributes
    ----------
    components_ : ndarray of shape (n_outputs, n_channels)
        The whitening matrix, for centred data.
    mixing_ : ndarray of shape (n_channels, n_outputs)
        The way back.
    mean_ : ndarray of shape (n_channels,)
    axes_ : ndarray of shape (n_pcs_, n_channels)
        The principal directions kept.
    explained_variance_ : ndarray of shape (n_pcs_,)
        The variance along each, with divisor n.
    n_pcs_, rank_ : int
        How many directions are kept, and how many there are.
    n_samples_seen_ : float
        The number of samples so far, or the sum of their weights.
    device_ : str
        The device that ran.

    Examples
    --------
    >>> import numpy as np
    >>> from afsolvers import Whitening
    >>> X = np.random.default_rng(0).normal(size=(1000, 2)) @ [[2, 1, 3], [0, 1, 1]]
    >>> white = Whitening("pca").fit_transform(X)
    >>> white.shape, np.allclose(white.T @ white / 1000, np.eye(2))
    ((1000, 2), True)
    """

    def __init__(self, method: str = "zca", *, n_pcs: int | str = "all", device: str = "auto"):
        self.method = method
        self.n_pcs = n_pcs
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit X of shape (n_samples, n_channels), with optional weights of shape (n_samples,)."""
        with all_or_nothing(self):
            self._absorb(X, sample_weight, reset=True)
            self._decompose()
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of one row or more. The result is that of `fit` on all rows so far.

        The matrices are worked out at their first use, so a batch costs only its own products.
        """
        with all_or_nothing(self):
            self._absorb(X, sample_weight, reset=not hasattr(self, "mean_"))
        return self

    def _absorb(self, X: Any, sample_weight: Any, *, reset: bool) -> None:
        check_choice("method", self.method, ("zca", "pca"))
        check_n_pcs(self.n_pcs)
        matrix = as_matrix(X, "X")
        check_features(self, X, matrix, reset=reset)
        n, p = matrix.shape
        weights = as_weights(sample_weight, n)
        arrays = (matrix,) if weights is None else (matrix, None, weights)
        rows = open_rows(self.device, float(n) * p * p, *arrays)
        seen = moments(rows, noun="channel")
        dtype = float_dtype(matrix)
        if not reset:
            before = Moments(
                self.n_samples_seen_, self._mean, seen.y_mean, self._scatter, seen.xy, seen.yy
            )
            seen, dtype = before + seen, self.mean_.dtype
        self._store(seen, dtype, rows.backend.name)

    def _store(self, seen: Moments, dtype: np.dtype, device: str) -> None:
        self.n_samples_seen_, self._mean, self._scatter = seen.weight, seen.x_mean, seen.xx
        self.mean_, self.device_ = seen.x_mean.astype(dtype), device
        for name in _DERIVED:
            self.__dict__.pop(name, None)

    def _decompose(self) -> None:
        found = principal_directions(
            self.n_samples_seen_, self._mean, self._scatter, self.mean_.dtype
        )
        self._keep(found, count_directions(self.n_pcs, found, self.n_samples_seen_))

    def _keep(self, found: Principal, count: int) -> None:
        kept, dtype = found.first(count), self.mean_.dtype
        components, mixing = kept.whitener, kept.colourer
        if self.method == "zca":
            components, mixing = kept.axes.T @ components, mixing @ kept.axes
        self.components_, self.mixing_ = components.astype(dtype), mixing.astype(dtype)
        self.axes_, self.explained_variance_ = kept.axes.astype(dtype), kept.deviations**2
        self.n_pcs_, self.rank_ = count, len(found.axes)

    def __getattr__(self, name: str) -> Any:
        if name not in _DERIVED or "mean_" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        try:
            self._decompose()
        except ValueError as error:
            raise NotFittedError(f"The samples so far can't be whitened. {error}") from None
        return vars(self)[name]


def fitted_whitening(
    unfitted: Whitening, seen: Moments, found: Principal, dtype: np.dtype, device: str
) -> Whitening:
    """Complete a `Whitening` with an integer `n_pcs` from statistics that are already at hand."""
    unfitted._store(seen, dtype, device)
    unfitted._keep(found, int(unfitted.n_pcs))
    return unfitted


def check_n_pcs(n_pcs: Any) -> None:
    """Require a positive integer, "all" or "auto"."""
    if not (n_pcs in ("all", "auto") if isinstance(n_pcs, str) else _is_count(n_pcs)):
        raise ValueError(f"n_pcs must be a positive integer, 'all' or 'auto', got {n_pcs!r}.")


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and int(value) >= 1


def count_directions(n_pcs: int | str, found: Principal, n_samples: float) -> int:
    """How many of the directions `n_pcs` asks for."""
    if n_pcs == "auto":
        return count_above_noise(found.deviations, n_samples)
    count = len(found.axes) if n_pcs == "all" else int(n_pcs)
    require_rank("n_pcs", count, len(found.axes))
    return count


def require_rank(name: str, count: int, rank: int) -> None:
    """Refuse more directions than the data have."""
    if count > rank:
        raise ValueError(
            f"{name}={count} exceeds the rank of X, which is {rank}. Flat channels, an average "
            f"reference and too few samples each lower the rank. Ask for at most {rank}."
        )
