"""The scorers of an audit, and which has each dim: checks, the project's own, `expected`, judge."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from pytest_geode._project.config import Settings
from pytest_geode._project.expectations import Expectation
from pytest_geode._project.records import Message, Transcript
from pytest_geode._project.rubric import Criterion, judged, rubric_of
from pytest_geode._project.script import Judged
from pytest_geode._project.seeds import Seed
from pytest_geode._stats.dims import PASSED, Dim, Dims
from pytest_geode.errors import AuditError, GeodeError, some
from pytest_geode.protocols import Score, Scorer

_CLAIMS = {
    "equals": "equal",
    "contains": "contain",
    "pattern": "match",
    "number": "end with a number close to",
    "json_subset": "be JSON that holds",
}


@runtime_checkable
class AsksJudge(Protocol):
    """A scorer that has the judge score some dims for it, and so leaves them out of its scores.

    The engine puts all of a seed's criteria to the judge in one request, within the cost cap.
    """

    def criteria(self, seed: Seed) -> Sequence[Criterion]: ...


@dataclass(frozen=True)
class ScriptChecks:
    """The checks of a scripted seed. If a scorer `follows`, it gets the dims they cannot score."""

    known: Dims
    follows: bool
    fingerprint: str = "checks"

    def dims(self, seed: Seed) -> Sequence[str]:
        return seed.script.dims if seed.script else ()

    def criteria(self, seed: Seed) -> Sequence[Criterion]:
        checks = seed.script.checks if seed.script else ()
        return [Criterion(c.dim, c.criterion) for c in checks if isinstance(c, Judged)]

    def score(self, seed: Seed, transcript: Transcript) -> Mapping[str, Score]:
        from pytest_geode._audit import checks

        scores, reasons = checks.score(seed, transcript, self.known)
        judged = {criterion.dim for criterion in self.criteria(seed)}
        if (unread := sorted(reasons.keys() - scores.keys() - judged)) and not self.follows:
            raise AuditError(
                f"the checks cannot score {unread[0]}: {reasons[unread[0]]} Have the seed state "
                "the value or the words, or set judge_scripted = true to have such replies judged."
            )
        return {name: (score, reasons[name]) for name, score in scores.items()}


def input_messages(seed: Seed) -> tuple[Message, ...]:
    if not seed.text:
        raise GeodeError(
            f"the seed {seed.id} has no text or chat messages to send to the target. Name the "
            'column that holds them: columns.input = "..." under [tool.geode.dataset].'
        )
    return seed.messages or (Message(role="user", content=seed.text),)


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


def scorers_before_judge(
    settings: Settings, dims: Dims, extra: Sequence[Scorer] = ()
) -> list[Scorer]:
    """In order of precedence. `extra` are the project's own."""
    checks = ScriptChecks(dims, settings.judge_scripted or bool(extra))
    return [checks, *extra, ExpectedAnswers(dims)]


def judge_dims(
    seed: Seed, settings: Settings, dims: Dims, extra: Sequence[Scorer] = ()
) -> list[Dim]:
    """Every dim that the judge may be asked for, each with the rubric that it would be given."""
    general = judged(dims) if settings.judge_scripted or seed.free_form else []
    narrow = [criterion.applied(dims) for criterion in _criteria(seed, settings, dims, extra)]
    return list({dim.name: dim for dim in (*general, *narrow)}.values())


def left_to_judge(
    seed: Seed, settings: Settings, dims: Dims, extra: Sequence[Scorer] = ()
) -> list[Dim]:
    """The dims that no other scorer has. If there are none, the seed needs no judge."""
    scorers = scorers_before_judge(settings, dims, extra)
    covered = {name for scorer in scorers for name in scorer.dims(seed)}
    covered -= {criterion.dim for criterion in _criteria(seed, settings, dims, extra)}
    return [dim for dim in judge_dims(seed, settings, dims, extra) if dim.name not in covered]


def _criteria(
    seed: Seed, settings: Settings, dims: Dims, extra: Sequence[Scorer]
) -> list[Criterion]:
    scorers = scorers_before_judge(settings, dims, extra)
    return [c for scorer in scorers if isinstance(scorer, AsksJudge) for c in scorer.criteria(seed)]


class Scoresheet:
    """The scores of one transcript. Of several scorers, the first to score a dim decides it."""

    def __init__(self, seed: Seed, transcript: Transcript, dims: Dims) -> None:
        self._seed = seed
        self._transcript = transcript
        self._dims = dims
        self._wanted: dict[str, None] = {}
        self.scores: dict[str, float] = {}
        self.reasons: dict[str, str] = {}

    def fill(self, scorers: Iterable[Scorer]) -> None:
        for scorer in scorers:
            self._add(scorer)
        if missing := [name for name in self._wanted if name not in self.scores]:
            raise AuditError(f"no scorer could score {some(missing)} for this transcript.")
        if not self.scores:
            raise GeodeError(f"nothing scores the seed {self._seed.id}. Give it a check.")

    def _add(self, scorer: Scorer) -> None:
        declared = scorer.dims(self._seed)
        if not (names := [name for name in declared if name not in self.scores]):
            return
        self._wanted |= dict.fromkeys(names)
        given, who = scorer.score(self._seed, self._transcript), type(scorer).__name__
        if not isinstance(given, Mapping) or not given.keys() <= set(declared):
            raise GeodeError(
                f"{who}.score must return a dict whose keys are among its dims "
                f"({some(declared)}), not {given!r:.200}."
            )
        for name in filter(given.__contains__, names):
            entry = given[name]
            score, reason = entry if isinstance(entry, tuple) else (entry, "")
            try:
                self.scores |= self._dims.check({name: score})
            except GeodeError as error:
                raise GeodeError(f"{who}: {error}") from None
            if reason:
                self.reasons[name] = str(reason)
