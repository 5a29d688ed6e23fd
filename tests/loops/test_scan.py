"""The scan backend's layout and compiler options change no value."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import annealjax as aj
from annealjax.loops import lanewise

FUNCTIONS = "sin cos tan exp exp2 expm1 log log1p tanh sinh cosh asin acos asinh atanh".split()
FUNCTIONS += "cbrt sqrt rsqrt erf erfc erf_inv lgamma digamma logistic".split()


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("names", [FUNCTIONS, ["atan"]])
def test_functions_are_right_in_every_lane(names, dtype, x64):
    def functions(x):
        return [lax.atan2(x, 1 - x), x**x, *(getattr(lax, name)(x) for name in names)]

    init = np.random.default_rng(0).uniform(0.05, 0.9, 2000).astype(dtype)
    record = {"trace": lambda now: functions(now.position), "at": [1]}
    annealer = aj.sa(step_size=1, temperature=0)
    run = aj.anneal(
        jnp.zeros_like, init[0], annealer, steps=1, init=init, record=record, backend="scan"
    )
    for actual, expected in zip(run.trace, functions(init), strict=True):
        np.testing.assert_allclose(actual[:, 0], expected, rtol=1e-5)


def test_lanes_last_mapping_equals_vmap():
    matrix = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)

    def function(x, scale):
        bytes_ = lax.bitcast_convert_type(scale, np.uint8)
        return jnp.sort(jax.nn.relu(matrix @ x)) * scale, {"bytes": bytes_, "fixed": matrix[0]}

    arguments = jnp.sin(jnp.arange(15.0)).reshape(3, 5), jnp.arange(5.0)
    expected = jax.vmap(function, -1, -1)(*arguments)
    jax.tree.map(np.testing.assert_allclose, lanewise.vmap_last(function)(*arguments), expected)
