"""Data as users hold it: frames, tables, files, and values that only look like numbers."""

import datetime
import decimal
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import r2_score
from threadpoolctl import threadpool_limits

from afsolvers import EFICA, ElasticNet, ElasticNetCV, Whitening
from afsolvers.samples import stored
from afsolvers.samples.frames import ColumnError, column_names, naming_columns
from afsolvers.samples.inputs import as_matrix, as_weights
from afsolvers.samples.local import LocalRows
from afsolvers.samples.score import r_squared
from afsolvers_backends import get_backend
from benchmarks.regression_problems import correlated

N = 60


@pytest.fixture(params=["pandas", "polars", "pyarrow", "dask"])
def table(request):
    """Makes one library's table from a dict of columns."""
    if request.param == "dask":
        pandas, frames = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
        return lambda columns: frames.from_pandas(pandas.DataFrame(columns), npartitions=3)
    library = pytest.importorskip(request.param)
    return library.table if request.param == "pyarrow" else library.DataFrame


@pytest.fixture(params=["h5py", "zarr"])
def store(request, tmp_path):
    """Writes an array to disk in chunks of 700 rows, and opens it."""
    library = pytest.importorskip(request.param)
    if request.param == "zarr":
        yield lambda name, a: library.array(a, chunks=(700, *a.shape[1:]), store=tmp_path / name)
        return
    with library.File(tmp_path / "data.h5", "w") as file:
        yield lambda name, a: file.create_dataset(name, data=a, chunks=(700, *a.shape[1:]))


def test_tables_fit_as_their_numbers_do(table, rng):
    columns = {"dose": rng.normal(size=N), "age": np.arange(N), "ill": rng.random(N) < 0.5}
    X, Y, w = np.column_stack([*columns.values()]), rng.normal(size=(N, 2)), rng.random(N)
    frame, targets = table(columns), table({"u": Y[:, 0], "v": Y[:, 1]})
    model = ElasticNet(0.01).fit(frame, targets, table({"weight": w}))
    want = ElasticNet(0.01).fit(X, Y, w)
    assert_allclose(model.coef_, want.coef_, atol=1e-6)
    assert_allclose(np.asarray(model.predict(frame)), want.predict(X), atol=1e-5)
    assert ElasticNet(0.01).fit(frame, targets["u"]).coef_.shape == (3,)
    assert list(model.feature_names_in_) == column_names(frame) == list(columns)
    with pytest.raises(ValueError, match="same order"):
        model.predict(table(dict(reversed(columns.items()))))


def test_a_float32_table_stays_float32(table, rng):
    frame = table({name: rng.standard_normal(N, np.float32) for name in "ab"})
    assert as_matrix(frame, "X").dtype == np.float32


NOT_NUMBERS = {
    "dates": np.arange(N).astype("datetime64[D]").astype("datetime64[ms]"),
    "durations": np.arange(N).astype("timedelta64[ms]"),
    "text": np.arange(N).astype(str),
}


@pytest.mark.parametrize("kind", NOT_NUMBERS)
def test_a_column_that_is_not_numbers_is_refused_by_name(table, kind):
    for others in ({}, {"fine": np.ones(N)}):
        with pytest.raises(ValueError, match=f"column {len(others)} \\('culprit'\\) holds {kind}"):
            as_matrix(table(others | {"culprit": NOT_NUMBERS[kind]}), "X")


@pytest.mark.parametrize("kind", [*NOT_NUMBERS, "masked"])
@pytest.mark.parametrize("form", [lambda a: a, list, lambda a: a.astype(object)])
def test_what_is_not_numbers_is_refused_in_every_argument(kind, form):
    bad = NOT_NUMBERS.get(kind, np.ma.masked_equal(np.arange(N), 3))
    X, y = np.eye(N, 2), np.ones(N)
    for name, arguments in {
        "X": (form(bad[:, None]), y),
        "y": (X, form(bad)),
        "sample_weight": (X, y, form(bad)),
    }.items():
        with pytest.raises(ValueError, match=f"^{name} .* {kind}"):
            ElasticNet().fit(*arguments)


def test_the_types_of_pandas():
    pd = pytest.importorskip("pandas")
    usable = {
        "decimal": [decimal.Decimal("1.5"), decimal.Decimal(2)],
        "category": pd.Categorical([3, 4]),
        "nullable": pd.array([5, None]),
        "object": pd.Series([None, 6.0], dtype=object),
    }
    want = [[1.5, 3, 5, np.nan], [2, 4, np.nan, 6]]
    assert_array_equal(as_matrix(pd.DataFrame(usable), "X"), want)
    for values, fault in [
        (pd.date_range("2020", periods=2, tz="UTC"), "dates"),
        (pd.period_range("2020", periods=2, freq="M"), "dates"),
        ([datetime.time(1), datetime.time(2)], "dates"),
        (pd.Categorical(["a", "b"]), "text"),
        ([1.0, "n/a"], "text"),
        ([1.0, pd.NA], "missing"),
        ([1j, 2], "real numbers"),
        ([[1], [2, 3]], "real numbers"),
        (pd.interval_range(0, 2), "real numbers"),
    ]:
        with pytest.raises(ValueError, match=f"'culprit'.*{fault}"):
            as_matrix(pd.DataFrame(usable | {"culprit": values}), "X")


@pytest.mark.parametrize(("value", "fault"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_predictions_name_the_column_that_is_not_finite(table, rng, value, fault):
    columns = {"fine": rng.normal(size=N), "culprit": rng.normal(size=N)}
    model = ElasticNet().fit(table(columns), columns["fine"])
    columns["culprit"] = np.where(np.arange(N) == 41, value, 1.0)
    with pytest.raises(ValueError, match=f"X contains {fault} in column 1 \\('culprit'\\)"):
        np.asarray(model.predict(table(columns)))


def test_a_pass_names_the_column_that_overflows(table):
    X, Y = np.ones((N, 2)), {"fine": np.ones(N), "culprit": np.full(N, -1e200)}
    rows = LocalRows.of(get_backend("numpy"), X, np.column_stack([*Y.values()]))
    with pytest.raises(ColumnError) as caught, naming_columns(X=X, y=table(Y)):
        rows.require_finite(["X", "y"])
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert str(error).startswith("y has values too large") and "'culprit'" in str(error)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_matrices_sparse_targets_and_columns_of_weights(rng):
    X, Y = correlated(rng, N, 3, 2)
    Y, w = np.maximum(Y, 0), rng.random(N)
    model = ElasticNet(0.05).fit(np.matrix(X), sparse.coo_matrix(Y), np.matrix(w).T)
    assert_array_equal(model.coef_, ElasticNet(0.05).fit(X, Y, w).coef_)
    assert type(model.predict(np.matrix(X))) is np.ndarray
    assert_array_equal(as_matrix(sparse.coo_array(w), "y", vector=True), as_weights(w[:, None], N))


def test_stored_arrays_fit_as_arrays_do(store, device, rng, monkeypatch):
    monkeypatch.setattr(stored, "_SLAB", 1)
    X, y = correlated(rng, 3000, 6)
    X = X.astype(np.float32) ** 3
    files = store("X", X), store("y", y)
    for model in (ElasticNet(0.01, device=device), ElasticNetCV(alphas=5, device=device)):
        want = model.fit(X, y).predict(X)
        assert_allclose(model.fit(*files).predict(files[0]), want, atol=1e-3)
    for model in (Whitening(device=device), EFICA(random_state=0, device=device)):
        want = model.fit_transform(X)
        assert_allclose(model.fit_transform(files[0]), want, atol=1e-2)


def test_any_rows_and_columns_of_a_stored_array(store, rng, monkeypatch):
    monkeypatch.setattr(stored, "_SLAB", 1)
    X = rng.integers(-99, 99, (2000, 3), np.int16)
    matrix, shuffled = as_matrix(store("X", X), "X"), rng.permutation(2000)[:900]
    for where in (slice(5, 20), slice(690, 1500), slice(1990, 9999), slice(3, None, 97), shuffled):
        assert_array_equal(matrix[where], X[where])
    rows = LocalRows.of(get_backend("numpy"), matrix).subset(shuffled)
    assert_array_equal(rows.host_columns(0, np.array([2, 0])), X[shuffled][:, [2, 0]])


def test_a_stored_array_is_never_read_whole(store, rng):
    X, y = correlated(rng, 400_000, 40)
    files, model = (store("X", X), store("y", y)), ElasticNet(0.1, device="numpy").fit(X, y)
    tracemalloc.start()
    with threadpool_limits(2):
        model.fit(*files).predict(files[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


def test_r_squared_is_that_of_scikit_learn(device, rng):
    xp, Y, w = get_backend(device), 1e3 + rng.normal(size=(N, 4)), rng.random(N)
    Y[:, 2:], w[0] = 0.5, 0
    predicted = (Y + rng.normal(size=(N, 4)) * [1, 0.1, 1, 0]).astype(np.float32)
    with xp.activate():
        native = xp.export(xp.upload(predicted, np.float32))
        for weights in (None, w):
            want = r2_score(
                Y, predicted.astype(float), sample_weight=weights, multioutput="raw_values"
            )
            assert_allclose(r_squared(Y, native, weights), [*want[:2], 0, 1], atol=1e-6)
        with pytest.raises(ValueError, match="y contains NaN in column 0"):
            r_squared(Y * np.nan, native)
        with pytest.raises(ValueError, match="inconsistent"):
            r_squared(Y[:, 0], native)
        del native
