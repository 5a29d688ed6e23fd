"""Test functions, with their usual domains and known minima."""

from annealjax.objectives.benchmark import Benchmark, Minimum, shift_and_rotate
from annealjax.objectives.clusters import lennard_jones, thomson
from annealjax.objectives.functions import (
    ackley,
    alpine,
    choi,
    double_well,
    five_wells,
    griewank,
    levy,
    rastrigin,
    rosenbrock,
    schwefel,
    spin_glass,
    styblinski_tang,
)
from annealjax.objectives.training import network, spirals

OBJECTIVES = {
    objective.name: objective
    for objective in (
        *(alpine, rastrigin, ackley, choi, double_well, rosenbrock, griewank, schwefel),
        *(styblinski_tang, levy, five_wells, lennard_jones, thomson, spin_glass, network),
    )
}

__all__ = [
    "OBJECTIVES",
    "Benchmark",
    "Minimum",
    "ackley",
    "alpine",
    "choi",
    "double_well",
    "five_wells",
    "griewank",
    "lennard_jones",
    "levy",
    "network",
    "rastrigin",
    "rosenbrock",
    "schwefel",
    "shift_and_rotate",
    "spin_glass",
    "spirals",
    "styblinski_tang",
    "thomson",
]
