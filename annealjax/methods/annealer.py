"""An annealer is a dynamics, a cooling schedule and, optionally, a landscape and an interaction."""

import copy
import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from annealjax import checks
from annealjax.methods import cooling as cooling_module
from annealjax.methods import interactions
from annealjax.methods.cooling import Constant, Cooling, Logarithmic, Scheduled, TracedSchedule
from annealjax.methods.dynamics import Dynamics, Reheating
from annealjax.methods.interactions import Interaction
from annealjax.methods.landscape import FixedThreshold, Force, Landscape, State


class Coefficients(NamedTuple):
    """The numbers of one step that all replicas share."""

    temperature: Array
    dynamics: Any


class AnnealerState(NamedTuple):
    """What an annealer carries for one replica, beside its position."""

    dynamics: State
    landscape: State


class Annealer(eqx.Module):
    """An annealing method with all its hyperparameters. Factories such as `gle` build one.

    Its numbers are array leaves, so it can be passed through `jit`, `vmap` and `grad`.
    """

    dynamics: Dynamics
    cooling: Cooling
    landscape: Landscape | None = None
    interaction: Interaction | None = None

    def __check_init__(self) -> None:
        if self.landscape is not None and self.dynamics.is_adjusted:
            raise ValueError("metropolis is for sa and ksa, which have no landscape")
        has_density = self.landscape is None or type(self.landscape) is FixedThreshold
        if interactions.checked(self.interaction) is not None and not has_density:
            raise ValueError(
                "an interaction needs a stationary density, which a running minimum or a landscape "
                "of your own does not have: use isa, iksa, igle or a method with no landscape"
            )
        if isinstance(self.cooling, Logarithmic):
            self.check_temperatures(self.cooling.energy)
        elif isinstance(self.cooling, Constant):
            self.check_temperatures(self.cooling.temperature)
        if self.landscape is not None:
            self.landscape.check_modifier()

    def __repr__(self) -> str:
        # The factories are built from this class.
        from annealjax.methods import printing

        return printing.as_call(self)

    def check_temperatures(self, temperatures: Any) -> None:
        """Refuse temperatures at which this method has no step."""
        if checks.is_traced(temperatures):
            return
        values = np.ravel(temperatures)
        wrong = values[~(np.isfinite(values) & (values >= 0))]
        if wrong.size:
            raise ValueError(f"temperature must stay finite and not negative, got {wrong[0]:g}")
        if not self.dynamics.allows_zero_temperature and not values.all():
            raise ValueError(
                "the euler integrator has infinite friction at temperature 0; "
                "use integrator='splitting' or damping='constant'"
            )

    @property
    def settings(self) -> dict[str, Any]:
        """Every keyword of the method and its interaction; `metropolis` and `forgetting` if set."""
        named = {name: getattr(piece, name) for name, piece in self._owners().items()}
        unset = {"metropolis": False, "forgetting": None}
        return {name: x for name, x in named.items() if x is not unset.get(name, ...)}

    @property
    def group_size(self) -> int:
        """How many neighbouring replicas depend on each other."""
        return self.interaction.size if self.interaction else 1

    @property
    def rungs(self) -> int:
        """How many temperatures such a group has at once."""
        return self.interaction.rungs if self.interaction else 1

    def replace(self, **changes: Any) -> "Annealer":
        """A copy with some keywords changed, checked as a new annealer would be."""
        if "interaction" in changes:
            pieces = self.dynamics, self.cooling, self.landscape, changes.pop("interaction")
            return Annealer(*pieces).replace(**changes)
        known = list(dict.fromkeys([*self._owners(), *cooling_module.KEYWORDS]))
        if "step_size" in known and "learning_rate" in changes.keys() - known:
            raise ValueError("to change learning_rate, build the method with it, not step_size")
        for name in changes.keys() - known:
            raise ValueError(f"this method has no {name!r}; {checks.suggestion(name, known)}")
        return Annealer(
            _replace_fields(self.dynamics, changes),
            self._replace_cooling(changes),
            self.landscape and _replace_fields(self.landscape, changes),
            self.interaction and _replace_fields(self.interaction, changes),
        )

    def with_leaves(self, **leaves: Any) -> "Annealer":
        """A copy in which the named hyperparameters hold anything at all, unchecked."""
        pieces = {name: copy.copy(piece) for name, piece in vars(self).items()}
        for piece in filter(None, pieces.values()):
            vars(piece).update({name: leaves[name] for name in vars(piece).keys() & leaves})
        changed = copy.copy(self)
        vars(changed).update(pieces)
        return changed

    def prepared(self, dtype: Any) -> "Annealer":
        """A copy for one run: its numbers in the run's precision, and its functions traced."""
        functions: dict[str, Any] = {}
        if isinstance(self.cooling, Scheduled):
            functions["temperature"] = TracedSchedule.of(self.cooling.temperature, dtype)
        if self.landscape is not None and not self.landscape.is_default:
            functions["modifier"] = self.landscape.traced_modifier(dtype)
        plain = self.with_leaves(**dict.fromkeys(functions)) if functions else self
        rounded = jax.tree.map(lambda leaf: _rounded(leaf, dtype), plain)
        return rounded.with_leaves(**functions) if functions else rounded

    def temperature(self, step: Any) -> Array:
        """The temperature at a step count."""
        return self.cooling(step, jnp.asarray(self.dynamics.step_size))

    def init(self, position: Array, value: Array) -> AnnealerState:
        """The state of a replica that starts at rest."""
        landscape = {} if self.landscape is None else self.landscape.init(value)
        return AnnealerState(self.dynamics.init(position), landscape)

    def coefficients(self, step: Any, dimension: int, rung: Any = None) -> Coefficients:
        """The numbers of a step that all replicas on one rung share."""
        temperature = self.felt_temperature(step, rung)
        return Coefficients(temperature, self.dynamics.coefficients(temperature, step, dimension))

    def felt_temperature(self, step: Any, rung: Any) -> Array:
        """The temperature once an interaction has had its say."""
        if self.interaction is None:
            return jnp.asarray(self.temperature(step))
        return jnp.asarray(self.interaction.temperature(self.temperature, step, rung))

    def log_weight(self, value: Array, old: Array, new: Array) -> Array:
        """H at the old temperature less H at the new, where H = U/T below any threshold.

        It is 0 if either temperature is.
        """
        is_warm, landscape = (old > 0) & (new > 0), self.landscape
        old, new = jnp.where(is_warm, old, 1), jnp.where(is_warm, new, 1)
        # Only ratios of energies, whose products may not fit a float.
        change = (new - old) / old
        if not isinstance(landscape, FixedThreshold):
            return value / new * change
        above = jnp.vectorize(landscape.log_weight_above)(value, old, new)
        return jnp.minimum(value, landscape.threshold) / new * change + above

    def reheated(
        self,
        coefficients: Coefficients,
        state: AnnealerState,
        value: Array,
        gradient: Array,
        old: Array,
    ) -> AnnealerState:
        """The state of a replica whose last step was at the `old` temperature."""
        forces = [
            self.force(each, state.landscape, value, gradient)[0]
            for each in (old, coefficients.temperature)
        ]
        change = Reheating(old, forces[0], coefficients.temperature, forces[1])
        dynamics = self.dynamics.reheated(coefficients.dynamics, state.dynamics, change)
        return state._replace(dynamics=dynamics)

    def force(
        self, temperature: Array, state: State, value: Array, gradient: Array
    ) -> tuple[Force, State]:
        """What the dynamics feels at a point, and the landscape's new state."""
        if self.landscape is None:
            return Force(gradient, value=value), state
        height, state = self.landscape.height(state, value)
        return self.landscape.force(height, gradient, temperature)._replace(value=value), state

    def step(
        self,
        coefficients: Coefficients,
        state: AnnealerState,
        value: Array,
        gradient: Array,
        noise: Array,
    ) -> tuple[Array, AnnealerState]:
        """The displacement from a point with this value and gradient, and the new state."""
        force, landscape = self.force(coefficients.temperature, state.landscape, value, gradient)
        displacement, dynamics = self.dynamics.step(
            coefficients.dynamics, state.dynamics, force, noise
        )
        return displacement, AnnealerState(dynamics, landscape)

    def _owners(self) -> dict[str, Any]:
        pieces = filter(None, (self.dynamics, self.cooling, self.landscape, self.interaction))
        fields = ((field, piece) for piece in pieces for field in dataclasses.fields(piece))
        return {x.name: piece for x, piece in fields if x.repr or x.name != "step_size"}

    def _replace_cooling(self, changes: dict[str, Any]) -> Cooling:
        keywords = {name: changes[name] for name in cooling_module.KEYWORDS if name in changes}
        if not keywords:
            return _replace_fields(self.cooling, changes)
        old = {
            name: value for name, value in self.settings.items() if name in cooling_module.KEYWORDS
        }
        return cooling_module.from_keywords(**cooling_module.overridden(old, keywords))


def _replace_fields(piece: Any, changes: dict[str, Any]) -> Any:
    names = changes.keys() & {field.name for field in dataclasses.fields(piece)}
    return dataclasses.replace(piece, **{name: changes[name] for name in names}) if names else piece


def _rounded(leaf: Any, dtype: Any) -> Any:
    if isinstance(leaf, float):
        return np.asarray(leaf, dtype)
    return leaf.astype(dtype) if eqx.is_inexact_array(leaf) else leaf
