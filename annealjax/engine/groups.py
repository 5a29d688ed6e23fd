"""An annealer's interaction, as a loop's groups."""

from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array

from annealjax import noise
from annealjax.loops.loop import Groups
from annealjax.loops.table import Row
from annealjax.methods.interactions import Interaction, Ledger, Members

if TYPE_CHECKING:
    from annealjax.engine.replica import Replica, Simulation, StepValues


def of(interaction: Interaction) -> Groups:
    """The groups of an interaction."""
    return Groups(interaction.size, interaction.every, interaction.rungs, decide, copied, ledger)


def decide(
    simulation: "Simulation", row: Row["StepValues"], group: "Replica"
) -> tuple[Array, Ledger]:
    """Whose point each member takes, and their new ledger."""
    annealer: Any = simulation.annealer
    temperature: Any = group.temperature
    value = group.point.value
    uniform = noise.uniform(group.key, row.step, noise.FOR_INTERACTING, value.dtype)
    members = Members(row.step, value, temperature, group.is_sound(), uniform, annealer.log_weight)
    return annealer.interaction.decide(members, group.ledger, row.values.coefficients.temperature)


def copied(replica: "Replica") -> object:
    """What goes with a point. The noise and the records stay in their place."""
    return replica.point, replica.residual, replica.budget, replica.temperature


def ledger(replica: "Replica") -> Ledger | None:
    """What the interaction keeps."""
    return replica.ledger


def results(interaction: Interaction, ledger: Ledger, cells: int) -> dict[str, Any]:
    """An interaction's results for each lane. Most are those of its whole group."""
    grouped = {name: x.reshape(-1, interaction.size, cells) for name, x in ledger.items()}
    return {name: x.reshape(-1) for name, x in interaction.summarized(grouped).items()}


def rung_of_cell(rungs: int, cells: int) -> np.ndarray:
    """Each rung of each cell runs as a cell of its own, so that its coefficients are tabulated."""
    return np.arange(rungs, dtype=np.int32).repeat(cells)
