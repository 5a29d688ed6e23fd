"""The workloads: kinetic annealing in float32, keeping the best point."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import annealjax as aj
from annealjax import objectives
from benchmarks import cases
from benchmarks.cases import CASES

ENERGY = START_TEMPERATURE = 0.3
FRICTION = 1.0


class Workload(NamedTuple):
    """An objective, a start, an ensemble size, and a step size at which every tool is stable."""

    name: str
    fun: Callable[..., Any]
    start: np.ndarray
    replicas: int
    step_size: float

    def annealer(self, method: Any = aj.ksa, energy: float = ENERGY) -> aj.Annealer:
        """The workload's settings under one of our methods."""
        return method(step_size=self.step_size, energy=energy, start_temperature=START_TEMPERATURE)


def _layers(flat: Any) -> dict[str, Any]:
    """The peers move one flat vector."""
    return {"weight": flat[:128].reshape(8, 16), "bias": flat[128:144], "out": flat[144:]}


def _lattice(atoms: int) -> np.ndarray:
    sites = list(itertools.product(range(3), range(3), range(2)))[:atoms]
    return 1.12 * np.array(sites, np.float32).ravel()


WORKLOADS = (
    Workload("Alpine-12", objectives.alpine, np.full(12, 6, np.float32), 4096, 0.02),
    Workload("Rastrigin-2", objectives.rastrigin, np.full(2, 3, np.float32), 16384, 0.002),
    Workload("Lennard-Jones-13", objectives.lennard_jones, _lattice(13), 1024, 0.0002),
    Workload("Rosenbrock-100", objectives.rosenbrock, np.zeros(100, np.float32), 1024, 0.0005),
)

LARGER_WORKLOADS = (
    Workload(
        "Lennard-Jones-38",
        objectives.lennard_jones,
        np.float32(CASES["38 atoms"].start),
        4096,
        0.0002,
    ),
    Workload("likelihood", cases.likelihood, np.ones(8, np.float32), 4096, 0.002),
    Workload(
        "network", lambda x: cases.network(_layers(x)), np.full(160, 0.1, np.float32), 4096, 0.002
    ),
    Workload("ODE fit", cases.predators, np.full(4, 0.3, np.float32), 4096, 0.002),
)
