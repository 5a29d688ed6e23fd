"""Pictures of position space, in one or two dimensions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from annealjax import checks, theory
from annealjax.methods import Annealer
from annealjax.plots import style
from annealjax.plots.curves import Curve, Results, curves, styled
from annealjax.theory.equilibrium import constant_temperature
from annealjax.theory.grids import as_box

_GRID_POINTS = {1: 2001, 2: 301}


def landscape(
    results: Results | None = None,
    *,
    fun: Callable[..., Any],
    bounds: Any,
    args: Any = (),
    annealer: Annealer | None = None,
    paths: int = 1,
    ax: Axes | None = None,
) -> Figure:
    """An objective, with the traced trajectories of the first `paths` replicas of any results.

    Given an `annealer` with a threshold and one temperature, it draws the modified landscape T·H
    instead, shifted to have the objective's minimum. In one dimension the objective shows too.
    """
    box, paths = _plane(bounds), checks.count("paths", paths, 0)
    grid: dict[str, Any] = {"points": _GRID_POINTS[len(box)], "args": args}
    original = surface = theory.on_grid(fun, box, **grid)
    if annealer is not None:
        surface = constant_temperature(annealer) * theory.modified_landscape(
            fun, annealer, box, **grid
        )
        surface = surface - surface.min() + original.min()
    figure, ax = style.figure_and_axes(ax)
    name = "U" if annealer is None else "modified landscape T·H"
    if len(box) == 2:
        filled = ax.contourf(surface.x, surface.y, surface.T, levels=24, cmap="Greys")
        figure.colorbar(filled, ax=ax, label=name)
        ax.set(ylabel="y", ylim=box[1])
    else:
        ax.plot(original.x, original, color="0.8")
        ax.plot(surface.x, surface, color="black")
        ax.set(ylabel=name)
    for curve, line in styled(results) if results is not None and paths else ():
        _draw_paths(ax, _positions(curve, box)[:paths], surface, line)
    ax.set(xlabel="x", xlim=box[0])
    style.legend(ax)
    return figure


def _draw_paths(ax: Axes, positions: np.ndarray, surface: Any, line: dict[str, Any]) -> None:
    for index, path in enumerate(positions):
        look: Any = line | {"linewidth": 0.6, "alpha": 0.8, "label": "" if index else line["label"]}
        if path.shape[1] == 2:
            ax.plot(*path.T, **look)
        else:
            heights = np.interp(path[:, 0], surface.x, surface)
            ax.plot(path[:, 0], heights, **look | {"linestyle": "", "marker": "."})


def visit_density(
    results: Results, *, bounds: Any, after: int = 0, bins: int = 100, ax: Axes | None = None
) -> Figure:
    """A histogram of the traced positions from step `after` on: curves in 1-D, an image in 2-D."""
    box, bins = _plane(bounds), checks.count("bins", bins)
    edges = [np.linspace(low, high, bins + 1) for low, high in box]
    if len(box) == 2 and len(curves(results)) > 1:
        raise ValueError("a 2-D density shows one run or cell; select one")
    figure, ax = style.figure_and_axes(ax)
    for curve, line in styled(results):
        visits = _positions(curve, box)[:, curve.steps >= after].reshape(-1, len(box))
        if not len(visits):
            raise ValueError(f"nothing was traced from step {after} on")
        # Visits outside the bounds, and of diverged replicas, keep their share of the mass.
        density = np.histogramdd(visits, edges)[0] / len(visits) / np.prod(np.diff(box) / bins)
        if len(box) == 1:
            ax.stairs(density, edges[0], **line)
            ax.set(xlabel="x", ylabel="visit density", xlim=box[0])
        else:
            # The scale depends on the box alone, so that panels can be compared.
            uniform = 1 / float(np.prod(np.diff(box)))
            scale = LogNorm(uniform / 100, uniform * 100)
            image = ax.pcolormesh(
                *edges, np.maximum(density.T, uniform / 100), norm=scale, cmap="magma"
            )
            figure.colorbar(image, ax=ax, label="visit density")
            ax.set(xlabel="x", ylabel="y", title=curve.label)
    style.legend(ax)
    return figure


def _plane(bounds: Any) -> np.ndarray:
    box = as_box(bounds)
    if len(box) > 2:
        raise ValueError("positions can be drawn in one or two dimensions")
    return box


def _positions(curve: Curve, box: np.ndarray) -> np.ndarray:
    positions = curve.positions()
    if positions.shape[-1] != len(box):
        raise ValueError(f"bounds has {len(box)} pairs, for {positions.shape[-1]} coordinates")
    return positions
