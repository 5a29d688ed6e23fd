"""Paired differences: slopes from runs on either side of a setting, on the same noise."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from annealjax import noise
from annealjax.loops.cells import PerCell
from annealjax.tuning.trials import Scores

# Takes parameters whose leaves are `PerCell`, the number of cells, and their noise streams.
Evaluate = Callable[[Any, int, Any], Scores]

# Sets the random directions apart from the keys that `init` receives.
_DIRECTION_STREAM = 2**32 - 1


class Differences(NamedTuple):
    """Independent samples of a gradient, and the runs that gave them."""

    samples: Any
    """A pytree like the parameters, with a leading axis of samples."""
    scores: Scores


@jax.custom_jvp
def first_order_only(centre: Any) -> Any:
    """The point at which differences are taken. JAX would differentiate those path by path."""
    return centre


@first_order_only.defjvp
def _refuse(_primals: tuple, _tangents: tuple) -> NoReturn:
    raise TypeError(
        "paired differences have no second derivatives; subtract the slopes at two settings"
    )


def paired(
    evaluate: Evaluate, centre: Any, widths: Any, directions: int | None, key: Any
) -> Differences:
    """Difference each entry of `centre` in turn, or all at once along random directions.

    Entry by entry, each replica is a sample. Otherwise each direction has noise of its own and is
    a sample, so that a standard error covers the choice of directions too.
    """
    flat, unravel = ravel_pytree(centre)
    half = ravel_pytree(widths)[0]
    signs = jnp.eye(flat.size) if directions is None else _random_signs(key, directions, flat.size)
    points = jnp.concatenate([flat + signs * half, flat - signs * half]).astype(flat.dtype)
    varied = jax.tree.map(PerCell, jax.vmap(unravel, out_axes=-1)(points))
    streams = 0 if directions is None else PerCell(np.tile(np.arange(directions), 2))
    scores = evaluate(varied, len(points), streams)
    above, below = jnp.split(scores.values, 2, axis=1)
    changes = above - below if directions is None else (above - below).mean(0)[:, None] * signs
    return Differences(jax.vmap(unravel)((changes / (2 * half)).astype(flat.dtype)), scores)


def _random_signs(key: Any, directions: int, size: int) -> Array:
    key = jax.random.fold_in(noise.jax_key(noise.key_words(key)), np.uint32(_DIRECTION_STREAM))
    return jax.random.rademacher(key, (directions, size))
