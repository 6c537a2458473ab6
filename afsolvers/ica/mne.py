"""`fit_mne_ica`, which imports MNE-Python only when it is called."""

from importlib.util import find_spec
from typing import Any


def fit_mne_ica(
    inst: Any,
    n_components: int | float | None = None,
    *,
    picks: Any = None,
    start: int | float | None = None,
    stop: int | float | None = None,
    decim: int | None = None,
    reject: dict[str, float] | None = None,
    flat: dict[str, float] | None = None,
    tstep: float = 2.0,
    reject_by_annotation: bool = True,
    verbose: bool | str | int | None = None,
    **options: Any,
) -> Any:
    """Fit EFICA to `Raw` or `Epochs`, and return it as a fitted `mne.preprocessing.ICA`.

    MNE selects, scales and reduces the data, and warns about them, as it does for its own methods.

    Parameters
    ----------
    inst : mne.io.Raw or mne.Epochs
        It is not changed.
    n_components : int or float, optional
        At least 2, or a share of the variance. By default as many as hold 99.9999% of it, less any
        direction that holds only rounding.
    picks, start, stop, decim, reject, flat, tstep, reject_by_annotation, verbose
        As for `ICA.fit`. A `verbose` of "info" or more also shows a progress bar.
    **options
        `noise_cov`, `allow_ref_meg`, `max_iter`, `rng` and `random_state`, as for `ICA`. All others
        go to `EFICA`, such as `device`, and so do those in a dictionary `fit_params`.

    Returns
    -------
    ica : mne.preprocessing.ICA
        With EFICA's `isr_` and `converged_`. Its `fit` runs EFICA again.

    Examples
    --------
    >>> import mne, numpy as np
    >>> from afsolvers import fit_mne_ica
    >>> rng = np.random.default_rng(0)
    >>> volts = 1e-5 * rng.normal(size=(4, 4)) @ rng.laplace(size=(4, 5000))
    >>> raw = mne.io.RawArray(volts, mne.create_info(4, 250, "eeg"), verbose=False)
    >>> ica = fit_mne_ica(raw, rng=0, verbose="error")
    >>> ica.get_sources(raw).get_data().shape, bool(ica.isr_.sum(1).max() < 0.01)
    ((4, 5000), True)
    """
    if not find_spec("mne"):
        raise ImportError("fit_mne_ica needs MNE-Python. Install the extra 'mne'.")
    from .mne_ica import EfficientICA

    selection = picks, start, stop, decim, reject, flat, tstep, reject_by_annotation
    return EfficientICA(n_components, **options).fit(inst, *selection, verbose=verbose)
