"""Jobs of many shapes, and the plain JAX that a good user would write for each."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

import annealjax as aj
from annealjax import objectives
from annealjax.methods.annealer import AnnealerState

_DATA = np.random.default_rng(0).normal(size=(1000, 8)).astype(np.float32)
_LABELS = (_DATA[:, 0] > 0).astype(np.float32)
_SITES = 1.12 * np.array(list(itertools.product(range(4), range(4), range(3))))
_COMMON = {"step_size": 0.002, "energy": 0.3, "start_temperature": 0.3}


def likelihood(weights: Any) -> Any:
    """Logistic regression on 1,000 points."""
    logits = _DATA @ weights
    return jnp.sum(jnp.logaddexp(0, logits) - _LABELS * logits) / 100


def network(layers: Any) -> Any:
    """An 8-16-1 network on 128 points."""
    hidden = jnp.tanh(_DATA[:128] @ layers["weight"] + layers["bias"])
    return jnp.mean((hidden @ layers["out"] - _LABELS[:128]) ** 2)


def predators(rates: Any) -> Any:
    """Lotka-Volterra, by 200 Euler steps, against data."""

    def step(y: Any, seen: Any) -> Any:
        y = y + 0.02 * y * jnp.stack([rates[0] - rates[1] * y[1], rates[2] * y[0] - rates[3]])
        return y, (jnp.tanh(y[0]) - seen) ** 2

    return jax.lax.scan(step, jnp.ones(2), _DATA[:200, 0])[1].mean() + rates @ rates


def leaves(tree: Any) -> Any:
    """Rastrigin on many small arrays."""
    return sum(map(objectives.rastrigin, tree.values()))


@dataclasses.dataclass(frozen=True)
class Case:
    """One call of `anneal`, or of `sweep` if it has energies."""

    fun: Callable[[Any], Any] = objectives.ackley
    start: Any = dataclasses.field(default_factory=lambda: np.ones(10))
    method: Any = aj.ksa
    keywords: dict[str, Any] = dataclasses.field(default_factory=dict)
    replicas: int = 1000
    steps: int = 2000
    wide: bool = False
    bounds: Any = None
    record: dict[str, Any] = dataclasses.field(default_factory=dict)
    energies: Any = None

    def ours(self, backend: str) -> Callable[[], Any]:
        """The call as users make it."""
        arguments = self.fun, self.start, self.method(**_COMMON | self.keywords)
        options = {name: getattr(self, name) for name in ("steps", "replicas", "bounds", "record")}
        if self.energies is None:
            return lambda: aj.anneal(*arguments, **options, backend=backend).best_value
        return lambda: aj.sweep(*arguments, {"energy": self.energies}, **options, backend=backend)

    def plain(self) -> Callable[[], Any]:
        """`jit`, `vmap` and `scan` around the same formulas, with no check for divergence."""
        run = jax.vmap(self._replica, (None, 0))
        keys = jax.random.split(jax.random.key(0), self.replicas)
        run = jax.jit(run if self.energies is None else jax.vmap(run, (0, None)))
        return lambda: run(_COMMON["energy"] if self.energies is None else self.energies, keys)

    def _replica(self, energy: Any, key: Any) -> Any:
        start, unravel = ravel_pytree(self.start)
        annealer = self.method(**_COMMON | self.keywords | {"energy": energy}).prepared(start.dtype)

        def step(carried: Any, row: Any) -> Any:
            (x, state, best, best_x, extra), (count, coefficients) = carried, row
            value, gradient = jax.value_and_grad(lambda x: self.fun(unravel(x)))(x)
            shape = annealer.dynamics.noise_shape(x.shape)
            noise = jax.random.normal(jax.random.fold_in(key, count), shape)
            move, state = annealer.step(coefficients, state, value, gradient, noise)
            best, best_x = jnp.minimum(value, best), jnp.where(value < best, x, best_x)
            x, state = self._bounced(x + move, state)
            extra = extra + x if "tail_mean" in self.record else extra
            if "first_hit" in self.record:
                extra = jnp.where((extra == 0) & (value < self.record["first_hit"]), count, extra)
            return (x, state, best, best_x, extra), value if "trace" in self.record else None

        counts = jnp.arange(self.steps)
        rows = counts, jax.vmap(lambda count: annealer.coefficients(count, len(start)))(counts)
        infinity = jnp.full((), jnp.inf, start.dtype)
        extra = jnp.zeros_like(start) if "tail_mean" in self.record else 0
        carried = start, annealer.init(start, infinity), infinity, start, extra
        return jax.lax.scan(step, carried, rows)

    def _bounced(self, x: Any, state: AnnealerState) -> Any:
        if self.bounds is None:
            return x, state
        inside = jnp.clip(x, *self.bounds)
        velocity = jnp.where(inside == x, 1, -1) * state.dynamics["velocity"]
        return 2 * inside - x, state._replace(dynamics={"velocity": velocity})


_LAYERS = {"weight": np.full((8, 16), 0.1), "bias": np.zeros(16), "out": np.full(16, 0.1)}
_DENSE = {"matrix": np.eye(20) + 0.02, "coupling": np.eye(20, 10)}

CASES = {
    **{
        name: Case(
            method=method, keywords={"threshold": 1} if "threshold" in method.keywords else {}
        )
        for name, method in aj.methods.METHODS.items()
    },
    "euler": Case(keywords={"integrator": "euler"}),
    "leapfrog": Case(method=aj.gle, keywords={"integrator": "leapfrog"}),
    "A2": Case(method=aj.gle, keywords={"matrix": "A2"}),
    "A4": Case(method=aj.gle, keywords={"matrix": "A4"}),
    "dense A": Case(method=aj.gle, keywords=_DENSE),
    "float64": Case(wide=True),
    "bounds": Case(bounds=(-2.0, 2.0)),
    "tail mean": Case(record={"tail_mean": 2000}),
    "first hit": Case(record={"first_hit": 1.0}),
    "trace": Case(record={"trace": "value"}),
    "60 leaves": Case(leaves, {str(i): np.ones(2) for i in range(60)}, steps=300),
    "1 replica": Case(replicas=1, steps=300_000),
    "20 replicas": Case(replicas=20, steps=50_000),
    "10⁶ replicas": Case(replicas=10**6, steps=10),
    "1 dimension": Case(start=np.ones(1), steps=20_000),
    "1,000 dimensions": Case(start=np.ones(1000), replicas=100, steps=500),
    "10,000 dimensions": Case(start=np.ones(10_000), replicas=20, steps=200),
    "10,000 dimensions, 1 replica": Case(start=np.ones(10_000), replicas=1),
    "likelihood": Case(likelihood, np.ones(8), steps=200),
    "likelihood, 1 replica": Case(likelihood, np.ones(8), replicas=1, steps=20_000),
    "network": Case(network, _LAYERS, steps=100),
    "38 atoms": Case(objectives.lennard_jones, _SITES[:38].ravel(), replicas=200, steps=200),
    "ODE fit": Case(predators, np.full(4, 0.3), steps=200),
    "sweep of 500 cells": Case(replicas=20, steps=500, energies=np.linspace(0.1, 1, 500)),
}
