"""The same job in other tools. Each builder gives a function of one replica's key."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from benchmarks.workloads import ENERGY, FRICTION, START_TEMPERATURE, Workload

Replica = Callable[[Array], Any]


def _temperature(time: Any) -> Array:
    return 1 / (1 / START_TEMPERATURE + jnp.log1p(time) / ENERGY)


def plain(workload: Workload, steps: int, unroll: int = 1) -> Replica:
    """BAOAB as a good user would write it: `lax.scan` over steps, for `vmap` over keys."""
    dt, start = workload.step_size, jnp.asarray(workload.start)

    def replica(key: Array) -> Any:
        def step(carry: Any, n: Array) -> tuple[Any, None]:
            x, v, best_x, best = carry
            value, gradient = jax.value_and_grad(workload.fun)(x)
            best_x, best = jnp.where(value < best, x, best_x), jnp.minimum(value, best)
            temperature = _temperature(n * dt)
            decay = jnp.exp(-dt * FRICTION / temperature)
            noise = jax.random.normal(jax.random.fold_in(key, n), x.shape)
            kicked = v - dt * gradient
            v = decay * kicked + jnp.sqrt(temperature * (1 - decay**2)) * noise
            return (x + dt / 2 * (kicked + v), v, best_x, best), None

        carry = start, jnp.zeros_like(start), start, jnp.float32(jnp.inf)
        return lax.scan(step, carry, jnp.arange(steps), unroll=unroll)[0]

    return replica


def blackjax_sgld(workload: Workload, steps: int, unroll: int = 1) -> Replica:
    """BlackJAX's SGLD. It is overdamped and keeps no best point, so it has less to do."""
    import blackjax

    sampler = blackjax.sgld(lambda x, _: -jax.grad(workload.fun)(x))
    dt = workload.step_size

    def replica(key: Array) -> Array:
        def step(x: Array, n: Array) -> tuple[Array, None]:
            return sampler.step(jax.random.fold_in(key, n), x, None, dt, _temperature(n * dt)), None

        return lax.scan(step, jnp.asarray(workload.start), jnp.arange(steps), unroll=unroll)[0]

    return replica


def diffrax_euler(workload: Workload, steps: int) -> Replica:
    """Diffrax's Euler on overdamped dynamics, with its fastest Brownian path and adjoint."""
    import diffrax
    import lineax

    def diffusion(t: Array, x: Array, _: Any) -> Any:
        return lineax.DiagonalLinearOperator(jnp.full_like(x, jnp.sqrt(2 * _temperature(t))))

    def replica(key: Array) -> Array:
        path = diffrax.UnsafeBrownianPath(workload.start.shape, key)
        drift = diffrax.ODETerm(lambda t, x, _: -jax.grad(workload.fun)(x))
        return diffrax.diffeqsolve(
            diffrax.MultiTerm(drift, diffrax.ControlTerm(diffusion, path)),
            diffrax.Euler(),
            t0=0.0,
            t1=steps * workload.step_size,
            dt0=workload.step_size,
            y0=jnp.asarray(workload.start),
            adjoint=diffrax.ForwardMode(),
            max_steps=steps + 1,
            throw=False,
        ).ys

    return replica


PEERS: dict[str, tuple[Callable[..., Replica], list[dict[str, int]]]] = {
    "vmap + scan": (plain, [{"unroll": 1}, {"unroll": 4}]),
    "BlackJAX": (blackjax_sgld, [{"unroll": 1}, {"unroll": 4}]),
    "Diffrax": (diffrax_euler, [{}]),
}


def variants(peer: str, workload: Workload, steps: int) -> Iterator[Callable[[], Any]]:
    """The peer's whole run under each setting worth trying."""
    build, settings = PEERS[peer]
    on_cpu = jax.default_backend() == "cpu"
    compiler_options = [{}, {"xla_cpu_prefer_vector_width": 512}] if on_cpu else [{}]
    keys = jax.random.split(jax.random.key(0), workload.replicas)
    for setting in settings:
        for options in compiler_options:
            run = jax.jit(jax.vmap(build(workload, steps, **setting)), compiler_options=options)
            yield lambda run=run: run(keys)
