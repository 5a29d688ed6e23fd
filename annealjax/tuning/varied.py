"""The keywords and the arguments that a derivative is taken by."""

from collections.abc import Iterable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from annealjax import checks
from annealjax.methods import Annealer
from annealjax.problem.objective import as_tuple, split_arguments
from annealjax.progress import Progress
from annealjax.sweeps.axes import argument_names
from annealjax.tuning import hyperparameters
from annealjax.tuning.trials import Scores, Trial


class Varied:
    """A trial, as a function of the arrays of some names. A keyword comes before an argument."""

    def __init__(self, trial: Trial, annealer: Annealer, names: str | Iterable[str]) -> None:
        self.trial, self.annealer, self._args = trial, annealer, as_tuple(trial.problem.args)
        names = [names] if isinstance(names, str) else list(names)
        known = argument_names(trial.problem.fun, len(self._args))
        self._places = {x: known[x] for x in names if x in known and x not in annealer.settings}
        keywords = [name for name in names if name not in self._places]
        self.centre = {name: self._argument(name) for name in self._places}
        if keywords or not names:
            self.centre |= hyperparameters.chosen(annealer, keywords)

    def _argument(self, name: str) -> Any:
        (arrays,), fixed = split_arguments(
            (self._args[self._places[name]],), self.trial.layout.dtype
        )
        if jax.tree.leaves(fixed) or not all(map(eqx.is_inexact_array, jax.tree.leaves(arrays))):
            raise ValueError(f"{name} can only be varied if it is all floats, such as 2.0")
        return arrays

    def scores(
        self,
        arrays: dict[str, Any],
        cells: int = 1,
        streams: Any = 0,
        progress: Progress | None = None,
    ) -> Scores:
        """The scores with other arrays, which may be `PerCell`, in place of the centre's."""
        new = {place: arrays[name] for name, place in self._places.items()}
        args = tuple(new.get(place, old) for place, old in enumerate(self._args))
        annealer = hyperparameters.substituted(self.annealer, self._keywords(arrays))
        return self.trial.changed(args=args).scores(annealer, cells, streams, progress)

    def half_widths(
        self,
        centre: dict[str, Any],
        given: float | Mapping[str, float] | None,
        directions: int | None,
    ) -> dict[str, Any]:
        """How far each entry moves. An argument's size says nothing of how far it should."""
        scales = hyperparameters.scales(self.annealer, self.trial.steps, self._keywords(centre))
        scales |= {name: jax.tree.map(jnp.ones_like, centre[name]) for name in self._places}
        widths = given if isinstance(given, Mapping) else dict.fromkeys(scales, given)
        widths = {checks.choice("name in width", name, scales): x for name, x in widths.items()}
        return {
            name: hyperparameters.half_widths(
                scale, self._width(name, widths.get(name)), directions
            )
            for name, scale in scales.items()
        }

    def _width(self, name: str, width: float | None) -> float:
        if name not in self._places:
            return hyperparameters.fraction(0.1 if width is None else width)
        if width is None:
            raise ValueError(f"to vary the argument {name}, give a width in its own units")
        return float(checks.positive("width", width))

    def _keywords(self, arrays: dict[str, Any]) -> dict[str, Any]:
        return {name: each for name, each in arrays.items() if name not in self._places}
