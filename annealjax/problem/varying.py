"""Arguments that differ from step to step."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import checks, noise


class Clock(NamedTuple):
    """What such an argument depends on."""

    step: Array
    key: noise.Pairs
    """The replica's own."""


def _as_arrays(data: Any) -> Any:
    """A list is one array, and a tuple or a dict holds several."""
    return jax.tree.map(
        lambda x: x if eqx.is_array(x) else np.asarray(x), data, is_leaf=lambda x: type(x) is list
    )


class Minibatch(eqx.Module):
    """In `args`, this reaches the objective as `size` random rows of the data.

    Each replica draws its own rows at each step, with replacement.

    Attributes:
        data: An array, or a tuple or dict of arrays, with equally many rows.
        size: The rows in each minibatch.
    """

    data: Any = eqx.field(converter=_as_arrays)
    size: int = eqx.field(static=True, converter=partial(checks.count, "size"))

    def __check_init__(self) -> None:
        shapes = [leaf.shape for leaf in jax.tree.leaves(self.data)]
        if len({shape[:1] for shape in shapes}) != 1 or not (shapes[0] and shapes[0][0]):
            raise ValueError(
                f"a Minibatch needs arrays with equally many rows, got shapes {shapes}"
            )
        if self.size > shapes[0][0]:
            raise ValueError(f"a batch of {self.size:,} is more than the {shapes[0][0]:,} rows")

    @property
    def count(self) -> int:
        """How many rows the data has."""
        return len(jax.tree.leaves(self.data)[0])

    def rows(self, clock: Clock, first_draw: int) -> Any:
        """One replica's batch at one step."""
        draws = range(first_draw, first_draw + self.size)
        chosen = noise.integers(clock.key, clock.step, draws, self.count)
        return jax.tree.map(
            lambda leaf: jnp.asarray(leaf).at[chosen].get(mode="promise_in_bounds"), self.data
        )


class Ramp(eqx.Module):
    """In `args`, this reaches the objective as `schedule(step)`, such as a growing penalty."""

    schedule: Callable[[Array], Any]

    def __check_init__(self) -> None:
        if not callable(self.schedule):
            raise TypeError(f"a Ramp needs a function of the step, got {self.schedule!r}")


def is_varying(node: object) -> bool:
    """Whether one of `args`, or a part of one, differs from step to step."""
    return isinstance(node, Minibatch | Ramp)


def found_in(args: Any) -> list[Minibatch | Ramp]:
    """Those among some arguments."""
    return list(filter(is_varying, jax.tree.leaves(args, is_leaf=is_varying)))


def at(args: Any, clock: Clock, is_whole: bool) -> Any:
    """The arguments as the objective gets them: with a batch of the data, or with all of it."""
    sizes = (each.size for each in found_in(args) if isinstance(each, Minibatch))
    first_draws = itertools.accumulate((size + size % 2 for size in sizes), initial=0)

    def given(node: Any) -> Any:
        if isinstance(node, Minibatch):
            return node.data if is_whole else node.rows(clock, next(first_draws))
        return node.schedule(clock.step) if isinstance(node, Ramp) else node

    return jax.tree.map(given, args, is_leaf=is_varying) if found_in(args) else args


def whole_at(args: Any, step: int) -> Any:
    """The arguments with all their data, for a direct call."""
    key: Any = None
    return at(args, Clock(np.int32(step), key), is_whole=True)  # type: ignore[arg-type]


def example_clock() -> Any:
    """The shapes of a clock."""
    word = jax.ShapeDtypeStruct((), np.uint32)
    return Clock(jax.ShapeDtypeStruct((), np.int32), (word, word))  # type: ignore[arg-type]
