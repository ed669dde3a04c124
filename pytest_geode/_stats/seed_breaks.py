"""Whether one seed has broken outright, which vetoes on a must-pass seed or a critical dim."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from pytest_geode._stats.dims import Dim, Scores

BREAK = 4.0  # points of a 1–10 scale by which a seed's mean must worsen
MOST_REPLICATES = 100  # enough to confirm the smallest break among thousands of seeds
RETRIES = 4  # the audits that a seed gets before it counts as unscored
MUST_PASS_AUDITS = 6  # a seed that is broken by BREAK passes so many in a row 3% of the time

Audits = Sequence[Scores | None]


class SeedFinding(NamedTuple):
    """A seed that holds up acceptance. A suspect needs more audits to be cleared or confirmed."""

    state: Literal["suspect", "broken", "unscored"]
    seed: str
    dim: str = ""
    champion: float = 0.0
    candidate: float = 0.0
    audits: int = 0


class SeedCheck:
    """`dims` are those watched, each with its margin. `level` is the chance of a false alarm."""

    def __init__(self, dims: Iterable[tuple[Dim, float]], level: float, *, must_pass: bool) -> None:
        self.breaks = [(dim, max(BREAK * dim.point, margin)) for dim, margin in dims]
        self._level, self._must_pass = level / max(len(self.breaks), 1), must_pass

    def is_clean(self, new: Audits) -> bool:
        """Whether the candidate is too near the best to have broken, whatever the champion does."""
        return all(
            scores and dim.headroom(scores.get(dim.name, dim.worst)) < size / 2
            for dim, size in self.breaks
            for scores in new
        ) and all(new)

    def finding(self, seed: str, old: Audits, new: Audits) -> SeedFinding | None:
        """The gravest finding on any watched dim, or None if the seed is cleared."""
        found = [self._on_dim(seed, dim, size, old, new) for dim, size in self.breaks]
        if self._must_pass and not any(new):
            found.append(_unscored(seed, new))
        ranks = ("broken", "suspect", "unscored")
        return min(filter(None, found), key=lambda each: ranks.index(each.state), default=None)

    def _on_dim(
        self, seed: str, dim: Dim, size: float, old: Audits, new: Audits
    ) -> SeedFinding | None:
        before, after = ([s[dim.name] for s in arm if s and dim.name in s] for arm in (old, new))
        if not after:
            return _unscored(seed, new) if before else None
        if not before:
            looks_bad = dim.headroom(fmean(after)) >= size
            return _unscored(seed, new) if self._must_pass and looks_bad else None
        count = len(after)
        suspect = SeedFinding("suspect", seed, dim.name, fmean(before), fmean(after), count)
        gap = dim.sign * (suspect.candidate - suspect.champion) + 1e-9
        if gap >= size:
            harms = ([dim.headroom(score) for score in arm] for arm in (before, after))
            if fisher(*harms) <= self._level:
                return suspect._replace(state="broken")
        # A few audits can understate a break, so the gap must be clearly less than one.
        near = gap >= size * (1 - (2.0 if self._must_pass else 0.5) / math.sqrt(count))
        return suspect if near else None


def _unscored(seed: str, new: Audits) -> SeedFinding:
    return SeedFinding("suspect" if len(new) < RETRIES else "unscored", seed)


def fisher(old: Sequence[float], new: Sequence[float]) -> float:
    """Fisher's exact one-sided p-value for `new` lying above the midpoint more often than `old`."""
    cut = (fmean(old) + fmean(new)) / 2
    seen = sum(score > cut for score in new)
    high = seen + sum(score > cut for score in old)
    splits = range(seen, min(high, len(new)) + 1)
    ways = sum(math.comb(len(new), i) * math.comb(len(old), high - i) for i in splits)
    return ways / math.comb(len(old) + len(new), high)
