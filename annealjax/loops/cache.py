"""Traced and compiled code in memory. The cache is bounded, and drops what was used longest ago.

JAX keeps what it compiles for as long as the function lives. So code that depends on a user's
program is jitted through a function that only this cache holds.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any, cast

import jax

# An objective takes about five: its split, its start twice, its loop and its kernel.
_ENTRIES = 320


@functools.lru_cache(maxsize=_ENTRIES)
def _entry(build: Callable[..., Any], key: tuple[Hashable, ...], _x64: bool) -> Any:
    return build(*key)


info, clear = _entry.cache_info, _entry.cache_clear


def cached[Function: Callable[..., object]](build: Function) -> Function:
    """Keep a function's results here. Its arguments are hashable, and given by position."""
    return cast(
        Function, functools.wraps(build)(lambda *key: _entry(build, key, jax.enable_x64.value))
    )
