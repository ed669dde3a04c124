"""Which dim shows an improvement soonest: headroom over noise, and how sure that order is."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pytest_geode.dims import Dim, Dims, Tier
from pytest_geode.errors import GeodeError
from pytest_geode.stats.pool_means import Audits, Basis, Floats, PoolMean, Variance, pool_means

LEAST_HEADROOM = 0.5
"""In points of the 1–10 scale. A dim or a seed with no more than this cannot show a gain."""
_DRAWS = 10_000
_WORTH_DROPPING = 1.02


@dataclass(frozen=True)
class DimRank:
    """A dim in its own units. `sd` is that of a run's mean, and `detectability` headroom / sd.

    Both are None where the scores cannot tell. `interval` holds the true detectability with 90%
    confidence. `chance_first` is the chance that this is the best of the guarded dims.
    """

    mean: float
    sd: float | None
    headroom: float
    detectability: float | None
    tier: Tier
    saturated: bool
    scored: int
    seeds: int
    basis: Basis
    interval: tuple[float, float] | None = None
    chance_first: float | None = None


@dataclass(frozen=True)
class SeedRank:
    """A seed on one dim. `sd` is that of one audit, and `noise_share` its part of the variance.

    `without` is the factor by which the pool's detectability changes if this seed is dropped.
    """

    mean: float
    sd: float | None
    headroom: float
    scored: int
    noise_share: float | None
    without: float | None
    status: Literal["useful", "noisy", "no headroom"]


@dataclass(frozen=True)
class Ranking:
    """Dims from most to least detectable, saturated ones last, and the seeds on `seeds_dim`."""

    audits: int
    scored: int
    dims: dict[str, DimRank]
    recommended: str | None
    seeds_dim: str | None
    seeds: dict[str, SeedRank]


def rank_audits(
    audits: Audits,
    dims: Dims | None = None,
    *,
    runs: Sequence[Hashable] | None = None,
    seeds_dim: str | None = None,
) -> Ranking:
    """Rank one scaffold's `(seed, scores or None)` pairs. `runs` labels each audit's run.

    Seeds are shown on `seeds_dim`, by default the recommended target.
    """
    dims = dims or Dims()
    pools = dict(sorted(pool_means(audits, runs).items()))
    if seeds_dim and pools and dims.require(seeds_dim).name not in pools:
        raise GeodeError(f"no audit scores {seeds_dim}. Choose from: {', '.join(pools)}.")
    ranks = {name: _dim_rank(pool, dims.require(name)) for name, pool in pools.items()}
    ranks = dict(sorted(_with_uncertainty(ranks, pools, dims).items(), key=_order))
    chances = {name: rank.chance_first for name, rank in ranks.items() if rank.chance_first}
    recommended = max(chances, key=chances.__getitem__, default=None)
    shown = (seeds_dim or recommended) if pools else None
    seeds = _seed_ranks(pools[shown], dims[shown]) if shown else {}
    scored = sum(bool(scores) for _, scores in audits)
    return Ranking(len(audits), scored, ranks, recommended, shown, seeds)


def _order(item: tuple[str, DimRank]) -> tuple[bool, float, float]:
    rank = item[1]
    ratio = math.inf if rank.detectability is None else rank.detectability
    return rank.saturated, -ratio, -rank.headroom


def _dim_rank(pool: PoolMean, dim: Dim) -> DimRank:
    headroom = dim.headroom(pool.mean)
    return DimRank(
        mean=pool.mean,
        sd=pool.sd,
        headroom=headroom,
        detectability=headroom / pool.sd if pool.sd else (None if headroom else 0.0),
        tier=dim.tier,
        saturated=headroom <= LEAST_HEADROOM * dim.point,
        scored=int(pool.counts.sum()),
        seeds=len(pool.seeds),
        basis=pool.basis,
    )


def _with_uncertainty(
    ranks: dict[str, DimRank], pools: dict[str, PoolMean], dims: Dims
) -> dict[str, DimRank]:
    rng = np.random.default_rng(0)
    draws = {
        name: _plausible_ratios(pools[name], dims[name], rng)
        for name, rank in ranks.items()
        if not rank.saturated and rank.sd is not None
    }
    best = np.max([np.zeros(_DRAWS), *(draws[n] for n in draws if dims[n].guarded)], axis=0)
    ranks = dict(ranks)
    for name, ratios in draws.items():
        low, high = np.quantile(ratios, [0.05, 0.95])
        high = max(high, ranks[name].detectability or 0)  # the floors can put every draw below it
        first = float(np.mean(ratios == best)) if dims[name].guarded else None
        ranks[name] = replace(ranks[name], interval=(float(low), float(high)), chance_first=first)
    return ranks


def _plausible_ratios(pool: PoolMean, dim: Dim, rng: np.random.Generator) -> Floats:
    """Draws of the true headroom / sd, taking a run's mean as normal.

    A few runs can agree by luck, so the noise is never drawn below what the spread within seeds
    implies, nor below what it would be if one audit had differed by a point.
    """
    floor = Variance(dim.point**2 / float(pool.counts.sum() * len(pool.seeds)), 1e6)
    estimates = [floor, pool.noise, pool.within if pool.basis == "runs" else None]
    drawn = [v.value * v.freedom / rng.chisquare(v.freedom, _DRAWS) for v in estimates if v]
    sd = np.sqrt(np.max(drawn, axis=0))
    ratios: Floats = dim.headroom(pool.mean) / sd + rng.normal(0, pool.replicates**-0.5, _DRAWS)
    return ratios.clip(min=0)


def _seed_ranks(pool: PoolMean, dim: Dim) -> dict[str, SeedRank]:
    """Seeds from the one that the pool would miss most to the one that it is better without."""
    headrooms = np.abs(pool.means - dim.best)
    signal, noise = float(headrooms.sum()), float(pool.variances.sum())
    ranks = {}
    for index, seed in enumerate(pool.seeds):
        headroom, variance = float(headrooms[index]), float(pool.variances[index])
        repeated = pool.counts[index] > 1
        share = variance / noise if repeated and noise else None
        without = None
        if share is not None and share < 1 and signal:
            without = (1 - headroom / signal) / math.sqrt(1 - share)
        ranks[seed] = SeedRank(
            mean=float(pool.means[index]),
            sd=math.sqrt(variance) if repeated else None,
            headroom=headroom,
            scored=int(pool.counts[index]),
            noise_share=share,
            without=without,
            status=_status(headroom / dim.point, without),
        )
    return dict(sorted(ranks.items(), key=lambda item: (item[1].without or 1, -item[1].headroom)))


def _status(points: float, without: float | None) -> Literal["useful", "noisy", "no headroom"]:
    if points <= LEAST_HEADROOM:
        return "no headroom"
    return "noisy" if without and without > _WORTH_DROPPING else "useful"
