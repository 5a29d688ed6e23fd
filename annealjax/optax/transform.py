"""An annealer's step as an optax transformation."""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from optax import GradientTransformationExtraArgs as Optimizer

from annealjax import noise
from annealjax.engine import user_parts
from annealjax.engine.problem import check_annealer
from annealjax.methods import Annealer
from annealjax.methods.annealer import Coefficients
from annealjax.optax import routes
from annealjax.optax.rounding import Rounding, widened


class AnnealingState(NamedTuple):
    """The state of an annealing optimizer.

    Attributes:
        count: The updates made so far.
        key: The two words of the noise's key, as plain integers that any serialiser can store.
        variables: The dynamics' "velocity", "memory" or "noise".
        landscape: The running minimum, as "threshold", for the methods that keep one.
        rounding: What rounding has dropped, and later updates make up. None means nothing.
    """

    count: Array  # type: ignore[assignment]
    key: Array
    variables: dict[str, Any]
    landscape: dict[str, Array]
    rounding: Rounding | None = None


class StepSettings(NamedTuple):
    """An annealer as it stands at one update."""

    annealer: Annealer
    coefficients: Coefficients


SettingsAt = Callable[[Array, int, np.dtype], StepSettings]


def from_annealer(annealer: Annealer, *, key: Any) -> Optimizer:
    """Any `Annealer`, tuned or of your own dynamics, as an optax optimizer.

    With the same key it takes the path of `anneal`'s first replica, to rounding.
    """
    check_annealer(annealer)
    if annealer.interaction or annealer.dynamics.is_adjusted:
        raise ValueError("an optimizer has no other replicas and cannot undo a step: use anneal")

    def settings_at(count: Array, dimension: int, dtype: np.dtype) -> StepSettings:
        prepared = user_parts.traced(annealer.prepared(dtype), dimension, dtype, has_walls=False)
        return StepSettings(prepared, prepared.coefficients(count, dimension))

    return optimizer(annealer, settings_at, key, _first_unless_a_part)


def _first_unless_a_part(params: Any) -> int:
    """`optax.partition` and `optax.masked` leave a mark in place of the other parts' leaves."""
    nodes = jax.tree.leaves(params, is_leaf=lambda node: isinstance(node, optax.MaskedNode))
    return checksum_of_paths(params) if len(nodes) > len(jax.tree.leaves(params)) else 0


def checksum_of_paths(params: Any) -> int:
    """A replica's number for a tree, so that the parts of a partition get different noise."""
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(params)]
    return zlib.crc32("".join(paths).encode())


def optimizer(
    kind: Annealer, settings_at: SettingsAt, key: Any, replica_of: Callable[[Any], int]
) -> Optimizer:
    """The transformation for annealers that differ from `kind` only in their numbers."""
    words, route = noise.key_words(key), routes.route_for(kind.dynamics)

    def init(params: Any) -> AnnealingState:
        own_key = noise.replica_key(jnp.asarray(words), np.uint32(replica_of(params)), np.uint32(0))
        dtype = routes.precision(params)
        highest = jnp.full((), jnp.finfo(dtype).max, dtype)
        variables = route.init(kind.dynamics, params)
        return AnnealingState(
            count=jnp.zeros((), np.int32),
            key=jnp.stack(own_key),
            variables=variables,
            landscape=kind.landscape.init(highest) if kind.landscape else {},
            rounding=Rounding.at_start(params, variables),
        )

    def update(
        updates: Any, state: AnnealingState, params: Any = None, *, value: Any = None, **_: Any
    ) -> tuple[Any, AnnealingState]:
        gradients = jax.tree.map(_as_gradient, updates)
        dimension = sum(leaf.size for leaf in jax.tree.leaves(gradients))
        dtype = routes.precision(gradients)
        may_read_it = user_parts.is_users(kind.dynamics) and value is not None
        loss = _as_loss(value, dtype) if kind.landscape or may_read_it else None
        settings = settings_at(state.count, dimension, dtype)
        return _advance(settings, state, gradients, _moving(params, gradients), loss)

    return Optimizer(init, update)


@jax.jit
def _advance(
    settings: StepSettings, state: AnnealingState, gradients: Any, params: Any, loss: Any
) -> tuple[Any, AnnealingState]:
    annealer, coefficients = settings
    force, landscape = annealer.force(coefficients.temperature, state.landscape, loss, None)  # type: ignore[arg-type]
    step = routes.Step(annealer.dynamics, coefficients.dynamics, force)
    route = routes.route_for(annealer.dynamics)
    rounding = state.rounding or Rounding.at_start(
        gradients if params is None else params, state.variables
    )
    wide = rounding.whole(state.variables), jax.tree.map(widened, gradients)
    steps, variables = route.step(step, *wide, state.key, state.count)
    updates, rounding = rounding.updates(steps, gradients, params)
    variables, rounding = rounding.narrowed(variables, state.variables)
    landscape = optax.tree.cast_like(landscape, state.landscape)
    count = optax.safe_increment(state.count)
    return updates, AnnealingState(count, state.key, variables, landscape, rounding)


def _moving(params: Any, gradients: Any) -> Any:
    """The parameters that have gradients. A whole equinox model has other leaves too."""
    if params is None:
        return None
    return jax.tree.map(
        lambda gradient, param: None if gradient is None else param,
        gradients,
        params,
        is_leaf=lambda node: node is None,
    )


def _as_gradient(leaf: Any) -> Array:
    dtype = jnp.result_type(leaf)
    if not jnp.issubdtype(dtype, jnp.floating):
        raise TypeError(f"annealing moves real floating-point parameters, but one is {dtype}")
    return jnp.asarray(leaf, dtype)


def _as_loss(value: Any, dtype: np.dtype) -> Array:
    """One number. An infinite one becomes NaN, which a landscape passes over."""
    if value is None:
        raise ValueError(
            "this method needs the loss: call tx.update(grads, state, params, value=loss), or "
            "optimizer.update(model, grads, value=loss) in flax NNX. TrainState.apply_gradients, "
            "optax.lookahead and a MultiSteps inside optax.chain do not pass it on"
        )
    if np.size(value) != 1:
        raise ValueError(f"value must be the loss as one number, got shape {np.shape(value)}")
    loss = jnp.asarray(value, dtype).reshape(())
    return jnp.where(jnp.isfinite(loss), loss, jnp.nan)
