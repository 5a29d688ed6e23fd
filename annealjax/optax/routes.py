"""Two ways to take a dynamics' step on a tree of parameters: leaf by leaf, or as one vector."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from annealjax.methods import Dynamics, Force, Generalized, Kinetic, Overdamped, memory
from annealjax.methods.optax_terms import InOptaxTerms
from annealjax.optax import draws

Variables = dict[str, Any]


class Step(NamedTuple):
    """What all parameters share in one update. The force's gradient is left to fill in."""

    dynamics: Dynamics
    coefficients: Any
    force: Force

    def take(self, variables: Variables, gradient: Array, noise: Array) -> tuple[Array, Variables]:
        """The dynamics' step in the precision of the noise. Results keep their inputs' types."""
        wide, slope = jax.tree.map(lambda x: x.astype(noise.dtype), (variables, gradient))
        force = self.force._replace(gradient=slope)
        moved = self.dynamics.step(self.coefficients, wide, force, noise)
        return jax.tree.map(lambda new, old: new.astype(old.dtype), moved, (gradient, variables))


def precision(tree: Any) -> np.dtype:
    """The widest type among the leaves, and at least float32."""
    return jnp.result_type(np.float32, *{jnp.result_type(leaf) for leaf in jax.tree.leaves(tree)})


def route_for(dynamics: Dynamics) -> "type[Leafwise | Flat]":
    """Leaf by leaf, unless the dynamics may mix coordinates."""
    dynamics = dynamics.usual if isinstance(dynamics, InOptaxTerms) else dynamics
    if type(dynamics) is Generalized:
        mixes = dynamics.is_dense or isinstance(dynamics.matrix, memory.IdentityPlusOnes)
        return Flat if mixes else Leafwise
    return Leafwise if type(dynamics) in (Overdamped, Kinetic) else Flat


class Leafwise:
    """Each variable is a tree like the parameters, or a tuple of them for the rows of a memory."""

    @staticmethod
    def init(dynamics: Dynamics, params: Any) -> Variables:
        """The variables at rest."""
        return jax.tree.map(lambda _: jax.tree.map(_zeros_like, params), _rows(dynamics))

    @staticmethod
    def step(step: Step, variables: Variables, gradients: Any, key: Array, count: Array) -> Any:
        """The displacements, and the new variables."""
        tree: Any
        leaves, tree = jax.tree.flatten(gradients)
        if not leaves:
            return gradients, variables
        rows: Any = jax.tree.structure(_rows(step.dynamics))
        stored = [tree.flatten_up_to(row) for row in rows.flatten_up_to(variables)]
        shapes = [leaf.shape for leaf in leaves] * int(np.prod(step.dynamics.noise_shape(())))
        # Only a lone velocity takes the noise in at one place, and passes it on from there.
        reused = len(stored) > 1 or "noise" in variables
        noise = draws.normals(key, count, shapes, precision(gradients), reused)
        moved = [
            _step_leaf(step, rows.unflatten(own), leaf, noise[i :: len(leaves)])
            for i, (leaf, *own) in enumerate(zip(leaves, *stored, strict=True))
        ]
        both = jax.tree.structure((0, _rows(step.dynamics)))
        return jax.tree.transpose(tree, both, tree.unflatten(moved))


def _zeros_like(leaf: Any) -> Array:
    # Naming the type makes it strong, as it will be after an update.
    return jnp.zeros_like(leaf, jnp.result_type(leaf))


def _rows(dynamics: Dynamics) -> Variables:
    """The shapes of one coordinate's variables, with each row of a memory as a leaf."""
    return jax.eval_shape(lambda: _unstacked(dynamics.init(jnp.zeros(())), 0))


def _unstacked(variables: Variables, axes: int) -> Variables:
    return {name: tuple(each) if each.ndim > axes else each for name, each in variables.items()}


@jax.jit
def _step_leaf(step: Step, variables: Variables, gradient: Array, noise: list[Array]) -> Any:
    """The step in the leaf's own shape, since flattening it would lose its sharding."""
    stacked = {name: jnp.asarray(rows) for name, rows in variables.items()}
    has_rows = step.dynamics.noise_shape(())
    displacement, after = step.take(stacked, gradient, jnp.stack(noise) if has_rows else noise[0])
    return displacement, _unstacked(after, gradient.ndim)


class Flat:
    """The variables are the engine's own, for all the parameters joined into one vector."""

    @staticmethod
    def init(dynamics: Dynamics, params: Any) -> Variables:
        """The variables at rest."""
        return dynamics.init(
            jnp.zeros(sum(map(np.size, jax.tree.leaves(params))), precision(params))
        )

    @staticmethod
    def step(step: Step, variables: Variables, gradients: Any, key: Array, count: Array) -> Any:
        """The displacements, and the new variables."""
        gradient, unravel = ravel_pytree(gradients)
        shape = step.dynamics.noise_shape(gradient.shape)
        [noise] = draws.normals(key, count, [shape], precision(gradients), reused=True)
        displacement, variables = step.take(variables, gradient, noise)
        return unravel(displacement), variables
