"""MNE's `ICA` with EFICA as its method, by way of MNE's public interface alone."""

import logging
from typing import Any, Self

import mne
import numpy as np
from mne.preprocessing import ICA

from ..samples.checks import check_count
from .estimator import EFICA
from .whitening import Whitening


class EfficientICA(ICA):
    """What `fit_mne_ica` returns."""

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        noise_cov: Any = None,
        allow_ref_meg: bool = False,
        max_iter: int | str = "auto",
        rng: Any = None,
        random_state: Any = None,
        method: str = "efica",
        fit_params: dict[str, Any] | None = None,
        **options: Any,
    ):
        settings = {"noise_cov": noise_cov, "allow_ref_meg": allow_ref_meg, "max_iter": max_iter}
        super().__init__(n_components, **settings)
        options = {**({} if max_iter == "auto" else {"max_iter": max_iter}), **options}
        options |= fit_params or {}
        if method != "efica":
            raise ValueError(f"method={method!r} is MNE's own. Leave method unset for EFICA.")
        if rng is not None and random_state is not None:
            raise TypeError("Give only one of rng and random_state.")
        if options.pop("n_pcs", None) not in (None, n_components or "all"):
            raise ValueError("MNE keeps one principal direction a component. Leave n_pcs unset.")
        if "whiten" in options or "w_init" in options:
            raise ValueError("fit_mne_ica whitens as MNE does. Leave whiten and w_init unset.")
        EFICA(**options)._check_options()
        self.method, self.rng, self.random_state = method, rng, random_state
        # MNE saves these as JSON, which has no place for NumPy's numbers.
        self.fit_params = {name: np.asarray(value).item() for name, value in options.items()}

    @mne.verbose
    def fit(
        self,
        inst: Any,
        picks: Any = None,
        start: int | float | None = None,
        stop: int | float | None = None,
        decim: int | None = None,
        reject: dict[str, float] | None = None,
        flat: dict[str, float] | None = None,
        tstep: float = 2.0,
        reject_by_annotation: bool = True,
        verbose: bool | str | int | None = None,
    ) -> Self:
        """As `ICA.fit`. A fit that fails leaves the earlier one."""
        if not isinstance(inst, mne.io.BaseRaw | mne.BaseEpochs):
            raise TypeError(f"inst must be Raw or Epochs, got {type(inst).__name__}.")
        if decim is not None:
            check_count("decim", decim)
        picks = _in_recorded_order(picks, inst.ch_names)
        selection = inst, picks, start, stop, decim, reject, flat, tstep, reject_by_annotation
        ica, X = self._prepared(self.n_components, selection)
        if not isinstance(self.n_components, int | np.integer):
            rank = Whitening("pca", device=self.fit_params.get("device", "auto")).fit(X).rank_
            if rank < 2:
                raise ValueError(
                    "MNE needs at least 2 components, but one direction holds all the variance. "
                    "If a few huge samples do that, annotate them as bad or set reject."
                )
            if rank < ica.n_components_:
                with mne.use_log_level("error"):
                    ica, X = self._prepared(rank, selection)
        seed = self.random_state if self.rng is None else self.rng
        bar = verbose is not None and logging.getLogger("mne").isEnabledFor(logging.INFO)
        model = EFICA(ica.n_components_, random_state=seed, verbose=bar, **self.fit_params).fit(X)

        ica.pca_mean_ = ica.pca_mean_ + model.mean_
        ica.mixing_matrix_ = ica.pca_components_[: ica.n_components_] @ model.mixing_
        ica.unmixing_matrix_ = np.linalg.inv(ica.mixing_matrix_)
        ica.n_iter_ = model.n_iter_ + model.n_iter_finetune_
        ica.isr_, ica.converged_ = model.isr_, model.converged_
        own = "n_components", "method", "fit_params", "max_iter", "rng", "random_state"
        self.__dict__ = vars(ica) | {name: getattr(self, name) for name in own}
        return self

    def _prepared(self, n_components: Any, selection: tuple[Any, ...]) -> tuple[Any, np.ndarray]:
        """An `ICA` that MNE has set up, and the samples x channels that it would separate.

        MNE has no hook for other methods, but FastICA takes a contrast. This one keeps the samples
        that it is shown, and makes any rotation a fixed point.
        """
        shown = []

        def contrast(sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            shown.append(sources)
            ica.exclude = list(range(len(sources)))  # follows MNE's sorting of the components
            return np.zeros_like(sources), -np.ones(len(sources))

        settings = {"noise_cov": self.noise_cov, "allow_ref_meg": self.allow_ref_meg}
        ica = ICA(n_components, method="fastica", fit_params={"fun": contrast}, **settings)
        try:
            ica.fit(*selection)
        except ValueError:
            _name_broken_channels(selection[0], ica)
            raise
        patterns, ica.exclude = ica.get_components()[:, ica.exclude], []
        return ica, shown[0].T @ patterns.T


def _in_recorded_order(picks: Any, names: list[str]) -> Any:
    """MNE fits channels in the order picked, but `apply` takes them in the recording's."""
    if isinstance(picks, slice):
        return sorted(range(len(names))[picks])
    given = list(picks) if np.ndim(picks) == 1 else []
    if given and all(pick in names for pick in given):
        return sorted(given, key=names.index)
    if given and np.asarray(given).dtype.kind in "iu":
        return sorted(given, key=lambda pick: pick % len(names))
    return picks


def _name_broken_channels(inst: Any, ica: Any) -> None:
    """Say what was wrong with the samples, if MNE failed on those."""
    if getattr(ica, "n_samples_", None) == 0:
        raise ValueError("No samples are left: all are annotated as bad, or were dropped.")
    if hasattr(ica, "n_samples_"):
        broken = [name for name in ica.ch_names if not np.isfinite(inst.get_data([name])).all()]
        if broken:
            raise ValueError(f"Channels {broken} contain NaN or infinity. Mark them or it as bad.")
