"""The compiler's own two primitives, to which all indexing at run time comes down."""

from functools import reduce

import jax
import numpy as np
from jax import Array
from jax.extend import core

from annealjax.compiler.ir.scalar import Op, Scalar, apply, select
from annealjax.compiler.lower.primitives.reductions import COMBINE

_look_up, _combine_at = core.Primitive("look_up"), core.Primitive("combine_at")
_look_up.def_abstract_eval(lambda source, places: jax.core.ShapedArray(places.shape, source.dtype))
_combine_at.def_abstract_eval(lambda target, places, new, operation: target)

NAMES = _look_up.name, _combine_at.name


def look_up(source: Array, places: Array) -> Array:
    """A vector's elements at some places, which must lie within it."""
    return (
        _look_up.bind(source, places) if source.size else jax.numpy.zeros_like(places, source.dtype)
    )


def combine_at(operation: str, target: Array, places: Array, new: Array) -> Array:
    """A vector with new numbers combined into it in turn, or with no operation put into it."""
    return _combine_at.bind(target, places, new, operation=operation) if new.size else target


def selected(source: np.ndarray, place: Scalar) -> Scalar:
    """`look_up` on scalars, which have no addresses."""
    return reduce(
        lambda rest, i: select(place >= i, source[i], rest), range(1, len(source)), source[0]
    )


def combined(operation: str, target: np.ndarray, place: Scalar, new: Scalar) -> np.ndarray:
    """`combine_at` on scalars, for one number."""
    value = COMBINE[operation](selected(target, place), new) if operation else new
    return np.array([select(apply(Op.EQ, place, i), value, old) for i, old in enumerate(target)])
