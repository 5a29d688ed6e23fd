"""Gaussian noise as a pure function of (key, replica, step, coordinate).

Each replica has its own Threefry key. The counter (step, pair of coordinates) gives two random
words, and Box-Muller turns them into two normals. Nothing else can change a draw.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from annealjax import checks, limits, polynomials

Pairs = tuple[Array, Array]

FOR_ACCEPTING, FOR_INTERACTING = 0, 1

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
# Threefry's authors know of no statistical flaw from 13 rounds on; 20 adds a margin.
_KEY_ROUNDS, _NOISE_ROUNDS = 20, 13
_PARITY = np.uint32(0x1BD11BDA)
# `jax.random.split` counts up from 0, so streams count up from here and never meet it.
_FIRST_STREAM = np.uint32(0xA0000000)
# The counters of normals lie below this.
_FIRST_INTEGER = np.uint32(2**31)


def key_words(key: Any) -> Any:
    """The two words of a seed or of a JAX key of either style; seed n is `jax.random.key(n)`."""
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        if not 0 <= key < 2**64:
            raise ValueError(f"key must be from 0 to 2**64 - 1, got {key}")
        return np.array(divmod(int(key), 2**32), np.uint32)
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    if dtype is not None and shape == () and jnp.issubdtype(dtype, jax.dtypes.prng_key):
        words = jax.random.key_data(key)
        return words if words.shape == (2,) else jax.random.bits(key, (2,), np.uint32)
    if dtype is not None and shape == () and jnp.issubdtype(dtype, jnp.integer):
        return jax.random.key_data(jax.random.key(key, impl="threefry2x32"))
    if dtype == np.uint32 and shape == (2,):
        return key
    shown = f"an array of shape {shape}" if checks.is_traced(key) or shape else repr(key)
    raise TypeError(f"key must be an integer or one JAX key, got {shown}")


def jax_key(words: Any) -> Array:
    """The JAX key with these two words."""
    return jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32")


def threefry(key: tuple[Array, Array], first: Any, second: Any, rounds: int) -> tuple[Array, Array]:
    """Threefry-2x32 as flat arithmetic. With 20 rounds it is JAX's own generator."""
    schedule = key[0], key[1], key[0] ^ key[1] ^ _PARITY
    first, second = first + schedule[0], second + schedule[1]
    for done in range(1, rounds + 1):
        distance = _ROTATIONS[(done - 1) % 8]
        first = first + second
        second = first ^ ((second << np.uint32(distance)) | (second >> np.uint32(32 - distance)))
        if done % 4 == 0:
            group = done // 4
            first = first + schedule[group % 3]
            second = second + (schedule[(group + 1) % 3] + np.uint32(group))
    return first, second


def replica_key(words: Array, replica: Any, stream: Any) -> tuple[Array, Array]:
    """A replica's own key. Cells of a sweep that use one stream share their noise."""
    counter = _FIRST_STREAM + stream, replica.astype(np.uint32)
    return threefry((words[0], words[1]), *counter, _KEY_ROUNDS)


def normal(key: Pairs, step: Array, index: Array, dtype: Any) -> Array:
    """A step's normals at these flat indices, each computed alone so that it needs no storage."""
    words = threefry(key, step.astype(np.uint32), index >> np.uint32(1), _NOISE_ROUNDS)
    return jnp.where(index & np.uint32(1) == 0, *box_muller(*words, np.dtype(dtype)))


def uniform(key: Pairs, step: Array, purpose: int, dtype: np.dtype) -> Array:
    """A step's number strictly between 0 and 1, from a counter that no normal uses."""
    word, _ = threefry(key, step.astype(np.uint32), np.uint32(2**32 - 1 - purpose), _NOISE_ROUNDS)
    return _signed(word >> np.uint32(9)).astype(dtype) * 2.0**-23 + 2.0**-24


def integers(key: Pairs, step: Array, draws: range, limit: int) -> Array:
    """Some of a step's whole numbers below a limit. The first draw has an even number."""
    pairs = np.arange(draws.start, draws.stop, 2, dtype=np.uint32) // 2 + _FIRST_INTEGER
    words = threefry(key, step.astype(np.uint32), pairs, _NOISE_ROUNDS)
    return _signed(lax.rem(jnp.concatenate(words)[: len(draws)], np.uint32(limit)))


def random_words(key: Pairs, step: Array, size: int) -> Pairs:
    """Two words for each pair of coordinates."""
    limits.check_count("normals in a step", size)
    pairs = np.arange((size + 1) // 2, dtype=np.uint32)
    return threefry(key, step.astype(np.uint32), pairs, _NOISE_ROUNDS)


def interleave(pairs: Pairs, shape: tuple[int, ...]) -> Array:
    """Pairs as one array. XLA vectorises this selection, and would not vectorise a stack."""
    paired = jnp.where(np.array([True, False]), pairs[0][:, None], pairs[1][:, None])
    return paired.ravel()[: math.prod(shape)].reshape(shape)


def _radius(word: Array, dtype: np.dtype) -> Array:
    uniform = _signed(word >> np.uint32(1)).astype(dtype) * 2.0**-31 + 2.0**-32
    return jnp.sqrt(-2 * jnp.log(uniform))


def _on_circle(radius: Array, angle: Array) -> Pairs:
    sine, cosine = (
        polynomials.horner(angle * angle, polynomials.economized(series, 0, 2.47, angle.dtype))
        for series in (polynomials.sine, polynomials.cosine)
    )
    return radius * cosine, radius * angle * sine


def box_muller(
    first: Array,
    second: Array,
    dtype: np.dtype,
    radius_of: Callable[[Array, np.dtype], Array] = _radius,
    on_circle: Callable[[Array, Array], Pairs] = _on_circle,
) -> Pairs:
    """Two normals from two words: 31 bits of radius, which reach 6.66σ, and 33 bits of angle."""
    radius = radius_of(first, dtype)
    # A half circle needs no argument reduction, and the spare bit chooses which half.
    radius = jnp.where(first & np.uint32(1) == 0, radius, -radius)
    return on_circle(radius, _signed(second).astype(dtype) * (math.pi * 2.0**-32))


def _signed(word: Array) -> Array:
    return lax.bitcast_convert_type(word, np.int32)
