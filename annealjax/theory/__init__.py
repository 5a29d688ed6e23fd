"""What the theory says about a landscape or a method, without simulating. All in float64."""

from annealjax.theory.equilibrium import invariant_density, modified_landscape
from annealjax.theory.grids import on_grid
from annealjax.theory.heights import Barrier, critical_height
from annealjax.theory.linear import BestGap, best_spectral_gap, memory_kernel, spectral_gap
from annealjax.theory.rates import best_energy, convergence_rate

__all__ = [
    "Barrier",
    "BestGap",
    "best_energy",
    "best_spectral_gap",
    "convergence_rate",
    "critical_height",
    "invariant_density",
    "memory_kernel",
    "modified_landscape",
    "on_grid",
    "spectral_gap",
]
