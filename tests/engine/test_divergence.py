import jax
import jax.numpy as jnp
import numpy as np
import pytest

import annealjax as aj
from annealjax.methods import METHODS


def test_a_replica_stops_at_its_last_sound_state_and_infects_no_other(backend):
    def cliff(x, edge):
        return jnp.where(x > edge, jnp.nan, x**2 / 2)

    annealer = aj.ksa(step_size=0.1, temperature=1)
    options = {"steps": 60, "replicas": 64, "record": {"trace": True}, "backend": backend}
    run, free = (aj.anneal(cliff, 0.0, annealer, args=edge, **options) for edge in (1.0, 99.0))
    over = np.array(free.trace["position"] > 1)
    np.testing.assert_array_equal(run.diverged_step, np.where(over.any(1), over.argmax(1), -1))
    assert 0 < run.diverged.sum() < 64
    last = np.arange(64), np.where(run.diverged, run.diverged_step - 1, 60)
    np.testing.assert_array_equal(run.position, free.trace["position"][last])
    np.testing.assert_array_equal(run.state["velocity"], free.trace["velocity"][last])
    assert np.isfinite(run.best_value).all()


def test_a_nan_start_never_wins(backend):
    init = np.float32([-1, 2, 3])
    annealer = aj.sa(step_size=0.01, temperature=0)
    run = aj.anneal(jnp.sqrt, 1.0, annealer, steps=5, init=init, backend=backend)
    np.testing.assert_array_equal(run.diverged_step, [0, -1, -1])
    assert run.best_value.argmin() == run.value.argmin() == 1


def test_a_nan_gradient_is_caught_where_the_value_hides_it(backend):
    def hidden(x):
        return jnp.where(x > 0, jnp.sqrt(x), 0)

    with pytest.warns(RuntimeWarning, match="every replica diverged"):
        run = aj.anneal(hidden, 0.1, aj.sa(step_size=0.1, temperature=0), steps=9, backend=backend)
    assert np.isfinite(run.position).all()


def test_finite_blow_ups_on_alpine_are_flagged():
    """Noiseless NumPy steps from the flagged replicas' last states run away."""
    annealer = aj.ksa(step_size=0.02, speed=3, energy=1, friction=0.002)
    run = aj.anneal(aj.objectives.alpine, np.full(12, 6.0), annealer, steps=50_000, replicas=64)
    assert 8 < run.diverged.sum() < 64
    x, v = (np.float64(each[run.diverged]) for each in (run.position, run.state["velocity"]))
    for _ in range(5000):
        v -= 0.06 * np.sign(x * np.sin(x) + 0.1 * x) * (np.sin(x) + x * np.cos(x) + 0.1) / 2
        v *= np.exp(-0.02 * 0.002 / 0.14)
        x += 0.06 * v
    assert np.mean(abs(x).max(axis=1) > 1e6) > 0.8
    assert np.median(run.value[~run.diverged]) < 50


@pytest.mark.exhaustive
@pytest.mark.parametrize("method", METHODS)
def test_sound_runs_are_not_flagged(method):
    """Hot and cold runs, from a minimum and from high up, at every scale and offset."""

    def objective(x, scale, offset):
        return scale * jnp.sum(jnp.abs(x) + x**2) + offset

    for scale, offset, temperature in [(1, 0, 0), (1e-6, 0, 1), (1e6, 0, 1), (1, -1e8, 50)]:
        rate = 0.01 / scale
        settings = {"step_size": rate, "temperature": temperature * scale}
        if "ksa" in method or "gle" in method:
            settings |= {"step_size": rate**0.5, "damping": "constant", "friction": scale**0.5}
        settings |= {"strength": scale**0.5} if "gle" in method else {}
        settings |= {"lift": scale * 0.1} if method[0] == "i" and scale < 1e6 else {}
        settings |= {"threshold": offset} if "threshold" in METHODS[method].keywords else {}
        init = np.repeat(np.float32([[1e-9, 0], [300, -200]]), 16, axis=0)
        options = {"steps": 3000, "init": init, "args": (float(scale), float(offset))}
        run = aj.anneal(objective, init[0], METHODS[method](**settings), **options)
        assert not run.diverged.any(), (scale, offset, temperature)


def test_eulers_first_kick_is_not_a_blow_up():
    annealer = aj.ksa(step_size=1e-3, temperature=0, damping="constant", integrator="euler")
    run = aj.anneal(lambda x: 5e3 * x**2, 3.0, annealer, steps=20)
    assert not jax.device_get(run.diverged).any()


@pytest.mark.exhaustive
@pytest.mark.parametrize("method", [aj.sa, aj.ksa])
def test_rattling_in_a_kink_is_not_a_blow_up(method):
    annealer = method(step_size=0.01, temperature=0)
    run = aj.anneal(lambda x: 1e4 * jnp.abs(x).sum(), np.zeros(200), annealer, steps=100)
    assert not run.diverged.any()


@pytest.mark.filterwarnings("ignore:every replica diverged")
def test_an_unbounded_modifier_and_flung_atoms_do_not_hide_a_blow_up():
    annealer = aj.iasa(step_size=1.2, energy=1, modifier=lambda w: w)
    assert aj.anneal(lambda x: x @ x, [1, 1], annealer, steps=50, replicas=64).diverged.all()
    overlapping, annealer = [0, 0, 0, 0.35, 0, 0], aj.ksa(step_size=0.01, energy=1)
    assert aj.anneal(aj.objectives.lennard_jones, overlapping, annealer, steps=50).diverged.all()


def test_a_replica_that_ran_off_downhill_is_not_the_best():
    annealer = aj.ksa(step_size=0.05, temperature=0.15, damping="constant")
    run = aj.anneal(lambda x: x**2 / 2 - x**3 / 6, 0.0, annealer, steps=2000, replicas=64)
    assert run.diverged.any()
    assert run.best[1] == run.best_value[~run.diverged].min()


def bowl(x):
    return jnp.sum(x**2) / 2


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "annealer",
    [
        aj.sa(step_size=2.1, temperature=0.01),
        aj.sa(step_size=50.0, temperature=0.01, integrator="euler"),
        aj.ksa(step_size=2.3, temperature=0.01),
        aj.gle(step_size=4.0, temperature=0.01),
    ],
)
def test_walls_do_not_hide_an_unstable_step(annealer):
    stiff_along_one = lambda x: bowl(x * np.array([1, 0.1, 0.1]))  # noqa: E731
    with pytest.warns(RuntimeWarning, match="every replica diverged"):
        aj.anneal(
            stiff_along_one, np.full(3, 4.0), annealer, steps=1000, replicas=32, bounds=(-5, 5)
        )


@pytest.mark.exhaustive
@pytest.mark.parametrize("method", [aj.sa, aj.ksa])
def test_a_kink_beside_a_minimum_on_a_wall_is_no_blow_up(method):
    job = lambda x: 30 * abs(x[0]) + x[1], [0.01, 0.0], method(step_size=0.01, temperature=1.0)
    axes, bounds = {"temperature": np.append(0, np.geomspace(1e-9, 1, 10))}, [(-1, 1), (0, 1)]
    assert not aj.sweep(*job, axes, steps=50_000, replicas=16, bounds=bounds)["diverged"].any()


@pytest.mark.exhaustive
@pytest.mark.parametrize("method", METHODS)
def test_a_step_onto_a_penalty_is_no_blow_up(method):
    def fenced(x, flat):
        return jnp.where(x[0] > 0.05, 1e9 + (1 - flat) * bowl(x), bowl(x))

    keywords = {"threshold": 1.0} if "threshold" in METHODS[method].keywords else {}
    annealer = METHODS[method](step_size=0.05, temperature=0.01, **keywords)
    options = {
        "steps": 3000,
        "replicas": 32,
        "args": 0.0,
        "record": {"first_hit": lambda s: s.value > 1e8},
    }
    data = aj.sweep(fenced, np.zeros(4), annealer, {"flat": [0.0, 1.0]}, **options)
    assert (data["first_hit"] > 0).mean() > 0.5 and not data["diverged"].any()


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["rastrigin", "ackley", "griewank"])
@pytest.mark.parametrize("method", [aj.sa, aj.ksa, aj.gle])
def test_a_descent_that_the_value_rounds_away_is_no_blow_up(method, name):
    starts = np.geomspace(1e-9, 1e-2, 64)[:, None] * np.random.default_rng(0).normal(size=(64, 3))
    free = {} if method is aj.sa else {"damping": "constant", "friction": 0.1}
    # Noise lets a velocity gain energy at each crossing of Ackley's kink.
    temperatures = [0, 1e-15] + [1e-9] * (name != "ackley")
    job = getattr(aj.objectives, name), starts[0], method(step_size=1e-3, temperature=0.0, **free)
    data = aj.sweep(*job, {"temperature": temperatures}, steps=5000, init=starts)
    assert not data["diverged"].any()


def test_a_sweep_in_which_all_diverge_says_so():
    with pytest.warns(RuntimeWarning, match="every replica diverged"):
        aj.sweep(bowl, [1.0], aj.sa(step_size=9.0, energy=1.0), {"energy": [1, 2]}, steps=99)
