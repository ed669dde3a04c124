"""Giving up early on a target, by the champion's earlier audits. This can never accept.

If the candidate truly gains the effect, then it beats the history, or else the champion now does
worse than its history. So each arm is tested against the history, which takes fewer audits than
testing them against each other, and the gate gives up only if neither has happened.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean

from pytest_geode._stats.dims import Dim

LEAST_PER_SEED = 3  # with fewer, history is about as noisy as a fresh audit
PRECISION = 5  # audits older than those that measure a fifth of the effect are left out, for drift
GIVE_UP_SHARE = 0.75  # of the chance of missing a true gain, what the screen may take
HAND_OVER = 2.5  # the log likelihood ratio for a gain at which the screen ends


class History:
    """The champion's recent mean on each seed, and the variance of one audit."""

    def __init__(self, dim: Dim, effect: float, scores: Mapping[str, Sequence[float]]) -> None:
        self.dim, self.effect = dim, effect
        variance = fmean(map(_variance, scores.values()))
        harms = [dim.headroom(score) for some in scores.values() for score in some]
        # A gain may come as rare jumps, each the size of a typical bad score.
        jump = (sum(harm * harm for harm in harms) + dim.span**2) / (sum(harms) + dim.span)
        self.variance = max(variance, effect * jump / 2)
        enough = self.variance * (PRECISION / effect) ** 2 / len(scores)
        recent = {seed: some[-max(math.ceil(enough), 4) :] for seed, some in scores.items()}
        self.means = {seed: fmean(some) for seed, some in recent.items()}
        self.counts = {seed: len(some) for seed, some in recent.items()}
        self.audits = sum(self.counts.values())


class Departure:
    """Wald's test of whether one arm is the effect away from the history, or level with it.

    `direction` is +1 to look for more harm than in the history, and -1 for less.
    """

    def __init__(self, history: History, direction: int) -> None:
        self.evidence = 0.0
        self._history, self._sign = history, direction * history.dim.sign
        self._counts: Counter[str] = Counter()
        self._count = 0
        self._total = self._squares = self._shared = 0.0

    def add(self, seed: str, score: float) -> None:
        history = self._history
        gap = self._sign * (score - history.means[seed])
        # A seed's history errs the same way each time that it is used.
        self._shared += (2 * self._counts[seed] + 1) / history.counts[seed]
        self._counts[seed] += 1
        self._count += 1
        self._total += gap
        self._squares += gap * gap
        count, mean = self._count, self._total / self._count
        seen = (self._squares - count * mean * mean) / (count + 2) / (1 + 1 / history.counts[seed])
        error = max(history.variance, seen) * (count + self._shared) / count**2
        self.evidence = history.effect * (mean - history.effect / 2) / error


def _variance(scores: Sequence[float]) -> float:
    mean = fmean(scores)
    return sum((score - mean) ** 2 for score in scores) / (len(scores) - 1)
