"""The generalized Langevin dynamics of Chak, Kantas and Pavliotis."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from annealjax import checks
from annealjax.methods import fields, linear, memory
from annealjax.methods.dynamics import Inertial, InertialCoefficients, Shape, thermalize
from annealjax.methods.landscape import State


class Generalized(Inertial):
    """Kinetic dynamics whose friction and noise reach Y only through a memory Z.

    dY = -γ∇U dt + λᵀZ dt and dZ = -λY dt - (A/T) Z dt + Σ dW, with ΣΣᵀ = A + Aᵀ,
    A = friction·matrix and λ = sqrt(strength·friction)·coupling.
    """

    strength: Array = fields.number("strength", checks.non_negative, default=1.0)
    matrix: memory.Matrix = eqx.field(converter=memory.as_matrix, default="A1")
    coupling: Array | None = eqx.field(converter=memory.as_coupling, default=None)
    integrator: str = fields.option("integrator", "splitting", "euler", "leapfrog")

    _mirrored = ("velocity", "memory")

    def __check_init__(self) -> None:
        memory.check_pair(self.matrix, self.coupling)

    @property
    def is_dense(self) -> bool:
        """Whether the matrices mix coordinates, rather than being a block for each."""
        return self.coupling is not None and self.coupling.ndim == 2

    def init(self, position: Array) -> State:
        memory_shape = self.noise_shape(position.shape)
        return {
            "velocity": jnp.zeros_like(position),
            "memory": jnp.zeros(memory_shape, position.dtype),
        }

    def noise_shape(self, shape: Shape) -> Shape:
        if self.coupling is None or not self.is_dense:
            return (memory.rows(self.matrix), *shape)
        if self.coupling.shape[1:] != shape:
            raise ValueError(
                f"coupling has {self.coupling.shape[1]} columns, "
                f"but the position has {shape[0]} coordinates"
            )
        return (len(self.coupling),)

    def scaled_coupling(self) -> Array:
        """λ as a matrix. The default, [I; 0], leaves out its zero rows."""
        scale = jnp.sqrt(self.strength * self.friction)
        if self.coupling is None:
            return scale.reshape(1, 1)
        return scale * self.coupling.reshape(len(self.coupling), -1)

    def coefficients(self, temperature: Array, step: Array, dimension: int) -> InertialCoefficients:
        matrix = memory.reduced(self.matrix, dimension, temperature.dtype)
        bath = self.bath(matrix, temperature)
        if self.integrator == "leapfrog":
            # T·A⁻¹(I - F): how much of the drive -λY the memory still holds after a step.
            relaxation = self.relaxation(temperature)
            retained = self.step_size / jnp.where(relaxation > 0, relaxation, 1)
            exchange = retained * linear.multiply(jnp.linalg.inv(matrix), bath.loss)
        else:
            exchange = self.rotation()
        return InertialCoefficients(self.kick_length(step), bath, exchange)

    def rotation(self) -> Array:
        """R - I, where R turns (Y, Z) for half a step, or Euler's estimate for a whole one."""
        coupling = self.scaled_coupling()
        rows, columns = coupling.shape
        lower = jnp.pad(-coupling, ((columns, 0), (0, rows)))
        generator = lower - lower.T
        if self.integrator == "euler":
            return self.step_size * generator
        return linear.expm1(generator, self.step_size / 2)

    def middle(self, coefficients: InertialCoefficients, state: State, noise: Array) -> State:
        # As rows that the matrices act on: a block sees Y as one row, a dense matrix as n.
        y = state["velocity"] if self.is_dense else state["velocity"][None]
        schemes = {"splitting": self.splitting, "euler": self.euler, "leapfrog": self.leapfrog}
        y, z = schemes[self.integrator](coefficients, y, state["memory"], noise)
        return {"velocity": y if self.is_dense else y[0], "memory": z}

    def splitting(
        self, coefficients: InertialCoefficients, y: Array, z: Array, noise: Array
    ) -> tuple[Array, Array]:
        """Half a rotation, the exact Ornstein-Uhlenbeck step of Z, and half a rotation."""
        y, z = _rotate(coefficients.exchange, y, z, onto=z)
        z = thermalize(self.matrix, coefficients.bath, z, noise)
        return _rotate(coefficients.exchange, y, z, onto=z)

    def euler(
        self, coefficients: InertialCoefficients, y: Array, z: Array, noise: Array
    ) -> tuple[Array, Array]:
        """Every term evaluated at the start of the step."""
        thermalized = thermalize(self.matrix, coefficients.bath, z, noise)
        return _rotate(coefficients.exchange, y, z, onto=thermalized)

    def leapfrog(
        self, coefficients: InertialCoefficients, y: Array, z: Array, noise: Array
    ) -> tuple[Array, Array]:
        """Z kicks Y, and then relaxes exactly under the drive of that Y."""
        coupling = self.scaled_coupling()
        y = y + coefficients.kick * linear.multiply(coupling.T, z[: len(coupling)])
        drive = _add_to_top(jnp.zeros_like(z), linear.multiply(coupling, y))
        z = thermalize(self.matrix, coefficients.bath, z, noise)
        return y, z - memory.apply(self.matrix, coefficients.exchange, drive)

    def reflect(self, state: State, signs: Array) -> State:
        # A coordinate's memory is mirrored with it; a dense memory belongs to no coordinate.
        kept = {"memory": state["memory"]} if self.is_dense else {}
        others = {name: value for name, value in state.items() if name not in kept}
        return super().reflect(others, signs) | kept


def _rotate(rotation: Array, y: Array, z: Array, onto: Array) -> tuple[Array, Array]:
    """Turn Y and the rows of Z that are coupled to it; Z's change is added to `onto`."""
    split = len(y)
    coupled = z[: len(rotation) - split]

    def change(part: Array) -> Array:
        return linear.multiply(part[:, :split], y) + linear.multiply(part[:, split:], coupled)

    return y + change(rotation[:split]), _add_to_top(onto, change(rotation[split:]))


def _add_to_top(rows: Array, top: Array) -> Array:
    if len(top) == len(rows):
        return rows + top
    return jnp.concatenate([rows[: len(top)] + top, rows[len(top) :]])
