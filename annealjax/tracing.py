"""Users' functions as values: equal programs share compiled code, whatever their data.

JAX caches compiled code on the function object, which recompiles for every new closure and
returns stale results when a closure's data changes. So each call traces the function afresh,
compares the programs, and passes the floating-point arrays that it closes over as inputs.
"""

import hashlib
import re
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from annealjax import devices, jaxprs
from annealjax.checks import is_staging, is_traced

# Derivative rules are new closures at every trace, so they say nothing about a program.
_RULE_PARAMETERS = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}


class UntraceableError(TypeError):
    """JAX cannot follow a function that may well run on plain arrays."""

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(advice or cause)
        self.cause = cause

    @classmethod
    def of(cls, name: str, error: Exception) -> "UntraceableError":
        """For what a function raised on a tracer."""
        kind, detail = type(error).__name__, str(error).partition("\n")[0].partition(". ")[0]
        return cls(
            f"it raised {kind} ({detail})",
            f"JAX cannot trace {name} ({kind}): use jax.numpy in place of numpy and math, "
            "use jnp.where in place of `if`, and bind sizes with functools.partial",
        )


@dataclass(frozen=True)
class Program:
    """A jaxpr that is compared and hashed by what it computes."""

    fingerprint: Hashable
    out_tree: Any
    jaxpr: core.Jaxpr = field(compare=False, repr=False)
    fixed: tuple[Any, ...] = field(compare=False, repr=False)

    def __deepcopy__(self, _memo: dict) -> "Program":
        """Nothing can change it."""
        return self


class Traced(eqx.Module):
    """A traced function: a static program, and the data that it closed over."""

    program: Program = eqx.field(static=True)
    data: tuple[Any, ...]

    def __call__(self, *arguments: Any) -> Any:
        program = self.program
        constants = [
            datum if fixed is None else fixed
            for fixed, datum in zip(program.fixed, self.data, strict=True)
        ]
        outputs = jax.core.eval_jaxpr(program.jaxpr, [], *constants, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(program.out_tree, outputs)

    @property
    def shapes(self) -> Any:
        """The shapes of its results."""
        types: list[Any] = [atom.aval for atom in self.program.jaxpr.outvars]
        shaped = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in types]
        return jax.tree.unflatten(self.program.out_tree, shaped)

    def reads(self, leaf: int) -> bool:
        """Whether its results depend on a leaf of its arguments, by that leaf's index."""
        jaxpr = self.program.jaxpr
        needed, wanted = (
            jaxprs.needed_for(jaxpr.eqns, jaxpr.outvars),
            jaxpr.invars[len(self.data) :][leaf],
        )
        return any(
            x is wanted for x in [*jaxpr.outvars, *(x for each in needed for x in each.invars)]
        )

    @property
    def has_custom_derivatives(self) -> bool:
        """Whether differentiating runs rules that the fingerprint cannot see."""
        return any(
            _RULE_PARAMETERS & equation.params.keys()
            for equation in jaxprs.equations(self.program.jaxpr)
        )


def trace(name: str, function: Callable[..., Any], *examples: Any) -> Traced:
    """Trace `function` on arguments shaped like `examples`; `name` is for error messages."""
    # A program that names the caller's mesh could run on no other. Under `jit` it need not.
    context: AbstractContextManager = nullcontext()
    if devices.has_mesh() and not is_staging():
        context = devices.without_mesh()
        examples = jax.tree.map(_unsharded, examples)
    try:
        with context:
            # The new lambda defeats JAX's own cache of traces.
            closed, shapes = jax.make_jaxpr(lambda *xs: function(*xs), return_shape=True)(*examples)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise UntraceableError.of(name, error) from error
    except OverflowError as error:
        raise ValueError(f"an integer in {name} does not fit int32; write it as a float") from error
    # Index arrays and masks stay in the program, so that a kernel can resolve them as it compiles.
    fixed = tuple(np.array(value) if _is_structure(value) else None for value in closed.consts)
    data = tuple(
        _snapshot(value) if kept is None else None
        for value, kept in zip(closed.consts, fixed, strict=True)
    )
    jaxpr = _without_constants(closed.jaxpr)
    fingerprint = _fingerprint_jaxpr(jaxpr), fingerprint_of(fixed)
    return Traced(Program(fingerprint, jax.tree.structure(shapes), jaxpr, fixed), data)


def attempted[Result](name: str, call: Callable[[], Result]) -> Result:
    """Code for NumPy fails on a tracer in every way. A true mistake comes back in a plain call."""
    try:
        return call()
    except Exception as error:
        raise UntraceableError.of(name, error) from error


def _unsharded(array: jax.Array) -> jax.ShapeDtypeStruct:
    is_weak = getattr(array, "weak_type", False)
    return jax.ShapeDtypeStruct(array.shape, array.dtype, weak_type=is_weak)


def is_function(node: Any) -> bool:
    """Whether a node of a pytree is a traced function."""
    return isinstance(node, Traced)


def calls_python(tree: object) -> bool:
    """Whether any traced function in a pytree has a callback, inside which no digest can see."""
    parts = jax.tree.leaves(tree, is_leaf=is_function)
    programs = [part.program.jaxpr for part in parts if is_function(part)]
    names = {each.primitive.name for jaxpr in programs for each in jaxprs.equations(jaxpr)}
    return not names.isdisjoint({"pure_callback", "io_callback", "buffer_callback", "ffi_call"})


def digest(tree: Any) -> str:
    """A checksum of a pytree's numbers, texts and traced functions, the same in every process."""
    checksum = hashlib.sha256()
    for leaf in jax.tree.leaves(tree, is_leaf=is_function):
        if is_function(leaf):
            leaf = leaf.program.fingerprint, digest(leaf.data)
        elif eqx.is_array(leaf):
            *leaf, content = fingerprint_of(leaf)
            checksum.update(content)
        checksum.update(stable_repr(leaf).encode())
    return checksum.hexdigest()[:32]


def stable_repr(value: Any) -> str:
    """`repr` without the addresses that differ from process to process."""
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def _without_constants(jaxpr: core.Jaxpr) -> core.Jaxpr:
    """The jaxpr with its constants as leading arguments.

    JAX reuses its float32 copy of a NumPy array for as long as any jaxpr holds that copy, even
    after the array has changed.
    """
    inputs, names = [*jaxpr.constvars, *jaxpr.invars], jaxpr.debug_info.with_unknown_names()
    return core.Jaxpr([], inputs, jaxpr.outvars, jaxpr.eqns, jaxpr.effects, names)


def _is_structure(value: Any) -> bool:
    exact = jnp.issubdtype(value.dtype, jnp.integer) or value.dtype == bool
    return exact and not is_traced(value)


def _snapshot(value: Any) -> Any:
    """A copy of mutable data, so that a later edit cannot reach a run that is resumed."""
    if is_traced(value) and jax.typeof(value).weak_type:
        # Under `grad` this may stand for a Python float, which is not an array.
        return value.astype(value.dtype)
    return value if isinstance(value, jax.Array) else np.array(value)


def _fingerprint_jaxpr(jaxpr: core.Jaxpr) -> Hashable:
    numbers: dict[core.Var, int] = {}

    def atom(value: Any) -> Hashable:
        if isinstance(value, core.Literal):
            return fingerprint_of(np.asarray(value.val)), value.aval
        return numbers.setdefault(value, len(numbers))

    def equation(eqn: core.JaxprEqn) -> Hashable:
        parameters = [item for item in eqn.params.items() if item[0] not in _RULE_PARAMETERS]
        variables = tuple(map(atom, [*eqn.invars, *eqn.outvars]))
        return eqn.primitive.name, variables, fingerprint_of(parameters)

    inputs = tuple((atom(var), var.aval) for var in [*jaxpr.constvars, *jaxpr.invars])
    return inputs, tuple(map(equation, jaxpr.eqns)), tuple(map(atom, jaxpr.outvars))


def fingerprint_of(value: Any) -> Any:
    """Equal for jaxprs, arrays and lists of them that hold or compute the same."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, tuple | list):
        return tuple(map(fingerprint_of, value))
    if isinstance(value, core.ClosedJaxpr):
        return _fingerprint_jaxpr(value.jaxpr), fingerprint_of(value.consts)
    if isinstance(value, core.Jaxpr):
        return _fingerprint_jaxpr(value)
    if eqx.is_array(value) and not is_traced(value):
        if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        return value.dtype, value.shape, np.asarray(value).tobytes()
    # What cannot be compared is taken to differ: a needless compilation, never a stale result.
    return value if isinstance(value, Hashable) else object()
