"""From a study file to checked sweeps."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jax

from annealjax import checks
from annealjax.cli import bundled, problem, schema
from annealjax.cli.keywords import Keywords
from annealjax.cli.user_code import UserCode
from annealjax.studies.axes import argument_names
from annealjax.studies.sweep import Sweep


class Study:
    """A study file, with every sweep checked before any of them runs."""

    def __init__(self, name_or_path: str) -> None:
        self.path = locate(name_or_path)
        self.code = UserCode(self.path.parent)
        with self.explaining():
            self.text = self.path.read_text(encoding="utf-8-sig")
            self._setup, self.sections = schema.read(self.text)
        self._used_defaults: set[str] = set()
        self.sweeps = {name: self._sweep(name) for name in self.sections.sweep}
        self._check_defaults()

    @contextmanager
    def explaining(self, table: str = "") -> Iterator[None]:
        """Errors name the file and the table that caused them."""
        try:
            with self.code.blaming():
                yield
        except (ValueError, TypeError) as error:
            where = f"{self.path.name}, [{table}]" if table else self.path.name
            raise ValueError(f"{where}: {error}") from None

    def _sweep(self, name: str) -> Sweep:
        table = dict(self.sections.sweep[name])
        keys = [key for key in table if key.lower() in schema.Setup.model_fields]
        overrides = {key.lower(): table.pop(key) for key in keys}
        with self.explaining(f"sweep.{name}" if overrides else ""):
            setup = schema.validated(schema.Setup, self._setup | overrides)
        with self.explaining(f"sweep.{name}"), jax.enable_x64(setup.dtype == "float64"):
            posed = problem.from_setup(setup, self.code)
            arguments = argument_names(posed.fun, len(posed.args))
            keywords = Keywords(table, self.sections.defaults, arguments, self.code)
            self._used_defaults |= keywords.usable_defaults
            posed = dataclasses.replace(posed, args=keywords.args(posed.args))
            options = setup.steps, setup.success, setup.shared_noise, setup.backend
            annealer, axes = keywords.annealer_and_axes()
            sweep = Sweep(posed, annealer, axes, *options)
            sweep.rehearse()
        return sweep

    def _check_defaults(self) -> None:
        for key in self.sections.defaults:
            if key.lower() not in self._used_defaults:
                with self.explaining("defaults"):
                    raise ValueError(f"no sweep uses {key!r}")


def locate(name_or_path: str) -> Path:
    """A study's file. A file of that name comes before a bundled study."""
    path = Path(name_or_path)
    if path.is_file():
        return path
    if path.suffix or len(path.parts) > 1:
        raise ValueError(f"there is no file {path}")
    studies = bundled.studies()
    return studies[checks.choice("study", name_or_path, studies)]
