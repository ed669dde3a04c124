"""What a few pilots say about each candidate, with the luck shrunk out of them.

Scores are points from the dim's best: 0 is best and 9 is worst.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_geode._stats.table import Floats

Pilots = Mapping[str, Sequence[float | None]]
"""Each seed's pilot scores in points, with None for an unscored audit."""

PRIOR_AUDITS = 1.0
"""The weight of the whole field of candidates in each one's estimate."""

FAILURE = 1.5
"""An audit further than this from the best score has failed: 3 or more on the scale of 1 to 10."""


@dataclass(frozen=True)
class Shrunk:
    """A Dirichlet-process posterior for each seed, centred on the scores of the whole field.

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
    """At least one pilot must be scored."""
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
        # Each seed counts once in the field, however many pilots its promise has earned it.
        return np.asarray((totals + PRIOR_AUDITS * np.mean(totals[seen] / count[seen])) / weight)

    mean = moment(sums)
    spread = np.maximum(moment(squares) - mean**2, 0)
    return Shrunk(mean, spread * weight / (weight + 1), np.sqrt(spread / (weight + 1)))
