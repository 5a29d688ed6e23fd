import heapq

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import bin_probabilities

import annealjax as aj
from annealjax import theory
from annealjax.objectives import choi, double_well, rastrigin

CIRCLE = (-np.pi, np.pi)


@pytest.mark.parametrize(
    ("fun", "bounds", "threshold", "expected"),
    [
        (choi, CIRCLE, None, 2.1573),
        (choi, CIRCLE, 0, 0.7945),
        (choi, CIRCLE, -1.5, 0),
        (rastrigin, (-5.12, 5.12), None, 19.2563),
        (lambda x: x @ x, aj.Bounds([-1, -1], 2), None, 0),
    ],
)
def test_known_critical_heights(fun, bounds, threshold, expected):
    assert theory.critical_height(fun, bounds, threshold) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_the_points_that_set_the_height(dimension):
    deep, top, shallow = np.sort(np.roots([4, 0, -4, 0.25]))
    barrier = theory.critical_height(double_well, [(-1.5, 1.5)] * dimension, details=True)
    assert barrier.height == pytest.approx(float(double_well(top) - double_well(shallow)), abs=2e-3)
    np.testing.assert_allclose(barrier.global_minimum, deep, atol=0.02)
    assert barrier.local_minimum.max() == pytest.approx(shallow, abs=0.02)
    assert abs(barrier.saddle - top).min() < 0.02
    climb = double_well(barrier.saddle) - double_well(barrier.local_minimum)
    assert climb == pytest.approx(barrier.height, abs=1e-5)


def flooded_height(values):
    """Let water rise from the lowest cell, and note how deep it stands over each one."""
    start = np.unravel_index(values.argmin(), values.shape)
    frontier, levels = [(values[start], start)], {}
    while frontier:
        level, (i, j) = heapq.heappop(frontier)
        if (i, j) not in levels:
            levels[i, j] = level
            for near in {(i + 1, j), (i - 1, j), (i, j + 1), (i, j - 1)} & set(np.ndindex(6, 7)):
                heapq.heappush(frontier, (max(level, values[near]), near))
    return max(level - values[cell] for cell, level in levels.items())


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.sampled_from([3, 9, 100]))
def test_heights_of_random_terrain_match_flooding(seed, threshold):
    terrain = np.random.default_rng(seed).integers(0, 12, (6, 7)).astype(float)

    def lookup(x, table):
        return jnp.asarray(table)[*jnp.round(x).astype(int)]

    height = theory.critical_height(
        lookup, [(0, 5), (0, 6)], threshold, points=(6, 7), args=terrain
    )
    assert height == flooded_height(np.minimum(terrain, threshold))


def test_the_rate_and_its_best_energy():
    assert theory.convergence_rate(3, 2, 1, 0.05) == pytest.approx((1 - 2 / 3 - 0.1) / 2)
    assert theory.convergence_rate([1, 10], 2, 1, 0.05) == pytest.approx([0, 0.095])
    energies = np.linspace(0.1, 20, 100_000)
    peak = energies[theory.convergence_rate(energies, 2, 1, 0.05).argmax()]
    assert theory.best_energy(2, 1, 0.05) == pytest.approx(peak, abs=1e-3)


@pytest.mark.exhaustive
@pytest.mark.parametrize("k", [0.04, 1, 30])
def test_known_best_gaps(k):
    gap, tuned = theory.best_spectral_gap(aj.ksa(step_size=0.1, temperature=1), k)
    assert (gap, tuned.settings["friction"]) == pytest.approx((k**0.5, 2 * k**0.5), rel=1e-3)
    gap, tuned = theory.best_spectral_gap(aj.gle(step_size=0.1, temperature=1), k)
    friction, strength = (float(tuned.settings[name]) for name in ("friction", "strength"))
    expected = (3 * k) ** 0.5, 3 * (3 * k) ** 0.5, 8 * k
    assert (gap, friction, friction * strength) == pytest.approx(expected, rel=5e-3)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("method", "keywords"),
    [
        (aj.sa, {}),
        (aj.ksa, {"friction": 3, "speed": 1.3}),
        (aj.ksa, {"friction": 6, "damping": "constant"}),
        (aj.gle, {"friction": 9, "strength": 12, "matrix": "A2", "coupling": [1, 0.3]}),
        (aj.gle, {"friction": 9, "strength": 12, "matrix": "A4"}),
        (
            aj.gle,
            {"friction": 9, "strength": 12, "matrix": np.eye(3), "coupling": np.eye(3, 2) + 1},
        ),
    ],
)
def test_the_mean_decays_at_the_gap(method, keywords, x64):
    """Two starts on the same noise differ by exactly the mean's motion."""
    stiffness = np.array([[2, 0.5], [0.5, 0.7]])
    annealer = method(step_size=0.002, temperature=0.5, **keywords)
    gap = theory.spectral_gap(annealer, stiffness)
    steps = [round(rounds / gap / 0.002) for rounds in (12, 18)]
    record = {"trace": "position", "at": steps}
    first, second = (
        aj.anneal(
            lambda x: x @ stiffness @ x / 2, x0, annealer, steps=steps[1], record=record
        ).trace[0]
        for x0 in ([1, 2], [0, 0])
    )
    early, late = np.linalg.norm(first - second, axis=1)
    assert np.log(early / late) / 6 == pytest.approx(1, abs=0.03)


def test_memory_kernels():
    times = np.linspace(0, 2, 5)
    annealer = aj.gle(step_size=0.1, temperature=0.5, friction=2, strength=3)
    np.testing.assert_allclose(theory.memory_kernel(annealer, times), 6 * np.exp(-4 * times))
    a3 = annealer.replace(matrix="A3", damping="constant", energy=1)
    np.testing.assert_allclose(
        theory.memory_kernel(a3, times), 3 * (np.exp(-times) + np.exp(-3 * times))
    )
    a4 = theory.memory_kernel(a3.replace(matrix="A4"), 1.0, dimension=5)
    expected = np.exp(-1.996) * np.eye(5) + (np.exp(-2.036) - np.exp(-1.996)) / 10
    np.testing.assert_allclose(a4, 6 * expected)


def test_the_memory_kernel_is_the_autocorrelation_of_the_random_force():
    """Too weak a coupling to feed back leaves λᵀZ with covariance T times the kernel."""
    annealer = aj.gle(step_size=0.05, temperature=0.5, matrix="A2", strength=1e-6)
    record = {"trace": "memory", "at": [1500, 1505, 1520]}
    run = aj.anneal(jnp.square, 0.0, annealer, steps=1520, replicas=50_000, record=record)
    force = run.trace[:, :, 0, 0]
    expected = 0.5 * theory.memory_kernel(annealer, [0, 0.25, 1]) / 1e-6
    np.testing.assert_allclose(
        (force * force[:, :1]).mean(0), expected, atol=4 * 0.5 * (2 / 5e4) ** 0.5
    )


def test_a_linear_modifier_has_a_closed_form_landscape():
    annealer = aj.iksa(step_size=0.1, temperature=1e-3, threshold=1, modifier=lambda w: w, lift=2)
    landscape = theory.modified_landscape(lambda x: x @ x, annealer, (-3, 3), points=61)
    u = landscape.x.values**2
    heat = 2 * np.maximum(u - 1, 0) + 1e-3
    expected = np.minimum(u, 1) / 1e-3 + np.log(heat / 1e-3) / 2 + np.log(heat)
    np.testing.assert_allclose(landscape, expected, atol=1e-6)


@pytest.mark.parametrize("threshold", [None, 0.1, -2.0])
def test_the_density_matches_quadrature(threshold):
    method = aj.sa if threshold is None else lambda **k: aj.isa(threshold=threshold, **k)
    density = theory.invariant_density(
        double_well, method(step_size=1, temperature=0.6), (-2, 2), points=8001
    )
    masses = np.diff(density.cumulative_integrate("x")[::1000])
    expected = bin_probabilities(
        lambda x: (x**2 - 1) ** 2 + x / 4, np.linspace(-2, 2, 9), 0.6, threshold
    )
    np.testing.assert_allclose(masses, expected, rtol=1e-4)


@pytest.mark.slow
def test_a_histogram_matches_the_density_in_two_dimensions():
    fun, box = aj.objectives.five_wells, [(-3, 3), (-3, 2)]
    annealer = aj.igle(step_size=0.03, temperature=1, threshold=-1.5, lift=0.5)
    run = aj.anneal(fun, [0, 0], annealer, steps=10_000, replicas=20_000, bounds=box)
    cumulative = theory.invariant_density(fun, annealer, box).cumulative_integrate(["x", "y"])[
        ::100, ::100
    ]
    expected = np.diff(np.diff(cumulative, axis=0), axis=1)
    observed = np.histogram2d(*np.array(run.position).T, [cumulative.x, cumulative.y])[0] / 20_000
    np.testing.assert_array_less(
        abs(observed - expected), 4 * np.sqrt(expected / 20_000) + 0.03 * expected
    )


COOLING, ADAPTIVE = aj.gle(step_size=1, energy=1), aj.iaksa(step_size=1, temperature=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.critical_height(choi, [CIRCLE] * 3, points=10**5), "does not fit"),
        (lambda: theory.critical_height(choi, [CIRCLE] * 4), "one to three"),
        (
            lambda: theory.on_grid(
                lambda x: jax.lax.fori_loop(0, 2, lambda i, a: a + x[i], 0.0), (0, 1)
            ),
            "more than one",
        ),
        (lambda: theory.critical_height(choi, (0, np.inf)), "finite bounds"),
        (lambda: theory.critical_height(jnp.log, (-1, 1)), "NaN or -inf at"),
        (lambda: theory.critical_height(lambda x: x[0] * x[1], (0, 1)), "more than one coordinate"),
        (lambda: theory.best_energy(1, 0.1, slack=0.2), "slack must be below"),
        (lambda: theory.spectral_gap(COOLING), "one positive temperature"),
        (lambda: theory.spectral_gap(ADAPTIVE), "only sa, ksa and gle"),
        (lambda: theory.spectral_gap(COOLING.replace(temperature=1), -1), "must be positive"),
        (lambda: theory.memory_kernel(ADAPTIVE, 1), "only generalized"),
        (lambda: theory.invariant_density(choi, ADAPTIVE, CIRCLE), "adaptive"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "fun",
    [
        lambda x: jax.lax.cond(x[0] > -1, lambda: x[1], lambda: x[0]),
        lambda x: jax.lax.while_loop(lambda y: y < 1, lambda y: y + 1 + x[1], x[0]),
    ],
)
def test_a_second_coordinate_is_noticed_in_branches_and_loops(fun):
    with pytest.raises(ValueError, match="more than one coordinate"):
        theory.on_grid(fun, (0, 1), points=3)
