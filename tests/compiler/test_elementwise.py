"""Every elementwise primitive against JAX, over the whole range of its type."""

import itertools

import jax
import jax.ad_checkpoint
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from kernels import assert_within_ulps, fused, in_jax, whole_range
from scipy import special

from annealjax.compiler.llvm.cpu.processor import host
from annealjax.compiler.lower.primitives import elementwise

FLOATS = [np.float32, np.float64]
INTEGERS = [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
TRANSCENDENTAL = {
    **{name: getattr(np, name) for name in "sin cos tan exp exp2 expm1 log log1p log2".split()},
    **{name: getattr(np, name) for name in "tanh sinh cosh asin acos atan cbrt".split()},
    **{name: getattr(np, name) for name in "asinh acosh atanh".split()},
    "logistic": special.expit,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "one_minus_square": lambda x: (1 + x) * (1 - x),
}
EXACT = "neg abs sign floor ceil sqrt square is_finite stop_gradient".split()
COMPARISONS = "lt le gt ge eq ne max min".split()


def present(names):
    return [name for name in names if hasattr(lax, f"{name}_p")]


def pairs(values, count=20_000):
    """All pairs of the first values and of their negatives, then random pairs."""
    edges = np.concatenate([values[:17], values[len(values) // 2 :][:17]])
    chosen = np.random.default_rng(1).choice(values, (count, 2))
    return np.concatenate([np.array(list(itertools.product(edges, edges))), chosen]).T


def integers(dtype):
    info = np.iinfo(dtype)
    edges = [0, 1, 2, 7, 8, 15, 16, 31, 32, 33, 63, 64, info.max, info.min]
    drawn = np.random.default_rng(0).integers(info.min, info.max, 500, dtype)
    positive = np.concatenate([np.array(edges, dtype), drawn])
    return np.concatenate([positive, -positive])


def assert_same(function, *arrays):
    results = fused(function, *arrays) + fused(function, *arrays, form="GPU thread")
    for actual, expected in zip(results, 2 * in_jax(function, *arrays), strict=True):
        if actual.dtype.kind == "f":
            assert_within_ulps(actual, expected, 0)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", present(TRANSCENDENTAL))
def test_functions_are_within_a_few_ulp(name, dtype, x64):
    x = whole_range(dtype)
    [actual], [jax_result] = fused(getattr(lax, name), x), in_jax(getattr(lax, name), x)
    with np.errstate(all="ignore"):
        exact = TRANSCENDENTAL[name](x.astype(np.longdouble))
    assert_within_ulps(actual, exact, 4)
    assert_within_ulps(fused(getattr(lax, name), x[::9], form="GPU thread")[0], exact[::9], 4)
    # JAX's own errors reach hundreds of ulp, so it is only held to roughly the same values.
    ordinary = abs(np.nan_to_num(exact)) < np.finfo(dtype).max / 4
    tolerance = {"rtol": 2000 * np.finfo(dtype).eps, "atol": 100 * np.finfo(dtype).tiny}
    np.testing.assert_allclose(actual[ordinary], jax_result[ordinary], **tolerance)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_error_functions(name, dtype, x64):
    x = whole_range(dtype)
    x = x[(abs(x) < 2) | ~(abs(x) < 30)] if dtype == np.float64 else x
    assert_within_ulps(fused(getattr(lax, name), x)[0], getattr(special, name)(np.float64(x)), 16)


@pytest.mark.parametrize("dtype", FLOATS)
def test_powers_and_angles(dtype, x64):
    x, y = pairs(whole_range(dtype))
    exponents = [-4, -1, 0, 1, 2, 3, 8, 0.5, 2.5, -6]

    def function(x, y):
        return [lax.pow(x, y), lax.atan2(x, y), *(lax.pow(x, dtype(n)) for n in exponents)]

    with np.errstate(all="ignore"):
        wide = x.astype(np.longdouble)
        exact = [
            wide**y,
            np.arctan2(wide, y),
            *(np.power(wide, np.full_like(y, n)) for n in exponents),
        ]
    for actual, expected in zip(fused(function, x, y), exact, strict=True):
        # The reciprocal of a power that was flushed to zero is infinite, in JAX too.
        kept = ~(abs(expected) > np.finfo(dtype).max / 8) | np.isinf(expected)
        assert_within_ulps(actual[kept], expected[kept], 6)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_float_operations(dtype, x64):
    def function(x, y):
        unary = [getattr(lax, name)(x) for name in EXACT]
        binary = [getattr(lax, name)(x, y) for name in [*COMPARISONS, "add", "sub", "div", "rem"]]
        rounded = [lax.round(x, method) for method in lax.RoundingMethod]
        others = [
            x / y < 1,
            y / (y + y * np.finfo(dtype).eps) < 1,
            x * y,
            x**3,
            jnp.where(abs(x) < np.finfo(dtype).tiny ** 0.5, 1, x) ** -2,
            x**0,
            lax.clamp(y, x, dtype(2)),
            jnp.where(x > y, x, y),
        ]
        return unary, binary, rounded, others

    assert_same(function, *pairs(whole_range(dtype)))
    # A subnormal square is flushed on a CPU. A GPU keeps it in float64, and the emulation may.
    squares = (lambda x: x**-2), whole_range(dtype)
    assert_within_ulps(fused(*squares)[0], in_jax(*squares)[0], 0)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operations(dtype, x64):
    names = [*COMPARISONS, "add", "sub", "mul", "div", "rem", "bitwise_and", "bitwise_or"]
    names += ["bitwise_xor", "shift_left", "shift_right_logical", "shift_right_arithmetic"]

    def function(x, y):
        unary = [lax.neg(x), lax.sign(x), jnp.abs(x), ~x, x**3]
        return unary, [getattr(lax, name)(x, y) for name in names]

    assert_same(function, *pairs(integers(dtype), 2000))


def test_boolean_operations():
    def function(a, b):
        return [getattr(lax, name)(a, b) for name in COMPARISONS], a & b, a | b, a ^ b, ~a

    assert_same(function, *np.array([[0, 0, 1, 1], [0, 1, 0, 1]], bool))


@pytest.mark.exhaustive
@pytest.mark.parametrize("source", [*FLOATS, *INTEGERS, bool])
def test_conversions(source, x64):
    floats = source in FLOATS
    x = whole_range(source, 500) if floats else integers(np.int8 if source is bool else source)
    assert_same(lambda x: [x.astype(each) for each in [*FLOATS, *INTEGERS, bool]], x.astype(source))


def test_rare_lanes_change_no_other_lane():
    x = np.linspace(-50, 50, 256, dtype=np.float32)
    spoiled = np.where(np.arange(256) % 16 == 3, np.float32(1e20), x)

    def function(x):
        return jnp.sin(x) * x + jnp.cos(3 * x + 1)

    same = spoiled == x
    np.testing.assert_array_equal(fused(function, spoiled)[0][same], fused(function, x)[0][same])


def test_vector_width_changes_no_bit():
    if host().architecture != "x86_64":
        pytest.skip("needs an x86 processor to run AVX2 code")
    avx2 = host()._replace(name="haswell", features="+avx2,+fma")
    x = whole_range(np.float32, 1000)

    def function(x):
        return jnp.tanh(jnp.sin(x) * x + 1) + jnp.log1p(jnp.exp(x))

    assert avx2.vector_bytes == 32
    np.testing.assert_array_equal(fused(function, x, processor=avx2), fused(function, x))


def test_the_kernel_leaves_the_floating_point_mode_alone():
    fused(jnp.exp, np.zeros(1, np.float32))
    assert np.float32(1e-38) / np.float32(16) > 0


def test_every_rule_is_tested():
    tested = {*TRANSCENDENTAL, *EXACT, *COMPARISONS, "erf", "erfc", "pow", "atan2", "integer_pow"}
    tested |= {"add", "sub", "mul", "div", "rem", "round", "clamp", "select_n", "and", "or", "xor"}
    tested |= {"not", "shift_left", "shift_right_logical", "shift_right_arithmetic"}
    tested |= {"convert_element_type", "add_any", "bitcast_convert_type", "copy", "name", "reshard"}
    assert set(elementwise.RULES) - tested == {"fma", "fmuladd", "polynomial", "approximate"}


def test_rules_without_a_rounding_of_their_own():
    def function(x):
        same = jnp.copy(jax.ad_checkpoint.checkpoint_name(x, "x"))
        newer = [getattr(lax, name)(x, x, x) for name in present(["fma", "fmuladd"])]
        bits = lax.bitcast_convert_type(x, np.int32)
        return (
            same,
            newer,
            bits,
            jax.grad(lambda x: x * x)(x),
            jnp.polyval(np.float32([2, 3, 1]), x),
        )

    assert_same(function, np.arange(-8, 8, dtype=np.float32))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["gammaln", "digamma"])
def test_gamma_functions(name, dtype, x64):
    rng = np.random.default_rng(0)
    negative = rng.uniform(0.05, 0.95, 200) - rng.integers(1, 30, 200)
    x = np.concatenate([np.geomspace(1e-20, 1e20, 400), rng.uniform(0, 12, 400), negative])
    actual = fused(getattr(jax.scipy.special, name), x.astype(dtype))[0]
    exact, margin = getattr(special, name)(np.float64(x.astype(dtype))), 100 * np.finfo(dtype).eps
    np.testing.assert_allclose(actual, exact, rtol=margin, atol=margin)


SCALED = {
    "sinpi": lambda x: special.sindg(180 * x),
    "cospi": lambda x: special.cosdg(180 * x),
    "tanpi": lambda x: special.tandg(180 * x),
    "asinpi": lambda x: np.asin(x) / np.pi,
    "acospi": lambda x: np.acos(x) / np.pi,
    "atanpi": lambda x: np.atan(x) / np.pi,
    "atan2pi": lambda x: np.atan2(x, 1 - x) / np.pi,
    "exp2m1": lambda x: np.expm1(np.log(2) * x),
    "log2p1": lambda x: np.log1p(x) / np.log(2),
}


@pytest.mark.parametrize("name", present(SCALED))
def test_functions_in_units_of_pi_and_in_base_two(name):
    rng = np.random.default_rng(0)
    x = np.float32([0, 1, 2, -3, 1e-9, *rng.uniform(-1, 1, 200), *rng.uniform(-90, 90, 200)])
    function = (lambda x: lax.atan2pi(x, 1 - x)) if name == "atan2pi" else getattr(lax, name)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(fused(function, x)[0], SCALED[name](np.float64(x)), rtol=1e-6)
