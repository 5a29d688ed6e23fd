"""Factors of small matrices, and solving with them. Pivots are chosen by masks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

_LARGEST = 16


def _check_size(matrix: Array) -> None:
    if not 0 < min(matrix.shape[-2:]) <= max(matrix.shape[-2:]) <= _LARGEST:
        sizes = f"{_LARGEST}×{_LARGEST}, not {matrix.shape[-2]}×{matrix.shape[-1]}"
        raise NotImplementedError(f"the kernel factors and solves matrices of up to {sizes}")


def _batched(function: Callable[..., Any], axes: int) -> Callable[..., Any]:
    for _ in range(axes):
        function = jax.vmap(function)
    return function


def _cholesky(matrix: Array) -> Array:
    def factor(rest: Array) -> Array:
        columns = []
        for k in range(len(rest)):
            column = rest[:, 0] * (1 / jnp.sqrt(rest[0, 0]))
            rest = rest[1:, 1:] - column[1:, None] * column[None, 1:].conj()
            columns.append(jnp.pad(column, (k, 0)))
        # A failure reaches the last pivot, and JAX then makes every entry NaN.
        return jnp.where(columns[-1][-1].real > 0, jnp.stack(columns, axis=1), np.nan)

    _check_size(matrix)
    return _batched(factor, matrix.ndim - 2)(matrix)


def _swapped(rows: Array, chosen: Array) -> tuple[Array, Array]:
    """The chosen row, and those after the first with the first in its place."""
    is_chosen = (np.arange(len(rows)) == chosen).reshape(-1, *[1] * (rows.ndim - 1))
    row = jnp.where(is_chosen, rows, 0).sum(axis=0, dtype=rows.dtype)
    return row, jnp.where(is_chosen[1:], rows[0], rows[1:])


def _lu(matrix: Array) -> tuple[Array, Array, Array]:
    def factor(rest: Array) -> tuple[Array, Array, Array]:
        rows, pivots, height = [], [], len(rest)
        for k in range(min(rest.shape)):
            pivots.append(k + jnp.argmax(abs(rest[:, k])).astype(np.int32))
            row, rest = _swapped(rest, pivots[-1] - k)
            shares = rest[:, k : k + 1] * (1 / jnp.where(row[k] == 0, 1, row[k]))
            reduced = rest[:, k + 1 :] - shares * row[None, k + 1 :]
            rest = jnp.concatenate([rest[:, :k], shares, reduced], axis=1)
            rows.append(row[None])
        swaps = jnp.stack(pivots)
        return jnp.concatenate([*rows, rest]), swaps, _permutation(height, swaps)

    _check_size(matrix)
    return _batched(factor, matrix.ndim - 2)(matrix)


def _permutation(size: int, pivots: Array) -> Array:
    rest, order = jnp.arange(size, dtype=np.int32), []
    for k in range(len(pivots)):
        first, rest = _swapped(rest, pivots[k] - k)
        order.append(first[None])
    return jnp.concatenate([*order, rest])


def _lu_pivots_to_permutation(pivots: Array, *, permutation_size: int) -> Array:
    return _batched(partial(_permutation, permutation_size), pivots.ndim - 1)(pivots)


def _triangular_solve(matrix: Array, given: Array, **parameters: bool) -> Array:
    """Every case is turned into a lower triangle on the left."""
    _check_size(matrix)
    is_left = parameters["left_side"]
    is_turned = parameters["transpose_a"] == is_left
    matrix = matrix.conj() if parameters["conjugate_a"] else matrix
    matrix, rest = matrix.mT if is_turned else matrix, given if is_left else given.mT
    order = slice(None, None, 1 if parameters["lower"] != is_turned else -1)
    matrix, rest, rows = matrix[..., order, order], rest[..., order, :], []
    for k in range(matrix.shape[-1]):
        row, pivot = rest[..., :1, :], matrix[..., k : k + 1, k : k + 1]
        rows.append(row if parameters["unit_diagonal"] else row * (1 / pivot))
        rest = rest[..., 1:, :] - matrix[..., k + 1 :, k : k + 1] * rows[-1]
    solution = jnp.concatenate(rows, axis=-2)[..., order, :]
    return solution if is_left else solution.mT


def _custom_linear_solve(*operands: Array, const_lengths: Any, jaxprs: Any) -> list[Array]:
    """Its derivatives have been taken by now, so only the solver matters."""
    first = const_lengths.matvec + const_lengths.vecmat
    constants = operands[first : first + const_lengths.solve]
    return core.jaxpr_as_fun(jaxprs.solve)(*constants, *operands[sum(const_lengths) :])


RULES: dict[str, Callable[..., Any]] = {
    "cholesky": _cholesky,
    "lu": _lu,
    "lu_pivots_to_permutation": _lu_pivots_to_permutation,
    "triangular_solve": _triangular_solve,
    "custom_linear_solve": _custom_linear_solve,
}
