"""A one-sided test of a bounded mean, by betting (Waudby-Smith and Ramdas, 2024).

The test starts with a wealth of 1, and each observed gain g multiplies it by 1 + bet × g. The bet
is chosen before g is seen, and is too small for the worst g to take all. If the mean of g is 0 or
less, the wealth is a non-negative supermartingale, and by Ville's inequality it ever reaches
1 / alpha with chance alpha at most. That holds for any such bets: the constants here, which are
tuned on generated worlds, affect only how soon a true gain shows.
"""

import math
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from pytest_geode._stats.pool_means import Floats

MOST_AT_STAKE = 0.995  # the share of the wealth that the worst gain may take
PRIOR_PAIRS = 5.0  # the weight of a `Forecast` against the gains seen


class Forecast(NamedTuple):
    """What is expected of the next gain, before it is seen. It sizes the bet and nothing else."""

    mean: float
    """The mean gain that the test is meant to find."""
    variance: float
    disasters: float
    """The chance of a loss near the worst."""
    boldness: float
    """The multiple to make of the best bet by the variance."""
    most: float
    """The highest mean gain that a bet may aim at."""


class Noise:
    """How one dim's scores spread so far, as shares of its range from the best score."""

    def __init__(self) -> None:
        self._pairs = 0
        self._total = self._squares = self._extremes = 0.0
        self.variance = 0.25
        """Of a pair, if its arms were unrelated. It starts from one imagined pair."""
        self.extremity = 1.0
        """Near 1 where a bad score is the worst score, as with pass/fail, and near 0 where not."""

    def add(self, old: float, new: float) -> None:
        self._pairs = pairs = self._pairs + 1
        self._total = total = self._total + old + new
        self._squares += old * old + new * new
        self._extremes += old**6 + new**6
        self.variance = (self._squares - total * total / (2 * pairs + 1) + 0.25) / (pairs + 1)
        self.extremity = (self._extremes + 0.5) / (total + 0.5)

    def forecast(self, mean: float, most: float) -> Forecast:
        extreme = self.variance * self.extremity
        variance = 0.1 * self.variance + 0.4 * extreme
        return Forecast(mean, variance, 0.25 * extreme, 1.1 - 0.15 * self.extremity, most)


class SequentialTest:
    """Evidence that the mean gain is above 0. `evidence` is the log of the wealth.

    No gain is below `-worst_loss`. The mean seen is lowered by `caution` standard errors before
    the bets follow it.
    """

    def __init__(self, worst_loss: float, caution: float) -> None:
        self.worst_loss, self._caution = worst_loss, caution
        self.evidence = self.peak = self.total = self._squares = 0.0
        self._cubes = self._disasters = 0.0
        self.bets: list[float] = []

    @property
    def scatter(self) -> float:
        """The sum of the gains' squared distances from their mean."""
        return max(self._squares - self.total**2 / (len(self.bets) or 1), 0)

    def add(self, gain: float, forecast: Forecast) -> None:
        """Bet on one gain. The forecast may not depend on it."""
        self.bets.append(bet := self._bet(forecast))
        self.total += gain
        self._squares += gain * gain
        self._cubes += abs(gain) ** 3
        if gain < 0:
            self._disasters += (gain / self.worst_loss) ** 10
        self.evidence += math.log1p(bet * gain)
        if self.evidence > self.peak:
            self.peak = self.evidence

    def _bet(self, forecast: Forecast) -> float:
        """The bet that grows the wealth fastest, at the forecast mean or a clearly higher one.

        It is the lesser of two approximations: by the variance, and by the rate of disasters.
        """
        (mean, variance, disasters, boldness, most), worst = forecast, self.worst_loss
        total, seen = self.total, len(self.bets) + 1
        count = seen - 1 + PRIOR_PAIRS
        variance = (self._squares - total * total / seen + PRIOR_PAIRS * variance) / count
        disasters = (self._disasters + PRIOR_PAIRS * disasters) / count
        if total > mean * seen:
            mean = max(mean, total / (seen + 3) - self._caution * math.sqrt(variance / seen))
        mean = min(mean, most)
        by_variance = min(
            (variance + mean * mean) / boldness,
            worst * (mean + variance / (mean + worst)),  # less, at a wide margin
        )
        return mean / max(by_variance, worst * (mean / MOST_AT_STAKE + worst * disasters))

    def no_gain(self, hoped: float, noise: Noise) -> float:
        """Wald's Gaussian log likelihood ratio of a mean of 0 to one of `hoped`.

        It is quicker than a bet, which must allow for the worst case, and can cost only power.
        """
        count = len(self.bets)
        variance = (self.scatter + 0.4 * noise.variance) / count
        # Where bad scores are extreme, a gain may come as rare jumps that have not been seen yet.
        missing = min(max(hoped - self.total / count, 0), 3 * hoped)
        variance = max(variance, 0.5 * hoped * noise.extremity) + 0.65 * missing * noise.extremity
        overshoot = 0.25 * self._cubes / (self._squares or 1)  # how far a step passes the limit
        return (count * hoped / 2 - self.total + overshoot) * hoped / variance

    def fork(self) -> "SequentialTest":
        twin = copy(self)
        twin.bets = self.bets.copy()
        return twin

    def pairs_to(self, evidence: float, hoped: float) -> float:
        """About how many more gains reach `evidence`, if their mean is between seen and hoped."""
        count = len(self.bets)
        mean = (self.total + hoped * 20) / (count + 20)
        bet = self.bets[-1]
        rate = bet * mean - bet * bet * self._squares / count / 2
        return max(evidence - self.evidence, 0) / max(rate, bet * hoped / 6, 1e-9)


class Bets(NamedTuple):
    """A test's record, from which it can be replayed against any other hypothesis h.

    Against h, pair t would have gained `h * slopes[t] + gains[t]`, cut to ±1 if `capped`. The
    bound is sought between `least` and `most`.
    """

    bets: Sequence[float]
    gains: Floats
    slopes: Floats | float
    capped: bool
    least: float
    most: float


def upper_bounds(records: Sequence[Bets], alpha: float) -> list[float]:
    """For each record, the least h that the same bets rule out at level `alpha`, or infinity."""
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

    def excess(h: Floats) -> Floats:
        worst_loss = 1 - np.minimum(h * least_slope, h * most_slope)[:, None]
        allowed = MOST_AT_STAKE / np.where(capped, 1.0, np.maximum(worst_loss, 1e-9))
        outcomes = np.maximum(np.minimum(h[:, None] * slopes + gains, limit), -limit)
        evidence: Floats = np.log1p(np.minimum(bets, allowed) * outcomes).sum(axis=1)
        return evidence + math.log(alpha)

    low, high = np.array([(r.least, r.most) for r in records], dtype=float).reshape(-1, 2).T
    found = excess(high) >= 0
    for _ in range(18):
        middle = (low + high) / 2
        above = excess(middle) >= 0
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return [float(bound) for bound in np.where(found, high, np.inf)]
