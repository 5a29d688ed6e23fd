import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import annealjax as aj

START = np.full(4, 4.2)
KSA = aj.ksa(step_size=0.05, friction=0.3, energy=1)


def wells(x):
    return jnp.sum(x**2 / 4 + 1 - jnp.cos(3 * x))


def quadratic(x, stiffness=1.0):
    return stiffness * jnp.sum(x**2) / 2


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("steps", "slope", "error"), [(500, -2.32, 0.14), (2000, -1.77, 0.10), (10_000, -2.49, 0.09)]
)
def test_the_default_agrees_with_independent_paired_differences(steps, slope, error):
    found = aj.sensitivity(wells, START, KSA, ["energy"], steps=steps, replicas=4096)["energy"]
    assert abs(found.mean - slope) < 3 * np.hypot(found.stderr, error)
    assert (found.width, found.diverged) == (pytest.approx(0.1), 0)
    assert found.stderr == pytest.approx(error, rel=0.3)


@pytest.mark.slow
def test_the_pathwise_estimator_has_the_wrong_sign_when_replicas_change_wells():
    options = {"steps": 10_000, "replicas": 128, "estimator": "pathwise"}
    found = aj.sensitivity(wells, START, KSA, "energy", **options)["energy"]
    assert found.mean > 3 * found.stderr


@pytest.mark.slow
def test_slopes_are_per_unit_energy_and_their_intervals_cover():
    """The reference is a difference of two large ensembles on unrelated noise."""
    options = {"steps": 500, "replicas": 400_000}
    low, high = (
        aj.anneal(wells, START, KSA.replace(energy=energy), key=key, **options).value.mean()
        for key, energy in [(1000, 1.8), (1001, 2.2)]
    )
    slopes = [
        aj.sensitivity(
            wells, START, KSA.replace(energy=2), "energy", steps=500, replicas=256, key=key
        )
        for key in range(300)
    ]
    means, errors = np.array([each["energy"][:2] for each in slopes]).T
    reference = (high - low) / 0.4
    assert abs(means.mean() - reference) < 4 * stats.sem(means) < abs(reference) / 4
    covered = np.sum(abs(means - reference) < 1.96 * errors)
    assert stats.binomtest(covered, 300, 0.95).pvalue > 0.01


def exact_mean(settings, steps=20):
    """E[U] on a quadratic, by carrying the second moment through Euler's linear steps."""
    dt, t, a = settings["step_size"], settings["temperature"], settings["matrix"]
    drift = jnp.zeros((4, 4)).at[:3, :3].set(np.array([[0, 1, 0], [-1, 0, 1], [0, -1, 0]]))
    carry = jnp.eye(4) + dt * drift.at[2:, 2:].add(-a / t)
    moment = jnp.zeros((4, 4)).at[0, 0].set(1)
    for _ in range(steps):
        moment = (carry @ moment @ carry.T).at[2:, 2:].add(dt * (a + a.T))
    return moment[0, 0] / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"replicas": 50_000, "width": 0.02},
        {"replicas": 100, "width": 0.02, "directions": 4000},
        {"replicas": 10_000, "estimator": "pathwise"},
    ],
)
def test_every_estimator_matches_the_analytic_derivative(options):
    settings = {"step_size": 0.15, "temperature": 0.8, "matrix": np.array([[1.0, 0.5], [0.1, 1.5]])}
    annealer = aj.gle(**settings, integrator="euler")
    found = aj.sensitivity(quadratic, 1.0, annealer, settings, steps=20, **options)
    for name, expected in jax.grad(exact_mean)(settings).items():
        np.testing.assert_array_less(
            abs(found[name].mean - expected), 4 * found[name].stderr + 2e-3
        )
        assert abs(expected).max() > 3 * found[name].stderr.max() or "directions" in options


@pytest.mark.parametrize(
    "measure", [{"within": 1.0}, lambda run: abs(run.position) <= 1], ids=["success", "function"]
)
def test_the_slope_of_a_probability(measure):
    annealer = aj.sa(step_size=0.5, temperature=2)
    options = {"steps": 30, "replicas": 100_000, "measure": measure}
    found = aj.sensitivity(quadratic, 0.0, annealer, "temperature", **options)["temperature"]
    assert abs(found.mean + stats.norm.pdf(2**-0.5) * 2**-1.5) < 4 * found.stderr < 0.03


def test_a_diverged_replica_is_never_averaged_or_dropped():
    annealer = aj.sa(step_size=1.9, temperature=1)
    with pytest.warns(RuntimeWarning, match="8 runs diverged"):
        found = aj.sensitivity(quadratic, 1.0, annealer, "step_size", steps=300, replicas=8)
    assert np.isnan(found["step_size"].mean)


class Schedule(eqx.Module):
    log_temperature: jax.Array
    unused: jax.Array

    def __call__(self, step):
        return jnp.exp(self.log_temperature) * (1 + 0.5**step)


@pytest.mark.exhaustive
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_expectation_differentiates_a_users_parametrisation(transform):
    """At equilibrium E[x²] is T/k, in any number of steps past the first few."""

    def spread(schedule, stiffness):
        annealer = aj.sa(step_size=0.5, temperature=schedule)
        options = {"replicas": 50_000, "args": stiffness, "measure": lambda run: run.position**2}
        return aj.expectation(quadratic, 0.0, annealer, steps=40, **options)

    schedule = Schedule(jnp.float32(-1), jnp.ones(2))
    value, slopes = transform(jax.value_and_grad(spread))(schedule, 2.0)
    np.testing.assert_allclose([value, slopes.log_temperature], np.exp(-1) / 2, rtol=0.05)
    np.testing.assert_allclose(slopes.unused, 0, atol=1e-6)


def test_expectation_uses_the_default_estimator_in_both_modes():
    def mean(log_energy):
        return aj.expectation(
            wells, START, KSA.replace(energy=jnp.exp(log_energy)), steps=2000, replicas=512
        )

    found = aj.sensitivity(wells, START, KSA, "energy", steps=2000, replicas=512)["energy"]
    assert found.mean < -3 * found.stderr
    assert abs(jax.grad(mean)(0.0) - found.mean) < 3 * found.stderr
    assert jax.jvp(mean, (0.0,), (1.0,))[1] == pytest.approx(float(jax.grad(mean)(0.0)), rel=1e-5)
    for other in (
        lambda c: aj.expectation(wells, c * START, KSA, steps=1),
        lambda c: aj.expectation(quadratic, START, KSA, steps=1, args=c),
        lambda c: aj.expectation(lambda x: c * wells(x), START, KSA, steps=1),
    ):
        with pytest.raises(TypeError, match="only in the annealer"):
            jax.grad(other)(1.0)


@pytest.mark.slow
def test_a_decay_rate_moves_by_its_effect_and_not_by_its_size():
    def mean(rate, function):
        annealer = aj.sa(step_size=0.05, temperature=optax.exponential_decay(1.0, 1, rate))
        return function(quadratic, 1.0, annealer, steps=200, replicas=256)

    pathwise = jax.grad(mean)(0.99, lambda *a, **k: aj.anneal(*a, **k).value.mean())
    assert jax.grad(mean)(0.99, aj.expectation) == pytest.approx(float(pathwise), rel=0.01)


def test_a_measure_sees_one_ensemble_at_a_time():
    options = {
        "steps": 50,
        "replicas": 100,
        "measure": lambda run: run.value < np.median(run.value),
    }
    assert aj.sensitivity(wells, START, KSA, "step_size", **options)["step_size"].mean == 0


@pytest.mark.slow
def test_the_slope_in_a_schedules_own_arrays():
    annealer = aj.sa(step_size=0.5, temperature=aj.Knots([0, 20, 21], [9, 1, 3]))
    found = aj.sensitivity(quadratic, 0.0, annealer, "temperature", steps=60, replicas=20_000)
    np.testing.assert_allclose(found["temperature"].mean.temperatures, [0, 0, 0.5], atol=0.02)


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ("enrgy", {}, "did you mean 'energy'"),
        ("integrator", {}, "no numbers to vary"),
        ([], {}, "at least one"),
        ("energy", {"width": 1.5}, "below 1"),
        ("energy", {"replicas": 1}, "at least 2"),
        ("energy", {"estimator": "pathwise", "width": 0.1}, "no effect"),
        ("energy", {"estimator": "pathwise", "measure": {"below": 1}}, "always 0"),
        ("energy", {"measure": lambda run: run.position}, "one number for each replica"),
    ],
)
def test_bad_input_is_named(names, options, message):
    with pytest.raises(ValueError, match=message):
        aj.sensitivity(wells, START, KSA, names, **{"steps": 1, "replicas": 2, **options})


def test_an_argument_is_varied_by_a_width_in_its_own_units():
    def bowl(x, stiffness):
        return stiffness * x**2 / 2

    job = bowl, 1.0, aj.sa(step_size=0.1, temperature=1e-9), "stiffness"
    options = {"steps": 5, "replicas": 8, "args": (2.0,), "measure": lambda run: run.position}
    for how in {"width": {"stiffness": 0.01}}, {"estimator": "pathwise"}:
        slope = aj.sensitivity(*job, **options, **how)["stiffness"]
        assert slope.mean == pytest.approx(-0.5 * 0.8**4, rel=1e-3)
    with pytest.raises(ValueError, match="give a width"):
        aj.sensitivity(*job, **options)
