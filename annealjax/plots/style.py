"""What all plots share: their labels, and how they get their axes."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_LABELS = {
    "energy": "energy E",
    "friction": "friction μ",
    "strength": "strength λ̄²/μ",
    "speed": "speed γ",
    "step_size": "step size Δt",
    "threshold": "threshold c",
    "position": "final position",
    "value": "final value",
    "tail_mean": "mean of the last positions",
    "success_rate": "success rate",
    "median_value": "median final value",
}


def text(value: Any) -> str:
    """A user's text or number, shown as it is: a dollar sign does not start mathematics."""
    return f"{value:.3g}" if isinstance(value, float) else str(value).replace("$", r"\$")


def label(name: Any) -> str:
    """The words for a hyperparameter or a field."""
    return _LABELS.get(name) or text(name).replace("best_", "best ").replace("median_", "median ")


def figure_and_axes(ax: Axes | None) -> tuple[Figure, Axes]:
    """The given axes, or new ones."""
    if ax is None:
        return plt.subplots(figsize=(6, 4.2), layout="constrained")
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure, ax


def panels(rows: int, columns: int, width: float = 4.2, height: float = 2.6) -> tuple[Figure, Any]:
    """A new figure with a grid of axes."""
    size = width * columns + 1, height * rows + 0.8
    return plt.subplots(rows, columns, figsize=size, squeeze=False, layout="constrained")
