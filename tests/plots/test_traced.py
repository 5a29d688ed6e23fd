"""Plots of traces show the right numbers, for runs and for sweeps."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_hex

import annealjax as aj
from annealjax.objectives import double_well, five_wells

RECORD = {"trace": ["position", "value", "best_value", "temperature"], "every": 10}
OPTIONS = {"steps": 200, "replicas": 51, "record": RECORD}
KSA = aj.ksa(step_size=0.1, energy=1)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def run():
    return aj.anneal(double_well, [1.0], KSA, **OPTIONS)


@pytest.mark.slow
def test_failure_curves_count_diverged_replicas_as_failures(run):
    axes = {"method": ["ksa", "gle"], "step_size": [0.1, 3]}
    data = aj.sweep(double_well, [1.0], KSA, axes, **OPTIONS)
    ax = aj.plots.failure_curves(data, 0.3, "best_value").axes[0]
    sound, blown, other, _ = ax.lines
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert blown.get_label() == "ksa, step_size 3 (51 diverged)"
    assert (sound.get_ydata()[-1], blown.get_ydata()[-1]) == (0, 1)
    assert to_hex(other.get_color()) == aj.plots.METHOD_COLOURS["gle"].lower()
    assert sound.get_linestyle() != blown.get_linestyle()
    [line] = aj.plots.failure_curves(run, 0.2).axes[0].lines
    np.testing.assert_allclose(line.get_ydata(), (run.trace["value"] > 0.2).mean(0)[1:], rtol=1e-6)


@pytest.mark.parametrize("field", ["value", "temperature"])
def test_traces_show_the_median_on_the_given_axes(run, field):
    figure, ax = plt.subplots()
    assert aj.plots.traces({"$mine$": run}, field, ax=ax) is figure
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), np.median(run.trace[field], axis=0))
    assert ax.lines[0].get_label() == r"\$mine\$"


def test_a_landscape_and_its_modification(run):
    annealer = aj.iksa(step_size=0.1, temperature=0.1, threshold=0.0)
    figure = aj.plots.landscape(run, fun=double_well, bounds=(-2, 2), annealer=annealer)
    (x, original), (_, modified), (visited, _) = (line.get_data() for line in figure.axes[0].lines)
    np.testing.assert_allclose(original, (x**2 - 1) ** 2 + x / 4)
    np.testing.assert_allclose(modified[original < 0], original[original < 0])
    assert modified[0] < 0.2 * original[0]
    np.testing.assert_array_equal(visited, run.trace["position"][0, :, 0])


def test_visit_densities(run):
    [steps] = aj.plots.visit_density(run, bounds=(-3, 3), after=100, bins=6).axes[0].patches
    expected = np.histogram(run.trace["position"][:, 10:], np.arange(-3, 4), density=True)[0]
    np.testing.assert_allclose(steps.get_data().values, expected)
    plane = aj.anneal(five_wells, [2, -2], KSA.replace(temperature=0.05), **OPTIONS)
    image = aj.plots.visit_density(plane, bounds=[(-4, 4)] * 2, bins=2).axes[0].collections[0]
    assert image.get_array()[0, 1] == pytest.approx(1 / 16)


def test_transitions_ignore_wavering_at_a_border():
    paths = [[-1, -0.4, -0.6, 0.2, 0.9, 0.4, 1, -1], [0, 0, 1, 1, 1, 1, np.nan, np.nan]]
    counts = aj.count_transitions(paths, [-1, 1], 0.5)
    np.testing.assert_array_equal(counts, [[[0, 1], [1, 0]], [[0, 0], [0, 0]]])
    with pytest.raises(ValueError, match="overlap"):
        aj.count_transitions(paths, [-1, 1], 1.5)


def test_bars(run):
    [bar] = aj.plots.transitions(run, centres=[-1, 1], radius=0.5).axes[0].patches
    assert (
        bar.get_width() == aj.count_transitions(run.trace["position"], [-1, 1], 0.5).sum() / 51 > 0
    )
    data = aj.sweep(double_well, 1.0, KSA, {"energy": [0.1, 2]}, success={"below": 0}, **OPTIONS)
    widths = [bar.get_width() for bar in aj.plots.success_rates(data).axes[0].patches]
    assert widths == data["success_rate"].values.tolist()


def test_a_missing_trace_is_named():
    with pytest.raises(ValueError, match="needs a trace of 'value'"):
        aj.plots.traces(aj.anneal(double_well, 1.0, KSA, steps=1))


def test_any_number_of_curves_stay_distinct_and_in_the_legend():
    job = aj.objectives.double_well, 1.0, aj.sa(step_size=0.01, energy=1)
    data = aj.sweep(*job, {"energy": range(1, 31)}, steps=5, replicas=2, record={"trace": "value"})
    [ax] = aj.plots.traces(data).axes
    assert len({line.get_color() for line in ax.lines}) == len(ax.get_legend().texts) == 30
