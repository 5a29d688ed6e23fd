"""What a descent has learnt of the inverse Hessian, in JAX or NumPy."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from annealjax.optimize.scaled import dot

# Up to here a whole matrix takes about as much arithmetic as a few pairs, and far fewer steps.
_MOST_DENSE = 16
# Each active constraint adds a stiff direction, and a few pairs cannot remember them all.
_MOST_DENSE_IF_STIFF = 100
_PAIRS = 3


class Pair(NamedTuple):
    """What one step showed of the curvature."""

    move: Array
    change: Array
    """How the slope changed."""
    weight: Array
    """1 / (move·change), or 0 if that showed no upward curve."""


class Bfgs(NamedTuple):
    """The whole matrix."""

    matrix: Array

    def learnt(self, first: Array, pair: Pair, before: Array, typical: Array) -> "Bfgs":
        """After a step that took the typical inverse curvature from `before` to `typical`."""
        (move, change, weight), xp = pair, _namespace(pair.move)
        bent = self.times(change, typical)
        expected = weight * dot(change, bent)
        # The update soon shrinks a matrix that is too large, but is slow to grow a small one.
        growth = xp.where(weight > 0, xp.maximum(1, 1 / expected), typical / before)
        half = weight * ((1 + growth * expected) / 2 * move - growth * bent)
        half = xp.where(weight > 0, half, 0)
        matrix = growth * self.matrix + half[:, None] * move + move[:, None] * half
        is_lost = first | ~(growth < xp.inf) | ((weight > 0) & ~(expected > 0))
        return Bfgs(xp.where(is_lost, xp.where(np.eye(len(move), dtype=bool), typical, 0), matrix))

    def times(self, vector: Array, _typical: Array) -> Array:
        """Its product with a vector."""
        return (self.matrix * vector).sum(axis=1)

    def kept(self) -> "Bfgs":
        """What the next step needs."""
        return self


class LimitedBfgs(NamedTuple):
    """The last few pairs, newest first. Other directions have the typical curvature."""

    pairs: list[Pair]

    def learnt(self, first: Array, pair: Pair, _before: Array, _typical: Array) -> "LimitedBfgs":
        """After a step."""
        xp, pairs = _namespace(pair.move), [pair, *self.pairs]
        return LimitedBfgs([x._replace(weight=xp.where(first, 0, x.weight)) for x in pairs])

    def times(self, vector: Array, typical: Array) -> Array:
        """The two-loop recursion, from the newest pair to the oldest and back."""
        shares = []
        for move, change, weight in self.pairs:
            shares.append(weight * dot(move, vector))
            vector = vector - shares[-1] * change
        vector = typical * vector
        for (move, change, weight), share in zip(self.pairs[::-1], shares[::-1], strict=True):
            vector = vector + (share - weight * dot(change, vector)) * move
        return vector

    def kept(self) -> "LimitedBfgs":
        """What the next step needs."""
        return LimitedBfgs(self.pairs[:-1])


def unknown(zeros: Any, is_stiff: bool) -> Bfgs | LimitedBfgs:
    """Before the first step, for positions shaped like these zeros."""
    if len(zeros) <= (_MOST_DENSE_IF_STIFF if is_stiff else _MOST_DENSE):
        return Bfgs(np.stack([zeros] * len(zeros)))  # type: ignore[arg-type]
    return LimitedBfgs([Pair(zeros, zeros, zeros[0])] * _PAIRS)


def _namespace(array: Array) -> Any:
    return array.__array_namespace__()
