"""The bundled training study's sweep, beside a `vmap` over a loop of optax updates."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

import annealjax as aj
from benchmarks import timing

STEPS, PEER_STEPS, REPLICAS, BATCH, SIZE = 5000, 1000, 32, 16, 64
AXES = {"learning_rate": np.geomspace(0.003, 1, 6), "temperature": np.geomspace(1e-6, 1e-2, 5)}
LOSS, DATA = aj.objectives.network, aj.objectives.spirals()

Optimizer = Callable[[Array, Array, Array], Any]
OPTIMIZERS: dict[str, Optimizer] = {
    "`aj.optax.ksa`": lambda rate, heat, key: aj.optax.ksa(rate, heat, key=key),
    "`optax.sgd` with `add_noise`": lambda rate, heat, key: optax.chain(
        optax.add_noise(heat / rate / 5, 0, key), optax.sgd(rate, momentum=0.9)
    ),
}


def ours() -> Any:
    """A whole sweep."""
    job = LOSS, np.zeros(SIZE), aj.ksa(learning_rate=1, temperature=1), AXES
    size: dict[str, Any] = {"steps": STEPS, "replicas": REPLICAS, "progress": False}
    return aj.sweep(*job, **size, init="uniform", args=(aj.Minibatch(DATA, BATCH),))


def _train(optimizer: Optimizer, unroll: int, cell: Array, key: Array) -> Array:
    start, noise, batches = jax.random.split(key, 3)
    x, tx = jax.random.uniform(start, (SIZE,), minval=-1), optimizer(cell[0], cell[1], noise)

    def step(carry: Any, key: Array) -> tuple[Any, None]:
        rows = jax.random.randint(key, (BATCH,), 0, len(DATA[1]))
        batch = jax.tree.map(lambda column: jnp.asarray(column)[rows], DATA)
        updates, state = tx.update(jax.grad(LOSS)(carry[0], batch), carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    (x, _), _ = lax.scan(
        step, (x, tx.init(x)), jax.random.split(batches, PEER_STEPS), unroll=unroll
    )
    return LOSS(x, DATA)


def _variants(optimizer: Optimizer) -> Iterator[timing.Job]:
    """Cells share their keys, as ours do, which lets XLA draw each number once for all."""
    cells = np.float32(np.stack(np.meshgrid(*AXES.values()), axis=-1).reshape(-1, 2))
    keys = jax.random.split(jax.random.key(0), REPLICAS)
    for unroll in 1, 4:
        grid = jax.vmap(jax.vmap(partial(_train, optimizer, unroll), (None, 0)), (0, None))
        for options in {}, {"xla_cpu_prefer_vector_width": 512}:
            yield partial(jax.jit(grid, compiler_options=options), cells, keys)


@timing.published("minibatches")
def main() -> None:
    """Print the table."""
    peers = {name: timing.fastest(_variants(each)) for name, each in OPTIMIZERS.items()}
    times = timing.race({"ours": ours, **peers})
    print(f"The sweep takes {times['ours']:.2f} s.\n")
    leads = [[name, f"{times[name] / PEER_STEPS * STEPS / times['ours']:.1f}×"] for name in peers]
    timing.print_table(["a `vmap` over a loop of", "our lead"], leads)


if __name__ == "__main__":
    main()
