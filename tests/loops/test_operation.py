"""The kernel inside JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import annealjax as aj
from annealjax.loops import cpu, scan

START = np.float32([2, -1, 0.5])
RECORD = aj.Record(tail_mean=5, first_hit=1.0, trace=["value", "diverged"], every=1000)


def bowl(x, centre):
    return jnp.sum((x - centre) ** 2 + jnp.cos(3 * x))


def anneal(energy=1.0, centre=0.0, key=0, steps=30, record=None):
    annealer = aj.ksa(step_size=0.02, energy=energy)
    options = {"replicas": 5, "args": centre, "key": key, "record": record}
    return aj.anneal(bowl, START, annealer, steps=steps, **options)


@pytest.fixture
def kernel_calls(monkeypatch):
    """The cells and the steps of each call of the kernel. Any use of `scan` fails."""
    calls, run = [], cpu.BoundKernel.run

    def spy(bound, rows, slots, lanes):
        calls.append((bound._binding.cells, len(rows)))
        run(bound, rows, slots, lanes)

    monkeypatch.setattr(cpu.BoundKernel, "run", spy)
    monkeypatch.setattr(scan, "take_chunk", None)
    return calls


@pytest.mark.slow
def test_a_jitted_run_and_its_resumption_follow_the_plain_call_over_several_windows(kernel_calls):
    def resumed(centre):
        return aj.resume(anneal(0.01, centre, steps=4000, record=RECORD), steps=5000)

    jitted = jax.block_until_ready(jax.jit(resumed)(0.5))
    assert kernel_calls == [(1, 4000), (1, 96), (1, 4096), (1, 808)]
    assert jitted.backend == "fused"
    plain = anneal(0.01, 0.5, steps=9000, record=RECORD)
    for name in ("position", "best_value", "tail_mean", "first_hit", "trace"):
        pair = getattr(jitted, name), getattr(plain, name)
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), *pair)


@pytest.mark.exhaustive
@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit])
def test_nested_vmaps_are_lanes_of_one_call(wrap, kernel_calls):
    energies, centres = np.float32([0.5, 1, 2]), np.float32([[0, 0, 1], [1, -1, 0]])
    inner = jax.vmap(wrap(lambda energy, centre: anneal(energy, centre).position), (0, None))
    positions = np.asarray(jax.vmap(inner, (None, 1))(energies, centres.T))
    assert kernel_calls == [(6, 30)]
    expected = [[anneal(energy, centre).position for energy in energies] for centre in centres]
    np.testing.assert_allclose(positions, expected, atol=1e-5)


def test_a_run_inside_lax_scan(kernel_calls):
    def turn(centre, key):
        return anneal(centre=centre, key=key).position.mean(), None

    centre = np.asarray(lax.scan(turn, jnp.float32(1), jnp.arange(3))[0])
    assert kernel_calls == [(1, 30)] * 3
    expected = 1.0
    for key in range(3):
        expected, _ = turn(expected, key)
    np.testing.assert_allclose(centre, expected, atol=1e-5)


@pytest.mark.slow
def test_gradients_by_differences_use_the_kernel_under_jit_and_vmap(kernel_calls):
    def slopes(energy):
        job = bowl, START, aj.ksa(step_size=0.02, energy=energy, start_temperature=9)
        options = {"steps": 200, "replicas": 16, "args": 0.0}
        slope = aj.sensitivity(*job, "energy", **options)["energy"]

        def mean(energy):
            return aj.expectation(*job[:2], job[2].replace(energy=energy), **options)

        return jnp.array(
            [slope.mean, slope.stderr, slope.diverged, *jax.value_and_grad(mean)(energy)]
        )

    mapped = np.asarray(jax.jit(jax.vmap(slopes))(jnp.array([0.5, 2.0])))
    assert {cells for cells, _ in kernel_calls} == {2, 4}
    np.testing.assert_allclose(mapped, [slopes(0.5), slopes(2.0)], rtol=1e-3)


def test_vmap_counts_towards_the_choice():
    data = np.linspace(0, 1, 25_000, dtype=np.float32)

    def run(key):
        job = lambda x: jnp.sin(data * x[0]).mean(), START, aj.ksa(step_size=0.02, energy=1)
        return aj.anneal(*job, steps=500, key=key)

    assert jax.eval_shape(run, 0).backend == "scan"
    assert jax.eval_shape(jax.vmap(run), np.arange(10**4)).backend == "fused"


@pytest.mark.slow
def test_a_derivative_takes_scan_from_either_side_of_jit_and_vmap():
    def outcome(x):
        run = aj.anneal(jnp.square, x, aj.sa(step_size=0.1, temperature=0), steps=5)
        return run.position[0], run

    slope, run = jax.grad(outcome, has_aux=True)(1.0)
    assert (run.backend, run.backend_reason) == ("scan", "the run is differentiated")
    late = jax.grad(lambda xs: jax.jit(jax.vmap(outcome))(xs)[0].sum())(jnp.ones(2))
    early = jax.vmap(jax.grad(lambda x: outcome(x)[0]))(jnp.ones(2))
    np.testing.assert_allclose([slope, *late, *early], 0.8**5, rtol=1e-6)


@pytest.mark.slow
def test_an_empty_batch_and_an_export():
    def values(energy):
        return anneal(energy).value

    for function in jax.vmap(values), jax.jit(jax.vmap(values)):
        assert function(jnp.zeros(0)).shape == (0, 5)
    exported = jax.export.export(jax.jit(values))(1.0)
    np.testing.assert_allclose(exported.call(0.5), values(0.5), atol=1e-5)
