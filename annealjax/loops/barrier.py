"""Stopping XLA from fusing a computation into each of its users."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

Result = TypeVar("Result")

OLD_XLA = jax.__version_info__ < (0, 12)


def once(compute: Callable[[], Result], step: Array, on_cpu: bool) -> Result:
    """A result that XLA stores and cannot see into. `step` is a count known only at run time."""
    if not (on_cpu and OLD_XLA):
        return lax.optimization_barrier(compute())
    # This XLA ignores barriers, but it cannot fuse across a branch that is always taken.
    return lax.cond(step >= 0, compute, lambda: jax.tree.map(jnp.zeros_like, compute()))
