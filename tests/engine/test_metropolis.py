"""`metropolis=True` against quadrature, and what a user's dynamics can see."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import annealjax as aj

LONG_STEPS = {
    "sa": aj.sa(step_size=0.12, temperature=1),
    "ksa": aj.ksa(step_size=0.5, temperature=1),
}
RECORD = {"average": "value", "burn_in": 500}


def well(x):
    return jnp.sum(jnp.sqrt(1 + (8 * x) ** 2) / 2 + jnp.sin(2 * x))


def errors(run, low=-12, high=12, every=1):
    """How many standard errors the mean of U is from that of quadrature."""
    grid = np.linspace(low, high, 100_001)
    values = np.sqrt(1 + (8 * grid) ** 2) / 2 + np.sin(2 * grid)
    samples = np.asarray(run.average[::every], float) / run.position[0].size
    return abs(samples.mean() - np.average(values, weights=np.exp(-values))) / stats.sem(samples)


@pytest.mark.slow
@pytest.mark.parametrize("name", LONG_STEPS)
def test_the_density_is_exact_where_the_plain_one_is_biased(name, backend):
    def run(**changes):
        annealer = LONG_STEPS[name].replace(**changes)
        size = {"steps": 4000, "replicas": 1024}
        return aj.anneal(well, np.zeros(2), annealer, **size, record=RECORD, backend=backend)

    assert errors(run()) > 30 and errors(run(metropolis=True)) < 4


@pytest.mark.slow
@pytest.mark.parametrize("name", LONG_STEPS)
def test_it_is_exact_behind_walls_and_under_swaps(name):
    job = well, np.zeros(2), LONG_STEPS[name].replace(metropolis=True)
    size = {"steps": 4000, "replicas": 2048, "record": RECORD}
    assert errors(aj.anneal(*job, **size, bounds=(-0.1, 0.7)), -0.1, 0.7) < 4
    ladder = aj.Exchange(size=2, hottest=3, every=1)
    assert errors(aj.anneal(*job, **size, interaction=ladder), every=2) < 4


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", LONG_STEPS)
def test_the_acceptance_rate_is_the_share_of_steps_that_moved(name):
    annealer = LONG_STEPS[name].replace(metropolis=True)
    run = aj.anneal(well, 0.3, annealer, steps=100, replicas=9, record={"trace": "position"})
    run = aj.resume(run, steps=100)
    np.testing.assert_allclose(run.acceptance_rate, (np.diff(run.trace) != 0).mean(1), rtol=1e-6)
    assert 0.2 < run.acceptance_rate.mean() < 0.9


def test_steps_to_where_nothing_is_finite_are_rejected():
    annealer = aj.sa(step_size=0.5, temperature=1, metropolis=True)
    run = aj.anneal(lambda x: x - 2 * jnp.log(x), 1.0, annealer, steps=500, replicas=4000)
    assert not run.diverged.any() and stats.kstest(run.position, "gamma", (3,)).pvalue > 1e-3
    with pytest.warns(RuntimeWarning, match="every step was rejected"):
        aj.anneal(well, 1.0, annealer.replace(step_size=1e6), steps=50)


def test_mistakes_are_named():
    for mistake, message in [
        (lambda: aj.isa(step_size=1, energy=1, threshold=0, metropolis=True), "belongs to sa, ksa"),
        (lambda: aj.ksa(step_size=1, energy=1, integrator="euler", metropolis=True), "reversible"),
        (lambda: aj.sa(step_size=1, energy=1, metropolis="no"), "True or False"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            mistake()


class Polyak(aj.Dynamics):
    def step(self, temperature, state, force, noise):
        return -self.step_size * force.value * force.gradient / jnp.sum(force.gradient**2), state


def test_a_users_dynamics_sees_the_value(backend):
    annealer = aj.Annealer(Polyak(step_size=1), aj.methods.Constant(temperature=0))
    run = aj.anneal(jnp.square, 8.0, annealer, steps=3, backend=backend)
    assert run.position[0] == pytest.approx(1)
    optimizer = aj.optax.from_annealer(annealer, key=0)
    x, state = jnp.array(8.0), optimizer.init(jnp.array(8.0))
    assert optimizer.update(2 * x, state, value=x**2)[0] == pytest.approx(-4)
    with pytest.raises(ValueError, match="give update the loss"):
        optimizer.update(2 * x, state)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", LONG_STEPS)
def test_the_units_of_energy_do_not_matter(name, backend):
    def run(unit):
        step = LONG_STEPS[name].dynamics.step_size / unit ** (1 if name == "sa" else 0.5)
        changes = {"friction": unit**0.5, "damping": "constant"} if name == "ksa" else {}
        annealer = LONG_STEPS[name].replace(
            step_size=step, temperature=unit, metropolis=True, **changes
        )
        return aj.anneal(
            lambda x, unit: unit * well(x),
            0.3,
            annealer,
            args=(np.float32(unit),),
            steps=10,
            replicas=64,
            interaction=aj.Exchange(size=2, hottest=3, every=1),
            backend=backend,
        ).position

    for unit in 2.0**-80, 2.0**80:
        np.testing.assert_allclose(run(unit), run(1.0), atol=1e-3)
