"""Playing a dataset's seed as one reply of the target, and scoring it against what is expected."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_geode._project.expectations import Expectation
from pytest_geode._project.records import Message, Transcript
from pytest_geode._project.rubric import Criterion, rubric_of
from pytest_geode._project.seeds import Seed
from pytest_geode._stats.dims import PASSED, Dims
from pytest_geode.errors import AuditError, GeodeError
from pytest_geode.protocols import Score, Target

_CLAIMS = {
    "equals": "equal",
    "contains": "contain",
    "pattern": "match",
    "number": "end with a number close to",
    "json_subset": "be JSON that holds",
}


def input_messages(seed: Seed) -> tuple[Message, ...]:
    if not seed.text:
        raise GeodeError(
            f"the seed {seed.id} has no text or chat messages to send to the target. Name the "
            'column that holds them: columns.input = "..." under [tool.geode.dataset].'
        )
    return seed.messages or (Message(role="user", content=seed.text),)


def reply_once(seed: Seed, target: Target) -> Transcript:
    messages = input_messages(seed)
    reply = target.reply(messages, ())
    # The input's own assistant turns must not pass for an answer.
    if not Transcript(messages=reply.flat()).replies:
        raise AuditError("the target never answered: it gave no text and made no call.")
    return Transcript(messages=(*messages, reply))


@dataclass(frozen=True)
class ExpectedAnswers:
    """Scores `passed` on single-turn seeds. The judge is asked only if all else is met."""

    known: Dims
    fingerprint: str = "expected"

    def dims(self, seed: Seed) -> Sequence[str]:
        return (PASSED.name,) if _expectations(seed) else ()

    def criteria(self, seed: Seed) -> Sequence[Criterion]:
        """For `passed`, the seed's target dims and the dims with a rubric of the project's own."""
        if not seed.single_turn:
            return ()
        reference = as_text(seed.expected)
        asked = (d for d in self.known.values() if d.rubric or d.name in seed.target_dims)
        found = [
            Criterion(d.name, "", reference)
            for d in asked
            if rubric_of(d) and d.name != PASSED.name
        ]
        if judged := [each for each in _expectations(seed) if each.scorer == "judge"]:
            tests = ("This is not so: " * each.negated + each.criterion for each in judged)
            references = filter(None, (as_text(each.expected) for each in judged))
            found.append(
                Criterion(PASSED.name, "\nAnd this one: ".join(tests), next(references, ""))
            )
        return found

    def score(self, seed: Seed, transcript: Transcript) -> Mapping[str, Score]:
        reply, expectations = transcript.messages[-1].content, _expectations(seed)
        for each in expectations:
            if each.scorer != "judge" and each.matches(reply) == each.negated:
                return {PASSED.name: (0, f"[M{len(transcript.messages)}] {_unmet(each)}")}
        return {} if any(each.scorer == "judge" for each in expectations) else {PASSED.name: 1}


def as_text(expected: Any) -> str:
    if isinstance(expected, str | None):
        return expected or ""
    return json.dumps(expected, ensure_ascii=False)


def _expectations(seed: Seed) -> Sequence[Expectation]:
    """A seed that was made in code may have `expected` alone."""
    if seed.single_turn and seed.expected is not None and not seed.expectations:
        return (Expectation(expected=seed.expected),)
    return seed.expectations


def _unmet(expectation: Expectation) -> str:
    wanted = json.dumps(expectation.expected, ensure_ascii=False)
    must = "should not" if expectation.negated else "should"
    return f"The reply {must} {_CLAIMS[expectation.scorer]} {wanted:.300}."
