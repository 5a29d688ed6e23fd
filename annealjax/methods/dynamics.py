"""Overdamped and kinetic Langevin dynamics, as one step of one replica.

A step starts at the gradient, so a splitting's closing half kick is merged into the next step's
opening one. Decays are applied as increments, v - loss·v, because 1 - loss rounds to 1 in float32.
"""

import abc
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from annealjax import checks
from annealjax.methods import fields, linear, memory
from annealjax.methods.landscape import Force, State

Shape = tuple[int, ...]


class Reheating(NamedTuple):
    """A replica's point has gone from one temperature to another between two steps."""

    old_temperature: Array
    old_force: Force
    temperature: Array
    force: Force

    def scale(self, old_heat: Array | float = 0.0, heat: Array | float = 0.0) -> Array:
        """The factor on thermal motion. From zero there is none to scale."""
        old, new = self.old_temperature + old_heat, self.temperature + heat
        return jnp.sqrt(jnp.where(old > 0, new, 1) / jnp.where(old > 0, old, 1))


class Dynamics(eqx.Module):
    """One step of one replica. It never sees the objective, a key or the other replicas."""

    step_size: Array = fields.number("step_size", checks.positive)

    _mirrored: ClassVar[tuple[str, ...]] = ("velocity", "momentum")
    """The variables that plainly turn round at a wall."""

    @property
    def title(self) -> str:
        """What results call a dynamics that no factory builds."""
        return type(self).__name__

    def init(self, position: Array) -> State:
        """The variables carried beside the position, at rest."""
        return {}

    def noise_shape(self, shape: Shape) -> Shape:
        """The shape of the standard normal noise that a step takes."""
        return shape

    def coefficients(self, temperature: Array, step: Array, dimension: int) -> Any:
        """Whatever a step needs that is the same for all replicas; computed once a step."""
        return temperature

    @abc.abstractmethod
    def step(
        self, coefficients: Any, state: State, force: Force, noise: Array
    ) -> tuple[Array, State]:
        """The displacement, and the new state."""

    def reflect(self, state: State, signs: Array) -> State:
        """The state after the coordinates whose sign is -1 have bounced off a wall."""
        for name, value in state.items():
            if name not in self._mirrored or value.shape[-1:] != signs.shape:
                raise ValueError(
                    f"with bounds, {type(self).__name__} must say what a bounce does to {name!r}: "
                    "define reflect(self, state, signs), and multiply by signs whatever turns round"
                )
        return {name: value * jnp.broadcast_to(signs, value.shape) for name, value in state.items()}

    def rescale(self, state: State, scale: Array) -> State:
        """The state after an interaction has changed the temperature by `scale` squared."""
        for name in state.keys() - self._mirrored:
            raise ValueError(
                f"with an interaction, {type(self).__name__} must say how {name!r} changes with T: "
                "define rescale(self, state, scale), and multiply by scale whatever has variance T"
            )
        return {name: value * scale for name, value in state.items()}

    def reheated(self, coefficients: Any, state: State, change: Reheating) -> State:
        """The same for a state that may hold some of the force, which is not thermal."""
        return self.rescale(state, change.scale())

    @property
    def is_adjusted(self) -> bool:
        """Whether each step is a proposal, for Metropolis's rule to accept or reject."""
        return False

    @property
    def diffusion_time(self) -> Array:
        """For an adjusted step: the Δt at which MALA would move as far for a unit of gradient."""
        return self.step_size

    def closed(self, state: State, gradient: Array) -> State:
        """The state at the end of an adjusted step, where the gradient is this."""
        return state

    def kinetic_energy(self, state: State) -> Array | float:
        """The energy held in the state, which counts towards divergence."""
        return 0.0

    @property
    def descent_time(self) -> Array:
        """About how far one step from rest moves for each unit of gradient."""
        return self.step_size

    def stiffness_ratio(self, factor: Array) -> Array | None:
        """1 over the highest curvature at which steps are stable, given the landscape's factor."""
        return None

    @property
    def allows_zero_temperature(self) -> bool:
        """Whether a step has a limit as T → 0."""
        return True


class Overdamped(Dynamics):
    """dX = -∇U dt + sqrt(2(T + f)) dW, by the Leimkuhler-Matthews or Euler scheme."""

    integrator: str = fields.option("integrator", "splitting", "euler")
    metropolis: bool = fields.flag("metropolis")

    _mirrored = ("noise",)

    @property
    def is_adjusted(self) -> bool:
        return self.metropolis

    @property
    def is_euler(self) -> bool:
        """MALA proposes Euler's step."""
        return self.integrator == "euler" or self.metropolis

    def init(self, position: Array) -> State:
        return {} if self.is_euler else {"noise": jnp.zeros_like(position)}

    def reheated(self, coefficients: Any, state: State, change: Reheating) -> State:
        """Half of the last noise has already moved the point, and so leans along its gradient."""
        scale = change.scale(change.old_force.heat, change.force.heat)
        lean = (1 - scale) * self.step_size / 2 * change.force.gradient
        return {name: value * scale + lean for name, value in state.items()}

    def step(
        self, temperature: Array, state: State, force: Force, noise: Array
    ) -> tuple[Array, State]:
        descent = self.step_size * force.gradient
        spread = jnp.sqrt(2 * self.step_size) * jnp.sqrt(force.heat + temperature)
        if self.is_euler:
            return spread * noise - descent, {}
        # The noise is stored scaled: averaging raw draws gives the wrong law where f varies.
        half = spread / 2 * noise
        return half + state["noise"] - descent, {"noise": half}

    def stiffness_ratio(self, factor: Array) -> Array:
        return self.descent_time / 2


class Bath(NamedTuple):
    """One Ornstein-Uhlenbeck step: v ← v - loss·v + spread·ξ."""

    loss: Array
    spread: Array


class InertialCoefficients(NamedTuple):
    """The length of this step's kick, and the pieces between its two half drifts."""

    kick: Array
    bath: Bath
    exchange: Any = None


class Inertial(Dynamics):
    """Dynamics with a velocity: kick, half drift, a middle piece, half drift."""

    friction: Array = fields.number("friction", checks.non_negative, default=1.0)
    speed: Array = fields.number("speed", checks.positive, default=1.0)
    damping: str = fields.option("damping", "inverse", "constant")
    integrator: str = fields.option("integrator", "splitting", "euler")

    def step(
        self, coefficients: InertialCoefficients, state: State, force: Force, noise: Array
    ) -> tuple[Array, State]:
        impulse = coefficients.kick * self.speed * force.factor * force.gradient
        if self.is_adjusted:
            # Generalized HMC: the bath comes first, and the rest is one step of Verlet's.
            after = self.kick(self.middle(coefficients, state, noise), impulse)
            return self.drift(after["velocity"]), after
        if self.integrator == "euler":
            after = self.middle(coefficients, state, noise)
            return self.drift(state["velocity"]), self.kick(after, impulse)
        before = self.kick(state, impulse)
        after = self.middle(coefficients, before, noise)
        if self.integrator == "leapfrog":
            return self.drift(after["velocity"]), after
        return self.drift(before["velocity"] + after["velocity"], share=0.5), after

    def closed(self, state: State, gradient: Array) -> State:
        return self.kick(state, self.step_size / 2 * self.speed * gradient)

    def reheated(
        self, coefficients: InertialCoefficients, state: State, change: Reheating
    ) -> State:
        """The last step's closing half kick is still owed, and is scaled with the velocity."""
        scale, force = change.scale(), change.force
        owed = 0 if self.integrator == "euler" else coefficients.kick - self.step_size / 2
        impulse = owed * self.speed * (scale * change.old_force.factor - force.factor)
        return self.kick(self.rescale(state, scale), impulse * force.gradient)

    def kick(self, state: State, impulse: Array) -> State:
        """Change the velocity against the gradient."""
        return {**state, "velocity": state["velocity"] - impulse}

    def drift(self, velocity: Array, share: float = 1.0) -> Array:
        """The displacement in a share of one step."""
        return share * self.step_size * self.speed * velocity

    @abc.abstractmethod
    def middle(self, coefficients: InertialCoefficients, state: State, noise: Array) -> State:
        """Everything that acts on the velocity besides the objective."""

    def kick_length(self, step: Array) -> Array:
        """Δt, but half of it on the first step, which has no closing kick to merge with."""
        if self.integrator == "euler":
            return self.step_size
        return jnp.where((step == 0) | self.is_adjusted, self.step_size / 2, self.step_size)

    def relaxation(self, temperature: Array) -> Array:
        """Friction times the step size, which under inverse damping is ∞ at T = 0 if not 0."""
        relaxation = self.step_size * self.friction
        if self.damping == "constant":
            return relaxation
        return relaxation / jnp.where((relaxation > 0) | (temperature > 0), temperature, 1)

    def bath(self, matrix: Array, temperature: Array) -> Bath:
        """One step of dv = -friction·matrix·v dt + noise, which keeps v at variance T."""
        relaxation = self.relaxation(temperature)
        if self.integrator == "euler":
            loss = relaxation * matrix
            covariance = loss + loss.T
        else:
            loss = -linear.expm1(-matrix, relaxation)
            covariance = loss + loss.T - linear.multiply(loss, loss.T)
        return Bath(loss, jnp.sqrt(temperature) * linear.cholesky(covariance))

    def kinetic_energy(self, state: State) -> Array:
        moving = [value for name, value in state.items() if name in self._mirrored]
        return jnp.asarray(sum(jnp.sum(value * value) for value in moving)) / 2

    @property
    def descent_time(self) -> Array:
        return (self.step_size * self.speed) ** 2

    @property
    def diffusion_time(self) -> Array:
        return self.descent_time / 2

    def stiffness_ratio(self, factor: Array) -> Array:
        return factor * self.descent_time / 4

    @property
    def allows_zero_temperature(self) -> bool:
        return self.integrator != "euler" or self.damping != "inverse"


def thermalize(matrix: memory.Matrix, bath: Bath, rows: Array, noise: Array) -> Array:
    """Damp the rows and add noise."""
    return rows + (memory.apply(matrix, bath.spread, noise) - memory.apply(matrix, bath.loss, rows))


class Kinetic(Inertial):
    """dX = γY dt, dY = -γ∇U dt - (μ/T) Y dt + sqrt(2μ) dW, by BAOAB or Euler."""

    metropolis: bool = fields.flag("metropolis")

    def __check_init__(self) -> None:
        if self.metropolis and self.integrator == "euler":
            raise ValueError("metropolis needs a reversible step: use integrator='splitting'")

    @property
    def is_adjusted(self) -> bool:
        return self.metropolis

    def init(self, position: Array) -> State:
        return {"velocity": jnp.zeros_like(position)}

    def coefficients(self, temperature: Array, step: Array, dimension: int) -> InertialCoefficients:
        identity = jnp.ones((1, 1), temperature.dtype)
        return InertialCoefficients(self.kick_length(step), self.bath(identity, temperature))

    def middle(self, coefficients: InertialCoefficients, state: State, noise: Array) -> State:
        velocity = thermalize(memory.NAMED["A1"], coefficients.bath, state["velocity"], noise)
        return {"velocity": velocity}
