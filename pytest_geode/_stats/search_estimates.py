"""What a search believes about its scaffolds. These are estimates, and no acceptance rests on them.

Scaffolds and seeds go by number. Values are gains, so higher is better, and are in widths: the
gate's effect on the target, and the margin on a guard.
"""

import math
from array import array
from typing import NamedTuple

import numpy as np

from pytest_geode._stats.pool_means import Floats

SIZES = np.array([-16, -8, -4, -2, -1, -0.5, 0, 0.5, 1, 2, 4, 8])
"""The gains that an edit may have. Each stands for those within about a quarter of it."""
HELPS = SIZES > 0
_SPREADS = (SIZES / 4) ** 2 + 0.05**2
_PRIOR = np.array([0.01, 0.02, 0.04, 0.07, 0.14, 0.1, 0.4, 0.07, 0.09, 0.04, 0.015, 0.005])
_PRIOR_EDITS = 10  # the weight of that guess against the edits seen
_GRID = np.linspace(-4, 4, 17)  # standard errors around the champion's own mean


class Normal(NamedTuple):
    mean: float
    variance: float

    def together_with(self, other: "Normal") -> "Normal":
        share = self.variance / (self.variance + other.variance)
        return Normal(self.mean + share * (other.mean - self.mean), self.variance * (1 - share))

    def without(self, part: "Normal") -> "Normal":
        """The evidence that, together with `part`, gives about this."""
        precision = max(1 / self.variance - 1 / part.variance, 0.2 / part.variance)
        shift = (self.mean - part.mean) / part.variance / precision
        return Normal(self.mean + shift, 1 / precision)


class DimFit:
    """One dim's scores, each as a scaffold's value plus a seed's difficulty plus noise.

    An audit counts only once another scaffold has met the same seed. `guess` is the sd of the noise
    before any is seen, in the dim's units.
    """

    def __init__(self, seed_count: int, guess: float) -> None:
        self._scaffolds, self._seeds, self._scores = array("q"), array("q"), array("d")
        self._first = [-1] * seed_count
        self._shared = np.zeros(seed_count)
        self._guess = guess**2
        self.grain = 0.0
        """The least gap between scores, or 0 while all are the same."""
        self.values: Floats = np.zeros(0)
        self.counts: Floats = np.zeros(0)
        self.noise = self._guess
        """The variance of one audit."""

    def add(self, scaffold: int, seed: int, score: float) -> None:
        self._scaffolds.append(scaffold)
        self._seeds.append(seed)
        self._scores.append(score)
        if score != self._scores[0]:
            self.grain = min(self.grain or math.inf, abs(score - self._scores[0]))
        if self._first[seed] < 0:
            self._first[seed] = scaffold
        elif self._first[seed] != scaffold:
            self._shared[seed] = 1

    def scores_of(self, scaffold: int) -> Floats:
        return np.compress(np.array(self._scaffolds) == scaffold, self._scores)

    def refit(self, scaffold_count: int) -> None:
        """Improve the last least-squares fit, by fitting seeds and scaffolds in turn."""
        scaffolds, seeds = np.array(self._scaffolds), np.array(self._seeds)
        scores, weights = np.array(self._scores), self._shared[seeds]
        self.counts = np.bincount(scaffolds, weights, scaffold_count).astype(float)
        by_seed = np.maximum(np.bincount(seeds), 1)
        newest = self.values[-1] if len(self.values) else 0.0
        values = np.append(self.values, [newest] * (scaffold_count - len(self.values)))
        for _ in range(2):
            rest = scores - values[scaffolds]
            rest = (rest - (np.bincount(seeds, rest) / by_seed)[seeds]) * weights
            shifts = np.bincount(scaffolds, rest, scaffold_count) / np.maximum(self.counts, 1)
            values += shifts
        freedom = self.counts.sum() - self._shared.sum() - np.count_nonzero(self.counts) + 1
        squares = max(rest @ rest - self.counts @ shifts**2, 0.0)
        self.values, self.noise = values, float(squares + self._guess) / (max(freedom, 0) + 1)


class Odds:
    """How often an edit gains each of `SIZES`, learned from the edits so far."""

    def __init__(self) -> None:
        self.shares: Floats = _PRIOR
        self.evidence: dict[int, Floats] = {}
        """For each edit, the likelihood of each size."""

    def learn(self) -> None:
        """One step of expectation-maximization."""
        if self.evidence:
            weights = np.array(list(self.evidence.values())) * self.shares
            seen = (weights / weights.sum(axis=1, keepdims=True)).sum(axis=0)
            self.shares = (seen + _PRIOR_EDITS * _PRIOR) / (len(weights) + _PRIOR_EDITS)

    def sizes(self, likelihoods: Floats) -> Floats:
        """The chance of each size, for one edit or for a row of each."""
        weights = likelihoods * self.shares
        return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


class Neighbourhood:
    """The champion's value and the edits next to it, each estimated in the light of the others.

    `others` has a mean and a variance for each neighbour. `signs` is 1 for a proposal and -1 for
    the champion's parent. If all the proposals fall short of a champion, it was lucky, and this
    takes that into account.
    """

    def __init__(self, own: Normal, others: Floats, signs: Floats, odds: Odds) -> None:
        self._grid = own.mean + np.sqrt(own.variance) * _GRID
        gaps = (others[:, 0, None] - self._grid) * signs[:, None]
        variances = (others[:, 1, None] + _SPREADS)[:, None, :]
        # The last term keeps a gap that no size explains from ruling out every value.
        fits = np.exp(-((gaps[:, :, None] - SIZES) ** 2) / (2 * variances)) / np.sqrt(variances)
        fits += 1e-12 / (1 + np.abs(gaps[:, :, None] - SIZES)) ** 8
        messages = fits @ odds.shares
        logs = np.log(messages).sum(axis=0) - _GRID**2 / 2
        self._belief = np.exp(logs - logs.max())
        self._without = self._belief / messages
        self._without /= self._without.sum(axis=1, keepdims=True)
        self.likelihoods: Floats = np.einsum("ng,ngs->ns", self._without, fits)
        self.champion = self._moments(self._belief / self._belief.sum())

    def champion_without(self, neighbour: int) -> Normal:
        """The champion's value by all the evidence but that neighbour's."""
        return self._moments(self._without[neighbour])

    def _moments(self, weights: Floats) -> Normal:
        mean = float(weights @ self._grid)
        step = self._grid[1] - self._grid[0]
        return Normal(mean, float(weights @ (self._grid - mean) ** 2 + step**2 / 12))
