"""A fit shares its process politely."""

import _thread
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace

import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

from afsolvers import EFICA, ElasticNet, ElasticNetCV
from afsolvers.elastic_net.search import errors
from afsolvers.runtime import blas, threads
from afsolvers.runtime.threads import (
    interruptible,
    limit_threads,
    serial_blas,
    stop_flag,
    thread_count,
    thread_map,
)
from afsolvers.samples.local import LocalRows
from benchmarks.regression_problems import correlated

PATIENCE = 120  # seconds after which a wait counts as a deadlock


def blas_threads(_=None):
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def every_blas():
    """A fit sees the libraries that were loaded at the first. A backend may have brought more."""
    blas._libraries.cache_clear()
    blas._controls.cache_clear()


@pytest.fixture
def three_threads():
    """A limit as a user sets one, which makes the tests the same on any number of cores."""
    with threadpool_limits(3):
        if blas_threads() != {3}:
            pytest.skip("this BLAS's threads can't be set")
        yield


@pytest.fixture
def loaded(monkeypatch):
    """Stand in for the native libraries of another platform."""

    def load(**by_api):
        monkeypatch.setattr(blas, "_libraries", lambda api: by_api.get(api, []))
        blas._controls.cache_clear()

    yield load
    blas._controls.cache_clear()


def output_of(code):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env=environment, text=True, timeout=PATIENCE).strip()


def test_concurrent_fits_agree_and_restore_blas(rng):
    X, y = correlated(rng, 30_000, 40)
    signals = rng.laplace(size=(40_000, 6)) @ rng.standard_normal((6, 6))
    jobs = [
        lambda: ElasticNet(0.01).fit(X, y).coef_,
        lambda: EFICA(random_state=0).fit(signals).components_,
    ]
    before, want = blas_threads(), [job() for job in jobs]
    with ThreadPoolExecutor(4) as pool:
        for i, got in enumerate(pool.map(lambda job: job(), jobs * 4)):
            assert_allclose(got, want[i % 2], atol=1e-5)
    assert blas_threads() == before


@pytest.mark.parametrize(("k", "l1_ratio", "least"), [(1, 0.5, 5), (4, 0.5, 16), (1, 0, 5)])
def test_few_folds_and_targets_still_get_a_thread_each(rng, monkeypatch, k, l1_ratio, least):
    counts = []
    monkeypatch.setattr(threads, "allowed_threads", lambda: 16)
    monkeypatch.setattr(errors, "thread_map", lambda f, a: counts.append(len(a)) or map(f, a))
    model = ElasticNetCV(alphas=[0.3, 0.1, 1e-6], l1_ratio=l1_ratio, device="numpy")
    model.fit(*correlated(rng, 300, 100, k, noise=3))
    assert counts[0] == 5 and counts[1] >= least


def test_the_users_thread_limit_holds():
    with threadpool_limits(1):
        assert thread_count() == 1
        assert len(set(thread_map(lambda _: threading.get_ident(), range(9)))) == 1


def test_the_last_fit_out_restores_blas_though_another_lowered_it(three_threads):
    with ThreadPoolExecutor(1) as other:
        second = other.submit(serial_blas).result()
        with serial_blas():
            other.submit(second.__enter__).result()
        assert other.submit(blas_threads).result() == {1}
        other.submit(second.__exit__, None, None, None).result()
    assert blas_threads() == {3}


def test_workers_have_one_blas_thread_and_a_long_call_has_all(three_threads):
    with serial_blas():
        assert thread_count() == 3
        assert thread_map(blas_threads, range(6)) == [{1}] * 6
        assert interruptible(blas_threads) == {3}
        assert blas_threads() == {1}


def test_a_blas_with_a_count_for_each_thread(loaded):
    own = threading.local()

    def read(_=None):
        return getattr(own, "count", 8)

    def write(count):
        own.count = count

    loaded(blas=[SimpleNamespace(internal_api="mkl", get_num_threads=read, set_num_threads=write)])
    write(3)
    with serial_blas(), ThreadPoolExecutor(1) as other:
        assert (thread_count(), other.submit(thread_count).result()) == (3, 8)
        assert thread_map(read, range(6)) == [1] * 6 and interruptible(read) == 3
        assert other.submit(lambda: (thread_map(read, [0], join=True), read())).result() == ([1], 8)
    assert read() == 3


def test_limits_hold_where_blas_is_invisible(loaded, monkeypatch):
    monkeypatch.setattr(blas, "cores", lambda: 8)
    for name in ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    loaded()
    assert thread_count() == 8
    loaded(openmp=[SimpleNamespace(num_threads=5)])
    assert thread_count() == 5
    monkeypatch.setenv("OMP_NUM_THREADS", "4,2")
    assert thread_count() == 4
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "2")
    assert thread_count() == 2


@pytest.mark.parametrize(("n_jobs", "want"), [(None, 3), (2, 2), (9, 3), (-1, 3), (-3, 2), (-9, 1)])
def test_n_jobs_limits_our_threads_and_those_of_blas(three_threads, monkeypatch, n_jobs, want):
    monkeypatch.setattr("afsolvers.runtime.threads.cores", lambda: 4)
    with limit_threads(n_jobs), limit_threads(5):
        assert thread_count() == want and blas_threads() == {want}
        with serial_blas():
            assert interruptible(blas_threads) == {want}
    assert thread_count() == 3 and blas_threads() == {3}


@pytest.mark.parametrize("n_jobs", [0, 1.5, "all"])
def test_a_meaningless_n_jobs_is_refused(n_jobs):
    with pytest.raises(ValueError, match="n_jobs"):
        limit_threads(n_jobs)


def test_work_never_queues_behind_work_that_waits_for_it():
    """As when fits wait for Dask, whose tasks make passes of their own."""
    callers = 4 * os.cpu_count() + 1
    together = threading.Barrier(callers, timeout=PATIENCE)
    with ThreadPoolExecutor(callers) as pool:
        assert len(set(pool.map(lambda _: interruptible(together.wait), range(callers)))) == callers


def test_a_thread_that_outlives_the_main_one_can_use_workers():
    code = """
import threading
from afsolvers.runtime.threads import thread_map
def late():
    threading.main_thread().join()
    print(thread_map(abs, [-1, -2]))
threading.Thread(target=late).start()
"""
    assert output_of(code) == "[1, 2]"


def test_one_workers_error_stops_the_others():
    def work(item):
        if item == 0:
            raise ZeroDivisionError
        while not stop_flag()[0]:
            pass

    with pytest.raises(ZeroDivisionError):
        thread_map(work, range(3))


def test_ctrl_c_at_any_moment_leaves_the_threads_as_they_were(three_threads):
    """Python notices a signal on entering a function, and on returning from one written in C."""

    def interrupt(frame, event, argument):
        ours = "runtime" in frame.f_code.co_filename or "contextlib" in frame.f_code.co_filename
        resumed = frame.f_code.co_name == "_hold"  # closing a generator is not such a moment
        if ours and not resumed and event in ("call", "c_return") and next(moments) == chosen:
            raise KeyboardInterrupt

    kept = []  # as a notebook keeps the last traceback
    for chosen in count():
        moments = count()
        try:
            sys.setprofile(interrupt)
            with limit_threads(2):
                thread_map(abs, [-1], join=True)
        except KeyboardInterrupt as error:
            kept.append(error)
        finally:
            sys.setprofile(None)
        assert (blas_threads(), thread_count(), stop_flag()[0]) == ({3}, 3, 0)
        if len(kept) <= chosen:
            break
    assert len(kept) > 20


def test_ctrl_c_does_not_wait_for_a_long_call():
    released = threading.Event()
    with pytest.raises(KeyboardInterrupt):
        interruptible(lambda: (_thread.interrupt_main(), released.wait(PATIENCE), released.set()))
    assert not released.is_set()
    released.set()


@pytest.mark.parametrize("solver", ["cd", "admm"])
def test_ctrl_c_leaves_the_earlier_fit(rng, solver, monkeypatch):
    X, Y = correlated(rng, 30_000, 40, 2)
    model = ElasticNet(0.1, solver=solver, device="numpy").fit(X, Y)
    before, threads, blocks, once = dict(vars(model)), blas_threads(), LocalRows.blocks, count()

    def interrupted(*arguments):
        if not next(once):
            signal.raise_signal(signal.SIGINT)
        return blocks(*arguments)

    monkeypatch.setattr(LocalRows, "blocks", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:, 1:], -Y)
    assert vars(model).keys() == before.keys() and blas_threads() == threads
    assert all(value is before[name] for name, value in vars(model).items())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
def test_a_forked_child_can_use_threads():
    assert thread_map(abs, [-1, -2]) == [1, 2]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(thread_map, (abs, [-3, -4])).get(30) == [3, 4]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
def test_a_child_forked_during_a_fit_has_all_of_blas(three_threads):
    with ThreadPoolExecutor(1) as other:
        fit = other.submit(serial_blas).result()
        other.submit(fit.__enter__).result()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            inherited = pool.apply_async(blas_threads).get(PATIENCE)
        other.submit(fit.__exit__, None, None, None).result()
    assert inherited == {3}
