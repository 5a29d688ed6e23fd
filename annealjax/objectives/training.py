"""A small network and data to train it on."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, nn

from annealjax.objectives.benchmark import Benchmark, Minimum

Examples = tuple[Any, Any]


def spirals() -> Examples:
    """1,024 points of the plane on two noisy arms of a spiral, and each one's arm as -1 or 1."""
    # Only NumPy's first generator promises the same numbers in every release.
    random = np.random.RandomState(0)
    labels, radii = np.resize([-1.0, 1.0], 1024), 3 * np.sqrt(random.uniform(size=1024))
    arms = (labels * radii)[:, None] * np.stack([np.cos(2.5 * radii), np.sin(2.5 * radii)], axis=1)
    return np.float32(arms + 0.15 * random.normal(size=arms.shape)), np.float32(labels)


DATA = {"spirals": spirals}


def _loss(x: Array, examples: Examples | None = None) -> Array:
    """The logistic loss of one layer of tanh units, on `spirals` or on the examples given.

    Each unit has a weight for each input, a bias and a weight in the output.
    """
    inputs, labels = spirals() if examples is None else examples
    width = inputs.shape[1] + 2
    if x.size % width:
        raise ValueError(f"the network has {width} coordinates for each unit, got {x.size}")
    rows = x.reshape(width, -1)
    hidden = jnp.tanh(jnp.matmul(inputs, rows[:-2], precision="highest") + rows[-2])
    return jnp.mean(nn.softplus(-labels * jnp.matmul(hidden, rows[-1], precision="highest")))


@dataclasses.dataclass(frozen=True)
class _Network(Benchmark):
    def __call__(self, x: Any, examples: Examples | None = None) -> Array:
        return _loss(jnp.ravel(jnp.asarray(x)) * 1.0, examples)


network = _Network("network", _loss, (-1, 1), lambda _: Minimum(None, None))
