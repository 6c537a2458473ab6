"""From users' X, y and weights to the quadratic that the solvers minimize."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from ..runtime.devices import choose_backend
from ..runtime.lazy import lazy
from ..runtime.threads import serial_blas
from ..samples.cluster import open_rows
from ..samples.factor import Factor
from ..samples.inputs import as_matrix, as_weights, float_dtype, ndim, to_host
from ..samples.moments import Moments
from .compiled import L1, L2, LOWER, NORM, UPPER
from .design import DenseDesign, Design
from .options import Options
from .problem import Quadratic
from .sparse_design import SparseDesign


@dataclass(frozen=True)
class Inputs:
    """X, Y and the weights, checked in all but the values of X and Y."""

    x: Any
    y: Any
    w: np.ndarray | None
    one_target: bool
    """Whether y came with one axis."""
    dtype: np.dtype
    """That of the results."""

    @classmethod
    def parse(
        cls, X: Any, y: Any, sample_weight: Any, *, may_weigh_nothing: bool = False
    ) -> "Inputs":
        if y is None:
            raise ValueError("The elastic net requires y to be passed, but the target y is None.")
        x, targets = as_matrix(X, "X", allow_sparse=True), as_matrix(y, "y", vector=True)
        if x.shape[0] != targets.shape[0]:
            raise ValueError(
                "X and y have inconsistent numbers of samples: "
                f"X has {x.shape[0]} and y has {targets.shape[0]}."
            )
        w = as_weights(sample_weight, x.shape[0])
        if w is not None and not may_weigh_nothing and not w.any():
            raise ValueError("sample_weight is all zero; at least one weight must be positive.")
        return cls(x, targets, w, ndim(y) == 1, float_dtype(x))

    def design(self, device: str, steps: int = 1) -> Design:
        """The samples on the device that suits paths of `steps` penalties."""
        (n, p), k = self.x.shape, self.y.shape[1]
        # Sending X to a GPU takes as long as some 200 operations on each of its entries.
        flops = float(n) * p * (min(n, p) + 2 * k - 200) + 400.0 * min(n, p) ** 2 * k * steps
        if sparse.issparse(self.x):
            backend = choose_backend(device, self.x, flops)
            return SparseDesign(backend, self.x, to_host(self.y), self.w)
        return DenseDesign(open_rows(device, flops, self.x, self.y, self.w))

    def per_target(self, array: np.ndarray) -> Any:
        """An array with a leading axis of targets, less that axis if y had none."""
        return array[0] if self.one_target else array


def own_threads(design: Design) -> AbstractContextManager[None]:
    """The fit's threads in place of BLAS's, unless it is tiny or a device does the products."""
    return serial_blas() if design.backend.on_host and design.entries > 1 << 14 else nullcontext()


@dataclass
class Data:
    """Samples and their moments, seen through the options."""

    design: Design
    options: Options
    moments: Moments
    """With the whole Gram matrix, or only its diagonal."""
    n: int
    """The number of samples behind the moments."""
    known_factor: Factor | None = None
    """Their centred factor, once something has needed it."""
    make_factor: Callable[[], Factor] | None = None
    """Gives that factor when the moments are not the design's, as in a fold or a stream."""
    x_centre: np.ndarray = field(init=False)
    y_centre: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.x_centre, self.y_centre = self.moments.x_mean, self.moments.y_mean
        if not self.options.fit_intercept:
            self.x_centre, self.y_centre = 0 * self.x_centre, 0 * self.y_centre

    @property
    def has_gram(self) -> bool:
        return self.moments.xx.ndim == 2

    @property
    def strength(self) -> float:
        return self.options.strength(self.moments.weight, self.n)

    @lazy
    def scale(self) -> np.ndarray:
        """What each coefficient is multiplied by before it is penalized."""
        if not self.options.standardize:
            return np.ones(len(self.x_centre))
        variance = self.moments.squares / self.moments.weight
        return np.sqrt(np.where(variance > 0, variance, 1))

    @lazy
    def problem(self) -> Quadratic:
        m, options = self.moments, self.options
        if not options.fit_intercept:
            m = m.plus_outer(m.weight, m.x_mean, m.y_mean)
        table = np.empty((5, len(m.x_mean)))
        table[L1] = options.factors * self.scale
        table[L2] = table[L1] * self.scale
        table[LOWER], table[UPPER] = options.lower, options.upper
        table[NORM] = np.sqrt(np.maximum(m.squares, 0))
        if np.count_nonzero(table[NORM]) < len(
            m.x_mean
        ):  # a column of zeros stays as near zero as its bounds allow
            empty = table[NORM] == 0
            table[[LOWER, UPPER], :] = np.where(
                empty, np.clip(0, options.lower, options.upper), table[[LOWER, UPPER]]
            )
            table[NORM, empty] = 1
        gram, xy = np.ascontiguousarray(m.xx), np.ascontiguousarray(m.xy.T)
        return Quadratic(gram, xy, np.maximum(m.yy, 0), table)

    @lazy
    def factor(self) -> Factor:
        """The factor of X and Y as the objective has them."""
        if self.known_factor is None:
            self.known_factor = (self.make_factor or self.design.factor)()
        found = self.known_factor
        if self.options.fit_intercept:
            return found
        root = np.sqrt(found.weight)
        return found.with_rows(root * found.x_mean[None], root * found.y_mean[None])

    def sums(self, *, streaming: bool) -> dict[str, Any] | None:
        """The fields of the most precise statistic at hand that further rows can be added to."""
        found = self.known_factor
        if found is not None:
            # A factor with fewer rows than columns is the samples themselves.
            return dict(
                vars(found if streaming or len(found.r) >= found.r.shape[1] else found.moments())
            )
        return dict(vars(self.moments)) if self.has_gram else None

    def intercepts(self, coefs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """For coefficients (..., p), with `targets` broadcasting to their leading axes."""
        return self.y_centre[targets] - coefs @ self.x_centre

    def gradients(self, coefs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """X'r for each row of `coefs`."""
        if self.has_gram:
            return self.problem.xy[targets] - coefs @ self.problem.gram
        return self.design.gradients(coefs, self.intercepts(coefs, targets), targets, self.x_centre)
