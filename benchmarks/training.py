"""The nine optax optimizers beside optax's own, each tuned by the same random search."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits

import annealjax as aj
from benchmarks.timing import print_table, published

TRIALS, TUNING_SEEDS, REPORTED_SEEDS = 32, 4, 16


class Task(NamedTuple):
    """A loss of (parameters, key), and scores to tune on and to report. Lower is better."""

    init: Callable[[Any], Any]
    loss: Callable[[Any, Any], Any]
    scores: Callable[[Any], Any]
    steps: int
    temperatures: tuple[float, float]


def digits() -> Task:
    """A 64-32-10 network on minibatches of 32. Scores are validation and test errors."""
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    images, labels = jnp.float32(images[order] / 16), jnp.asarray(labels[order])

    def init(key: Any) -> Any:
        first, second = jax.random.split(key)
        hidden, last = jax.random.normal(first, (64, 32)), jax.random.normal(second, (32, 10))
        return hidden / 8, jnp.zeros(32), last / 6, jnp.zeros(10)

    def logits(params: Any, rows: Any) -> Any:
        return jax.nn.relu(images[rows] @ params[0] + params[1]) @ params[2] + params[3]

    def loss(params: Any, key: Any) -> Any:
        rows = jax.random.randint(key, (32,), 0, 1097)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits(params, rows), labels[rows])
        return losses.mean()

    def scores(params: Any) -> Any:
        wrong = logits(params, slice(1097, None)).argmax(axis=1) != labels[1097:]
        return wrong.reshape(2, -1).mean(axis=1)

    return Task(init, loss, scores, steps=1000, temperatures=(1e-8, 1e-2))


def waves() -> Task:
    """Three sine waves fitted to 100 points. Both scores are the final mean squared error."""
    times = jnp.linspace(-3, 3, 100)

    def model(params: Any) -> Any:
        return (params[0] * jnp.sin(params[1] * times[:, None] + params[2])).sum(axis=1)

    data = model(jnp.array([[1.0, 0.8, 0.6], [1.5, 4.0, 7.0], [0.3, -1.0, 2.0]]))

    def loss(params: Any, _key: Any = None) -> Any:
        return jnp.mean((model(params) - data) ** 2)

    def init(key: Any) -> Any:
        return jax.random.normal(key, (3, 3)) * jnp.array([[0.5], [2.0], [1.0]])

    return Task(init, loss, lambda params: jnp.full(2, loss(params)), 20_000, (1e-4, 1.0))


def _between(low: float, high: float, uniform: Any) -> Any:
    return low * (high / low) ** uniform


def optimizer(name: str, task: Task, point: Any, key: Any) -> Any:
    """An optimizer at a point of the unit cube. Rates and temperatures fall by a cosine."""
    decay = optax.cosine_decay_schedule(1.0, task.steps)
    highest_rate = _between(*((1e-4, 1.0) if name == "adam" else (1e-3, 1.0)), point[0])
    heat, momentum = _between(*task.temperatures, point[1]), 1 - _between(0.01, 0.7, point[2])

    def rate(count: Any) -> Any:
        return highest_rate * decay(count)

    if name == "sgd":
        return optax.sgd(rate, momentum)
    if name == "adam":
        return optax.adam(rate, b1=momentum)
    if name == "noisy_sgd":
        # Its noise is on the gradient, so this variance starts it at the same temperature.
        return optax.noisy_sgd(rate, eta=2 * heat / highest_rate, gamma=0.55 * point[2], key=key)
    factory = getattr(aj.optax, name)
    extra = {"momentum": momentum} if "momentum" in inspect.signature(factory).parameters else {}
    return factory(rate, lambda count: heat * decay(count), key=key, **extra)


def train(name: str, task: Task, point: Any, seed: Any) -> Any:
    """The scores after one run."""
    start, noise, batches = jax.random.split(jax.random.key(seed), 3)
    transformation = optax.with_extra_args_support(optimizer(name, task, point, noise))

    def step(carried: Any, key: Any) -> Any:
        params, state = carried
        value, gradient = jax.value_and_grad(task.loss)(params, key)
        updates, state = transformation.update(gradient, state, params, value=value)
        return (optax.apply_updates(params, updates), state), None

    params = task.init(start)
    carried = params, transformation.init(params)
    (params, _), _ = jax.lax.scan(step, carried, jax.random.split(batches, task.steps))
    return jnp.nan_to_num(task.scores(params), nan=jnp.inf)


def tuned_scores(name: str, task: Task) -> np.ndarray:
    """The reported score of the best trial, on seeds that the search never saw."""
    run = jax.jit(jax.vmap(lambda point, seed: train(name, task, point, seed), (None, 0)))
    points = np.random.default_rng(0).uniform(size=(TRIALS, 3))
    seeds = np.arange(TUNING_SEEDS + REPORTED_SEEDS).reshape(-1, TUNING_SEEDS)
    best = min(points, key=lambda point: float(run(point, seeds[0])[:, 0].mean()))
    return np.concatenate([run(best, fresh)[:, 1] for fresh in seeds[1:]])


@published("training")
def main() -> None:
    """Print one row for each optimizer."""
    rows, tasks = [], (digits(), waves())
    for name in ["sgd", "noisy_sgd", "adam", *aj.methods.METHODS]:
        errors, losses = (tuned_scores(name, task) for task in tasks)
        spread = errors.std(ddof=1) / np.sqrt(len(errors))
        found = f"{(losses < 0.01).sum()} of {len(losses)}"
        error = f"{100 * errors.mean():.1f} ± {100 * spread:.1f}"
        rows.append([f"`{name}`", error, f"{np.median(losses):.4f}", found])
    print_table(["", "digits: test error, %", "waves: median loss", "waves: solved"], rows)


if __name__ == "__main__":
    main()
