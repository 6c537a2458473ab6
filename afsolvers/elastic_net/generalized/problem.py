"""One set of rows, and the objective that the options make of them, in the solvers' units."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from afsolvers_backends import Array

from ...runtime.memory import device_budget
from ...samples.matrices import EPS, HOST
from ..model.design import Design
from ..model.family import GAUSSIAN
from ..model.groups import Groups, root_sizes
from ..model.inputs import plan_for
from ..model.options import Options
from ..model.regression import Regression
from . import plan
from .hessians import Quadratic
from .objective import Objective
from .response import Response
from .samples import Samples
from .targets import Targets


class Ask(NamedTuple):
    """Lanes: each one's model and its strengths, for a loss that is a mean."""

    models: np.ndarray
    a1: np.ndarray
    a2: np.ndarray
    support: np.ndarray | None = None
    """For each row, which of the columns may leave the origin."""


@dataclass
class Problem:
    """Matrices have columns for the features and intercept, and one row or one for each target."""

    whole: Regression
    """The columns' statistics, under the weights of all targets together."""
    options: Options
    response: Response
    least_weight: float
    """The least that is positive."""
    target: int | None = None
    """The only one that this is for, if the units can't be shared."""
    kept: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def gather(
        cls, design: Design, options: Options, response: Response, least_weight: float
    ) -> "Problem":
        """The first passes. `design` has packed targets."""
        shared = options.plain()
        by_columns = replace(plan_for(design, shared, 1, False), form="columns", resident=False)
        whole = Regression.gather(design, shared, by_columns, cross=False)
        return cls(whole, options, response, least_weight)

    @property
    def p(self) -> int:
        return self.whole.design.p

    @cached_property
    def targets(self) -> Targets:
        samples = Samples.of(self.whole.design, self.response, self.whole.centres)
        samples, most = replace(samples, resident=self.by_products), self.most_lanes
        return Targets.gather(samples, self.options.fit_intercept, most * self.response.classes)

    @cached_property
    def _squares(self) -> tuple[np.ndarray, np.ndarray]:
        """The columns' mean squares about the centres, and their scales in the penalty."""
        whole = self.whole
        squares, scale = whole.gram.norms[None] ** 2 / whole.moments.weight, whole.scale[None]
        if not self.response.has_weights:
            return squares, scale
        squares, own = self.targets.columns(self.most_lanes * self.response.classes)
        if self.options.standardize and not self.options.joint:
            scale = np.where(own > 0, own, scale)
        return squares, scale

    @property
    def scale(self) -> np.ndarray:
        """What each coefficient is multiplied by before it is penalized."""
        return self._squares[1]

    @property
    def shares_units(self) -> bool:
        """A group's features must be penalized alike in the solvers' units."""
        return self.options.groups is None or len(self.scale) == 1

    def only_for(self, target: int) -> "Problem":
        other = replace(self, target=target, kept={})
        vars(other).update(targets=self.targets, _squares=self._squares)
        return other

    @cached_property
    def groups(self) -> Groups | None:
        labels, classes = self.options.groups, self.response.classes if self.options.joint else 1
        if labels is None and classes == 1:
            return None
        return Groups(None if labels is None else np.append(labels, -1), classes)

    @cached_property
    def samples(self) -> Samples:
        whole, labels = self.whole, self.options.groups
        units = whole.gram.norms / np.sqrt(whole.moments.weight)
        if labels is not None:
            scale, movable = self.scale[self.target or 0], whole.gram.penalty.movable
            squares = np.bincount(labels, movable * (units / scale) ** 2)
            counts = np.bincount(labels, movable)
            units = (
                scale * np.sqrt(np.where(counts > 0, squares / np.maximum(counts, 1), 1))[labels]
            )
        return replace(self.targets.samples, units=units)

    @cached_property
    def norms(self) -> np.ndarray:
        """The columns' root mean squares."""
        return _with_last(np.sqrt(self._squares[0]) / self.samples.units, 1.0)

    @cached_property
    def rounding(self) -> float:
        """The error of a product with a column, over the lengths of the two."""
        inflation = 1 + np.abs(self.samples.centre / self.samples.units).max()
        return float(self.whole.gram.rounding + 4 * EPS * inflation)

    def extents(self, targets: np.ndarray, entries: np.ndarray) -> np.ndarray:
        """Bounds on the values in some columns, of which the last is the constant."""
        most = np.sqrt(self.targets.weights.max() / self.least_weight)
        return _with_last(most * self.of_targets(self.norms, targets)[:, entries[:-1]], 1.0)

    @cached_property
    def table(self) -> tuple[np.ndarray, ...]:
        """The rows of the penalty: w1, w2, lower and upper."""
        options, units, fixed = self.options, self.samples.units, ~self.whole.gram.penalty.movable
        relative, sizes = self.scale / units, root_sizes(options.groups)
        w1 = options.factors * relative
        origin = np.clip(0, options.lower, options.upper)
        lower, upper = (np.where(fixed, origin, a) * units for a in (options.lower, options.upper))
        limit = np.inf if options.fit_intercept else 0.0
        return tuple(
            map(_with_last, (w1 * sizes, w1 * relative, lower, upper), (0, 0, -limit, limit))
        )

    @cached_property
    def origin(self) -> np.ndarray:
        return np.clip(0, *self.table[2:])

    @cached_property
    def always(self) -> np.ndarray:
        """The features that every working set has."""
        w1, _, lower, upper = self.table
        always = (((w1 == 0) & (lower < upper)) | (self.origin != 0)).any(0)
        return np.flatnonzero(self.whole_groups(always)[:-1])

    def whole_groups(self, chosen: np.ndarray) -> np.ndarray:
        """A mask of the columns, widened to the groups that it touches."""
        labels = self.groups.labels if self.groups else None
        return chosen if labels is None else np.bincount(labels + 1, chosen)[labels + 1] > 0

    @cached_property
    def _ways(self) -> tuple[np.ndarray, np.ndarray]:
        w1, _, lower, upper = self.table
        inverse = 1 / np.where(w1 > 0, w1, np.inf)
        return inverse * (upper > self.origin), -inverse * (lower < self.origin)

    def ways(self, targets: np.ndarray) -> list[Array]:
        """What turns a gradient into the L1 strength that stops a feature rising, or falling."""
        return [self.samples.xp.upload(self.of_targets(a, targets), np.float64) for a in self._ways]

    @cached_property
    def frailty(self) -> np.ndarray:
        """What an error of 1 in the residual can add to each feature's pull."""
        own = (np.maximum(self._ways[0], -self._ways[1]) * self.norms).max(0, keepdims=True)
        if self.groups is None:
            return own[0]
        return replace(self.groups, classes=1).norms(HOST, own)[0] * self.groups.classes**0.5

    @staticmethod
    def of_targets(matrix: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return matrix if len(matrix) == 1 else matrix[targets]

    @cached_property
    def by_products(self) -> bool:
        wanted = self.options.solver == "admm" or (
            self.whole.device.is_gpu and self.options.solver == "auto"
        )
        return wanted and self.whole.design.is_local and not self.whole.design.is_sparse

    @cached_property
    def most_lanes(self) -> int:
        design, xp = self.whole.design, self.whole.device
        memory = device_budget(xp) if xp.is_gpu and not design.is_sparse else None
        return plan.lanes_at_once(
            design.n, design.p, self.response.classes, design.is_sparse, memory
        )

    def shape(self, columns: np.ndarray, lanes: int, steps: int, grouped: bool) -> plan.Shape:
        design = self.whole.design
        entries = design.entries * len(columns) / self.p
        sizes = design.n, len(columns), entries, lanes, self.response.classes, steps
        return plan.Shape(*sizes, design.is_sparse, grouped, self.by_products)

    def _kept_for(self, columns: np.ndarray) -> dict[Any, Any]:
        if not np.array_equal(self.kept.get("columns", ()), columns):
            self.kept = {"columns": columns}
        return self.kept

    def narrowed(self, columns: np.ndarray, dtype: type) -> Samples:
        """The samples of a working set, which are kept until another is asked for."""
        if len(columns) == self.p and dtype is np.float64:
            return self.samples
        if dtype not in (kept := self._kept_for(columns)):
            kept[dtype] = self.samples.narrowed(columns, dtype)
        return kept[dtype]

    def loss(
        self, columns: np.ndarray, dtype: type, targets: np.ndarray, shape: plan.Shape
    ) -> Samples | Quadratic:
        """The cheapest way to evaluate the loss on a working set."""
        if (
            self.response.family != GAUSSIAN
            or self.response.has_weights
            or not plan.prefers_gram(shape)
        ):
            return self.narrowed(columns, dtype)
        kept = self._kept_for(columns)
        if "gram" not in kept or not np.isin(targets, kept["gram"].known).all():
            kept["gram"] = Quadratic.of(self.narrowed(columns, np.float64), np.unique(targets))
        xp = self.whole.device if self.by_products else HOST
        return kept["gram"] if dtype is np.float64 else kept["gram"].on(xp, dtype)

    def objective(self, ask: Ask, columns: np.ndarray) -> Objective:
        """Its loss has all features, until a method asks for that of the `columns`."""
        targets, entries = self.response.targets(ask.models), np.append(columns, self.p)
        w1, w2, lower, upper = (self.of_targets(a[:, entries], targets) for a in self.table)
        if ask.support is not None:
            origin, support = np.clip(0, lower, upper), _with_last(ask.support, True)
            lower, upper = np.where(support, lower, origin), np.where(support, upper, origin)
        groups = self.groups if ask.a1.any() else None
        if groups and groups.labels is not None and len(columns) < self.p:
            groups = replace(groups, labels=groups.labels[entries])
        a1, a2 = (np.tile(a, self.response.classes)[:, None] for a in ask[1:3])
        h = a1, a2, w1, w2, lower, upper
        return Objective(self.samples, targets, h, groups, self.targets.sizes[targets])


def _with_last(matrix: np.ndarray, value: Any) -> np.ndarray:
    matrix = np.atleast_2d(matrix)
    return np.concatenate([matrix, np.full((len(matrix), 1), value, matrix.dtype)], 1)
