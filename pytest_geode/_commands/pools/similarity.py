"""Near-duplicate seeds: those that share half or more of their pairs of adjacent words.

This finds copies and light rewrites. It cannot see the same idea told in other words. A dataset's
rows often differ in one word by design, so only those with the same input and answer are copies.
"""

import json
from collections import Counter
from collections.abc import Sequence

from pytest_geode._project.records import Record, digest
from pytest_geode._project.seeds import Seed
from pytest_geode._project.words import word_runs, words_of

THRESHOLD = 0.5
"""The least Jaccard similarity of near-duplicates: about one word in six changed."""

_TEMPLATE_SEEDS = 4
_OWN_PHRASES = 10


class NearDuplicate(Record):
    """Two seeds' ids, and the share of their phrases that both hold, from 0.5 to 1."""

    first: str
    second: str
    similarity: float


def near_duplicates(seeds: Sequence[Seed]) -> list[NearDuplicate]:
    """Each seed that repeats an earlier one, as `second`. Without those, no two are alike."""
    originals, found = _Originals(seeds), []
    for position in range(len(seeds)):
        if match := originals.match(position):
            found.append(match)
        else:
            originals.add(position)
    return found


def overlap(pool: Sequence[Seed], other: Sequence[Seed]) -> list[NearDuplicate]:
    """Each seed of `other` (as `second`) that repeats one of `pool` (as `first`)."""
    originals = _Originals([*pool, *other])
    for position in range(len(pool)):
        originals.add(position)
    return list(filter(None, map(originals.match, range(len(pool), len(pool) + len(other)))))


def family(seed: Seed) -> str:
    """The first-generation seed that it descends from. Relatives probe the same weakness."""
    return str(seed.meta.get("family", seed.id))


def scenario(seed: Seed) -> str:
    """What sets a seed apart. Of a script that is what the target meets, less the schemas."""
    if not seed.script:
        return seed.text
    parts = [*seed.script.turns, *(m.content for m in seed.messages if m.role != "system")]
    for tool in seed.script.tools:
        answers = [result.error or result.result for result in tool.results]
        parts += [tool.name, json.dumps(answers, ensure_ascii=False, default=str)]
    return "\n".join(parts)


class _Originals:
    """Compares a seed with each of those added so far. Seeds are given by their position."""

    def __init__(self, seeds: Sequence[Seed]) -> None:
        self._seeds = seeds
        phrases = list(map(_phrases, seeds))
        distinct = set(phrases)
        counts = Counter(phrase for own in distinct for phrase in own)
        common = max(_TEMPLATE_SEEDS, len(distinct) // 2 + 1)
        template = {phrase for phrase, count in counts.items() if count >= common}
        # A preamble that most seeds share makes no duplicates, unless it is nearly all there is.
        self._phrases = [
            rest if len(rest := own - template) >= _OWN_PHRASES else own for own in phrases
        ]
        # Only a seed with half its phrases in other seeds needs comparing. No dataset's row has.
        self._comparable = [
            sum(counts[phrase] > 1 for phrase in own) >= THRESHOLD * len(own)
            for own in self._phrases
        ]
        self._exact: dict[frozenset[str], int] = {}
        self._others: list[int] = []

    def add(self, position: int) -> None:
        self._exact.setdefault(self._phrases[position], position)
        if self._comparable[position]:
            self._others.append(position)

    def match(self, position: int) -> NearDuplicate | None:
        mine, name = self._phrases[position], self._seeds[position].id
        others = self._others if self._comparable[position] else []
        for other in [self._exact[mine]] if mine in self._exact else others:
            shared = len(mine & self._phrases[other])
            similarity = shared / (len(mine) + len(self._phrases[other]) - shared)
            if similarity >= THRESHOLD:
                first = self._seeds[other].id
                return NearDuplicate(first=first, second=name, similarity=similarity)
        return None


def _phrases(seed: Seed) -> frozenset[str]:
    if seed.single_turn:
        asked = seed.text.casefold().split() or seed.data | {"id": None}
        return frozenset([digest(asked, seed.messages[:-1], seed.expected)])
    words = words_of(text := scenario(seed))
    return frozenset(map(" ".join, word_runs(words, 2))) or frozenset(words or [text])
