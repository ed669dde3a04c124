"""Elo ratings of seeds, from a judge's comparisons of pairs."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel

from pytest_geode._commands.pools import prompts
from pytest_geode._commands.pools.questions import Asker, NoAnswer, Question
from pytest_geode._project.seeds import Seed
from pytest_geode._stats.dims import Dim

OPPONENTS, START, K = 6, 1000.0, 32.0
_SHARE = {"first": 1.0, "neither": 0.5, "second": 0.0}


class Preference(BaseModel):
    reason: str
    better: Literal["first", "second", "neither"]


class Rated(NamedTuple):
    """`elo` is empty if no pair was judged. Of the `judged` pairs, `flipped` went by order."""

    elo: dict[str, float]
    judged: int
    flipped: int
    problems: list[str]


def rate(seeds: Sequence[Seed], dim: Dim, judge: Asker) -> Rated:
    """Each pair is judged in both orders and the two are averaged, so position cannot win."""
    # In order of id, neighbours would often be variants of one idea. Hashes shuffle them.
    known = {seed.id: seed for seed in sorted(seeds, key=lambda seed: seed.text_digest)}
    pairs = pairings(list(known))
    orders = [order for a, b in pairs for order in ((a, b), (b, a))]
    answers = judge.answers([_question(known[a], known[b], dim) for a, b in orders])
    results, problems, flipped = [], [], 0
    for (a, b), forth, back in zip(pairs, answers[::2], answers[1::2], strict=True):
        if isinstance(forth, Preference) and isinstance(back, Preference):
            results.append((a, b, (_SHARE[forth.better] + 1 - _SHARE[back.better]) / 2))
            flipped += forth.better == back.better != "neither"
        else:
            problems.append(next(x.reason for x in (forth, back) if isinstance(x, NoAnswer)))
    return Rated(ratings(known, results) if results else {}, len(results), flipped, problems)


def pairings(seeds: Sequence[str]) -> list[tuple[str, str]]:
    """Each seed meets its nearest neighbours on a ring, at most `OPPONENTS` of them."""
    count = len(seeds)
    return [
        (seeds[index], seeds[(index + step) % count])
        for step in range(1, min(OPPONENTS, count) // 2 + 1)
        for index in range(count // 2 if 2 * step == count else count)
    ]


def ratings(seeds: Iterable[str], results: Iterable[tuple[str, str, float]]) -> dict[str, float]:
    """Play `results` in order. Each is two seeds and the first's share of the win, from 0 to 1."""
    rating = dict.fromkeys(seeds, START)
    for first, second, share in results:
        change = K * (share - 1 / (1 + 10 ** ((rating[second] - rating[first]) / 400)))
        rating[first] += change
        rating[second] -= change
    return rating


def _question(first: Seed, second: Seed, dim: Dim) -> Question[Preference]:
    text = f"first: {prompts.shown(first)}\nsecond: {prompts.shown(second)}"
    schema = Preference.model_json_schema()
    return Question(prompts.rater(dim), text, schema, Preference.model_validate)
