"""Coordinates in which any step leaves the hyperparameters valid."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from annealjax.engine import user_parts
from annealjax.methods import Annealer, Knots
from annealjax.methods.factories import KEYWORDS
from annealjax.tuning import hyperparameters

# No coordinate strays further than this from its start, so that float32 holds every setting.
_REACH = 12.0


class _Map(NamedTuple):
    to_free: Callable[[Any], Any]
    to_natural: Callable[[Any], Any]
    reach: float = _REACH


def _factored(matrix: Array) -> Array:
    """A = D(LLᵀ + S - Sᵀ)D, for unit triangular L: log D on the diagonal, L below and S above."""
    factor = jnp.linalg.cholesky((matrix + matrix.T) / 2)
    scales = jnp.diag(factor)
    skew = (matrix - matrix.T) / 2 / jnp.outer(scales, scales)
    return (
        jnp.tril(factor / scales[:, None], -1) + jnp.diag(2 * jnp.log(scales)) + jnp.triu(skew, 1)
    )


def _unfactored(free: Array) -> Array:
    scales, skew = jnp.exp(jnp.diag(free) / 2), jnp.triu(free, 1)
    factor = jnp.tril(free, -1) + jnp.eye(len(free), dtype=free.dtype)
    return jnp.outer(scales, scales) * (
        jnp.matmul(factor, factor.T, precision="highest") + skew - skew.T
    )


_MATRIX = _Map(_factored, _unfactored, _REACH / 4)
_POSITIVE = _Map(partial(jax.tree.map, jnp.log), partial(jax.tree.map, jnp.exp))
_ABOVE_ONE = _Map(lambda x: jnp.log(jnp.log(x)), lambda x: jnp.exp(jnp.exp(x)), 2.0)
_SHARE = _Map(jax.scipy.special.logit, jax.nn.sigmoid)
_FREE = _Map(jnp.asarray, jnp.asarray, math.inf)


class Coordinates:
    """Logarithms of positive keywords, a factored matrix, and a schedule's arrays rescaled."""

    def __init__(self, annealer: Annealer, names: str | Iterable[str], steps: int) -> None:
        """The named keywords of a prepared annealer, for runs of this many steps."""
        parameters = hyperparameters.chosen(annealer, names)
        self._maps = {
            name: _map_for(annealer, steps, name, parameters[name]) for name in parameters
        }
        self.start = {name: self._maps[name].to_free(parameters[name]) for name in parameters}
        for name, value in self.start.items():
            if not all(jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(value)):
                least = int(self._maps[name] is _ABOVE_ONE)
                raise ValueError(
                    f"{name} is tuned by its logarithm, so it must start above {least}"
                )

    def natural(self, point: dict[str, Any]) -> dict[str, Any]:
        """The hyperparameters at a point."""
        return {name: self._maps[name].to_natural(point[name]) for name in point}

    def limited(self, point: dict[str, Any]) -> dict[str, Any]:
        """The point, drawn back if an optimizer has thrown it far away."""

        def limit(name: str) -> Any:
            reach = self._maps[name].reach
            return jax.tree.map(
                lambda x, x0: jnp.clip(x, x0 - reach, x0 + reach), point[name], self.start[name]
            )

        return {name: limit(name) for name in point}


def _map_for(annealer: Annealer, steps: int, name: str, value: Any) -> _Map:
    if name == "matrix":
        return _MATRIX
    if name in ("momentum", "forgetting") and not user_parts.is_users(annealer.dynamics):
        return _SHARE
    if name == "hottest" and annealer.interaction:
        return _ABOVE_ONE
    if isinstance(value, eqx.Module) and not isinstance(value, Knots):
        return _rescaled(value, hyperparameters.scales(annealer, steps, {name: value})[name])
    if name == "threshold":
        unit = hyperparameters.energy_unit(annealer, steps)
        return _Map(jnp.zeros_like, lambda move: value + unit * move, math.inf)
    return _POSITIVE if name in KEYWORDS and name != "coupling" else _FREE


def _rescaled(start: Any, scales: Any) -> _Map:
    """For a user's schedule: a unit step in any entry changes the temperature about e-fold."""

    def to_natural(move: Array, first: Array, scale: Array) -> Array:
        # An entry that multiplies the temperature must keep its sign.
        is_factor = jnp.abs(scale - first) < first / 2
        return jnp.where(is_factor, first * jnp.exp(move), first + scale * move)

    return _Map(
        partial(jax.tree.map, jnp.zeros_like),
        lambda moves: jax.tree.map(to_natural, moves, start, scales),
    )
