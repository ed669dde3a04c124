"""Spending a number of pilots where they can still change which seeds are chosen.

Nothing here knows how an audit is made, so a simulation drives the same code as real pilots do.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pytest_geode._commands.pools.estimates import Estimates, Pilots, estimate
from pytest_geode._commands.pools.methods import Method, merits

Piloting = Callable[[Mapping[str, int]], Pilots]
"""Given a count for each seed, returns its first so many pilots, making those that are missing."""

_ROUND_SHARE = 0.15
_LEAST_ROUND = 8
_CONFIRMED = 3


def race(seeds: Sequence[str], pilot: Piloting, *, method: Method, size: int, each: int) -> Pilots:
    """Make `each` pilots a seed on average: one of every seed, then more of the close calls.

    A seed that is far below the cut gets no more, and nor does one that is safely above it.
    """
    pilots = pilot(dict.fromkeys(seeds, 1))
    while (left := each * len(pilots) - sum(map(len, pilots.values()))) > 0:
        running = {seed: row for seed, row in pilots.items() if not _hopeless(row)}
        if not any(map(usable, running.values())):
            break
        count = min(left, max(_LEAST_ROUND, round(_ROUND_SHARE * left)))
        chosen = set(_closest_calls(estimate(running), method, size)[:count])
        pilots = pilot({seed: len(row) + (seed in chosen) for seed, row in pilots.items()})
    return pilots


def usable(row: Sequence[float | None]) -> bool:
    """A seed whose audits are mostly unscored would only make a gate inconclusive."""
    return 2 * row.count(None) <= len(row)


def _hopeless(row: Sequence[float | None]) -> bool:
    return len(row) > 1 and not usable(row)


def _closest_calls(found: Estimates, method: Method, size: int) -> list[str]:
    """The seeds by their distance from the other side of the cut, in standard errors.

    A seed bound for either pool on one or two pilots comes first: so few show little of its noise.
    """
    aimed = method in ("power", "frontier")
    merit = merits(method, found, size) if aimed else found.headroom.mean
    error = (found.failure if method == "frontier" else found.headroom).error
    distance = np.zeros_like(merit)
    if len(merit) > size:
        last_in, first_out = np.sort(merit)[[-size, -size - 1]]
        distance = np.where(merit >= last_in, merit - first_out, last_in - merit) / (error + 1e-12)
    leading = merit >= np.sort(merit)[-2 * size :][0]
    distance[leading & (found.mean > 0) & (found.scored < _CONFIRMED)] = -1
    return [found.ids[index] for index in np.lexsort((found.scored, distance))]
