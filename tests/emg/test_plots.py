import numpy as np
import pytest
from numpy.testing import assert_allclose

from afsolvers.plots import plot_action_potentials, plot_firings


@pytest.fixture
def figure():
    return pytest.importorskip("matplotlib.figure").Figure()


def test_each_firing_has_a_tick_in_its_units_row(figure, fitted):
    own, given = figure.subplots(2)
    rows = plot_firings(fitted, own).collections
    for k, (row, times) in enumerate(zip(rows, fitted.firings_, strict=True)):
        assert_allclose(np.mean(row.get_segments(), 1), [(t / 2048, k) for t in times])
    (row,) = plot_firings(fitted, given, firings=[[1024]]).collections
    assert row.get_segments()[0][0, 0] == 0.5


@pytest.mark.parametrize(
    ("grid", "channel", "place"),
    [(None, 11, (2, 3)), ((4, 3), 11, (3, 2)), ([[-1, 3], [7, -1]], 7, (1, 0))],
)
def test_action_potentials_lie_on_the_grid_and_point_up(figure, fitted, grid, channel, place):
    ax = plot_action_potentials(fitted, 1, figure.subplots(), grid=grid)
    (x, y), shape = ax.lines[-1].get_data(), fitted.action_potentials_[1]
    assert ax.yaxis_inverted() and x.mean() == pytest.approx(place[1])
    assert_allclose(place[0] - y, 0.6 * shape[:, channel] / abs(shape).max(), atol=1e-9)


def test_a_wrong_unit_or_grid_is_refused(figure, fitted):
    for unit, grid, name in ((6, None, "unit"), (0, (2, 2), "grid"), (0, [[12]], "grid")):
        with pytest.raises(ValueError, match=name):
            plot_action_potentials(fitted, unit, figure.subplots(), grid=grid)
