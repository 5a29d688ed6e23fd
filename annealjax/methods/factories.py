"""The nine named methods: three dynamics, each plain or under one of two landscapes."""

import dataclasses
import inspect
from typing import Any

from annealjax import checks
from annealjax.methods import cooling, optax_terms
from annealjax.methods.annealer import Annealer
from annealjax.methods.dynamics import Dynamics, Kinetic, Overdamped
from annealjax.methods.generalized import Generalized
from annealjax.methods.landscape import FixedThreshold, Landscape, RunningMinimum

KEYWORDS = {
    "step_size": "The time step Δt. Give this or `learning_rate`.",
    "learning_rate": "As in `optax.sgd`, in place of `step_size`, `friction` and `speed`.",
    "momentum": "With `learning_rate`: the share of the velocity or memory that a step keeps.",
    "energy": "E of the cooling T(t) = 1 / (1/T₀ + ln(1 + t)/E). Give this or `temperature`.",
    "start_temperature": "T₀ of that cooling; 5E unless given.",
    "temperature": "A number, or a function of the step count.",
    "friction": "μ, how strongly the velocity, or the memory if there is one, is damped.",
    "speed": "γ, which scales both the drift and the gradient.",
    "damping": "'inverse' divides the friction by T; 'constant' does not.",
    "integrator": "'splitting', 'euler' or, for generalized dynamics, 'leapfrog'.",
    "metropolis": "Whether to accept or reject each step, which removes the step size's bias.",
    "strength": "How strongly the memory acts on the velocity: λ̄²/μ, where λ = λ̄·coupling.",
    "matrix": "'A1' to 'A4', a k×k block or a dense m×m array; A = μ·matrix.",
    "coupling": "k numbers for a block, or an m×n array for a dense matrix; [I; 0] unless given.",
    "threshold": "The level c above which the landscape is modified.",
    "lift": "The scale of f = lift·modifier.",
    "modifier": "A function that is 0 at 0 and never decreases.",
    "forgetting": "The share of the way to each higher value by which the running minimum rises.",
}
OPTIONAL = ("metropolis", "learning_rate", "momentum", "forgetting")
"""An objective's own argument may have one of these names, unless the method was given it."""


class UnknownKeywordError(TypeError, ValueError):
    """A wrong keyword in a call, or a wrong axis in a sweep."""


class Method:
    """A named method. Call it with keywords to get an `Annealer`."""

    def __init__(
        self, name: str, dynamics: type[Dynamics], landscape: type[Landscape] | None, summary: str
    ) -> None:
        self.__name__, self.dynamics, self.landscape = name, dynamics, landscape
        self.summary = summary
        # The pieces declare the keywords and their defaults; `help` shows them from here.
        terms = _defaults(optax_terms.FOR[dynamics]) | {"learning_rate": None}
        defaults = terms | _defaults(dynamics) | {"step_size": None}
        defaults |= dict.fromkeys(cooling.KEYWORDS) | _defaults(landscape)
        if landscape:
            defaults.pop("metropolis", None)
        self.keywords = tuple(name for name in KEYWORDS if name in defaults)
        self.__signature__ = inspect.Signature(
            [
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=defaults[name])
                for name in self.keywords
            ]
        )
        arguments = "".join(f"\n    {name}: {KEYWORDS[name]}" for name in self.keywords)
        self.__doc__ = f"{summary}\n\nArgs:{arguments}"

    def __call__(self, **keywords: Any) -> Annealer:
        self.check_known(keywords)
        dynamics = self._dynamics_for(keywords)
        for name, default in (_defaults(dynamics) | _defaults(self.landscape)).items():
            if default is inspect.Parameter.empty and name not in keywords:
                raise TypeError(f"{self.__name__} needs {name}")

        def part(names: Any) -> dict[str, Any]:
            return {name: keywords[name] for name in names if name in keywords}

        return Annealer(
            dynamics(**part(_defaults(dynamics))),
            cooling.from_keywords(**part(cooling.KEYWORDS)),
            self.landscape(**part(_defaults(self.landscape))) if self.landscape else None,
        )

    def _dynamics_for(self, keywords: dict[str, Any]) -> type[Dynamics]:
        kinds: list[type[Dynamics]] = [self.dynamics, optax_terms.FOR[self.dynamics]]
        own, other = reversed(kinds) if "learning_rate" in keywords else kinds
        for name in (keywords.keys() & _defaults(other)) - _defaults(own).keys():
            how = "has no place beside" if "learning_rate" in keywords else "goes with"
            raise UnknownKeywordError(
                f"{name} {how} learning_rate, which puts a method in optax's terms"
            )
        return own

    def __repr__(self) -> str:
        return f"annealjax.{self.__name__}"

    def check_known(self, keywords: dict[str, Any]) -> None:
        """Refuse a keyword that this method would ignore."""
        for name in keywords.keys() - self.keywords:
            users = [other for other, method in METHODS.items() if name in method.keywords]
            hint = f"it belongs to {', '.join(users)}"
            hint = hint if users else checks.suggestion(name, self.keywords)
            raise UnknownKeywordError(f"{self.__name__} has no {name!r}; {hint}")


def _defaults(piece: type | None) -> dict[str, Any]:
    required = inspect.Parameter.empty
    return {
        field.name: required if field.default is dataclasses.MISSING else field.default
        for field in (dataclasses.fields(piece) if piece else ())
        if field.repr
    }


def method_name(annealer: Annealer) -> str:
    """The name of the factory that builds this annealer, or of a user's own dynamics."""
    dynamics = annealer.dynamics
    kind = dynamics.kind if isinstance(dynamics, optax_terms.InOptaxTerms) else type(dynamics)
    pieces = kind, annealer.landscape and type(annealer.landscape)
    names = (name for name, m in METHODS.items() if (m.dynamics, m.landscape) == pieces)
    return next(names, dynamics.title)


sa = Method("sa", Overdamped, None, "Overdamped Langevin annealing.")
isa = Method("isa", Overdamped, FixedThreshold, "`sa` with extra noise above a fixed threshold.")
iasa = Method("iasa", Overdamped, RunningMinimum, "`sa` with extra noise above its best value.")
ksa = Method("ksa", Kinetic, None, "Kinetic Langevin annealing.")
iksa = Method("iksa", Kinetic, FixedThreshold, "`ksa`, flattened above a fixed threshold.")
iaksa = Method("iaksa", Kinetic, RunningMinimum, "`ksa`, flattened above its best value.")
gle = Method("gle", Generalized, None, "Generalized Langevin annealing, with a memory.")
igle = Method("igle", Generalized, FixedThreshold, "`gle`, flattened above a fixed threshold.")
iagle = Method("iagle", Generalized, RunningMinimum, "`gle`, flattened above its best value.")

METHODS = {
    method.__name__: method for method in (sa, isa, iasa, ksa, iksa, iaksa, gle, igle, iagle)
}
