"""The seed-stratified difference between the arms, and its sampling distribution.

Each seed counts once, however many audits it has, and only noise within seeds enters the variance.
Everything is in points, and a positive difference means that the candidate is worse.
"""

from dataclasses import dataclass

import numpy as np

from pytest_geode.stats.planning import SPAN
from pytest_geode.stats.table import CANDIDATE, CHAMPION, Flags, Floats

PAIR = 2
TINY = 1e-12
PRIOR_DF = 1.0  # the weight of the pool's variance in each seed's own


@dataclass(frozen=True)
class Contrast:
    """The last axis of every array is the dim. A dim that no seed scores in both arms has zeros."""

    shared: Flags
    """[seed, dim]: whether both arms have a score."""
    gaps: Floats
    """[seed, dim]: the candidate's mean minus the champion's."""
    noise: Floats
    """[arm, seed, dim]: the variance of one audit."""
    means: Floats
    """[arm, dim]"""
    audits: Floats
    """[arm, dim]: the evenly spread audits that would be as precise as the scored ones."""
    difference: Floats
    variance: Floats
    df: Floats
    jump: Floats
    """[dim]: the third moment over the second: the size of the scores' jumps, if they are rare."""


def contrast(points: Floats, *, paired: bool) -> Contrast:
    """Estimate from scores [arm, replicate, seed, dim] in which NaN marks a gap."""
    pairs = points[CANDIDATE] - points[CHAMPION] if paired else np.full_like(points[0], np.nan)
    n, mean, squares, cubes = _moments(np.concatenate([points, pairs[None]]))
    shared = (n[CHAMPION] > 0) & (n[CANDIDATE] > 0)
    seeds = np.maximum(shared.sum(axis=0), 1)
    inverse = shared / np.maximum(n[:PAIR], 1)
    gaps = (mean[CANDIDATE] - mean[CHAMPION]) * shared
    difference = gaps.sum(axis=0) / seeds
    deviations = (gaps - difference) * shared
    between = (deviations * deviations).sum(axis=0)

    own_df = np.maximum(n - 1, 0) * shared
    pool_df = own_df.sum(axis=1)
    pool = (squares * shared).sum(axis=1) / np.maximum(pool_df, 1)
    noise = (squares + PRIOR_DF * pool[:, None]) / (own_df + PRIOR_DF)

    # Var(gap) = Vc/nc + Vt/nt - 2 Cov m/(nc nt) for m pairs, with 2 Cov = Vc + Vt - V(pair).
    overlap = n[PAIR] * inverse[CHAMPION] * inverse[CANDIDATE]
    weights = np.concatenate([inverse - overlap, overlap[None]])
    parts = (weights * noise).sum(axis=1)
    within = parts.sum(axis=0)
    shares = weights.sum(axis=1)
    df = shares.sum(axis=0) ** 2 / ((shares * shares / np.maximum(pool_df, 1)).sum(axis=0) + TINY)

    # Without replicates, the spread of the seeds' gaps stands in. It can only be too large.
    replicated = ((pool_df > 0) | (shares < 1e-9)).all(axis=0)
    spread = np.where(seeds > 1, between * seeds / np.maximum(seeds - 1, 1), SPAN**2 / 2)

    second = (squares[:PAIR] * inverse).sum(axis=0)
    third = cubes[CANDIDATE] * inverse[CANDIDATE] - cubes[CHAMPION] * inverse[CHAMPION]
    third += deviations * (3 * second + deviations * deviations)
    return Contrast(
        shared=shared,
        gaps=gaps,
        noise=noise[:PAIR] * shared,
        means=(mean[:PAIR] * shared).sum(axis=1) / seeds,
        audits=shared.sum(axis=0) ** 2 / (inverse.sum(axis=1) + TINY),
        difference=difference,
        variance=np.where(replicated, within, spread) / seeds**2 + TINY,
        df=np.where(replicated, df, seeds - 1) + TINY,
        jump=third.sum(axis=0) / (second.sum(axis=0) + between + TINY),
    )


def _moments(values: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Over the replicates: the count, the mean, and the sums of squared and cubed residuals."""
    absent = np.isnan(values)
    n = values.shape[1] - absent.sum(axis=1, dtype=float)
    values[absent] = 0
    mean = values.sum(axis=1) / np.maximum(n, 1)
    values -= mean[:, None]
    values[absent] = 0
    squares = values * values
    return n, mean, squares.sum(axis=1), (squares * values).sum(axis=1)
