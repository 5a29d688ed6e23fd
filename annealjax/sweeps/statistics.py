"""Estimates from replicas, with their uncertainty."""

from statistics import NormalDist
from typing import Any

import numpy as np

from annealjax import checks

Z_95 = NormalDist().inv_cdf(0.975)


def wilson_interval(successes: Any, trials: Any) -> tuple[Any, Any]:
    """Wilson's 95% interval for a probability. It stays informative at 0 and at 1."""
    centre = (successes + Z_95**2 / 2) / (trials + Z_95**2)
    spread = np.sqrt(successes * (trials - successes) / trials + Z_95**2 / 4)
    half_width = Z_95 * spread / (trials + Z_95**2)
    # The products make the ends exact where no trial, or every trial, succeeded.
    low = (centre - half_width) * (successes > 0)
    return low, 1 - (1 - centre - half_width) * (successes < trials)


def student_95(degrees: Any) -> Any:
    """How many standard errors a 95% interval reaches to either side."""
    # Imported here, since a sweep would otherwise wait for it.
    from scipy.special import stdtrit

    return stdtrit(degrees, 0.975)


def mean_interval(samples: np.ndarray) -> tuple[float, float]:
    """Student's 95% interval for the mean of independent samples."""
    error = student_95(len(samples) - 1) * samples.std(ddof=1) / np.sqrt(len(samples))
    return samples.mean() - error, samples.mean() + error


def count_transitions(positions: Any, centres: Any, radius: float) -> np.ndarray:
    """How often each replica went from one region to another, of shape (replica, from, to).

    `positions` is a trace, of shape (replica, step, ...). A region is the ball of this radius
    about a centre. A replica belongs to the last region that it entered, so that wavering at a
    border does not count.
    """
    path = np.reshape(np.asarray(positions), (*np.shape(positions)[:2], -1))
    centres, radius = checks.real_array("centres", centres), checks.positive("radius", radius)
    if centres.ndim == 0 or centres.size != len(centres) * path.shape[-1]:
        raise ValueError(f"centres must be a list of points with {path.shape[-1]} coordinates")
    centres = centres.reshape(len(centres), -1)
    gaps = np.linalg.norm(centres[:, None] - centres, axis=-1)[np.triu_indices(len(centres), 1)]
    if (gaps <= 2 * radius).any():
        raise ValueError(f"the regions overlap: radius must be below {gaps.min() / 2:g}")
    region = np.full(path.shape[:2], -1)
    for index, centre in enumerate(centres):
        region[np.linalg.norm(path - centre, axis=-1) <= radius] = index
    replica, step = np.nonzero(region >= 0)
    visited = region[replica, step]
    moved = (replica[1:] == replica[:-1]) & (visited[1:] != visited[:-1])
    counts = np.zeros((len(path), len(centres), len(centres)), int)
    np.add.at(counts, (replica[1:][moved], visited[:-1][moved], visited[1:][moved]), 1)
    return counts
