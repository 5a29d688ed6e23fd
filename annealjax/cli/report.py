"""A study's results in brief: on the terminal, and as a CSV file."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from annealjax.sweeps import summary

SUMMARY = "summary.csv"
_BEST_CELLS = 5


def write_csv(results: dict[str, xr.Dataset], path: Path) -> None:
    """One row for each cell of each sweep, with each sweep's best first."""
    tables = {name: summary.ranked_cells(data) for name, data in results.items()}
    table = pd.concat(tables, names=["sweep", None]).reset_index(level=0)
    figures = [name for name in table if str(name).startswith(("success_", "median_", "diverged"))]
    table = table[[*table.columns.drop(figures), *figures]]
    table.map(_as_text).to_csv(path, index=False, encoding="utf-8-sig", float_format="%.7g")


def _as_text(cell: Any) -> Any:
    """A quote stops a spreadsheet from running a user's label as a formula."""
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula else cell


def print_sweep(console: Console, name: str, data: xr.Dataset) -> None:
    """A sweep's size, its diverged replicas and its best cells."""
    diverged = data["diverged"]
    backends = " and ".join(np.unique(data["backend"]))
    cells, replicas = diverged.size // data.sizes["replica"], data.sizes["replica"]
    heading = f": {cells:,} × {replicas:,} replicas on {backends}, {int(diverged.sum()):,} diverged"
    console.print(Text.assemble((name, "bold"), heading))
    rows = [_row(cell) for cell in summary.ranked_cells(data).head(_BEST_CELLS).to_dict("records")]
    print_table(console, rows)
    if "iteration" in data.dims:
        console.print("tuned:", data["settings"].sel({"method": "tuned"}).item())
    console.print()


def print_table(console: Console, rows: list[dict[str, str]]) -> None:
    """Rows of plain text, under their keys."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True, pad_edge=False)
    for column in rows[0]:
        table.add_column(Text(column), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row.values()))
    console.print(table)


def _row(cell: dict[Any, Any]) -> dict[str, str]:
    row = {}
    for name, value in cell.items():
        if name == "success_rate":
            row["success (95%)"] = (
                f"{value:.2f} ({cell['success_low']:.2f}-{cell['success_high']:.2f})"
            )
        elif name not in ("success_low", "success_high", "median_value"):
            heading = name.removesuffix("_value").replace("median_", "median ")
            row[heading] = f"{value:.4g}" if isinstance(value, float) else str(value)
    return row
