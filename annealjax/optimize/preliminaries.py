"""What is measured of a function before any descent."""

from functools import partial

import numpy as np

from annealjax.optimize.descents import Descents
from annealjax.optimize.scaled import ScaledObjective
from annealjax.optimize.space import Rng, Space
from annealjax.problem.objective import NAN_GRADIENTS, Objective

# People write sides so many times longer than any length that matters to mean no bound at all.
_AS_GOOD_AS_OPEN = 1e14


def spaces(descents: Descents, objective: ScaledObjective, whole: Space, rng: Rng) -> list[Space]:
    """The space as given and, if it is vast, zoomed in. The likelier to pay comes first."""
    value_and_grad = partial(descents.value_and_grad, objective, whole)
    zoomed = whole.zoomed(value_and_grad, rng)
    found = [whole] if zoomed is None else [whole, zoomed]
    if zoomed is not None and (whole.reach > _AS_GOOD_AS_OPEN * zoomed.reach).any():
        found.reverse()
    return [each.measured(value_and_grad, rng, min(descents.lanes.count, 512)) for each in found]


def check_gradient(
    descents: Descents, objective: ScaledObjective, space: Space, rng: Rng, own: Objective
) -> None:
    """Lanes take a slope that is NaN for 0, so one that is always 0 needs a second look.

    `own` is the objective as the first lanes see it.
    """
    points = space.sample(rng, 16)
    values, slopes = descents.value_and_grad(objective, space, points, space.scale)
    is_finite = np.isfinite(values)
    is_suspect = ~slopes[is_finite].any(axis=0) & (space.scale > 0)
    if is_finite.sum() < 4 or not is_suspect.any():
        return
    gradients = own.gradients_at(points)[is_finite]
    for coordinate in np.flatnonzero(np.isnan(gradients).all(axis=0) & is_suspect):
        raise ValueError(
            f"the objective's gradient is NaN along coordinate {coordinate} wherever it was "
            f"tried. {NAN_GRADIENTS}"
        )
