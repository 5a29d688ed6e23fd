"""Steps that are too large to unroll."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from kernels import fused, in_jax

import annealjax as aj
from annealjax.loops import cpu
from benchmarks import cases

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.normal(size=(7, 5, 131))
PLACES = RANDOM.integers(131, size=300)


def nested_loops(x):
    def outer(carried, rows):
        def inner(total, row):
            return total * 0.5 + jnp.sin(row @ x), total

        total, totals = lax.scan(inner, carried[0], rows, reverse=True)
        # The two carried values swap, so neither may be written before both are read.
        return (carried[1] / 2 + totals.mean(), total * jnp.cos(carried[0])), totals[::2]

    last, totals = lax.scan(outer, (x[0], x[1]), TABLE * x[2] / 30)
    return jnp.cos(last[0]) * last[1] + jnp.sum(totals**2)


LARGE = {
    "nested loops": nested_loops,
    "counter as index": lambda x: lax.fori_loop(0, 9, lambda i, y: y.at[i + 1].mul(y[i]), x).sum(),
    "repeated indices": lambda x: jnp.sin(jnp.zeros(131).at[PLACES].add(x[PLACES[::-1]])) @ x,
    "batched product": lambda x: jnp.tanh(jnp.einsum("abi,cbi->bca", TABLE * x, TABLE) / 99).sum(),
    "softmax": lambda x: jax.nn.log_softmax(TABLE * x, axis=1)[:, 2].mean() + jnp.argmin(x),
    "running sums": lambda x: jnp.sin(lax.cumsum(TABLE * x, axis=1, reverse=True)).prod(0).max(),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("form", ["rolled", "GPU rolled", "GPU team", "GPU block"])
@pytest.mark.parametrize("name", LARGE)
def test_values_and_gradients(name, form, x64):
    function, points = jax.value_and_grad(LARGE[name]), RANDOM.normal(size=(11, 131))
    points = points[: 2 if form == "GPU block" else None]
    ours = fused(function, points, form=form)
    for actual, expected in zip(ours, in_jax(function, points), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("form", ["rolled", "GPU block"])
def test_a_long_float32_sum_keeps_its_digits(form):
    terms = RANDOM.uniform(size=(3, 10**5)).astype(np.float32)
    np.testing.assert_allclose(fused(jnp.sum, terms, form=form)[0], terms.sum(1, float), 5e-7)


@pytest.mark.slow
def test_a_rolled_sweep_with_records_agrees_with_scan():
    annealer, axes = aj.iagle(step_size=0.05, energy=1, matrix="A2"), {"energy": [0.1, 1, 3]}
    record = {"trace": True, "every": 3, "tail_mean": 5, "first_hit": 6.0}
    options = {"steps": 20, "replicas": 7, "record": record, "bounds": (-1.0, 1.1)}
    first, second = (
        aj.sweep(cases.likelihood, np.ones(8), annealer, axes, **options, backend=backend)
        for backend in ("fused", "scan")
    )
    for name in ("trace.memory", "tail_mean", "best_value", "first_hit"):
        np.testing.assert_allclose(first[name], second[name], atol=1e-4)


def test_a_rolled_run_resumes_exactly():
    job = cases.likelihood, np.ones(8), aj.ksa(step_size=0.05, energy=1)
    whole, half = (aj.anneal(*job, steps=n, replicas=40, backend="fused") for n in (200, 77))
    assert cpu.is_rolled(whole.ensemble.loop)
    np.testing.assert_array_equal(aj.resume(half, steps=123).position, whole.position)


ALONG_DATA = [
    lambda y, x: y * jnp.arange(len(y)) / len(y),
    lambda y, x: jnp.sin(y + x[0] * jnp.linspace(0, 1, len(y))),
    lambda y, x: y - y.mean() * x[1],
    lambda y, x: jax.nn.softmax(y) * len(y),
    lambda y, x: jnp.cumsum(y) / len(y),
    lambda y, x: jnp.diff(y, prepend=x[2]),
    lambda y, x: jnp.roll(y, 3) * y[::-1],
    lambda y, x: jnp.where(jnp.arange(len(y)) % 3 == 0, y, x[0]),
    lambda y, x: y + x[jnp.arange(len(y)) % 3],
    lambda y, x: jnp.tanh(y[:, None] * x) @ x,
    lambda y, x: y.at[5].set(y.max()) + jnp.ones(len(y)),
    lambda y, x: jnp.stack([y, y**2]).T @ x[:2] / (1 + y @ y) ** 0.5,
    lambda y, x: jax.lax.cond(x[0] > 0, jnp.cos, jnp.tanh, y),
    lambda y, x: jnp.interp(y, np.array([-1.0, 0, 1]), x),
]


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("PROGRAMS", "0:7").split(":"))))
def test_generated_programs_along_data(seed, x64):
    random = np.random.default_rng(seed)
    data = random.normal(size=random.choice([600, 1024, 2053]))
    chosen = [2 * seed % 14, (2 * seed + 1) % 14, *random.integers(14, size=2)]

    def fun(x):
        y = data * x[0] + x[1]
        for number in chosen:
            y = ALONG_DATA[number](y, x)
        return jnp.mean(y**2)

    points = random.normal(size=(5, 3))
    expected = in_jax(jax.value_and_grad(fun), points)
    for actual, wanted in zip(
        fused(jax.value_and_grad(fun), points, form="rolled"), expected, strict=True
    ):
        np.testing.assert_allclose(actual, wanted, rtol=1e-8, atol=1e-10)
