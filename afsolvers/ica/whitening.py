"""The `Whitening` transformer."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from ..runtime.memory import require_memory
from ..samples.checks import all_or_nothing, check_choice, check_features
from ..samples.cluster import open_rows
from ..samples.frames import naming_columns
from ..samples.inputs import as_matrix, as_weights, float_dtype
from .covariance import Covariance, covariance
from .principal import Principal, Spectrum, count_above_noise, spectrum
from .storage import Storage, storage
from .transformer import LinearTransformer
from .wild import refuse_sentinels

_MATRICES = ("components_", "mixing_")
_DERIVED = (*_MATRICES, "axes_", "explained_variance_", "n_pcs_", "rank_", "_factors")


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

    _storage: Storage | None = None
    _scatter: np.ndarray | None

    def __init__(self, method: str = "zca", *, n_pcs: int | str = "all", device: str = "auto"):
        self.method = method
        self.n_pcs = n_pcs
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit X of shape (n_samples, n_channels), with optional weights of shape (n_samples,)."""
        with all_or_nothing(self):
            self._absorb(X, sample_weight, reset=True, stream=False)
            self._decompose()
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of one row or more. The result is that of `fit` on all rows so far.

        The matrices are worked out at their first use, so a batch costs only its own products.
        """
        with all_or_nothing(self):
            self._absorb(X, sample_weight, reset=not hasattr(self, "mean_"), stream=True)
        return self

    def _absorb(self, X: Any, sample_weight: Any, *, reset: bool, stream: bool) -> None:
        check_choice("method", self.method, ("zca", "pca"))
        check_n_pcs(self.n_pcs)
        matrix = as_matrix(X, "X")
        check_features(self, X, matrix, reset=reset)
        n, p = matrix.shape
        weights = as_weights(sample_weight, n)
        arrays = (matrix,) if weights is None else (matrix, None, weights)
        rows = open_rows(self.device, float(n) * p * min(n, p), *arrays)
        before, dtype = (None, float_dtype(matrix)) if reset else (self._seen(), self.mean_.dtype)
        with naming_columns(X=X):
            seen = covariance(rows, before)
        stored = storage(rows, None if reset else self._storage, stream=stream)
        refuse_sentinels(rows, seen, stored, dtype, before)
        self._store(seen, stored, dtype, rows.backend.name)

    def _seen(self) -> Covariance:
        if self._scatter is None:
            raise ValueError(
                "This Whitening belongs to an EFICA of more channels than samples, and holds only "
                "the directions kept. Fit a Whitening of its own to add samples to."
            )
        return Covariance(self.n_samples_seen_, self._mean, self._scatter)

    def _store(self, seen: Covariance, stored: Storage, dtype: np.dtype, device: str) -> None:
        self.n_samples_seen_, self._mean, self._scatter = seen.weight, seen.mean, seen.matrix
        self.mean_, self.device_, self._storage = seen.mean.astype(dtype), device, stored
        for name in _DERIVED:
            self.__dict__.pop(name, None)

    def _decompose(self) -> None:
        rounding = self._storage.rounding if self._storage else np.zeros_like(self._mean)
        found = spectrum(self._seen(), rounding, self.mean_.dtype)
        count = count_directions(self.n_pcs, found, self.n_samples_seen_)
        self._keep(found.first(count), found.rank)

    def _keep(self, kept: Principal, rank: int) -> None:
        dtype, wide = self.mean_.dtype, self._seen().wide
        self.axes_, self.explained_variance_ = (
            kept.axes.astype(dtype, copy=False),
            kept.deviations**2,
        )
        self.n_pcs_, self.rank_ = len(kept.axes), rank
        components, mixing = kept.whitener, kept.colourer
        if self.method == "zca" and wide:  # the products would be channels x channels
            self._factors = components.astype(dtype, copy=False), mixing.astype(dtype, copy=False)
            return
        if self.method == "zca":
            components, mixing = kept.axes.T @ components, mixing @ kept.axes
        self.components_, self.mixing_ = components.astype(dtype), mixing.astype(dtype)

    def _factored(self) -> bool:
        return bool(self.n_pcs_) and "_factors" in vars(self)

    def _forward(self) -> list[np.ndarray]:
        return [self._factors[0].T, self.axes_] if self._factored() else super()._forward()

    def _backward(self) -> list[np.ndarray]:
        return [self.axes_.T, self._factors[1].T] if self._factored() else super()._backward()

    def __getattr__(self, name: str) -> Any:
        if name not in _DERIVED or "mean_" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if "rank_" not in vars(self):
            try:
                self._decompose()
            except ValueError as error:
                raise NotFittedError(f"The samples so far can't be whitened. {error}") from None
        if name in _MATRICES and self._factored():
            first, second = self._forward() if name == "components_" else self._backward()
            p = len(first)
            require_memory(first.itemsize * p * p, f"The {p:,} x {p:,} {name}", 'Use "pca".')
            return second.T @ first.T
        return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if state.get("_scatter") is not None and self._seen().wide:
            # The same products, from rows that are no longer the samples themselves.
            state["_scatter"] = np.linalg.qr(state["_scatter"], "r")
        return state


def fitted_whitening(
    unfitted: Whitening, seen: Covariance, kept: Principal, rank: int, *source: Any
) -> Whitening:
    """Complete a `Whitening` from what is already at hand. `source` is the samples' `Storage`,
    their dtype and their device."""
    unfitted._store(seen, *source)
    unfitted._keep(kept, rank)
    if seen.wide:
        unfitted._scatter = None  # as large as the data
    return unfitted


def check_n_pcs(n_pcs: Any) -> None:
    """Require a positive integer, "all" or "auto"."""
    if not (n_pcs in ("all", "auto") if isinstance(n_pcs, str) else _is_count(n_pcs)):
        raise ValueError(f"n_pcs must be a positive integer, 'all' or 'auto', got {n_pcs!r}.")


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and int(value) >= 1


def count_directions(n_pcs: int | str, found: Spectrum, n_samples: float) -> int:
    """How many of the directions `n_pcs` asks for."""
    if n_pcs == "auto":
        return count_above_noise(found.deviations, n_samples)
    count = found.rank if n_pcs == "all" else int(n_pcs)
    require_rank("n_pcs", count, found.rank)
    return count


def require_rank(name: str, count: int, rank: int) -> None:
    """Refuse more directions than the data have."""
    if count > rank:
        raise ValueError(
            f"{name}={count} exceeds the rank of X, which is {rank}. Flat channels, an average "
            "reference and too few samples each lower the rank, and a direction that holds only "
            f"rounding doesn't count. Ask for at most {rank}."
        )
