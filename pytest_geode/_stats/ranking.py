"""Which dim shows an improvement soonest: headroom over noise, and how sure that order is."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from pytest_geode._stats.dims import Dim, Dims, Tier
from pytest_geode._stats.pool_means import Audits, Basis, Floats, PoolMean, Variance, pool_means
from pytest_geode.errors import GeodeError

LEAST_HEADROOM = 0.5
"""In points of the 1–10 scale. A dim or a seed with no more than this cannot show a gain."""
_DRAWS = 10_000
_WORTH_DROPPING = 1.02


@dataclass(frozen=True)
class DimRank:
    """A dim in its own units. `sd` is that of a run's mean, and `detectability` headroom / sd.

    Both are None where the scores cannot tell. `interval` holds the true detectability with 90%
    confidence. `chance_first` is the chance that this is the best of the guarded dims.
    `sd_within` is the `sd` that the spread within seeds implies, which is steadier on few runs.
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
    sd_within: float | None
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
    """Dims from most to least detectable, saturated ones last, and the seeds on `seeds_dim`.

    For audits read from a source, `unscored` lists the seeds of each reason for having no score.
    """

    audits: int
    scored: int
    dims: dict[str, DimRank]
    recommended: str | None
    seeds_dim: str | None
    seeds: dict[str, SeedRank]
    unscored: dict[str, list[str]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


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
    return rank.saturated, 0 if rank.saturated else -ratio, -rank.headroom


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
        sd_within=math.sqrt(pool.within.value) if pool.within else None,
    )


def _with_uncertainty(
    ranks: dict[str, DimRank], pools: dict[str, PoolMean], dims: Dims
) -> dict[str, DimRank]:
    """A few runs can agree by luck, so whatever favours a dim also heeds its noise within seeds."""
    rng = np.random.default_rng(0)
    ranks, cautious = dict(ranks), {}
    for name, pool in pools.items():
        if ranks[name].saturated or not pool.noise:
            continue
        ratios = cautious[name] = _plausible_ratios(pool, pool.noise, dims[name], rng)
        if pool.basis == "runs" and pool.within:
            cautious[name] = np.fmin(ratios, _plausible_ratios(pool, pool.within, dims[name], rng))
        low, high = np.quantile(cautious[name], 0.05), np.quantile(ratios, 0.95)
        ranks[name] = replace(ranks[name], interval=(max(float(low), 0.0), float(high)))
    if guarded := [name for name in cautious if dims[name].guarded]:
        winners = np.argmax([cautious[name] for name in guarded], axis=0)
        for index, name in enumerate(guarded):
            ranks[name] = replace(ranks[name], chance_first=float(np.mean(winners == index)))
    return ranks


def _plausible_ratios(
    pool: PoolMean, noise: Variance, dim: Dim, rng: np.random.Generator
) -> Floats:
    """Draws of the true headroom / sd, taking a run's mean as normal.

    Scores that never varied have not shown zero noise, so it is at least that of one-point
    differences just too rare to have come up yet.
    """
    floor = dim.point**2 / (pool.counts.sum() * len(pool.seeds)) * rng.exponential(size=_DRAWS)
    variances = np.fmax(floor, noise.value * noise.freedom / rng.chisquare(noise.freedom, _DRAWS))
    errors = rng.normal(0, pool.replicates**-0.5, _DRAWS)
    ratios: Floats = dim.headroom(pool.mean) / np.sqrt(variances) + errors
    return ratios


def _seed_ranks(pool: PoolMean, dim: Dim) -> dict[str, SeedRank]:
    """Seeds from the one that the pool would miss most to the one that it is better without."""
    headrooms = np.abs(pool.means - dim.best)
    signal, noise = float(headrooms.sum()), float(pool.variances.sum())
    ranks = {}
    for index, seed in enumerate(pool.seeds):
        headroom, variance = float(headrooms[index]), float(pool.variances[index])
        repeated = pool.counts[index] > 1 and pool.basis != "seeds"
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
