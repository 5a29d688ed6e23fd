import inspect

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import annealjax as aj
from benchmarks.timing import counting_compilations


def path(tx, fun, start, steps):
    def step(carried, _):
        params, state = carried
        value, gradient = jax.value_and_grad(fun)(params)
        updates, state = tx.update(gradient, state, params, value=value)
        params = optax.apply_updates(params, updates)
        return (params, state), params

    return jax.lax.scan(step, (start, tx.init(start)), length=steps)[1]


def rugged(x):
    return sum(jnp.sum(leaf**2 / 2 + jnp.sin(3 * leaf) / 3) for leaf in jax.tree.leaves(x)) + 1


START = jnp.array([1.0, -0.5, 2.0])


@pytest.mark.exhaustive
@pytest.mark.parametrize("momentum", [None, 0.0, 0.5, 0.9])
def test_at_temperature_zero_it_is_sgd(momentum):
    plain = momentum is None
    ours = aj.optax.sa(0.05, 0, key=0) if plain else aj.optax.ksa(0.05, 0, key=0, momentum=momentum)
    expected = path(optax.sgd(0.05, momentum), rugged, START, 30)
    np.testing.assert_allclose(path(ours, rugged, START, 30), expected, atol=1e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("rate", [0.02, 0.4])
@pytest.mark.parametrize(
    ("name", "keywords"), [("sa", {}), ("ksa", {}), ("gle", {}), ("gle", {"matrix": "A3"})]
)
def test_the_variance_on_a_quadratic_is_exact_at_any_rate(name, keywords, rate):
    tx = getattr(aj.optax, name)(rate, 0.3, key=1, **keywords)
    squares = path(tx, lambda x: 2 * x @ x, jnp.zeros(20_000), 300)[-1] ** 2
    assert abs(squares.mean() - 0.3 / 4) < 4 * stats.sem(squares)


def test_noise_is_normal_and_independent_across_leaves_in_bfloat16():
    shapes = [(200, 100), (200, 100), (30_000,), (7, 1000), (5000,), (0,), ()]
    params = [jnp.zeros(shape, jnp.bfloat16) for shape in shapes]
    tx = aj.optax.sa(1.0, 2.0, key=0)
    leaves = [np.float64(leaf).ravel() for leaf in tx.update(params, tx.init(params))[0]]
    draws = np.concatenate(leaves)
    assert abs(draws.mean()) < 4 * stats.sem(draws)
    assert abs((draws**2).mean() - 1) < 4 * stats.sem(draws**2)
    assert len(np.unique(draws)) > 1000
    correlations = np.corrcoef([leaf[:5000] for leaf in leaves[:5]]) - np.eye(5)
    assert abs(correlations).max() < 4 / np.sqrt(5000)


class Centred(aj.methods.Overdamped):
    def step(self, temperature, state, force, noise):
        return super().step(temperature, state, force, noise - noise.mean())


COMMON = {"step_size": 0.05, "energy": 0.5}
ANNEALERS = {
    "isa": aj.isa(**COMMON, threshold=0.5, modifier=jnp.tanh),
    "euler": aj.sa(**COMMON, integrator="euler"),
    "iaksa": aj.iaksa(step_size=0.05, temperature=aj.Knots([0, 10], [1.0, 0.1])),
    "A2": aj.gle(**COMMON, matrix="A2", integrator="leapfrog"),
    "A4": aj.iagle(**COMMON, matrix="A4"),
    "dense": aj.gle(**COMMON, matrix=np.eye(9) + 0.1, coupling=np.eye(9, 8) + 0.2),
    "own": aj.Annealer(Centred(step_size=0.05), aj.methods.Constant(temperature=0.3)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ANNEALERS)
def test_a_wrapped_annealer_follows_the_scan_backend(name):
    start = {"a": START, "b": jnp.ones((2, 2)), "c": jnp.float32(0.3)}
    run = aj.anneal(rugged, start, ANNEALERS[name], steps=20, key=7, backend="scan")
    ours = path(aj.optax.from_annealer(ANNEALERS[name], key=7), rugged, start, 20)
    for leaf, expected in run.position.items():
        np.testing.assert_allclose(ours[leaf][-1], expected[0], atol=2e-5)


@pytest.mark.parametrize("temperature", [0.0, 1e-4, 0.5])
def test_the_landscapes_factor(temperature):
    def pull(tx):
        still, pushed = (tx.update(g, tx.init(g), value=3.0)[0] for g in (0.0, 1.0))
        return pushed - still

    modified = aj.optax.iksa(0.1, temperature, key=0, threshold=1.0, lift=0.7)
    expected = (1 + 0.7 * temperature / 5) / (1 + 0.7 * np.arctan(2))
    np.testing.assert_allclose(pull(modified) / -0.1, expected, rtol=1e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("odd", [-50.0, -np.inf, np.inf, np.nan])
def test_one_odd_minibatch_does_not_pin_the_running_minimum(odd):
    tx = aj.optax.iaksa(0.1, 1e-3, key=0)

    def step(state, value):
        updates, state = tx.update(START, state, value=value)
        return state, updates

    state, updates = jax.lax.scan(step, tx.init(START), jnp.ones(1000).at[5].set(odd))
    assert np.isfinite(updates).all()
    np.testing.assert_allclose(state.landscape["threshold"], 1, atol=0.01)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", aj.methods.METHODS)
def test_defaults_train_a_network_on_minibatches(name):
    inputs = jax.random.normal(jax.random.key(0), (512, 2))
    labels = (inputs[:, 0] * inputs[:, 1] > 0).astype(int)
    params, rest = eqx.partition(eqx.nn.MLP(2, 2, 16, 1, key=jax.random.key(1)), eqx.is_array)
    tx = getattr(aj.optax, name)(0.05, 1e-4, key=0)

    def loss(params, rows):
        logits = jax.vmap(eqx.combine(params, rest))(inputs[rows])
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels[rows]).mean()

    def step(carried, rows):
        value, gradient = jax.value_and_grad(loss)(carried[0], rows)
        updates, state = tx.update(gradient, carried[1], value=value)
        return (optax.apply_updates(carried[0], updates), state), None

    batches = jax.random.randint(jax.random.key(2), (1500, 32), 0, 512)
    (trained, _), _ = jax.lax.scan(step, (params, tx.init(params)), batches)
    assert loss(trained, jnp.arange(512)) < 0.2 < 0.6 < loss(params, jnp.arange(512))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["isa", "iaksa", "igle"])
def test_every_keyword_matters_and_may_be_a_schedule(name):
    factory, base = getattr(aj.optax, name), {"learning_rate": 0.1, "temperature": 0.1, "key": 0}

    def end(**changes):
        return path(factory(**base | changes), rugged, START, 40)[-1]

    usual, keywords = end(), set(inspect.signature(factory).parameters) - {"key", "matrix"}
    assert all(abs(end(**{keyword: 0.3}) - usual).max() > 1e-4 for keyword in keywords)
    scheduled = end(**dict.fromkeys(keywords, lambda _: 0.3))
    np.testing.assert_allclose(scheduled, end(**dict.fromkeys(keywords, 0.3)), atol=1e-4)


def test_schedules_count_from_zero_and_the_second_call_compiles_nothing():
    tx = aj.optax.iasa(lambda count: count + 1.0, 0.0, key=0)
    update, state, one = jax.jit(tx.update), tx.init(1.0), jnp.float32(1)
    first, state = update(one, state, value=one)
    with counting_compilations() as compilations:
        second, state = update(one, state, value=one)
    assert (first, second, compilations) == (-1, -2, [])


def test_zeros_from_schedules_and_under_grad():
    warming = aj.optax.gle(0.1, 1e-4, key=0, momentum=optax.linear_schedule(0, 0.5, 5))
    assert np.isfinite(path(warming, rugged, START, 3)).all()
    slope = jax.grad(lambda rate: path(aj.optax.sa(rate, 0, key=0), jnp.sum, START, 1).sum())(0.1)
    assert slope == -3


def test_logarithmic_cooling():
    schedule = aj.optax.logarithmic_cooling(0.2, start_temperature=0.5, step_size=0.1)
    for count in (0, 7, 10**8):
        expected = 1 / (2 + np.log1p(0.1 * count) / 0.2)
        np.testing.assert_allclose(schedule(count), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: aj.optax.sa(-1, 0, key=0), "learning_rate must not be negative"),
        (lambda: aj.optax.ksa(1, 0, key=0, momentum=1.1), "momentum must be at most 1"),
        (lambda: aj.optax.gle(1, 0, key=0, momentum=0), "momentum must be positive"),
        (lambda: aj.optax.ksa(1, 0, key=0, momentom=0.5), "did you mean 'momentum'"),
        (lambda: aj.optax.sa(1, 0), "key"),
        (lambda: aj.optax.from_annealer(aj.ksa, key=0), "built by a method"),
        (lambda: (tx := aj.optax.isa(1, 0, key=0)).update(1.0, tx.init(1.0)), "value=loss"),
        (lambda: (tx := aj.optax.sa(1, 0, key=0)).update(1j, tx.init(1j)), "complex"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
