import copy
import pickle
import signal
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import annealjax as aj
from annealjax.loops import cpu
from annealjax.loops.executors.tiled import CpuExecutor
from annealjax.optimize.evolution import EvolutionStrategy
from annealjax.optimize.lanes import Lanes
from annealjax.optimize.space import Space
from benchmarks import problems
from benchmarks.timing import counting_compilations

RASTRIGIN = aj.objectives.shift_and_rotate(aj.objectives.rastrigin, 4, seed=1)
BOX, BOTTOM = np.array(RASTRIGIN.bounds(4)), RASTRIGIN.minimum(4).position


def disguised(x, factor=1.0, offset=0.0, units=1.0):
    return factor * RASTRIGIN(x / units) + offset


def bowl(x, centre):
    return jnp.sum((x - centre) ** 2)


def himmelblau(p):
    return (p[0] ** 2 + p[1] - 11) ** 2 + (p[0] + p[1] ** 2 - 7) ** 2


@pytest.mark.parametrize("boxed", [True, False])
@pytest.mark.parametrize(
    ("factor", "offset", "unit"),
    [(1, 0, 1), (1e6, 0, 1), (1e-6, 0, 1), (1, 1e8, 1), (1, -1e3, 1e6), (1, 0, 1e-6)],
)
def test_scales_offsets_and_units_change_nothing(factor, offset, unit, boxed):
    units = np.array([1, unit, 1, 1.0])
    where = {"bounds": BOX * units[:, None]} if boxed else {"x0": np.zeros(4)}
    result = aj.minimize(disguised, **where, args=(float(factor), float(offset), units), rng=0)
    np.testing.assert_allclose(result.x / units, BOTTOM, atol=1e-4)
    assert result.success and "stagnation" in result.message
    assert not jax.enable_x64.value
    with jax.enable_x64(True):
        expected = disguised(result.x, factor, offset, units)
    np.testing.assert_allclose(result.fun, expected, rtol=1e-14, atol=1e-12 * factor)


def test_a_cluster_from_random_starts():
    result = aj.minimize(aj.objectives.lennard_jones, [(-2, 2)] * 39, rng=0, target=-44.32)
    assert (result.status, result.success) == (0, True)
    np.testing.assert_allclose(result.fun, -44.326801, atol=1e-6)


@pytest.mark.parametrize("objective", [problems.weierstrass, problems.staircase])
def test_gradients_that_say_nothing(objective):
    turned = aj.objectives.shift_and_rotate(objective, 12, seed=0)
    units, box = np.geomspace(1e-6, 1e6, 12), np.array(turned.bounds(12), float)
    box[3] = turned.minimum(12).position[3]
    result = aj.minimize(
        lambda x: 1e6 * turned(x / units), box * units[:, None], rng=0, target=1e3, maxiter=20
    )
    assert result.status == 0


def test_a_cloud_learns_a_narrow_valley_from_ranks_alone():
    random = np.random.default_rng(0)
    axes, bottom = np.geomspace(1, 1e3, 6) * stats.ortho_group.rvs(6, random_state=0), np.arange(6)
    space = Space(None, np.zeros(6), has_start=True)
    points = EvolutionStrategy(space.start, space, 64, 0.25, random).run(
        lambda rows: np.linalg.norm((rows - bottom) @ axes, axis=1) ** 0.1, record=np.inf
    )
    np.testing.assert_allclose(points - bottom, 0, atol=1e-9)


def test_timestamps_keep_their_digits():
    times = 1.8e9 + np.arange(20.0)

    def misfit(centre, times, data):
        return jnp.sum((jnp.exp(-((times - centre[0]) ** 2) / 8) - data) ** 2)

    data = np.exp(-((times - times[7] - 0.25) ** 2) / 8)
    result = aj.minimize(misfit, [times[[0, -1]]], args=(times, data), rng=0)
    np.testing.assert_allclose(result.x - times[7], 0.25, atol=1e-5)


def test_distinct_minima_are_listed_best_first():
    known = [[-3.779310, -3.283186], [-2.805118, 3.131312], [3, 2], [3.584428, -1.848126]]
    for side in (6, 1e4):
        result = aj.minimize(himmelblau, [(-side, side)] * 2, rng=0)
        np.testing.assert_allclose(sorted(result.xl.tolist()), known, atol=1e-6)
    wells = aj.minimize(aj.objectives.double_well, [(-1000, 1000)], rng=0)
    roots = np.sort(np.roots([4, 0, -4, 0.25]))[[0, 2]]
    np.testing.assert_allclose(wells.xl[:, 0], roots, atol=1e-7)
    assert wells.funl[0] == wells.fun < wells.funl[1]


@settings(max_examples=25)
@given(st.integers(0, 10**6))
def test_a_bowl_in_any_box(seed):
    random = np.random.default_rng(seed)
    size = 10.0 ** random.uniform(-3, 3)
    centre, (lower, upper) = size * random.normal(size=5), np.sort(random.normal(size=(2, 5)), 0)
    lower[0], upper[1], upper[2] = -np.inf, np.inf, lower[2]
    box = aj.Bounds(size * lower, size * upper)
    result = aj.minimize(bowl, box, args=(centre,), rng=seed, patience=1)
    np.testing.assert_allclose(result.x, centre.clip(*box), atol=1e-6 * size)
    assert (box.lower <= result.x).all() and (result.x <= box.upper).all()
    assert len(result.funl) == 1


def test_the_kernel_never_evaluates_outside_the_box(monkeypatch):
    seen, advance = {}, Lanes._advance_in_time

    def one_step(lanes, steps, count):
        assert isinstance(lanes._executor, CpuExecutor)
        field = getattr(lanes.fields, "trial", lanes.fields.position)
        seen.setdefault(type(lanes.fields).__name__, []).extend(lanes.read(field, count))
        return advance(lanes, steps[:1], count)

    monkeypatch.setattr(Lanes, "_advance_in_time", one_step)
    box = BOTTOM[:, None] + [[0.5, 3], [-3, -0.5], [-1, 1], [0, 0]]
    aj.minimize(RASTRIGIN, box, rng=0, target=-1, maxiter=12, replicas=32)
    assert seen.keys() == {"Quench", "Burst", "Point"}
    for points in map(np.array, seen.values()):
        assert ((box[:, 0] <= points) & (points <= box[:, 1])).all()
        np.testing.assert_allclose([points.min(0), points.max(0)], box.T, atol=0.1)


def test_scan_never_evaluates_outside_the_box():
    seen = []

    def spied(x):
        jax.debug.callback(lambda x: seen.append(np.array(x)), x)
        return jnp.sin(30 * x[0]) - x[1]

    result = aj.minimize(spied, [(0.1, 0.3), (0.1, 0.7)], rng=0, target=-9, maxiter=3, replicas=8)
    assert (
        np.min(seen) >= np.float32(0.1) - 1e-8 and (np.max(seen, axis=0) <= [0.3001, 0.7001]).all()
    )
    np.testing.assert_allclose(result.x, [np.pi / 20, 0.7], atol=1e-7)
    assert result.nit == 3 and 0.9 * len(seen) < result.nfev <= len(seen)


@pytest.mark.parametrize(
    "fun",
    [
        lambda x: jnp.sum(jnp.abs(x - 0.7) * np.array([1, 10, 100])),
        lambda x: jnp.linalg.norm(x - 0.7),
        lambda x: jnp.sum(x - 0.7 * jnp.log(x)),
        lambda x: jnp.sum(abs(jnp.fft.fft(x - 0.7)) ** 2),
    ],
    ids=["kinks", "cusp", "NaN regions", "no kernel"],
)
def test_awkward_objectives(fun):
    result = aj.minimize(fun, [(-5, 2)] * 3, rng=0, patience=1)
    np.testing.assert_allclose(result.xl, [[0.7] * 3], atol=1e-5)


@pytest.mark.parametrize(
    "where",
    [
        {"bounds": [(1e-30, None)] * 2},
        {"bounds": [(-1e300, 1e300)] * 2},
        {"x0": [np.cos(np.pi / 2), 1]},
        {"x0": [1e-30, 1e-30]},
    ],
)
def test_numbers_that_stand_for_zero_or_infinity(where):
    np.testing.assert_allclose(aj.minimize(bowl, **where, args=3.0, rng=0).xl, [[3, 3]], atol=1e-7)


def test_random_numbers_in_the_objective_stay_the_users():
    def centre():
        return jax.random.normal(jax.random.key(0), (3,))

    result = aj.minimize(lambda x: bowl(x, centre()), [(-5, 5)] * 3, rng=0, patience=1)
    np.testing.assert_allclose(result.x, centre(), atol=1e-5)


def test_a_function_that_insists_on_float32():
    start = jnp.ones((), jnp.float32)

    def decayed(rate):
        return (jax.lax.scan(lambda y, _: (y * rate[0], None), start, length=3)[0] - 0.125) ** 2

    result = aj.minimize(decayed, [(0, 1)], rng=0, patience=1)
    assert "float32" in result.message
    np.testing.assert_allclose(result.x, 0.5, atol=1e-5)


def test_pytrees():
    def fun(p):
        return bowl(p["a"], 1.0) + bowl(p["b"], -2.0)

    boxed = aj.minimize(fun, {"a": (0, 3), "b": (np.full(2, -1), None)}, rng=0, patience=1)
    assert boxed.xl["b"].shape == (1, 2)
    np.testing.assert_allclose([boxed.x["a"], *boxed.x["b"]], [1, -1, -1], atol=1e-7)
    layer = eqx.nn.Linear(2, 1, key=jax.random.key(0))
    fitted = aj.minimize(lambda m: bowl(m.weight, 3.0) + bowl(m.bias, 0.0), x0=layer, patience=1)
    np.testing.assert_allclose(fitted.x(jnp.ones(2)), 6, atol=1e-5)


@pytest.mark.parametrize(
    "fun", [lambda x: (2 * x)[2], jax.jit(lambda x: x[2]), lambda x: x[np.array([0, 2])].sum()]
)
def test_a_read_past_the_last_coordinate_is_refused(fun):
    with pytest.raises(ValueError, match="reads index 2 of x"):
        aj.minimize(fun, [(0, 1)] * 2)
    with pytest.raises(ValueError, match="more than 2 coordinates"):
        aj.theory.critical_height(fun, [(0, 1)] * 2)


def test_a_second_call_compiles_nothing_and_a_seed_repeats(monkeypatch):
    first = aj.minimize(RASTRIGIN, BOX, rng=5, maxiter=4)
    monkeypatch.setattr(cpu, "CpuKernel", None)
    with counting_compilations() as compilations:
        again, other = (aj.minimize(RASTRIGIN, BOX, rng=seed, maxiter=4) for seed in (5, 6))
    assert not compilations
    np.testing.assert_array_equal(first.xl, again.xl)
    assert not np.array_equal(first.xl, other.xl)


def stop_iteration(_):
    raise StopIteration


def press_ctrl_c(_):
    # A shell starts background jobs with this signal ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        signal.raise_signal(signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"max_time": 1e-6}, "max_time"),
        ({"target": -1.0, "patience": 1}, "target was not reached"),
        ({"callback": stop_iteration}, "callback"),
        ({"callback": lambda progress: progress.nit == 2}, "callback"),
        ({"callback": press_ctrl_c}, "Ctrl-C"),
    ],
)
def test_every_ending_gives_the_best_so_far(keywords, words):
    result = aj.minimize(RASTRIGIN, BOX, rng=0, **keywords)
    assert words in result.message and not result.success
    assert {"x", "fun", "status", "nit", "nfev", "njev", "xl", "funl"} <= result.keys()
    np.testing.assert_allclose(result.fun, RASTRIGIN(result.x), atol=1e-3)


def test_callbacks_see_progress_under_the_callers_settings():
    seen = []
    result = aj.minimize(
        RASTRIGIN, BOX, rng=0, callback=lambda r: seen.append((r.nit, r.fun, jax.enable_x64.value))
    )
    counts, values, wide = zip(*seen, strict=True)
    assert counts == tuple(range(1, result.nit + 1)) and not any(wide)
    assert (np.diff([*values, result.fun]) <= 0).all()


def test_effort_options_matter():
    def cycles(**keywords):
        return aj.minimize(RASTRIGIN, BOX, rng=0, **{"replicas": 16} | keywords).nit

    assert cycles(patience=1) < cycles() > cycles(tol=100)
    assert cycles(replicas=200) != cycles()


def test_hopeless_objectives_are_failures():
    nowhere = aj.minimize(lambda x: jnp.log(x[0]), [(-2, -1)], rng=0)
    assert "not finite" in nowhere.message and not nowhere.success
    for fun in (jnp.sum, lambda x: -jnp.exp(x[0]), lambda x: -jnp.log(x[0])):
        endless = aj.minimize(fun, x0=[1.0], rng=0)
        assert "without limit" in endless.message and not endless.success


def test_as_a_method_of_scipy():
    box = optimize.Bounds([0, -np.inf], [np.inf, 0])
    result = optimize.minimize(himmelblau, [1, -1], method=aj.minimize, bounds=box, tol=1e-9)
    np.testing.assert_allclose(result.x, [3.584428, -1.848126], atol=1e-6)
    with pytest.warns(RuntimeWarning, match="does not use jac"):
        both = optimize.minimize(
            jax.value_and_grad(bowl), [0], (2.0,), aj.minimize, True, options={"patience": 1}
        )
    np.testing.assert_allclose(both.x, 2)
    line = {"type": "eq", "fun": lambda x: x[0] + x[1]}
    held = optimize.minimize(bowl, [1, 1], (np.array([3.0, 1.0]),), aj.minimize, constraints=line)
    np.testing.assert_allclose(held.x, [1, -1], atol=1e-6)


@pytest.mark.parametrize(
    ("fun", "keywords", "message"),
    [
        (jnp.sum, {}, "bounds, a start x0, or both"),
        (jnp.sum, {"bounds": [(1, 0)]}, "lower bound"),
        (jnp.sum, {"bounds": [1, 2, 3]}, "pair for each"),
        (jnp.sum, {"bounds": [(0, 1)], "x0": [2]}, "outside the bounds"),
        (jnp.sum, {"x0": [np.nan]}, "finite"),
        (jnp.sum, {"x0": [0], "max_time": 0}, "max_time must be positive"),
        (jnp.sum, {"x0": [0], "rng": "a"}, "rng must be"),
        (jnp.sum, {"x0": [0], "jac": "2-point"}, "jac must be"),
        (himmelblau, {"bounds": (0, 1)}, "reads index 1 of x"),
        (lambda x: x, {"x0": [0, 1]}, "one real number"),
    ],
)
def test_bad_input_is_named(fun, keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        aj.minimize(fun, **keywords)


def test_the_result_is_scipys_in_all_that_users_do_with_it():
    result = aj.minimize(aj.objectives.rastrigin, [(-5, 5)] * 2, rng=0, maxiter=2)
    result.note = "mine"
    theirs = scipy.optimize.OptimizeResult(result)
    assert isinstance(result, type(theirs)) and repr(result) == repr(theirs)
    assert dir(result) == dir(theirs) and not hasattr(result, "hess")
    for copied in pickle.loads(pickle.dumps(result)), copy.deepcopy(result):
        assert type(copied) is type(theirs) and (copied.fun, copied.note) == (result.fun, "mine")


def test_a_search_imports_nothing_slow():
    script = """import sys, annealjax as aj
aj.minimize(aj.objectives.rastrigin, [(-5, 5)] * 2, maxiter=2).x
print({"scipy.optimize", "scipy.linalg", "xarray", "matplotlib", "optax"} & sys.modules.keys())"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
