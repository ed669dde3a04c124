"""Choosing seeds from pilot scores: estimates, the ways to rank, and where to spend more pilots.

Scores are points from the dim's best: 0 is best and 9 is worst. Nothing here knows how an audit is
made, so a simulation drives the same code as real pilots do.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from pytest_geode._stats.pool_means import Floats

Pilots = Mapping[str, Sequence[float | None]]
"""Each seed's pilot scores in points, with None for an unscored audit."""
Piloting = Callable[[Mapping[str, int]], Pilots]
"""Given a count for each seed, returns its first so many pilots, making those that are missing."""

Method = Literal["power", "blend", "elo", "difficulty", "frontier"]
METHODS: tuple[Method, ...] = get_args(Method)
RATED: tuple[Method, ...] = ("blend", "elo")
"""The methods that use a judge's ratings."""

GAIN = 0.3
"""The share of failures that an improvement is assumed to fix."""

PRIOR_AUDITS = 1.0
"""How many pilots the mean of all candidates weighs in each one's estimate."""

FAILURE = 1.5
"""An audit further than this from the best score has failed: 3 or more on the scale of 1 to 10."""

_TINY = 1e-12
_TRADE_OFFS = np.concatenate([[0.0], np.geomspace(0.01, 100, 40)])
_ROUND_SHARE = 0.15
_LEAST_ROUND = 8
_CONFIRMED = 3

OPPONENTS = 6
_ELO_START, _ELO_K = 1000.0, 32.0


@dataclass(frozen=True)
class Shrunk:
    """A Dirichlet-process posterior for each seed, centred on the scores of all candidates.

    It assumes no shape, so it suits scores that are mostly at the floor, or pass/fail.
    """

    mean: Floats
    variance: Floats
    """Of one audit."""
    error: Floats
    """The posterior sd of the mean."""


@dataclass(frozen=True)
class Estimates:
    """One entry per seed of `ids`. `mean` and `sd` are the pilots' own, or NaN for too few."""

    ids: list[str]
    scored: Floats
    mean: Floats
    sd: Floats
    headroom: Shrunk
    failure: Shrunk
    """The share of audits that fail."""


def estimate(pilots: Pilots) -> Estimates:
    """Each seed's figures, shrunk toward those of all candidates. One pilot must be scored."""
    scores = [[score for score in row if score is not None] for row in pilots.values()]
    owner = np.repeat(np.arange(len(scores)), [len(row) for row in scores])
    points = np.array([score for row in scores for score in row], dtype=float)
    scored = np.bincount(owner, minlength=len(scores)).astype(float)

    def total(values: Floats) -> Floats:
        return np.asarray(np.bincount(owner, values, len(scores)), dtype=float)

    mean = total(points) / np.where(scored > 0, scored, np.nan)
    squares = total((points - mean[owner]) ** 2)
    failures = total((points > FAILURE).astype(float))
    return Estimates(
        ids=list(pilots),
        scored=scored,
        mean=mean,
        sd=np.sqrt(squares / np.where(scored > 1, scored - 1, np.nan)),
        headroom=_shrink(scored, total(points), total(points**2)),
        failure=_shrink(scored, failures, failures),
    )


def _shrink(count: Floats, sums: Floats, squares: Floats) -> Shrunk:
    weight, seen = count + PRIOR_AUDITS, count > 0

    def moment(totals: Floats) -> Floats:
        # Promising seeds get more pilots, so seeds are averaged here and not pilots.
        return np.asarray((totals + PRIOR_AUDITS * np.mean(totals[seen] / count[seen])) / weight)

    mean = moment(sums)
    spread = np.maximum(moment(squares) - mean**2, 0)
    return Shrunk(mean, spread * weight / (weight + 1), np.sqrt(spread / (weight + 1)))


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
            # As GEODE published it: z(Elo) + z(difficulty) / (1 + stderr²).
            return np.asarray(_z(elo) + _z(found.mean) / (1 + sd**2 / np.maximum(found.scored, 1)))
        case "elo" if ratings:
            return elo
        case _:
            return found.mean


def best_first(merit: Floats, found: Estimates) -> list[str]:
    """Ties go to the seed with more headroom, and then to the earlier one. NaN comes last."""
    return [found.ids[index] for index in np.lexsort((-found.headroom.mean, -merit))]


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


def pairings(seeds: Sequence[str]) -> list[tuple[str, str]]:
    """Each seed meets its nearest neighbours on a ring, at most `OPPONENTS` of them."""
    count = len(seeds)
    return [
        (seeds[index], seeds[(index + step) % count])
        for step in range(1, min(OPPONENTS, count) // 2 + 1)
        for index in range(count // 2 if 2 * step == count else count)
    ]


def elo_ratings(
    seeds: Iterable[str], results: Iterable[tuple[str, str, float]]
) -> dict[str, float]:
    """Play `results` in order. Each is two seeds and the first's share of the win, from 0 to 1."""
    rating = dict.fromkeys(seeds, _ELO_START)
    for first, second, share in results:
        change = _ELO_K * (share - 1 / (1 + 10 ** ((rating[second] - rating[first]) / 400)))
        rating[first] += change
        rating[second] -= change
    return rating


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

    A leading seed with under three pilots comes first, since so few show little of its noise.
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
