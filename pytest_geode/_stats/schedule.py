"""The order in which seeds are drawn, and the rule for when to stop drawing in an outage."""

import hashlib
import math
from collections.abc import Sequence

from pytest_geode._stats.dims import Scores


class NamedOrder:
    """Each pass is sorted by a hash of `name`, so adding a seed leaves the others in order."""

    def __init__(self, seeds: Sequence[str], name: str) -> None:
        self._seeds, self._name = seeds, name
        self._drawn: list[str] = []

    def at(self, position: int) -> str:
        while position >= len(self._drawn):
            prefix = f"{self._name}\0{len(self._drawn) // len(self._seeds)}\0"
            self._drawn += sorted(self._seeds, key=lambda seed: _hash(f"{prefix}{seed}"))
        return self._drawn[position]


class ScoreSeededOrder:
    """Each draw is a hash of `salt` and of all the scores before it, one audit at a time.

    A fixed order would be lucky or unlucky for every comparison on its pool alike. With the scores
    mixed in, only runs that have scored the same so far share an order.
    """

    def __init__(self, seeds: Sequence[str], salt: str) -> None:
        self._seeds, self._state = seeds, hashlib.blake2b(str(salt).encode(), digest_size=8)
        self._drawn: list[str] = []
        self._left: list[str] = []

    def observe(self, scores: Scores | None) -> None:
        self._state.update(b"%d" % hash(tuple(scores.values()) if scores else ()))

    def at(self, position: int) -> str:
        while position >= len(self._drawn):
            left = self._left = self._left or list(self._seeds)
            self._state.update(b".")
            index = int.from_bytes(self._state.digest()) % len(left)
            left[index], left[-1] = left[-1], left[index]
            self._drawn.append(left.pop())
        return self._drawn[position]


SeedOrder = NamedOrder | ScoreSeededOrder
"""Passes over the pool, one after another. Each holds every seed once, in a random order."""


def _hash(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()


class OutageDetector:
    """Tells when one arm's audits have stopped yielding scores, so that more would be wasted.

    That is `RUN` unscored audits in a row. Where many were unscored before, as when a share of the
    seeds is skipped, the run must also be too long for chance.
    """

    RUN = 10
    CHANCE = 1e-5

    def __init__(self) -> None:
        self.audits = self.scored = self._run = 0

    def add(self, scored: bool) -> bool:
        """Count the next audit, in the order drawn, and say whether this is an outage."""
        self.audits += 1
        self.scored += scored
        self._run = 0 if scored else self._run + 1
        return self.down

    @property
    def down(self) -> bool:
        if self._run < self.RUN:
            return False
        earlier = self.audits - self._run
        usual = (earlier - self.scored) / earlier if earlier else 0.0
        return math.pow(usual, self._run) < self.CHANCE
