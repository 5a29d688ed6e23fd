"""Coordinates in which any step leaves the hyperparameters valid."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from annealjax.methods import Knots
from annealjax.methods.factories import KEYWORDS

# No coordinate strays further than this from its start, so that float32 holds every setting.
_REACH = 12.0


class _Map(NamedTuple):
    to_free: Callable[[Array], Array]
    to_natural: Callable[[Array], Array]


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


_MATRIX = _Map(_factored, _unfactored)
_POSITIVE = _Map(jnp.log, jnp.exp)
_FREE = _Map(jnp.asarray, jnp.asarray)


class Coordinates:
    """Logarithms of positive keywords, a factored matrix, and everything else as it is."""

    def __init__(self, parameters: dict[str, Any]) -> None:
        self._maps = {name: _map_for(name, value) for name, value in parameters.items()}
        self.start = {
            name: jax.tree.map(self._maps[name].to_free, value)
            for name, value in parameters.items()
        }
        for name, value in self.start.items():
            if not all(jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(value)):
                raise ValueError(f"{name} is tuned by its logarithm, so it must start above 0")

    def natural(self, point: dict[str, Any]) -> dict[str, Any]:
        """The hyperparameters at a point."""
        return {name: jax.tree.map(self._maps[name].to_natural, point[name]) for name in point}

    def limited(self, point: dict[str, Any]) -> dict[str, Any]:
        """The point, drawn back if an optimizer has thrown it far away."""

        def limit(name: str) -> Any:
            if self._maps[name] is _FREE:
                return point[name]
            reach = _REACH / 4 if self._maps[name] is _MATRIX else _REACH
            return jax.tree.map(
                lambda x, x0: jnp.clip(x, x0 - reach, x0 + reach), point[name], self.start[name]
            )

        return {name: limit(name) for name in point}


def _map_for(name: str, value: Any) -> _Map:
    if name == "matrix":
        return _MATRIX
    is_own_number = (
        name in KEYWORDS and name not in ("threshold", "coupling") and hasattr(value, "shape")
    )
    return _POSITIVE if is_own_number or isinstance(value, Knots) else _FREE
