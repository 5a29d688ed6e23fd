"""The matrices A and λ of generalized dynamics.

The memory Z is stored as rows that A mixes: k rows of n for a k×k block, which acts on every
coordinate alike, and m numbers for a dense m×m matrix.
"""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import checks
from annealjax.methods import linear

_LARGEST_IMPLIED_BLOCK = 8


class IdentityPlusOnes(eqx.Module):
    """a·I + b·11ᵀ of size 2n×2n. It has two eigenvalues, so it costs O(n) to apply."""

    identity: float = eqx.field(static=True)
    ones: float = eqx.field(static=True)


Matrix = Array | IdentityPlusOnes

NAMED: dict[str, Any] = {
    "A1": np.array([[1.0]]),
    "A2": np.array([[1.9, 0.4], [0.1, 0.1]]),
    "A3": np.array([[1.0, 0.5], [0.5, 1.0]]),
    "A4": IdentityPlusOnes(0.998, 0.002),
}


def as_matrix(value: Any) -> Matrix:
    """A checked matrix, from a name or an array."""
    if isinstance(value, str):
        return NAMED[checks.choice("matrix", value, NAMED)]
    if isinstance(value, IdentityPlusOnes):
        return value
    matrix = checks.real_array("matrix", value)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(f"matrix must be square, or one of A1 to A4; got shape {matrix.shape}")
    if not checks.is_traced(matrix):
        if not np.isfinite(matrix).all():
            raise ValueError("matrix must be finite")
        lowest = np.linalg.eigvalsh(matrix + matrix.T)[0]
        if lowest <= 0:
            raise ValueError(
                f"matrix + matrixᵀ must be positive definite, but has eigenvalue {lowest:.3g}"
            )
    return matrix


def as_coupling(value: Any) -> Array | None:
    """A checked coupling: None for [I; 0], k numbers for a block, or m×n for a dense matrix."""
    if value is None:
        return None
    coupling = checks.real_array("coupling", value)
    if coupling.ndim not in (1, 2) or not coupling.size:
        raise ValueError(f"coupling must be a vector or a matrix, got shape {coupling.shape}")
    if not checks.is_traced(coupling):
        columns = coupling.reshape(len(coupling), -1)
        if not np.isfinite(columns).all() or np.linalg.matrix_rank(columns) < columns.shape[1]:
            raise ValueError(f"coupling must be finite and have rank {columns.shape[1]}")
    return coupling


def check_pair(matrix: Matrix, coupling: Array | None) -> None:
    """Refuse a matrix and a coupling that do not fit each other."""
    size = rows(matrix)
    if coupling is None and size > _LARGEST_IMPLIED_BLOCK:
        raise ValueError(
            f"a {size}×{size} matrix needs a coupling: of shape ({size}, n) if it is dense, "
            f"or of shape ({size},) if it is a block that acts on every coordinate"
        )
    if coupling is not None and len(coupling) != size:
        raise ValueError(f"coupling has {len(coupling)} rows, but the matrix has {size}")
    if coupling is not None and coupling.ndim == 2 and isinstance(matrix, IdentityPlusOnes):
        raise ValueError("A4 takes a coupling of two numbers; give a dense matrix as an array")


def name_of(matrix: Matrix) -> str | None:
    """The name of one of A1 to A4, and None for any other matrix."""
    return next((name for name, named in NAMED.items() if eqx.tree_equal(named, matrix)), None)


def rows(matrix: Matrix) -> int:
    """How many rows of memory the matrix acts on."""
    return 2 if isinstance(matrix, IdentityPlusOnes) else len(matrix)


def reduced(matrix: Matrix, dimension: int, dtype: Any) -> Array:
    """The small matrix on which functions of A are computed; `apply` takes the results."""
    if isinstance(matrix, IdentityPlusOnes):
        along_ones = matrix.identity + 2 * dimension * matrix.ones
        return jnp.asarray(np.diag([matrix.identity, along_ones]), dtype)
    return matrix


def apply(matrix: Matrix, function_of_it: Array, memory: Array) -> Array:
    """Multiply the memory by a function of A that was computed on `reduced(matrix)`."""
    if isinstance(matrix, IdentityPlusOnes):
        across, along = function_of_it[0, 0], function_of_it[1, 1]
        return across * memory + (along - across) * memory.mean()
    return linear.multiply(function_of_it, memory)
