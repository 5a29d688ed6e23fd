"""Running the blocks of one store, and judging them anew."""

import functools
from collections.abc import Sequence
from contextlib import suppress

import jax
import numpy as np

from annealjax import files
from annealjax.engine import fields
from annealjax.engine.ensemble import Ensemble
from annealjax.problem import varying
from annealjax.progress import Progress
from annealjax.sweeps import dataset
from annealjax.sweeps.dataset import Arrays
from annealjax.sweeps.plan import Sweep
from annealjax.sweeps.storage import checkpoints, evidence, gathering, matching
from annealjax.sweeps.storage.store import STATE, Store


class Part:
    """One of a folder's stores. Its blocks and backends hold, whoever resumes it."""

    def __init__(self, asked: Sweep, store: Store, others: Sequence[Store], rule: str) -> None:
        self._asked, self._store, self._others, self._rule = asked, store, others, rule
        self._schema = store.schema
        self._witness = functools.cache(lambda i: evidence.witness(self._sweep, self._schema, i))
        files.remove_abandoned(store.path)

    @functools.cached_property
    def _sweep(self) -> Sweep:
        return matching.as_stored(self._store, self._asked)

    def run(self, number: int, progress: Progress, seconds: float) -> None:
        """Take a block to its end, and save its state after every so many seconds."""
        sweep, store, block = self._sweep, self._store, self._schema.partition.block(number)
        was_damaged, ensemble = store.has(number), self._furthest(number)
        witness = {"witness": self._witness(block.batch)}
        progress.advance(ensemble.step * ensemble.lanes)
        while True:
            ensemble = sweep.advance(self._schema, number, ensemble, progress, seconds)
            if ensemble.step == sweep.steps:
                break
            # Another process may have finished it meanwhile.
            if store.has(number) and not was_damaged:
                return
            store.write("checkpoint", number, {**checkpoints.saved(ensemble), **witness})
        last = {STATE + name: x for name, x in checkpoints.last_state(ensemble, block).items()}
        results = sweep.results(self._schema, number, ensemble)
        store.write("block", number, {**results, **last, **witness, "rule": np.array(self._rule)})

    def _furthest(self, number: int) -> Ensemble:
        """A block at its checkpoint, or at the end of the longest shorter run, or at its start."""
        fresh = self._sweep.start(self._schema, number)
        if saved := self._store.read("checkpoint", number):
            return checkpoints.restored(fresh, saved, self._sweep.steps)
        shorter = {each.steps for each in self._others if self._can_follow(each.steps)}
        ends = (self._at_the_end(fresh, number, steps) for steps in sorted(shorter, reverse=True))
        return next(filter(None, ends), fresh)

    def _can_follow(self, steps: int) -> bool:
        """A tail cannot reach back into the shorter run, and a ramp's best point is by its end."""
        sweep = self._sweep
        has_ramp = any(
            isinstance(x, varying.Ramp)
            for each in sweep.batches
            for x in varying.found_in(each.args)
        )
        return sweep.steps - steps >= (sweep.record.tail_mean or 1) and not has_ramp

    def _at_the_end(self, fresh: Ensemble, number: int, steps: int) -> Ensemble | None:
        stores = [each for each in self._others if each.steps == steps]
        arrays = gathering.gathered(self._schema, number, stores, _with_state)
        if arrays is None or arrays["missing"].any():
            return None
        return checkpoints.finished(fresh, arrays, self._schema, steps)

    def judge(self, number: int) -> Arrays:
        """The successes of a finished block by the rule that is asked for now."""
        success, block = self._asked.success, self._schema.partition.block(number)
        assert success is not None
        if success.when is None:
            verdicts = self._by_results(number)
        elif ensemble := self._at_the_end(
            self._sweep.start(self._schema, number), number, self._store.steps
        ):
            found = jax.device_get(success.judge(ensemble, fields.of(ensemble)))
            verdicts = {
                name: dataset.by_cell(x, ensemble.cells, block) for name, x in found.items()
            }
        else:
            raise ValueError(
                f"{self._store.path} lacks the last state, which a function of success needs"
            )
        arrays = {f"success.{name}": each for name, each in verdicts.items()}
        # A folder that can only be read is judged again next time.
        with suppress(OSError):
            self._store.write(f"judged-{self._rule}", number, arrays)
        return arrays

    def _by_results(self, number: int) -> Arrays:
        arrays, success, layout = (
            self._store.read("block", number),
            self._asked.success,
            self._asked.layout,
        )
        assert arrays is not None and success is not None
        shape, results = arrays["diverged"].shape, {"diverged": arrays["diverged"].ravel()}
        for name in success.fields:
            if success.below is None:
                flat = dataset.flat_positions(arrays, self._schema, name).reshape(
                    -1, layout.dimension
                )
            results[name] = (
                layout.unflatten(flat) if success.below is None else arrays[name].ravel()
            )
        return {name: x.reshape(shape) for name, x in success.judge_fields(results, layout).items()}


def _with_state(store: Store, number: int) -> Arrays | None:
    last = store.read("state", number, warns=False)
    results = last and store.read("block", number, warns=False)
    return {**results, **last} if last and results else None
