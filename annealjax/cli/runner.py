"""`annealjax run` and `annealjax plot`."""

import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import xarray as xr
from rich.console import Console

from annealjax.cli import estimate, report
from annealjax.cli.hosts import Role
from annealjax.files import file_name
from annealjax.progress import Progress
from annealjax.study import figures
from annealjax.study.folder import Folder
from annealjax.study.study import Study
from annealjax.study.tuned import TunedSweep
from annealjax.sweeps.plan import Sweep
from annealjax.sweeps.storage import identity, stored_sweep
from annealjax.sweeps.storage.stored_sweep import StoredSweep


def run(name_or_path: str, out: Path | None, overwrite: bool, dry: bool, role: Role) -> None:
    """Check a study, run this process's share of it, and store and show the results."""
    started, console = time.monotonic(), Console(markup=False, highlight=False, emoji=False)
    study = Study.open(name_or_path)
    pictures = [file_name(name, ".png") for name in figures.planned(study)]
    folder = Folder(out or Path("results", study.path.stem))
    study.check()
    new = [name for name in study.sweeps if not folder.store_of(name).exists()]
    stored_sweep.check_disk(folder.path, sum(estimate.disk(study, name) for name in new))
    if dry:
        estimate.show(console, study)
        folder.in_the_way(study, [*pictures, report.SUMMARY], overwrite)
        return
    folder.claim(study, [*pictures, report.SUMMARY], overwrite)
    # The rounds of a tuning search follow from each other, so it has no blocks to store.
    stores = {
        name: StoredSweep(sweep, folder.store_of(name))
        for name, sweep in study.sweeps.items()
        if not isinstance(sweep, TunedSweep)
    }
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


def _run_share(study: Study, stores: dict[str, StoredSweep], role: Role, progress: Progress) -> int:
    """Run this process's blocks, if there are others. Returns how many it leaves to them."""
    if role.shard.stride == 1:
        return 0
    blocks = 0
    for name, stored in stores.items():
        with study.explaining(study.tables[name].where):
            stored.fill(progress, role.shard.after(blocks))
        blocks += stored.schema.partition.blocks
    return 0 if role.finishes else sum(stored.blocks_left for stored in stores.values())


def _results(
    study: Study,
    stores: dict[str, StoredSweep],
    folder: Folder,
    overwrite: bool,
    progress: Progress,
) -> Iterator[tuple[str, xr.Dataset]]:
    """Each named dataset, which is written as soon as it is complete."""

    def written(name: str, sweep: Sweep, data: xr.Dataset) -> tuple[str, xr.Dataset]:
        data = data.assign_attrs(study=study.text, identity=json.dumps(identity.of(sweep)))
        folder.save(name, data)
        return name, data

    for name, sweep in study.sweeps.items():
        setup, again = study.tables[name].setup, name + study.RETEST
        with study.explaining(study.tables[name].where):
            data = stores[name].run(progress) if name in stores else sweep.run(progress)
            yield written(name, sweep, data)
            if setup.retest:
                retest = sweep.retest(data, setup.retest.replicas, setup.key + 1)
                stored = StoredSweep(retest, folder.store_of(again), overwrite)
                yield written(again, retest, stored.run(progress))


def _draw(study: Study, results: dict[str, xr.Dataset], folder: Folder) -> list[Path]:
    plt.switch_backend("agg")
    paths = []
    for name, figure in figures.drawn(study, results):
        paths.append(folder.write(file_name(name, ".png"), partial(figure.savefig, dpi=130)))
        plt.close(figure)
    return paths
