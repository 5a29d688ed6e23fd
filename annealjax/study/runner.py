"""Running a study into its folder."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import xarray as xr

from annealjax.files import file_name
from annealjax.progress import Progress
from annealjax.study import estimate, figures, summary_file
from annealjax.study.folder import Folder
from annealjax.study.study import Study
from annealjax.study.tuned import TunedSweep
from annealjax.sweeps.plan import Retest, Sweep
from annealjax.sweeps.storage import identity, matching, stored_sweep
from annealjax.sweeps.storage.stored_sweep import Shard, StoredSweep


class Runner:
    """A study that has been checked, and that the disk has room for."""

    def __init__(self, study: Study, folder: Folder, overwrite: bool) -> None:
        self.study, self.folder, self.overwrite = study, folder, overwrite
        self._extras, self._stores = [*pictures(study), summary_file.NAME], dict[str, StoredSweep]()
        self._extras += [_search_of(name) for name, each in study.tables.items() if each.setup.tune]
        study.check()
        figures.check(study)
        for name, sweep in study.sweeps.items():
            study.sweeps[name] = matching.as_begun(folder.store_of(name), sweep)
        new = [name for name in study.sweeps if not folder.store_of(name).exists()]
        stored_sweep.check_disk(folder.path, sum(estimate.disk(study, name) for name in new))

    def check_folder(self) -> None:
        """Raise what `claim` would, and change nothing."""
        self.folder.in_the_way(self.study, self._extras, self.overwrite)

    def claim(self) -> None:
        """Take the folder, and open each sweep's store."""
        self.folder.claim(self.study, self._extras, self.overwrite)
        # The rounds of a tuning search follow from each other, so it has no blocks to store.
        self._stores = {
            name: StoredSweep(sweep, self.folder.store_of(name), self.overwrite)
            for name, sweep in self.study.sweeps.items()
            if not isinstance(sweep, TunedSweep)
        }

    def run_shard(self, shard: Shard, progress: Progress) -> int:
        """Run one process's blocks. Returns how many are left to the others."""
        blocks = 0
        for name, stored in self._stores.items():
            with self.study.explaining(self.study.tables[name].where):
                stored.fill(progress, shard.after(blocks))
            blocks += stored.block_count
        return sum(stored.blocks_left for stored in self._stores.values())

    def finish(self, progress: Progress) -> dict[str, xr.Dataset]:
        """Run all that is left. Each dataset is written once it is complete, and then a summary."""
        results = dict(pair for name in self.study.sweeps for pair in self._results(name, progress))
        self.folder.write(summary_file.NAME, partial(summary_file.write, results))
        return results

    def _results(self, name: str, progress: Progress) -> Iterator[tuple[str, xr.Dataset]]:
        sweep, tables = self.study.sweeps[name], self.study.tables[name]
        with self.study.explaining(tables.where):
            if isinstance(sweep, TunedSweep):
                data = sweep.tuned(progress, self.folder.path / _search_of(name))
            else:
                data = self._stores[name].run(progress)
            is_smaller = name in self._stores and self._is_smaller(name, data)
            yield self._written(name, sweep, data, is_smaller)
            if tables.setup.retest:
                retest = sweep.retest(data, Retest(**dict(tables.setup.retest)))
                again = name + self.study.RETEST
                data = StoredSweep(retest, self.folder.store_of(again), overwrite=True).run(
                    progress
                )
                is_kept = is_smaller and self.folder.has(again)
                yield self._written(again, retest, data, is_kept or self._is_smaller(again, data))

    def _is_smaller(self, name: str, data: xr.Dataset) -> bool:
        return not self.overwrite and self.folder.holds_more(name, data)

    def _written(
        self, name: str, sweep: Sweep, data: xr.Dataset, keeps_old: bool
    ) -> tuple[str, xr.Dataset]:
        data = data.assign_attrs(study=self.study.text, identity=json.dumps(identity.of(sweep)))
        if not keeps_old:
            self.folder.save(name, data)
        return name, data


def _search_of(name: str) -> str:
    return file_name(name, ".search.json")


def pictures(study: Study) -> list[str]:
    """The names of a study's pictures."""
    return [file_name(name, f".{study.sections.format}") for name in figures.planned(study)]


def draw(study: Study, results: dict[str, xr.Dataset], folder: Folder) -> list[Path]:
    """Write a study's pictures, and say which they are."""
    paths = []
    for name, figure in figures.drawn(study, results):
        paths.append(
            folder.write(
                file_name(name, f".{study.sections.format}"), partial(figure.savefig, dpi=130)
            )
        )
        plt.close(figure)
    return paths
