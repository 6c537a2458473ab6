"""Mixtures with known sources, real recordings, the peers, and measures of separation."""

import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import signal, stats
from scipy.optimize import linear_sum_assignment
from scipy.special import gamma
from sklearn.datasets import load_sample_images
from sklearn.decomposition import FastICA
from sklearn.feature_extraction.image import extract_patches_2d

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

Family = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]


def generalized_gaussian(shape: float | np.ndarray) -> Family:
    """The density exp(-|s|^shape); `shape` may hold one value for each source."""
    return lambda rng, size: (
        rng.gamma(1 / shape, size=size) ** (1 / shape) * rng.choice([-1, 1], size)
    )


def fisher_information(shape: np.ndarray) -> np.ndarray:
    """That of a generalized Gaussian of unit variance; infinite up to shape 0.5."""
    finite = gamma(2 - 1 / shape) * gamma(3 / shape) / gamma(1 + 1 / shape) ** 2
    return np.where(shape > 0.5, finite, np.inf)


def cramer_rao_bound(information: np.ndarray, n_samples: int) -> np.ndarray:
    """The least ISR of each source (Tichavsky, Koldovsky and Oja, 2006)."""
    with np.errstate(divide="ignore"):
        pairs = 1 / (n_samples * (information[:, None] - 1 / information))
    np.fill_diagonal(pairs, 0)
    return pairs.sum(1)


def in_turn(*names: str) -> Family:
    """Sources that take the named families in turn."""
    return lambda rng, size: np.hstack(
        [FAMILIES[names[k % len(names)]](rng, (size[0], 1)) for k in range(size[1])]
    )


FAMILIES: dict[str, Family] = {
    "Laplace": lambda rng, size: rng.laplace(size=size),
    "uniform": lambda rng, size: rng.uniform(size=size),
    "half Laplace, half uniform": in_turn("Laplace", "uniform"),
    "generalized Gaussian 1.5": generalized_gaussian(1.5),
    "generalized Gaussian 3": generalized_gaussian(3),
    "Student t, 5": lambda rng, size: rng.standard_t(5, size),
    "gamma(4)": lambda rng, size: rng.gamma(4, size=size),
    "logistic": lambda rng, size: rng.logistic(size=size),
    "Student t, 10": lambda rng, size: rng.standard_t(10, size),
    "Student t, 2": lambda rng, size: rng.standard_t(2, size),
    "Cauchy": lambda rng, size: rng.standard_cauchy(size),
    "exponential": lambda rng, size: rng.exponential(size=size),
    "log-normal": lambda rng, size: rng.lognormal(size=size),
    "Rayleigh": lambda rng, size: rng.rayleigh(size=size),
    "beta(2, 5)": lambda rng, size: rng.beta(2, 5, size),
    "triangular": lambda rng, size: rng.triangular(-1, 0, 1, size),
    "two modes": lambda rng, size: rng.normal(3.0 * (rng.random(size) < 0.3)),
    "binary": lambda rng, size: rng.integers(2, size=size).astype(float),
    "four levels": lambda rng, size: rng.integers(4, size=size).astype(float),
    "Poisson(3)": lambda rng, size: rng.poisson(3, size).astype(float),
    "sparse spikes": lambda rng, size: rng.normal(size=size) * (rng.random(size) < 0.05),
    "arcsine": lambda rng, size: rng.beta(0.5, 0.5, size),
    "assorted": in_turn("Laplace", "beta(2, 5)", "logistic", "binary", "exponential", "uniform"),
    # These played no part in choosing any of EFICA's constants.
    "Gumbel": lambda rng, size: rng.gumbel(size=size),
    "Weibull(3)": lambda rng, size: rng.weibull(3, size),
    "von Mises(1)": lambda rng, size: rng.vonmises(0, 1, size),
    "Pareto(3)": lambda rng, size: rng.pareto(3, size),
    "three modes": lambda rng, size: rng.normal(4.0 * rng.integers(3, size=size)),
    "contaminated normal": lambda rng, size: rng.normal(0, 1 + 2.0 * (rng.random(size) < 0.1)),
}


def low_passed(samples: np.ndarray, cutoff: float) -> np.ndarray:
    """`cutoff` is a share of the Nyquist frequency."""
    sections = signal.butter(4, cutoff, output="sos")
    return signal.sosfiltfilt(sections, samples, axis=0, padtype="even")


def held(family: Family, length: int) -> Family:
    """Each value lasts for `length` samples."""
    return lambda rng, size: family(rng, (-(-size[0] // length), size[1])).repeat(length, 0)[
        : size[0]
    ]


def _envelope(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    return held(FAMILIES["log-normal"], 100)(rng, size)


IN_TIME: dict[str, Family] = {
    "Laplace, autoregressive 0.7": lambda rng, size: signal.lfilter(
        [1], [1, -0.7], rng.laplace(size=size), axis=0
    ),
    "Laplace, oversampled 10 times": lambda rng, size: low_passed(
        held(FAMILIES["Laplace"], 10)(rng, size), 0.2
    ),
    "uniform, held for 20 samples": held(FAMILIES["uniform"], 20),
    "bursts of noise": lambda rng, size: rng.normal(size=size) * _envelope(rng, size),
    "bursts of filtered noise": lambda rng, size: (
        low_passed(rng.normal(size=size), 0.2) * _envelope(rng, size)
    ),
    "Laplace, loud together": lambda rng, size: (
        rng.laplace(size=size) * np.sqrt(_envelope(rng, (size[0], 1)))
    ),
}
"""Sources whose samples depend on each other."""


def _phases(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    return rng.uniform(0, 2 * np.pi, (size[0], 1))


INSEPARABLE: dict[str, Family] = {
    "Gaussian": lambda rng, size: rng.normal(size=size),
    "low-passed Gaussian": lambda rng, size: low_passed(rng.normal(size=size), 0.08),
    "sine and cosine": lambda rng, size: np.sin(_phases(rng, size) + np.array([0, np.pi / 2])),
    "locked harmonics": lambda rng, size: np.sin(_phases(rng, size) * [1, 3]),
    "a source and its square": lambda rng, size: rng.uniform(-1, 1, (size[0], 1)) ** [1, 2],
    "noise under one envelope": lambda rng, size: (
        rng.normal(size=size) * np.sqrt(_envelope(rng, (size[0], 1)))
    ),
    "spherical Student t, 5": lambda rng, size: (
        rng.normal(size=size) / np.sqrt(rng.chisquare(5, (size[0], 1)))
    ),
}
"""Pairs that are dependent, or that no angle separates better than another."""


def beside_laplace(pair: Family) -> Family:
    """The pair as the first two sources, and Laplace ones for the rest."""
    return lambda rng, size: np.hstack(
        [pair(rng, (size[0], 2)), rng.laplace(size=(size[0], size[1] - 2))]
    )


def random_shape(rng: np.random.Generator) -> Family:
    """A family of random kind and parameters: a mixture, a discrete or a skewed distribution."""
    count = rng.integers(2, 6)
    weights, levels = rng.dirichlet(np.full(count, 2)), rng.normal(size=count)
    widths, (a, b) = rng.uniform(0.05, 0.7, count), np.exp(rng.uniform(-1.6, 1.6, 2))
    duty, noise = rng.uniform(0.05, 0.5), rng.uniform(0, 0.25)

    def gaussians(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
        modes = rng.choice(count, size, p=weights)
        return rng.normal(levels[modes], widths[modes])

    kinds: list[Family] = [
        gaussians,
        gaussians,
        lambda rng, size: rng.choice(levels, size, p=weights),
        lambda rng, size: rng.normal(rng.random(size) < duty, noise),
        lambda rng, size: rng.binomial(count, duty, size).astype(float),
        lambda rng, size: rng.beta(a, b, size),
        lambda rng, size: rng.gamma(2 * a, size=size),
    ]
    return kinds[rng.integers(len(kinds))]


def random_shapes(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    """Sources that all have one random shape or, as often, each its own."""
    if rng.random() < 0.5:
        return random_shape(rng)(rng, size)
    return np.hstack([random_shape(rng)(rng, (size[0], 1)) for _ in range(size[1])])


def mixture(family: Family, n: int, d: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """n x d samples of randomly mixed sources of unit variance, and the mixing matrix."""
    rng = np.random.default_rng(seed)
    sources, mixing = family(rng, (n, d)), rng.normal(size=(d, d))
    return sources / sources.std(0) @ mixing.T, mixing


def isr_by_source(components: np.ndarray, mixing: np.ndarray) -> np.ndarray:
    """The interference-to-signal ratio of each true source's estimate, matched one to one."""
    power = (components.astype(float) @ mixing).T ** 2
    sources, estimates = linear_sum_assignment(power / power.sum(0), maximize=True)
    own = power[sources, estimates]
    power[sources, estimates] = 0
    return power.sum(0)[estimates] / own


def isr_by_component(components: np.ndarray, mixing: np.ndarray) -> np.ndarray:
    """The interference-to-signal ratio of each component, for the source that is loudest in it."""
    power = np.sort((components.astype(float) @ mixing) ** 2)
    return power[:, :-1].sum(1) / power[:, -1]


def decibels(isr: np.ndarray | list[np.ndarray]) -> float:
    """The mean of some ratios, in dB."""
    return float(10 * np.log10(np.mean(isr)))


def information_removed(X: np.ndarray, components: np.ndarray) -> float:
    """The mutual information of the channels less that of the sources, in bits a sample."""
    before, after = (stats.differential_entropy(a).sum() for a in (X, X @ components.T))
    return float((before - after + np.linalg.slogdet(components)[1]) / np.log(2))


def high_passed(recording: dict[str, np.ndarray], hertz: float) -> np.ndarray:
    sections = signal.butter(4, hertz, "highpass", fs=float(recording["sfreq"]), output="sos")
    return np.ascontiguousarray(signal.sosfiltfilt(sections, recording["X"].astype(float), axis=0))


def image_patches(count: int = 30_000, side: int = 8) -> np.ndarray:
    """Grey patches of the two photographs that scikit-learn ships."""
    patches = [
        extract_patches_2d(image.mean(2), (side, side), max_patches=count // 2, random_state=0)
        for image in load_sample_images().images
    ]
    return np.vstack(patches).reshape(-1, side * side)


def recordings(*, short: bool = False) -> dict[str, np.ndarray]:
    """The filtered EEG and HD-sEMG, and perhaps two `short` ones, if beside the checkout."""
    files = {"EEG": ("eeglab_sample_eeg", 1), "HD-sEMG": ("openhdemg_vastus_hdsemg", 20)}
    files |= {"ECG": ("daisy_foetal_ecg", 1), "MEG": ("mne_kit_meg", 1)} if short else {}
    return {
        name: high_passed(np.load(DATA / f"{file}.npz"), hertz)
        for name, (file, hertz) in files.items()
        if (DATA / f"{file}.npz").exists()
    }


def fastica(X: np.ndarray, seed: int = 0, max_iter: int = 200) -> np.ndarray:
    """The components that scikit-learn finds, converged or not."""
    with warnings.catch_warnings(action="ignore"):
        model = FastICA(whiten_solver="eigh", max_iter=max_iter, random_state=seed)
        return model.fit(X).components_


def picard_o(X: np.ndarray, seed: int = 0, tol: float = 1e-7) -> np.ndarray:
    """The components that Picard-O finds. Raises `ImportError` without python-picard."""
    from picard import picard

    with warnings.catch_warnings(action="ignore"):
        whitener, rotation, _ = picard(X.T, ortho=True, extended=True, tol=tol, random_state=seed)
    return rotation @ whitener


def through_mne(X: np.ndarray, method: str, **fit_params: object) -> np.ndarray:
    """The components that one of MNE's methods finds, with its default limits."""
    import mne

    with mne.use_log_level("error"), warnings.catch_warnings(action="ignore"):
        raw = mne.io.RawArray(X.T.copy(), mne.create_info(X.shape[1], 1, "eeg"))
        ica = mne.preprocessing.ICA(
            X.shape[1], method=method, fit_params=fit_params, random_state=0
        )
        ica.fit(raw)
    return ica.unmixing_matrix_ @ ica.pca_components_
