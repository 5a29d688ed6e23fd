"""Estimates from replicas, with their uncertainty."""

from statistics import NormalDist
from typing import Any

import numpy as np

Z_95 = NormalDist().inv_cdf(0.975)


def wilson_interval(successes: Any, trials: Any) -> tuple[Any, Any]:
    """Wilson's 95% interval for a probability. It stays informative at 0 and at 1."""
    centre = (successes + Z_95**2 / 2) / (trials + Z_95**2)
    spread = np.sqrt(successes * (trials - successes) / trials + Z_95**2 / 4)
    half_width = Z_95 * spread / (trials + Z_95**2)
    # The products make the ends exact where no trial, or every trial, succeeded.
    low = (centre - half_width) * (successes > 0)
    return low, 1 - (1 - centre - half_width) * (successes < trials)
