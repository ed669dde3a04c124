"""Whether an unchanged scaffold's scores moved over a campaign by more than noise explains."""

import math
from collections.abc import Sequence

import numpy as np

from pytest_geode._commands.campaign.ledger_events import Drift, Sample
from pytest_geode._stats.pool_means import Floats

ALPHA = 0.05
_SHUFFLES = 1999


def drift(samples: Sequence[tuple[int, Sample]]) -> Drift | None:
    """A permutation test for a shift between the runs before some cycle and those from it on.

    `samples` are by cycle, oldest first. Whole runs are shuffled, so the test assumes nothing of
    the scores' distribution, nor that the seeds of one run are independent.
    """
    cycles, means = _run_means(samples)
    cuts = np.flatnonzero(np.diff(cycles)) + 1
    if not cuts.size:
        return None
    count = len(means)
    shuffled = np.random.default_rng(0).permuted(np.tile(means, (_SHUFFLES, 1)), axis=1)
    before = np.vstack([means, shuffled]).cumsum(axis=1)[:, cuts - 1]
    shifts = (means.sum() - before) / (count - cuts) - before / cuts
    sizes = np.abs(shifts) * np.sqrt(cuts * (count - cuts))
    best = int(sizes[0].argmax())
    p = float(np.mean(sizes.max(axis=1) >= sizes[0, best] - 1e-9))
    could_show = 2 / max(math.comb(count, int(cut)) for cut in cuts) <= ALPHA
    return Drift(
        shift=float(shifts[0, best]),
        since=int(cycles[cuts[best]]),
        p=p,
        finding="drift" if p <= ALPHA else "noise" if could_show else "too few",
    )


def _run_means(samples: Sequence[tuple[int, Sample]]) -> tuple[Floats, Floats]:
    """Each run's cycle, and its mean about the seeds' own, so that a lost audit is no shift."""
    seeds = sorted({seed for _, sample in samples for seed in sample.scores})
    rows = [
        (cycle, *run)
        for cycle, sample in samples
        for run in zip(*(sample.scores[seed] for seed in seeds), strict=True)
        if any(score is not None for score in run)
    ]
    table = np.array(rows, dtype=float).reshape(len(rows), len(seeds) + 1)
    scores = table[:, 1:][:, ~np.isnan(table[:, 1:]).all(axis=0)]
    if not rows:
        return table[:, 0], table[:, 0]
    return table[:, 0], np.nanmean(scores - np.nanmean(scores, axis=0), axis=1)
