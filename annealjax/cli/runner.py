"""`annealjax run` and `annealjax plot`."""

import time
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import xarray as xr
from rich.console import Console

from annealjax.cli import figures, report
from annealjax.cli.folder import Folder, file_name
from annealjax.cli.study import Study
from annealjax.engine.progress import Progress


def run(name_or_path: str, out: Path | None, overwrite: bool) -> None:
    """Check a study, run it, and store and show the results."""
    started = time.monotonic()
    study = Study.open(name_or_path)
    pictures = [file_name(name, ".png") for name in figures.planned(study)]
    study.check()
    folder = Folder(out or Path("results", study.path.stem))
    folder.claim(study, [*pictures, report.SUMMARY], overwrite)
    results = _run_sweeps(study, folder)
    folder.write(report.SUMMARY, partial(report.write_csv, results))
    console = Console(markup=False, highlight=False, emoji=False)
    for name, data in results.items():
        if name + study.RETEST not in results:
            report.print_sweep(console, name, data)
    _draw(study, results, folder)
    console.print(f"Wrote {folder.path} in {time.monotonic() - started:.0f} s", soft_wrap=True)
    if all(data["diverged"].all() for data in results.values()):
        raise ValueError("every replica diverged; try a smaller step_size")


def plot(path: Path) -> list[Path]:
    """Draw a folder's pictures again from its stored results, and say which they are."""
    folder = Folder(path)
    study = folder.study()
    return _draw(study, {name: folder.load(name) for name in study.result_names}, folder)


def _run_sweeps(study: Study, folder: Folder) -> dict[str, xr.Dataset]:
    """Each sweep is stored as soon as it ends."""
    results = {}
    with Progress(study.path.stem, study.work) as progress:
        for name, data in study.run(progress):
            results[name] = data.assign_attrs(study=study.text)
            folder.save(name, results[name])
    return results


def _draw(study: Study, results: dict[str, xr.Dataset], folder: Folder) -> list[Path]:
    plt.switch_backend("agg")
    paths = []
    for name, figure in figures.drawn(study, results):
        paths.append(folder.write(file_name(name, ".png"), partial(figure.savefig, dpi=130)))
        plt.close(figure)
    return paths
