"""What optax's users expect of any optimizer, for each of the nine."""

import io
import os
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint
import pytest
from flax import serialization

import annealjax as aj

PARAMS = {"bias": jnp.array([1.0, -2.0]), "weight": jnp.arange(6.0).reshape(2, 3) / 3}


@pytest.fixture(params=aj.methods.METHODS)
def factory(request):
    return getattr(aj.optax, request.param)


def loss(params):
    return sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(params)) / 2


def step(tx, params, state):
    # On this loss the gradient is the parameters.
    updates, state = tx.update(params, state, params, value=loss(params), unknown="ignored")
    return optax.apply_updates(params, updates), state


def train(tx, params=PARAMS, steps=4, state=None):
    start = params, tx.init(params) if state is None else state
    return jax.lax.scan(lambda carried, _: (step(tx, *carried), None), start, length=steps)[0]


def assert_close(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-6), actual, expected)


@pytest.mark.slow
def test_transformations_and_wrappers(factory):
    tx = factory(0.1, 0.01, key=3)
    assert isinstance(tx, optax.GradientTransformationExtraArgs)
    expected, _ = train(tx)
    eager = PARAMS, tx.init(PARAMS)
    for _ in range(4):
        eager = step(tx, *eager)
    assert_close(eager[0], expected)

    keys = jax.vmap(jax.random.key)(jnp.array([3, 4]))
    mapped = jax.jit(jax.vmap(lambda key: train(factory(0.1, 0.01, key=key))[0]))(keys)
    assert_close(jax.tree.map(lambda leaf: leaf[0], mapped), expected)
    assert abs(mapped["bias"][1] - expected["bias"]).min() > 1e-4

    injected = optax.inject_hyperparams(factory)(lambda _: 0.1, 0.5, key=3)
    state = injected.init(PARAMS)
    state.hyperparams["temperature"] = jnp.float32(0.01)
    assert_close(train(injected, state=state)[0], expected)

    clipped, _ = train(optax.chain(optax.clip(0.0), tx))
    idle = optax.chain(optax.set_to_zero(), tx)
    assert_close(clipped, train(idle)[0])
    assert_close(train(optax.MultiSteps(tx, 2), steps=8)[0], expected)
    assert_close(train(optax.apply_if_finite(tx, 3))[0], expected)


@pytest.mark.exhaustive
def test_masks_and_partitions(factory):
    tx, twins = factory(0.1, 0.01, key=0), {"a": jnp.ones(3), "b": jnp.ones(3)}
    masked = optax.masked(tx, {"a": True, "b": False})
    updates, _ = masked.update(twins, masked.init(twins), value=1.0)
    assert (updates["a"] != 1).all() and (updates["b"] == 1).all()
    labels = {"a": "first", "b": "second"}
    frozen, _ = train(optax.partition({"first": tx, "second": optax.set_to_zero()}, labels), twins)
    assert (frozen["a"] != 1).all() and (frozen["b"] == 1).all()
    both, _ = train(optax.partition({"first": tx, "second": tx}, labels), twins)
    assert abs(both["a"] - both["b"]).min() > 1e-5


def test_the_state_is_built_by_tree_maps(factory):
    tx = factory(0.1, 0.01, key=0)
    state = tx.init(PARAMS)
    marked = optax.tree.map_params(tx, jnp.ones_like, state)
    assert all((leaf == 1).all() for leaf in jax.tree.leaves(marked.variables))
    assert marked.count == 0
    copies = sum(leaf.size for leaf in jax.tree.leaves(state.variables)) / 8
    assert copies == (2 if "gle" in factory.__name__ else 1)
    abstract = tx.init({"a": None, "b": optax.MaskedNode(), "c": jax.ShapeDtypeStruct((5,), "f2")})
    assert {leaf.dtype.name for leaf in jax.tree.leaves(abstract.variables)} == {"float16"}
    assert tx.update({"a": None}, tx.init({"a": None}), value=1.0)[0] == {"a": None}


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float32, jnp.float64])
def test_types_are_kept(factory, dtype, x64):
    tx = factory(optax.linear_schedule(0.0, 0.1, 3), 0.01, key=0)
    params = jax.tree.map(lambda leaf: leaf.astype(dtype), PARAMS)
    state = tx.init(params)
    for value in (1.0, jnp.bfloat16(1), jnp.float64(1), 1):
        after = jax.eval_shape(lambda value=value: tx.update(params, state, value=value))
        assert jax.tree.map(jax.typeof, after) == jax.tree.map(jax.typeof, (params, state))
    warming, _ = tx.update(params, state, value=1.0)
    assert all((leaf == 0).all() for leaf in warming.values())


@pytest.mark.exhaustive
def test_the_state_survives_serialisation(factory, tmp_path):
    tx = factory(0.1, 0.01, key=jax.random.key(5))
    params, state = train(tx)
    blank, file = factory(0.1, 0.01, key=6).init(PARAMS), io.BytesIO()
    eqx.tree_serialise_leaves(file, state)
    file.seek(0)
    with orbax.checkpoint.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", state)
        checkpointer.wait_until_finished()
        from_orbax = checkpointer.restore(tmp_path / "state", blank)
    from_flax = serialization.from_bytes(blank, serialization.to_bytes(state))
    for restored in (eqx.tree_deserialise_leaves(file, blank), from_flax, from_orbax):
        jax.tree.map(np.testing.assert_array_equal, restored, state)
        assert_close(step(tx, params, restored), step(tx, params, state))


SHARDED = """
import jax, numpy as np, annealjax as aj
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

shapes = {"rows": (256, 128), "columns": (256, 128), "alone": (64, 512), "small": (8,)}
specs = {"rows": P("d"), "columns": P(None, "d"), "alone": P(None, "d"), "small": P("d")}
whole = {name: np.ones(shape, "f4") for name, shape in shapes.items()}
for index, name in enumerate(aj.methods.METHODS):
    mesh = jax.make_mesh((2,), ("d",), ([AxisType.Auto, AxisType.Explicit][index % 2],))
    params = jax.device_put(whole, {name: NamedSharding(mesh, specs[name]) for name in specs})
    tx = getattr(aj.optax, name)(0.1, 0.01, key=0)
    update = jax.jit(lambda gradients, state: tx.update(gradients, state, value=1.0))
    updates, state = update(params, tx.init(params))
    for tree in jax.tree.leaves(
        (updates, state.variables), is_leaf=lambda node: isinstance(node, dict) and "rows" in node
    ):
        for key, leaf in tree.items():
            assert leaf.sharding.is_equivalent_to(params[key].sharding, leaf.ndim), (name, key)
    for key, expected in update(whole, tx.init(whole))[0].items():
        np.testing.assert_allclose(updates[key], expected, atol=1e-6)
"""


@pytest.mark.slow
def test_sharded_parameters():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    result = subprocess.run([sys.executable, "-c", SHARDED], env=environment, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
