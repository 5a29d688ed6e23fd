import functools

import jax.numpy as jnp
import numpy as np
import pytest

import annealjax as aj
from annealjax.loops import pacing
from annealjax.loops.executors import base

ANNEALER = aj.gle(step_size=0.05, energy=1, matrix="A2")
anneal = functools.partial(aj.anneal, lambda x: x @ x, [3, -2], ANNEALER, steps=200, replicas=35)


@pytest.mark.exhaustive
def test_records_agree_with_the_full_trace(backend):
    record = aj.Record(tail_mean=30, first_hit=lambda now: now.position[0] < -1, trace=True)
    run = anneal(record=record, backend=backend)
    path = np.array(run.trace["position"])
    assert run.trace["memory"].shape == (35, 201, 2, 2)
    np.testing.assert_array_equal(path[:, 0], np.tile([3, -2], (35, 1)))
    np.testing.assert_array_equal(path[:, -1], run.position)
    np.testing.assert_allclose(run.tail_mean, path[:, -30:].mean(axis=1), atol=1e-6)
    hit = path[..., 0] < -1
    np.testing.assert_array_equal(run.first_hit, np.where(hit.any(1), hit.argmax(1), -1))


def test_first_hit_at_the_start_and_never():
    assert (anneal(record={"first_hit": 13}).first_hit == 0).all()
    assert (anneal(record={"first_hit": -1}).first_hit == -1).all()


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("thinning", "steps"),
    [({"every": 60}, [0, 60, 120, 180]), ({"at": [7, 1, 200, 999]}, [1, 7, 200])],
)
def test_a_thinned_function_of_the_state(thinning, steps, backend):
    def observe(now):
        return {"step": now.step, "heat": now.temperature, "fast": jnp.abs(now.velocity) > 1}

    full = anneal(record={"trace": "velocity"}, backend=backend).trace
    run = anneal(record={"trace": observe, **thinning}, backend=backend)
    assert run.trace_steps.tolist() == run.trace["step"][0].tolist() == steps
    np.testing.assert_array_equal(run.trace["fast"], abs(full[:, np.array(steps)]) > 1)
    expected = 1 / (0.2 + np.log1p(0.05 * np.array(steps)))
    np.testing.assert_allclose(run.trace["heat"][0], expected, rtol=1e-5)


@pytest.mark.slow
def test_chunking_changes_no_result(backend, monkeypatch):
    record = {"trace": "position", "every": 3}
    whole = anneal(record=record, backend=backend)
    monkeypatch.setattr(pacing, "_CHUNK_SECONDS", 0)
    np.testing.assert_array_equal(anneal(record=record, backend=backend).trace, whole.trace)
    monkeypatch.undo()
    monkeypatch.setattr(base, "_TRACE_NUMBERS", 400)
    np.testing.assert_array_equal(anneal(record=record, backend=backend).trace, whole.trace)


def test_a_long_tail_keeps_its_digits_in_float32():
    annealer, steps = aj.sa(step_size=0.1, temperature=0), 3_000_000
    run = aj.anneal(lambda x: 0 * x, 1000.1, annealer, steps=steps, record={"tail_mean": steps})
    assert run.tail_mean[0] == pytest.approx(1000.1, rel=3e-7)
