"""Pictures of results. Each function takes results and an optional `ax`, and returns the figure."""

from annealjax.plots.heat_maps import heat_map, heat_maps

__all__ = ["heat_map", "heat_maps"]
