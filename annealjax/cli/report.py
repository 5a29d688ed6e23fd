"""A study's results and its needs, as tables on the terminal."""

import datetime
from typing import Any

import numpy as np
import xarray as xr
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from annealjax import limits
from annealjax.study.estimate import Needs
from annealjax.sweeps import summary

_BEST_CELLS = 5


def print_sweep(console: Console, name: str, data: xr.Dataset) -> None:
    """A sweep's size, its diverged replicas and its best cells."""
    diverged = data["diverged"]
    backends = " and ".join(np.unique(data["backend"]))
    cells, replicas = diverged.size // data.sizes["replica"], data.sizes["replica"]
    heading = f": {cells:,} × {replicas:,} replicas on {backends}, {int(diverged.sum()):,} diverged"
    console.print(Text.assemble((name, "bold"), heading))
    digits = {axis: summary.digits_for(data[axis].values, 4) for axis in summary.axes_of(data)}
    best = summary.ranked_cells(data).head(_BEST_CELLS).to_dict("records")
    print_table(console, [_row(cell, digits) for cell in best])
    if "iteration" in data.dims:
        console.print("tuned:", data["settings"].sel({"method": "tuned"}).item())
    console.print()


def print_needs(console: Console, sweeps: dict[str, Needs]) -> None:
    """A row for each sweep, and the totals."""
    rows = [
        {
            "sweep": name,
            "cells": f"{needs.partition.batches * needs.partition.cells:,}",
            "replicas": f"{needs.partition.replicas:,}",
            "blocks": f"{needs.partition.blocks:,}",
            "memory": limits.in_bytes(needs.memory),
            "disk": limits.in_bytes(needs.disk),
            "time": _duration(needs.seconds),
        }
        for name, needs in sweeps.items()
    ]
    print_table(console, rows)
    space = limits.in_bytes(sum(needs.disk for needs in sweeps.values()))
    time = _duration(sum(needs.seconds for needs in sweeps.values()))
    console.print(f"In all {space} of disk, and an estimated time of {time} here.")


def _duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=max(1, round(min(seconds, 8e13)))))


def print_table(console: Console, rows: list[dict[str, str]]) -> None:
    """Rows of plain text, under their keys."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True, pad_edge=False)
    for column in rows[0]:
        table.add_column(Text(column), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row.values()))
    console.print(table)


def _row(cell: dict[Any, Any], digits: dict[str, int]) -> dict[str, str]:
    row = {}
    for name, value in cell.items():
        if name == "success_rate":
            row["success (95%)"] = (
                f"{value:.2f} ({cell['success_low']:.2f}-{cell['success_high']:.2f})"
            )
        elif name == "time_to_solution":
            row["time to solution"] = (
                f"{value:.2g} ({cell['time_low']:.2g} to {cell['time_high']:.2g})"
            )
        elif name not in ("success_low", "success_high", "median_value", *summary.TIMES):
            heading = name.removesuffix("_value").replace("median_", "median ")
            row[heading] = (
                f"{value:.{digits.get(name, 4)}g}" if isinstance(value, float) else str(value)
            )
    return row
