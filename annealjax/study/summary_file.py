"""A study's results in brief, as a CSV file."""

from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from annealjax.sweeps import summary

NAME = "summary.csv"


def write(results: dict[str, xr.Dataset], path: Path) -> None:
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
