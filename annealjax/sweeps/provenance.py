"""How a sweep was made, as attributes that netCDF can hold."""

from typing import Any

import jax

from annealjax import noise
from annealjax._version import __version__
from annealjax.engine.descriptions import as_json, plain, settings_of
from annealjax.engine.problem import Problem
from annealjax.engine.record import Record
from annealjax.methods import Annealer
from annealjax.methods.cooling import START_OVER_ENERGY
from annealjax.problem.objective import function_name
from annealjax.problem.positions import Layout
from annealjax.sweeps.grid import Grid

# Raise this when the names or meanings of stored variables change, and migrate the older files.
FORMAT_VERSION = 1


def attributes(problem: Problem, grid: Grid, steps: int, success: Any, shared: bool) -> dict:
    """Numbers and text. Anything with structure is JSON."""
    high, low = map(int, noise.key_words(problem.key))
    details = {
        "x0": problem.x0,
        "init": problem.init,
        "state": problem.state,
        "args": problem.args,
        "bounds": problem.bounds,
        "record": Record.of(problem.record),
        "success": success,
        "axes": {axis.name: axis.values for axis in grid.axes},
        "arguments": [axis.name for axis in grid.axes if axis.argument is not None],
        "labels": {axis.name: axis.labels.tolist() for axis in grid.axes},
    }
    return {
        "format_version": FORMAT_VERSION,
        "annealjax_version": __version__,
        "jax_version": jax.__version__,
        "objective": function_name(problem.fun),
        "steps": steps,
        "key": high * 2**32 + low,
        "noise": "shared" if shared else "independent",
        "dtype": str(Layout.of(problem.x0).dtype),
        **{name: as_json(value) for name, value in details.items()},
    }


def fixed_settings(annealer: Annealer, grid: Grid) -> dict[str, Any]:
    """A batch's method and the keywords that do not vary within it, in the types of JSON."""
    swept = {axis.name for axis in grid.numeric}
    fixed = {name: plain(x) for name, x in settings_of(annealer).items() if name not in swept}
    if "energy" in fixed and fixed.get("start_temperature", 0) is None:
        fixed["start_temperature"] = START_OVER_ENERGY * fixed["energy"]
    return fixed
