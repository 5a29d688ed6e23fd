"""A problem with a measure: the score of every replica under one or many settings."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from annealjax import checks
from annealjax.engine import fields, starts
from annealjax.engine.ensemble import Cells, Ensemble
from annealjax.engine.problem import Problem
from annealjax.engine.record import Record
from annealjax.engine.run import Run
from annealjax.loops import choice
from annealjax.methods import Annealer, interactions
from annealjax.problem.positions import Layout
from annealjax.progress import Progress
from annealjax.sweeps.success import Success

Measure = str | Success | Mapping[str, Any] | Callable[[Run], Any]


class Scores(NamedTuple):
    """Arrays of shape (group, cell). An independent replica is a group of one."""

    values: Any
    diverged: Any
    """How many of its members did."""


class Trial:
    """Runs an annealer, whose leaves may vary over cells, and measures each group."""

    def __init__(
        self, problem: Problem, steps: int, measure: Measure, backend: str, group: int
    ) -> None:
        self.problem, self.steps = problem, checks.count("steps", steps)
        self.backend = checks.choice("backend", backend, choice.NAMES)
        self.layout = Layout.of(problem.x0)
        self.replicas = starts.replica_count(self.layout, problem.init, problem.replicas, group)
        self.group = group
        self.measure = self._checked(measure)

    def _checked(self, measure: Any) -> Any:
        if isinstance(measure, str):
            return checks.choice("measure", measure, ["value", "best_value"])
        if callable(measure):
            return measure
        success = checks.options("measure", Success, measure)
        success.check(self.layout, Record.of(self.problem.record))
        if len(success.fields) > 1:
            raise ValueError("a measure judges success on one field, not on several")
        return success

    def prepared(self, annealer: Annealer) -> Annealer:
        """The annealer with its functions traced, so that their arrays are plain leaves."""
        return annealer.prepared(self.layout.dtype)

    def changed(self, **changes: Any) -> "Trial":
        """The same trial with other fields in its problem."""
        return Trial(
            dataclasses.replace(self.problem, **changes),
            self.steps,
            self.measure,
            self.backend,
            self.group,
        )

    def scores(
        self, annealer: Annealer, cells: int = 1, streams: Any = 0, progress: Progress | None = None
    ) -> Scores:
        """Run every cell. Cells with equal noise streams share their noise."""
        ensemble = Ensemble.start(self.problem, annealer, Cells(cells, streams))
        ensemble = ensemble.advance(self.steps, self.backend, progress or Progress("", 0, False))
        results = fields.of(ensemble)
        diverged = results["diverged"].reshape(-1, self.group, cells).sum(axis=1)
        if callable(self.measure):
            values = jnp.stack([self._called(ensemble.cell(i)) for i in range(cells)], axis=1)
            return Scores(values, diverged)
        if isinstance(self.measure, Success):
            name, [values] = "success", self.measure.judge(ensemble, results).values()
        else:
            # A diverged replica has no value to average, and leaving it out would bias the rest.
            name, values = (
                self.measure,
                jnp.where(results["diverged"], np.nan, results[self.measure]),
            )
        members = jnp.asarray(values, self.layout.dtype).reshape(-1, self.group, cells)
        return Scores(interactions.score(name, members.swapaxes(1, 2), annealer.rungs), diverged)

    def _called(self, cell: Ensemble) -> Any:
        """A user's measure sees one cell at a time, so its own ensemble statistics hold."""
        values, groups = (
            jnp.asarray(self.measure(Run.of(cell)), self.layout.dtype),
            self.replicas // self.group,
        )
        if values.shape not in ((self.replicas,), (groups,)):
            each = "replica or group" if self.group > 1 else "replica"
            raise ValueError(f"measure must give one number for each {each}, got {values.shape}")
        return values.reshape(groups, -1).mean(axis=1)
