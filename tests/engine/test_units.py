"""Nothing depends on the objective's units, and nothing is lost to rounding."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import annealjax as aj
from annealjax.methods import METHODS

pytestmark = pytest.mark.filterwarnings("ignore:every replica diverged")

# Powers of 4 from 1e-12 to 1e12. They and their roots scale without rounding.
SCALES = st.integers(-20, 20).map(lambda power: 4.0**power)


def wells(x, scale):
    return scale * jnp.sum(x**2 / 2 + 1 - jnp.cos(3 * x))


def scaled(method, scale, rate, energy=0.5):
    """An annealer that takes the same path on the objective times `scale`."""
    unit, root = np.float32([scale]), scale**0.5
    keywords = {"step_size": rate / scale, "temperature": energy * scale}
    if "friction" in METHODS[method].keywords:
        keywords |= {"step_size": (2 * rate) ** 0.5 / root, "friction": root, "damping": "constant"}
    keywords |= {"strength": root} if "gle" in method else {}
    if method[0] == "i":
        keywords |= {"lift": scale, "modifier": lambda w: jnp.arctan(w / unit)[0]}
    keywords |= {"threshold": scale} if "threshold" in METHODS[method].keywords else {}
    return METHODS[method](**keywords)


@pytest.mark.exhaustive
@pytest.mark.parametrize("bounds", [None, (-4, 4)])
@pytest.mark.parametrize("method", ["sa", "iasa", "ksa", "gle"])
@settings(max_examples=8)
@given(scale=SCALES, rate=st.sampled_from([0.01, 0.15, 2.6]))
def test_units_change_neither_flags_nor_paths(method, bounds, scale, rate):
    options = {"steps": 200, "replicas": 32, "bounds": bounds, "backend": "fused"}
    one, other = (
        aj.anneal(wells, np.ones(3), scaled(method, s, rate), args=s, **options)
        for s in (1.0, scale)
    )
    np.testing.assert_array_equal(other.diverged_step, one.diverged_step)
    np.testing.assert_allclose(other.best_value / scale, one.best_value, rtol=1e-5)
    assert one.diverged.mean() > 0.5 if rate > 2 else not one.diverged.any()


@settings(max_examples=10)
@given(st.floats(-12, 12))
def test_units_change_no_statistic(power):
    scale, count = 10.0**power, 4000
    annealer = aj.sa(step_size=0.1 / scale, temperature=0.3 * scale)
    run = aj.anneal(lambda x, s: s * x**2 / 2, 0.0, annealer, steps=200, replicas=count, args=scale)
    assert not run.diverged.any()
    np.testing.assert_allclose(run.position.var(), 0.3, atol=4 * 0.3 * (2 / count) ** 0.5)


def test_the_start_temperature_follows_the_energy_unless_given():
    annealer = aj.ksa(step_size=0.01, energy=2.0)
    assert annealer.replace(energy=300.0).temperature(0) == pytest.approx(1500)
    assert annealer.replace(start_temperature=7.0, energy=300.0).temperature(0) == pytest.approx(7)
    assert aj.optax.logarithmic_cooling(1e-4)(0) == pytest.approx(5e-4)
    job = jnp.square, 1.0, annealer, {"energy": [1e-3, 1e3]}
    data = aj.sweep(*job, steps=1, record={"trace": "temperature"})
    np.testing.assert_allclose(data["trace"].sel(step=0).squeeze(), [5e-3, 5e3], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_tuning_takes_the_same_steps_in_any_units(scale):
    def tuned(s):
        annealer = aj.isa(step_size=0.05 / s, temperature=s, threshold=0.0, lift=s)
        annealer = annealer.replace(modifier=lambda w: jnp.arctan(w / s))
        options = {"steps": 100, "replicas": 256, "iterations": 3, "args": s}
        history = aj.tune(wells, [0.0], annealer, ["temperature", "threshold"], **options).history
        return history[["setting.temperature", "setting.threshold"]].to_dataarray() / s

    expected = tuned(1.0)
    assert expected[0, -1] < 0.7
    np.testing.assert_allclose(tuned(scale), expected, rtol=0.02, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("length", [150, 151, 777])
def test_a_schedule_may_round_below_zero_but_not_go_there(length):
    falling = optax.linear_schedule(1e-2, 0.0, length)

    def ends(schedule):
        return aj.anneal(jnp.square, 1.0, aj.ksa(step_size=0.01, temperature=schedule), steps=800)

    assert not ends(falling).diverged.any()
    assert not jax.jit(lambda: ends(lambda n: falling(n) - 1e-9).diverged)().any()
    with pytest.raises(ValueError, match="not negative"):
        ends(lambda n: 1e-12 * (falling(n) - 1e-4))


@pytest.mark.exhaustive
@pytest.mark.parametrize("temperature", [0.0, 1.0])
@pytest.mark.parametrize(
    ("method", "keywords"),
    [
        (aj.ksa, {"friction": 0}),
        (aj.gle, {"friction": 0, "matrix": "A2"}),
        (aj.gle, {"friction": 0, "integrator": "leapfrog"}),
        (aj.gle, {"strength": 0}),
    ],
)
def test_without_friction_a_step_is_verlets(method, keywords, temperature):
    annealer = method(step_size=0.1, temperature=temperature, **keywords)
    run = aj.anneal(lambda x: x**2 / 2, 1.0, annealer, steps=300)
    np.testing.assert_allclose(run.position, np.cos(300 * 2 * np.arcsin(0.05)), atol=1e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("bounds", [None, (0, 2e6)])
@pytest.mark.parametrize(
    "annealer",
    [
        aj.sa(step_size=1e-3, temperature=1e-3),
        aj.ksa(step_size=2e-3, temperature=1e-3, friction=1.0, damping="constant"),
    ],
)
def test_steps_below_the_spacing_of_floats_add_up(annealer, bounds, backend):
    def ends(centre, **options):
        job = lambda x, c: (x - c) ** 2 / 2, centre + 10, annealer
        return aj.anneal(*job, steps=1500, replicas=8, args=centre, backend=backend, **options)

    far, near = ends(1e6, bounds=bounds), ends(0.0)
    assert not far.diverged.any() and (abs(near.position) < 4).all()
    np.testing.assert_allclose(np.float64(far.position) - 1e6, near.position, atol=1 / 16)
