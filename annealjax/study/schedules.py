"""Schedules that a study file gives as a table."""

from typing import Any

import numpy as np

from annealjax.methods import Knots

_FORMS = {
    "geometric": "{ geometric = [first, last] }",
    "knots": "{ knots = [[step, temperature], ...] }",
}


def is_schedule(value: Any) -> bool:
    """Whether a value is such a table, and not one of labelled values."""
    if not isinstance(value, dict) or len(value) != 1:
        return False
    [(kind, points)] = value.items()
    return kind.lower() in _FORMS and isinstance(points, list)


def read(table: dict[str, list], steps: int) -> Knots:
    """The schedule for a run of so many steps."""
    [(kind, points)] = ((kind.lower(), points) for kind, points in table.items())
    if kind == "geometric" and len(points) == 2:
        points = [[0, points[0]], [steps, points[1]]]
    elif kind == "geometric" or np.array(points, object).shape[1:] != (2,):
        raise ValueError(f"write this schedule as {_FORMS[kind]}, not as {points}")
    return Knots(*zip(*points, strict=True))


def label(schedule: Knots, steps: int) -> str:
    """Its temperatures in turn, with their steps unless it is geometric over the whole run."""
    knots = zip(schedule.temperatures, schedule.steps, strict=True)
    is_geometric = schedule.steps == (0, steps)
    return " to ".join(f"{value:g}" + f" at {step}" * (not is_geometric) for value, step in knots)
