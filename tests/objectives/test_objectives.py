import itertools

import jax
import numpy as np
import pytest
from scipy import optimize

import annealjax as aj
from annealjax.objectives import OBJECTIVES, shift_and_rotate

WITH_POSITIONS = [each for each in OBJECTIVES.values() if each.minimum(2).position is not None]
GOLDEN = (1 + 5**0.5) / 2
ICOSAHEDRON = np.array(
    [np.roll([0, a, b * GOLDEN], i) for a, b, i in itertools.product((1, -1), (1, -1), range(3))]
)


@pytest.mark.exhaustive
@pytest.mark.parametrize("objective", WITH_POSITIONS, ids=lambda each: each.name)
@pytest.mark.parametrize("rotated", [False, True])
def test_the_stated_minimum_is_the_lowest_point(objective, rotated, x64):
    objective = shift_and_rotate(objective, 2, seed=1) if rotated else objective
    value, position = objective.minimum(2)
    reached, gradient = jax.value_and_grad(objective)(position)
    assert reached == pytest.approx(value, abs=1e-9)
    assert abs(gradient).max() < 1e-5 or "alpine" in objective.name
    assert np.isfinite(gradient).all()
    line = np.linspace(*objective.domain, 500)
    grid = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)
    assert jax.jit(jax.vmap(objective))(grid).min() >= value - 1e-9


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("alpine", [np.pi / 2, -np.pi / 2], np.pi / 2),
        ("rastrigin", [0.5, 1], 21.25),
        ("ackley", [1, 1], 20 - 20 * np.exp(-0.2)),
        ("choi", [-1.4323], -1.784689),
        ("rosenbrock", [0.3, -1, 2], optimize.rosen([0.3, -1, 2])),
        ("griewank", [np.pi, 0], 2 + np.pi**2 / 4000),
        ("schwefel", [0], 418.982887),
        ("styblinski_tang", [1, 2], -24),
        ("levy", [5, 3], 1 + 10 * np.sin(1) ** 2 + 0.25),
        ("double_well", [2], 9.5),
        ("lennard_jones", [0, 0, 0, 2 ** (1 / 6), 0, 0], -1),
        ("thomson", 3 * ICOSAHEDRON, 49.165253),
    ],
)
def test_known_values(name, x, expected):
    assert OBJECTIVES[name](np.array(x)) == pytest.approx(expected, rel=1e-5)


def test_the_lennard_jones_icosahedron(x64):
    cluster = np.vstack([np.zeros(3), ICOSAHEDRON])
    best = optimize.minimize_scalar(lambda s: aj.objectives.lennard_jones(s * cluster), (0.5, 0.6))
    assert best.fun == pytest.approx(aj.objectives.lennard_jones.minimum(39).value, abs=1e-6)


def test_rotation_couples_the_coordinates():
    rotated = shift_and_rotate(aj.objectives.double_well, 3)
    hessian = jax.hessian(rotated)(rotated.minimum(3).position + 0.3)
    assert abs(hessian[0, 1]) > 0.1
    with pytest.raises(ValueError, match="rotated in 3 dimensions"):
        rotated(np.zeros(2))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", OBJECTIVES)
def test_every_objective_fuses(name):
    start = np.random.default_rng(0).normal(size={"five_wells": 2, "network": 8}.get(name, 6))
    annealer = aj.sa(step_size=1e-4, energy=0.1)
    run = aj.anneal(OBJECTIVES[name], start, annealer, steps=5, backend="fused")
    np.testing.assert_allclose(run.value[0], OBJECTIVES[name](run.position[0]), rtol=1e-4)
