"""Constrained problems with published optima: the pressure vessel, and some of CEC 2006."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.optimize import NonlinearConstraint


class Design(NamedTuple):
    """`parts(x)` gives the cost, what must not be above 0, and what must be 0."""

    parts: Callable[[Any], tuple[Any, list, list]]
    bounds: list[tuple[float, float]]
    optimum: float
    integrality: list[bool] | None = None

    def cost(self, x: Any) -> Any:
        """The objective."""
        return self.parts(x)[0]

    def limits(self, x: Any) -> Any:
        """The inequalities and then the equalities."""
        _, at_most, equal = self.parts(x)
        return jnp.stack([*at_most, *equal])

    @property
    def constraint(self) -> NonlinearConstraint:
        """The same in scipy's form."""
        _, at_most, equal = self.parts(np.mean(self.bounds, axis=1))
        return NonlinearConstraint(self.limits, [-np.inf] * len(at_most) + [0] * len(equal), 0)


def _vessel(x: Any) -> tuple:
    """Plates come in sixteenths of an inch."""
    shell, head, radius, length = x[0] / 16, x[1] / 16, x[2], x[3]
    cost = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    cost += 3.1661 * shell**2 * length + 19.84 * shell**2 * radius
    volume = np.pi * radius**2 * (length + 4 * radius / 3)
    return cost, [0.0193 * radius - shell, 0.00954 * radius - head, 1_296_000 - volume], []


def _g01(x: Any) -> tuple:
    pairs = [2 * x[i] + 2 * x[j] + x[9 + i] + x[9 + j] - 10 for i, j in [(0, 1), (0, 2), (1, 2)]]
    singles = [x[9 + i] - 8 * x[i] for i in range(3)]
    others = [x[9 + i] - 2 * x[3 + 2 * i] - x[4 + 2 * i] for i in range(3)]
    return 5 * (x[:4] - x[:4] ** 2).sum() - x[4:].sum(), pairs + singles + others, []


def _g02(x: Any) -> tuple:
    squares = jnp.cos(x) ** 2
    bump = abs((squares**2).sum() - 2 * squares.prod()) / jnp.sqrt(np.arange(1, 21) @ x**2)
    return -bump, [0.75 - x.prod(), x.sum() - 150], []


def _g04(x: Any) -> tuple:
    a, b, c, d, e = x
    u = 85.334407 + 0.0056858 * b * e + 0.0006262 * a * d - 0.0022053 * c * e
    v = 80.51249 + 0.0071317 * b * e + 0.0029955 * a * b + 0.0021813 * c**2
    w = 9.300961 + 0.0047026 * c * e + 0.0012547 * a * c + 0.0019085 * c * d
    cost = 5.3578547 * c**2 + 0.8356891 * a * e + 37.293239 * a - 40792.141
    return cost, [u - 92, -u, v - 110, 90 - v, w - 25, 20 - w], []


def _g05(x: Any) -> tuple:
    a, b, c, d = x
    cost = 3 * a + 1e-6 * a**3 + 2 * b + 2e-6 / 3 * b**3
    flows = [(-c, -d, 894.8 - a), (c, c - d, 894.8 - b), (d, d - c, 1294.8)]
    equal = [1000 * (jnp.sin(p - 0.25) + jnp.sin(q - 0.25)) + rest for p, q, rest in flows]
    return cost, [c - d - 0.55, d - c - 0.55], equal


def _g06(x: Any) -> tuple:
    a, b = x
    rings = [100 - (a - 5) ** 2 - (b - 5) ** 2, (a - 6) ** 2 + (b - 5) ** 2 - 82.81]
    return (a - 10) ** 3 + (b - 20) ** 3, rings, []


def _g08(x: Any) -> tuple:
    a, b = x
    waves = jnp.sin(2 * np.pi * a) ** 3 * jnp.sin(2 * np.pi * b) / (a**3 * (a + b))
    return -waves, [a**2 - b + 1, 1 - a + (b - 4) ** 2], []


def _g09(x: Any) -> tuple:
    a, b, c, d, e, f, g = x
    cost = (a - 10) ** 2 + 5 * (b - 12) ** 2 + c**4 + 3 * (d - 11) ** 2 + 10 * e**6
    cost += 7 * f**2 + g**4 - 4 * f * g - 10 * f - 8 * g
    at_most = [
        2 * a**2 + 3 * b**4 + c + 4 * d**2 + 5 * e - 127,
        7 * a + 3 * b + 10 * c**2 + d - e - 282,
        23 * a + b**2 + 6 * f**2 - 8 * g - 196,
        4 * a**2 + b**2 - 3 * a * b + 2 * c**2 + 5 * f - 11 * g,
    ]
    return cost, at_most, []


def _g10(x: Any) -> tuple:
    a, b, c, d, e, f, g, h = x
    at_most = [
        0.0025 * (d + f) - 1,
        0.0025 * (e + g - d) - 1,
        0.01 * (h - e) - 1,
        833.33252 * d + 100 * a - a * f - 83333.333,
        1250 * (e - d) + b * (d - g),
        1_250_000 - 2500 * e + c * (e - h),
    ]
    return a + b + c, at_most, []


def _g13(x: Any) -> tuple:
    a, b, c, d, e = x
    return jnp.exp(x.prod()), [], [x @ x - 10, b * c - 5 * d * e, a**3 + b**3 + 1]


def _g24(x: Any) -> tuple:
    a, b = x
    first = b - 2 * a**4 + 8 * a**3 - 8 * a**2 - 2
    return -a - b, [first, b - 4 * a**4 + 32 * a**3 - 88 * a**2 + 96 * a - 36], []


# The optima of g05 and g13 are those for exact equalities. The contest allowed an error of 1e-4.
DESIGNS = {
    "pressure vessel": Design(
        _vessel, [(1, 99)] * 2 + [(10, 200)] * 2, 6059.714335, [True, True, False, False]
    ),
    "g01": Design(_g01, [(0, 1)] * 9 + [(0, 100)] * 3 + [(0, 1)], -15),
    "g02": Design(_g02, [(0, 10)] * 20, -0.80361910),
    "g04": Design(_g04, [(78, 102), (33, 45)] + [(27, 45)] * 3, -30665.538672),
    "g05": Design(_g05, [(0, 1200)] * 2 + [(-0.55, 0.55)] * 2, 5126.4981),
    "g06": Design(_g06, [(13, 100), (0, 100)], -6961.813876),
    "g08": Design(_g08, [(0, 10)] * 2, -0.09582504),
    "g09": Design(_g09, [(-10, 10)] * 7, 680.630057),
    "g10": Design(_g10, [(100, 1e4)] + [(1e3, 1e4)] * 2 + [(10, 1e3)] * 5, 7049.248021),
    "g13": Design(_g13, [(-2.3, 2.3)] * 2 + [(-3.2, 3.2)] * 3, 0.05394985),
    "g24": Design(_g24, [(0, 3), (0, 4)], -5.50801327),
}
