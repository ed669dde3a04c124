"""How many audits a question takes, by the normal approximation. Imports nothing heavy.

`sd` is the standard deviation of a run's mean, a run being one audit of every seed in one arm. For
independent seeds it is the within-seed sd over the square root of their number. `effect` is in the
same units. Tests are one-sided, with both arms fresh and unpaired.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

from pytest_geode.errors import GeodeError

SPAN = 9.0
"""The statistics work in points from a dim's best score: 0 is best and 9 is worst."""

OVERSHOOT = 0.583
"""A Gaussian walk passes a far boundary by this many sds of its step, on average."""

CAP = 3.0
"""On a dim with no upper end, a pair's difference counts up to this many champion's means."""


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


def detectable_effect(sd: float, k: int, alpha: float = 0.05, power: float = 0.8) -> float:
    """The smallest effect that `k` runs per arm detect."""
    if k < 1:
        raise GeodeError(f"K must be at least 1, not {k}.")
    return separation(alpha, power) * sd * math.sqrt(2 / k)


def clean_audits(margin: float, alpha: float) -> int:
    """The candidate audits at the best score that rule out a regression of `margin` points.

    The hardest such regression to see is a jump to the worst score in margin / 9 of the audits.
    """
    return math.ceil(math.log(alpha) / math.log1p(-margin / SPAN))


def proof_pairs(gain: float, variance: float, alpha: float) -> float:
    """The mean pairs that prove a mean `gain` to be above 0. The dim's range is taken as 1."""
    bet = min(gain / (variance + gain**2), 0.95)
    return -math.log(alpha) / (bet * gain - bet**2 * (variance + gain**2) / 2)


def exit_time(lower: float, upper: float, drift: float) -> float:
    """The mean time that a Brownian motion from 0, of unit variance, stays within two bounds."""
    if drift < 0:
        return exit_time(-upper, -lower, -drift)
    if drift < 1e-6:
        return -lower * upper
    leaves_above = math.expm1(2 * drift * lower) / math.expm1(2 * drift * (lower - upper))
    return (leaves_above * upper + (1 - leaves_above) * lower) / drift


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

    `point` is a ninth of the dim's range. However small the noise, the gate waits until rare
    extreme scores are ruled out, as if it sat at the floor. Noisy guards add to this; pairing
    and history take from it.
    """
    runs = fixed_audits(sd, effect, alpha, power) / 2 / separation(alpha, power) ** 2
    lower, upper = math.log(1 - power), -math.log(alpha)
    step = min(effect / point, SPAN / 2)

    def audits(drift: float, error: float) -> int:
        noisy = max(exit_time(lower, upper, drift) * runs, 2)
        rare = math.ceil(clean_audits(step, error) / seeds)  # these take only one arm
        return round(seeds * (noisy + max(noisy, rare)))

    return Expected(audits(-0.5, 1 - power), audits(0.5, alpha))
