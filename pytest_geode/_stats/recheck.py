"""Whether the champion now does better than the reused audits that an acceptance rests on.

If those were made while the provider was degraded, they would hide a regression.
"""

import math
from collections.abc import Iterable, Mapping
from statistics import NormalDist, fmean

from pytest_geode._stats.dims import Dim, Dims, Scores
from pytest_geode._stats.verdict import AuditKey, Verdict

RECHECK = "champion-recheck"
"""The arm of the fresh audits, which enter no mean."""

MOST_AUDITS, LEAST_AUDITS = 20, 8  # between these, half of the reused audits are sampled
LEVEL = 0.05  # three gains and no loss are enough: a false alarm only costs audits


class Recheck:
    """A sign test of fresh audits against a sample of the `reused` ones, on each guarded dim.

    A fresh audit counts as the best score until it has one. A score can therefore only lessen the
    doubt, so the test may end as soon as there is none, in whatever order the audits come.
    """

    def __init__(
        self, verdict: Verdict, dims: Dims, reused: Iterable[tuple[AuditKey, Scores]]
    ) -> None:
        audits = list(reused)
        size = min(max(len(audits) // 2, LEAST_AUDITS), MOST_AUDITS, len(audits))
        spread = (audits[number * len(audits) // size] for number in range(size))
        self._stored = {key._replace(arm=RECHECK): scores for key, scores in spread}
        self._guards = {dims[each.name]: each.margin for each in verdict.dims if each.margin}
        # The dims on which the sample could hide anything share the level.
        self._guards = {dim: self._guards[dim] for dim in self._gained({}, LEVEL)}

    def doubted(self, fresh: Mapping[AuditKey, Scores | None]) -> list[Dim]:
        """The dims on which the champion may now be better by half the margin, and beyond noise."""
        return self._gained(fresh, LEVEL / max(len(self._guards), 1))

    def refuted(self, fresh: Mapping[AuditKey, Scores | None]) -> bool:
        """Whether the sample is complete, and its scored audits alone show the gain."""
        scored = {key: fresh.get(key) or old for key, old in self._stored.items()}
        return not self.wanted(fresh) and bool(self.doubted(scored))

    def wanted(self, fresh: Mapping[AuditKey, Scores | None]) -> list[AuditKey]:
        """First the audits that could show a gain: they alone often end the doubt."""
        left, dims = [key for key in self._stored if key not in fresh], self.doubted(fresh)
        flawed = (
            k for k in left if any(self._stored[k].get(d.name, d.best) != d.best for d in dims)
        )
        return list(flawed) or left

    def _gained(self, fresh: Mapping[AuditKey, Scores | None], level: float) -> list[Dim]:
        found = []
        for dim, margin in self._guards.items():
            gains = [
                dim.sign * (old[dim.name] - (fresh.get(key) or {}).get(dim.name, dim.best))
                for key, old in self._stored.items()
                if dim.name in old
            ]
            signs = [math.copysign(1, gain) for gain in gains if gain]
            noise = NormalDist().inv_cdf(1 - level) * math.sqrt(len(signs))
            if sum(signs) > noise and fmean(gains) > margin / 2:
                found.append(dim)
        return found
