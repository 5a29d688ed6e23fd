"""A convolution as the product of its windows, which are views, and its kernel."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def _convolution(signal: Array, kernel: Array, **parameters: Any) -> Array:
    layout = parameters["dimension_numbers"]
    signal, kernel = signal.transpose(layout.lhs_spec), kernel.transpose(layout.rhs_spec)
    windows, rank = _windows(signal, kernel.shape[2:], parameters), signal.ndim - 2
    batch, features, *places = windows.shape[: 2 + rank]
    # At most one kind of group is in use.
    of_batch, of_features = parameters["batch_group_count"], parameters["feature_group_count"]
    groups, taps = of_batch * of_features, kernel[0, 0].size
    split = of_batch, batch // of_batch, of_features, features // of_features, -1, taps
    grouped = jnp.moveaxis(windows.reshape(split), 2, 1).reshape(groups, split[1], *split[3:])
    weights = kernel.reshape(groups, -1, kernel.shape[1], taps)
    wanted = parameters["preferred_element_type"] or signal.dtype
    result = jnp.einsum("gbfpt,goft->bgop", grouped, weights, preferred_element_type=wanted)
    return result.reshape(split[1], -1, *places).transpose(np.argsort(layout.out_spec).tolist())


def _windows(signal: Array, sizes: tuple[int, ...], parameters: dict[str, Any]) -> Array:
    """Of shape (batch, features, places along each axis, taps along each axis)."""
    edges = zip(parameters["padding"], parameters["lhs_dilation"], strict=True)
    padding = [(0, 0, 0)] * 2 + [(low, high, spread - 1) for (low, high), spread in edges]
    padded, rank = lax.pad(signal, signal.dtype.type(0), padding), len(sizes)
    indices = []
    for axis, size in enumerate(sizes):
        taps = np.arange(size) * parameters["rhs_dilation"][axis]
        starts = np.arange(0, padded.shape[2 + axis] - taps[-1], parameters["window_strides"][axis])
        others = [i for i in range(2 * rank) if i % rank != axis]
        indices.append(np.expand_dims(starts[:, None] + taps, others))
    return padded[:, :, *indices] if indices else padded


RULES = {"conv_general_dilated": _convolution}
