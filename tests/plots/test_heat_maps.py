import numpy as np
import pytest

import annealjax as aj


@pytest.fixture(scope="module")
def data():
    axes = {"energy": [1, 0.01, 0.1], "method": ["sa", "iasa"], "step_size": [0.01, 0.1, 10]}
    annealer, success = aj.sa(step_size=1, energy=1), {"within": 0.3}
    return aj.sweep(lambda x: x**2, 1.0, annealer, axes, steps=99, replicas=20, success=success)


def test_cells_have_their_values_on_log_axes_and_diverged_ones_are_marked(data):
    panel = data.sel({"method": "sa"})
    ax = aj.plots.heat_map(panel).axes[0]
    assert (ax.get_xscale(), ax.get_yscale(), ax.get_ylabel()) == ("log", "log", "energy E")
    np.testing.assert_array_equal(
        ax.collections[0].get_array(), panel["success_rate"].sortby("energy")
    )
    some, most = (line.get_xydata().tolist() for line in ax.lines)
    assert (some, most) == ([], [[10, 0.01], [10, 0.1], [10, 1]])


def test_a_short_log_axis_is_labelled_with_its_own_values(data):
    ax = aj.plots.heat_map(data.sel({"method": "sa"}).assign_coords(energy=[4, 0.5, 1])).axes[0]
    assert [tick.get_text() for tick in ax.get_yticklabels(which="both")] == ["0.5", "1", "4"]


def test_panels_share_one_colour_scale(data):
    first, second, _ = aj.plots.heat_maps(data, "median_value").axes
    assert (first.get_title(), second.get_title()) == ("sa", "iasa")
    assert first.collections[0].norm is second.collections[0].norm
    assert first.collections[0].get_array().mask[:, 2].all()
    with pytest.raises(ValueError, match="several panels"):
        aj.plots.heat_map(data)
