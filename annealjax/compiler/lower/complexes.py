"""Complex arrays as pairs of real ones, so that no later phase meets a complex number."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from annealjax import jaxprs
from annealjax.compiler.lower import expansions
from annealjax.compiler.lower.primitives import movement
from annealjax.compiler.source import Source


class Pair(NamedTuple):
    """The real and the imaginary part."""

    real: Any
    imag: Any


Value = Array | Pair


def in_real_numbers(source: Source) -> Source:
    """The source without complex numbers, or with the reason why that cannot be."""
    try:
        return Source(
            source.buffers, _in_real_numbers(source.step), _in_real_numbers(source.observe)
        )
    except NotImplementedError as refusal:
        return dataclasses.replace(source, unsupported_reason=str(refusal))


def _in_real_numbers(closed: core.ClosedJaxpr) -> core.ClosedJaxpr:
    if not any(map(_has_complex, closed.jaxpr.eqns)):
        return closed
    if any(map(_is_complex, [*closed.in_avals, *closed.out_avals])):
        raise NotImplementedError("the kernel takes in and gives out only real numbers")
    return jaxprs.retraced(closed, partial(_run, closed))


def _is_complex(kind: Any) -> bool:
    return hasattr(kind, "dtype") and jnp.issubdtype(kind.dtype, jnp.complexfloating)


def _has_complex(equation: core.JaxprEqn) -> bool:
    inner = (each for jaxpr in core.jaxprs_in_params(equation.params) for each in jaxpr.eqns)
    atoms = [*equation.invars, *equation.outvars]
    return any(_is_complex(atom.aval) for atom in atoms) or any(map(_has_complex, inner))


def _run(closed: Any, inputs: Sequence[Value]) -> list[Value]:
    def constant(value: Any, kind: Any) -> Any:
        if not _is_complex(kind):
            return value
        array = np.asarray(value, kind.dtype)
        return Pair(jnp.asarray(array.real), jnp.asarray(array.imag))

    return jaxprs.interpret(closed, inputs, constant, _results)


def _results(equation: core.JaxprEqn, inputs: list[Any]) -> list[Value]:
    name, parameters = equation.primitive.name, equation.params
    if not _has_complex(equation):
        return jaxprs.bind(equation, *inputs)
    if name in jaxprs.CALLS:
        return _run(jaxprs.callee(equation), inputs)
    if expansions.rule_of(equation.primitive):
        return _run(expansions.expansion(equation), inputs)
    if name in _CONTROL:
        return _CONTROL[name](equation, inputs)
    if name in _PART_BY_PART:
        return _part_by_part(equation, inputs)
    if name == "dot_general":
        return [_product(equation, *inputs)]
    if name == "convert_element_type":
        return [_converted(inputs[0], parameters["new_dtype"])]
    if name in ("empty", "empty2"):
        kind: Any = equation.outvars[0].aval
        return [_converted(jnp.zeros(kind.shape, np.float32), kind.dtype)]
    if name == "integer_pow":
        return [_integer_power(inputs[0], parameters["y"])]
    if name not in _ARITHMETIC:
        raise NotImplementedError(f"the kernel has no rule for {name!r} of complex numbers")
    return [_ARITHMETIC[name](*inputs)]


def _part_by_part(equation: core.JaxprEqn, inputs: list[Any]) -> list[Value]:
    def results(part: str) -> list[Array]:
        parts = [getattr(x, part) if isinstance(x, Pair) else x for x in inputs]
        parameters, name = dict(equation.params), equation.primitive.name
        if name == "scatter-add":
            layout, mode = parameters["dimension_numbers"], parameters["mode"]
            return [lax.scatter_add(parts[0], parts[1], parts[2], layout, mode=mode)]
        if parameters.get("fill_value") is not None:
            parameters["fill_value"] = getattr(complex(parameters["fill_value"]), part)
        return jaxprs.bind(equation.replace(params=parameters), *parts)

    return list(map(Pair, results("real"), results("imag")))


def _product(equation: core.JaxprEqn, left: Value, right: Value) -> Pair:
    kind: Any = equation.outvars[0].aval
    dot = partial(lax.dot_general, dimension_numbers=equation.params["dimension_numbers"])
    return _multiply(_converted(left, kind.dtype), _converted(right, kind.dtype), dot)


def _converted(x: Any, dtype: np.dtype) -> Any:
    if dtype.kind != "c":
        return (x.real != 0) | (x.imag != 0) if dtype.kind == "b" else x.real.astype(dtype)
    parts = x if isinstance(x, Pair) else (x, jnp.zeros_like(x))
    return Pair(*(jnp.asarray(part, np.finfo(dtype).dtype) for part in parts))


def _scan(equation: core.JaxprEqn, inputs: list[Value]) -> list[Value]:
    parts, parameters = jaxprs.loop_parts(equation), equation.params

    def turn(carried: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        results = _run(jaxprs.callee(equation), [*inputs[parts.constants], *carried, *rows])
        return results[: parts.carried_count], results[parts.carried_count :]

    options = {"length": parameters["length"], "reverse": parameters["reverse"]}
    carried, stacks = lax.scan(turn, inputs[parts.carried], inputs[parts.rows], **options)
    return [*carried, *stacks]


def _cond(equation: core.JaxprEqn, inputs: list[Value]) -> list[Value]:
    branches = [partial(_run, branch) for branch in equation.params["branches"]]
    return lax.switch(inputs[0], branches, inputs[1:])


def _while(equation: core.JaxprEqn, inputs: list[Value]) -> list[Value]:
    for_test, for_body, carried = jaxprs.while_parts(equation, inputs)
    return lax.while_loop(
        lambda now: _run(equation.params["cond_jaxpr"], [*for_test, *now])[0],
        lambda now: _run(equation.params["body_jaxpr"], [*for_body, *now]),
        carried,
    )


def _multiply(a: Pair, b: Pair, times: Callable[[Array, Array], Array] = jnp.multiply) -> Pair:
    real = times(a.real, b.real) - times(a.imag, b.imag)
    return Pair(real, times(a.real, b.imag) + times(a.imag, b.real))


def _scaled(z: Pair) -> tuple[Pair, tuple[Array, Array]]:
    """z over a power of 2 near its size, whose square is safe; that power and its inverse."""
    size, info = jnp.maximum(abs(z.real), abs(z.imag)), jnp.finfo(z.real.dtype)
    kind = np.dtype(f"i{info.bits // 8}")
    exponent = lax.bitcast_convert_type(size, kind) >> info.nmant
    exponent = jnp.minimum(jnp.maximum(exponent, 1), 2 * info.maxexp - 3)
    inverse = lax.bitcast_convert_type((2 * info.maxexp - 2 - exponent) << info.nmant, size.dtype)
    power = lax.bitcast_convert_type(exponent << info.nmant, size.dtype)
    return Pair(z.real * inverse, z.imag * inverse), (power, inverse)


def _abs(z: Pair) -> Array:
    small, (power, _) = _scaled(z)
    return power * jnp.sqrt(small.real * small.real + small.imag * small.imag)


def _reciprocal(z: Pair) -> Pair:
    small, (_, inverse) = _scaled(z)
    factor = inverse / (small.real * small.real + small.imag * small.imag)
    return Pair(small.real * factor, -small.imag * factor)


def _exp(z: Pair) -> Pair:
    size = jnp.exp(z.real)
    return Pair(size * jnp.cos(z.imag), size * jnp.sin(z.imag))


def _log(z: Pair) -> Pair:
    return Pair(jnp.log(_abs(z)), jnp.arctan2(z.imag, z.real))


def _sqrt(z: Pair) -> Pair:
    larger = jnp.sqrt(_abs(z) / 2 + abs(z.real) / 2)
    smaller = abs(z.imag) / jnp.where(larger > 0, 2 * larger, 1)
    real, imag = jnp.where(z.real < 0, smaller, larger), jnp.where(z.real < 0, larger, smaller)
    return Pair(real, jnp.copysign(imag, z.imag))


def _tanh(z: Pair) -> Pair:
    """From the tangents of the parts, which cannot overflow."""
    a, b = jnp.tanh(z.real), jnp.tan(z.imag)
    return _multiply(Pair(a, b), _reciprocal(Pair(jnp.ones_like(a), a * b)))


def _sinh(z: Pair) -> Pair:
    return Pair(jnp.sinh(z.real) * jnp.cos(z.imag), jnp.cosh(z.real) * jnp.sin(z.imag))


def _cosh(z: Pair) -> Pair:
    return Pair(jnp.cosh(z.real) * jnp.cos(z.imag), jnp.sinh(z.real) * jnp.sin(z.imag))


def _circular(hyperbolic: Callable[[Pair], Pair], z: Pair) -> Pair:
    """-i·f(iz)."""
    turned = hyperbolic(Pair(-z.imag, z.real))
    return Pair(turned.imag, -turned.real)


def _integer_power(z: Pair, power: int) -> Pair:
    if power < 0:
        return _integer_power(_reciprocal(z), -power)
    if power < 2:
        return z if power else Pair(jnp.ones_like(z.real), jnp.zeros_like(z.real))
    rest = _integer_power(_multiply(z, z), power // 2)
    return _multiply(rest, z) if power % 2 else rest


def _power(z: Pair, exponent: Value) -> Pair:
    exponent = _converted(exponent, jnp.result_type(z.real, np.complex64))
    is_zero, at_zero = (z.real == 0) & (z.imag == 0), (exponent.real == 0) & (exponent.imag == 0)
    usual = _exp(_multiply(exponent, _log(z)))
    is_zero &= (exponent.real > 0) | at_zero
    return Pair(jnp.where(is_zero, at_zero, usual.real), jnp.where(is_zero, 0, usual.imag))


_ARITHMETIC: dict[str, Callable[..., Value]] = {
    "complex": lambda real, imag: Pair(*jnp.broadcast_arrays(real, imag)),
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "conj": lambda z: Pair(z.real, -z.imag),
    "eq": lambda a, b: (a.real == b.real) & (a.imag == b.imag),
    "ne": lambda a, b: (a.real != b.real) | (a.imag != b.imag),
    "mul": _multiply,
    "div": lambda a, b: _multiply(a, _reciprocal(b)),
    "square": lambda z: _multiply(z, z),
    "one_minus_square": lambda z: _multiply(Pair(1 + z.real, z.imag), Pair(1 - z.real, -z.imag)),
    "abs": _abs,
    "exp": _exp,
    "log": _log,
    "pow": _power,
    "sqrt": _sqrt,
    "rsqrt": lambda z: _reciprocal(_sqrt(z)),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": partial(_circular, _sinh),
    "cos": lambda z: _cosh(Pair(-z.imag, z.real)),
    "tan": partial(_circular, _tanh),
}
_PART_BY_PART = {
    *movement.RULES,
    *("gather", "scatter", "scatter-add", "reduce_sum", "cumsum", "select_n"),
    *("add", "add_any", "sub", "neg", "copy", "stop_gradient", "name"),
} - {"iota"}
_CONTROL = {"scan": _scan, "cond": _cond, "while": _while}
