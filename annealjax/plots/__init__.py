"""Pictures of results. Each function takes results and an optional `ax`, and returns the figure.

Results are a `Run`, a sweep's dataset, or a dict of those by name.
"""

from annealjax.plots.comparisons import success_rates, times_to_solution, transitions
from annealjax.plots.heat_maps import heat_map, heat_maps
from annealjax.plots.histories import failure_curves, traces, tuning
from annealjax.plots.spaces import landscape, visit_density
from annealjax.plots.style import METHOD_COLOURS

__all__ = [
    "METHOD_COLOURS",
    "failure_curves",
    "heat_map",
    "heat_maps",
    "landscape",
    "success_rates",
    "times_to_solution",
    "traces",
    "transitions",
    "tuning",
    "visit_density",
]
