"""What interacting costs on Alpine-12, beside the same algorithms in plain JAX and BlackJAX."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import annealjax as aj
from benchmarks import timing
from benchmarks.workloads import WORKLOADS

ALPINE, EVERY, HOT, COLD = WORKLOADS[0], 20, 1.0, 0.1
STEPS, PEER_STEPS = 20_000, 400
INTERACTIONS = {
    "4 populations of 1,024": aj.Resample(size=1024, every=EVERY),
    "1 population of 4,096": aj.Resample(size=4096, every=EVERY),
    "512 ladders of 8": aj.Exchange(size=8, hottest=10, every=EVERY),
}


def ours(interaction: Any) -> timing.Job:
    """A whole call."""
    annealer = aj.ksa(step_size=ALPINE.step_size, temperature=aj.Knots([0, STEPS], [HOT, COLD]))
    size = {"steps": STEPS, "replicas": ALPINE.replicas, "interaction": interaction}
    return lambda: aj.anneal(ALPINE.fun, ALPINE.start, annealer, **size, progress=False).best_value


def _resample(key: Array, _round: Array, values: Array, old: Array, new: Array) -> Array:
    weights = jax.nn.softmax(values * (1 / old - 1 / new))
    marks = (jnp.arange(len(values)) + jax.random.uniform(key)) / len(values)
    return jnp.searchsorted(weights.cumsum(), marks).clip(0, len(values) - 1)


def _exchange(key: Array, round_: Array, values: Array, old: Array, _new: Array) -> Array:
    own = jnp.arange(len(values))
    partner = (own + 1 - 2 * ((own + round_) % 2)).clip(0, len(values) - 1)
    gain = (values - values[partner]) * (1 / old - 1 / old[partner])
    uniform = jax.random.uniform(key, values.shape)[jnp.minimum(own, partner)]
    return jnp.where(jnp.log(uniform) < gain, partner, own)


def plain(interaction: Any, unroll: int) -> Callable[[Array], Any]:
    """One group by BAOAB, as a good user would write it."""
    is_ladder, size, dt = isinstance(interaction, aj.Exchange), interaction.size, ALPINE.step_size
    ladder = np.geomspace(1, 10 if is_ladder else 1, size, dtype=np.float32)
    stairs = np.geomspace(HOT, COLD, PEER_STEPS // EVERY + 1, dtype=np.float32)[:, None] * ladder

    def step(temperature: Array, carry: Any, key: Array) -> tuple[Any, None]:
        x, v, best_x, best = carry
        value, gradient = jax.vmap(jax.value_and_grad(ALPINE.fun))(x)
        best_x, best = jnp.where((value < best)[:, None], x, best_x), jnp.minimum(value, best)
        decay, kicked = jnp.exp(-dt / temperature), v - dt * gradient
        v = decay * kicked + jnp.sqrt(temperature * (1 - decay**2)) * jax.random.normal(
            key, x.shape
        )
        return (x + dt / 2 * (kicked + v), v, best_x, best), None

    def one_round(carry: Any, given: Any) -> tuple[Any, None]:
        (x, v, *bests), (keys, number, old, new) = carry, given
        meet = _exchange if is_ladder else _resample
        sources = meet(keys[0], number, jax.vmap(ALPINE.fun)(x), old, new)
        carry = x[sources], v[sources] * jnp.sqrt(new / old[sources])[:, None], *bests
        return lax.scan(partial(step, new[:, None]), carry, keys[1:], unroll=unroll)[0], None

    def group(key: Array) -> Any:
        x, count = jnp.tile(ALPINE.start, (size, 1)), len(stairs) - 1
        rounds = (
            jax.random.split(key, (count, EVERY + 1)),
            jnp.arange(count),
            stairs[:-1],
            stairs[1:],
        )
        return lax.scan(one_round, (x, 0 * x, x, jnp.full(size, np.inf)), rounds)[0]

    return group


def blackjax_smc(size: int, kernel: str) -> Callable[[Array], Any]:
    """Tempered SMC with as many gradients in a round: MALA steps, or one trajectory of HMC."""
    import blackjax
    from blackjax.smc import extend_params, resampling

    method, parameters, count = blackjax.mala, {"step_size": 0.01}, EVERY
    move = method.build_kernel()
    if kernel == "hmc":
        method, count = blackjax.hmc, 1
        move = partial(method.build_kernel(), num_integration_steps=EVERY)
        parameters |= {"inverse_mass_matrix": jnp.ones(len(ALPINE.start))}
    densities = (lambda x: 0.0), (lambda x: -ALPINE.fun(x) / COLD)
    smc = blackjax.tempered_smc(
        *densities, move, method.init, extend_params(parameters), resampling.systematic, count
    )
    shares = np.geomspace(COLD / HOT, 1, PEER_STEPS // EVERY, dtype=np.float32)

    def group(key: Array) -> Any:
        state, keys = (
            smc.init(jnp.tile(ALPINE.start, (size, 1))),
            jax.random.split(key, len(shares)),
        )
        return lax.scan(lambda now, x: (smc.step(x[0], now, x[1])[0], None), state, (keys, shares))[
            0
        ]

    return group


def _variants(builds: list[Callable[[Array], Any]], size: int) -> Iterator[timing.Job]:
    keys = jax.random.split(jax.random.key(0), ALPINE.replicas // size)
    for build in builds:
        for options in {}, {"xla_cpu_prefer_vector_width": 512}:
            yield partial(jax.jit(jax.vmap(build), compiler_options=options), keys)


def measure(interaction: Any) -> list[str]:
    """The cost over independent replicas, and the lead over each peer."""
    size, jobs = interaction.size, {"alone": ours(None), "ours": ours(interaction)}
    jobs["plain"] = timing.fastest(_variants([plain(interaction, n) for n in (1, 4)], size))
    if isinstance(interaction, aj.Resample):
        jobs["smc"] = timing.fastest(
            _variants([blackjax_smc(size, x) for x in ("mala", "hmc")], size)
        )
    times = timing.race(jobs, rounds=7)
    leads = {name: time / PEER_STEPS * STEPS / times["ours"] for name, time in times.items()}
    shown = [f"{leads[name]:.0f}×" if name in leads else "" for name in ("plain", "smc")]
    return [f"{times['ours'] / times['alone'] - 1:.0%}", *shown]


@timing.published("interactions")
def main() -> None:
    """Print the table."""
    timing.print_header(["", "added time", "lead over plain JAX", "over BlackJAX's SMC"])
    for name, interaction in INTERACTIONS.items():
        timing.print_row([name, *measure(interaction)])


if __name__ == "__main__":
    main()
