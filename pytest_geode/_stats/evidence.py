"""The evidence against two hypotheses about a difference, and the interval that goes with it.

`hypotheses` is [BAD or GOOD, dim]: 0 and minus the effect for a target, the margin and 0 for a
guard. Evidence has the same shape and is in nats. If a hypothesis is true, the evidence against it
ever reaches x with a chance of about exp(-x) at most.
"""

import math
from typing import NamedTuple

import numpy as np

from pytest_geode._stats.boundary import Looks
from pytest_geode._stats.contrast import TINY, Contrast
from pytest_geode._stats.planning import SPAN
from pytest_geode._stats.table import Floats

BAD, GOOD = 0, 1
SIDES = np.array([[1.0], [-1.0]])  # BAD is refuted from below and GOOD from above


class Evidence(NamedTuple):
    """The evidence that counts is the lesser of `smooth` and `unseen`."""

    smooth: Floats
    """From the noise that has been seen."""
    unseen: Floats
    """The most that any test may claim, since extreme scores may not have shown up yet."""
    anchored: Floats
    """The evidence that the arm which may hide best scores does not hide even half the distance."""


def weigh(contrast: Contrast, hypotheses: Floats, looks: Looks | None) -> Evidence:
    """Wald's log likelihood ratio; or, without `looks`, minus the log p-value of a t test."""
    distance = SIDES * (hypotheses - contrast.difference)
    ahead = np.maximum(distance, 0)
    variance = _variance_at(contrast, hypotheses, ahead)
    if looks is None:
        from scipy.special import stdtr

        smooth = -np.log(stdtr(contrast.df, -distance / np.sqrt(variance)) + 1e-300)
    else:
        width = hypotheses[BAD] - hypotheses[GOOD]
        ratio = width * (distance - width / 2) / variance + looks.credit(width * width / variance)
        # Estimating the variance fattens the tail from exp(-x) to (1 + 2x/df)^(-df/2).
        half = contrast.df / 2
        smooth = np.copysign(half * np.log1p(np.abs(ratio) / half), ratio)
    return Evidence(smooth, *_unseen(contrast, ahead))


def interval(contrast: Contrast, hypotheses: Floats, looks: Looks | None, alpha: float) -> Floats:
    """[upper or lower, dim]: the nearest differences that the same tests rule out at `alpha`."""
    df, width = np.maximum(contrast.df, 0.5), hypotheses[BAD] - hypotheses[GOOD]
    if looks is None:
        from scipy.special import stdtrit

        quantile = stdtrit(df, 1 - alpha)
        plain = np.asarray(quantile * np.sqrt(contrast.variance), dtype=float)
        reach = quantile * np.sqrt(_variance_at(contrast, hypotheses, plain))
    else:
        variance = _variance_at(contrast, hypotheses, width)
        ratio = df / 2 * np.expm1(-2 * math.log(alpha) / df) - looks.credit(width**2 / variance)
        reach = width / 2 + np.maximum(ratio, 0) * variance / width
    missed = -np.expm1(math.log(alpha) / np.maximum(contrast.audits, 1))
    rare = np.maximum(((SPAN - contrast.means) * missed)[::-1], contrast.means * missed)
    bounds: Floats = contrast.difference + SIDES * np.maximum(reach, rare)
    return bounds.clip(-SPAN, SPAN)


def _variance_at(contrast: Contrast, hypotheses: Floats, distance: Floats) -> Floats:
    """The variance on the way to a truth that is `distance` off. It is never below the sample's.

    A sample with too few rare jumps understates both the mean and the variance. Under exponential
    tilting by d, the squared variance is V² + 2 V skew d + tails d² to second order, which is exact
    for Poisson jumps of one size. At a hypothesis of 0 the arms are symmetric, and heavy tails make
    a t statistic only more cautious, so they are left out.

    A likelihood ratio weighs the variance two thirds of the way along. Jumps all the way to the
    worst score take it at the far end, as a score test does, because for those `_unseen` has
    already spent the error rate on samples that show no jump. Tails count by the same measure.
    """
    slope = np.maximum(SIDES * contrast.skew, 0)
    tails = np.maximum(contrast.tails * (hypotheses != 0) - slope * slope, 0)
    per_room = (contrast.audits / (SPAN + TINY - contrast.means))[::-1]
    jump = np.minimum(np.sqrt(tails + slope * slope) * per_room, 1)
    skewed = contrast.variance + slope * distance * np.maximum(jump, 2 / 3)
    return np.asarray(np.sqrt(skewed * skewed + tails * (distance * jump) ** 2))


def _unseen(contrast: Contrast, distance: Floats) -> tuple[Floats, Floats]:
    """Minus the log chance that every audit missed extreme scores which would close `distance`.

    One arm may sometimes get the worst score and the other the best. The distance is split
    between them in the way that is the hardest to see.
    """
    room_up, room_down = (SPAN + TINY - contrast.means)[::-1], contrast.means + TINY
    n_up, n_down = contrast.audits[::-1], contrast.audits
    split = room_up - (room_up + room_down - distance) * n_up / (n_up + n_down + TINY)
    up = np.minimum(np.maximum(split, 0), distance)
    chances = np.array([up / room_up, (distance - up) / room_down, distance / 2 / room_down])
    rates = -np.log(np.maximum(1 - chances, TINY))
    return n_up * rates[0] + n_down * rates[1], n_down * rates[2]
