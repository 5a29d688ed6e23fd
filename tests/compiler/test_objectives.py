"""What people write in objectives gives JAX's values and gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import sparse
from kernels import FORMS, fused, in_jax, loop_of
from llvmlite import binding

import annealjax as aj
from annealjax.compiler import phases
from annealjax.compiler.dump import Dump
from annealjax.compiler.llvm.cpu.processor import Processor
from annealjax.compiler.llvm.cpu.unrolled import UnrolledWriter
from annealjax.compiler.passes.pipeline import pipeline

RANDOM = np.random.default_rng(0)
POINTS = RANDOM.normal(size=(40, 6))
MATRIX = RANDOM.normal(size=(4, 6))
ROWS, COLUMNS = np.triu_indices(6, 1)
PAIRS = np.stack([ROWS, COLUMNS], axis=1)


@jax.custom_jvp
def straight_through(x):
    return jnp.round(x)


straight_through.defjvp(lambda primals, tangents: (straight_through(*primals), 3 * tangents[0]))


@jax.custom_vjp
def clip_gradient(x):
    return x


clip_gradient.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -0.5, 0.5),))


def oscillator(x):
    def step(state, force):
        state = state + 0.1 * jnp.array([state[1], force - x[0] * state[0]])
        return state, state[0]

    return lax.scan(step, x[1:3], x[3:], reverse=True)[1]


PIECES = {
    "indexing": lambda x: x[0] * x[-1] + x[1:4] * x[::-2] + x[np.array([5, 0, 0])],
    "pairs": lambda x: 1 / (1 + (x[ROWS] - x[COLUMNS]) ** 2),
    "computed indices": lambda x: x[jnp.triu_indices(6, 1)[1]] * x[jnp.arange(15) % 6],
    "masks": lambda x: x[np.arange(6) % 2 == 0] * jnp.tril(jnp.outer(x, x)).sum(),
    "fill": lambda x: x.at[np.array([1, 9])].get(mode="fill", fill_value=2.0),
    "updates": lambda x: x.at[1].set(x[0] ** 2).at[np.array([2, 2, 9])].add(x[:3]).at[4].mul(x[5]),
    "extreme updates": lambda x: x.at[:2].max(x[2:4]).at[3].min(x[0]).at[5].subtract(x[1]),
    "segments": lambda x: jax.ops.segment_sum(x**2, np.array([0, 1, 0, 2, 1, 0]), 3),
    "where": lambda x: jnp.where(x > 0, x**2, jnp.clip(x, -1, 0)) + jnp.maximum(x, x[0]),
    "norm": lambda x: jnp.array([jnp.linalg.norm(x, order) for order in (1, 2, 3, np.inf)]),
    "products": lambda x: jnp.tanh(MATRIX @ x) @ MATRIX + x @ x,
    "einsum": lambda x: jnp.einsum("bi,bj->jbi", x.reshape(2, 3), x.reshape(3, 2).T),
    "prod": lambda x: jnp.prod(x.reshape(2, 3), axis=1) * jnp.prod(x),
    "cumulative": lambda x: jnp.cumsum(x) + jnp.cumprod(x) + lax.cummax(x, reverse=True),
    "cumulative rows": lambda x: lax.cumlogsumexp(x.reshape(2, 3), 1) + lax.cummin(x.reshape(2, 3)),
    "powers": lambda x: abs(x) ** 2.5 + x**2.0 + x**-2 + 2**x + abs(x) ** x[0],
    "whole powers": lambda x: x[:, None] ** np.arange(-1, 4),
    "logsumexp": lambda x: jax.nn.logsumexp(x) * jax.nn.softmax(x) + jax.nn.log_softmax(x),
    "activations": lambda x: jax.nn.softplus(x) + jax.nn.relu(x) + jax.nn.gelu(x) + jax.nn.silu(x),
    "custom rules": lambda x: straight_through(x) * clip_gradient(x),
    "fixed loop": lambda x: lax.fori_loop(0, 6, lambda i, a: a.at[i].add(jnp.sin(a[i - 1])), x),
    "scan": oscillator,
    "branches": lambda x: lax.switch(jnp.argmax(x[:3]), [jnp.sin, jnp.square, jnp.exp], x),
    "cond": lambda x: lax.cond(x[0] > 0, lambda: x * x[1], lambda: jnp.ones(6)),
    "shapes": lambda x: jnp.stack([jnp.roll(x, 2), jnp.tile(x[:2], 3), jnp.repeat(x[:3], 2)]).T,
    "padding": lambda x: jnp.diff(lax.pad(x, x[0], [(-1, 2, 1)])) * jnp.pad(x, 3)[1:],
    "statistics": lambda x: jnp.array([x.var(), x.mean(), x.min(), jnp.ptp(x), jnp.argmin(x)]),
    "logic": lambda x: x * jnp.any(x > 1) + jnp.all(x < 1) + jnp.sum(x > 0) + x % 0.7,
    "geometry": lambda x: jnp.cross(x[:3], x[3:]) + jnp.hypot(x[0], x[1]) + jnp.arctan2(*x[4:]),
    "checkpoint": jax.checkpoint(lambda x: jnp.sin(x) * jax.jit(jnp.exp)(x)),
    "empty": lambda x: x[:0].sum() + x[:0].prod() + x[:0] @ x[:0] + x,
    "fixed random": lambda x: x * jax.random.normal(jax.random.key(0), (6,)),
    "look-ups": lambda x: x[jnp.argmax(x)] * jnp.take_along_axis(x, jnp.argsort(-x), 0),
    "interp": lambda x: jnp.interp(x, np.linspace(-1, 2, 30), np.sin(np.arange(30))),
    "histogram": lambda x: jnp.zeros(12).at[(x * 3).astype(int)].add(x),
    "median": lambda x: jnp.median(x) * jnp.sort(x.reshape(2, 3)),
    "solve": lambda x: jnp.linalg.solve(MATRIX[:, :4] + x[:4], x[2:]) / 100,
    "inverse": lambda x: jnp.linalg.inv(jnp.outer(x[:3], x[3:]) ** 2 + np.eye(3) * 9),
    "determinant": lambda x: jnp.linalg.slogdet(MATRIX[:, :4] * x[:4] + x[5] + 3 * np.eye(4))[1],
    "Cholesky": lambda x: jax.scipy.stats.multivariate_normal.logpdf(
        x[:4], x[2:], MATRIX * x**2 @ MATRIX.T + np.eye(4)
    ),
    "convolution": lambda x: lax.conv_general_dilated(
        (MATRIX * x).reshape(1, 2, 4, 3),
        x[:4].reshape(2, 1, 2, 1),
        (2, 1),
        "SAME",
        None,
        (1, 2),
        feature_group_count=2,
    ),
    "sparse": lambda x: jnp.sin(sparse.BCOO((ROWS / 9, PAIRS), shape=(6, 6)) @ x),
    "complex": lambda x: abs(jnp.sqrt(x[:3] + 1j * x[3:]) / jnp.tanh(1 + 1j * x[0]) + 2j) ** 2,
    "complex products": lambda x: jnp.angle((MATRIX + 1j) @ jnp.exp(1j * x) * (1j + x[0]) ** x[1]),
    "gamma": lambda x: jax.scipy.special.betaln(1 + x**2, 2.5) + jax.scipy.special.gammaln(x),
}


def assert_all_kernels_agree(function, points, **tolerances):
    results = in_jax(function, points)
    for form in FORMS:
        # An emulated barrier takes a fraction of a millisecond, so teams get few lanes.
        lanes = slice({"GPU team": 7, "GPU block": 1}.get(form))
        for actual, expected in zip(
            fused(function, points[lanes], form=form), results, strict=True
        ):
            np.testing.assert_allclose(actual, expected[lanes], err_msg=form, **tolerances)


def assert_agrees(objective, points=POINTS, tolerance=1e-11):
    function = jax.value_and_grad(objective)
    assert_all_kernels_agree(function, points, rtol=tolerance, atol=tolerance)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", PIECES)
def test_piece(name, x64):
    def objective(x):
        values = jnp.ravel(PIECES[name](x))
        return jnp.sum(values * jnp.sqrt(1.0 + jnp.arange(values.size)))

    assert_agrees(objective)


def test_reductions_of_special_values():
    specials = np.float32([0.0, 1, -1, np.inf, -np.inf, np.nan])
    points = RANDOM.choice(specials, (500, 3))

    def function(x):
        extremes = x.max(), x.min(), x.argmax(), x.argmin(), lax.cummax(x), lax.cumlogsumexp(x)
        return x.sum(), x.prod(), x @ x, jax.nn.logsumexp(x), *extremes

    assert_all_kernels_agree(function, points, rtol=1e-6)


@pytest.mark.parametrize(
    ("objective", "cause"),
    [
        (lambda x: jnp.sort(jnp.tile(x, 30))[0], "sorts at most 128"),
        (lambda x: jnp.linalg.inv(jnp.diag(jnp.tile(x, 3))).sum(), "up to 16×16"),
        (lambda x: jnp.abs(jnp.fft.fft(x)).sum(), "'fft'"),
        (lambda x: x.astype(jnp.bfloat16).sum().astype(float), "bfloat16"),
        (lambda x: x.at[0].apply(jnp.sin).sum(), "apply"),
        (lambda x: (jax.debug.callback(lambda: None), x.sum())[1], "side effects"),
    ],
)
def test_what_is_unsupported_is_named(objective, cause):
    assert cause in loop_of(objective, np.float32(POINTS)).cost.unsupported_reason


def test_a_huge_program_is_sized_without_unrolling_it():
    def objective(x):
        return lax.fori_loop(0, 10**9, lambda _, y: jnp.sin(y), x).sum()

    assert loop_of(objective, np.float32(POINTS)).cost.operations > 6e9


def test_the_kernel_compiles_for_neon():
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    neon = Processor("aarch64-unknown-linux-gnu", "generic", "+neon")
    loop = loop_of(jax.value_and_grad(aj.objectives.ackley), np.float32(POINTS))
    text = UnrolledWriter(pipeline(phases.unrolled(loop.source, Dump("cpu")), 16), 4, True).render(
        neon
    )
    machine = binding.Target.from_triple(neon.triple).create_target_machine(features=neon.features)
    assert "fmla\tv" in machine.emit_assembly(binding.parse_assembly(text))
