"""The `MotorUnits` estimator."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from afsolvers_backends import Backend, get_backend

from ..ica.start import generator
from ..runtime.devices import choose_backend, device_for_fitted
from ..runtime.memory import require_memory
from ..runtime.progress import progress
from ..runtime.threads import serial_blas
from ..samples.checks import all_or_nothing, check_count, check_features, check_number
from ..samples.frames import naming_columns
from ..samples.inputs import as_matrix, float_dtype, to_host
from ..samples.local import LocalRows
from .cleaning import fit_cleaning
from .decoder import Decoder, train_decoder
from .filters import Whiteners
from .peeling import peel
from .quality import Quality, Unit
from .residual import Residual
from .timing import choose_timing

_LEAST_SECONDS = 2.0  # for the 20 firings that a unit needs
_LEAST_SFREQ = 500.0
_FIT_FLOPS, _DECODING_FLOPS = 5e6, 5e5  # for each sample of a typical recording
_COPIES = 5  # of the signal in float32, pulse trains included


class MotorUnits(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Decompose high-density EMG into the firings of motor units.

    Convolutive separation with spike-triggered refinement and peel-off (Negro and others, 2016).
    Units come largest first, each once, and only if they pass a test of quality.

    Parameters
    ----------
    sfreq : float
        The sampling rate in hertz.
    min_silhouette : float, default=0.9
        The least silhouette of a unit. It must also have 20 firings, at plausible intervals.
    n_delays : int, optional
        How many samples of each channel a filter reads. By default 1,024 in all, within 20 ms.
    max_iter : int, default=50
        The most rounds of search and peel-off. A round finds up to a dozen units or so.
    device : str, default="auto"
        Where the products with the signal run; see `afsolvers.devices()`.
    random_state : int, RandomState or Generator, optional
        Seeds the search.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    firings_ : list of ndarray
        For each unit, the samples at which its action potential peaks.
    silhouette_ : ndarray of shape (n_units,)
        How far each unit's pulses stand out, from 0 to 1.
    action_potentials_ : ndarray of shape (n_units, n_times, n_channels)
        In the units of X, over 60 ms with the firing in the middle; 0 on `bad_channels_`.
    bad_channels_ : ndarray
        The channels that were left out, being flat, or mostly noise or artefacts of their own.
    n_iter_ : int
        The rounds that ran.
    device_ : str
        The device that ran.

    Examples
    --------
    >>> import numpy as np
    >>> from afsolvers import MotorUnits
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(0, 0.1, (10_000, 8))
    >>> for interval in (150, 190):
    ...     shape = rng.normal(size=(9, 8)) * np.hanning(9)[:, None]
    ...     for start in rng.normal(interval, 15, 50).cumsum().astype(int):
    ...         X[start : start + 9] += shape
    >>> units = MotorUnits(2000, random_state=0).fit(X)
    >>> [len(times) for times in units.firings_], units.transform(X).shape
    ([50, 50], (10000, 2))
    """

    def __init__(
        self,
        sfreq: float,
        *,
        min_silhouette: float = 0.9,
        n_delays: int | None = None,
        max_iter: int = 50,
        device: str = "auto",
        random_state: Any = None,
        verbose: bool = False,
    ):
        self.sfreq = sfreq
        self.min_silhouette = min_silhouette
        self.n_delays = n_delays
        self.max_iter = max_iter
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit band-passed EMG of shape (n_samples, n_channels). `y` is ignored."""
        self._check_options()
        with all_or_nothing(self), naming_columns(X=X), serial_blas():
            matrix = as_matrix(X, "X")
            check_features(self, X, matrix, reset=True)
            self._require_length(*matrix.shape)
            backend = _backend(self.device, matrix, _FIT_FLOPS)
            units, converged = self._decompose(_on_host(matrix), backend)
            self._store(units, float_dtype(matrix))
            self.device_ = backend.name
        if not converged:
            message = f"MotorUnits may have found more units after max_iter={self.max_iter} rounds."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: Any) -> list[np.ndarray]:
        """Each unit's firings in more signal from the same electrodes, filtered the same way."""
        return self._decode(X)[0]

    def fit_predict(self, X: Any, y: Any = None) -> list[np.ndarray]:
        """Fit X, and return `firings_`."""
        return self.fit(X).firings_

    def transform(self, X: Any) -> np.ndarray:
        """The pulse trains, of shape (n_samples, n_units): about 1 at a firing, and 0 between."""
        return self._decode(X)[1]

    def _check_options(self) -> None:
        wanted = f"the sampling rate in hertz, at least {_LEAST_SFREQ:.0f}"
        check_number("sfreq", self.sfreq, lambda rate: _LEAST_SFREQ <= rate < np.inf, wanted)
        check_number("min_silhouette", self.min_silhouette, lambda s: 0 < s < 1, "between 0 and 1")
        check_count("max_iter", self.max_iter)
        if self.n_delays is not None:
            check_count("n_delays", self.n_delays)

    def _require_length(self, n: int, p: int) -> None:
        if n < p:
            raise ValueError(
                f"X has {n} samples (rows) of {p} channels (columns). If the rows are the "
                "channels, transpose it: pass X.T."
            )
        if n < _LEAST_SECONDS * self.sfreq:
            raise ValueError(
                f"X is too short: {n} samples are {n / self.sfreq:.2g} s at sfreq={self.sfreq}. "
                f"MotorUnits needs {_LEAST_SECONDS:.0f} s, and finds far more in 10 s."
            )
        size = p * (self.n_delays or 1)
        if n < 2 * size:
            raise ValueError(f"X is too short: {n} samples can't fit filters of {size} weights.")
        require_memory(48.0 * size**2, f"A {size:,} x {size:,} covariance", "Lower n_delays.")

    def _decompose(self, rows: LocalRows, backend: Backend) -> tuple[list[Unit], bool]:
        rng = generator(self.random_state)
        self._cleaning = fit_cleaning(rows, float(self.sfreq))
        self._decoder: Decoder | None = None
        self.n_iter_ = 0
        if self._cleaning is None:
            return [], True
        samples, usable = self._cleaning(rows)
        self._timing = choose_timing(samples, float(self.sfreq), self.n_delays)
        residual = Residual(backend, samples, usable, self._timing)
        whiteners, quality = Whiteners(residual), Quality(self.min_silhouette, self._timing)
        with progress(self.verbose, "MotorUnits", None, "round") as tick:
            units, self.n_iter_, ended = peel(
                residual, whiteners, quality, self.max_iter, rng, tick
            )
        if units:
            residual = Residual(backend, samples, usable, self._timing)
            self._decoder, units = train_decoder(residual, whiteners, units)
        return units, ended

    def _store(self, units: list[Unit], dtype: np.dtype) -> None:
        """The decoder also removes the units that fail the test, but they aren't shown."""
        self._shown, self.firings_, self.silhouette_ = list[int](), [], np.empty(0, dtype)
        self.action_potentials_ = np.empty((0, 0, self.n_features_in_), dtype)
        self.bad_channels_ = np.arange(self.n_features_in_)
        if self._cleaning is None:
            return
        scaling, timing = self._cleaning.scaling, self._timing
        quality = Quality(self.min_silhouette, timing)
        passed = quality.distinct(units, quality.passes)
        self._shown = sorted(passed, key=lambda k: -np.ptp(units[k].average[0] * scaling.scale))
        shown = [units[k] for k in self._shown]
        shapes = np.zeros((len(shown), 2 * timing.half + 1, self.n_features_in_), dtype)
        for shape, unit in zip(shapes, shown, strict=True):
            shape[:, scaling.channels] = unit.average[0] * scaling.scale
        self.firings_ = [unit.train.times - timing.margin for unit in shown]
        self.silhouette_ = np.array([unit.silhouette for unit in shown], dtype)
        self.action_potentials_ = shapes
        self.bad_channels_ = np.delete(self.bad_channels_, scaling.channels)

    def _decode(self, X: Any) -> tuple[list[np.ndarray], np.ndarray]:
        check_is_fitted(self)
        matrix = as_matrix(X, "X")
        check_features(self, X, matrix, reset=False)
        if not (self._cleaning and self._decoder and self._shown):
            return [], np.empty((matrix.shape[0], 0), float_dtype(matrix))
        backend = _backend(device_for_fitted(self.device), matrix, _DECODING_FLOPS)
        with naming_columns(X=X), serial_blas():
            signal = Residual(backend, *self._cleaning(_on_host(matrix)), self._timing)
            trains, pulses = self._decoder(signal)
        firings = [trains[k].times - self._timing.margin for k in self._shown]
        return firings, pulses[self._shown].T.astype(float_dtype(matrix), copy=False)

    @property
    def _n_features_out(self) -> int:
        return len(self.firings_)


def _backend(device: str, matrix: Any, flops_each: float) -> Backend:
    return choose_backend(device, matrix, 0, flops32=flops_each * matrix.shape[0])


def _on_host(matrix: Any) -> LocalRows:
    n, p = matrix.shape
    require_memory(4.0 * _COPIES * n * p, f"EMG of {n:,} x {p:,}", "Take it in parts.")
    return LocalRows.of(get_backend("numpy"), to_host(matrix))
