"""An ensemble without its code, as it is pickled or saved."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array

from annealjax import tracing
from annealjax.engine import descriptions
from annealjax.engine.ensemble import Ensemble
from annealjax.engine.record import Record
from annealjax.engine.replica import Simulation
from annealjax.methods import (
    Annealer,
    Constant,
    Dynamics,
    Force,
    Interaction,
    Knots,
    landscape,
    memory,
)
from annealjax.methods.cooling import TracedSchedule
from annealjax.methods.landscape import State
from annealjax.problem.objective import Notes, Objective, function_name
from annealjax.problem.varying import Minibatch


@dataclasses.dataclass(frozen=True)
class Absent:
    """Stands for a function or an object of the user's that was not kept."""

    name: str

    def __call__(self, _argument: object) -> Any:
        raise ValueError(f"the record's function {self.name} was not kept: give record= again")


@dataclasses.dataclass(frozen=True)
class Fingerprint(Notes):
    """How to know an objective again."""

    function: str = ""
    arguments: str = ""
    jax_version: str = ""
    records: str = ""
    """A digest of the functions that the run records by."""

    @classmethod
    def of(cls, objective: Objective) -> "Fingerprint":
        """That of an objective, whether or not it still has its code."""
        notes: Any = objective.notes
        if isinstance(notes, Fingerprint):
            return notes
        function, arguments = map(tracing.digest, (objective.function, objective.args))
        return cls(notes.name, notes.fixed, function, arguments, jax.__version__)


class AbsentDynamics(Dynamics):
    """Stands for an annealer that has code of the user's."""

    method: str = eqx.field(static=True, kw_only=True)

    def step(
        self, coefficients: Any, state: State, force: Force, noise: Array
    ) -> tuple[Array, State]:
        raise ValueError(
            f"this run's {self.method} had code, which was not kept: give annealer= again"
        )

    @property
    def title(self) -> str:
        return self.method


def stand_in(method: str, interaction: Interaction | None) -> Annealer:
    """An annealer that can only say what it was."""
    dynamics = AbsentDynamics(step_size=1.0, method=method)  # type: ignore[arg-type]
    return Annealer(dynamics, Constant(temperature=0.0), None, interaction)  # type: ignore[arg-type]


def without_code(ensemble: Ensemble) -> Ensemble:
    """All of an ensemble that is data."""
    simulation, notes = ensemble.simulation, Fingerprint.of(ensemble.given)
    data, is_kept = ensemble.given.args, _is_data((ensemble.given.args, notes.fixed))
    notes = dataclasses.replace(notes, records=records_of(ensemble))
    notes = notes if is_kept else dataclasses.replace(notes, fixed=Absent("args"))
    given = Objective(None, data if is_kept else None, False, None, notes)  # type: ignore[arg-type]
    plain = Simulation(plain_annealer(simulation.annealer), None, simulation.walls, None)  # type: ignore[arg-type]
    return dataclasses.replace(
        ensemble, simulation=plain, given=given, record=_record(ensemble.record)
    )


def records_of(ensemble: Ensemble) -> str:
    """A digest of the functions that an ensemble records by."""
    if not has_code(ensemble):
        return Fingerprint.of(ensemble.given).records
    recorder = ensemble.simulation.recorder
    return tracing.digest((recorder.condition, recorder.observation, recorder.term))


def has_code(ensemble: Ensemble) -> bool:
    """Whether an ensemble can go on as it is."""
    return ensemble.simulation.objective is not None


def _is_data(tree: Any) -> bool:
    if isinstance(tree, Minibatch):
        return _is_data(tree.data)
    if type(tree) is dict:
        return all(type(key) is str for key in tree) and _is_data(list(tree.values()))
    if type(tree) in (list, tuple):
        return all(map(_is_data, tree))
    is_array = eqx.is_array(tree) and getattr(tree.dtype, "kind", "V") in "biuf"
    return is_array or tree is None or type(tree) in (bool, int, float, str)


def plain_annealer(annealer: Annealer) -> Annealer:
    """A prepared annealer if it is all data, and else its stand-in."""
    settings = descriptions.settings_of(annealer)
    schedule = settings.get("temperature")
    if isinstance(schedule, TracedSchedule) and isinstance(schedule.arrays, Knots):
        annealer = annealer.with_leaves(temperature=schedule.arrays)
    if annealer.landscape is not None and annealer.landscape.is_default:
        annealer = annealer.with_leaves(modifier=jax.tree_util.Partial(landscape.arctan))
    # A named matrix was rounded to the run's precision.
    matrix: Any = settings.get("matrix")
    for named in filter(eqx.is_array, memory.NAMED.values()) if eqx.is_array(matrix) else ():
        if np.array_equal(matrix, named.astype(matrix.dtype)):
            annealer = annealer.with_leaves(matrix=named)
    is_code = [
        tracing.is_function(x) for x in jax.tree.leaves(annealer, is_leaf=tracing.is_function)
    ]
    return stand_in(settings["method"], annealer.interaction) if any(is_code) else annealer


def _record(record: Record) -> Record:
    functions = {name: x for name, x in vars(record).items() if callable(x)}
    absent: Any = {name: Absent(function_name(x)) for name, x in functions.items()}
    return dataclasses.replace(record, **absent)
