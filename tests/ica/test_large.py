"""Data beyond the device, the memory or the machine, and the counts that would slow a GPU."""

import _thread
import itertools
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

from afsolvers import EFICA, Whitening
from afsolvers.samples import local
from benchmarks.ica_problems import FAMILIES, decibels, isr_by_source, mixture
from benchmarks.measure import peak_memory
from large import mapped


def assert_same_sources(model, X):
    want = EFICA(device="numpy", random_state=0).fit(X)
    assert_allclose(model.transform(X), want.transform(X), atol=2e-3)
    assert_allclose(model.isr_.sum(1), want.isr_.sum(1), rtol=0.1)


def test_data_that_fits_goes_up_once_and_never_comes_back(counting, monkeypatch):
    X, _ = mixture(FAMILIES["Laplace"], 50_000, 6, 0)
    visits, blocks = [], local.LocalRows.blocks

    def visit(self, *arguments):
        visits.append(self.n)
        return blocks(self, *arguments)

    monkeypatch.setattr(local.LocalRows, "blocks", visit)
    model = EFICA(device="counting", random_state=0).fit(X)
    assert [shape for shape in counting.uploads if shape[0] > 100] == [X.shape]
    assert max(np.prod(shape) for sync in counting.downloads for shape in sync) <= 6 * 512
    assert len(counting.downloads) <= len(visits)
    assert visits.count(len(X)) <= model.n_iter_ + model.n_iter_finetune_ + 5


def test_operations_in_a_pass_do_not_grow_with_the_components(counting, monkeypatch):
    costs, total = {}, local.LocalRows.sum

    def counted(self, step, *constants, **options):
        counting.reset()
        result = total(self, step, *constants, **options)
        assert len(counting.downloads) == (counting.has_float64 or options["dtype"] == np.float32)
        costs.setdefault(step, set()).add(counting.calls.total())
        return result

    monkeypatch.setattr(local.LocalRows, "sum", counted)
    for d in (3, 24):
        EFICA(device="counting", random_state=0).fit(mixture(FAMILIES["uniform"], 4000, d, 0)[0])
    assert len(costs) >= 5 and all(len(counts) == 1 for counts in costs.values())


def test_a_small_device_streams(counting, monkeypatch):
    X, _ = mixture(FAMILIES["assorted"], 30_000, 5, 0)
    monkeypatch.setenv("AFSOLVERS_DEVICE_MEMORY", str(X.nbytes))
    model = EFICA(device="counting", random_state=0).fit(X)
    assert max(height for height, _ in counting.uploads) < 2000
    assert_same_sources(model, X)


def test_a_memory_map_is_never_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "HOST_CACHE", 4 << 20)
    block, mixing = mixture(FAMILIES["Laplace"], 100_000, 8, 0)
    peaks = []
    EFICA().fit(block)  # compiling takes memory too
    for repeats in (4, 16):
        X, model = mapped(tmp_path / str(repeats), block.astype("f4"), repeats), EFICA()
        peaks.append(peak_memory(lambda X=X, model=model: model.fit(X)))
        assert decibels(isr_by_source(model.components_, mixing)) < -40
    assert peaks[1] < 1.5 * peaks[0] + 1e6 * os.cpu_count()
    assert_allclose(Whitening().fit(X).mixing_, Whitening().fit(block).mixing_, atol=1e-5)


@pytest.mark.parametrize("shape", [(6_000_000, 5_000_000), (1_000_000, 5_000_000)])
def test_a_covariance_beyond_memory_is_refused(shape):
    with pytest.raises(MemoryError, match=r"GB.*fewer channels"):
        EFICA(2, device="numpy").fit(np.broadcast_to(np.float32(1), shape))


@pytest.mark.parametrize("passes", [1, 3])
def test_ctrl_c_leaves_the_earlier_fit(laplace, monkeypatch, passes):
    X = laplace[0]
    model = EFICA(random_state=0).fit(X)
    before, count, total = dict(vars(model)), itertools.count(), local.LocalRows.sum

    def interrupting(self, *arguments, **options):
        if next(count) == passes:
            _thread.interrupt_main()
        return total(self, *arguments, **options)

    monkeypatch.setattr(local.LocalRows, "sum", interrupting)
    with pytest.raises(KeyboardInterrupt):
        model.fit(np.tile(X[:, :3], (40, 1)))
    assert all(value is before[name] for name, value in vars(model).items())


def test_dask_equals_memory_and_stays_lazy(client, device):
    import dask.array as da

    X, _ = mixture(FAMILIES["assorted"], 12_000, 4, 0)
    lazy = da.from_array(X, ((7000, 1, 0, 4999), 3))
    model = EFICA(device=device, random_state=0).fit(lazy)
    assert_same_sources(model, X)
    sources = model.transform(lazy)
    assert isinstance(sources, da.Array)
    assert_allclose(model.inverse_transform(sources).compute(), X, atol=1e-9)
    assert_allclose(Whitening(device=device).fit(lazy).mixing_, Whitening().fit(X).mixing_)


def test_dask_survives_a_worker_killed_while_iterating(client, tmp_path):
    import dask.array as da

    log = tmp_path / "reads"

    def die_at_the_fifth_read(block, block_id=None):
        if block_id[0] == 1:
            with log.open("a") as file:
                file.write(".")
            if log.stat().st_size == 5:
                os._exit(1)
        return block

    X, _ = mixture(FAMILIES["Laplace"], 6000, 3, 0)
    lazy = da.from_array(X, (2000, 3)).map_blocks(die_at_the_fifth_read, meta=X[:0])
    assert_same_sources(EFICA(random_state=0).fit(lazy), X)
    assert log.stat().st_size > 5
