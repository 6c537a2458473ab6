"""The options that the estimator, the path and cross-validation share, validated."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils import check_random_state

from ...samples.checks import check_choice, check_count, check_number
from ...samples.frames import column_names
from ...samples.inputs import as_matrix, to_host
from ...samples.values import as_reals
from .family import FAMILIES, GAUSSIAN, Family
from .lanes import Controls

if TYPE_CHECKING:
    from .inputs import Inputs

_AIM = 0.9  # of tol, for the solvers: the rest is for rounding the results


@dataclass(frozen=True)
class Options:
    """Options for data of p features; the arrays have length p."""

    fit_intercept: bool
    standardize: bool
    reduction: str
    factors: np.ndarray
    """Finite: an excluded feature has bounds of zero instead. Like those, it may be k x p."""
    lower: np.ndarray
    upper: np.ndarray
    bounded: bool
    """Whether the user set any finite bound."""
    solver: str
    tol: float
    controls: Controls
    resolution: float
    """The relative spacing of the numbers that X holds."""
    family: Family = GAUSSIAN
    groups: np.ndarray | None = None
    """Each feature's, numbered from 0."""
    joint: bool = False
    relax: tuple[float, ...] = (0.0,)
    """The shares to choose from."""
    is_plain: bool = True
    """Whether all targets can be solved from one Gram matrix, with one separable penalty."""

    @classmethod
    def parse(cls, given: Mapping[str, Any], inputs: "Inputs", family: str) -> "Options":
        p, names = inputs.x.shape[1], inputs.features
        for flag in ("fit_intercept", "standardize", "positive", "joint"):
            check_choice(flag, given[flag], (True, False))
        check_choice("reduction", given["reduction"], ("mean", "sum"))
        check_choice("solver", given["solver"], ("auto", "cd", "admm"))
        check_choice(
            "selection", selection := given.get("selection", "cyclic"), ("cyclic", "random")
        )
        check_number("tol", given["tol"], lambda tol: 0 <= tol < np.inf, "a number of at least 0")
        check_count("max_iter", given["max_iter"])
        lower, upper = _bounds(given["bounds"], given["positive"], p, names)
        factors = np.ones(p)
        if given["penalty_factor"] is not None:
            factors = _factors(given["penalty_factor"], inputs)
            if not (factors >= 0).all():
                raise ValueError("penalty_factor must not be negative or NaN.")
            excluded = np.isinf(factors)
            if factors.ndim == 2 and excluded.any():
                lower, upper = (np.tile(bound, (len(factors), 1)) for bound in (lower, upper))
            elif factors.ndim == 2:
                excluded = excluded[0]
            if (lower[excluded] > 0).any() or (upper[excluded] < 0).any():
                raise ValueError("penalty_factor excludes a feature whose bounds don't allow 0.")
            lower[excluded], upper[excluded] = 0, 0
        groups = _groups(given["feature_groups"], p, names)
        joint = bool(given["joint"]) and inputs.y.shape[1] > 1
        if given["penalty_factor"] is not None:
            factors = _alike(factors, groups, joint, names)
        relax = _shares(given["relax"])
        plain = family == "gaussian" and groups is None and not (joint or any(relax))
        if family == "multinomial" and inputs.own_weights is not None:
            raise ValueError(
                "A sample has one class, so sample_weight can't differ between classes."
            )
        bounded = bool(given["positive"])
        if given["bounds"] is not None:
            open_ = np.isinf(lower) & np.isinf(upper)
            bounded = not (open_ | ((lower == 0) & (upper == 0))).all()
        seed = _seed(given["random_state"]) if selection == "random" else 0
        tol = float(given["tol"])
        return cls(
            bool(given["fit_intercept"]),
            bool(given["standardize"]),
            given["reduction"],
            factors,
            lower,
            upper,
            bounded,
            given["solver"],
            tol,
            Controls(_AIM * tol, int(given["max_iter"]), seed),
            float(np.finfo(inputs.dtype).eps),
            FAMILIES[family],
            groups,
            joint,
            relax,
            plain and factors.ndim == 1 and inputs.own_weights is None,
        )

    def plain(self) -> "Options":
        """For the statistics that all targets share: the same columns, all penalized alike."""
        lower, upper = np.atleast_2d(self.lower).min(0), np.atleast_2d(self.upper).max(0)
        shared: dict[str, Any] = {"factors": np.ones(len(lower)), "lower": lower, "upper": upper}
        return replace(self, family=GAUSSIAN, groups=None, joint=False, is_plain=True, **shared)

    def strength(self, weight: Any, n: int) -> Any:
        """What multiplies alpha when the loss is half the weighted sum of squares."""
        return weight if self.reduction == "mean" else weight / n


def per_item(name: str, value: Any, count: int, item: str, names: list[Any] | None) -> np.ndarray:
    """A number, or one for each item, as a new float64 vector. Labels are matched to `names`."""
    if hasattr(value, "keys"):
        value = _by_name(name, value, item, names)
    try:
        array = np.array(
            value if isinstance(value, float) else as_reals(to_host(value), name), float
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a number or one per {item}, got {value!r}.") from error
    if array.ndim == 0:
        return array.repeat(count)
    if array.shape != (count,):
        raise ValueError(
            f"{name} must be a number or one per {item} ({count}), got shape {array.shape}."
        )
    return array


def _factors(value: Any, inputs: "Inputs") -> np.ndarray:
    """One for each feature, or one for each target and feature if the targets' differ."""
    (k, p), names = (inputs.y.shape[1], inputs.x.shape[1]), inputs.features
    if not hasattr(value, "columns") and (hasattr(value, "keys") or np.ndim(to_host(value)) < 2):
        return per_item("penalty_factor", value, p, "feature", names)
    factors = np.array(to_host(as_matrix(value, "penalty_factor")), float)
    if factors.shape != (k, p):
        raise ValueError(f"penalty_factor must have shape ({p},) or {k, p}, got {factors.shape}.")
    axes = (
        (getattr(value, "index", None), "target", inputs.targets),
        (column_names(value), "feature", names),
    )
    for axis, (labels, item, wanted) in enumerate(axes):
        if (
            wanted is not None
            and labels is not None
            and any(isinstance(each, str) for each in labels)
        ):
            places = dict(zip(labels, range(len(labels)), strict=True))
            factors = factors.take(_by_name("penalty_factor", places, item, wanted), axis)
    return factors[0] if (factors == factors[0]).all() else factors


def _groups(labels: Any, p: int, names: list[Any] | None) -> np.ndarray | None:
    if labels is None:
        return None
    if hasattr(labels, "keys"):
        labels = _by_name("feature_groups", labels, "feature", names)
    labels = np.asarray(to_host(labels))
    if labels.shape != (p,) or (labels != labels).any():
        raise ValueError(
            f"feature_groups must have a label, and not NaN, for each of the {p} features."
        )
    _, groups = np.unique(
        labels.astype(str) if labels.dtype == object else labels, return_inverse=True
    )
    return groups if groups.max() < p - 1 else None


def _alike(
    factors: np.ndarray, groups: np.ndarray | None, joint: bool, names: list[Any] | None
) -> np.ndarray:
    """Finite factors. A norm has one, which its excluded entries take from the others."""
    finite = np.isfinite(factors)
    if groups is None and not joint:
        return np.where(finite, factors, 1)
    labels = np.arange(factors.shape[-1]) if groups is None else groups
    if factors.ndim == 2:
        labels = labels + len(labels) * (not joint) * np.arange(len(factors))[:, None]
    shared = np.ones(labels.max() + 1)
    shared[labels[finite]] = factors[finite]
    if (unequal := finite & (shared[labels] != factors)).any():
        j = int(np.nonzero(unequal)[-1][0])
        raise ValueError(
            "Coefficients that share a norm, through feature_groups or joint, need one "
            f"penalty_factor (or infinity), but those of feature {names[j] if names else j} differ."
        )
    return shared[labels]


def _shares(relax: Any) -> tuple[float, ...]:
    shares = (relax,) if isinstance(relax, float) else np.ravel(relax).tolist() or [relax]
    for share in shares:
        check_number("relax", share, lambda share: 0 <= share <= 1, "a number from 0 to 1")
    return tuple(map(float, shares))


def _by_name(name: str, labelled: Any, item: str, names: list[Any] | None) -> list[Any]:
    """The values of a mapping or a series, in the order of the columns."""
    pairs = list(labelled.items())
    labels, values = [str(label) for label, _ in pairs], [value for _, value in pairs]
    wanted = None if names is None else [str(each) for each in names]
    if wanted is not None and len(set(labels)) == len(labels) and set(labels) == set(wanted):
        return list(map(dict(zip(labels, values, strict=True)).get, wanted))
    positional = wanted is None or not any(isinstance(label, str) for label, _ in pairs)
    if labels == wanted or (positional and not isinstance(labelled, Mapping)):
        return values
    if wanted is None:
        raise ValueError(f"{name} goes by name, but the {item}s have no names. Pass a data frame.")
    missing, unknown = sorted(set(wanted) - set(labels)), sorted(set(labels) - set(wanted))
    raise ValueError(
        f"{name} must name each {item} once. Missing: {missing[:5]}; unknown: {unknown[:5]}."
    )


def check_alphas(name: str, alphas: np.ndarray) -> np.ndarray:
    flat = alphas.ravel()
    if not (
        flat.size and flat[flat.argmin()] >= 0 and flat[flat.argmax()] < np.inf
    ):  # they find NaN
        raise ValueError(f"{name} must be finite and at least 0, got {alphas}.")
    return alphas


def check_l1_ratio(l1_ratio: Any) -> float:
    check_number("l1_ratio", l1_ratio, lambda ratio: 0 <= ratio <= 1, "a number from 0 to 1")
    return float(l1_ratio)


def _bounds(
    bounds: Any, positive: bool, p: int, names: list[Any] | None
) -> tuple[np.ndarray, np.ndarray]:
    lower, upper = np.full(p, 0.0 if positive else -np.inf), np.full(p, np.inf)
    if bounds is None:
        return lower, upper
    if not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise ValueError("bounds must be (lower, upper), each None, a number or one per feature.")
    if bounds[0] is not None:
        lower = np.maximum(lower, per_item("The lower bounds", bounds[0], p, "feature", names))
    if bounds[1] is not None:
        upper = per_item("The upper bounds", bounds[1], p, "feature", names)
    feasible = (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
    if not feasible.all():
        j = feasible.argmin()
        raise ValueError(
            f"bounds{' with positive=True' if positive else ''} are crossed or NaN for feature "
            f"{names[j] if names else j}: lower {lower[j]}, upper {upper[j]}."
        )
    return lower, upper


def _seed(random_state: Any) -> int:
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(1, 2**31 - 1))
    return int(check_random_state(random_state).randint(1, 2**31 - 1))
