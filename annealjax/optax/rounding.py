"""Carrying what rounding drops from one update to the next, so that small steps add up."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


class Rounding(NamedTuple):
    """Each field is a tree like the one that it belongs to."""

    residual: Any
    """How far each parameter is from where its steps would have taken it."""
    landed: Any
    """Where parameters narrower than float32 now are, for an `update` that is not told."""
    variables: Any
    """The digits that variables narrower than float32 have no room for."""

    @classmethod
    def at_start(cls, params: Any, variables: Any) -> "Rounding":
        """Nothing has been dropped yet."""

        def own_copy(leaf: Any) -> Array:
            is_shape = isinstance(leaf, jax.ShapeDtypeStruct)
            return jnp.zeros_like(leaf) if is_shape else jnp.array(leaf)

        return cls(
            jax.tree.map(lambda leaf: jnp.zeros_like(leaf, _wide_type(leaf)), params),
            jax.tree.map(lambda leaf: own_copy(leaf) if _is_narrow(leaf) else None, params),
            jax.tree.map(lambda x: jnp.zeros_like(x) if _is_narrow(x) else None, variables),
        )

    def whole(self, variables: Any) -> Any:
        """The variables with all their digits."""
        return jax.tree.map(
            lambda high, low: high if low is None else widened(high) + widened(low),
            variables,
            self.variables,
        )

    def narrowed(self, variables: Any, like: Any) -> tuple[Any, "Rounding"]:
        """The reverse."""

        def low_digits(wide: Array, old: Array) -> Array | None:
            return (wide - _rounded(wide, old.dtype)).astype(old.dtype) if _is_narrow(old) else None

        high = jax.tree.map(lambda wide, old: wide.astype(old.dtype), variables, like)
        return high, self._replace(variables=jax.tree.map(low_digits, variables, like))

    def updates(self, steps: Any, gradients: Any, params: Any) -> tuple[Any, "Rounding"]:
        """The steps with the residual added, in the gradients' types."""
        tree: Any = jax.tree.structure(steps)
        trees = (
            steps,
            gradients,
            self.residual,
            self.landed,
            self.landed if params is None else params,
        )
        results = list(map(_add, *map(tree.flatten_up_to, trees)))
        updates, residual, landed = (tree.unflatten(x[i] for x in results) for i in range(3))
        return updates, self._replace(residual=residual, landed=landed)


def _add(
    step: Array, gradient: Array, residual: Array, landed: Array | None, param: Array | None
) -> tuple[Array, Array, Array | None]:
    """Foresees what `optax.apply_updates` will make of an update."""
    owed = step + residual
    moved = update = _rounded(owed, gradient.dtype)
    if param is not None:
        after = _rounded(widened(param) + update, jnp.result_type(param))
        moved, landed = after - param, None if landed is None else after.astype(landed.dtype)
    # An infinite parameter or step must not spoil the updates after it.
    rest = lax.stop_gradient(jnp.where(jnp.isfinite(moved), owed - moved, 0))
    return update.astype(gradient.dtype), rest.astype(residual.dtype), landed


def widened(leaf: Any) -> Array:
    """An array in float32, unless it is wider."""
    return jnp.asarray(leaf, _wide_type(leaf))


def _wide_type(leaf: Any) -> np.dtype:
    return np.dtype(np.float32) if _is_narrow(leaf) else jnp.result_type(leaf)


def _is_narrow(leaf: Any) -> bool:
    dtype = jnp.result_type(leaf)
    return jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4


def _rounded(wide: Array, dtype: np.dtype) -> Array:
    if dtype == wide.dtype:
        return wide
    # XLA may skip a conversion there and back, but never this.
    there_and_back = wide.astype(dtype).astype(wide.dtype)
    return lax.reduce_precision(there_and_back, jnp.finfo(wide.dtype).nexp, jnp.finfo(dtype).nmant)
