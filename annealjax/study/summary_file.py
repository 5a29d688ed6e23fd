"""A study's results in brief, as a CSV file."""

from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from annealjax.sweeps import summary

NAME = "summary.csv"


def write(results: dict[str, xr.Dataset], path: Path) -> None:
    """One row for each cell of each sweep, with each sweep's best first."""
    tables = {_as_text(name): _texts(summary.ranked_cells(data)) for name, data in results.items()}
    table = pd.concat(tables, names=["sweep", None]).reset_index(level=0)
    figures = [
        name
        for name in table
        if str(name).startswith(("success_", *summary.TIMES, "median_", "diverged"))
    ]
    table[[*table.columns.drop(figures), *figures]].to_csv(path, index=False, encoding="utf-8-sig")


def _texts(table: pd.DataFrame) -> pd.DataFrame:
    """As text before tables are joined, which would turn integers into floats."""
    return pd.DataFrame({name: list(map(_as_text, table[name].to_numpy())) for name in table})


def _as_text(cell: Any) -> str:
    """A number keeps all its digits. A quote stops a spreadsheet from running a user's label."""
    if isinstance(cell, str):
        return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
    return "" if pd.isna(cell) else str(cell).removesuffix(".0")
