"""`annealjax run`: check a study, run its sweeps, and store and show the results."""

import time
from functools import partial
from pathlib import Path

import matplotlib as mpl
import xarray as xr
from rich.console import Console

from annealjax import plots
from annealjax.cli import report
from annealjax.cli.folder import Folder
from annealjax.cli.study import Study
from annealjax.engine.progress import Progress


def run(name_or_path: str, out: Path | None, overwrite: bool) -> None:
    """Run a study. Each sweep is stored as soon as it ends."""
    started = time.monotonic()
    study = Study(name_or_path)
    folder = Folder(out or Path("results", study.path.stem))
    folder.claim(study, overwrite)
    results = _run_sweeps(study, folder)
    console = Console(markup=False, highlight=False, emoji=False)
    for name, data in results.items():
        report.print_sweep(console, name, data)
    mpl.use("agg")
    figure = plots.heat_maps(results, title=study.sections.title)
    folder.write(f"{study.path.stem}.png", partial(figure.savefig, dpi=130))
    console.print(f"Wrote {folder.path} in {time.monotonic() - started:.0f} s", soft_wrap=True)
    if all(data["diverged"].all() for data in results.values()):
        raise ValueError("every replica diverged; try a smaller step_size")


def _run_sweeps(study: Study, folder: Folder) -> dict[str, xr.Dataset]:
    results = {}
    with Progress(study.path.stem, sum(sweep.work for sweep in study.sweeps.values())) as progress:
        for name, sweep in study.sweeps.items():
            with study.explaining(f"sweep.{name}"):
                results[name] = sweep.run(progress).assign_attrs(study=study.text)
            folder.save(name, results[name])
    return results
