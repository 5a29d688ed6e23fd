"""The nine methods as optimizers, each of whose numbers may be a schedule."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from annealjax import checks, methods
from annealjax.methods import Annealer, Logarithmic, Overdamped, optax_terms
from annealjax.methods.factories import Method, UnknownKeywordError
from annealjax.methods.landscape import USUAL_FORGETTING
from annealjax.optax import transform
from annealjax.optax.transform import Optimizer, StepSettings

_REQUIRED = inspect.Parameter.empty
_DESCRIPTIONS = {
    "learning_rate": "As in `optax.sgd`.",
    "temperature": "T, in units of the loss; parameters settle to the density exp(-loss/T).",
    "key": "An integer seed or a JAX key.",
    "momentum": "The share of the velocity, or of the memory if there is one, that a step keeps.",
    "strength": "The friction a step that the memory puts on slow motion.",
    "matrix": "'A1' to 'A4', or a k×k block A; a step multiplies the memory by momentum^A.",
    "threshold": "The loss above which the landscape is modified.",
    "forgetting": "The share of the way to each higher loss by which the running minimum rises.",
    "lift": "The scale of the modification f = lift·T·arctan.",
}
_DEFAULTS: dict[Any, dict[str, Any]] = {
    methods.Overdamped: {},
    methods.Kinetic: {"momentum": 0.9},
    methods.Generalized: {"momentum": 0.5, "strength": 0.1, "matrix": "A1"},
    None: {},
    methods.FixedThreshold: {"threshold": 0.0, "lift": 1.0},
    methods.RunningMinimum: {"forgetting": USUAL_FORGETTING, "lift": 1.0},
}
# The landscape's factor has a limit as T → 0, which it reaches long before this.
_COLDEST = 1e-30
_SHARES = ("momentum", "forgetting")


def _in_optax_terms(method: Method) -> Callable[..., Optimizer]:
    """A factory with a real signature, which `help` and `inject_hyperparams` read."""
    keywords = {"key": _REQUIRED} | _DEFAULTS[method.dynamics] | _DEFAULTS[method.landscape]
    parameter = inspect.Parameter
    signature = inspect.Signature(
        [parameter(name, parameter.POSITIONAL_OR_KEYWORD) for name in list(_DESCRIPTIONS)[:2]]
        + [parameter(name, parameter.KEYWORD_ONLY, default=keywords[name]) for name in keywords]
    )

    def factory(*positional: Any, **named: Any) -> Optimizer:
        for name in named.keys() - signature.parameters:
            hint = checks.suggestion(name, signature.parameters)
            raise UnknownKeywordError(f"optax.{method.__name__} has no {name!r}; {hint}")
        arguments = signature.bind(*positional, **named)
        arguments.apply_defaults()
        return _optimizer(method, **arguments.arguments)

    described = "".join(f"\n    {name}: {_DESCRIPTIONS[name]}" for name in signature.parameters)
    needs = " Its `update` needs the loss as `value=`." if method.landscape else ""
    factory.__name__ = factory.__qualname__ = method.__name__
    factory.__signature__ = signature  # type: ignore[attr-defined]
    factory.__doc__ = (
        f"{method.summary}\n\nAn optax optimizer, each of whose numbers may be a schedule.{needs}"
        f"\n\nArgs:{described}"
    )
    return factory


def _optimizer(method: Method, key: Any, matrix: Any = None, **numbers: Any) -> Optimizer:
    for name, number in numbers.items():
        if not callable(number):
            _check(method, name, number)
    structure = {"damping": "constant", "threshold": 0.0, "matrix": matrix}
    kind = method(
        step_size=1.0,
        temperature=1.0,
        **{name: value for name, value in structure.items() if name in method.keywords},
    )
    settings_at = functools.partial(_settings, kind, numbers)
    return transform.optimizer(kind, settings_at, key, transform.checksum_of_paths)


def _check(method: Method, name: str, number: Any) -> None:
    if name == "momentum" and method.dynamics is methods.Generalized:
        checks.positive(name, number)
    check = checks.share if name in _SHARES else checks.non_negative
    (checks.finite if name == "threshold" else check)(name, number)


def _settings(
    kind: Annealer, numbers: Any, count: Array, dimension: int, dtype: np.dtype
) -> StepSettings:
    now = {
        name: _in_range(name, jnp.asarray(number(count) if callable(number) else number, dtype))
        for name, number in numbers.items()
    }
    annealer = kind.prepared(dtype).with_leaves(**now | optax_terms.translated(now))
    # Step 0 would take half a kick, where optax's first update is a whole one.
    coefficients = annealer.coefficients(np.int32(1), dimension)
    if annealer.landscape is not None:
        is_overdamped = isinstance(kind.dynamics, Overdamped)
        felt = jnp.maximum(now["temperature"], 0 if is_overdamped else _COLDEST)
        annealer = annealer.with_leaves(lift=now["lift"] * felt)
        coefficients = coefficients._replace(temperature=felt)
    return StepSettings(annealer, coefficients)


def _in_range(name: str, value: Array) -> Array:
    """A schedule that ends at 0 or 1 can round to just past it, where a step has no meaning."""
    value = value if name == "threshold" else jnp.where(value < 0, 0, value)
    return jnp.where(value > 1, 1, value) if name in _SHARES else value


sa = _in_optax_terms(methods.sa)
isa = _in_optax_terms(methods.isa)
iasa = _in_optax_terms(methods.iasa)
ksa = _in_optax_terms(methods.ksa)
iksa = _in_optax_terms(methods.iksa)
iaksa = _in_optax_terms(methods.iaksa)
gle = _in_optax_terms(methods.gle)
igle = _in_optax_terms(methods.igle)
iagle = _in_optax_terms(methods.iagle)


def logarithmic_cooling(
    energy: Any, start_temperature: Any = None, step_size: Any = 1.0
) -> optax.Schedule:
    """The papers' T = 1 / (1/T₀ + ln(1 + t)/E) as a schedule, where t = count·step_size.

    T₀ is 5E unless given.
    """
    cooling = Logarithmic(energy=energy, start_temperature=start_temperature)
    step_size = checks.positive("step_size", step_size)
    return lambda count: cooling(count, jnp.asarray(step_size))
