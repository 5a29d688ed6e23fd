"""`annealjax run` and `annealjax plot`."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import xarray as xr
from rich.console import Console

from annealjax.cli import estimate, figures, report
from annealjax.cli.folder import Folder
from annealjax.cli.hosts import Role
from annealjax.cli.study import Study
from annealjax.cli.tuned import TunedSweep
from annealjax.engine.progress import Progress
from annealjax.files import file_name
from annealjax.studies import durable
from annealjax.studies.durable import Durable


def run(name_or_path: str, out: Path | None, overwrite: bool, dry: bool, role: Role) -> None:
    """Check a study, run this process's share of it, and store and show the results."""
    started, console = time.monotonic(), Console(markup=False, highlight=False, emoji=False)
    study = Study.open(name_or_path)
    pictures = [file_name(name, ".png") for name in figures.planned(study)]
    folder = Folder(out or Path("results", study.path.stem))
    study.check()
    new = [sweep for name, sweep in study.sweeps.items() if not folder.store_of(name).exists()]
    durable.check_disk(folder.path, estimate.disk(new))
    if dry:
        estimate.show(console, study)
        return
    folder.claim(study, [*pictures, report.SUMMARY], overwrite)
    stores = dict(_stores(study, folder, overwrite))
    with Progress(study.path.stem, study.work) as progress:
        if left := _run_share(study, stores, role, progress):
            console.print(f"This share is done; {left:,} blocks are left to the others.")
            return
        results = dict(_results(study, stores, folder, overwrite, progress))
    folder.write(report.SUMMARY, partial(report.write_csv, results))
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


def _stores(study: Study, folder: Folder, overwrite: bool) -> Iterator[tuple[str, Durable]]:
    """A store for each sweep but the tuned ones, whose rounds follow from each other."""
    for name, sweep in study.sweeps.items():
        if not isinstance(sweep, TunedSweep):
            stored = Durable(sweep, folder.store_of(name), overwrite)
            for stale in (name, name + study.RETEST) if stored.has_replaced else ():
                (folder.path / file_name(stale, ".nc")).unlink(missing_ok=True)
            yield name, stored


def _run_share(study: Study, stores: dict[str, Durable], role: Role, progress: Progress) -> int:
    """Run this process's blocks, if there are others. Returns how many it leaves to them."""
    if role.shard.stride == 1:
        return 0
    blocks = 0
    for name, stored in stores.items():
        with study.explaining(study.tables[name].where):
            stored.fill(progress, role.shard.after(blocks))
        blocks += stored.outline.partition.blocks
    return 0 if role.finishes else sum(stored.blocks_left for stored in stores.values())


def _results(
    study: Study, stores: dict[str, Durable], folder: Folder, overwrite: bool, progress: Progress
) -> Iterator[tuple[str, xr.Dataset]]:
    """Each named dataset, which is written as soon as it is complete."""

    def written(name: str, job: Durable | TunedSweep) -> tuple[str, xr.Dataset]:
        data = job.run(progress).assign_attrs(study=study.text)
        folder.save(name, data)
        return name, data

    for name, sweep in study.sweeps.items():
        setup, again = study.tables[name].setup, name + study.RETEST
        with study.explaining(study.tables[name].where):
            _, data = result = written(name, stores.get(name, sweep))  # type: ignore[arg-type]
            yield result
            if setup.retest:
                retest = sweep.retest(data, setup.retest.replicas, setup.key + 1)
                yield written(again, Durable(retest, folder.store_of(again), overwrite))


def _draw(study: Study, results: dict[str, xr.Dataset], folder: Folder) -> list[Path]:
    plt.switch_backend("agg")
    paths = []
    for name, figure in figures.drawn(study, results):
        paths.append(folder.write(file_name(name, ".png"), partial(figure.savefig, dpi=130)))
        plt.close(figure)
    return paths
