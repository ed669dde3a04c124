"""The ways to rank candidates. Each gives every seed a merit, and higher is better."""

from collections.abc import Mapping
from typing import Literal, get_args

import numpy as np

from pytest_geode._commands.pools.estimates import Estimates, Shrunk
from pytest_geode._stats.table import Floats

Method = Literal["power", "blend", "elo", "difficulty", "frontier"]
METHODS: tuple[Method, ...] = get_args(Method)
RATED: tuple[Method, ...] = ("blend", "elo")
"""The methods that use a judge's ratings."""

GAIN = 0.3
"""The share of failures that the improvement in view would mend."""

_TINY = 1e-12
_TRADE_OFFS = np.concatenate([[0.0], np.geomspace(0.01, 100, 40)])


def merits(
    method: Method, found: Estimates, size: int, ratings: Mapping[str, float] | None = None
) -> Floats:
    """Without `ratings`, the blend is its second term alone, and `elo` is `difficulty`."""
    elo = np.array([(ratings or {}).get(seed, np.nan) for seed in found.ids])
    match method:
        case "power":
            return power(found.headroom, size)
        case "frontier":
            return -np.abs(found.failure.mean - 0.5)
        case "blend":
            # One pilot shows no spread, which must not pass for certainty.
            sd = np.where(found.scored > 1, found.sd, np.sqrt(found.headroom.variance))
            return blend(elo, found.mean, sd / np.sqrt(np.maximum(found.scored, 1)))
        case "elo" if ratings:
            return elo
        case _:
            return found.mean


def best_first(merit: Floats, found: Estimates) -> list[str]:
    """Ties go to the seed with more headroom, and then to the earlier one. NaN comes last."""
    return [found.ids[index] for index in np.lexsort((-found.headroom.mean, -merit))]


def blend(elo: Floats, difficulty: Floats, stderr: Floats) -> Floats:
    """z(Elo) + z(difficulty) / (1 + stderr²), as GEODE published it."""
    return _z(elo) + _z(difficulty) / (1 + stderr**2)


def power(headroom: Shrunk, size: int) -> Floats:
    """Headroom less a price on noise, such that the top `size` need the fewest audits.

    A pool needs audits in proportion to its summed variance over its summed headroom squared. The
    pool that minimizes this is the top of `headroom - price * variance` at some price, so a scan
    of prices stands in for a search of all pools.
    """
    room = headroom.mean
    noise = variance_of_both_arms(room, headroom.variance)
    prices = _TRADE_OFFS / (room.max() + _TINY)
    pools = np.argsort(prices[:, None] * noise - room, kind="stable")[:, :size]
    needs = (noise[pools].sum(axis=1) + _TINY) / (room[pools].sum(axis=1) ** 2 + _TINY)
    best = pools[np.argmin(needs)]
    # At this price a seed's merit is, to first order, what it adds to the best pool's power.
    return np.asarray(room - noise * room[best].sum() / (2 * noise[best].sum() + _TINY))


def variance_of_both_arms(headroom: Floats, variance: Floats) -> Floats:
    """The champion's variance plus that of a candidate which mends `GAIN` of its failures."""
    return (2 - GAIN) * variance + GAIN * (1 - GAIN) * headroom**2


def _z(values: Floats) -> Floats:
    """Standard scores by the population sd. A missing value counts as the lowest."""
    known = values[~np.isnan(values)]
    if not known.size or np.ptp(known) < _TINY:
        return np.zeros_like(values)
    return np.asarray((np.nan_to_num(values, nan=known.min()) - known.mean()) / known.std())
