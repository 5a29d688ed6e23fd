"""The annealing methods: pure steps that take a value, a gradient and noise."""

from annealjax.methods.annealer import Annealer
from annealjax.methods.cooling import Constant, Cooling, Knots, Logarithmic, Scheduled
from annealjax.methods.dynamics import Dynamics, Kinetic, Overdamped
from annealjax.methods.factories import (
    METHODS,
    gle,
    iagle,
    iaksa,
    iasa,
    igle,
    iksa,
    isa,
    ksa,
    sa,
)
from annealjax.methods.generalized import Generalized
from annealjax.methods.interactions import Exchange, Interaction, Resample
from annealjax.methods.landscape import FixedThreshold, Force, Landscape, RunningMinimum

__all__ = [
    "METHODS",
    "Annealer",
    "Constant",
    "Cooling",
    "Dynamics",
    "Exchange",
    "FixedThreshold",
    "Force",
    "Generalized",
    "Interaction",
    "Kinetic",
    "Knots",
    "Landscape",
    "Logarithmic",
    "Overdamped",
    "Resample",
    "RunningMinimum",
    "Scheduled",
    "gle",
    "iagle",
    "iaksa",
    "iasa",
    "igle",
    "iksa",
    "isa",
    "ksa",
    "sa",
]
