"""Splitting a dim's noise into the judge's and the conversation's.

The model is score = seed's mean + conversation + judge, with independent noises. Judgements of
one transcript differ only by the judge's; audits of one seed and scaffold differ by both.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean

from pytest_geode._stats.pool_means import f_quantile

MOST_JUDGEMENTS = 10
CONFIDENCE = 0.9

Replicates = Sequence[Sequence[float]]
"""The judgements of each audit of one seed and scaffold."""


@dataclass(frozen=True)
class NoiseSplit:
    """Sds are for one audit judged once, in the dim's units; None where the data cannot tell.

    `judge_share` is of the variance, and `interval` holds it with about 90% confidence.
    `judgements` is the number per audit that buys precision most cheaply, and
    `saving` the share of the bill that it saves against judging once.
    """

    mean: float
    judge_sd: float | None = None
    conversation_sd: float | None = None
    judge_share: float | None = None
    interval: tuple[float, float] | None = None
    judgements: int | None = None
    saving: float | None = None


def split_noise(groups: Sequence[Replicates], cost_ratio: float | None) -> NoiseSplit:
    """`cost_ratio` is the cost of one judgement over that of one conversation, if it is known."""
    audits = [audit for group in groups for audit in group]
    mean = fmean(map(fmean, audits))
    means = [[fmean(audit) for audit in group] for group in groups]
    (judge, judge_df), (between, between_df) = _pooled(audits), _pooled(means)
    if not (judge_df and between_df):
        return NoiseSplit(mean, sqrt(judge) if judge_df else None)
    # The share of the judge's variance that is left in an audit's mean, weighted as `between` is.
    left = sum((1 - 1 / len(g)) / len(audit) for g in groups for audit in g) / between_df
    conversation = max(0.0, between - left * judge)
    if not judge + conversation:
        return NoiseSplit(mean, 0.0, 0.0)
    share = judge / (judge + conversation)
    interval = _interval(between, _evidence(means), judge, _evidence(audits), left)
    advice = (None, None) if cost_ratio is None else cheapest(share, cost_ratio)
    return NoiseSplit(mean, sqrt(judge), sqrt(conversation), share, interval, *advice)


def cheapest(judge_share: float, cost_ratio: float) -> tuple[int, float]:
    """The judgements per audit that reach a given precision at least cost, and what they save."""

    def bill(count: int) -> float:
        return (1 - judge_share + judge_share / count) * (1 + count * cost_ratio)

    best = min(range(1, MOST_JUDGEMENTS + 1), key=bill)
    return best, 1 - bill(best) / bill(1)


def _pooled(samples: Sequence[Sequence[float]]) -> tuple[float, int]:
    """The variance within samples, and its degrees of freedom."""
    freedom = sum(len(sample) - 1 for sample in samples)
    varied = ((sample, fmean(sample)) for sample in samples if len(set(sample)) > 1)
    squares = sum((value - mean) ** 2 for sample, mean in varied for value in sample)
    return squares / max(freedom, 1), freedom


def _evidence(samples: Sequence[Sequence[float]]) -> int:
    """Degrees of freedom less the ties: scores at a dim's floor say little of its noise."""
    return sum(len(set(sample)) - 1 for sample in samples)


def _interval(
    between: float, between_df: int, judge: float, judge_df: int, left: float
) -> tuple[float, float] | None:
    """From the F distribution of the two variances' ratio, which needs both to be seen."""
    if not (between and judge):
        return None
    tails = (1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2
    ratios = (between / judge / f_quantile(tail, between_df, judge_df) for tail in tails)
    low, high = (1 / (1 + max(0.0, ratio - left)) for ratio in ratios)
    return low, high
