"""`anneal` and `resume`, as users call them."""

import ctypes
import functools
import gc
import re
import signal
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest

import annealjax as aj
from annealjax.engine import fields
from annealjax.loops import cache
from benchmarks.timing import counting_compilations

KSA = aj.ksa(step_size=0.02, energy=1)
START = np.float32([2, -1, 0.5])
alpine = aj.objectives.alpine


def quadratic(x, centre=0.0):
    return jnp.sum((x - centre) ** 2)


def assert_identical(first, second):
    for name in fields.of(first.ensemble):
        jax.tree.map(np.testing.assert_array_equal, getattr(first, name), getattr(second, name))


@pytest.mark.exhaustive
def test_values_are_the_objective_at_the_positions(backend):
    annealer = aj.iagle(step_size=0.02, energy=1)
    record = {"trace": "value"}
    run = aj.anneal(alpine, START, annealer, steps=300, replicas=37, record=record, backend=backend)
    assert (run.backend, run.steps, run.position.shape) == (backend, 300, (37, 3))
    np.testing.assert_allclose(run.value, jax.vmap(alpine)(run.position), atol=1e-5)
    np.testing.assert_allclose(run.best_value, jax.vmap(alpine)(run.best_position), atol=1e-5)
    np.testing.assert_array_equal(run.best_value, run.trace.min(axis=1))
    position, value = run.best
    assert value == run.best_value.min() == pytest.approx(float(alpine(position)), abs=1e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("method", [aj.iasa, aj.iaksa, functools.partial(aj.iagle, matrix="A2")])
def test_resuming_equals_one_run_bit_for_bit(method, backend):
    record = aj.Record(tail_mean=50, first_hit=0.3, trace=True, every=7)
    annealer = method(step_size=0.02, energy=1)
    run = functools.partial(
        aj.anneal, alpine, START, annealer, replicas=40, record=record, backend=backend
    )
    resumed = aj.resume(aj.resume(run(steps=51), steps=4100), steps=99)
    assert resumed.backend == backend
    assert_identical(resumed, run(steps=4250))


def test_resuming_leaves_the_first_run_alone(backend):
    run = aj.anneal(alpine, START, KSA, steps=5, replicas=16, backend=backend)
    before = np.array(run.position)
    assert_identical(aj.resume(run, steps=5), aj.resume(run, steps=5))
    np.testing.assert_array_equal(run.position, before)


def test_the_replica_count_changes_no_replica():
    few, many = (aj.anneal(alpine, START, KSA, steps=500, replicas=n) for n in (3, 1000))
    np.testing.assert_array_equal(few.position, many.position[:3])


@pytest.mark.exhaustive
def test_new_numbers_compile_nothing(backend):
    def run(scale, steps):
        weights = np.full(3, scale, np.float32)
        annealer = aj.gle(step_size=0.01 * scale, energy=scale, matrix=[[scale, 0], [0, 1]])
        options = {"args": (scale,), "key": steps, "bounds": (-9 * scale, 9), "backend": backend}
        return aj.anneal(
            lambda x, c: quadratic(weights * x, c), scale * START, annealer, steps=steps, **options
        )

    run(1.0, 10)
    kernels = cache.info().misses
    with counting_compilations() as compilations:
        run(2.0, 5000)
    assert (compilations, cache.info().misses) == ([], kernels)


@pytest.mark.exhaustive
def test_changed_data_is_never_stale(backend):
    data = {"centre": np.zeros(3), "index": np.array([0]), "slope": 1.0, "heat": 0.0}

    @jax.custom_jvp
    def scaled(x):
        return x

    scaled.defjvp(lambda primals, tangents: (primals[0], data["slope"] * tangents[0]))

    def objective(x):
        return quadratic(scaled(x), data["centre"]) + x[data["index"]].sum()

    annealer = aj.sa(step_size=0.25, temperature=lambda step: data["heat"])

    def end():
        return np.array(
            aj.anneal(objective, START, annealer, steps=60, backend=backend).position[0]
        )

    np.testing.assert_allclose(end(), [-0.5, 0, 0], atol=1e-5)
    data["centre"] += 1
    np.testing.assert_allclose(end(), [0.5, 1, 1], atol=1e-5)
    data["index"][0] = 2
    np.testing.assert_allclose(end(), [1, 1, 0.5], atol=1e-5)
    data["slope"] = 2.0
    np.testing.assert_allclose(end(), [1, 1, 0.75], atol=1e-5)
    data["heat"] = 1.0
    assert abs(end() - [1, 1, 0.75]).max() > 0.01


def test_args_of_every_kind(backend):
    def objective(x, data, power, mode, transform):
        assert mode == "sum"
        return jnp.sum(transform(x - data["centre"]) ** power)

    args = {"centre": np.arange(3.0)}, 2, "sum", jnp.abs
    annealer = aj.sa(step_size=0.2, temperature=0)
    run = aj.anneal(objective, START, annealer, steps=60, args=args, backend=backend)
    np.testing.assert_allclose(run.position[0], [0, 1, 2], atol=1e-5)


def test_keys_and_modules_in_args():
    def objective(x, _key, dropout):
        return quadratic(dropout(x))

    args = jax.random.key(0), eqx.nn.Dropout(0.5, inference=True)
    run = aj.anneal(objective, START, aj.sa(step_size=0.5, temperature=0), steps=1, args=args)
    assert run.value[0] == 0


@pytest.mark.exhaustive
def test_a_pytree_moves_as_its_flat_vector(backend):
    tree = {"a": [2, -1], "b": (np.float32(0.5), {"c": np.ones((2, 1), int)})}

    def objective(p):
        return alpine(jnp.concatenate([p["a"], p["b"][0][None], p["b"][1]["c"].ravel()]))

    options = {"steps": 20, "replicas": 4, "backend": backend}
    run, flat = (
        aj.anneal(objective, tree, KSA, **options),
        aj.anneal(alpine, [*START, 1, 1], KSA, **options),
    )
    np.testing.assert_allclose(run.position["a"], flat.position[:, :2], atol=1e-5)
    np.testing.assert_allclose(
        run.state["velocity"]["b"][0], flat.state["velocity"][:, 2], atol=1e-5
    )
    assert run.best_position["b"][1]["c"].shape == (4, 2, 1)


def test_an_equinox_model_keeps_its_other_leaves():
    model = eqx.nn.MLP(1, 1, 3, 1, activation=jnp.tanh, key=jax.random.key(0))

    def loss(model):
        return (model(jnp.ones(1))[0] - 2) ** 2

    run = aj.anneal(loss, model, aj.sa(step_size=0.05, temperature=1e-6), steps=200, replicas=2)
    best, value = run.best
    assert best.activation is run.position.activation is jnp.tanh
    assert value == pytest.approx(float(loss(best)), abs=1e-6)
    assert value < 1e-4


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_precision_follows_the_start(dtype, backend, x64):
    annealer = aj.gle(step_size=0.1, temperature=0, damping="constant", matrix="A4")
    options = {"args": np.full(3, 1 / 3), "record": {"trace": True, "every": 500, "tail_mean": 9}}
    run = aj.anneal(
        quadratic, START.astype(dtype), annealer, steps=4000, backend=backend, **options
    )
    floats = [leaf for leaf in jax.tree.leaves(fields.of(run.ensemble)) if leaf.dtype.kind == "f"]
    assert {leaf.dtype for leaf in floats} == {np.dtype(dtype)}
    np.testing.assert_allclose(run.position, 1 / 3, atol=30 * np.finfo(dtype).eps)


@pytest.mark.slow
def test_starts_for_each_replica():
    def starts(**options):
        record = {"trace": ["position", "velocity"], "at": [0]}
        trace = aj.anneal(quadratic, START, KSA, steps=1, record=record, **options).trace
        return trace["position"][:, 0], trace["velocity"][:, 0]

    batch = np.arange(12.0).reshape(4, 3)
    np.testing.assert_array_equal(starts(init=batch, state={"velocity": -batch}), (batch, -batch))
    np.testing.assert_array_equal(starts(state={"velocity": 2})[1], [[2, 2, 2]])
    few, many = (starts(init=lambda k: jax.random.normal(k, (3,)), replicas=n)[0] for n in (2, 5))
    np.testing.assert_array_equal(few, many[:2])
    assert len(np.unique(many)) == 15


@pytest.mark.slow
@pytest.mark.parametrize("replicas", [3, 40])
def test_jit_and_vmap_follow_the_plain_call(replicas):
    record = aj.Record(tail_mean=5, first_hit=1.0, trace="value", every=100)

    def run(energy, centre, key):
        annealer = aj.gle(step_size=0.02, energy=energy, matrix="A3")
        options = {"replicas": replicas, "key": key, "args": centre, "bounds": (-3, centre + 3)}
        first = aj.anneal(quadratic, START, annealer, steps=263, record=record, **options)
        return aj.resume(first, steps=40)

    batch = jnp.array([1.0, 2.0]), jnp.array([0.0, 0.5]), jax.random.split(jax.random.key(0))
    mapped = jax.jit(jax.vmap(run))(*batch)
    plain = run(*(each[1] for each in batch))
    assert (mapped.backend, plain.backend) == ("fused", "fused")
    np.testing.assert_allclose(mapped.best[0][1], plain.best[0], atol=2e-4)
    for name in ("position", "best_value", "tail_mean", "first_hit", "trace"):
        np.testing.assert_allclose(getattr(mapped, name)[1], getattr(plain, name), atol=2e-4)


def test_a_run_with_no_traced_input_works_under_jit():
    first = aj.anneal(quadratic, START, KSA, steps=9, backend="scan")
    whole = jax.jit(lambda: aj.anneal(quadratic, START, KSA, steps=18).position)()
    np.testing.assert_allclose(
        jax.jit(lambda: aj.resume(first, steps=9).position)(), whole, atol=1e-6
    )


@pytest.mark.slow
def test_backend_choice_gives_its_reason():
    data = np.linspace(0, 1, 1000, dtype=np.float32)
    cases = {
        "'fft'": lambda x: abs(jnp.fft.fft(x)[0]) ** 2,
        "too large for the kernel": lambda x: jnp.sin(jnp.tile(data * x[0], 20_000)).mean(),
        "so few replicas": lambda x: jnp.sin(data * x[0]).mean(),
    }
    for reason, objective in cases.items():
        run = aj.anneal(objective, START, KSA, steps=2)
        assert (run.backend, reason in run.backend_reason) == ("scan", True)
    for reason in ("'fft'", "too large for the kernel"):
        with pytest.raises(ValueError, match=reason):
            aj.anneal(cases[reason], START, KSA, steps=2, backend="fused")
    with pytest.raises(ValueError, match="'fft'"):
        jax.jit(lambda x: aj.anneal(cases["'fft'"], x, KSA, steps=2, backend="fused"))(START)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": 0}, "steps must be at least 1"),
        ({"steps": 2.5}, "steps must be a whole number"),
        ({"steps": 2**31}, "at most"),
        ({"replicas": -1}, "replicas must be at least 1"),
        ({"key": 0.5}, "key must be an integer or one JAX key"),
        ({"backend": "fast"}, "unknown backend"),
        ({"annealer": aj.ksa}, "annealer must be built by a method"),
        ({"x0": []}, "no numbers to move"),
        ({"x0": [1, np.nan]}, "start is not finite"),
        ({"fun": lambda x: x}, "must return one real number"),
        ({"fun": lambda x: np.sin(x).sum()}, "cannot trace the objective"),
        ({"fun": lambda x: jnp.log(x).sum()}, "objective is not finite at the start"),
        ({"fun": jnp.linalg.norm, "x0": [0, 0]}, "gradient is not finite at the start"),
        ({"init": np.zeros((4, 3)), "replicas": 5}, "init, for 5 replicas"),
        ({"args": 10**10}, "does not fit int32"),
        ({"args": np.ma.masked_less([1.0, 2], 2)}, "masked array"),
        ({"init": np.zeros(7)}, "init, unless it is a function"),
        ({"state": {"memory": 0}}, "unknown state 'memory'"),
        ({"bounds": [(0, 1)] * 2}, "bounds must be one"),
        ({"bounds": (0, 1)}, "x0 is outside the bounds: coordinate 0 is 2"),
        ({"bounds": (5, -5)}, "lower bound of coordinate 0"),
        ({"record": {"tailmean": 3}}, "did you mean 'tail_mean'"),
        ({"record": {"tail_mean": 11}}, "more than the 10 steps"),
        ({"record": {"trace": "memory"}}, "unknown field"),
        ({"record": {"trace": 10}}, "every=10"),
        ({"record": {"first_hit": lambda now: now.value}}, "one bool"),
        ({"annealer": aj.sa(step_size=0.1, temperature=lambda n: 5 - n)}, "not negative, got -1"),
        (
            {"annealer": aj.gle(step_size=1, energy=1, matrix=np.eye(2), coupling=np.eye(2))},
            "2 columns",
        ),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        aj.anneal(**{"fun": quadratic, "x0": START, "annealer": KSA, "steps": 10, **change})


@pytest.mark.skipif(sys.platform != "linux", reason="it resets the peak through /proc")
def test_memory_does_not_grow_with_steps(backend):
    def peak(steps):
        """What a run adds to the resident memory, so XLA's and the kernel's own count too."""
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = psutil.Process().memory_info().rss
        aj.anneal(quadratic, START, KSA, steps=steps, replicas=1, backend=backend)
        return (
            1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
            - before
        )

    peak(20_000)
    # One float32 for each step would be 12 MB.
    assert peak(3_000_000) < peak(20_000) + 4e6


def test_progress_changes_no_result(capsys):
    shown, quiet = (aj.anneal(alpine, START, KSA, steps=9000, progress=p) for p in (True, None))
    assert capsys.readouterr().err.count("100%") == 1
    assert_identical(shown, quiet)


@pytest.mark.slow
def test_one_interrupt_stops_a_long_run(backend):
    script = f"""
import signal, threading, annealjax as aj
signal.signal(signal.SIGINT, signal.default_int_handler)
def run(steps, **options):
    annealer = aj.ksa(step_size=0.01, energy=1)
    aj.anneal(aj.objectives.alpine, [1] * 9, annealer, steps=steps, replicas=9999, **options)
run(1, backend="{backend}")
threading.Timer(1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
run(10**9, backend="{backend}")
"""
    stopped = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert stopped.returncode == -signal.SIGINT


def test_importing_is_light_and_changes_no_setting():
    script = """
import sys, jax
before = dict(jax.config.values)
import annealjax as aj
aj.anneal(lambda x: x * x, 1.0, aj.sa(step_size=0.1, energy=1), steps=1)
assert not {"matplotlib", "xarray", "typer", "pydantic", "scipy.sparse"} & set(sys.modules)
assert before.items() <= jax.config.values.items()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
