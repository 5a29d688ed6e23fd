"""Users' own dynamics, coolings and landscapes, traced as they are now.

Compiled code is keyed on a module's class, which says nothing of the data that its methods read.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from annealjax import tracing
from annealjax.loops import cells
from annealjax.methods import Annealer, Cooling, Dynamics, Force, Landscape
from annealjax.methods.dynamics import Reheating, Shape
from annealjax.methods.landscape import State

_STEP = ShapeDtypeStruct((), np.int32)


def is_users(part: eqx.Module | None) -> bool:
    """Whether a part of an annealer is of a class that is not ours."""
    return part is not None and not type(part).__module__.startswith("annealjax.")


def traced(annealer: Annealer, dimension: int, dtype: np.dtype, has_walls: bool) -> Annealer:
    """A prepared annealer with each part of a user's replaced by its programs."""
    number, vector = ShapeDtypeStruct((), dtype), ShapeDtypeStruct((dimension,), dtype)
    dynamics, cooling, landscape = annealer.dynamics, annealer.cooling, annealer.landscape
    parts, interacts = dict[str, eqx.Module](), annealer.interaction is not None
    # Building a module checks its numbers, so those that may vary over cells are put in after.
    if is_users(dynamics):
        parts["dynamics"] = TracedDynamics(dynamics, number, vector, has_walls, interacts)
        vars(parts["dynamics"])["step_size"] = dynamics.step_size
    if is_users(cooling):
        parts["cooling"] = TracedCooling(cooling, number)
    if landscape is not None and is_users(landscape):
        parts["landscape"] = TracedLandscape(landscape, number)
        vars(parts["landscape"])["lift"] = landscape.lift
    changed = annealer.with_leaves() if parts else annealer
    vars(changed).update(parts)
    return changed


class _Programs(eqx.Module):
    """Functions of a module, as programs that take its arrays."""

    arrays: list[Any]
    """Each may be `PerCell`."""
    by_name: dict[str, tracing.Traced]

    @classmethod
    def of(cls, part: eqx.Module) -> "_Programs":
        nodes = jax.tree.leaves(part, is_leaf=cells.is_per_cell)
        return cls([x if cells.is_per_cell(x) or eqx.is_array(x) else None for x in nodes], {})

    def add(
        self, part: eqx.Module, name: str, inputs: tuple, function: Callable | None = None
    ) -> Any:
        """Trace a method, or a function in its place, and give the shapes of its results."""
        nodes, structure = jax.tree.flatten(part, is_leaf=cells.is_per_cell)

        def called(arrays: list[Any], inputs: tuple) -> Any:
            pairs = zip(nodes, arrays, strict=True)
            own = jax.tree.unflatten(structure, [x if new is None else new for x, new in pairs])
            return function(own, *inputs) if function else getattr(own, name)(*inputs)

        examples = cells.at_cell(self.arrays, 0), inputs
        program = tracing.trace(f"{type(part).__name__}.{name}", called, *examples)
        self.by_name[name] = program
        return program.shapes

    def call(self, name: str, inputs: tuple = ()) -> Any:
        return self.by_name[name](self.arrays, inputs)


class TracedDynamics(Dynamics):
    """A user's dynamics, for positions of one size."""

    programs: _Programs = eqx.field(kw_only=True)
    normals: Shape = eqx.field(static=True, kw_only=True)
    works_at_zero: bool = eqx.field(static=True, kw_only=True)
    adjusts: bool = eqx.field(static=True, kw_only=True)
    own_title: str = eqx.field(static=True, kw_only=True)

    def __init__(
        self,
        own: Dynamics,
        number: ShapeDtypeStruct,
        vector: ShapeDtypeStruct,
        has_walls: bool,
        interacts: bool,
    ) -> None:
        self.step_size, self.programs = 1.0, _Programs.of(own)  # type: ignore[assignment]
        self.own_title = type(own).__name__
        self.normals = tuple(cells.at_cell(own, 0).noise_shape(vector.shape))
        self.works_at_zero, self.adjusts = own.allows_zero_temperature, own.is_adjusted
        add, noise = self.programs.add, ShapeDtypeStruct(self.normals, number.dtype)
        force = Force(vector, number, number, number)  # type: ignore[arg-type]
        state = add(own, "init", (vector,))
        coefficients = add(
            own, "coefficients", (number, _STEP), lambda x, t, n: x.coefficients(t, n, vector.size)
        )
        add(own, "step", (coefficients, state, force, noise))
        add(own, "kinetic_energy", (state,))
        add(own, "descent_time", (), lambda x: x.descent_time)
        add(own, "stiffness_ratio", (number,))
        if has_walls or self.adjusts:
            add(own, "reflect", (state, vector))
        if self.adjusts:
            add(own, "diffusion_time", (), lambda x: x.diffusion_time)
            add(own, "closed", (state, vector))
        if interacts:
            add(own, "reheated", (coefficients, state, Reheating(number, force, number, force)))  # type: ignore[arg-type]

    @property
    def title(self) -> str:
        return self.own_title

    def init(self, position: Array) -> State:
        return self.programs.call("init", (position,))

    def noise_shape(self, shape: Shape) -> Shape:
        return self.normals

    def coefficients(self, temperature: Array, step: Array, dimension: int) -> Any:
        return self.programs.call("coefficients", (temperature, step))

    def step(
        self, coefficients: Any, state: State, force: Force, noise: Array
    ) -> tuple[Array, State]:
        if force.value is None:
            if self.programs.by_name["step"].reads(-2):
                raise ValueError("this dynamics reads force.value: give update the loss as value=")
            force = force._replace(value=jnp.zeros(()))
        force = jax.tree.map(lambda each: jnp.asarray(each, noise.dtype), force)
        return self.programs.call("step", (coefficients, state, force, noise))

    def reflect(self, state: State, signs: Array) -> State:
        return self.programs.call("reflect", (state, signs))

    def reheated(self, coefficients: Any, state: State, change: Reheating) -> State:
        change = jax.tree.map(lambda each: jnp.asarray(each, change.temperature.dtype), change)
        return self.programs.call("reheated", (coefficients, state, change))

    @property
    def is_adjusted(self) -> bool:
        return self.adjusts

    @property
    def diffusion_time(self) -> Array:
        return self.programs.call("diffusion_time")

    def closed(self, state: State, gradient: Array) -> State:
        return self.programs.call("closed", (state, gradient))

    def kinetic_energy(self, state: State) -> Array:
        return self.programs.call("kinetic_energy", (state,))

    @property
    def descent_time(self) -> Array:
        return self.programs.call("descent_time")

    def stiffness_ratio(self, factor: Array) -> Array | None:
        return self.programs.call("stiffness_ratio", (factor,))

    @property
    def allows_zero_temperature(self) -> bool:
        return self.works_at_zero


class TracedCooling(Cooling):
    """A user's cooling."""

    programs: _Programs = eqx.field(kw_only=True)

    def __init__(self, own: Cooling, number: ShapeDtypeStruct) -> None:
        self.programs = _Programs.of(own)
        self.programs.add(own, "__call__", (_STEP, number))

    def __call__(self, step: Array, step_size: Array) -> Array:
        return self.programs.call("__call__", (step, step_size))


class TracedLandscape(Landscape):
    """A user's landscape."""

    programs: _Programs = eqx.field(kw_only=True)

    def __init__(self, own: Landscape, number: ShapeDtypeStruct) -> None:
        self.lift, self.modifier, self.programs = 1.0, jnp.arctan, _Programs.of(own)  # type: ignore[assignment]
        self.programs.add(own, "height", (self.programs.add(own, "init", (number,)), number))
        self.programs.add(own, "force", (number, None, number))

    def init(self, value: Array) -> State:
        return self.programs.call("init", (value,))

    def height(self, state: State, value: Array) -> tuple[Array, State]:
        return self.programs.call("height", (state, value))

    def force(self, height: Array, gradient: Array, temperature: Array) -> Force:
        return self.programs.call("force", (height, None, temperature))._replace(gradient=gradient)
