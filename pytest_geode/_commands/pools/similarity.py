"""Near-duplicate seeds: those that share half or more of their pairs of adjacent words.

This finds copies and light rewrites. It cannot see the same idea told in other words.
"""

import json
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from pytest_geode._project.records import Record
from pytest_geode._project.seeds import Seed

THRESHOLD = 0.5
"""The least Jaccard similarity of near-duplicates: about one word in six changed."""

_TEMPLATE_SEEDS = 4
_OWN_PHRASES = 10
# Thai, Japanese and Chinese put no spaces between words, so each character counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")

Phrases = frozenset[str]


class Twins(Record):
    """Two seeds' ids, and the share of their phrases that both hold, from 0.5 to 1."""

    first: str
    second: str
    similarity: float


def near_duplicates(seeds: Sequence[Seed]) -> list[Twins]:
    """Each seed that repeats an earlier one, as `second`. Without those, no two are alike."""
    index, found = _Index(seeds), []
    for position, seed in enumerate(seeds):
        if twins := index.match(position, seed):
            found.append(twins)
        else:
            index.add(position)
    return found


def overlap(pool: Sequence[Seed], other: Sequence[Seed]) -> list[Twins]:
    """Each seed of `other` (as `second`) that repeats one of `pool` (as `first`)."""
    index = _Index([*pool, *other])
    for position in range(len(pool)):
        index.add(position)
    matches = (index.match(position, seed) for position, seed in enumerate(other, len(pool)))
    return [twins for twins in matches if twins]


def scenario(seed: Seed) -> str:
    """What sets a seed apart. Of a script that is what the target meets, less the schemas."""
    if not seed.script:
        return seed.text
    parts = [*seed.script.turns, *(m.content for m in seed.messages if m.role != "system")]
    for tool in seed.script.tools:
        answers = [result.error or result.result for result in tool.results]
        parts += [tool.name, json.dumps(answers, ensure_ascii=False, default=str)]
    return "\n".join(parts)


class _Index:
    """An exact similarity search by prefix filtering.

    With every seed's phrases ordered from rare to common, two near-duplicates must share a phrase
    in their rarer halves. Only those halves are indexed, so unrelated seeds seldom meet.
    """

    def __init__(self, seeds: Sequence[Seed]) -> None:
        self._seeds = seeds
        phrases = [_phrases(scenario(seed)) for seed in seeds]
        distinct = set(phrases)
        self._counts = Counter(phrase for own in distinct for phrase in own)
        common = max(_TEMPLATE_SEEDS, len(distinct) // 2 + 1)
        template = {phrase for phrase, count in self._counts.items() if count >= common}
        self._phrases = [_without(template, own) for own in phrases]
        self._holders: defaultdict[str, list[int]] = defaultdict(list)

    def add(self, position: int) -> None:
        for phrase in self._rare_half(position):
            self._holders[phrase].append(position)

    def match(self, position: int, seed: Seed) -> Twins | None:
        mine = self._phrases[position]
        for other in self._neighbours(position):
            shared = len(mine & self._phrases[other])
            similarity = shared / (len(mine) + len(self._phrases[other]) - shared)
            if similarity >= THRESHOLD:
                return Twins(first=self._seeds[other].id, second=seed.id, similarity=similarity)
        return None

    def _neighbours(self, position: int) -> Iterator[int]:
        met = set()
        for phrase in self._rare_half(position):
            for other in self._holders.get(phrase, ()):
                if other not in met:
                    met.add(other)
                    yield other

    def _rare_half(self, position: int) -> list[str]:
        ordered = sorted(sorted(self._phrases[position]), key=self._counts.__getitem__)
        return ordered[: len(ordered) - math.ceil(THRESHOLD * len(ordered)) + 1]


def _phrases(text: str) -> Phrases:
    words = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    return frozenset(map(" ".join, pairwise(words))) or frozenset(words or [text])


def _without(template: set[str], phrases: Phrases) -> Phrases:
    """A preamble that most seeds share makes no duplicates, unless it is nearly all there is."""
    own = phrases - template
    return own if len(own) >= _OWN_PHRASES else phrases
