"""What a study prints."""

from typing import Any

import numpy as np
import xarray as xr
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from annealjax.studies import summary

_BEST_CELLS = 5


def print_sweep(console: Console, name: str, data: xr.Dataset) -> None:
    """A sweep's size, its diverged replicas and its best cells."""
    diverged = data["diverged"]
    backends = " and ".join(np.unique(data["backend"]))
    cells, replicas = diverged.size // data.sizes["replica"], data.sizes["replica"]
    heading = f": {cells:,} × {replicas:,} replicas on {backends}, {int(diverged.sum()):,} diverged"
    console.print(Text.assemble((name, "bold"), heading))
    rows = [_row(cell) for cell in summary.ranked_cells(data).head(_BEST_CELLS).to_dict("records")]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True, pad_edge=False)
    for column in rows[0]:
        table.add_column(Text(column), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row.values()))
    console.print(table, "")


def _row(cell: dict[Any, Any]) -> dict[str, str]:
    row = {}
    for name, value in cell.items():
        if name == "success_rate":
            row["success (95%)"] = (
                f"{value:.2f} ({cell['success_low']:.2f}-{cell['success_high']:.2f})"
            )
        elif name not in ("success_low", "success_high", "median_value"):
            heading = "median best" if name == "median_best_value" else name
            row[heading] = f"{value:.4g}" if isinstance(value, float) else str(value)
    return row
