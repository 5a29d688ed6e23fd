"""What counts as success for a replica."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from annealjax import checks
from annealjax.engine.ensemble import Ensemble
from annealjax.engine.problem import example_snapshot
from annealjax.engine.record import Record, Snapshot, as_condition, on_flat_snapshots
from annealjax.problem.positions import Layout
from annealjax.tracing import Traced

_POSITIONS = ("position", "best_position", "tail_mean")
_VALUES = ("value", "best_value")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Success:
    """A region, a value threshold or a function. `success=` also takes a dict of these keywords.

    A replica that diverged never succeeds, and a group succeeds if any of its members does.

    Attributes:
        within: Succeed when every coordinate is within this distance of `of`.
        of: The region's centre: one number or a position; 0 unless given.
        below: Succeed when the value is at or below this.
        on: The field to judge, or a list of them. For a region: "position" (the default),
            "best_position" or "tail_mean". For a threshold: "value" (the default) or "best_value".
        when: Succeed when this function of the last `Snapshot` is true. It may be given alone.
    """

    within: float | None = None
    of: Any = None
    below: float | None = None
    on: str | Sequence[str] | None = None
    when: Callable[[Snapshot], Any] | None = None

    @classmethod
    def given(cls, name: str, value: Any) -> "Success":
        """A success from itself, a dict or a function."""
        return cls(when=value) if callable(value) else checks.options(name, cls, value)

    def __post_init__(self) -> None:
        if self.when is not None:
            others = self.within, self.of, self.below, self.on
            if not callable(self.when) or any(each is not None for each in others):
                raise ValueError("`when` takes a function of a snapshot, and no other keyword")
            return
        if (self.within is None) == (self.below is None):
            raise ValueError("success needs either within (a region) or below (a value), not both")
        if self.below is None:
            checks.non_negative("within", self.within)
        elif self.of is not None:
            raise ValueError("`of` is the centre for `within`, and has no effect on `below`")
        else:
            checks.finite("below", self.below)
        if len(set(self.fields)) < max(len(self.fields), 1):
            raise ValueError(f"success must be judged on distinct fields, got on={self.on!r}")

    @property
    def fields(self) -> list[str]:
        """The names of the fields that are judged."""
        if self.when is not None:
            return ["when"]
        allowed = _POSITIONS if self.below is None else _VALUES
        names = (
            [self.on] if isinstance(self.on, str) else allowed[:1] if self.on is None else self.on
        )
        return [checks.choice("field for success", name, allowed) for name in names]

    def check(self, layout: Layout, record: Record) -> None:
        """Refuse, before any step is taken, what could not be judged after them."""
        if "tail_mean" in self.fields and record.tail_mean is None:
            raise ValueError("success on tail_mean needs it recorded: add record={'tail_mean': k}")
        if not np.isfinite(self._centre(layout)).all():
            raise ValueError("the centre of the success region must be finite")

    def condition(self, ensemble: Ensemble) -> Traced | None:
        """`when` as a program for an ensemble's snapshots."""
        if self.when is None:
            return None
        example = example_snapshot(ensemble.simulation.annealer, ensemble.layout)
        function = as_condition("success", self.when)
        return on_flat_snapshots("success", function, ensemble.layout, example)

    def judge(self, ensemble: Ensemble, results: Mapping[str, Any]) -> dict[str, Any]:
        """For each judged field, whether each lane succeeded. `results` are the ensemble's."""
        if condition := self.condition(ensemble):
            return {"when": ensemble.of_snapshots(condition) & ~results["diverged"]}
        return self.judge_fields(results, ensemble.layout)

    def judge_fields(self, results: Mapping[str, Any], layout: Layout) -> dict[str, Any]:
        """The same from results alone, which will do for a region or a threshold."""
        return {x: self._holds(results[x], layout) & ~results["diverged"] for x in self.fields}

    def _holds(self, field: Any, layout: Layout) -> Any:
        if self.below is not None:
            return field <= self.below
        flat = layout.flatten("a position", field, (len(jax.tree.leaves(field)[0]),))
        return (abs(flat - self._centre(layout)) <= self.within).all(axis=-1)

    def _centre(self, layout: Layout) -> Any:
        return layout.spread("the centre of the success region", 0 if self.of is None else self.of)
