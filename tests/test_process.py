"""A fit shares its process politely."""

import _thread
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

from afsolvers import EFICA, ElasticNet
from afsolvers.runtime.threads import stop_flag, thread_count, thread_map
from regression import correlated, reservoir


def blas_threads():
    return [library["num_threads"] for library in threadpool_info()]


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


def test_the_users_thread_limit_holds():
    with threadpool_limits(1):
        assert thread_count() == 1
        assert len(set(thread_map(lambda _: threading.get_ident(), range(9)))) == 1


def test_one_workers_error_stops_the_others():
    def work(item):
        if item == 0:
            raise ZeroDivisionError
        while not stop_flag()[0]:
            pass

    with pytest.raises(ZeroDivisionError):
        thread_map(work, range(3))


@pytest.mark.parametrize("solver", ["cd", "admm"])
def test_ctrl_c_leaves_the_earlier_fit(rng, solver):
    X, Y = reservoir(rng, 800, 400, 2)
    model = ElasticNet(1.0, solver=solver, device="numpy").fit(X, Y)
    before, threads = model.coef_, blas_threads()
    timer = threading.Timer(0.3, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        model.set_params(alpha=1e-7, l1_ratio=1).fit(X, np.tile(Y, 2000))  # minutes of work
    timer.join()
    assert model.coef_ is before and blas_threads() == threads


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
def test_a_forked_child_can_use_threads():
    assert thread_map(abs, [-1, -2]) == [1, 2]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(thread_map, (abs, [-3, -4])).get(30) == [3, 4]
