"""The three dynamics under optax's keywords.

One step is one unit of time, and the learning rate enters as the dynamics' speed. So friction
is -ln(momentum) whatever the rate, and nothing is divided by a rate that warm-up has made 0.
"""

import copy
import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from annealjax import checks
from annealjax.methods import fields, memory
from annealjax.methods.dynamics import Dynamics, Kinetic, Overdamped, Reheating, Shape
from annealjax.methods.generalized import Generalized
from annealjax.methods.landscape import Force, State


def translated(given: Mapping[str, Any]) -> dict[str, Any]:
    """The papers' keywords for optax's. At T = 0 they make `ksa` SGD with momentum."""
    rate = given["learning_rate"]
    if "momentum" not in given:
        return {"step_size": rate}
    momentum = kept = given["momentum"]
    if "strength" in given:
        # The coupling grows with the friction, so a schedule must not make that infinite.
        momentum, kept = jnp.maximum(momentum, 1e-6), jnp.exp(-given["strength"])
    return {"speed": jnp.sqrt(2 * rate / (1 + kept)), "friction": -jnp.log(momentum)}


@functools.cache
def _example(kind: type[Dynamics]) -> Any:
    options: dict[str, Any] = {} if kind is Overdamped else {"damping": "constant"}
    return kind(step_size=1.0, **options)  # type: ignore[arg-type]


class InOptaxTerms(Dynamics):
    """`sa`, and the base of the others. It hands each job to the dynamics that it stands for."""

    step_size: Array = fields.number("step_size", checks.positive, default=1.0, repr=False)
    """No keyword sets it."""
    learning_rate: Array = fields.number("learning_rate", checks.positive)

    kind: ClassVar[type[Dynamics]] = Overdamped

    @property
    def usual(self) -> Dynamics:
        """The same dynamics under the papers' keywords."""
        dynamics = copy.copy(_example(self.kind))
        own = vars(self) | translated(vars(self))
        vars(dynamics).update({name: own[name] for name in vars(dynamics).keys() & own})
        return dynamics

    def init(self, position: Array) -> State:
        return self.usual.init(position)

    def noise_shape(self, shape: Shape) -> Shape:
        return self.usual.noise_shape(shape)

    def coefficients(self, temperature: Array, step: Array, dimension: int) -> Any:
        # Step 0 would take half a kick, where optax's first update is a whole one.
        return self.usual.coefficients(temperature, jnp.maximum(step, 1), dimension)

    def step(
        self, coefficients: Any, state: State, force: Force, noise: Array
    ) -> tuple[Array, State]:
        return self.usual.step(coefficients, state, force, noise)

    def reflect(self, state: State, signs: Array) -> State:
        return self.usual.reflect(state, signs)

    def reheated(self, coefficients: Any, state: State, change: Reheating) -> State:
        return self.usual.reheated(coefficients, state, change)

    def kinetic_energy(self, state: State) -> Array | float:
        return self.usual.kinetic_energy(state)

    @property
    def descent_time(self) -> Array:
        return self.usual.descent_time

    def stiffness_ratio(self, factor: Array) -> Array | None:
        return self.usual.stiffness_ratio(factor)


class KineticInOptaxTerms(InOptaxTerms):
    """`ksa`."""

    momentum: Array = fields.number("momentum", checks.share, default=0.9)

    kind = Kinetic


class GeneralizedInOptaxTerms(InOptaxTerms):
    """`gle`."""

    momentum: Array = fields.number("momentum", checks.share, default=0.5)
    strength: Array = fields.number("strength", checks.non_negative, default=0.1)
    matrix: memory.Matrix = eqx.field(converter=memory.as_matrix, default="A1", kw_only=True)

    kind = Generalized


FOR = {each.kind: each for each in (InOptaxTerms, KineticInOptaxTerms, GeneralizedInOptaxTerms)}
