"""The `annealjax` command. Commands import what they need as they run, so that help is quick."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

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
) -> None:
    """Run a study, print its best cells, and write its results and pictures."""
    with _short_errors():
        from annealjax.cli import runner

        runner.run(study, out, overwrite)


@contextmanager
def _short_errors() -> Iterator[None]:
    """A mistake in a study ends in one line on standard error, and no traceback."""
    try:
        yield
    except (ValueError, TypeError, OSError, MemoryError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None


def main() -> None:
    """The entry point."""
    app(prog_name="annealjax")
