"""The XLA programs around a loop, such as its start and its tables, kept in memory and on disk.

JAX's own disk cache would trace and lower them again in each process, to find their keys.
"""

import sys
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.tree_util import PyTreeDef

from annealjax import background, checks, devices, disk_cache
from annealjax.disk_cache import Entry
from annealjax.loops import cache, cores, keys

Flat = Callable[[list[Any]], Any]


def call[Tree, Result](
    function: Callable[[Tree, Any], Result],
    tree: Tree,
    static: Hashable = None,
    meanwhile: Callable[[Result], object] | None = None,
) -> Result:
    """`function(tree, static)` under `jit`, for a tree that may hold users' programs.

    While it compiles, `meanwhile` may be called with the shapes of its results.
    """
    leaves, structure = jax.tree.flatten(tree)
    device = devices.local()[0]
    is_plain = device.platform == "cpu" and len(devices.local()) == 1 and not devices.has_mesh()
    if not is_plain or checks.is_traced(leaves) or checks.is_staging():
        return _jitted(function, structure, static)(leaves)
    arrays = jax.device_put(leaves, device)
    program = _program(function, structure, static, tuple(map(jax.typeof, arrays)), device)
    if meanwhile and program.is_compiling:
        meanwhile(program.shapes)
    return program(arrays)


def shapes[Tree, Result](
    function: Callable[[Tree, Any], Result], tree: Tree, static: Hashable = None
) -> Result:
    """The shapes of what `call` would give. Nothing is compiled."""
    leaves, structure = jax.tree.flatten(tree)
    return _shapes(function, structure, static, tuple(map(jax.typeof, leaves)))


@cache.cached
def _shapes(function: Callable, structure: PyTreeDef, static: Hashable, types: tuple) -> Any:
    key = keys.key("shapes", function, structure, static, types)
    if entry := disk_cache.read(key):
        return _rebuilt(entry.facts["results"])
    results = _plain(_jitted(function, structure, static).trace(_examples(types)).out_info)
    with suppress(keys.UnkeyableError):
        disk_cache.write(key, Entry({"results": _described(results)}))
    return results


def _examples(types: tuple) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in types]


def _plain(shaped: Any) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), shaped)


@cache.cached
def _jitted(function: Callable, structure: PyTreeDef, static: Hashable) -> jax.stages.Wrapped:
    # With `keep_unused`, JAX would never free the program.
    return jax.jit(lambda leaves: function(jax.tree.unflatten(structure, leaves), static))


class _Program[Result]:
    """A function of arrays of fixed types, on one CPU device."""

    def __init__(self, shapes: Result, run: Future[Flat]) -> None:
        self.shapes, self._run = shapes, run
        self._structure = jax.tree.structure(shapes)

    @property
    def is_compiling(self) -> bool:
        return not self._run.done()

    def __call__(self, arrays: list[jax.Array]) -> Result:
        results = jax.tree.leaves(self._run.result()(arrays))
        return jax.tree.unflatten(
            self._structure, [x if _is_key(x) else np.asarray(x) for x in results]
        )


@cache.cached
def _program(
    function: Callable, structure: PyTreeDef, static: Hashable, types: tuple, device: Any
) -> _Program:
    key = keys.key(function, structure, static, types, device.id, cores.count())
    if entry := disk_cache.read(key):
        run = background.finished(_loaded(entry, device))
        return _Program(_rebuilt(entry.facts["results"]), run)
    lowered = _jitted(function, structure, static).lower(_examples(types))
    shapes = _plain(lowered.out_info)
    # A call out of the program, as to LAPACK, needs what only its lowering has set up.
    key = key and (None if "custom_call" in lowered.as_text() else key)
    return _Program(shapes, background.started(partial(_compiled, lowered, key, shapes)))


def _loaded(entry: Entry, device: Any) -> Flat:
    (code, *stored), used = entry.parts, entry.facts["used"]
    places: Any = jax.sharding.make_single_device_sharding(device)
    loaded = device.client.deserialize_executable(code, places._internal_device_list)
    constants = [
        jax.device_put(np.frombuffer(content, each.dtype).reshape(each.shape), device)
        for content, each in zip(stored, _rebuilt(entry.facts["constants"]), strict=True)
    ]

    def run(arrays: list[jax.Array]) -> Any:
        given = [jax.random.key_data(x) if _is_key(x) else x for x in arrays]
        return loaded.execute([*constants, *(given[i] for i in used)])

    return run


def _is_key(array: jax.Array | jax.ShapeDtypeStruct) -> bool:
    """XLA knows a random key only by its words, and NumPy not at all."""
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _compiled(lowered: jax.stages.Lowered, key: str | None, shapes: object) -> Flat:
    compiled = lowered.compile()
    if key:
        with suppress(keys.UnkeyableError):
            disk_cache.write(key, _entry(compiled, shapes))
    return compiled


def _entry(compiled: jax.stages.Compiled, shapes: object) -> Entry:
    """JAX drops the arguments that a program does not use, and passes its large constants first."""
    executable: Any = compiled.runtime_executable()
    constants = [np.asarray(each) for each in compiled._params.const_args]
    used = [i for i, place in enumerate(compiled.input_shardings[0][0]) if place is not None]
    facts = {
        "results": _described(shapes),
        "constants": _described(_plain(constants)),
        "used": used,
    }
    code = executable.client.serialize_executable(executable)
    return Entry(facts, (code, *(each.tobytes() for each in constants)))


def _described(node: Any) -> list[Any]:
    """A pytree of shapes as JSON. Its containers must be Python's or ours."""
    kind = type(node)
    if node is None or (kind is jax.ShapeDtypeStruct and not _is_key(node)):
        return ["none"] if node is None else ["array", node.shape, node.dtype.name]
    if kind is dict and all(type(name) is str for name in node):
        return ["dict", {name: _described(each) for name, each in node.items()}]
    if kind in (list, tuple) or (isinstance(node, tuple) and _is_ours(kind.__module__)):
        return [kind.__name__, list(map(_described, node)), kind.__module__]
    raise keys.UnkeyableError(kind)


def _rebuilt(described: list[Any]) -> Any:
    match described:
        case ["array", shape, dtype]:
            return jax.ShapeDtypeStruct(shape, jax.numpy.dtype(dtype))
        case ["dict", items]:
            return {name: _rebuilt(each) for name, each in items.items()}
        case [name, items, module]:
            kind = getattr(sys.modules[module], name)
            return getattr(kind, "_make", kind)(map(_rebuilt, items))
    return None


def _is_ours(module: str) -> bool:
    return module.startswith("annealjax.")
