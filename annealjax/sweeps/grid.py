"""The cells that a sweep's axes span.

Numeric axes only change numbers, so all their cells run as one batch. Structural axes, such as
the method or the matrix, change the program, and each of their combinations is a batch of its own.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from annealjax.loops.cells import PerCell
from annealjax.methods import METHODS, Annealer, cooling, interactions
from annealjax.methods.factories import method_name
from annealjax.sweeps.axes import Axis, keywords_at, read_axes


class Batch(NamedTuple):
    """The cells that share one program."""

    annealer: Annealer
    args: tuple
    """Both are those of the first cell."""
    changes: dict[str, Any]
    """Its `init`, if that is an axis."""


@dataclasses.dataclass(frozen=True)
class Grid:
    """Every combination of the axes' values, around a base annealer and `args`."""

    axes: list[Axis]
    annealer: Annealer
    args: tuple

    @classmethod
    def of(cls, fun: Callable, annealer: Annealer, args: tuple, axes: Mapping[str, Any]) -> "Grid":
        """The grid of axes as users write them."""
        return cls(read_axes(fun, annealer, args, axes), annealer, args)

    @cached_property
    def numeric(self) -> list[Axis]:
        """The axes within a batch; the last varies fastest."""
        return [axis for axis in self.axes if axis.is_numeric]

    @cached_property
    def structural(self) -> list[Axis]:
        """The axes across batches; the last varies fastest."""
        numeric = {axis.name for axis in self.numeric}
        return [axis for axis in self.axes if axis.name not in numeric]

    @property
    def cells(self) -> int:
        """The cells in one batch."""
        return math.prod(len(axis.values) for axis in self.numeric)

    def batches(self) -> Iterator[Batch]:
        """One batch for each combination of structural values, with every value checked."""
        for chosen in itertools.product(*(axis.values for axis in self.structural)):
            firsts = [(axis, axis.values[0]) for axis in self.numeric]
            example, args = self._cell([*zip(self.structural, chosen, strict=True), *firsts])
            for axis in self.numeric:
                for value in _worth_checking(axis):
                    example.replace(**{axis.name: value})
            pairs = zip(self.structural, chosen, strict=True)
            yield Batch(example, tuple(args), {axis.name: x for axis, x in pairs if axis.is_init})

    def cell(self, labels: Mapping[str, Any]) -> tuple[Annealer, tuple]:
        """The annealer and the `args` of the cell with these labels."""
        annealer, args = self._cell([(axis, axis.at(labels[axis.name])) for axis in self.axes])
        return annealer, tuple(args)

    def _cell(self, choices: Sequence[tuple[Axis, Any]]) -> tuple[Annealer, list[Any]]:
        changes: dict[str, Any] = {}
        args = list(self.args)
        for axis, value in choices:
            if axis.argument is not None:
                args[axis.argument] = value
            if axis.argument is not None or axis.is_init:
                continue
            keywords = keywords_at(axis.name, value)
            for name in keywords.keys() & changes:
                raise ValueError(f"two axes set {name}")
            changes |= keywords
        return _changed(self.annealer, changes), args

    def at_cells(self, batch: Batch, cells: np.ndarray) -> tuple[Annealer, tuple]:
        """A batch's annealer and `args`, with a value for each of these cells where they vary."""
        shape, args, leaves = [len(axis.values) for axis in self.numeric], list(batch.args), {}
        for axis, index in zip(self.numeric, np.unravel_index(cells, [1, *shape])[1:], strict=True):
            used, index = np.unique(index, return_inverse=True)
            if axis.argument is None:
                leaves[axis.name] = _per_cell([float(axis.values[i]) for i in used], index)
            else:
                args[axis.argument] = _per_cell([axis.values[i] for i in used], index)
        return batch.annealer.with_leaves(**leaves) if leaves else batch.annealer, tuple(args)


def _worth_checking(axis: Axis) -> list[Any]:
    """A hyperparameter's values, or just the extremes if they are many."""
    if axis.argument is not None:
        return []
    return axis.values if len(axis.values) <= 64 else [np.min(axis.values), np.max(axis.values)]


def _per_cell(values: list[Any], index: np.ndarray) -> Any:
    return jax.tree.map(lambda *leaves: PerCell(np.stack(leaves, axis=-1)[..., index]), *values)


def _changed(annealer: Annealer, changes: dict[str, Any]) -> Annealer:
    """The annealer with some keywords changed. Another method keeps the keywords that it has."""
    method = changes.pop("method", annealer)
    joint = {
        x: changes.pop(x)
        for x in interactions.KEYWORDS
        if x in changes and x not in vars(annealer.dynamics)
    }
    own = method.interaction if isinstance(method, Annealer) else None
    interaction = changes.pop("interaction", own or annealer.interaction)
    return _with_method(annealer, method, changes).replace(interaction=interaction, **joint)


def _with_method(annealer: Annealer, method: Annealer | str, changes: dict[str, Any]) -> Annealer:
    if isinstance(method, Annealer):
        if method_name(method) in METHODS:
            METHODS[method_name(method)].check_known(changes)
        return method.replace(**changes)
    factory = METHODS[method]
    kept = {name: value for name, value in annealer.settings.items() if name in factory.keywords}
    return factory(**cooling.overridden(kept, changes))
