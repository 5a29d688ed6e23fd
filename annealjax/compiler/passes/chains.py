"""Finds which rows of a scatter or a running sum must wait for each other."""

import dataclasses

import numpy as np

from annealjax.compiler.ir import rolled
from annealjax.compiler.ir.rolled import Chains, Rolled, Stage


def find_chains(program: Rolled) -> Rolled:
    """The program with `chains` in each stage whose rows cannot all run at once."""
    step, observation = (
        rolled.mapped(x, _with_chains) for x in (program.step, program.observation)
    )
    return program._replace(step=step, observation=observation)


def _with_chains(stage: Stage) -> Stage:
    if not stage.in_sequence:
        return stage
    if stage.scatter:
        rows = np.arange(len(stage.order))
        return dataclasses.replace(stage, chains=Chains(rows, np.array([0, len(rows)])))
    # Imported here, since a run on a CPU would otherwise wait for it.
    from scipy.sparse import coo_array, csgraph

    height, (rows, others) = len(stage.order), _links(stage)
    graph = coo_array((np.ones(len(rows), bool), (rows, others)), shape=(height, height))
    count, chain_of_row = csgraph.connected_components(graph, directed=False)
    if count == height:
        return stage
    starts = np.append(0, np.bincount(chain_of_row).cumsum())
    return dataclasses.replace(
        stage, chains=Chains(np.argsort(chain_of_row, kind="stable"), starts)
    )


def _links(stage: Stage) -> np.ndarray:
    """Each row is linked to the last row that writes an element which it reads or writes."""
    height, links = len(stage.order), []
    for _, target in stage.stores:
        touched = [view.elements.ravel() for view in stage.views if view.buffer == target.buffer]
        writer = np.full(max(each.max() for each in touched) + 1, -1)
        writer[target.elements.ravel()] = np.arange(height)
        links += [
            np.stack([np.arange(height), writer[each]])[:, writer[each] >= 0] for each in touched
        ]
    return np.hstack(links)
