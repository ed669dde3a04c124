"""One dim's mean over a pool of seeds, its noise from run to run, and the judge's part in it."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pytest_geode._stats.dims import Scores

Audits = Sequence[tuple[str, Scores | None]]
Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Basis = Literal["runs", "replicates", "seeds"]


@dataclass(frozen=True)
class Variance:
    """An estimate of the variance of a run's mean, with its degrees of freedom."""

    value: float
    freedom: float


@dataclass(frozen=True)
class PoolMean:
    """A dim's scores by seed. Seeds weigh equally, however many of their audits were scored.

    `basis` says where `noise` comes from. runs: the spread of the runs' means. replicates: the
    spread within seeds, taken as independent. seeds: most seeds have one audit, so the spread
    between seeds stands in, which overstates it. `within` is the noise within seeds alone.
    """

    seeds: list[str]
    counts: Indices
    means: Floats
    variances: Floats
    basis: Basis
    noise: Variance | None
    within: Variance | None

    @property
    def mean(self) -> float:
        return math.fsum(self.means) / len(self.means)

    @property
    def sd(self) -> float | None:
        """The sd of one run's mean, or None after a single audit."""
        return math.sqrt(self.noise.value) if self.noise else None

    @property
    def replicates(self) -> float:
        """How many complete runs would measure the mean as well."""
        return float(1 / np.mean(1 / self.counts))


def pool_means(audits: Audits, runs: Sequence[Hashable] | None = None) -> dict[str, PoolMean]:
    """Each scored dim's summary. `runs` labels the run of each audit, with None for unknown."""
    seed_of, seeds = _numbered(seed for seed, _ in audits)
    run_of, _ = _numbered(_distinct_runs(audits, runs))
    columns: dict[str, tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
    for row, (_, scores) in enumerate(audits):
        for name, score in (scores or {}).items():
            rows, values = columns[name]
            rows.append(row)
            values.append(score)
    return {
        name: _pool_mean(np.array(values, dtype=float), seed_of[rows], run_of[rows], seeds)
        for name, (rows, values) in columns.items()
    }


def f_quantile(chance: float, above: float, below: float) -> float:
    """The F distribution's quantile at these degrees of freedom, by integrating over log F."""
    logs = np.linspace(-15, 15, 6001) * math.sqrt(2 / above + 2 / below)
    density = above * logs - (above + below) * np.logaddexp(math.log(below / above), logs)
    weights = np.exp((density - density.max()) / 2)
    return math.exp(np.interp(chance, (weights.cumsum() - weights / 2) / weights.sum(), logs))


def _numbered(labels: Iterable[Hashable]) -> tuple[Indices, list[Hashable]]:
    numbers: dict[Hashable, int] = {}
    indices = [numbers.setdefault(label, len(numbers)) for label in labels]
    return np.array(indices, dtype=np.intp), list(numbers)


def _distinct_runs(audits: Audits, runs: Sequence[Hashable] | None) -> Iterable[Hashable]:
    """A label that holds a seed twice covers two runs, and an unlabelled audit is alone."""
    seen: Counter[Hashable] = Counter()
    for row, ((seed, _), run) in enumerate(zip(audits, runs or [None] * len(audits), strict=True)):
        seen[run, seed] += 1
        yield row if run is None else (run, seen[run, seed])


def _pool_mean(
    scores: Floats, seed_of: Indices, run_of: Indices, names: list[Hashable]
) -> PoolMean:
    present, seed_of, counts = np.unique(seed_of, return_inverse=True, return_counts=True)
    seeds = [str(names[index]) for index in present]
    means = np.bincount(seed_of, scores) / counts
    repeated = counts > 1
    if repeated.mean() < 0.5:
        return PoolMean(seeds, counts, means, means * np.nan, "seeds", _between(means), None)

    # Rounding drops the dust that a mean of equal scores can leave, so a constant has sd 0.
    residuals = np.round(scores - means[seed_of], 12)
    squares = np.bincount(seed_of, residuals**2)
    pooled = squares.sum() / (counts - 1).sum()
    variances = np.where(repeated, squares / np.maximum(counts - 1, 1), pooled)
    within = _within(variances, counts)
    n = counts[seed_of]
    unbiased = residuals[n > 1] * np.sqrt(n[n > 1] / (n[n > 1] - 1))
    if noise := _over_runs(within, unbiased, run_of[n > 1], counts):
        return PoolMean(seeds, counts, means, variances, "runs", noise, within)
    return PoolMean(seeds, counts, means, variances, "replicates", within, within)


def _between(means: Floats) -> Variance | None:
    size = len(means)
    return Variance(float(means.var(ddof=1)) / size, size - 1) if size > 1 else None


def _within(variances: Floats, counts: Indices) -> Variance:
    """Seeds as independent, with Satterthwaite's degrees of freedom."""
    own, freedom = variances[counts > 1], counts[counts > 1] - 1
    effective = own.sum() ** 2 / (own**2 / freedom).sum() if own.any() else freedom.sum()
    return Variance(float(variances.sum()) / len(counts) ** 2, float(effective))


def _over_runs(
    within: Variance, residuals: Floats, run_of: Indices, counts: Indices
) -> Variance | None:
    """Add the mean covariance of two seeds in one run; None if no run holds two seeds.

    On complete runs this is exactly the variance of their means. On incomplete ones it keeps a
    missing hard or easy seed from passing for noise.
    """
    sizes = np.bincount(run_of)
    pairs = int((sizes * (sizes - 1)).sum())
    if not pairs:
        return None
    products = float((np.bincount(run_of, residuals) ** 2).sum() - (residuals**2).sum())
    covariance = products / pairs
    if (sizes[sizes > 0] < len(counts)).any():
        covariance = max(covariance, 0.0)  # from scattered pairs, it could cancel all the noise
    value = round(within.value + covariance * (1 - 1 / len(counts)), 14)
    return Variance(max(value, 0.0), float(counts[counts > 1].mean()) - 1)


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
