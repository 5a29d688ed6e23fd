"""What the chunk loop asks of a backend."""

import abc
from typing import Any

import numpy as np

from annealjax.engine.plan import Plan
from annealjax.engine.replica import Replica, Row, Simulation


class Backend(abc.ABC):
    """Holds the replicas in its own layout for the length of a run."""

    def __init__(
        self, plan: Plan, simulation: Simulation, replicas: Replica, capacity: int
    ) -> None:
        """`capacity` is the most trace points that one chunk will record."""
        self.plan, self.capacity = plan, capacity
        self.lanes = len(replicas.best_value)
        self.load(simulation, replicas)

    @abc.abstractmethod
    def load(self, simulation: Simulation, replicas: Replica) -> None:
        """Take the run's constants and state."""

    @abc.abstractmethod
    def advance(self, table: Row, rows: range, slots: np.ndarray) -> list[Any]:
        """Take the steps in these rows of the table.

        A row with a slot that is not negative is traced. Returns the trace's leaves, each of
        shape (at least the slots used, ..., lanes).
        """

    @abc.abstractmethod
    def replicas(self) -> Replica:
        """The state, with lanes last."""
