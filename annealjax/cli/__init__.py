"""The `annealjax` command. Commands import what they need as they run, so that help is quick."""

import sys
import tomllib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from annealjax.study import bundled

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def commands() -> None:
    """Langevin simulated annealing for ensembles of replicas."""


@app.command()
def run(
    study: Annotated[str, typer.Argument(help="A TOML file, or the name of a bundled study.")],
    out: Annotated[
        Path | None, typer.Option(help="The folder for results.", show_default="results/NAME")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace another study's results in that folder.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only print the cells, memory, disk and time.")
    ] = False,
    shard: Annotated[
        str | None, typer.Option(help="I/N: run one of N shares, as a task of a job array.")
    ] = None,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Share among the hosts of Slurm, MPI or a TPU.")
    ] = False,
    coordinator: Annotated[str | None, typer.Option(hidden=True)] = None,
    processes: Annotated[
        int | None, typer.Option(min=1, help="How many share, with no launcher.")
    ] = None,
    rank: Annotated[int | None, typer.Option(min=0, help="Which of them this is.")] = None,
) -> None:
    """Run or resume a study, print its best cells, and write its results and pictures."""
    with _short_errors():
        from annealjax.cli import hosts

        # The cards must be chosen before anything else uses JAX.
        share = hosts.share(shard, distributed, processes, rank)
        from annealjax.cli import running

        running.run(study, out, overwrite, dry_run, share)


@app.command()
def plot(folder: Annotated[Path, typer.Argument(help="The --out folder of a run.")]) -> None:
    """Draw a study's pictures again from its stored results."""
    with _short_errors():
        from annealjax.cli import running

        for path in running.plot(folder):
            typer.echo(f"Wrote {path}")


@app.command()
def studies(name: Annotated[str | None, typer.Argument(help="A study to print.")] = None) -> None:
    """List the bundled studies, or print one to start from."""
    if name is None:
        for each, path in bundled.studies().items():
            typer.echo(f"{each:<12} {tomllib.loads(path.read_text(encoding='utf-8'))['title']}")
        return
    with _short_errors():
        typer.echo(bundled.path_of(name).read_bytes(), nl=False)


@app.command()
def minimize(
    function: Annotated[str, typer.Argument(help="A JAX or NumPy function, as file.py:function.")],
    bounds: Annotated[
        list[str] | None,
        typer.Option(help="LOW:HIGH, for each coordinate in turn or for all. A side may be empty."),
    ] = None,
    x0: Annotated[str | None, typer.Option(help="A start, such as 1,2.5,0.")] = None,
    dimension: Annotated[
        int | None, typer.Option(min=1, help="How many coordinates share one bound or start.")
    ] = None,
    target: Annotated[float | None, typer.Option(help="Stop at or below this value.")] = None,
    max_time: Annotated[float | None, typer.Option(help="Stop after so many seconds.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="One seed gives one result.")] = 0,
    json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Find the global minimum of a function. The exit status is 3 if that did not succeed."""
    with _short_errors():
        from annealjax.cli import minimizing

        options = {"target": target, "max_time": max_time, "rng": seed}
        result = minimizing.run(function, bounds or [], x0, dimension, options)
    typer.echo(minimizing.as_json(result) if json else minimizing.as_text(result))
    raise typer.Exit(0 if result.success else 3)


@app.command()
def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete all of it.")] = False,
) -> None:
    """Show where compiled code is kept, and how much."""
    with _short_errors():
        from annealjax.cli import caching

        typer.echo(caching.cleared() if clear else caching.described())


@contextmanager
def _short_errors() -> Iterator[None]:
    """A mistake in a study ends in one line on standard error, and no traceback."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: typer.echo(f"warning: {message}", err=True)  # type: ignore[assignment]
            yield
    except (ValueError, TypeError, OSError, MemoryError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None


def main() -> None:
    """The entry point."""
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    app(prog_name="annealjax")
