"""Where a method settles at constant temperature: the landscape H, and the density exp(-H)."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import xarray as xr
from scipy import integrate

from annealjax.engine.problem import check_annealer
from annealjax.methods import Annealer, Constant, FixedThreshold
from annealjax.theory.grids import on_grid

_QUADRATURE_POINTS = 200_001


def constant_temperature(annealer: Annealer) -> float:
    """The annealer's one temperature, or an error if it cools or is at zero."""
    check_annealer(annealer)
    if not isinstance(annealer.cooling, Constant) or not annealer.cooling.temperature > 0:
        raise ValueError("this needs one positive temperature: use annealer.replace(temperature=T)")
    return float(annealer.cooling.temperature)


def modified_landscape(
    fun: Callable[..., Any], annealer: Annealer, bounds: Any, *, points: Any = None, args: Any = ()
) -> xr.DataArray:
    """H = ∫ du / (f((u - c)₊) + T) + ln(f((U - c)₊) + T), integrated from the grid's lowest U.

    Kinetic and generalized dynamics move on T·H, which is U plus a constant wherever U ≤ c or
    the method has no landscape. See `on_grid` for the grid.
    """
    temperature, landscape = constant_temperature(annealer), annealer.landscape
    if landscape is not None and not isinstance(landscape, FixedThreshold):
        raise ValueError("an adaptive method has no fixed landscape: use isa, iksa or igle")
    grid = on_grid(fun, bounds, points=points, args=args)
    below = grid if landscape is None else np.minimum(grid, landscape.threshold)
    above = np.log(temperature) if landscape is None else _climb(grid, landscape, temperature)
    return ((below - below.min()) / temperature + above).rename("landscape")


def _climb(grid: xr.DataArray, landscape: FixedThreshold, temperature: float) -> np.ndarray:
    """The part of H that comes from the height w above the threshold."""
    heights = np.maximum(grid.values - landscape.threshold, 0)
    highest = heights[np.isfinite(heights)].max(initial=temperature)
    # At a low temperature the integrand falls steeply near 0, so the nodes crowd there.
    nodes = np.append(0, np.geomspace(1e-12 * temperature, highest, _QUADRATURE_POINTS))
    with jax.enable_x64(True):
        heat = np.array(jax.vmap(lambda w: landscape.force(w, w, w).heat)(nodes))
    integral = integrate.cumulative_trapezoid(1 / (heat + temperature), nodes, initial=0)
    start = np.interp(heights.min(), nodes, integral)
    return np.interp(heights, nodes, integral + np.log(heat + temperature), right=np.inf) - start


def invariant_density(
    fun: Callable[..., Any], annealer: Annealer, bounds: Any, *, points: Any = None, args: Any = ()
) -> xr.DataArray:
    """The density of the position under a non-adaptive method, normalised within the bounds."""
    landscape = modified_landscape(fun, annealer, bounds, points=points, args=args)
    weights: Any = np.exp(landscape.min() - landscape)
    return (weights / weights.integrate(weights.dims)).rename("density")
