"""The one cache of traced and compiled code. It is bounded, and drops what was used longest ago.

JAX keeps what it compiles for as long as the function lives. So code that depends on a user's
program is jitted through a function that only this cache holds.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import jax
from jax.tree_util import PyTreeDef

Function = TypeVar("Function", bound=Callable[..., object])
Result = TypeVar("Result")
Tree = TypeVar("Tree")

# An objective takes up to four: its split, its start, its loop and its kernel.
_ENTRIES = 256


@functools.lru_cache(maxsize=_ENTRIES)
def _entry(build: Callable[..., Any], key: tuple[Hashable, ...], _x64: bool) -> Any:
    return build(*key)


info, clear = _entry.cache_info, _entry.cache_clear


def cached(build: Function) -> Function:
    """Keep a function's results here. Its arguments are hashable, and given by position."""
    return cast(
        Function, functools.wraps(build)(lambda *key: _entry(build, key, jax.enable_x64.value))
    )


def call_jitted(function: Callable[[Tree, Any], Result], tree: Tree, static: Hashable) -> Result:
    """`function(tree, static)` under `jit`, for a tree that may hold users' programs."""
    leaves, structure = jax.tree.flatten(tree)
    return _jitted(function, structure, static)(leaves)


@cached
def _jitted(
    function: Callable[[Any, Any], Result], structure: PyTreeDef, static: Hashable
) -> Callable[[list[jax.Array]], Result]:
    return jax.jit(lambda leaves: function(jax.tree.unflatten(structure, leaves), static))
