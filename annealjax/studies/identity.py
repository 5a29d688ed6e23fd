"""What makes two sweeps the same, so that one may continue the other."""

import json
from typing import Any

import jax
import numpy as np

from annealjax import tracing
from annealjax.engine import noise
from annealjax.engine.ensemble import Ensemble
from annealjax.methods.factories import METHODS, method_name
from annealjax.studies.planned import Sweep

_FROM_ATTRIBUTES = (
    *("args", "axes", "steps", "replicas", "key", "noise", "dtype"),
    *("x0", "state", "bounds", "success"),
)
_LONGEST_SHOWN = 60


def of(sweep: Sweep) -> dict[str, Any]:
    """Short settings as they are, and the rest as digests. Functions count by what they compute."""
    attributes, simulations = sweep.outline.attributes, [s.simulation for s in sweep.sketches]
    with jax.enable_x64(sweep.x64):
        parts = {
            **{name: str(attributes[name]) for name in _FROM_ATTRIBUTES},
            "axis labels": str([axis["labels"] for axis in sweep.outline.axes]),
            "objective": _digest([each.objective.function for each in simulations]),
            "init": _digest(_starts(sweep)),
            "record": _digest([[each.recorder for each in simulations], sweep.outline.trace_steps]),
            "tail_mean": str(sweep.record.tail_mean),
            **_settings(sweep),
            "annealer": _digest([_method(sweep, i, each) for i, each in enumerate(sweep.sketches)]),
        }
    shown = {k: v if len(v) <= _LONGEST_SHOWN else _digest(v) for k, v in parts.items()}
    return shown | {"jax": jax.__version__}


def difference(stored: dict[str, Any], own: dict[str, Any]) -> str:
    """How a stored sweep differs from this one, in words; empty if it does not."""
    names = [name for name in own if name != "jax" and stored.get(name) != own[name]]
    if not names:
        return ""
    old, new = str(stored.get(names[0])), own[names[0]]
    if "#" not in (old[:1], new[:1]):
        return f"{names[0]} = {old}, where this one has {new}"
    is_upgraded = names[0] == "objective" and stored["jax"] != own["jax"]
    return f"different {names[0]}" + f" (or so it seems to JAX {stored['jax']})" * is_upgraded


def _digest(tree: Any) -> str:
    return "#" + tracing.digest(tree)


def _starts(sweep: Sweep) -> Any:
    init, layout = sweep.problem.init, sweep.layout
    if init is None or layout.is_batch(init):
        return sweep.outline.attributes["init"]
    key = noise.jax_key(np.zeros(2, np.uint32))
    return tracing.trace("init", lambda key: layout.flatten("init(key)", init(key)), key)


def _settings(sweep: Sweep) -> dict[str, str]:
    """Each keyword's values over the batches, so that a message can name the keyword."""
    batches = list(map(json.loads, sweep.outline.texts["settings"]))
    names = dict.fromkeys(name for batch in batches for name in batch)
    return {name: ", ".join(str(batch.get(name)) for batch in batches) for name in names}


def _method(sweep: Sweep, batch: int, sketch: Ensemble) -> Any:
    """The annealer's numbers and functions, and the whole step if its dynamics is a user's."""
    is_ours = method_name(sweep.batches[batch].annealer) in METHODS
    functions = jax.tree.leaves(sketch.simulation.annealer, is_leaf=tracing.is_function)
    return functions, None if is_ours else sketch.plan.loop.step
