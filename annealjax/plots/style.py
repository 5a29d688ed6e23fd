"""What all plots share: their labels, and how they get their axes."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from annealjax.sweeps import summary

# Paul Tol's muted scheme, whose nine colours stay distinct under colour blindness.
METHOD_COLOURS = {
    **{"sa": "#117733", "isa": "#999933", "iasa": "#DDCC77"},
    **{"ksa": "#332288", "iksa": "#44AA99", "iaksa": "#88CCEE"},
    **{"gle": "#882255", "igle": "#AA4499", "iagle": "#CC6677"},
}
_DASHES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)), (0, (1, 3)))
_MOST_INSIDE = 10

_LABELS = {
    "energy": "energy E",
    "friction": "friction μ",
    "strength": "strength λ̄²/μ",
    "learning_rate": "learning rate",
    "speed": "speed γ",
    "step_size": "step size Δt",
    "threshold": "threshold c",
    "position": "final position",
    "value": "final value",
    "tail_mean": "mean of the last positions",
    "success_rate": "success rate",
    "median_value": "median final value",
}


def text(value: Any, digits: int = 3) -> str:
    """A user's text or number, shown as it is: a dollar sign does not start mathematics."""
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value).replace("$", r"\$")


def label(name: Any) -> str:
    """The words for a hyperparameter or a field."""
    return _LABELS.get(name) or text(name).replace("best_", "best ").replace("median_", "median ")


def describe(data: xr.Dataset, axis: str, value: Any) -> str:
    """One value of an axis. A name speaks for itself; a number needs its axis."""
    if axis == "criterion":
        return label(value)
    digits = summary.digits_for(data[axis].values, 3)
    return value if isinstance(value, str) else f"{axis} {text(value, digits)}"


def lines(methods: Sequence[str]) -> list[dict[str, Any]]:
    """A colour for each curve's method, and dashes that tell one method's curves apart.

    With more curves than that can tell apart, each has a colour of its own.
    """
    usual = [METHOD_COLOURS.get(method, "0.3") for method in methods]
    repeats = [usual[:index].count(colour) for index, colour in enumerate(usual)]
    if max(repeats, default=0) < len(_DASHES):
        return [{"color": x, "linestyle": _DASHES[n]} for x, n in zip(usual, repeats, strict=True)]
    colours = mpl.colormaps["turbo"].resampled(len(methods) + 2)(range(1, len(methods) + 1))
    return [{"color": tuple(x), "linestyle": _DASHES[i % 3]} for i, x in enumerate(colours)]


def band(ax: Axes, x: Any, low: Any, high: Any, line: dict[str, Any]) -> None:
    """Shade an interval in a line's colour. Many bands are fainter, so that they hide no line."""
    ax.fill_between(x, low, high, color=line["color"], linewidth=0, label="_band")
    bands = [each for each in ax.collections if each.get_label() == "_band"]
    for each in bands:
        each.set_alpha(min(0.25, 0.75 / len(bands)))


def legend(ax: Axes) -> None:
    """A legend, if anything is labelled. A long one stands below the axes, and the figure grows."""
    count, figure = len(ax.get_legend_handles_labels()[0]), ax.get_figure(root=True)
    if 0 < count <= _MOST_INSIDE:
        ax.legend(fontsize=8, framealpha=0.8)
    elif count and figure:
        below = ax.legend(fontsize=7, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.18))
        figure.set_figheight(figure.get_figheight() + below.get_window_extent().height / figure.dpi)


def figure_and_axes(ax: Axes | None) -> tuple[Figure, Axes]:
    """The given axes, or new ones."""
    if ax is None:
        return plt.subplots(figsize=(6, 4.2), layout="constrained")
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure, ax


def panels(rows: int, columns: int, count: int, height: float = 2.6) -> tuple[Figure, list[Axes]]:
    """A new figure, and the first `count` axes of a grid on it."""
    figure = plt.figure(figsize=(4.2 * columns + 1, height * rows + 0.8), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
