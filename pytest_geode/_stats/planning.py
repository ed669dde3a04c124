"""How many audits a question takes, by the normal approximation. Imports nothing heavy.

`sd` is the standard deviation of a run's mean, a run being one audit of every seed in one arm. For
independent seeds it is the within-seed sd over the square root of their number. `effect` is in the
same units. Tests are one-sided, with both arms fresh and unpaired. "Fixed" is the textbook's t
test, for reference; the rest predicts the gate, where a `variance` is that of one pair.
"""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

from pytest_geode.errors import GeodeError

SPAN = 9.0
"""The statistics work in points from a dim's best score: 0 is best and 9 is worst."""

OVERSHOOT = 0.583
"""A Gaussian walk passes a far boundary by this many sds of its step, on average."""

LEARNING = 0.1
"""About the evidence that a test loses while it learns how much to bet."""

CAP = 3.0
"""The least cap on a pair's difference where a dim has no upper end, in champion's means."""


class Expected(NamedTuple):
    """The sequential gate's mean number of audits, both arms together."""

    no_change: int
    effect: int


def check_rates(alpha: float, power: float) -> None:
    if not 0 < alpha < 0.5:
        raise GeodeError(f"alpha must lie between 0 and 0.5, such as 0.05, not {alpha!r}.")
    if not 0.5 <= power < 1:
        raise GeodeError(f"power must be at least 0.5 and below 1, such as 0.8, not {power!r}.")


def separation(alpha: float, power: float) -> float:
    """The standard errors that must lie between two hypotheses for one look to tell them apart."""
    check_rates(alpha, power)
    return NormalDist().inv_cdf(power) - NormalDist().inv_cdf(alpha)


def fixed_audits(within_sd: float, effect: float, alpha: float, power: float) -> float:
    """The audits of a fixed-sample test, both arms together, before rounding to whole runs."""
    if not (effect > 0 and within_sd >= 0):
        raise GeodeError(f"the effect ({effect:g}) must be above 0 and the sd at least 0.")
    return (2 * within_sd * separation(alpha, power) / effect) ** 2


def fixed_k(sd: float, effect: float, alpha: float = 0.05, power: float = 0.8) -> int:
    """The runs per arm with which a fixed-K test detects `effect`."""
    return max(1, math.ceil(fixed_audits(sd, effect, alpha, power) / 2))


def clean_audits(margin: float, alpha: float) -> int:
    """The candidate audits at the best score that rule out a regression of `margin` points.

    The hardest such regression to see is a jump to the worst score in margin / 9 of the audits.
    """
    return math.ceil(math.log(alpha) / math.log1p(-margin / SPAN))


def proof_pairs(gain: float, variance: float, alpha: float) -> float:
    """The mean pairs that prove a mean `gain` to be above 0. The dim's range is taken as 1."""
    bet = _bet(gain, variance)
    return -math.log(alpha) / (bet * gain - bet**2 * (variance + gain**2) / 2)


def proof_chance(pairs: float, gain: float, variance: float, alpha: float) -> float:
    """The chance that so many pairs prove it: that of a Brownian motion's first passage."""
    step = _bet(gain, variance) * math.sqrt(variance)
    needed = -math.log(alpha) + OVERSHOOT * step + LEARNING
    drift = -math.log(alpha) / proof_pairs(gain, variance, alpha)
    if step < 0.05 * drift:
        return float(drift * pairs >= needed)
    spread, normal = step * math.sqrt(pairs), NormalDist()
    returned = normal.cdf(-(needed + drift * pairs) / spread)
    returned *= math.exp(min(2 * drift * needed / step**2, 700))
    return min(normal.cdf((drift * pairs - needed) / spread) + returned, 1.0)


def least_where(holds: Callable[[float], bool], low: float, high: float) -> float:
    """The least value in a range above 0 from which on `holds` is true, or the range's top."""
    for _ in range(40):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


def pairs_to_prove(claims: Sequence[tuple[float, float]], alpha: float, chance: float) -> float:
    """The pairs that prove every (gain, variance), taken as independent, with that chance."""

    def enough(pairs: float) -> bool:
        return math.prod(proof_chance(pairs, *claim, alpha) for claim in claims) >= chance

    return least_where(enough, 1, 1e18)


def expected_guard_pairs(claims: Sequence[tuple[float, float]], alpha: float) -> float:
    """The mean pairs until every (margin, variance) is ruled out, for an unchanged candidate."""
    return fmean(pairs_to_prove(claims, alpha, (step + 0.5) / 20) for step in range(20))


def expected_audits(
    sd: float,
    effect: float,
    seeds: int,
    alpha: float = 0.05,
    power: float = 0.8,
    *,
    point: float = 1.0,
) -> Expected:
    """What an improvement gate spends on its target, by Wald's approximation.

    `point` is a ninth of the dim's range. Noisy guards add to this; pairing and history take from
    it.
    """
    check_rates(alpha, power)
    gain, variance = effect / (SPAN * point), 2 * seeds * (sd / (SPAN * point)) ** 2
    step = gain / math.sqrt(max(variance, gain / 6))
    giving_up = (OVERSHOOT * step - math.log(1 - power)) / (step**2 / 2)
    proving = expected_guard_pairs([(gain, variance)], alpha)
    no_change = (1 - alpha) * giving_up - alpha * min(proving, giving_up)
    gained = power * proving - (1 - power) * giving_up / 3
    return Expected(round(2 * no_change), round(2 * gained))


def _bet(gain: float, variance: float) -> float:
    return min(gain / (variance + gain**2), 0.97)
