import shutil
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import annealjax as aj
from annealjax.tuning.coordinates import Coordinates
from annealjax.tuning.tune import Tuner


def quadratic(x):
    return jnp.sum(x**2) / 2


@pytest.mark.slow
def test_a_poor_alpine_cell_becomes_a_good_one():
    fun, start, success = aj.objectives.alpine, np.full(12, 6.0), {"within": 2}
    poor = aj.gle(step_size=0.02, speed=3, energy=1, strength=5)
    options = {"replicas": 16, "iterations": 15, "measure": success}
    tuned = aj.tune(fun, start, poor, ["energy", "strength"], steps=50_000, **options)
    assert tuned.improved and tuned.before.high < tuned.after.low
    axes = {"method": {"poor": poor, "tuned": tuned.annealer}}
    fresh = aj.sweep(fun, start, poor, axes, steps=50_000, replicas=500, key=77, success=success)
    assert fresh["success_rate"][0] < 0.2 < 0.9 < fresh["success_rate"][1]
    assert tuned.history["setting.strength"][0] == pytest.approx(5)
    [line] = aj.plots.tuning(tuned).axes[0].lines
    np.testing.assert_array_equal(line.get_ydata(), tuned.history["score"])


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "optimizer", [None, optax.sgd(0.5), optax.chain(optax.clip(1), optax.rmsprop(0.05))]
)
def test_it_finds_a_known_optimum_with_any_optimizer(optimizer):
    """At equilibrium E[x²] = T, and this measure is least at T = 1."""

    def measure(run):
        spread = jnp.mean(run.position**2, axis=1)
        return spread - jnp.log(spread)

    options = {"replicas": 64, "measure": measure, "optimizer": optimizer, "iterations": 40}
    annealer = aj.sa(step_size=0.5, temperature=0.2)
    tuned = aj.tune(quadratic, np.zeros(20), annealer, "temperature", steps=20, **options)
    assert tuned.annealer.settings["temperature"] == pytest.approx(1, rel=0.15)


def test_it_never_returns_a_worse_setting():
    annealer = aj.sa(step_size=0.1, temperature=0.1)
    options = {
        "replicas": 16,
        "iterations": 3,
        "optimizer": optax.chain(optax.adam(1), optax.scale(-1)),
    }
    tuned = aj.tune(quadratic, 1.0, annealer, "temperature", steps=50, **options)
    assert tuned.history["setting.temperature"][-1] > 0.5
    assert (tuned.annealer is annealer, tuned.improved, tuned.after) == (True, False, tuned.before)


def test_it_backs_away_from_divergence():
    annealer = aj.sa(step_size=2.3, temperature=0.1)
    tuned = aj.tune(quadratic, 1.0, annealer, "step_size", steps=200, replicas=8, iterations=5)
    assert (tuned.before.diverged, tuned.after.diverged) == (64, 0)
    assert np.isnan(tuned.history["score"][0]) and tuned.history["failed"][0] == 8


@pytest.mark.slow
def test_it_learns_a_schedule_and_a_matrix():
    annealer, names = aj.gle(step_size=0.2, energy=3, matrix="A2"), ["temperature", "matrix"]
    tuned = aj.tune(
        quadratic, [1, 1], annealer, names, steps=200, replicas=32, knots=4, iterations=10
    )
    learned = tuned.annealer.settings
    assert tuned.after.high < tuned.before.low / 2
    assert learned["temperature"].steps == (0, 22, 89, 200)
    assert abs(learned["matrix"] - annealer.settings["matrix"]).max() > 0.05
    assert tuned.history["setting.matrix"].shape == (10, 2, 2)


class Geometric(eqx.Module):
    first: jax.Array
    rate: jax.Array

    def __call__(self, step):
        return self.first * self.rate**step


@pytest.mark.slow
def test_it_tunes_a_users_schedule():
    annealer = aj.sa(step_size=0.1, temperature=Geometric(jnp.array(1.0), jnp.array(0.999)))
    tuned = aj.tune(quadratic, 1.0, annealer, "temperature", steps=200, replicas=64)
    learned = tuned.annealer.settings["temperature"]
    assert 0 < learned.first < 0.5 and 0.9 < learned.rate < 0.999


@settings(max_examples=25)
@given(st.lists(st.floats(-1e3, 1e3), min_size=10, max_size=10))
def test_any_step_leaves_the_settings_valid(moves):
    matrix = np.float32([[2, 1, 0], [-1, 1, 0.3], [0.5, 0, 0.4]])
    annealer = aj.gle(step_size=1, energy=0.5, matrix=matrix).prepared(np.float32)
    coordinates = Coordinates(annealer, ["matrix", "energy"], steps=1)
    start = coordinates.start
    np.testing.assert_allclose(coordinates.natural(start)["matrix"], matrix, atol=1e-6)
    moved = {
        "matrix": start["matrix"] + np.reshape(moves[1:], (3, 3)),
        "energy": start["energy"] + moves[0],
    }
    natural = coordinates.natural(coordinates.limited(moved))
    reached = np.float64(natural["matrix"])
    assert 0 < natural["energy"] < np.inf
    assert np.linalg.eigvalsh(reached + reached.T)[0] > 0


def test_a_gain_that_chance_explains_is_no_improvement():
    """On a quadratic, friction has no bearing on the mean value, but it changes each replica's."""
    annealer = aj.ksa(step_size=0.3, temperature=1.0)
    options = {"steps": 200, "replicas": 8, "iterations": 2}
    claims = [
        aj.tune(quadratic, 0.0, annealer, "friction", key=key, **options) for key in range(20)
    ]
    assert sum(each.improved for each in claims) <= 2


def searched(out, iterations, key=0):
    job = quadratic, [1.0], aj.sa(step_size=0.1, temperature=1.0), "temperature"
    options = {"steps": 30, "replicas": 64, "optimizer": optax.adam(0.2), "key": key}
    return aj.tune(*job, **options, iterations=iterations, out=out)


def test_a_search_of_format_1_goes_on_where_it_stopped(tmp_path, monkeypatch):
    """The file holds three iterations."""
    whole, rounds, one_round = searched(None, 5), [], Tuner._round
    shutil.copy(
        Path(__file__).parents[1] / "stored" / "search.json", path := tmp_path / "search.json"
    )
    monkeypatch.setattr(
        Tuner, "_round", lambda *given: rounds.append(given[2]) or one_round(*given)
    )
    xr.testing.assert_allclose(searched(path, 5).history, whole.history, rtol=1e-4)
    xr.testing.assert_allclose(searched(path, 5).history, whole.history, rtol=1e-4)
    assert rounds == [0, 3, 4, 0]
    with pytest.raises(ValueError, match="another search"):
        searched(path, 5, key=1)
