"""Draws the picture that opens docs/performance.md, from the docs' own tables."""

import re
import textwrap
from typing import TYPE_CHECKING

from benchmarks import timing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = {"fused": "#332288", "scan": "#88ccee"}


def table(name: str) -> dict[str, list[str]]:
    """A measured section's rows by their first cell, which is empty in the header."""
    lines = timing.section(name)[1][1].splitlines()
    rows = [[cell.strip(" *×") for cell in line.split("|")[1:-1]] for line in lines]
    return {row[0]: row[1:] for row in rows if row and row[0] != "---"}


def _dots(ax: "Axes", leads: list[float], backend: str, shift: float = 0.0) -> None:
    """Stems from 1×, since on a logarithmic axis a bar has no other natural foot."""
    heights = [row + shift for row in range(len(leads))]
    ax.hlines(heights, 1, leads, color=_COLOURS[backend], linewidth=2)
    ax.plot(leads, heights, "o", color=_COLOURS[backend], label=backend)
    for lead, height in zip(leads, heights, strict=True):
        ax.text(1.12 * max(lead, 1), height, f"{lead:.1f}×", va="center", fontsize=9)


def _label(ax: "Axes", section: str, title: str, names: list[str], leads: list[float]) -> None:
    stamp = re.findall(r"^\*(Measured .*)\*$", timing.section(section)[1][1], re.MULTILINE)[0]
    ax.set(xscale="log", xlim=(0.9 * min(1, *leads), 1.8 * max(leads)), title=title)
    ticks = [tick for tick in (1, 3, 10, 30, 100) if tick < ax.get_xlim()[1]]
    ax.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.set_xlabel(textwrap.fill(stamp, 50), fontsize=8, color="0.35")
    ax.axvline(1, color="0.5", linewidth=1)
    ax.spines[["top", "right"]].set_visible(False)
    ax.minorticks_off()


def main() -> None:
    """Write docs/images/speed.png."""
    # Imported here, since the GPU check uses the benchmarks on machines without matplotlib.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 5), layout="constrained")
    left, right = figure.subplots(1, 2)
    rows = table("throughput")
    fused, scan = ([*map(float, rows[f"{name} / fastest peer"])] for name in _COLOURS)
    _dots(left, fused, "fused", -0.13)
    _dots(left, scan, "scan", 0.13)
    _label(left, "throughput", "Lead over the fastest peer", rows[""], fused + scan)
    left.legend(title="backend", loc="lower right", frameon=False)

    leads = {name: float(row[0]) for name, row in table("objectives").items() if name}
    names = sorted(leads, key=leads.__getitem__, reverse=True)
    _dots(right, [leads[name] for name in names], "fused")
    _label(right, "objectives", "Lead of a default call over plain JAX", names, [*leads.values()])
    figure.savefig(timing.DOCS / "images" / "speed.png", dpi=120)


if __name__ == "__main__":
    main()
