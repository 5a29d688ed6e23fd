"""A function that is called on one NumPy point at a time, and pays for each call."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from annealjax.optimize.constraints import Constraints
from annealjax.optimize.space import Space
from annealjax.optimize.state import Ending, SearchState, Stop
from annealjax.problem.objective import Objective, as_tuple
from annealjax.problem.positions import Layout

Gradient = Callable[..., Any] | bool | None
"""scipy's `jac`: a function, or True if the objective returns its gradient too."""


class PlainFunction(NamedTuple):
    """A function of the flat position."""

    call: Callable[[np.ndarray, Any], tuple[Any, Any]]
    """From the position and `args`: the value, and the gradient if that comes with it."""
    args: Any
    gradient: Callable[[np.ndarray, Any], Any] | None = None
    has_gradient: bool = False
    constraints: Constraints | None = None

    @classmethod
    def of(
        cls, fun: Callable[..., Any], jac: Gradient, layout: Layout, args: Any
    ) -> "PlainFunction":
        """A user's function. It gets copies, so it may change its argument."""

        def called(function: Callable[..., Any], flat: np.ndarray, args: Any) -> Any:
            return function(layout.unflatten(flat.copy()), *as_tuple(args))

        def call(flat: np.ndarray, args: Any) -> tuple[Any, Any]:
            if jac is not True:
                return called(fun, flat, args), None
            value, gradient = called(fun, flat, args)
            return value, layout.flatten("the gradient", gradient)

        def gradient(flat: np.ndarray, args: Any) -> Any:
            return layout.flatten("the result of jac", called(jac, flat, args))  # type: ignore[arg-type]

        return cls(call, args, gradient if callable(jac) else None, bool(jac))

    @classmethod
    def compiled(cls, objective: Objective, constraints: Constraints | None) -> "PlainFunction":
        """A traced function, with its gradient."""
        return cls(_value_and_gradient, objective, None, True, constraints)


@jax.jit
def _value_and_gradient(flat: jax.Array, objective: Objective) -> tuple[jax.Array, jax.Array]:
    return objective.value_and_gradient(flat)


class Calls:
    """Calls of a function within a space. Each is charged to the search, and may end it."""

    def __init__(self, function: PlainFunction, space: Space, state: SearchState) -> None:
        self.function, self.space, self.state = function, space, state
        self._gradient: Any = None
        self._precision = float(np.finfo(float).eps)

    def cost(self, point: np.ndarray) -> float:
        """The function alone, which is ∞ wherever it is not finite."""
        state, function = self.state, self.function
        if state.evaluations_left() < 1:
            raise Stop(Ending.EVALUATIONS)
        result, self._gradient = function.call(point.astype(self.space.start.dtype), function.args)
        state.evaluations += 1
        state.without_gradients += self._gradient is None
        return self._number(result)

    def value(self, point: np.ndarray) -> float:
        """The same with any fine for violations."""
        return self.parts(point)[0]

    def parts(self, point: np.ndarray) -> tuple[float, float, np.ndarray | None]:
        """The value, the cost, and the values of the constraints."""
        state, constraints = self.state, self.function.constraints
        if state.evaluations:
            state.check()
        point, components = self.space.inside(point), None
        value = cost = self.cost(point)
        if constraints is not None:
            components = constraints.values_at(point[None])[0]
            value = float(constraints.penalised(cost, components))
        state.note_highest(value if value < np.inf else -np.inf)
        if value < state.value:
            state.position, state.value = point, value
        return value, cost, components

    def values(self, points: np.ndarray) -> np.ndarray:
        """The value at each row."""
        return np.array([self.value(point) for point in points])

    def gradient(self, point: np.ndarray, value: float, is_central: bool) -> np.ndarray:
        """The gradient at the point that was just evaluated."""
        if self._gradient is not None:
            return np.asarray(self._gradient)
        if self.function.gradient:
            self.state.without_gradients -= 1
            return self.function.gradient(point, self.function.args)
        return np.array([self._slope(point, value, i, is_central) for i in range(len(point))])

    def _slope(self, point: np.ndarray, value: float, axis: int, is_central: bool) -> float:
        space, here = self.space, point[axis]
        if space.is_integer[axis]:
            return 0.0
        length = max(min(abs(here), space.reach[axis]), 1e-3 * space.reach[axis], 1e-4 * abs(here))
        step = length * self._precision ** (0.4 if is_central else 0.5)
        # A function with few digits shows no change over the first step.
        for size in step, min(1e4 * step, length / 10):
            ends = np.clip([here - size, here + size], space.lower[axis], space.upper[axis])
            if not is_central:
                ends[0] = ends[np.argmax(abs(ends - here))]
                ends[1] = here
            points = np.where(np.arange(len(point)) == axis, ends[:, None], point)
            values = [value if x[axis] == here else self.value(x) for x in points]
            if values[0] != values[1]:
                return (values[1] - values[0]) / (ends[1] - ends[0])
        return 0.0

    def _number(self, result: Any) -> float:
        array = np.asarray(result)
        if array.size != 1 or array.dtype.kind not in "biuf":
            raise TypeError(f"the objective must return one real number, got {result!r:.80}")
        if array.dtype.kind == "f":
            self._precision = max(self._precision, float(np.finfo(array.dtype).eps))
        value = float(array.item())
        return value if math.isfinite(value) else math.inf
