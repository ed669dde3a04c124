"""Earlier audits of the champion: how many of them still describe it."""

import numpy as np

from pytest_geode.stats.table import Counts, Floats

DRIFT = 3.0  # standard errors between an older and a newer stretch at which the older is dropped
PRECISION = 4.0  # history is long enough once the effect is this many of its standard errors


class History:
    """The champion's earlier scores on the target, in points, oldest first."""

    def __init__(self, seeds: Counts, scores: Floats, seed_count: int, effect: float) -> None:
        self.seed_count = seed_count
        residuals, variance = _residuals(seeds, scores)
        enough = max(round(variance * (PRECISION / effect) ** 2), 3 * seed_count, 60)
        self.seeds, self.scores = seeds[-enough:], scores[-enough:]

    def __len__(self) -> int:
        return len(self.scores)

    def forget_drift(self, fresh: Floats) -> None:
        """Drop all that precedes the strongest change point, given fresh scores [replicate, seed]."""
        seen = ~np.isnan(fresh)
        while len(self):
            seeds = np.concatenate([self.seeds, np.nonzero(seen)[1]])
            residuals, variance = _residuals(seeds, np.concatenate([self.scores, fresh[seen]]))
            before = np.arange(1, len(self) + 1)
            spread = variance * before * (1 - before / len(seeds)) + 1e-9
            strength = residuals[: len(self)].cumsum() ** 2 / spread
            cut = int(strength.argmax()) + 1
            if strength[cut - 1] < DRIFT**2:
                return
            self.seeds, self.scores = self.seeds[cut:], self.scores[cut:]

    def beside(self, fresh: Floats) -> Floats:
        """Scores [arm, replicate, seed], with the history as further, unpaired champion audits."""
        order = self.seeds.argsort(kind="stable")
        seeds = self.seeds[order]
        replicates = np.arange(len(self)) - np.searchsorted(seeds, seeds)
        older = np.full((2, replicates.max() + 1, self.seed_count), np.nan)
        older[0, replicates, seeds] = self.scores[order]
        return np.hstack([fresh, older])


def _residuals(seeds: Counts, scores: Floats) -> tuple[Floats, float]:
    """Each score minus its seed's mean, and their variance."""
    counts = np.bincount(seeds)
    residuals = scores - np.bincount(seeds, scores)[seeds] / counts[seeds]
    return residuals, float(residuals @ residuals) / max(len(seeds) - np.count_nonzero(counts), 1)
