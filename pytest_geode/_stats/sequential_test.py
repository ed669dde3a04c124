"""A one-sided test of a bounded mean, by betting (Waudby-Smith and Ramdas, 2024).

The test starts with a wealth of 1, and each observed gain g multiplies it by 1 + bet × g. The bet
is chosen before g is seen, and is too small for the worst g to take all. If the mean of g is 0 or
less, the wealth is a non-negative supermartingale, and by Ville's inequality it ever reaches
1 / alpha with chance alpha at most. That holds for any such bets: the constants here affect only
how soon a true gain shows.
"""

import math
from collections.abc import Callable, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from pytest_geode._stats.pool_means import Floats

MOST_AT_STAKE = 0.995  # the share of the wealth that the worst gain may take
PRIOR_PAIRS = 3.0  # the weight of a `Forecast` against the gains seen


class Forecast(NamedTuple):
    """What is expected of the next gain, before it is seen. It sizes the bet and nothing else."""

    mean: float
    """The mean gain that the test is meant to find."""
    variance: float
    disasters: float
    """The chance of a loss near the worst."""
    boldness: float
    """The multiple of the growth-optimal bet to make."""


class SequentialTest:
    """Evidence that the mean gain is above 0. `evidence` is the log of the wealth."""

    __slots__ = ("bets", "caution", "disasters", "evidence", "peak", "squares", "total")

    def __init__(self, caution: float) -> None:
        """The mean seen is lowered by `caution` standard errors before the bets follow it."""
        self.caution = caution
        self.evidence = self.peak = self.total = self.squares = self.disasters = 0.0
        self.bets: list[float] = []

    def add(self, gain: float, worst_loss: float, forecast: Forecast) -> None:
        """Bet on one gain, which is at least `-worst_loss`. No other argument may depend on it.

        The bet is about the one that grows the wealth fastest at the forecast mean, or at the mean
        so far if that is clearly more. It is the lesser of two approximations: by the variance,
        and by the rate of losses near the worst.
        """
        hoped, variance, disasters, boldness = forecast
        total, seen = self.total, len(self.bets) + 1
        count = seen - 1 + PRIOR_PAIRS
        variance = (self.squares - total * total / seen + PRIOR_PAIRS * variance) / count
        if total > hoped * seen:
            mean = total / (seen + 7 * self.caution) - self.caution * math.sqrt(variance / seen)
            hoped = max(hoped, mean)
        disasters = (self.disasters + PRIOR_PAIRS * disasters) / count
        by_variance = min(
            (variance + hoped * hoped) / boldness,
            worst_loss * (hoped + variance / (hoped + worst_loss)),  # less, at a wide margin
        )
        bet = hoped / max(
            by_variance, worst_loss * (hoped / MOST_AT_STAKE + worst_loss * disasters)
        )
        self.bets.append(bet)
        self.total = total + gain
        self.squares += gain * gain
        if gain < 0:
            self.disasters += (gain / worst_loss) ** 10
        self.evidence += math.log1p(bet * gain)
        if self.evidence > self.peak:
            self.peak = self.evidence

    def fork(self) -> "SequentialTest":
        twin = copy(self)
        twin.bets = self.bets.copy()
        return twin

    def pairs_to(self, evidence: float, hoped: float) -> float:
        """About how many more gains reach `evidence`, if their mean is between seen and hoped."""
        count = len(self.bets)
        mean = (self.total + hoped * 20) / (count + 20)
        bet = self.bets[-1]
        rate = bet * mean - bet * bet * self.squares / count / 2
        return max(evidence - self.evidence, 0) / max(rate, bet * hoped / 6, 1e-9)


class Bets(NamedTuple):
    """A test's record, from which it can be replayed against any other hypothesis h.

    Against h, pair t would have gained `h * slopes[t] + gains[t]`, cut to ±1 if `capped`. The
    bound lies between `least` and `most`.
    """

    bets: Sequence[float]
    gains: Floats
    slopes: Floats | float
    capped: bool
    least: float
    most: float


def upper_bounds(records: Sequence[Bets], alpha: float) -> list[float]:
    """For each record, the least h that the same bets rule out at level `alpha`."""
    shape = len(records), max((len(record.bets) for record in records), default=0)
    bets, gains, slopes = np.zeros(shape), np.zeros(shape), np.zeros(shape)
    for row, record in enumerate(records):
        count = len(record.bets)
        bets[row, :count], gains[row, :count] = record.bets, record.gains
        slopes[row, :count] = record.slopes
    capped = np.array([record.capped for record in records], dtype=bool)[:, None]
    limit = np.where(capped, 1.0, np.inf)
    least_slope = np.array([r.slopes if isinstance(r.slopes, float) else 0 for r in records])
    most_slope = slopes.max(axis=1, initial=0)

    def ruled_out(h: Floats) -> Floats:
        worst_loss = 1 - np.minimum(h * least_slope, h * most_slope)[:, None]
        allowed = MOST_AT_STAKE / np.where(capped, 1.0, np.maximum(worst_loss, 1e-9))
        outcomes = np.maximum(np.minimum(h[:, None] * slopes + gains, limit), -limit)
        evidence: Floats = np.log1p(np.minimum(bets, allowed) * outcomes).sum(axis=1)
        return evidence + math.log(alpha)

    low, high = np.array([(r.least, r.most) for r in records], dtype=float).reshape(-1, 2).T
    return [float(bound) for bound in _bisect(ruled_out, low, high)]


def _bisect(rising: Callable[[Floats], Floats], low: Floats, high: Floats) -> Floats:
    for _ in range(18):
        middle = (low + high) / 2
        above = rising(middle) >= 0
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return high
