"""Long sums lose no more digits in the kernel than in XLA."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from kernels import fused, in_jax

SUMS = {
    "sum": lambda xp, x: xp.sum(xp.sqrt(x) + x),
    "product": lambda xp, x: x @ x,
    "columns": lambda xp, x: xp.stack([x, 2 * x], axis=1).sum(axis=0),
    "running": lambda xp, x: xp.cumsum(x)[-1],
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", SUMS)
@settings(max_examples=4)
@example(100_003)
@example(2 * 10_007)
@given(st.integers(129, 30_000))
def test_a_sum_of_any_length(name, length):
    terms = np.random.default_rng(length).uniform(1, 2, (16, length)).astype("f4")
    exact = np.array([SUMS[name](np, row) for row in terms.astype(float)])

    def error(run, **options):
        [result] = run(lambda x: SUMS[name](jnp, x), terms, **options)
        return np.sqrt(np.mean((result / exact - 1) ** 2))

    assert error(fused, form="rolled") < max(2 * error(in_jax), 1.5 * np.finfo("f4").eps)
