import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import annealjax as aj
from annealjax.methods import METHODS
from annealjax.methods.factories import KEYWORDS

OTHER_VALUES = {
    **dict.fromkeys(["step_size", "energy", "friction", "speed", "strength", "lift"], 0.03),
    **{"start_temperature": 1, "temperature": 1, "threshold": 5, "damping": "constant"},
    **{"integrator": "euler", "matrix": [[3.0]], "coupling": [2.0], "modifier": jnp.tanh},
    **{"learning_rate": 0.03, "momentum": 0.2},
}


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("method", "keyword"),
    [
        (method, keyword)
        for method in ("isa", "iksa", "igle")
        for keyword in METHODS[method].keywords
    ],
)
def test_every_keyword_changes_the_result(method, keyword):
    pace = "learning_rate" if keyword in ("learning_rate", "momentum") else "step_size"
    base = METHODS[method](**{pace: 0.01}, energy=1, threshold=0)
    changed = base.replace(**{keyword: OTHER_VALUES[keyword]})
    first, second = (
        aj.anneal(aj.objectives.double_well, [1.5], each, steps=30).position
        for each in (base, changed)
    )
    assert abs(first - second).max() > 1e-5


@pytest.mark.parametrize(
    ("method", "keywords", "message"),
    [
        ("sa", {"step_size": 0}, "step_size must be positive"),
        ("sa", {"step_size": float("nan")}, "step_size must be finite"),
        ("sa", {"step_size": "0.1"}, "step_size must be made of real numbers"),
        ("sa", {"energy": [1, 2]}, "energy must be one number"),
        ("sa", {"energy": -1}, "energy must not be negative"),
        ("sa", {"energy": None}, "either energy"),
        ("sa", {"temperature": 1}, "not both"),
        ("sa", {"energy": None, "temperature": 1, "start_temperature": 1}, "no effect"),
        ("sa", {"friction": 1}, "sa has no 'friction'; it belongs to ksa"),
        ("ksa", {"fricton": 1}, "did you mean 'friction'"),
        ("ksa", {"integrator": "leapfrog"}, "unknown integrator"),
        ("ksa", {"integrator": "euler", "energy": 0}, "infinite friction"),
        ("isa", {}, "isa needs threshold"),
        ("iasa", {"threshold": 1}, "iasa has no 'threshold'"),
        ("iasa", {"modifier": jnp.exp}, "0 at 0"),
        ("iasa", {"modifier": jnp.negative}, "never decrease"),
        ("gle", {"matrix": "A5"}, "unknown matrix"),
        ("gle", {"matrix": [[1, 3], [0, 1]]}, "positive definite"),
        ("gle", {"matrix": [[1, 0]]}, "square"),
        ("gle", {"matrix": np.eye(24)}, "needs a coupling"),
        ("gle", {"matrix": np.eye(2), "coupling": np.ones((2, 2))}, "rank 2"),
        ("gle", {"coupling": [1, 2]}, "coupling has 2 rows"),
    ],
)
def test_bad_keywords_are_named(method, keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        METHODS[method](**{"step_size": 0.1, "energy": 1, **keywords})


def test_help_shows_keywords_and_defaults():
    assert inspect.signature(aj.gle).parameters["matrix"].default == "A1"
    assert "strength: How strongly the memory acts on the velocity: λ̄²/μ" in aj.gle.__doc__
    assert {name for method in METHODS.values() for name in method.keywords} == set(KEYWORDS)


def test_an_annealer_with_functions_is_an_argument_of_jit():
    annealer = aj.iaksa(step_size=0.1, temperature=lambda step: 1 / (1 + step))
    assert jax.jit(lambda each: each.temperature(3))(annealer) == 0.25


def test_replacing_switches_the_cooling():
    annealer = aj.sa(step_size=0.1, energy=1, start_temperature=2)
    assert annealer.replace(energy=3).temperature(0) == pytest.approx(2)
    assert annealer.replace(temperature=0.5).temperature(9) == 0.5
    assert annealer.replace(temperature=0.5).replace(energy=1).temperature(0) == pytest.approx(5)
