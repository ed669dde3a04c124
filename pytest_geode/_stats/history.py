"""Giving up early on a target, by the champion's earlier audits. This can never accept.

If the candidate truly gains the effect, then it beats the history, or else the champion now does
worse than its history. So each arm is tested against the history, which takes fewer audits than
testing them against each other, and the gate gives up only if neither has happened.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from statistics import fmean
from typing import Self

from pytest_geode._stats.dims import Audited, Dim, Dims
from pytest_geode._stats.planning import OVERSHOOT

LEAST_PER_SEED = 3  # with fewer, history is about as noisy as a fresh audit
LEAST_PRECISION = 3.7  # history is used once its standard error is the effect over this
PRECISION = 7  # and audits older than those that reach this are left out, in case of drift
NEGLIGIBLE = 0.1  # the screen skips the seeds that together have room for this share of the effect
HAND_OVER = 7.0  # the log likelihood ratio for a departure at which the screen ends
PATIENCE = 25  # it also ends after this many times variance / effect² audits

# Shares of the gate's chance to miss a true gain. The champion's matters only if the history was
# lucky, and the pairs after the screen see the same audits again, so they add up to more than 1.
CANDIDATE_SHARE, CHAMPION_SHARE, LATER_SHARE = 0.7, 1.35, 0.55


class ChampionHistory:
    """The champion's recent mean on each seed with room to gain, and the variance of an audit.

    `effect` is the mean gain that those seeds must show for the pool to gain what was asked.
    """

    def __init__(self, dim: Dim, effect: float, scores: Mapping[str, Sequence[float]]) -> None:
        room = {seed: dim.headroom(fmean(some)) for seed, some in scores.items()}
        seeds = sorted(room, key=room.__getitem__)
        spare = NEGLIGIBLE * effect * len(seeds)
        skipped = sum(total < spare for total in accumulate(room[seed] for seed in seeds))
        seeds = seeds[skipped:] or seeds
        self.dim, self.effect = dim, effect * len(scores) / len(seeds)
        harms = [dim.headroom(score) for seed in seeds for score in scores[seed]]
        # A gain may come as rare jumps, each the size of a typical bad score.
        jump = (sum(harm * harm for harm in harms) + dim.span**2) / (sum(harms) + dim.span)
        seen = fmean(_variance(scores[seed]) for seed in seeds)
        self.variance = max(seen, self.effect * jump / 2)
        enough = math.ceil(self.variance * (PRECISION / self.effect) ** 2 / len(seeds))
        recent = {seed: scores[seed][-max(enough, LEAST_PER_SEED) :] for seed in seeds}
        self.means = {seed: fmean(some) for seed, some in recent.items()}
        self.counts = {seed: len(some) for seed, some in recent.items()}
        self.audits = sum(self.counts.values())

    @classmethod
    def of(
        cls, audits: Audited, seeds: Sequence[str], dim: Dim, effect: float, dims: Dims
    ) -> Self | None:
        """The history of `dim`, if there is enough of it, for every seed and in all."""
        by_seed = defaultdict[str, list[float]](list)
        for seed, scores in audits:
            if scores and (score := scores.get(dim.name)) is not None:
                if not dim.min <= score <= dim.max:
                    dims.check(scores)
                by_seed[seed].append(score)
        if effect and dim.bounded and all(len(by_seed[s]) >= LEAST_PER_SEED for s in seeds):
            history = cls(dim, effect, {seed: by_seed[seed] for seed in seeds})
            if history.audits * history.effect**2 >= history.variance * LEAST_PRECISION**2:
                return history
        return None


class Departure:
    """Wald's test of whether one arm is the effect away from the history, or level with it.

    `direction` is +1 to look for more harm than in the history, and -1 for less. A true departure
    is missed with chance `miss`.
    """

    def __init__(self, history: ChampionHistory, direction: int, miss: float) -> None:
        self._history, self._sign = history, direction * history.dim.sign
        step = history.effect / math.sqrt(history.variance)
        self._least = min(math.log(miss) + OVERSHOOT * step, -0.7)
        self._most_audits = PATIENCE / step**2
        self._counts: Counter[str] = Counter()
        self._count = self._lost = 0
        self._evidence = self._total = self._squares = self._shared = 0.0

    @property
    def level(self) -> bool:
        """Whether the arm is shown to be level with the history."""
        return self._evidence <= self._least

    @property
    def departed(self) -> bool:
        return self._evidence >= HAND_OVER / 2

    @property
    def useless(self) -> bool:
        """Whether the arm departs from the history, or the history cannot tell."""
        return self._evidence >= HAND_OVER or self._count > self._most_audits or self._lost > 4

    def add(self, seed: str, score: float | None) -> None:
        if score is None:
            self._lost += 1
            return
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
        self._evidence = history.effect * (mean - history.effect / 2) / error


def _variance(scores: Sequence[float]) -> float:
    mean = fmean(scores)
    return sum((score - mean) ** 2 for score in scores) / (len(scores) - 1)
