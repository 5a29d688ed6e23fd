"""A block of one sweep, read from the blocks of the stored parts that hold its replicas."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import xarray as xr

from annealjax.sweeps import dataset
from annealjax.sweeps.dataset import Arrays, DatasetSchema
from annealjax.sweeps.storage.boxes import Box, Places
from annealjax.sweeps.storage.store import Store, View

Read = Callable[[Store, int], Arrays | None]


def gathered(
    schema: DatasetSchema, number: int, stores: Sequence[Store], read: Read
) -> Arrays | None:
    """The arrays of a block, with `missing` for what no store has; None if that is everything."""
    block, arrays = schema.partition.block(number), dict[str, np.ndarray]()
    missing, makers = np.ones((len(block.cells), len(block.replicas)), bool), dict[str, set]()
    for store, own, target, source in _pieces(schema, number, stores):
        if not missing[target].any() or (found := read(store, own)) is None:
            continue
        missing[target] = False
        for name, values in found.items():
            if name.startswith("made_by."):
                makers.setdefault(name, set()).add(str(values))
            elif values.ndim and name != "witness":
                if name not in arrays:
                    shape = (*missing.shape, *values.shape[2:])
                    arrays[name] = np.full(shape, dataset.blank(values.dtype), values.dtype)
                arrays[name][target] = values[source]
    versions = {name: np.array(", ".join(each)) for name, each in makers.items()}
    return None if missing.all() else arrays | versions | {"missing": missing}


def _pieces(
    schema: DatasetSchema, number: int, stores: Sequence[Store]
) -> Iterator[tuple[Store, int, tuple, tuple]]:
    """Each stored block that overlaps this one, and where the overlap lies in each."""
    first = schema.first_replica + schema.partition.block(number).replicas.start
    for store in stores:
        places, partition = Places.of(schema, number, store.schema), store.schema.partition
        rows = places.batches * partition.shape[1] + places.cells // partition.block_cells
        for column, start in enumerate(Box.of(store.schema).replicas[:: partition.block_replicas]):
            low = max(start, places.replicas.start)
            high = min(start + partition.block_replicas, places.replicas.stop)
            for row in np.unique(rows).tolist() if low < high else ():
                target = places.rows[rows == row], slice(low - first, high - first)
                cells = places.cells[rows == row] % partition.block_cells
                yield (
                    store,
                    row * partition.shape[2] + column,
                    target,
                    (cells, slice(low - start, high - start)),
                )


def judged(store: Store, number: int, rule: str, judge: Read | None = None) -> Arrays | None:
    """A block, with its successes by a rule. They are stored beside it if it was run by another."""
    arrays = store.read("block", number)
    if arrays is None or str(arrays.get("rule", store.identity["success"][0])) == rule:
        return arrays
    verdicts = store.read(f"judged-{rule}", number, warns=False) or (judge and judge(store, number))
    if verdicts is None:
        return None
    return {**arrays, **{name: x for name, x in verdicts.items() if name.startswith("success.")}}


def shown(
    view: View, stores: Sequence[Store], folder: Path, judge: Read | None = None
) -> xr.Dataset:
    """The results of a sweep so far."""
    schema = view.schema
    own = [each for each in stores if each.steps == schema.attributes["steps"]]

    @lru_cache(maxsize=2)
    def read(store: Store, number: int) -> Arrays | None:
        return (
            judged(store, number, view.rule, judge)
            if schema.criteria
            else store.read("block", number)
        )

    blocks = ((i, gathered(schema, i, own, read)) for i in range(schema.partition.blocks))
    return dataset.assembled(schema, blocks, folder)
