"""The annealing methods as optax optimizers."""

from annealjax.optax.optimizers import (
    gle,
    iagle,
    iaksa,
    iasa,
    igle,
    iksa,
    isa,
    ksa,
    logarithmic_cooling,
    sa,
)
from annealjax.optax.transform import AnnealingState, from_annealer

__all__ = [
    "AnnealingState",
    "from_annealer",
    "gle",
    "iagle",
    "iaksa",
    "iasa",
    "igle",
    "iksa",
    "isa",
    "ksa",
    "logarithmic_cooling",
    "sa",
]
