"""Short sorts, as a fixed network of comparisons, so that all lanes do the same."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_LONGEST = 128


def _sort(*operands: Array, dimension: int, num_keys: int, **_: Any) -> list[Array]:
    length, rows = operands[0].shape[dimension], [jnp.moveaxis(x, dimension, 0) for x in operands]
    if length > _LONGEST:
        raise NotImplementedError(f"the kernel sorts at most {_LONGEST} numbers, not {length}")
    # The old place breaks ties, which keeps the sort stable.
    ties = [lax.broadcasted_iota(np.int32, rows[0].shape, 0)] * (len(rows) > num_keys)
    rows = [*rows[:num_keys], *ties, *rows[num_keys:]]
    for low, high in _layers(length):
        rows = _exchanged(rows, num_keys + len(ties), low, high)
    del rows[num_keys : num_keys + len(ties)]
    return [jnp.moveaxis(x, 0, dimension) for x in rows]


def _layers(length: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batcher's odd-even merge sort, as rounds of pairs that share no element."""
    levels = max(length - 1, 0).bit_length()
    for run in 2 ** np.arange(levels):
        for gap in run >> np.arange(int(run).bit_length()):
            low = np.arange(length - gap)
            is_paired = (low // gap % 2 == int(gap < run)) & (
                low // (2 * run) == (low + gap) // (2 * run)
            )
            if is_paired.any():
                yield low[is_paired], low[is_paired] + gap


def _exchanged(rows: list[Array], keys: int, low: np.ndarray, high: np.ndarray) -> list[Array]:
    firsts, seconds = [x[low] for x in rows], [x[high] for x in rows]
    swaps = _precedes(seconds[:keys], firsts[:keys])
    places = np.arange(len(rows[0])) + 2 * len(low)
    places[np.append(low, high)] = np.arange(2 * len(low))
    return [
        jnp.concatenate([lax.select(swaps, b, a), lax.select(swaps, a, b), old])[places]
        for a, b, old in zip(firsts, seconds, rows, strict=True)
    ]


def _precedes(left: Sequence[Array], right: Sequence[Array]) -> Array:
    """By the first key in which they differ, with NaN last."""

    def is_less(a: Array, b: Array) -> Array:
        return ~(a >= b) & (a == a) if a.dtype.kind == "f" else a < b

    if len(left) == 1:
        return is_less(left[0], right[0])
    later = _precedes(left[1:], right[1:])
    return is_less(left[0], right[0]) | (~is_less(right[0], left[0]) & later)


def _top_k(x: Array, *, k: int, axis: int = -1, **_: Any) -> list[Array]:
    axis %= x.ndim
    # Rising, and then turned round, with the first of equal numbers last.
    backwards = -lax.broadcasted_iota(np.int32, x.shape, axis)
    values, backwards = _sort(x, backwards, dimension=axis, num_keys=2)
    return [
        lax.slice_in_dim(jnp.flip(each, axis), 0, k, axis=axis) for each in (values, -backwards)
    ]


def _ranked(x: Array) -> Array:
    """Integers in the total order of floats, which has -0 before 0 and NaN at its ends."""
    if x.dtype.kind != "f":
        return x
    bits = lax.bitcast_convert_type(x, np.dtype(f"i{x.dtype.itemsize}"))
    return jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


RULES: dict[str, Callable[..., Any]] = {
    "sort": _sort,
    "top_k": _top_k,
    "lt_to": lambda x, y: _ranked(x) < _ranked(y),
    "le_to": lambda x, y: _ranked(x) <= _ranked(y),
    "eq_to": lambda x, y: _ranked(x) == _ranked(y),
}
