"""Derivatives that a failed lane cannot spoil.

Selecting a lane's old state does not hide the NaN slopes of the step that was thrown away: in
reverse mode they meet a zero, and 0·NaN reaches every parameter that the lanes share.
"""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array


def masked[Inputs, State](
    function: Callable[[Inputs], State],
    is_sound: Callable[[State], Array],
    old_state: Callable[[Inputs], State] | None = None,
) -> Callable[[Inputs], State]:
    """A function that gives one lane's state, with no slope through it unless that is sound.

    The slopes of the `old_state` among its inputs, if it has one, pass through in their place.
    """

    def rule(primals: tuple[Inputs], tangents: tuple[Inputs]) -> tuple[State, State]:
        sound = is_sound(function(*primals))
        kept = jax.tree.map(lambda tangent: jnp.where(sound, tangent, 0), tangents)
        state, slopes = eqx.filter_jvp(function, primals, kept)
        earlier = old_state(*tangents) if old_state else jax.tree.map(lambda _: None, state)

        def choose(new: Array | None, old: Array | None) -> Array | None:
            if new is None and old is None:
                return None
            return jnp.where(sound, 0 if new is None else new, 0 if old is None else old)

        return state, jax.tree.map(choose, slopes, earlier, is_leaf=lambda leaf: leaf is None)

    return _with_rule(function, rule)


def differentiated_as[Inputs, State](
    function: Callable[[Inputs], State], twin: Callable[[Inputs], State]
) -> Callable[[Inputs], State]:
    """`function`, with the derivatives of a twin that computes the same values."""
    return _with_rule(function, lambda primals, tangents: eqx.filter_jvp(twin, primals, tangents))


def _with_rule[Inputs, State](
    function: Callable[[Inputs], State],
    rule: Callable[[tuple[Inputs], tuple[Inputs]], tuple[State, State]],
) -> Callable[[Inputs], State]:
    custom = eqx.filter_custom_jvp(function)
    custom.def_jvp(rule)
    return custom
