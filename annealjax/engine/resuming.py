"""Going on from an ensemble: with its code given again, or under new settings."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import checks, precision, tracing
from annealjax.engine import kept, whole_data
from annealjax.engine.ensemble import Ensemble
from annealjax.engine.kept import Absent, AbsentDynamics, Fingerprint
from annealjax.engine.problem import simulation_of
from annealjax.engine.record import Record
from annealjax.engine.replica import Replica, Seed, Simulation
from annealjax.loops import cells, jitted
from annealjax.methods import Annealer
from annealjax.problem.objective import Objective, function_name, split_arguments
from annealjax.problem.varying import Clock


class Changes(NamedTuple):
    """What `resume` was given. None leaves a thing as it was."""

    fun: Callable[..., Any] | None
    args: Any
    annealer: Annealer | None
    record: Record | Mapping[str, Any] | None


class _Same(NamedTuple):
    objective: bool
    groups: bool


def continued(old: Ensemble, changes: Changes) -> Ensemble:
    """The ensemble, ready for more steps."""
    if kept.has_code(old) and all(each is None for each in changes):
        return old
    annealer = old.simulation.annealer if changes.annealer is None else changes.annealer
    if isinstance(dynamics := getattr(annealer, "dynamics", None), AbsentDynamics):
        raise ValueError(
            f"this run's {dynamics.title} had code, which was not kept: give annealer="
        )
    given, record = _objective(old, changes), _record(old.record, changes.record)
    simulation = simulation_of(given, annealer, old.simulation.walls, old.layout, record)
    new = dataclasses.replace(old, simulation=simulation, given=given, record=record)
    _check_records(new)
    if changes.record is not None and _records_otherwise(old, new):
        raise ValueError("a record cannot change, but its functions compute something else")
    is_same = changes.args is None or _has_same_arguments(old.given, given)
    return new if is_same and changes.annealer is None else _restarted(old, new, is_same)


def _objective(old: Ensemble, changes: Changes) -> Objective:
    fun, args, notes = changes.fun, changes.args, old.given.notes
    assert notes is not None
    if fun is None:
        if not kept.has_code(old):
            raise ValueError(f"a kept run holds no code: give its objective, as fun={notes.name}")
        return old.given if args is None else _with_arguments(old, args)
    has_arguments = not isinstance(notes.fixed, Absent)
    if args is None and not has_arguments:
        raise ValueError("this run's args were not plain data, and were not kept: give args= again")
    as_before = eqx.combine(old.given.args, notes.fixed) if has_arguments else args
    same = Objective.of(fun, old.layout, as_before)
    if not _is_its_objective(old, same):
        name = function_name(fun)
        which = f"{name} is not that" if name != notes.name else "this one computes something else"
        hint = (
            "" if has_arguments else "; its args were not kept, so resume with the old ones first"
        )
        raise ValueError(f"this run's objective was {notes.name}, and {which}{hint}")
    return same if args is None or not has_arguments else Objective.of(fun, old.layout, args)


def _with_arguments(old: Ensemble, args: Any) -> Objective:
    (data, fixed), notes = split_arguments(args, old.layout.dtype), old.given.notes
    forms = [jax.tree.map(lambda x: (x.shape, x.dtype), each) for each in (data, old.given.args)]
    if forms[0] != forms[1] or not eqx.tree_equal(fixed, notes and notes.fixed):
        raise ValueError("these args differ in more than their floats and arrays: also give fun=")
    return old.given.with_inputs(data)


def _has_same_arguments(old: Objective, new: Objective) -> bool:
    if checks.is_traced((old, new)):
        return False
    before, now = Fingerprint.of(old), Fingerprint.of(new)
    return before.arguments == now.arguments and before.function == now.function


def _is_its_objective(old: Ensemble, new: Objective) -> bool:
    """By its program if that tells, and else by the values that the replicas have."""
    if checks.is_traced((old, new)):
        raise TypeError("under jit, vmap or grad, resume cannot check fun: leave it out")
    before, now = Fingerprint.of(old.given), Fingerprint.of(new)
    if before.jax_version == now.jax_version and not tracing.calls_python(new):
        return before.function == now.function
    shown, own = old.replicas.shown(), Simulation(None, new, None, None)  # type: ignore[arg-type]
    stored = np.asarray(shown.point.value)
    found = whole_data.values(own, shown, shown.point.position, old.step, old.cells)
    scale = abs(stored) + abs(np.asarray(shown.budget[0])) / 100
    return not (abs(found - stored) > 1e-4 * scale)[np.isfinite(stored)].any()


def _record(old: Record, given: Record | Mapping[str, Any] | None) -> Record:
    """The same record, with its functions."""
    if given is None:
        return old
    new = Record.of(given)
    for name, was in vars(old).items():
        now = getattr(new, name)
        if not (callable(was) and callable(now)) and not np.array_equal(was, now):
            raise ValueError(f"a record cannot change, but its {name} was {was} and is {now}")
    return new


def _check_records(ensemble: Ensemble) -> None:
    recorder, tally = ensemble.simulation.recorder, ensemble.replicas.tally
    traced = jax.tree.map(lambda leaf: leaf.shape[1:-1], ensemble.trace)
    averaged = jax.tree.map(lambda leaf: leaf.shape[:-1], tally.total)
    for function, old in (recorder.observation, traced), (recorder.term, averaged):
        new = function and jax.tree.map(lambda leaf: leaf.shape, function.shapes)
        if jax.tree.leaves(new) != jax.tree.leaves(old) or _count(new) != _count(old):
            raise ValueError(f"the record would change its form, from {old} to {new}")


def _records_otherwise(old: Ensemble, new: Ensemble) -> bool:
    """Programs can be compared only under one JAX, and for the same variables."""
    states = [each.simulation.annealer.dynamics for each in (old, new)]
    is_alike = isinstance(states[0], AbsentDynamics) or type(states[0]) is type(states[1])
    if checks.is_traced((old, new)) or Fingerprint.of(old.given).jax_version != jax.__version__:
        return False
    return is_alike and kept.records_of(old) != kept.records_of(new)


def _count(shapes: Any) -> int:
    return len(jax.tree.leaves(shapes, is_leaf=lambda node: type(node) is tuple and not node))


def _restarted(old: Ensemble, new: Ensemble, is_same_objective: bool) -> Ensemble:
    annealers = old.simulation.annealer, new.simulation.annealer
    if new.lanes % (size := annealers[1].group_size):
        raise ValueError(f"the run's {new.lanes:,} replicas make no whole groups of {size:,}")
    kinds = {(type(each.interaction), each.group_size) for each in annealers}
    same = _Same(is_same_objective, is_same_objective and len(kinds) == 1)
    replicas = jitted.call(_all_lanes, (new.simulation, old.replicas, np.int32(old.step)), same)
    first = old.step if old.replicas.accepted is None else old.first_adjusted
    return dataclasses.replace(new, replicas=replicas, first_adjusted=first)


def _all_lanes(inputs: tuple[Simulation, Replica, Any], same: _Same) -> Replica:
    simulation, replicas, step = inputs

    def one_lane(lane: tuple[Replica, Array]) -> Replica:
        return _one_lane(simulation, *lane, step, same)

    numbers = jnp.arange(len(replicas.best_value), dtype=np.int32)
    return cells.vmap_last(precision.full(one_lane))((replicas, numbers))


def _one_lane(
    simulation: Simulation, old: Replica, number: Array, step: Any, same: _Same
) -> Replica:
    """A new start from where a replica is, which keeps all that still has its meaning."""
    position, state = old.point.position, old.point.state
    at_rest = simulation.annealer.dynamics.init(position)
    shared = {
        k: x for k, x in state.dynamics.items() if k in at_rest and x.shape == at_rest[k].shape
    }
    new = simulation.start(Seed(old.key, position, shared, number), step)
    stopped = jnp.where(old.is_sound(), new.diverged_step, old.diverged_step)
    new = new._replace(residual=old.residual, tally=old.tally, diverged_step=stopped)
    if same.groups:
        new = new._replace(temperature=old.temperature, ledger=old.ledger)
    if new.accepted is not None and old.accepted is not None:
        new = new._replace(accepted=old.accepted)
    if same.objective:
        own = new.point.state
        own = (
            own._replace(landscape=state.landscape)
            if own.landscape.keys() == state.landscape.keys()
            else own
        )
        new = new._replace(point=old.point._replace(state=own), whole_value=old.whole_value)
        return new._replace(best_position=old.best_position, best_value=old.best_value)
    if new.whole_value is not None:
        return new._replace(best_position=old.best_position)
    best = simulation.whole_value(old.best_position, Clock(step, old.key))
    position = jnp.where(best < new.best_value, old.best_position, position)
    return new._replace(best_position=position, best_value=jnp.minimum(best, new.best_value))
