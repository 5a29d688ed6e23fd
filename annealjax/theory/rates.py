"""Theorem 2.7 of Chak, Kantas and Pavliotis: P(U(Xₜ) > min U + δ) ≤ C·t^(-rate) at T = E/ln t."""

from typing import Any

import numpy as np

from annealjax import checks


def convergence_rate(energy: Any, height: float, tolerance: float, slack: float = 0.0) -> Any:
    """rᵉ(E) = min((1 - E*/E - 2α)/2, (δ - α)/E), for one energy or an array of them.

    `height` is E*, `tolerance` is δ and `slack` is α, which the theorem needs above 0 but allows
    as small as one likes. Where E is too low for the theorem to promise anything, the rate is 0.
    """
    _check(height, tolerance, slack)
    energy = checks.real_array("energy", energy)
    if not (energy > 0).all():
        raise ValueError(f"energy must be positive, got {energy.min():g}")
    mixing, concentration = (1 - height / energy - 2 * slack) / 2, (tolerance - slack) / energy
    return np.maximum(np.minimum(mixing, concentration), 0)


def best_energy(height: float, tolerance: float, slack: float = 0.0) -> float:
    """The E that maximises `convergence_rate`, where its rising and falling parts meet."""
    _check(height, tolerance, slack)
    return (height + 2 * (tolerance - slack)) / (1 - 2 * slack)


def _check(height: float, tolerance: float, slack: float) -> None:
    checks.non_negative("height", height)
    if checks.non_negative("slack", slack) >= min(0.5, checks.positive("tolerance", tolerance)):
        raise ValueError(f"slack must be below both 1/2 and the tolerance, got {slack}")
