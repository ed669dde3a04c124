"""Earlier audits of the champion, and how many of them still describe it."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from pytest_geode._stats.dims import Dims
from pytest_geode._stats.table import CHAMPION, Counts, Floats, Sample
from pytest_geode._stats.terms import Audited, Terms

PRECISION = 4.0  # the newest audits are enough once the effect is this many standard errors
LEAST = 60  # but rare scores need this many audits to show, however small the noise looks
SURPLUS = 3  # older audits are used up to this multiple of enough
# Standard errors between an older and a newer stretch at which the older is dropped. A cut that
# leaves enough costs little, so a hint of drift will do for it.
DRIFT, HINT = 3.5, 2.5


class History:
    """The champion's earlier scores on the target, in points, oldest first."""

    def __init__(self, seeds: Counts, scores: Floats, seed_count: int, effect: float) -> None:
        _, variance = _residuals(seeds, scores)
        self._enough = max(round(variance * (PRECISION / effect) ** 2), 3 * seed_count, LEAST)
        most = SURPLUS * self._enough
        self.seeds, self.scores = seeds[-most:], scores[-most:]

    @classmethod
    def of(cls, gate: Terms, audits: Audited, seeds: Mapping[str, int], dims: Dims) -> Self | None:
        """What `audits` tell about the gate's target on these seeds, if anything."""
        if gate.target is None:
            return None
        dim = dims[gate.target]
        rows = [
            (seeds[seed], scores[dim.name])
            for seed, scores in audits
            if scores and dim.name in scores and seed in seeds
        ]
        if not rows:
            return None
        places, scores = zip(*rows, strict=True)
        for score in set(scores):
            dims.check({dim.name: score})
        points = np.abs(np.array(scores, dtype=float) - dim.best) / dim.point
        return cls(np.array(places), points, len(seeds), gate.effect_points(dim))

    def __len__(self) -> int:
        return len(self.scores)

    def forget_drift(self, fresh: Floats) -> None:
        """Drop what precedes a change point. `fresh` is the champion's scores [replicate, seed]."""
        scored = ~np.isnan(fresh)
        while len(self) and scored.any():
            seeds = np.concatenate([self.seeds, np.nonzero(scored)[1]])
            residuals, variance = _residuals(seeds, np.concatenate([self.scores, fresh[scored]]))
            before = np.arange(1, len(self) + 1)
            spread = variance * before * (1 - before / len(seeds)) + 1e-9
            strength = residuals[: len(self)].cumsum() ** 2 / spread
            needed = np.where(len(seeds) - before < self._enough, DRIFT, HINT)
            strength[strength < needed * needed] = 0
            if not strength.any():
                return
            cut = int(strength.argmax()) + 1
            self.seeds, self.scores = self.seeds[cut:], self.scores[cut:]

    def beside(self, fresh: Sample, target: int) -> Sample:
        """The target's scores, with the history as further champion audits that have no pair."""
        order = self.seeds.argsort(kind="stable")
        seeds = self.seeds[order]
        replicates = np.arange(len(self)) - np.searchsorted(seeds, seeds)
        older = np.full((2, replicates.max() + 1, fresh.points.shape[2], 1), np.nan)
        older[CHAMPION, replicates, seeds, 0] = self.scores[order]
        return Sample(
            np.concatenate([fresh.points[..., target, None], older], axis=1),
            np.concatenate([fresh.weights, np.ones_like(older)], axis=1),
            fresh.paired,
        )


def _residuals(seeds: Counts, scores: Floats) -> tuple[Floats, float]:
    """Each score minus its seed's mean, and their variance."""
    counts = np.bincount(seeds)
    residuals = scores - np.bincount(seeds, scores)[seeds] / counts[seeds]
    return residuals, float(residuals @ residuals) / max(len(seeds) - int((counts > 0).sum()), 1)
