"""What makes two sweeps the same, so that one may continue the other.

Everything counts as the simulation sees it: functions by what they compute, and data by its
numbers, however they were typed.
"""

import json
from typing import Any

import equinox as eqx
import jax
import numpy as np

from annealjax import noise, tracing
from annealjax.engine.replica import Simulation
from annealjax.engine.user_parts import is_users
from annealjax.methods import Annealer
from annealjax.methods.cooling import START_OVER_ENERGY
from annealjax.problem.positions import Layout
from annealjax.sweeps.axes import Axis
from annealjax.sweeps.plan import Sweep
from annealjax.sweeps.success import Success

Identity = dict[str, list[str]]
"""For each part of a sweep its digest, and a text to show for it if that is short."""

_LONGEST_SHOWN = 60
_USERS_CODE = "code in the annealer"


def of(sweep: Sweep) -> Identity:
    """The parts of a sweep, with those first that others may follow from."""
    settings, attributes = _settings(sweep), sweep.schema.attributes
    plain = {name: attributes[name] for name in ("steps", "replicas", "key", "noise", "dtype")}
    with jax.enable_x64(sweep.x64):
        parts = plain | _inputs(sweep) | settings | _functions(sweep)
    texts = {name: str((attributes | settings).get(name, "")) for name in parts}
    texts["objective"] = f"JAX {jax.__version__}"
    return {
        name: [tracing.digest(part), texts[name] if len(texts[name]) <= _LONGEST_SHOWN else ""]
        for name, part in parts.items()
    }


def difference(stored: Identity, own: Identity) -> str:
    """How a stored sweep differs from this one, in words; empty if it does not."""
    for name, (digest, new) in own.items():
        if name == _USERS_CODE and is_of_an_earlier_release(stored):
            continue
        old_digest, old = stored.get(name, ["", ""])
        if old_digest == digest:
            continue
        if not old or not new or old == new:
            return f"different {name}"
        if name == "objective":
            return f"a different objective, or one that {old} traced differently"
        return f"{name} = {old}, where this one has {new}"
    return ""


def is_of_an_earlier_release(stored: Identity) -> bool:
    """Whether a sweep was stored before users' own dynamics had a digest apart from our step."""
    return _USERS_CODE not in stored


def hides_users_code(stored: Identity, sweep: Sweep) -> bool:
    """Whether a sweep has code of a user's that cannot be compared with the stored sweep's."""
    return is_of_an_earlier_release(stored) and _has_users_code(sweep)


def _has_users_code(sweep: Sweep) -> bool:
    return any(is_users(part) for each in sweep.batches for part in vars(each.annealer).values())


def _inputs(sweep: Sweep) -> dict[str, Any]:
    problem, layout, success = sweep.problem, sweep.layout, sweep.success
    simulations = [example.simulation for example in sweep.examples]
    return {
        "axes": list(map(_axis, sweep.grid.axes)),
        "x0": layout.flatten("x0", problem.x0),
        "args": [each.args for each in sweep.objectives],
        "state": sorted((problem.state or {}).items()),
        "bounds": simulations[0].walls,
        "success": success and _success(success, sweep),
    }


def _success(success: Success, sweep: Sweep) -> Any:
    numbers = _floats([success.within, success.below, success.of])
    return success.fields, numbers, list(map(success.condition, sweep.examples))


def rule_of(sweep: Sweep) -> str:
    """A digest of what counts as success."""
    with jax.enable_x64(sweep.x64):
        return tracing.digest(sweep.success and _success(sweep.success, sweep))


def _functions(sweep: Sweep) -> dict[str, Any]:
    simulations, schema = [example.simulation for example in sweep.examples], sweep.schema
    methods = list(map(_method, simulations, sweep.settings))
    return {
        "objective": [each.function for each in sweep.objectives],
        "init": [_starts(each, sweep.layout) for each in sweep.inits],
        "record": [
            [each.recorder for each in simulations],
            schema.thinning,
            sweep.record.tail_mean,
        ],
        _USERS_CODE: methods if _has_users_code(sweep) else None,
        **({} if _has_users_code(sweep) else {"annealer": methods}),
        "variables": json.dumps([schema.variables, schema.has_criterion_axis], sort_keys=True),
    }


def _floats(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf, float), eqx.filter(tree, eqx.is_array_like))


def _axis(axis: Axis) -> Any:
    """Values that change the program need no digest here, since each batch has its own."""
    labels = axis.labels if axis.labels.dtype.kind == "U" else axis.labels.astype(float)
    stacked = axis.is_numeric and jax.tree.map(lambda *leaves: np.array(leaves), *axis.values)
    return axis.name, labels, _floats(stacked)


def _starts(init: Any, layout: Layout) -> Any:
    if not callable(init) or layout.is_batch(init):
        return init
    key = noise.jax_key(np.zeros(2, np.uint32))
    return tracing.trace("init", lambda key: layout.flatten("init(key)", init(key)), key)


def _settings(sweep: Sweep) -> dict[str, str]:
    """Each keyword's values over the batches, so that a message can name the keyword."""
    batches = sweep.settings
    names = dict.fromkeys(name for batch in batches for name in batch)

    def text(batch: dict[str, Any], name: str) -> str:
        follows = name == "start_temperature" and name in batch and batch[name] is None
        return f"{START_OVER_ENERGY:g} × energy" if follows else str(batch.get(name))

    return {name: ", ".join(text(batch, name) for batch in batches) for name in names}


def _method(simulation: Simulation, settings: dict[str, Any]) -> Annealer:
    """The annealer, which is the same whether its start temperature is given or follows from E."""
    annealer, start = simulation.annealer, settings.get("start_temperature")
    if start is None:
        return annealer
    dtype = jax.tree.leaves(annealer.cooling)[0].dtype
    return annealer.with_leaves(start_temperature=np.asarray(start, dtype))
