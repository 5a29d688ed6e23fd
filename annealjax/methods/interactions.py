"""Replicas that cooperate in groups: population annealing and replica exchange.

Each rule sees one group, as arrays with an entry for each member, and says whose point each member
takes. Its sums are of integers, so that no layout of the lanes can change how they round.
"""

import abc
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from annealjax import checks
from annealjax.methods import fields

Ledger = dict[str, Array]
"""What an interaction keeps for each place in a group."""


class Members(NamedTuple):
    """A group, just before a step."""

    step: Array
    value: Array
    temperature: Array
    """That of each member's last step."""
    is_sound: Array
    uniform: Array
    log_weight: Callable[[Array, Array, Array], Array]
    """How much the log of a value's density rises from one temperature to another."""


def _count(name: str, least: int, most: int, value: Any) -> int:
    if (count := checks.count(name, value, least)) > most:
        raise ValueError(f"{name} must be at most {most:,}, got {count:,}")
    return count


class Interaction(eqx.Module):
    """What each `size` neighbouring replicas do together, before every `every`-th step."""

    size: int = eqx.field(static=True, kw_only=True, converter=partial(_count, "size", 2, 2**22))
    every: int = eqx.field(
        static=True, kw_only=True, default=20, converter=partial(_count, "every", 1, 10**8)
    )

    results: ClassVar[tuple[str, ...]]
    """The fields that it adds to a run."""

    @property
    @abc.abstractmethod
    def rungs(self) -> int:
        """How many temperatures a group has at once."""

    @abc.abstractmethod
    def temperature(self, cooling: Callable[[Any], Array], step: Any, rung: Any) -> Array:
        """The temperature of a step. Step -1 stands for the start."""

    @abc.abstractmethod
    def init(self, member: Array, dtype: np.dtype) -> Ledger:
        """One member's ledger at the start."""

    @abc.abstractmethod
    def decide(self, members: Members, ledger: Ledger, temperature: Array) -> tuple[Array, Ledger]:
        """Whose point each member takes, before a step with the coldest at this temperature."""

    @abc.abstractmethod
    def summarized(self, ledger: Ledger) -> dict[str, Any]:
        """The `results`, from a ledger of shape (groups, members, ...). They keep that shape."""


class Resample(Interaction):
    """Population annealing. As T falls, low replicas are copied over high ones.

    T falls in stairs: each resampling takes it to where the annealer's will be at the next.

    Attributes:
        size: The replicas in a population.
        every: The steps from one resampling to the next.
    """

    results = ("log_partition", "effective_size", "families")

    @property
    def rungs(self) -> int:
        return 1

    def temperature(self, cooling: Callable[[Any], Array], step: Any, rung: Any) -> Array:
        return cooling((step // self.every + 1) * self.every)

    def init(self, member: Array, dtype: np.dtype) -> Ledger:
        zero, size = jnp.zeros((), dtype), jnp.asarray(self.size, dtype)
        return {"family": member, "log_partition": zero, "rounding": zero, "effective_size": size}

    def decide(self, members: Members, ledger: Ledger, temperature: Array) -> tuple[Array, Ledger]:
        weights, log_scale = _weights(members, members.temperature[0], temperature)
        shares, unit = _in_integers(weights)
        total, count = shares.sum() * unit, members.is_sound.sum().astype(weights.dtype)
        squares, square_unit = _in_integers(weights * weights)
        effective = jnp.nan_to_num(total * total / (squares.sum() * square_unit))
        # The rounded total gives the value, and the plain one its derivative.
        total += weights.sum() - lax.stop_gradient(weights.sum())
        # Kahan's sum, since there may be millions of terms.
        old = ledger["log_partition"][0]
        term = log_scale + jnp.log(total / count) - ledger["rounding"][0]
        shared = {
            "log_partition": old + term,
            "rounding": jnp.where(jnp.isfinite(old + term), (old + term - old) - term, 0),
            "effective_size": jnp.minimum(ledger["effective_size"][0], effective),
        }
        sources = _sources(_copies(shares, members), members.is_sound)
        shared = {name: jnp.full(self.size, each) for name, each in shared.items()}
        return sources, shared | {"family": ledger["family"][sources]}

    def summarized(self, ledger: Ledger) -> dict[str, Any]:
        xp = jnp if checks.is_traced(ledger) else np
        ordered = xp.sort(xp.asarray(ledger["family"]), axis=1)
        changes = (ordered[:, 1:] != ordered[:, :-1]).sum(1, np.int32, keepdims=True)
        families = xp.broadcast_to(changes + 1, ordered.shape)
        return {name: ledger.get(name, families) for name in self.results}


def _weights(members: Members, old: Array, new: Array) -> tuple[Array, Array]:
    """Weights of at most 1, and the logarithm of their unit. At T = 0 only the lowest have any."""
    is_sound = members.is_sound
    values = jnp.where(is_sound, members.value, 0)
    logs = jnp.where(is_sound, members.log_weight(values, old, new), -np.inf)
    is_frozen = (new == 0) & (old > 0)
    is_lowest = values == jnp.min(values, where=is_sound, initial=np.inf)
    top = lax.stop_gradient(logs.max())
    weights = jnp.where(is_frozen, is_lowest, jnp.exp(logs - top))
    return jnp.where(is_sound, weights, 0), jnp.where(is_frozen, np.nan, top)


def _in_integers(numbers: Array) -> tuple[Array, Array]:
    """Numbers from 0 to 1 as integers that add up to nearly 2³⁰, and their unit."""
    numbers, coarse = lax.stop_gradient(numbers), 2**30 // len(numbers)
    bound = jnp.maximum(jnp.ceil(numbers * coarse).astype(np.int32).sum(), 1)
    scale = 2.0**30 * coarse / bound.astype(numbers.dtype)
    return (numbers * scale + 0.5).astype(np.int32), 1 / scale


def _copies(shares: Array, members: Members) -> Array:
    """Systematic resampling: evenly spaced marks, with one random offset, fall on the shares."""
    uniform, count, ends = members.uniform[0], members.is_sound.sum(dtype=np.int32), shares.cumsum()
    spacing = count.astype(uniform.dtype) / ends[-1].astype(uniform.dtype)
    marks = jnp.minimum((ends.astype(uniform.dtype) * spacing + uniform).astype(np.int32), count)
    return jnp.diff(jnp.where(ends == ends[-1], count, marks), prepend=np.int32(0))


def _sources(copies: Array, is_sound: Array) -> Array:
    """Survivors keep their places, and so their noise. Further copies fill the empty places."""
    is_empty, places = is_sound & (copies == 0), jnp.arange(len(copies), dtype=np.int32)
    ends = jnp.maximum(copies - 1, 0).cumsum()
    parents = jnp.zeros_like(places).at[ends].add(1, mode="drop").cumsum()
    return jnp.where(is_empty, parents[is_empty.cumsum(dtype=np.int32) - 1], places)


def _above_one(name: str, value: Any) -> Any:
    ratio = checks.finite(name, value)
    if not checks.is_traced(ratio) and ratio < 1:
        raise ValueError(f"{name} is a multiple of the temperature, so at least 1; got {ratio:g}")
    return ratio


# Which end of the ladder a point has been to last. It is on no trip until it reaches the coldest.
_NEITHER, _RISING, _FALLING = 0, 1, 2


class Exchange(Interaction):
    """Replica exchange, or parallel tempering. Neighbouring temperatures swap their points.

    Attributes:
        size: The rungs of a ladder, coldest first. Their temperatures rise geometrically.
        hottest: The last rung's temperature, as a multiple of the annealer's.
        every: The steps from one round of swaps to the next. Even and odd pairs take turns.
    """

    hottest: Array = fields.number("hottest", _above_one)

    results = ("swap_rate", "round_trips")

    @property
    def rungs(self) -> int:
        return self.size

    def temperature(self, cooling: Callable[[Any], Array], step: Any, rung: Any) -> Array:
        coldest = jnp.asarray(cooling(jnp.maximum(step, 0)))
        return coldest * self.hottest ** (rung.astype(coldest.dtype) / (self.size - 1))

    def init(self, member: Array, dtype: np.dtype) -> Ledger:
        heading = jnp.where(member == 0, _RISING, _NEITHER).astype(np.int32)
        return dict.fromkeys(["tries", "swaps", "round_trips"], jnp.int32(0)) | {"heading": heading}

    def decide(self, members: Members, ledger: Ledger, temperature: Array) -> tuple[Array, Ledger]:
        rungs, is_sound = jnp.arange(self.size, dtype=np.int32), members.is_sound
        looks_up = (rungs + members.step // self.every) % 2 == 1

        def partners(own: Array) -> Array:
            return jnp.where(looks_up, jnp.roll(own, -1), jnp.roll(own, 1))

        values, own = jnp.where(is_sound, members.value, 0), members.temperature
        gains = members.log_weight(values, own, partners(own))
        is_tried = looks_up & (rungs < self.size - 1) & is_sound & partners(is_sound)
        is_tried &= members.step > 0
        # Of two neighbours only one looks up, so they can share a draw.
        hurdles = jnp.log(members.uniform[::2]).repeat(2)[: self.size]
        rises = is_tried & (hurdles < gains + partners(gains))
        falls = jnp.roll(rises, 1)
        heading = jnp.where(rises | falls, partners(ledger["heading"]), ledger["heading"])
        is_home = (rungs == 0) & (heading == _FALLING)
        is_at_top = (rungs == self.size - 1) & (heading == _RISING)
        return rungs + rises - falls, {
            "heading": jnp.where(rungs == 0, _RISING, jnp.where(is_at_top, _FALLING, heading)),
            "tries": ledger["tries"] + is_tried,
            "swaps": ledger["swaps"] + rises,
            "round_trips": ledger["round_trips"] + is_home,
        }

    def summarized(self, ledger: Ledger) -> dict[str, Any]:
        xp = jnp if checks.is_traced(ledger) else np
        swaps, tries = (xp.asarray(ledger[name], np.float32) for name in ("swaps", "tries"))
        trips = xp.broadcast_to(xp.asarray(ledger["round_trips"])[:, :1], tries.shape)
        return {"swap_rate": swaps / xp.where(tries > 0, tries, np.nan), "round_trips": trips}


KINDS: dict[str, type[Interaction]] = {"resample": Resample, "exchange": Exchange}
KEYWORDS = ("size", "every", "hottest")
RESULTS = (*Resample.results, *Exchange.results)


def for_each_group(name: str, field: Any, size: int) -> Any:
    """One of the `RESULTS` as users see it, from an array whose last axis is the replica."""
    grouped = field.reshape(*field.shape[:-1], -1, size)
    return grouped[..., :-1] if name == "swap_rate" else grouped[..., 0]


def score(field: str, members: Any, rungs: int) -> Any:
    """Each group's one number for a field, whose last axis is the member."""
    if field == "success":
        return members.max(axis=-1)
    if field in ("best_value", "first_hit"):
        return members.min(axis=-1)
    return members[..., ::rungs].mean(axis=-1)


def name_of(interaction: Interaction | None) -> str:
    """Its name in a study file and on an axis."""
    return type(interaction).__name__.lower() if interaction else "none"


def checked(value: Any) -> Interaction | None:
    """An interaction, or none."""
    if value is not None and not isinstance(value, Resample | Exchange):
        example = "aj.Resample(size=1024) or aj.Exchange(size=8, hottest=10)"
        raise TypeError(f"interaction must be such as {example}, got {value!r}")
    return value
