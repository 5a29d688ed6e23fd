"""A run as a dataset, and as a file of data only from which it can go on."""

import collections
import dataclasses
import json
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
import xarray as xr

from annealjax import checks, files, netcdf
from annealjax._version import __version__
from annealjax.engine import descriptions, fields, kept, labels, state
from annealjax.engine.divergence import Budget, NoisyBudget, Point
from annealjax.engine.ensemble import Ensemble
from annealjax.engine.kept import Absent, AbsentDynamics, Fingerprint
from annealjax.engine.record import Record, Tally
from annealjax.engine.replica import Replica, Simulation
from annealjax.loops.choice import Choice
from annealjax.methods import Annealer, interactions
from annealjax.methods.annealer import AnnealerState
from annealjax.problem.bounds import Walls
from annealjax.problem.objective import Objective
from annealjax.problem.positions import Layout
from annealjax.problem.varying import Minibatch

# Raise this when the names or meanings of what is stored change, and migrate the older files.
FORMAT_VERSION = 1
_STATE, _ARRAY = "kept.", "array."


def as_dataset(ensemble: Ensemble) -> xr.Dataset:
    """A run's results under the names that a sweep gives them."""
    annealer, record = ensemble.simulation.annealer, ensemble.record
    points, variables = record.trace_steps(0, ensemble.step), {}
    for name, leaf in labels.named_leaves(jax.device_get(fields.of(ensemble))):
        dims = ["replica", *labels.described(name, leaf, len(points))["dims"]]
        if name in interactions.RESULTS:
            leaf = interactions.for_each_group(name, leaf, annealer.group_size)
            dims = ["group", "rung"][: leaf.ndim]
        variables[name] = dims, leaf
    groups = (
        {"group_size": annealer.group_size, "rungs": annealer.rungs} if annealer.interaction else {}
    )
    texts = dict(zip(("backend", "backend_reason"), ensemble.chosen, strict=True))
    texts["settings"] = descriptions.as_json(kept.plain_annealer(annealer))
    coordinates = {"replica": np.arange(ensemble.lanes)} | (
        {"step": points} if record.trace else {}
    )
    notes: Any = ensemble.given.notes
    attributes = {"objective": notes.name, "steps": ensemble.step, "annealjax_version": __version__}
    attributes["record"] = descriptions.as_json(record)
    return xr.Dataset(variables | groups | texts, coordinates, attributes)


def save(ensemble: Ensemble, path: Path) -> None:
    """Write the results, and beside them all else that is data."""
    if checks.is_traced(ensemble) or ensemble.replicas.best_value.ndim > 1:
        raise TypeError("save takes one finished run, outside jit and vmap")
    plain, packer = kept.without_code(ensemble), _Packer()
    outline = json.dumps(_outline(plain, packer), ensure_ascii=False)
    arrays = {_STATE + name: x for name, x in state.named(plain.replicas, None).items()}
    arrays |= {f"{_ARRAY}{number}": each for number, each in enumerate(packer.arrays)}
    variables = {
        name.replace("/", "_"): ([f"size_{n}.{i}" for i, n in enumerate(x.shape)], np.asarray(x))
        for name, x in arrays.items()
    }
    data = as_dataset(plain).assign(variables).assign_attrs(run_format_version=FORMAT_VERSION)
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_whole(path, lambda file: netcdf.write(data.assign(outline=outline), file))


def _outline(ensemble: Ensemble, packer: "_Packer") -> dict[str, Any]:
    layout, replicas, annealer = ensemble.layout, ensemble.replicas, ensemble.simulation.annealer
    notes = Fingerprint.of(ensemble.given)
    trees = {
        "settings": _settings(annealer),
        "position": layout.moving_part(np.zeros(layout.dimension, layout.dtype)),
        "walls": ensemble.simulation.walls and tuple(ensemble.simulation.walls),
        "args": None if isinstance(notes.fixed, Absent) else (ensemble.given.args, notes.fixed),
        "record": vars(ensemble.record),
    }
    # Their numbers are stored under their own names.
    forms = {"variables": replicas.point.state._asdict(), "ledger": replicas.ledger}
    forms |= {"trace": ensemble.trace, "total": replicas.tally.total}
    trees |= jax.tree.map(lambda _: 0, forms)
    return {name: packer.packed(tree) for name, tree in trees.items()} | {
        "objective": {name: x for name, x in vars(notes).items() if name != "fixed"},
        "first_adjusted": ensemble.first_adjusted,
    }


def _settings(annealer: Annealer) -> dict[str, Any]:
    settings = descriptions.settings_of(annealer)
    if isinstance(annealer.dynamics, AbsentDynamics):
        wanted = "method", "interaction", *interactions.KEYWORDS
        return {name: settings[name] for name in wanted if name in settings} | {"is_absent": True}
    # A large matrix would be described only by its digest.
    return {name: x if np.ndim(x) == 2 else descriptions.plain(x) for name, x in settings.items()}


class _Packer:
    """Turns pytrees into JSON, and sets their arrays aside."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []

    def packed(self, node: Any) -> Any:
        if node is None or type(node) in (bool, int, float, str):
            return node
        if isinstance(node, Absent):
            return ["absent", node.name]
        if isinstance(node, Minibatch):
            return ["minibatch", [self.packed(node.data), node.size]]
        if isinstance(node, np.generic):
            return ["number", [node.item(), node.dtype.name]]
        if isinstance(node, np.ndarray | jax.Array):
            self.arrays.append(node)
            return ["array", len(self.arrays) - 1]
        if type(node) in (list, tuple):
            return [type(node).__name__, list(map(self.packed, node))]
        if type(node) is dict and all(type(key) is str for key in node):
            return ["dict", {key: self.packed(each) for key, each in node.items()}]
        if type(node) is dict and all(type(key) is int for key in node):
            return ["numbered", {key: self.packed(each) for key, each in node.items()}]
        # A class of the user's leaves only the names of its leaves.
        return ["named", {name[1:]: self.packed(x) for name, x in labels.named_leaves({"": node})}]


def _unpacked(packed: Any, data: xr.Dataset) -> Any:
    match packed:
        case ["absent", name]:
            return Absent(name)
        case ["minibatch", [rows, size]]:
            example = Minibatch(np.zeros(size), size)
            return eqx.tree_at(lambda each: each.data, example, _unpacked(rows, data))
        case ["number", [value, dtype]]:
            return np.dtype(dtype).type(value)
        case ["array", number]:
            return data[f"{_ARRAY}{number}"].values
        case ["list" | "tuple" as kind, items]:
            return (list if kind == "list" else tuple)(_unpacked(each, data) for each in items)
        case ["numbered", items]:
            return {int(key): _unpacked(each, data) for key, each in items.items()}
        case ["dict" | "named" as kind, items]:
            pairs = ((key, _unpacked(each, data)) for key, each in items.items())
            return (dict if kind == "dict" else collections.OrderedDict)(pairs)
    return packed


def load(path: Path, like: Any) -> Ensemble:
    """The ensemble that a file holds. `like` is a position, if its classes were the user's own."""
    with netcdf.opened(path, "it is damaged, or is not a saved run") as data:
        version = data.attrs.get("run_format_version")
        if version is None:
            raise ValueError(f"{path} is not a saved run; a sweep opens with aj.load or xarray")
        if version > FORMAT_VERSION:
            raise ValueError(f"{path} was written by a newer annealjax; upgrade to read it")
        return _ensemble(data.load(), like)


def _ensemble(data: xr.Dataset, like: Any) -> Ensemble:
    stored = json.loads(data["outline"].item())
    parts = {name: _unpacked(each, data) for name, each in stored.items()}
    layout, (inputs, fixed) = (
        _layout(parts["position"], like),
        parts["args"] or (None, Absent("args")),
    )
    given = Objective(None, inputs, False, None, Fingerprint(fixed=fixed, **parts["objective"]))  # type: ignore[arg-type]
    walls = parts["walls"] and Walls(*parts["walls"])
    simulation = Simulation(_annealer(parts["settings"]), None, walls, None)  # type: ignore[arg-type]
    names = [name for name, _ in labels.named_leaves({"trace": parts["trace"]})]
    traces = [np.moveaxis(data[name].values, 0, -1) for name in names]
    trace = jax.tree.unflatten(jax.tree.structure(parts["trace"]), traces)
    steps, chosen = (
        int(data.attrs["steps"]),
        Choice(data["backend"].item(), data["backend_reason"].item()),
    )
    return Ensemble(
        simulation,
        _replicas(data, parts),
        trace,
        layout,
        given,
        Record(**parts["record"]),
        cells=1,
        step=steps,
        end=steps,
        chosen=chosen,
        first_adjusted=parts["first_adjusted"],
    )


def _layout(position: Any, like: Any) -> Layout:
    dtype = jax.tree.leaves(position)[0].dtype
    with jax.enable_x64(True):
        stored, layout = Layout.of(position), Layout.of(position if like is None else like)
    if layout.shapes != stored.shapes:
        raise ValueError(f"like has leaves of shapes {layout.shapes}, and the run {stored.shapes}")
    return dataclasses.replace(layout, dtype=dtype)


def _annealer(settings: dict[str, Any]) -> Annealer:
    if not settings.pop("is_absent", False):
        return descriptions.annealer_from(settings)
    method, kind = settings.pop("method"), interactions.KINDS.get(settings.pop("interaction", ""))
    return kept.stand_in(method, kind(**settings) if kind else None)


def _replicas(data: xr.Dataset, parts: dict[str, Any]) -> Replica:
    """A replica with room for everything is filled from the file, and the rest is left empty."""
    room: Any = 0
    budget = NoisyBudget(room, room) if f"{_STATE}0.budget.scale" in data else Budget(*[room] * 5)
    point = Point(room, room, room, AnnealerState(**parts["variables"]))
    tally = Tally(room, room, room, parts["total"], parts["total"])
    form = Replica(
        point,
        room,
        room,
        room,
        room,
        budget,
        (room, room),
        tally,
        room,
        room,
        parts["ledger"],
        room,
    )
    names = {name: _STATE + name.replace("/", "_") for name in state.named(form, None)}
    arrays = {name: data[own].values if own in data else None for name, own in names.items()}
    return state.filled(form, None, arrays)[0]
