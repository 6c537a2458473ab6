import numpy as np
import pytest
from numpy.testing import assert_allclose

from afsolvers import EFICA
from afsolvers.plots import plot_isr, plot_sources


@pytest.fixture
def ax():
    return pytest.importorskip("matplotlib.figure").Figure().subplots()


def test_sources_keep_to_their_lanes_and_point_up(ax, laplace):
    sources = np.column_stack([laplace[0] * [1, 1e-9, 1e3, 1], np.zeros(5000)])
    assert plot_sources(sources, ax, sfreq=100, labels="abcde") is ax
    assert [label.get_text() for label in ax.get_yticklabels()] == list("abcde")
    assert ax.yaxis_inverted() and ax.lines[0].get_xdata()[-1] == 49.99
    assert all(np.abs(line.get_ydata() - k).max() < 0.5 for k, line in enumerate(ax.lines))
    assert ax.lines[1].get_ydata().argmin() == sources[:, 1].argmax()
    with pytest.raises(ValueError, match="2 names for 5"):
        plot_sources(sources, ax, labels=["a", "b"])


def test_isr_is_drawn_in_decibels(ax, laplace):
    model = EFICA(random_state=0).fit(laplace[0])
    drawn = plot_isr(model, ax).images[0].get_array()
    assert_allclose((10 ** (drawn / 10)).filled(0), model.isr_)
    assert len(ax.texts) == 12
