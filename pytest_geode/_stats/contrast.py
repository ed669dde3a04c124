"""The seed-stratified difference between the arms, and the shape of its sampling distribution.

Each seed counts once, however many audits it has, and only noise within seeds enters the variance.
Everything is in points, and a positive difference means that the candidate is worse.
"""

from typing import NamedTuple

import numpy as np

from pytest_geode._stats.planning import SPAN
from pytest_geode._stats.table import CANDIDATE, CHAMPION, Flags, Floats, Sample

TINY = 1e-12  # keeps empty and constant dims finite
FADE = 0.75  # standard errors at which half of the pairs' covariance is believed


class Contrast(NamedTuple):
    """The last axis of every array is the dim. A dim that no seed scores in both arms has zeros."""

    shared: Flags
    """[seed, dim]: whether both arms have a score."""
    gaps: Floats
    """[seed, dim]: the candidate's mean minus the champion's."""
    means: Floats
    """[arm, dim]"""
    audits: Floats
    """[arm, dim]: how many evenly spread audits would be as precise as the scored ones."""
    noise: Floats
    """[arm, dim]: the variance of one audit within its seed."""
    difference: Floats
    variance: Floats
    df: Floats
    skew: Floats
    """The difference's third cumulant over its second."""
    tails: Floats
    """Its fourth cumulant over its second."""


def contrast(sample: Sample) -> Contrast:
    """Estimate the difference, with a sandwich variance that assumes no common noise level."""
    scored = ~np.isnan(sample.points)
    n = scored.sum(axis=1)
    shared = n.all(axis=0)
    scored &= shared
    seeds = np.maximum(shared.sum(axis=0), 1)

    share = sample.weights * scored
    share /= np.maximum(share.sum(axis=1, keepdims=True), 1)
    points = np.fmax(sample.points, 0)
    seed_means = (share * points).sum(axis=1)
    gaps = seed_means[CANDIDATE] - seed_means[CHAMPION]
    difference = gaps.sum(axis=0) / seeds
    deviations = (gaps - difference) * shared

    # An audit's pull is what its residual adds to its seed's mean. It falls short of the true
    # error by the audit's leverage on that mean.
    residuals = points - seed_means[:, None]
    pulls = share * residuals
    leverage = (share * share).sum(axis=1)
    errors = pulls / np.sqrt(1 - leverage + TINY)[:, None]
    arm_df = ((n - 1) * shared).sum(axis=1)
    noise = (residuals * residuals * scored).sum(axis=(1, 2)) / np.maximum(arm_df, 1)
    lone = ((n == 1) & shared).sum(axis=1)  # these have no residual, so they borrow the pool's
    within = (errors * errors).sum(axis=(0, 1, 2)) + (lone * noise).sum(axis=0) + TINY
    df = _welch(leverage.sum(axis=1), arm_df)
    if sample.paired:
        within, df = _credit_pairs(within, 2 * errors.prod(axis=0).sum(axis=(0, 1)), df)

    # Without replicates, the spread of the seeds' gaps stands in. It can only be too large.
    spread = (deviations * deviations).sum(axis=0) * seeds / np.maximum(seeds - 1, 1)
    variance = np.where(df > 0, within, np.where(seeds > 1, spread, SPAN**2 / 2)) / seeds**2

    # With one or two replicates a jump shows only as its seed's gap, so the shape includes gaps.
    pulls[CANDIDATE] += share[CANDIDATE] * deviations
    terms = (n.max(axis=0) if sample.paired else n.sum(axis=0)) * shared
    skew, tails = _shape(_clusters(pulls, sample.paired) / seeds, terms.sum(axis=0))
    return Contrast(
        shared=shared,
        gaps=gaps,
        means=seed_means.sum(axis=1) / seeds,
        audits=shared.sum(axis=0) ** 2 / (leverage.sum(axis=1) + TINY),
        noise=noise,
        difference=difference,
        variance=variance + TINY,
        df=np.where(df > 0, df, seeds - 1) + TINY,
        skew=skew,
        tails=tails,
    )


def _welch(shares: Floats, df: Floats) -> Floats:
    """Satterthwaite's degrees of freedom for arms of equal noise; 0 if an arm has none."""
    spread = (shares * shares / np.maximum(df, 1)).sum(axis=0) + TINY
    return np.asarray(shares.sum(axis=0) ** 2 / spread * df.all(axis=0))


def _credit_pairs(apart: Floats, shared: Floats, df: Floats) -> tuple[Floats, Floats]:
    """The variance and its degrees of freedom, once what the pairs share is taken off.

    A covariance well inside its standard error is mostly noise, and is faded out. That leaves two
    independent estimates of variance, with twice the degrees of freedom of the pairs' differences.
    """
    strength = ((shared / apart) ** 2 * df / 2) ** 2
    trust = strength / (strength + FADE**4)
    return np.maximum(apart - trust * shared, 0), df * (1 - trust / 2)


def _clusters(pulls: Floats, paired: bool) -> Floats:
    """The independent contributions to the difference, as rows: pairs, or else single audits."""
    if paired:
        rows = pulls[CANDIDATE] - pulls[CHAMPION]
    else:
        rows = np.concatenate([pulls[CANDIDATE], -pulls[CHAMPION]])
    return np.reshape(rows, (-1, pulls.shape[-1]))


def _shape(terms: Floats, count: Floats) -> tuple[Floats, Floats]:
    """The third and fourth cumulants of a sum of `count` independent terms, over the second."""
    squares = terms * terms
    second = squares.sum(axis=0) + TINY**2
    third, fourth = (squares * terms).sum(axis=0), (squares * squares).sum(axis=0)
    return third / second, fourth / second - 3 * second / np.maximum(count, 1)
