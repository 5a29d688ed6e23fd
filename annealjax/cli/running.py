"""`annealjax run` and `annealjax plot`."""

import time
from pathlib import Path

import matplotlib
from rich.console import Console

from annealjax.cli import report
from annealjax.cli.hosts import Share
from annealjax.progress import Progress
from annealjax.study import estimate
from annealjax.study.folder import Folder
from annealjax.study.runner import Runner, draw, pictures
from annealjax.study.study import Study


def run(name_or_path: str, out: Path | None, overwrite: bool, dry: bool, share: Share) -> None:
    """Check a study, run this process's share of it, and store and show the results."""
    started, console = time.monotonic(), Console(markup=False, highlight=False, emoji=False)
    study = Study.open(name_or_path)
    folder = Folder(out or Path("results", study.path.stem))
    runner = Runner(study, folder, overwrite)
    if dry:
        report.print_needs(console, {name: estimate.needs(study, name) for name in study.sweeps})
        runner.check_folder()
        return
    runner.claim()
    with Progress(study.path.stem, study.work) as progress:
        left = runner.run_shard(share.shard, progress) if share.shard.stride > 1 else 0
        if left and not share.finishes:
            console.print(f"This share is done; {left:,} blocks are left to the others.")
            return
        results = runner.finish(progress)
    for name, data in results.items():
        if name + study.RETEST not in results:
            report.print_sweep(console, name, data)
    matplotlib.use("agg")
    draw(study, results, folder)
    console.print(f"Wrote {folder.path} in {time.monotonic() - started:.0f} s", soft_wrap=True)
    if all(data["diverged"].all() for data in results.values()):
        raise ValueError("every replica diverged; try a smaller step_size")


def plot(path: Path) -> list[Path]:
    """Draw a folder's pictures again from its stored results, and say which they are."""
    folder = Folder(path)
    study = folder.study()
    folder.claim_pictures(pictures(study))
    matplotlib.use("agg")
    return draw(study, {name: folder.load(name) for name in study.result_names}, folder)
