import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import annealjax as aj
from annealjax import noise


@pytest.fixture(scope="module")
def draws():
    """Noise of shape (replica, step, coordinate), as a run really applies it."""
    annealer = aj.sa(step_size=0.5, temperature=1, integrator="euler")
    # A gradient of 2x cancels the position, so each step lands on its noise.
    record = {"trace": "position"}
    run = aj.anneal(
        lambda x: x @ x, np.zeros(5), annealer, steps=1000, replicas=2000, record=record
    )
    return np.float64(run.trace[:, 1:])


def test_twenty_rounds_are_jaxs_threefry():
    key, counters = np.uint32([7, 2**32 - 3]), np.arange(200, dtype=np.uint32) * 21474836
    ours = noise.threefry(jnp.asarray(key), counters[:100], counters[100:], rounds=20)
    np.testing.assert_array_equal(
        np.concatenate(ours), jax.extend.random.threefry_2x32(key, counters)
    )


@pytest.mark.parametrize(
    "words",
    [
        "00000000 00000000 00000000 00000000 9d1c5ec6 8bd50731",
        "ffffffff ffffffff ffffffff ffffffff fd36d048 2d17272c",
        "243f6a88 85a308d3 13198a2e 03707344 ba3e4725 f27d669e",
    ],
)
def test_thirteen_rounds_match_the_known_answers_of_random123(words):
    first, second, *key, low, high = (jnp.uint32(int(word, 16)) for word in words.split())
    assert noise.threefry(key, first, second, rounds=13) == (low, high)


@pytest.mark.slow
def test_distribution(draws):
    for coordinate in range(5):
        assert stats.kstest(draws[..., coordinate].ravel(), "norm").pvalue > 1e-3
    for power, moment in enumerate([0, 1, 0, 3], start=1):
        values = draws.ravel() ** power
        assert abs(values.mean() - moment) < 4 * stats.sem(values)


@pytest.mark.parametrize("level", [3, 4, 4.5])
@pytest.mark.parametrize("side", [1, -1])
def test_tails(draws, level, side):
    expected = draws.size * stats.norm.sf(level)
    assert abs((side * draws > level).sum() - expected) < 4 * np.sqrt(expected)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("lag", [1, 2, 4])
def test_no_correlation_across_replicas_steps_or_coordinates(draws, axis, lag):
    for values in (draws, (draws**2 - 1) / np.sqrt(2)):
        rows = np.moveaxis(values, axis, 0)
        products = rows[lag:] * rows[:-lag]
        assert abs(products.mean()) < 4 / np.sqrt(products.size)


def test_extreme_words_give_the_right_finite_draws():
    first, second = np.uint32([0, 1, 2**32 - 1, 2**31]), np.uint32([0, 2**31, 5, 2**31 - 1])
    radius = np.sqrt(-2 * np.log(((first >> 1) + 0.5) / 2**31))
    np.testing.assert_allclose(
        np.hypot(*noise.box_muller(first, second, np.dtype("f4"))), radius, atol=1e-4
    )


def test_a_draw_depends_only_on_key_replica_step_and_coordinate(draws, backend):
    annealer = aj.sa(step_size=0.5, temperature=1, integrator="euler")
    for key in (0, jax.random.key(0), jax.random.PRNGKey(0)):
        run = aj.anneal(
            lambda x: x @ x, np.zeros(2), annealer, steps=9, replicas=3, key=key, backend=backend
        )
        np.testing.assert_allclose(run.position, draws[:3, 8, :2], atol=1e-5)


def test_both_precisions_share_their_draws(x64):
    key = noise.replica_key(noise.key_words(1), jnp.int32(0), jnp.uint32(0))
    narrow, wide = (
        noise.normal(key, jnp.int32(3), jnp.arange(999, dtype="u4"), dtype)
        for dtype in ("f4", "f8")
    )
    np.testing.assert_allclose(narrow, wide, atol=2e-5)
