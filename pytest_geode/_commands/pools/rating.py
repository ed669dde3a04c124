"""Rating seeds by a judge's comparisons of pairs."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel

from pytest_geode._commands.pools import elo, prompts
from pytest_geode._commands.pools.questions import Asker, Question, Unanswered
from pytest_geode._project.seeds import Seed
from pytest_geode._stats.dims import Dim

OPPONENTS = 6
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
    # Hashes shuffle the ring, where ids would set the seeds of one author against each other.
    known = {seed.id: seed for seed in sorted(seeds, key=lambda seed: seed.text_digest)}
    pairs = elo.pairings(list(known), OPPONENTS)
    orders = [order for a, b in pairs for order in ((a, b), (b, a))]
    answers = judge.answers([_question(known[a], known[b], dim) for a, b in orders])
    results, problems, flipped = [], [], 0
    for (a, b), forth, back in zip(pairs, answers[::2], answers[1::2], strict=True):
        if isinstance(forth, Preference) and isinstance(back, Preference):
            results.append((a, b, (_SHARE[forth.better] + 1 - _SHARE[back.better]) / 2))
            flipped += forth.better == back.better != "neither"
        else:
            problems.append(next(x.reason for x in (forth, back) if isinstance(x, Unanswered)))
    return Rated(elo.ratings(known, results) if results else {}, len(results), flipped, problems)


def _question(first: Seed, second: Seed, dim: Dim) -> Question[Preference]:
    text = f"first: {prompts.shown(first)}\nsecond: {prompts.shown(second)}"
    schema = Preference.model_json_schema()
    return Question(prompts.rater(dim), text, schema, Preference.model_validate)
