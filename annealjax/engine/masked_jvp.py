"""Derivatives that a diverged replica cannot spoil.

Selecting a replica's old state does not hide the NaN slopes of the step that was thrown away: in
reverse mode they meet a zero, and 0·NaN reaches every parameter that the replicas share.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from annealjax.engine.replica import Replica

Function = Callable[..., Replica]


def shielded(function: Function) -> Function:
    """A function that gives one replica, with no slope through it if that replica has diverged.

    If the function takes a replica too, the slopes of that one pass through in their place.
    """

    def rule(primals: tuple, tangents: tuple) -> tuple[Replica, Replica]:
        sound = function(*primals).diverged_step < 0
        masked = jax.tree.map(lambda tangent: jnp.where(sound, tangent, 0), tangents)
        replica, slopes = eqx.filter_jvp(function, primals, masked)
        none = jax.tree.map(lambda _: None, replica)
        earlier = next((each for each in tangents if isinstance(each, Replica)), none)

        def choose(new: Any, old: Any) -> Any:
            if new is None and old is None:
                return None
            return jnp.where(sound, 0 if new is None else new, 0 if old is None else old)

        return replica, jax.tree.map(choose, slopes, earlier, is_leaf=lambda leaf: leaf is None)

    return _with_rule(function, rule)


def differentiated_as(function: Function, twin: Function) -> Function:
    """`function`, with the derivatives of a twin that computes the same values."""
    return _with_rule(function, lambda primals, tangents: eqx.filter_jvp(twin, primals, tangents))


def _with_rule(function: Function, rule: Callable[[tuple, tuple], Any]) -> Function:
    custom = eqx.filter_custom_jvp(function)
    custom.def_jvp(rule)
    return custom
