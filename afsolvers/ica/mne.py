"""EFICA for MNE-Python, which has no hook for other methods, by way of its public attributes."""

from typing import Any

import numpy as np
from scipy.linalg import null_space

from ..samples.checks import check_count
from .estimator import EFICA
from .whitening import Whitening


def fit_mne_ica(
    inst: Any,
    n_components: int | None = None,
    *,
    picks: Any = None,
    decim: int | None = None,
    reject_by_annotation: bool = True,
    **options: Any,
) -> Any:
    """Fit EFICA to `Raw` or `Epochs`, and return it as a fitted `mne.preprocessing.ICA`.

    As in MNE, channels are scaled by type and active projectors apply. High-pass the data first.

    Parameters
    ----------
    inst : mne.io.Raw or mne.Epochs
        It is not changed.
    n_components : int, optional
        At least 2. By default the data's rank.
    picks : optional
        Channels, as for `ICA.fit`. By default the data channels that are not marked bad.
    decim : int, optional
        Use only every so many samples.
    reject_by_annotation : bool, default=True
        Leave out the stretches of a `Raw` whose annotations begin with "bad".
    **options
        Passed to `EFICA`, such as `random_state` and `device`.

    Examples
    --------
    >>> import mne, numpy as np
    >>> from afsolvers import fit_mne_ica
    >>> rng = np.random.default_rng(0)
    >>> volts = 1e-5 * rng.normal(size=(4, 4)) @ rng.laplace(size=(4, 5000))
    >>> raw = mne.io.RawArray(volts, mne.create_info(4, 250, "eeg"), verbose=False)
    >>> fit_mne_ica(raw, random_state=0).get_sources(raw).get_data().shape
    (4, 5000)
    """
    try:
        import mne
    except ImportError as error:
        raise ImportError("fit_mne_ica needs MNE-Python. Install the extra 'mne'.") from error
    if not isinstance(inst, mne.io.BaseRaw | mne.BaseEpochs):
        raise TypeError(f"inst must be Raw or Epochs, got {type(inst).__name__}.")
    _check_options(n_components, decim, options)
    with mne.use_log_level("error"):
        blank = _blank(inst.info, picks, 2)
        X = _samples(inst, blank, decim, reject_by_annotation)
        scales = _scales_by_type(X, np.array(blank.info.get_channel_types()))
        X /= scales
        model = EFICA(n_components, **options).fit(X)
        if len(model.components_) < 2:
            raise ValueError("MNE needs at least 2 components, but these channels give only 1.")
        ica = _blank(inst.info, picks, len(model.components_))
    _fill(ica, model, Whitening("pca", device=model.device).fit(X))
    is_raw = isinstance(inst, mne.io.BaseRaw)
    ica.current_fit, ica.reject_ = ("raw", None) if is_raw else ("epochs", inst.reject)
    ica.pre_whitener_, ica.n_samples_ = scales[:, None], len(X)
    return ica


def _check_options(n_components: int | None, decim: int | None, options: dict[str, Any]) -> None:
    if decim is not None:
        check_count("decim", decim)
    if n_components is not None:
        check_count("n_components", n_components, least=2)
        if options.get("n_pcs") not in (None, n_components):
            raise ValueError("MNE keeps one principal direction a component. Leave n_pcs unset.")
    if "whiten" in options or "w_init" in options:
        raise ValueError("fit_mne_ica whitens as MNE does. Leave whiten and w_init unset.")


def _blank(info: Any, picks: Any, n_components: int) -> Any:
    """An ICA that MNE has fitted to a little noise, and so set up by its own rules for channels."""
    import mne

    noise = np.random.default_rng(0).uniform(size=(info["nchan"], 2 * info["nchan"] + 20))
    one_step = {"w_init": np.eye(n_components), "tol": 2.0}
    ica = mne.preprocessing.ICA(n_components, method="fastica", fit_params=one_step)
    return ica.fit(mne.io.RawArray(noise, info), picks=picks)


def _samples(inst: Any, blank: Any, decim: int | None, reject_by_annotation: bool) -> np.ndarray:
    """A copy of the samples x channels that `blank` covers, projected as MNE will project them."""
    import mne

    picks = [inst.ch_names.index(name) for name in blank.ch_names]
    if isinstance(inst, mne.io.BaseRaw):
        omit = "omit" if reject_by_annotation else None
        data = inst.get_data(picks, reject_by_annotation=omit)[:, ::decim]
    else:
        epochs = inst.get_data(picks)[:, :, ::decim]
        data = epochs.transpose(1, 0, 2).reshape(len(picks), -1)
    if not data.size:
        raise ValueError("No samples are left: all are annotated as bad, or were dropped.")
    broken = [blank.ch_names[i] for i in np.flatnonzero(~np.isfinite(data).all(1))]
    if broken:
        raise ValueError(f"Channels {broken} contain NaN or infinity. Mark them or it as bad.")
    if any(projector["active"] for projector in blank.info["projs"]):
        # With nothing excluded, `apply` only projects.
        data = blank.apply(mne.io.RawArray(np.eye(len(picks)), blank.info)).get_data() @ data
    return np.array(data.T, order="C")


def _scales_by_type(X: np.ndarray, types: np.ndarray) -> np.ndarray:
    variances = X.var(0)
    pooled = np.array([variances[types == kind].mean() for kind in types])
    return np.sqrt(np.where(pooled > 0, pooled, 1))


def _fill(ica: Any, model: EFICA, pca: Whitening) -> None:
    """MNE unmixes the leading coordinates of a complete orthonormal basis, and keeps the rest."""
    ica.pca_mean_ = model.mean_
    ica.pca_components_ = np.vstack([pca.axes_, null_space(pca.axes_).T])
    ica.pca_explained_variance_ = np.pad(pca.explained_variance_, (0, len(pca.mean_) - pca.n_pcs_))
    ica.mixing_matrix_ = pca.axes_[: ica.n_components_] @ model.mixing_
    ica.unmixing_matrix_ = np.linalg.inv(ica.mixing_matrix_)
    ica.method, ica.n_iter_ = "efica", model.n_iter_ + model.n_iter_finetune_
    ica.fit_params = {name: getattr(model, name) for name in ("fun", "tol", "max_iter")}
