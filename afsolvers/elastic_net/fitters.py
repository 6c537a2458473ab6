"""The two ways to fit, behind what the estimators, the path and cross-validation ask of them.

A model is one target, or all of them if the loss or the penalty ties them together.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..samples.checks import check_choice, check_count
from ..samples.cluster import open_rows
from ..samples.factor import Factor
from ..samples.matrices import HOST, as_column, moved
from .generalized.paths import Paths
from .generalized.problem import Problem
from .generalized.response import Response, packed
from .generalized.samples import Samples
from .generalized.walk import Fitted, Walker
from .grid import alpha_max, geometric
from .model.design import DenseDesign, Design
from .model.inputs import Inputs, plan_for
from .model.options import Options, check_alphas, check_l1_ratio, per_item
from .model.regression import Regression
from .results import Results, allowed_gaps, shortfall
from .walk import walk


def response_of(inputs: Inputs, options: Options) -> Response:
    return Response.of(inputs, options.family, options.joint)


def check_one_relax(relax: Any) -> None:
    if not isinstance(relax, float) and np.ndim(relax):
        raise ValueError(f"relax must be one number, got {relax!r}. Cross-validation takes a list.")


def parse_fit(
    given: Mapping[str, Any], inputs: Inputs, family: str, alpha: Any
) -> tuple[Options, np.ndarray]:
    """The options of a single fit, and each model's alpha."""
    check_l1_ratio(given["l1_ratio"])
    check_one_relax(given["relax"])
    check_choice("init", given.get("init", "zero"), ("zero", "ridge"))
    check_choice("warm_start", given["warm_start"], (True, False))
    if given.get("path_len") is not None:
        check_count("path_len", given["path_len"])
    alphas = check_alphas(
        "alpha", per_item("alpha", alpha, inputs.y.shape[1], "target", inputs.targets)
    )
    options = Options.parse(given, inputs, family)
    if not (options.joint or options.family.coupled):
        return options, alphas
    if np.ptp(alphas):
        raise ValueError("Targets or classes that are fitted as one model need one alpha.")
    return options, alphas[:1]


def approach(top: np.ndarray, alphas: np.ndarray, steps: int) -> np.ndarray:
    """Paths that end at `alphas`."""
    early = geometric(np.maximum(top, alphas), alphas, steps)[:, :-1]
    return np.c_[np.where(alphas[:, None] > 0, early, 0), alphas]


def opened(
    inputs: Inputs, options: Options, device: str, steps: int = 1
) -> AbstractContextManager[Design]:
    """The samples with packed targets. Iterations on them cost more than on a Gram matrix."""
    (n, p), plain = inputs.x.shape, options.is_plain
    return replace(inputs, y=packed(inputs)).opened(
        device, steps if plain else steps * max(n // p, 1)
    )


def walker_of(design: Design, inputs: Inputs, options: Options) -> Walker:
    weights = inputs.w if inputs.own_weights is None else inputs.own_weights
    least = 1.0 if weights is None else weights.min(where=weights > 0, initial=np.inf)
    return Walker(Problem.gather(design, options, response_of(inputs, options), least))


def walker_of_sums(stream: Regression, inputs: Inputs, options: Options) -> Walker:
    """On made-up samples that have a stream's means and products."""
    factor = stream.known_factor or Factor.of_moments(stream.moments.on(HOST))
    x = np.vstack([factor.r, np.zeros(factor.r.shape[1])])
    y = np.vstack([factor.z, np.sqrt(np.maximum(factor.rest, 0))])
    x, y = (
        mean + np.sqrt(len(x) / factor.weight) * np.vstack([a, -a])
        for a, mean in ((x, factor.x_mean), (y, factor.y_mean))
    )
    design = DenseDesign(open_rows(stream.device.name, 0, x, y, None))
    walker = walker_of(design, replace(inputs, w=None), options)
    walker.whole.n = stream.n  # reduction="sum" counts the real samples
    return walker


@dataclass
class Squares:
    """Plain squared error, with the methods of a `Walker`."""

    whole: Regression
    response: Response

    def alpha_max(self, l1_ratio: float) -> np.ndarray:
        return alpha_max(self.whole, l1_ratio)

    def fits(
        self,
        models: np.ndarray,
        alphas: np.ndarray,
        l1_ratio: float | np.ndarray,
        *,
        refit: bool = False,
        tol: float | None = None,
    ) -> Iterator[Fitted]:
        whole, steps, done = self.whole, alphas.shape[1], 0
        frame = Samples.of(whole.design, self.response, whole.centres)
        frame, xp = replace(frame, levels=whole.centres.y), frame.xp
        for lanes, found in walk(whole, models, alphas, l1_ratio, tol=tol):
            rows = done + np.arange(len(lanes.targets)).repeat(steps)
            b = xp.concatenate([moved(found.xp, xp, found.coefs), as_column(xp, 0.0 * rows)], 1)
            missed = shortfall(found.gaps, allowed_gaps(whole, lanes, found), found.objectives)
            reports = (a.ravel() for a in (found.gaps, missed, found.iterations, found.objectives))
            where = rows, np.arange(len(rows)) % steps, models[rows], np.arange(whole.design.p)
            yield Fitted(frame, *where, b, *reports)  # type: ignore[arg-type]
            done += len(lanes.targets)


Fitter = Squares | Walker


def fitter_of(
    design: Design, inputs: Inputs, options: Options, steps: int, is_ridge: bool
) -> Fitter:
    """The first pass."""
    if not options.is_plain:
        return walker_of(design, inputs, options)
    whole = Regression.gather(design, options, plan_for(design, options, steps, is_ridge))
    return Squares(whole, response_of(inputs, options))


def solved(
    fitter: Fitter,
    alphas: np.ndarray,
    l1_ratio: float | np.ndarray,
    relax: np.ndarray,
    dtype: np.dtype,
    tick: Callable[[int], object] = bool,
) -> tuple[Results | Paths, Callable[[], np.ndarray]]:
    """Every model along its row of `alphas`; and what gives the share of deviance explained."""
    (count, steps), models = alphas.shape, np.arange(len(alphas))
    if isinstance(fitter, Walker):
        paths = Paths(fitter, steps)
        for fitted in fitter.fits(models, alphas, l1_ratio, refit=bool(relax.any())):
            paths.add(fitted, relax)
            tick(len(fitted.rows))
        return paths, lambda: _explained(paths.losses, fitter.null_losses())
    whole, objectives = fitter.whole, np.empty(alphas.shape)
    results = Results(whole, count, steps, dtype)
    for lanes, found in walk(whole, models, alphas, l1_ratio):
        results.add(lanes, found)
        objectives[lanes.targets] = found.objectives
        tick(found.gaps.size)

    def explained() -> np.ndarray:
        used, penalty = np.flatnonzero(results.coefs.any((0, 1))), whole.gram.penalty
        sizes = np.abs(
            results.coefs if 2 * len(used) > len(penalty.w1) else results.coefs[..., used]
        )
        w1, w2 = (w if len(w) == sizes.shape[2] else w[used] for w in (penalty.w1, penalty.w2))
        squares = np.einsum("ksp,ksp,p->ks", sizes, sizes, w2)  # in float64, lest they overflow
        cost = l1_ratio * (sizes @ w1) + (1 - l1_ratio) / 2 * squares
        return _explained(objectives - whole.strength * alphas * cost, whole.centred.yy / 2)

    return results, explained


def _explained(losses: np.ndarray, null: np.ndarray) -> np.ndarray:
    null = null[:, None]
    return np.where(null > 0, 1 - np.maximum(losses, 0) / np.maximum(null, 1e-300), 0)
