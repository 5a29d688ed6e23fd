"""Keys of the disk cache. What is not known to be told apart soundly gets no key."""

import enum
import hashlib
import os
import sys
from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any

import equinox as eqx
import jax
import jaxlib
import llvmlite.binding
import numpy as np
from jax import sharding
from jax.extend import core
from jax.tree_util import PyTreeDef

from annealjax import disk_cache, jaxprs, release, tracing
from annealjax.compiler.llvm.cpu import processor

# Read now, since the files may be upgraded under a process that has loaded the old ones.
_SOURCE = release.source_digest()
_VERSIONED = ("annealjax", "jax", "jaxlib", "numpy", "equinox", "builtins")
_TOLD_BY_REPR = (sharding.Sharding, sharding.Mesh, sharding.AbstractMesh, sharding.PartitionSpec)


class UnkeyableError(Exception):
    """Something may shape the code in a way that cannot be written down."""


def key(*what: object) -> str | None:
    """A name for the code that follows from some values, here and with these settings."""
    if disk_cache.folder() is None:
        return None
    try:
        words = list(_words((what, surroundings())))
    except UnkeyableError:
        return None
    return hashlib.sha256("\0".join(words).encode()).hexdigest()


def surroundings() -> dict[str, object]:
    """All else that shapes code."""
    return {
        "source": _SOURCE,
        "libraries": [each.__version__ for each in (jax, jaxlib, eqx, np, llvmlite)],
        "LLVM": llvmlite.binding.llvm_version_info,
        "Python": sys.version,
        "processor": tuple(processor.host()),
        "settings": [repr(sorted(jax.config.values.items())), os.environ.get("XLA_FLAGS")],
    }


def _words(value: Any) -> Iterator[str]:
    kind = type(value)
    if value is None or kind in (bool, int, float, complex, str, range, slice):
        yield repr(value)
    elif kind is bytes:
        yield f"bytes {hashlib.sha256(value).hexdigest()}"
    elif isinstance(value, np.dtype | np.generic | enum.Enum):
        yield f"{kind.__name__} {value!r}"
    elif isinstance(value, jax.core.ShapedArray):
        yield f"{value.dtype} {value.shape} {value.weak_type} {value.sharding.spec}"
    else:
        name, parts = _opened(value)
        yield f"{name} {len(parts)}"
        for part in parts:
            yield from _words(part)


def _opened(value: Any) -> tuple[str, tuple | list]:
    """A name for a compound value, and its parts."""
    if isinstance(value, tuple | list):
        return type(value).__name__, value
    if isinstance(value, dict):
        return "dict", list(value.items())
    if isinstance(value, frozenset | set):
        return "set", sorted("\0".join(_words(each)) for each in value)
    if isinstance(value, PyTreeDef):
        return "tree", [_node(value.node_data()), *value.children()]
    if isinstance(value, tracing.Program):
        _check_primitives(value.jaxpr)
        return "program", [value.fingerprint, value.out_tree]
    if isinstance(value, np.ndarray | jax.Array) and value.dtype != object:
        return "array", [tracing.fingerprint_of(value)]
    if hasattr(value, "__qualname__"):
        return _public_name(value), []
    name = _public_name(type(value))
    if isinstance(value, _TOLD_BY_REPR) or name.endswith("UnspecifiedValue"):
        return name, [repr(value)]
    if not hasattr(value, "__dict__") or name.startswith("builtins"):
        raise UnkeyableError(name)
    return name, [vars(value)]


def _node(data: tuple[type, Any] | None) -> object:
    """A user's own container only carries arrays to programs that were traced with it."""
    if data is None or _is_versioned(data[0]):
        return data
    if any(base.__module__.startswith("annealjax.") for base in data[0].__mro__):
        raise UnkeyableError(data[0])
    return "container"


def _is_versioned(named: Any) -> bool:
    return str(getattr(named, "__module__", "")).partition(".")[0] in _VERSIONED


def _public_name(named: Any) -> str:
    """The name of a class or function whose behaviour the versions settle. No closure has one."""
    found = sys.modules.get(named.__module__) if _is_versioned(named) else None
    for part in named.__qualname__.split("."):
        found = getattr(found, part, None)
    if named not in (found, type(None)):
        raise UnkeyableError(named)
    return f"{named.__module__}.{named.__qualname__}"


def _check_primitives(jaxpr: core.Jaxpr) -> None:
    """A program knows a primitive only by name, which says nothing of a library's own."""
    for primitive in {each.primitive for each in jaxprs.equations(jaxpr)} - _jax_primitives():
        raise UnkeyableError(primitive)


def _jax_primitives() -> set[core.Primitive]:
    homes = ("jax._src.", "jax.experimental.sparse.")
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(homes)]
    return _primitives_in(tuple(modules))


@cache
def _primitives_in(modules: tuple[ModuleType, ...]) -> set[core.Primitive]:
    named = (item for module in modules for item in vars(module).items())
    return {x for name, x in named if name.endswith("_p") and isinstance(x, core.Primitive)}
