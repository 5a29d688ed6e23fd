"""From a study file to checked sweeps."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax

from annealjax.methods import cooling
from annealjax.study import bundled, problems, schema
from annealjax.study.keywords import Keywords
from annealjax.study.tuned import TunedSweep
from annealjax.study.user_code import UserCode
from annealjax.sweeps.axes import argument_names
from annealjax.sweeps.plan import Retest, Sweep, SweepOptions


class Tables(NamedTuple):
    """What a study says about one sweep."""

    where: str
    setup: schema.Setup
    keywords: dict[str, Any]
    defaults: dict[str, Any]
    outranked: list[str]
    """The study's defaults, if a problem or the sweep gives `args` that come before them."""

    @property
    def by_key(self) -> dict[str, Any]:
        """Every key with its value, however they were typed."""
        keywords = {key.lower(): value for key, value in (self.defaults | self.keywords).items()}
        # Left out, this was 5 in earlier stored studies. Each sweep's identity says what it was.
        keywords.setdefault("start_temperature", 5)
        setup = dict(self.setup) | {"replicas": self.setup.replicas or 1}
        return _folded(setup | keywords | {"outranked": self.outranked})


class Study:
    """A study file. Each sweep runs on each problem, under the name PROBLEM.SWEEP."""

    RETEST = ".retest"

    def __init__(self, path: Path, text: str | None = None) -> None:
        """`text` stands in for the file's contents, as when a stored study is read."""
        self.path, self.code = path, UserCode(path.parent)
        self.expected_digests: dict[str, str] = {}
        """For a stored study, what its Python files were when it ran."""
        self._used_defaults: set[str] = set()
        with self.explaining():
            self.text = path.read_text(encoding="utf-8-sig") if text is None else text
            self._shared_setup, self.sections = schema.read(self.text)
        self.tables = {
            f"{problem}.{name}" if problem else name: self._tables(problem, name)
            for problem in self.sections.problem or [""]
            for name in self.sections.sweep
        }

    @classmethod
    def open(cls, name_or_path: str) -> "Study":
        """A study by its path or its name. A file of that name comes before a bundled study."""
        path = Path(name_or_path)
        if not path.is_file() and (path.suffix or len(path.parts) > 1):
            raise ValueError(f"there is no file {path}")
        return cls(path if path.is_file() else bundled.path_of(name_or_path))

    @property
    def result_names(self) -> list[str]:
        """The names of the datasets that `run` gives."""
        retests = [name + self.RETEST for name, each in self.tables.items() if each.setup.retest]
        return [*self.tables, *retests]

    @cached_property
    def sweeps(self) -> dict[str, Sweep]:
        """The sweeps. Making them runs any Python files that the study names."""
        sweeps = {name: self._sweep(tables) for name, tables in self.tables.items()}
        for file, _ in self.expected_digests.items() - self.code.digests.items():
            raise ValueError(f"{file} has changed since these results were made")
        return sweeps

    @cached_property
    def tests(self) -> dict[str, Sweep]:
        """For each sweep that is retested or tuned, one of the size that will follow it."""
        tests = {}
        for name, sweep in self.sweeps.items():
            retest = self.tables[name].setup.retest
            with self.explaining(self.tables[name].where):
                if isinstance(sweep, TunedSweep):
                    tests[name] = sweep.one_cell(2 * sweep.tuner.test_replicas)
                elif retest:
                    tests[name] = sweep.check_retest(Retest(**dict(retest)))
        return tests

    def difference(self, other: "Study", may_grow: bool = False) -> str:
        """Where two studies differ in more than their comments, titles and plots, if they do.

        Args:
            may_grow: Whether to pass over new sweeps, and what a stored sweep can grow by.
        """
        names = self.tables.keys()
        if not (names <= other.tables.keys() if may_grow else names == other.tables.keys()):
            return "the names of the sweeps"
        for name, tables in self.tables.items():
            own, theirs = tables.by_key, other.tables[name].by_key
            for key in sorted(own | theirs):
                values = own.get(key), theirs.get(key)
                if values[0] != values[1] and not (may_grow and _can_grow(key, values)):
                    return f"{key} in [{tables.where}]"
        return ""

    @property
    def work(self) -> int:
        """The replica-steps of the whole study."""
        setups = [tables.setup for tables in self.tables.values()]
        retests = sum(setup.retest.replicas * setup.steps for setup in setups if setup.retest)
        return retests + sum(sweep.work for sweep in self.sweeps.values())

    def check(self) -> None:
        """Raise now whatever any sweep would raise as it starts."""
        for name, sweep in self.sweeps.items():
            with self.explaining(self.tables[name].where):
                sweep.check_starts()
        with self.explaining():
            if len({name.lower() for name in self.result_names}) < len(self.result_names):
                raise ValueError("two sweeps have one name, apart from letter case")
            for defaults in (self.sections.defaults, *(t.defaults for t in self.tables.values())):
                for key in {key.lower() for key in defaults} - self._used_defaults:
                    raise ValueError(f"no sweep uses {key!r}, which is given as a default")

    @contextmanager
    def explaining(self, table: str = "") -> Iterator[None]:
        """Errors name the file and the table that caused them."""
        try:
            with self.code.blaming():
                yield
        except UnicodeDecodeError:
            raise ValueError(f"{self.path.name} is not UTF-8 text; save it as that") from None
        except (ValueError, TypeError) as error:
            where = f"{self.path.name}, [{table}]" if table else self.path.name
            raise ValueError(f"{where}: {error}") from None

    def _tables(self, problem_name: str, name: str) -> Tables:
        """A sweep's keys override its problem's, which override the study's."""
        shared, defaults = _split_setup(self.sections.problem.get(problem_name, {}))
        own, keywords = _split_setup(self.sections.sweep[name])
        where = f"problem.{problem_name}] with [sweep.{name}" if problem_name else f"sweep.{name}"
        with self.explaining(where if own or shared else ""):
            setup = schema.validated(schema.Setup, self._shared_setup | shared | own)
        outranked = self.sections.defaults.keys() - defaults if "args" in shared | own else set()
        defaults = cooling.overridden(self.sections.defaults, defaults)
        return Tables(where, setup, keywords, defaults, sorted(outranked))

    def _sweep(self, tables: Tables) -> Sweep:
        setup = tables.setup
        with self.explaining(tables.where), jax.enable_x64(setup.dtype == "float64"):
            posed = problems.from_setup(setup, self.code)
            arguments = argument_names(posed.fun, len(posed.args))
            ignored = arguments.keys() & tables.outranked
            defaults = {key: value for key, value in tables.defaults.items() if key not in ignored}
            keywords = Keywords(tables.keywords, defaults, arguments, self.code, setup.steps)
            self._used_defaults |= keywords.usable_defaults
            posed = dataclasses.replace(posed, args=keywords.args(posed.args))
            annealer, axes = keywords.annealer_and_axes()
            options = SweepOptions(
                setup.steps,
                problems.success(setup.success, self.code),
                setup.shared_noise,
                setup.backend,
                setup.block_size,
            )
            if setup.tune and setup.retest:
                raise ValueError("tune already tests on fresh noise, so it takes no retest")
            kind = partial(TunedSweep, tune=setup.tune) if setup.tune else Sweep
            return kind(posed, annealer, axes, options)


def _can_grow(key: str, values: tuple[Any, Any]) -> bool:
    """A sweep's own store has the last word on these."""
    if key in schema.Setup.model_fields:
        return key in ("steps", "replicas", "success", "retest", "block_size")
    return all(isinstance(each, list | dict) for each in values)


def _folded(value: Any) -> Any:
    """Names in lower case. A stored sweep is checked again for what they mean."""
    if isinstance(value, dict):
        return {key.lower(): _folded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_folded, value))
    return value.lower().replace("-", "_") if isinstance(value, str) else value


def _split_setup(table: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A table's setup keys, and the rest."""
    keys = [key for key in table if key.lower() in schema.Setup.model_fields]
    return {key.lower(): table[key] for key in keys}, {k: table[k] for k in table if k not in keys}
