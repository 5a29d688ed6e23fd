"""The cost of one optax update, beside `noisy_sgd` and `adam`."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax

import annealjax as aj
from benchmarks.timing import Job, print_table, published, race, seconds

OPTIMIZERS = {
    "noisy_sgd": optax.noisy_sgd(0.1, key=0),
    "adam": optax.adam(0.1),
    **{name: getattr(aj.optax, name)(0.1, 1e-4, key=0) for name in ("sa", "ksa", "gle")},
}


def updating(optimizer: Any, size: int, donate: bool) -> Job:
    """A job that takes one jitted update, into new arrays or into those that it was given."""
    update = jax.jit(optimizer.update, donate_argnums=(0, 1) if donate else ())
    gradient = jnp.ones((1000, size // 1000))
    carried = [gradient, optimizer.init(gradient)]

    def job() -> Any:
        carried[:] = update(*carried)
        return carried

    return job


def compiling(optimizer: Any) -> Any:
    """Trace and compile an update of 100 layers' weights and biases."""
    jax.clear_caches()
    shapes = [(64, 64), (64,)] * 100
    tree = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    return jax.jit(optimizer.update).lower(tree, jax.eval_shape(optimizer.init, tree)).compile()


@published("updates")
def main() -> None:
    """Print milliseconds for each update, and seconds to compile."""
    rows = []
    for size in (10**6, 10**7):
        for donate in (False, True):
            jobs = {name: updating(each, size, donate) for name, each in OPTIMIZERS.items()}
            times = race(jobs, rounds=30)
            label = f"{size:,} parameters{', donated' * donate}, ms"
            rows.append([label, *(f"{1e3 * time:.1f}" for time in times.values())])
    # One compilation of `noisy_sgd` takes longer than all the others together.
    slow, *others = OPTIMIZERS.values()
    compiled = race({each: partial(compiling, each) for each in others}, rounds=3).values()
    times = [seconds(partial(compiling, slow)), *compiled]
    rows.append(["compiling 200 leaves, s", *(f"{time:.1f}" for time in times)])
    print_table(["", *OPTIMIZERS], rows)


if __name__ == "__main__":
    main()
