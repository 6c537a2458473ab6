"""Which directions count: rounding, units, shares of variance, and more channels than samples."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg
from sklearn.decomposition import PCA

from afsolvers import EFICA, Whitening
from benchmarks.measure import peak_memory


def as_edf(X):
    """16 bits between each channel's own limits."""
    low, step = 1.3 * X.min(0), 1.4 * np.ptp(X, axis=0) / 65535
    return np.round((X - low) / step) * step + low


def as_text(X, form):
    return np.char.mod(form, X).astype(float)


STORED = {
    "int16": lambda X: np.round(300 * X).astype("i2"),
    "int8, truncated": lambda X: np.floor(X * 120 / abs(X).max()).astype("i1"),
    "24 bits": lambda X: np.round(3e4 * X) * 3.125e-8,
    "EDF": as_edf,
    "EDF in float32": lambda X: (1e-6 * as_edf(X)).astype("f4"),
    "float16": lambda X: X.astype("f2"),
    "float16, widened": lambda X: X.astype("f2").astype("f4"),
    "two decimals": lambda X: np.round(X + 50, 2),
    "four digits": lambda X: as_text(X, "%.4g"),
    "a grid for each channel": lambda X: np.column_stack(
        [np.round(column, 1 + j % 4) for j, column in enumerate(X.T)]
    ),
}


def referenced(rng, n, rank, channels):
    mixing = linalg.null_space(np.ones((1, channels)))
    mixing = mixing @ np.linalg.qr(rng.normal(size=(channels - 1, rank)))[0]
    return rng.laplace(size=(n, rank)) * rng.uniform(1, 3, rank) @ mixing.T


@pytest.mark.parametrize(("rank", "channels"), [(4, 5), (6, 16)])
@pytest.mark.parametrize("name", STORED)
def test_rounding_adds_no_component(device, rng, name, rank, channels):
    X = STORED[name](referenced(rng, 4000, rank, channels))
    assert len(EFICA(device=device, random_state=0).fit(X).components_) == rank


@pytest.mark.parametrize("size", [1, 37, 1000])
@pytest.mark.parametrize("name", ["EDF", "float16"])
def test_rounding_adds_no_direction_to_a_stream(rng, name, size):
    X, model = STORED[name](referenced(rng, 2000, 4, 5)), Whitening()
    for start in range(0, len(X), size):
        model.partial_fit(X[start : start + size])
        if start % 500 == 0:
            model = pickle.loads(pickle.dumps(model))
    assert model.rank_ == 4
    assert_allclose(model.components_, Whitening().fit(X).components_, atol=1e-9)


def test_a_source_of_one_step_is_kept(device, rng):
    quiet = rng.uniform(-1, 1, (8000, 1))
    X = np.round(500 * referenced(rng, 8000, 4, 5) + quiet).astype("i2")
    found = EFICA(device=device, random_state=0).fit_transform(X)
    assert found.shape[1] == 5 and abs(np.corrcoef(found.T, quiet.T)[-1, :-1]).max() > 0.95


def test_exact_counts_are_not_taken_for_rounding(rng):
    rare = rng.random((3000, 4)) < 0.01
    nearly_singular = rng.poisson(3, (3000, 2)) @ [[20, 21], [21, 22]]
    assert [Whitening().fit(X).rank_ for X in (rare, nearly_singular)] == [4, 2]


@pytest.fixture
def two_groups(rng):
    """Each has two sources of its own, in six noisy channels."""
    sources = rng.laplace(size=(6000, 4))
    mixing = linalg.block_diag(*rng.uniform(0.5, 1, (2, 2, 6)) * rng.choice([-1, 1], (2, 2, 6)))
    return sources @ mixing + 0.03 * rng.normal(size=(6000, 12)), sources


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("unit", [1e-3, 1e-8, 1e6])
def test_few_components_come_from_every_unit(device, two_groups, unit, dtype):
    X, sources = two_groups
    X = (X * np.repeat([1, unit], 6)).astype(dtype)
    model = EFICA(4, device=device, random_state=0).fit(X)
    found, white = model.transform(X), model.whitening_
    assert abs(np.corrcoef(found.T, sources.T)[:4, 4:]).max(0).min() > 0.99
    assert_allclose(white.transform(X) @ model.unmixing_.T, found, atol=1e-3)
    assert_allclose(white.axes_ @ white.axes_.T, np.eye(4), atol=1e-5)
    assert Whitening(n_pcs="auto", device=device).fit(X).n_pcs_ >= 4


@pytest.mark.parametrize("gains", [np.repeat([1, 30], 6), np.logspace(0, 4, 12), None])
def test_one_unit_keeps_plain_principal_components(rng, two_groups, gains):
    X = two_groups[0]
    X = np.hstack([X, 1e-5 * rng.normal(size=(6000, 6))]) if gains is None else X * gains
    assert_allclose(Whitening(n_pcs=3).fit(X).axes_, PCA(3).fit(X).components_, atol=1e-7)


@pytest.mark.parametrize("share", [0.3, 0.8, np.float32(0.99), 0.9999])
def test_a_share_of_the_variance(two_groups, share):
    X = two_groups[0]
    count = PCA(float(share), svd_solver="full").fit(X).n_components_
    assert len(EFICA(share, random_state=0).fit(X).components_) == count
    assert len(EFICA(share, n_pcs="all", random_state=0).fit(X).components_) == count


@pytest.fixture
def wide(rng):
    sources = rng.uniform(-2, 2, (150, 3))
    return sources @ rng.normal(size=(3, 900)) + rng.normal(size=(150, 900)) + 20, sources


def test_wide_data_separate_and_clean(device, wide):
    X, sources = wide
    model = EFICA(3, device=device, random_state=0).fit(X)
    found, white = model.transform(X), model.whitening_
    assert abs(np.corrcoef(found.T, sources.T)[:3, 3:]).max(0).min() > 0.97
    assert_allclose(white.transform(X) @ model.unmixing_.T, found, atol=1e-4)
    rest = X - found @ model.mixing_.T
    assert_allclose(model.remove_components(X, range(3)), rest, atol=1e-4)
    assert len(pickle.dumps(model)) < X.nbytes / 4
    with pytest.raises(ValueError, match="Whitening of its own"):
        white.partial_fit(X)


@pytest.mark.parametrize("method", ["zca", "pca"])
def test_wide_whitening_is_that_of_the_svd(device, rng, wide, method):
    X, weights = np.insert(wide[0], 5, 0.7, axis=1), rng.integers(0, 3, 150)
    repeated = X.repeat(weights, 0)
    model = Whitening(method, n_pcs=20, device=device).fit(X, sample_weight=weights)
    pca = PCA(20, whiten=True, svd_solver="full").fit(repeated)
    want = pca.transform(repeated) * np.sqrt(len(repeated) / (len(repeated) - 1))
    want = want @ pca.components_ if method == "zca" else want
    white = model.transform(repeated)
    assert model.rank_ == (weights > 0).sum() - 1
    assert_allclose(white, want, atol=1e-6)
    assert_allclose((repeated - model.mean_) @ model.components_.T, want, atol=1e-6)
    restored = pca.inverse_transform(pca.transform(repeated))
    assert_allclose(model.inverse_transform(white), restored, atol=1e-6)
    assert_allclose(white @ model.mixing_.T + model.mean_, restored, atol=1e-6)


def test_a_stream_grows_from_wide_to_tall(wide):
    X, model = wide[0][:, :60], Whitening()
    for stop in (10, 11, 40, 58, 100, 150):
        model.partial_fit(X[int(getattr(model, "n_samples_seen_", 0)) : stop])
        model = pickle.loads(pickle.dumps(model))
        assert_allclose(model.transform(X), Whitening().fit(X[:stop]).transform(X), atol=1e-6)


def test_a_pickle_of_wide_data_holds_no_sample(rng):
    X = rng.normal(size=(150, 900))
    before = X.copy()
    stored = pickle.loads(pickle.dumps(Whitening(n_pcs=3).fit(X)))._scatter
    assert abs(np.corrcoef(stored, X - X.mean(0))[:149, 150:]).max() < 0.9
    assert_array_equal(X, before)


def test_wide_data_in_few_bits_and_mixed_units(rng, two_groups):
    X = rng.laplace(size=(300, 5)) @ rng.normal(size=(5, 3000))
    assert Whitening().fit(np.round(100 * X).astype("i2")).rank_ == 5
    sources = two_groups[1][:300]
    X = sources @ linalg.block_diag(*rng.normal(size=(2, 2, 500))) + rng.normal(0, 0.3, (300, 1000))
    found = EFICA(4, random_state=0).fit_transform(X * np.repeat([1, 1e-8], 500))
    assert abs(np.corrcoef(found.T, sources.T)[:4, 4:]).max(0).min() > 0.95


@pytest.mark.parametrize("model", [EFICA(3, device="numpy"), Whitening(device="numpy")])
def test_memory_follows_the_smaller_side(rng, model):
    X = rng.laplace(size=(60, 3)) @ rng.normal(size=(3, 40_000)) + rng.normal(size=(60, 40_000))
    model.fit(X[:, :100])  # compiling takes memory too
    assert peak_memory(lambda: model.inverse_transform(model.fit_transform(X))) < 10 * X.nbytes


def test_nan_in_wide_data_is_named(wide):
    wide[0][7, 333] = np.nan
    with pytest.raises(ValueError, match="NaN in channel 333"):
        EFICA(3).fit(wide[0])
