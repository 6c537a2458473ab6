"""The `EFICA` estimator."""

import warnings
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..runtime.progress import Tick, progress
from ..runtime.threads import serial_blas
from ..samples.checks import all_or_nothing, check_choice, check_count, check_features, check_number
from ..samples.cluster import open_rows
from ..samples.frames import naming_columns
from ..samples.inputs import as_matrix, float_dtype, to_host
from ..samples.rows import Rows
from .contrasts import CONTRASTS
from .covariance import Covariance, covariance
from .passes import whitened
from .principal import Principal, Spectrum, count_explaining, peak_signs, spectrum
from .separation import Separation, separate
from .start import Random, generator
from .storage import storage
from .symmetric import Symmetric
from .transformer import LinearTransformer
from .whitening import Whitening, check_n_pcs, count_directions, fitted_whitening, require_rank
from .wild import Decomposition, name_rows, refuse_sentinels, without_wild_rows

_TYPICAL_PASSES = 20


class EFICA(LinearTransformer):
    """Efficient FastICA: independent component analysis with accuracy near the Cramer-Rao bound.

    Symmetric FastICA and a saddle test find the sources. Each then gets a score function fitted to
    its own distribution, and the unmixing is tuned and refined with those. Sources have unit
    variance, come least Gaussian first, and correlate positively with their closest channel.

    Parameters
    ----------
    n_components : int or float, optional
        How many sources to find, or the share of the variance that they must hold. By default
        `w_init`'s rows, else the data's numerical rank, unless `n_pcs` keeps fewer.
    whiten : {"zca", "pca", False}, default="zca"
        The coordinates of `whitening_`, `unmixing_` and `w_init`; the sources are the same.
        False is for data that are white already, and makes those coordinates the channels.
    n_pcs : int, "all" or "auto", optional
        How many principal directions to search; see `Whitening`. By default `n_components`, as in
        FastICA. With more, the least Gaussian sources found in that larger space are returned.
    fun : {"logcosh", "gauss", "kurtosis", "skewness", "rati", "exp1"}, default="logcosh"
        The contrast of the symmetric stage.
    w_init : array of shape (n_components, n_whitened), optional
        Where to start, like `unmixing_`. By default the start is drawn from the loudest samples.
    tol : float, default=1e-4
        The symmetric stage ends when no row would turn by an angle whose 1 - cos exceeds this.
    tol_finetune : float, default=1e-5
        Tuning ends when no row's step would remove this much mutual information, in nats a sample
        for each component.
    max_iter, max_iter_finetune : int, default=200 and 50
        The most passes over the samples that each of the two stages may iterate. A
        `max_iter_finetune` of 0 turns tuning off.
    device : str, default="auto"
        Where the passes over the samples run; see `afsolvers.devices()`.
    random_state : int, RandomState or Generator, optional
        Seeds the start.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_channels)
        From centred channels to sources.
    mixing_ : ndarray of shape (n_channels, n_components)
        Each source's pattern over the channels.
    mean_ : ndarray of shape (n_channels,)
    unmixing_ : ndarray of shape (n_components, n_whitened)
        From the output of `whitening_` to sources.
    whitening_ : Whitening, or None if `whiten` is False
    isr_ : ndarray of shape (n_components, n_components)
        The predicted interference-to-signal ratio: `isr_[k, l]` is the power of source l in
        estimate k, relative to source k's. It is 1 for two Gaussian or dependent sources, which no
        ICA can separate. The diagonal has the leak from directions that no component spans.
        `isr_.sum(1)` rates each component.
    n_iter_, n_iter_finetune_ : int
        The iterations of each stage on all the samples.
    converged_ : bool
        If False, `fit` also raised a `ConvergenceWarning`.
    device_ : str
        The device that ran.

    Examples
    --------
    >>> import numpy as np
    >>> from afsolvers import EFICA
    >>> rng = np.random.default_rng(0)
    >>> sources = np.column_stack([rng.laplace(size=5000), rng.uniform(size=5000)])
    >>> X = sources @ [[1, 2], [3, 1]]
    >>> ica = EFICA(random_state=0).fit(X)
    >>> np.abs(np.corrcoef(ica.transform(X).T, sources.T)[:2, 2:]).max(1).round(2)
    array([1., 1.])
    >>> ica.remove_components(X, [0]).shape
    (5000, 2)
    """

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        whiten: str | bool = "zca",
        n_pcs: int | str | None = None,
        fun: str = "logcosh",
        w_init: Any = None,
        tol: float = 1e-4,
        tol_finetune: float = 1e-5,
        max_iter: int = 200,
        max_iter_finetune: int = 50,
        device: str = "auto",
        random_state: Any = None,
        verbose: bool = False,
    ):
        self.n_components = n_components
        self.whiten = whiten
        self.n_pcs = n_pcs
        self.fun = fun
        self.w_init = w_init
        self.tol = tol
        self.tol_finetune = tol_finetune
        self.max_iter = max_iter
        self.max_iter_finetune = max_iter_finetune
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit X of shape (n_samples, n_channels). `y` is ignored."""
        self._check_options()
        w_init, rng = self._checked_w_init(), generator(self.random_state)
        with all_or_nothing(self), naming_columns(X=X), serial_blas():
            matrix = as_matrix(X, "X")
            check_features(self, X, matrix, reset=True)
            rows, dtype = self._open(matrix, w_init), float_dtype(matrix)
            with progress(self.verbose, "EFICA", None, "pass") as tick:
                decompose = partial(self._decompose, w_init=w_init, dtype=dtype, rng=rng, tick=tick)
                everything = decompose(rows)
                found, left_out = without_wild_rows(rows, everything, decompose)
            self.device_, self.whitening_ = rows.backend.name, None
            self._store(found, everything.seen, dtype)
            if self.whiten:
                count = len(found.space.axes)
                whitening = Whitening(str(self.whiten), n_pcs=count, device=self.device)
                check_features(whitening, X, matrix, reset=True)
                parts = found.seen, found.space, found.rank, found.stored, dtype, self.device_
                self.whitening_ = fitted_whitening(whitening, *parts)
        if len(left_out):
            warnings.warn(
                f"EFICA left out {name_rows(left_out)} of X, which would have blended the sources. "
                "They look like bursts, padding or marks of missing data.",
                stacklevel=2,
            )
        _warn_unless_converged(found.result)
        return self

    def remove_components(self, X: Any, components: Any) -> Any:
        """X, of shape (n_samples, n_channels), less the part that some components explain.

        `components` is an index, several, or a boolean mask. All else stays, including whatever
        lies outside the components that were fitted.
        """
        matrix = self._channels(X)
        chosen = _indices(components, len(self.components_))
        weights = self.components_[chosen].T if len(chosen) else np.zeros((matrix.shape[1], 1))
        back = self.mixing_[:, chosen].T if len(chosen) else weights.T
        return self._map(X, matrix, weights, centre=self.mean_, back=back)

    def _check_options(self) -> None:
        if _is_share(self.n_components):
            wanted = "an integer, or a share of the variance between 0 and 1"
            check_number("n_components", self.n_components, lambda share: 0 < share < 1, wanted)
        elif self.n_components is not None:
            check_count("n_components", self.n_components)
        check_choice("whiten", self.whiten, ("zca", "pca", False))
        check_choice("fun", self.fun, tuple(CONTRASTS))
        for name in ("tol", "tol_finetune"):
            check_number(name, getattr(self, name), lambda tol: tol > 0, "positive")
        check_count("max_iter", self.max_iter)
        check_count("max_iter_finetune", self.max_iter_finetune, least=0)
        if self.n_pcs is not None:
            check_n_pcs(self.n_pcs)
            if not self.whiten and self.n_pcs != "all":
                raise ValueError(f"n_pcs={self.n_pcs!r} needs whitening, but whiten is False.")

    def _checked_w_init(self) -> np.ndarray | None:
        if self.w_init is None:
            return None
        w_init = np.array(to_host(as_matrix(self.w_init, "w_init")), np.float64)
        if not np.isfinite(w_init).all():
            raise ValueError("w_init contains NaN or infinity.")
        if self.n_components not in (None, len(w_init)):
            raise ValueError(
                f"w_init has {len(w_init)} rows, but n_components={self.n_components}."
            )
        return w_init

    def _open(self, matrix: Any, w_init: np.ndarray | None) -> Rows:
        (n, p), wanted = matrix.shape, self.n_components if w_init is None else len(w_init)
        if wanted is None and self.n_pcs is None and 1 < n < p:
            raise ValueError(
                f"X has {n} samples (rows) of {p} channels (columns). If the rows are the "
                "channels, transpose it: pass X.T. Otherwise set n_components."
            )
        side = min(n, p)
        count = wanted if wanted and not _is_share(wanted) else side
        if wanted and not _is_share(wanted):
            self._require_n_pcs(int(wanted))
        iterating = 4.0 * _TYPICAL_PASSES * n * count * (side if self.n_pcs else count)
        return open_rows(self.device, 3.0 * n * p * side, matrix, flops32=iterating)

    def _require_n_pcs(self, count: int) -> None:
        if isinstance(self.n_pcs, Integral) and count > int(self.n_pcs):
            raise ValueError(f"n_components={count} exceeds n_pcs={self.n_pcs}.")

    def _decompose(
        self, rows: Rows, w_init: np.ndarray | None, dtype: Any, rng: Random, tick: Tick
    ) -> Decomposition:
        seen, stored = covariance(rows), storage(rows)
        refuse_sentinels(rows, seen, stored, dtype)
        found = spectrum(seen, stored.rounding, dtype)
        wanted = self._count_components(found) if w_init is None else len(w_init)
        require_rank("n_components", wanted, found.rank)
        n_pcs = (self.n_pcs or wanted or "all") if self.whiten else "all"
        space = found.first(max(count_directions(n_pcs, found, rows.n), wanted))
        white = whitened(rows, seen.mean, space.whitener, np.float64)
        result = separate(
            white,
            wanted or len(space.axes),
            None if w_init is None else self._in_space(w_init, space),
            Symmetric(CONTRASTS[self.fun], self.tol, tick),
            max_iter=self.max_iter,
            tol_finetune=self.tol_finetune,
            max_iter_finetune=self.max_iter_finetune,
            rng=rng,
        )
        return Decomposition(seen, stored, found.rank, space, white, result)

    def _count_components(self, found: Spectrum) -> int:
        """0 stands for one in each direction that is searched."""
        if not _is_share(self.n_components):
            return int(self.n_components or 0)
        count = count_explaining(found.deviations, float(self.n_components or 0))
        self._require_n_pcs(count)
        return count

    def _in_space(self, w_init: np.ndarray, space: Principal) -> np.ndarray:
        """`w_init` in principal coordinates."""
        count, p = space.axes.shape
        if self.whiten != "pca" and w_init.shape[1] == p:
            w_init = w_init @ (space.axes.T if self.whiten else space.colourer)
        elif not self.whiten or w_init.shape[1] != count:
            width = count if self.whiten == "pca" else p
            raise ValueError(f"w_init has {w_init.shape[1]} columns, but needs {width}.")
        if np.linalg.matrix_rank(w_init) < len(w_init):
            raise ValueError(
                "The rows of w_init must be linearly independent on the whitened data."
            )
        return w_init

    def _store(self, found: Decomposition, everything: Covariance, dtype: Any) -> None:
        result, space, scale = found.result, found.space, found.seen.deviations
        rows = result.tuned.unmixing
        if everything is not found.seen:  # unit variance counts the rows that were left out too
            rows = rows / np.sqrt(everything.of(found.components).diagonal())[:, None]
        mixing = space.colourer @ np.linalg.solve(rows @ rows.T, rows).T
        signs = peak_signs(mixing / np.where(scale > 0, scale, 1)[:, None])
        rows, mixing = signs[:, None] * rows, mixing * signs
        components = rows @ space.whitener
        unmixing = {"zca": rows @ space.axes, "pca": rows, False: components}[self.whiten]
        self.mean_ = found.seen.mean.astype(dtype)
        self.components_, self.mixing_ = components.astype(dtype), mixing.astype(dtype)
        self.unmixing_, self.isr_ = unmixing.astype(dtype), result.isr.astype(dtype)
        self.n_iter_, self.n_iter_finetune_ = result.symmetric.n_iter, result.tuned.n_iter
        self.converged_ = result.symmetric.converged and result.tuned.converged


def _is_share(n_components: Any) -> bool:
    return isinstance(n_components, Real) and not isinstance(n_components, Integral)


def _indices(components: Any, count: int) -> np.ndarray:
    chosen = np.array(list(components) if np.iterable(components) else [components])
    if chosen.dtype == bool and chosen.shape == (count,):
        return np.flatnonzero(chosen)
    if not chosen.size:
        return np.empty(0, int)
    if chosen.dtype.kind not in "iu" or chosen.min() < -count or chosen.max() >= count:
        raise ValueError(
            f"components must be indices below {count} or a mask as long, got {components!r}."
        )
    return np.unique(chosen % count)


def _warn_unless_converged(result: Separation) -> None:
    for stage, option in ((result.symmetric, "max_iter"), (result.tuned, "max_iter_finetune")):
        if not stage.converged:
            warnings.warn(
                f"EFICA did not converge within {option}={stage.n_iter}. Raise it, or ask for "
                "fewer components if there are few samples for so many.",
                ConvergenceWarning,
                stacklevel=3,
            )
