"""The user's objective as a function of the flat position."""

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import jaxprs, tracing
from annealjax.loops import cells, jitted
from annealjax.problem import each, indices, precomputing, varying
from annealjax.problem.positions import Layout
from annealjax.problem.varying import Clock

NAN_GRADIENTS = (
    "JAX gives NaN for sqrt or norm at 0, and for a jnp.where whose unused branch is NaN"
)
# These may have no reverse-mode rule.
_DOUBTFUL = ("while", "pure_callback", "io_callback")


@dataclasses.dataclass(frozen=True)
class Notes:
    """What an objective was made from, beside its program. None of it shapes any code."""

    name: str = dataclasses.field(compare=False)
    fixed: Any = dataclasses.field(compare=False)
    """The parts of `args` that are not inputs."""


class Objective(eqx.Module):
    """A traced objective with its `args`, whose floats and arrays are the code's inputs."""

    function: tracing.Traced
    """Of the flat position, those inputs, and a clock if the arguments vary."""
    args: Any
    includes_gradient: bool = eqx.field(static=True)
    whole: "Objective | None" = None
    """If the arguments vary from step to step, the same on all of their data."""
    notes: Notes | None = eqx.field(static=True, default=None)

    @classmethod
    def of(cls, fun: Callable[..., Any], layout: Layout, args: Any) -> "Objective":
        """Trace `fun(x, *args)`."""
        if not callable(fun):
            raise TypeError(f"fun must be a function, got {fun!r}")
        if each.arrays_in(args):
            raise TypeError("only minimize takes an Each; map anneal over data with jax.vmap")
        data, fixed = split_arguments(args, layout.dtype)
        clock = varying.example_clock() if varying.found_in(args) else None
        position = jax.ShapeDtypeStruct((layout.dimension,), layout.dtype)
        examples = position, cells.at_cell(data, 0), clock

        def value(is_whole: bool, flat: Array, data: Any, clock: Clock) -> Array:
            given = varying.at(eqx.combine(data, fixed), clock, is_whole)
            return one_number(fun(layout.unflatten(flat), *given), layout.dtype)

        function = tracing.trace("the objective", partial(value, False), *examples)
        indices.check("the objective", function, examples)
        # Custom rules are part of what the objective means, so they are traced with it.
        names = {x.primitive.name for x in jaxprs.equations(function.program.jaxpr)}
        includes_gradient = function.has_custom_derivatives or not names.isdisjoint(_DOUBTFUL)
        if includes_gradient:
            function = _with_gradient(partial(value, False), examples)
        whole = clock and cls(_on_all_data(partial(value, True), examples), data, False)
        return cls(function, data, includes_gradient, whole, Notes(function_name(fun), fixed))

    @property
    def is_constant(self) -> bool:
        """Whether the program never reads the position."""
        return not self.function.reads(0)

    def with_inputs(self, data: Any) -> "Objective":
        """The same program with other numbers in its arguments."""
        whole = self.whole and self.whole.with_inputs(data)
        return dataclasses.replace(self, args=data, whole=whole)

    def precomputed(self) -> "Objective":
        """The same objective, with what depends on its data alone worked out now."""
        whole = self.whole and self.whole.precomputed()
        return Objective(
            *precomputing.split(self.function, self.args), self.includes_gradient, whole
        )

    def value(self, position: Array, clock: Clock | None = None) -> Array:
        """U."""
        result = self.function(position, self.args, clock)
        return result[0] if self.includes_gradient else result

    def value_and_gradient(
        self, position: Array, clock: Clock | None = None
    ) -> tuple[Array, Array]:
        """U and ∇U."""
        function = self.function if self.includes_gradient else jax.value_and_grad(self.function)
        return function(position, self.args, clock)

    def gradients_at(self, positions: np.ndarray) -> np.ndarray:
        """∇U at each row."""
        return np.asarray(jitted.call(_gradients, (self, positions)))


def split_arguments(args: Any, dtype: np.dtype) -> tuple[Any, Any]:
    """The parts of `args` that are inputs of the program, and those that are part of it."""
    arrays = jax.tree.map(lambda x: _as_input(x, dtype), as_tuple(args), is_leaf=_is_module)
    data, fixed = eqx.partition(arrays, lambda x: eqx.is_array(x) and not is_whole_number(x))
    return data, jax.tree.map(_without_cells, fixed, is_leaf=cells.is_per_cell)


def function_name(function: Any) -> str:
    """What to call a user's function."""
    function = getattr(function, "func", function)
    name = getattr(function, "__qualname__", None) or getattr(function, "name", None)
    return str(name or type(function).__name__)


def _on_all_data(value: Callable[..., Array], examples: tuple) -> tracing.Traced:
    try:
        return tracing.trace("the objective", value, *examples)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"the objective must also take all the rows at once, but: {error}"
        ) from error


def _with_gradient(value: Callable[..., Array], examples: tuple) -> tracing.Traced:
    """By reverse mode, or by forward mode where JAX has no rule for that, as for `while_loop`."""

    def forward(position: Array, data: Any, clock: Clock | None) -> tuple[Array, Array]:
        return jax.jacfwd(lambda x: (value(x, data, clock),) * 2, has_aux=True)(position)[::-1]

    with suppress(ValueError, NotImplementedError):
        return tracing.trace("the objective", jax.value_and_grad(value), *examples)
    try:
        return tracing.trace("the objective", forward, *examples)
    except (ValueError, TypeError, NotImplementedError) as error:
        cause = f"JAX cannot differentiate the objective ({str(error).splitlines()[0]})"
        advice = f"{cause}; give that part a derivative with jax.custom_jvp"
        raise tracing.UntraceableError(cause, advice) from error


def _gradients(inputs: tuple[Objective, Any], _static: None) -> Array:
    objective, positions = inputs
    return jax.vmap(objective.value_and_gradient)(positions)[1]


def as_tuple(args: Any) -> tuple:
    """As in scipy, `args` that is not a tuple is one argument."""
    return args if type(args) is tuple else (args,)


def is_whole_number(value: object) -> bool:
    """Whether a value is a plain integer or flag. Traced, `2**-k` or `on is True` would differ."""
    return isinstance(value, int | np.integer | np.bool_)


def _is_module(node: Any) -> bool:
    return isinstance(node, eqx.Module)


def _as_input(node: Any, precision: np.dtype) -> Any:
    """Floats become arrays, so that they are inputs of the compiled code and not part of it."""
    if _is_module(node):
        # As under equinox's own transformations, a module's flags and sizes stay fixed.
        return jax.tree.map(lambda leaf: _narrowed(leaf) if eqx.is_array(leaf) else leaf, node)
    if isinstance(node, float):
        return np.asarray(node, precision)
    is_array = isinstance(node, np.ndarray | np.generic) and not is_whole_number(node)
    return _narrowed(node) if is_array else node


def _narrowed(value: Any) -> Any:
    """A copy in the type that JAX computes with, unless that would change its meaning."""
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("JAX ignores the mask of a masked array in args; pass array.compressed()")
    if isinstance(value, jax.Array) or np.asarray(value).dtype.kind not in "biufc":
        return value
    array = np.asarray(value)
    narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
    if array.dtype.kind in "iu" and (narrow != array).any():
        too_big = array[narrow != array][0]
        raise ValueError(f"{too_big} in args does not fit {narrow.dtype}; pass it as a float")
    return narrow


def _without_cells(node: Any) -> Any:
    return None if cells.is_per_cell(node) else node


def one_number(value: Any, dtype: np.dtype) -> Array:
    """What an objective returned, as a scalar of the given type."""
    if isinstance(value, Array) and (value.shape, value.dtype, value.weak_type) == (
        (),
        dtype,
        False,
    ):
        return value
    if not eqx.is_array_like(value) or np.size(value) != 1 or jnp.iscomplexobj(value):
        shown = jax.typeof(value).str_short() if eqx.is_array_like(value) else type(value).__name__
        raise TypeError(f"the objective must return one real number, got {shown}")
    return jnp.asarray(value, dtype).reshape(())
