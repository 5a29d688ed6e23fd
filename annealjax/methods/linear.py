"""Small dense matrices, accurate in float32 and smooth at repeated eigenvalues."""

import functools
import operator

import jax
import jax.numpy as jnp
from jax import Array

# Up to this size, sums of products beat a library call and fuse with their neighbours.
_SMALL = 4
_DOUBLINGS = 40


def multiply(matrix: Array, rows: Array) -> Array:
    """`matrix @ rows` in full precision on every device. A row may have any shape."""
    if matrix.shape == (1, 1):
        return matrix.reshape(()) * rows
    if matrix.shape[1] > _SMALL:
        return jnp.tensordot(matrix, rows, 1, precision="highest")
    columns = matrix.reshape(*matrix.shape, *[1] * (rows.ndim - 1))
    terms = (columns[:, j] * rows[j : j + 1] for j in range(matrix.shape[1]))
    return functools.reduce(operator.add, terms)


def expm1(generator: Array, time: Array) -> Array:
    """exp(time·generator) - I, for any time from 0 to ∞ if the generator is stable.

    Scaling and squaring is done on the difference from I, so short times keep their digits.
    """
    if generator.shape == (1, 1):
        return jnp.expm1(time * generator)
    # By this time every mode has decayed, and up to it two terms of the series are exact.
    longest = 2.0 ** (_DOUBLINGS - 8) / jnp.maximum(jnp.abs(generator).sum(), 1e-20)
    small = generator * (jnp.minimum(time, jax.lax.stop_gradient(longest)) * 2.0**-_DOUBLINGS)
    difference = small + multiply(small, small) / 2
    return jax.lax.fori_loop(0, _DOUBLINGS, lambda _, d: 2 * d + multiply(d, d), difference)


def cholesky(matrix: Array) -> Array:
    """L with LLᵀ = matrix. A pivot that rounding has made negative gives a zero column."""
    if matrix.shape == (1, 1):
        return jnp.where(matrix > 0, jnp.sqrt(jnp.where(matrix > 0, matrix, 1)), 0)
    index = jnp.arange(len(matrix))

    def eliminate(rest: Array, j: Array) -> tuple[Array, Array]:
        usable = rest[j, j] > 0
        root = jnp.sqrt(jnp.where(usable, rest[j, j], 1))
        column = jnp.where(usable & (index >= j), rest[:, j] / root, 0)
        return rest - column[:, None] * column[None, :], column

    return jax.lax.scan(eliminate, matrix, index, unroll=len(matrix) <= _SMALL)[1].T
