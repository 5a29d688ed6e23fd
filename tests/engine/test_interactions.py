"""Resampling and replica exchange, against quadrature and against each other's layouts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import annealjax as aj
from annealjax.loops import cores, pacing
from annealjax.methods import interactions
from annealjax.methods.interactions import Members
from benchmarks.emulation import emulating

HOT, COLD, THRESHOLD, LIFT = 2.0, 0.25, 1.0, 0.5
GRID = np.linspace(-3, 3, 6001)
METHODS = ["sa", "isa", "ksa", "iksa", "gle", "igle"]
BOTH = {
    "resample": aj.Resample(size=12, every=5),
    "exchange": aj.Exchange(size=4, hottest=9, every=5),
}
KSA = aj.ksa(step_size=0.05, energy=0.6)


def wells(x):
    """A barrier of 4, which is 16 times the coldest temperature."""
    return 4 * (x**2 - 1) ** 2 + 0.2 * x


def exponent(values, temperature, is_modified):
    """H, by quadrature of its definition."""
    if not is_modified:
        return values / temperature
    heights = np.append(0, np.geomspace(1e-9, 1e3, 100_000))
    heat = LIFT * np.arctan(heights)
    above = integrate.cumulative_trapezoid(1 / (heat + temperature), heights, initial=0)
    above += np.log1p(heat / temperature)
    return np.minimum(values, THRESHOLD) / temperature + np.interp(
        values - THRESHOLD, heights, above
    )


def exact(temperature, name):
    """ln Z, the left well's share, and the mean of U."""
    weights = np.exp(-exponent(wells(GRID), temperature, name.startswith("i")))
    return np.log(weights.sum()), *(np.average(x, weights=weights) for x in (GRID < 0, wells(GRID)))


def annealer_of(name, temperature):
    keywords = {"threshold": THRESHOLD, "lift": LIFT} if name.startswith("i") else {}
    if name in ("sa", "isa"):
        return getattr(aj, name)(step_size=0.002, temperature=temperature, **keywords)
    return getattr(aj, name)(
        step_size=0.03, temperature=temperature, damping="constant", **keywords
    )


def assert_near(samples, expected):
    samples = np.asarray(samples, float)
    assert abs(samples.mean() - expected) < 4 * stats.sem(samples), (samples.mean(), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_resampling_gives_the_partition_function_and_the_wells_shares(name):
    cooling = aj.Knots([0, 8000, 10_000, 10_200], [HOT, HOT, COLD, COLD])
    run = aj.anneal(
        wells,
        0.0,
        annealer_of(name, cooling),
        steps=10_200,
        replicas=64 * 256,
        interaction=aj.Resample(size=256),
    )
    log_z, share, mean = exact(COLD, name)
    assert_near(np.exp(run.log_partition), np.exp(log_z - exact(HOT, name)[0]))
    assert_near((run.position < 0).reshape(64, -1).mean(1), share)
    assert_near(run.value.reshape(64, -1).mean(1), mean)
    assert 1 < run.families.min() <= run.families.max() < 256
    assert 200 < run.effective_size.min() <= run.effective_size.max() < 256


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("every", [1, 20])
def test_the_coldest_rung_has_its_density_where_lone_replicas_are_stuck(name, every):
    record = {"average": lambda s: [s.position < 0, s.value], "burn_in": 8000}
    job, size = (wells, 1.0, annealer_of(name, COLD)), {"steps": 12_000, "replicas": 5 * 128}
    ladder = aj.Exchange(size=5, hottest=16, every=every)
    run = aj.anneal(*job, **size, record=record, interaction=ladder)
    for rung in 0, 4:
        for samples, expected in zip(run.average, exact(COLD * 2**rung, name)[1:], strict=True):
            assert_near(samples[rung::5], expected)
    assert run.swap_rate.shape == (128, 4) and run.swap_rate.min() > 0.3
    assert run.round_trips.min() > 0
    if not name.startswith("i"):
        assert aj.anneal(*job, **size, record=record).average[0].mean() < 0.01


@pytest.mark.exhaustive
@pytest.mark.parametrize("integrator", ["splitting", "leapfrog"])
def test_swaps_at_every_step_leave_a_well_exact(integrator):
    """A velocity holds half a kick, and scaling that with the rest would bias this by percents."""
    method = aj.ksa if integrator == "splitting" else aj.gle
    annealer = method(step_size=0.05, temperature=1, damping="constant", integrator=integrator)
    run = aj.anneal(
        lambda x: x**2 / 2,
        0.0,
        annealer,
        steps=6000,
        replicas=2048,
        interaction=aj.Exchange(size=2, hottest=4, every=1),
        record={"average": "value", "burn_in": 1000},
    )
    assert_near(run.average[::2], 0.5)
    assert_near(run.average[1::2], 2)


def test_swap_rates_are_those_of_harmonic_wells_and_equal_rungs_make_trips_like_clockwork():
    job = lambda x: jnp.sum(x**2) / 2, np.zeros(2), aj.sa(step_size=0.5, temperature=1)
    run = aj.anneal(*job, steps=8001, replicas=3 * 64, interaction=aj.Exchange(size=3, hottest=9))
    for rates in run.swap_rate.T:
        # Two exponential energies at T and 3T swap with probability 2/(1 + 3).
        assert_near(rates, 0.5)
    run = aj.anneal(*job, steps=101, interaction=aj.Exchange(size=3, hottest=1, every=1))
    # The first point is home at round 5, and then another at every second round.
    assert run.swap_rate.tolist() == [[1, 1]] and run.round_trips.tolist() == [48]


@given(st.floats(-4, 1), st.floats(0.3, 3), st.floats(-3, 2.5))
@settings(max_examples=30)
def test_the_weight_above_a_threshold_is_its_integral(log_temperature, ratio, log_height):
    old, value = 10**log_temperature, THRESHOLD + 10**log_height
    with jax.enable_x64(True):
        found = annealer_of("isa", 1).log_weight(*map(jnp.asarray, (value, old, old * ratio)))
    expected = exponent(value, old, True) - exponent(value, old * ratio, True)
    assert found == pytest.approx(expected, rel=1e-4, abs=1e-5)


@jax.jit
def resampled(values, is_sound, uniforms, temperature):
    def once(uniform):
        rule, ones = aj.Resample(size=len(values)), jnp.ones_like(values)
        ledger = jax.vmap(lambda i: rule.init(i, values.dtype))(jnp.arange(len(values)))
        members = Members(0, values, ones, is_sound, uniform * ones, KSA.log_weight)
        return rule.decide(members, ledger, temperature)

    return jax.vmap(once)(uniforms)


@pytest.mark.slow
@given(st.integers(0, 10**6), st.sampled_from([2, 37]), st.sampled_from([1e-3, 1, 1e3]))
@settings(max_examples=30)
def test_copies_follow_the_weights_and_pass_over_the_diverged(seed, size, spread):
    random = np.random.default_rng(seed)
    values, is_sound = np.float32(spread * random.normal(size=size)), random.random(size) < 0.8
    is_sound[0], values[~is_sound] = True, random.choice([np.nan, -np.inf, -1e30])
    values[0] = 0
    sources, ledger = resampled(values, is_sound, np.linspace(2**-24, 1 - 2**-24, 500), 0.5)
    weights = np.where(
        is_sound, np.exp(values[is_sound].min() - np.where(is_sound, values, 0.0)), 0
    )
    expected = weights / weights.sum() * is_sound.sum() + ~is_sound
    copies = np.array([np.bincount(row, minlength=size) for row in np.asarray(sources)])
    assert abs(copies - expected).max() < 1.001 and abs(copies.mean(0) - expected).max() < 0.005
    assert (sources == np.arange(size))[copies > 0].all()
    log_mean = np.log(weights.sum() / is_sound.sum()) - values[is_sound].min()
    np.testing.assert_allclose(ledger["log_partition"], log_mean, rtol=1e-5, atol=1e-6)
    effective = weights.sum() ** 2 / (weights**2).sum()
    np.testing.assert_allclose(ledger["effective_size"], effective, rtol=1e-5)


def run_of(name, steps=63, replicas=72, **keywords):
    keywords = {"record": {"trace": "value", "every": 4}, "annealer": KSA} | keywords
    start = {"fun": aj.objectives.alpine, "x0": np.float32([2, -1, 3])} | keywords
    return aj.anneal(**start, steps=steps, replicas=replicas, interaction=BOTH[name])


def outcome(run):
    return run.position, run.best_value, run.trace, [getattr(run, x) for x in interactions.RESULTS]


def assert_same(first, second, atol=0):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 0, atol), first, second)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", BOTH)
def test_chunks_resuming_and_cores_change_nothing(name, backend, monkeypatch):
    whole = run_of(name, backend=backend)
    resumed = aj.resume(aj.resume(run_of(name, 20, backend=backend), steps=2), steps=41)
    assert_same(outcome(resumed), outcome(whole))
    monkeypatch.setattr(pacing, "_FIRST_CHUNK_OPERATIONS", 1)
    monkeypatch.setattr(pacing, "_GROWTH", 1.4)
    assert_same(outcome(run_of(name, backend=backend)), outcome(whole))
    if backend == "fused":
        monkeypatch.setattr(cores, "_SMALLEST_TASK", 1)
        larger = outcome(run_of(name, replicas=1536))
        assert_same(jax.tree.map(lambda x, y: x[: len(y)], larger, outcome(whole)), outcome(whole))


@pytest.mark.slow
@pytest.mark.parametrize("name", BOTH)
def test_every_backend_and_transformation_takes_the_same_path(name):
    def at(energy, backend):
        return outcome(run_of(name, annealer=KSA.replace(energy=energy), backend=backend))

    energies = np.float32([0.6, 1.1])
    expected = jax.tree.map(lambda *xs: np.stack(xs), *(at(each, "fused") for each in energies))
    first = jax.tree.map(lambda x: x[0], expected)
    assert_same(at(energies[0], "scan"), first, atol=2e-3)
    for backend in "fused", "scan":
        mapped = jax.jit(jax.vmap(at, (0, None)), static_argnums=1)
        assert_same(mapped(energies, backend), expected, atol=2e-3)
    with emulating():
        assert_same(at(energies[0], "fused"), first, atol=2e-3)
        assert_same(jax.jit(at, static_argnums=1)(energies[0], "fused"), first, atol=2e-3)


@pytest.mark.slow
def test_a_run_can_be_differentiated_along_its_path(x64):
    def mean(energy):
        keywords = {
            "annealer": KSA.replace(energy=energy),
            "x0": [2.0, 1.0],
            "fun": lambda x: x @ x,
        }
        run = run_of("resample", 17, **keywords)
        return run.value.mean() + run.log_partition.mean()

    slope = (mean(0.6 + 1e-5) - mean(0.6 - 1e-5)) / 2e-5
    assert jax.grad(mean)(0.6) == pytest.approx(float(slope), rel=1e-3)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", BOTH)
def test_a_diverged_replica_stays_apart(name):
    """Its point is by far the lowest, so every other replica would take it."""

    def pit(x):
        return jnp.where(x > 50, jnp.sqrt(abs(x - 60)) - 1e3, x**2)

    starts = np.where(np.arange(12) == 1, 60.0, 0.1)
    run = run_of(name, replicas=12, fun=pit, x0=0.0, init=starts)
    assert run.diverged.tolist() == (starts > 50).tolist()
    assert run.position[1] == 60 and abs(np.delete(run.position, 1)).max() < 20


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", BOTH)
def test_points_from_far_apart_starts_raise_no_false_alarm(name):
    starts = np.random.default_rng(0).normal(size=(240, 3)) * np.geomspace(1e-3, 1e2, 240)[:, None]
    keywords = {"fun": lambda x: x @ x, "init": np.random.default_rng(0).permutation(starts)}
    assert not run_of(name, 2000, 240, **keywords).diverged.any()


def test_cooling_to_zero_keeps_only_the_lowest():
    annealer = KSA.replace(temperature=lambda n: jnp.maximum(1 - n / 50, 0))
    run = run_of("resample", annealer=annealer)
    assert not run.diverged.any() and run.families.tolist() == [1] * 6
    assert np.isnan(run.log_partition).all()


class Heavy(aj.Dynamics):
    def init(self, position):
        return {"push": jnp.zeros_like(position)}

    def step(self, temperature, state, force, noise):
        push = state["push"] * 0.8 + jnp.sqrt(0.36 * temperature) * noise
        push -= self.step_size * force.gradient
        return self.step_size * push, {"push": push}


class Scalable(Heavy):
    def rescale(self, state, scale):
        return {"push": state["push"] * scale}


def test_a_users_dynamics_interacts_once_it_says_how():
    def run(kind):
        annealer = aj.Annealer(kind(step_size=0.03), aj.methods.Constant(temperature=1))
        keywords = {"record": {"average": "value", "burn_in": 1000}, "replicas": 256}
        ladder = aj.Exchange(size=2, hottest=3)
        return aj.anneal(jnp.square, 0.0, annealer, steps=4000, interaction=ladder, **keywords)

    with pytest.raises(ValueError, match="how 'push' changes with T"):
        run(Heavy)
    assert_near(run(Scalable).average[::2], 0.5)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: run_of("resample", replicas=13), "multiple of the group size 12"),
        (lambda: run_of("exchange", annealer=aj.iaksa(step_size=1, energy=1)), "running minimum"),
        (lambda: aj.Resample(size=1), "size must be at least 2"),
        (lambda: aj.Resample(size=8, every=0), "every must be at least 1"),
        (lambda: aj.Exchange(size=8, hottest=0.5), "hottest is a multiple"),
        (lambda: aj.anneal(wells, 0, KSA, steps=1, interaction="resample"), "such as aj.Resample"),
        (
            lambda: aj.optax.from_annealer(KSA.replace(interaction=BOTH["resample"]), key=0),
            "anneal",
        ),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake()


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", BOTH)
@pytest.mark.parametrize("replicas", [12, 1536])
def test_rare_cases_are_redone_within_their_round(name, replicas, monkeypatch):
    """The second term is nearly nothing, but now and then has an angle that the fast code lacks."""
    monkeypatch.setattr(cores, "_SMALLEST_TASK", 1)

    def fun(x, frequency):
        return x @ x + 1e-30 * jnp.sin(frequency * x[0])

    slow, fast = (run_of(name, replicas=replicas, fun=fun, args=(each,)) for each in (1.0, 1e5))
    assert_same(outcome(fast), outcome(slow))
