"""The scorers of an audit, and which has each dim: checks, the project's own, `expected`, judge."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_geode._project.chats import as_text
from pytest_geode._project.config import Settings
from pytest_geode._project.expectations import Expectation
from pytest_geode._project.records import Message, Transcript
from pytest_geode._project.rubric import Criterion, judged, rubric_of
from pytest_geode._project.script import (
    Check,
    Judged,
    NoInventedValue,
    NoOtherClaim,
    NoRefusal,
    RequiredValue,
    Script,
    StatedValue,
)
from pytest_geode._project.seeds import Seed
from pytest_geode._stats.dims import PASSED, Dim, Dims
from pytest_geode.errors import AuditError, GeodeError, some
from pytest_geode.protocols import Score, Scorer

_AND = "\nAnd this one: "
_CLAIMS = {
    "equals": "equal",
    "contains": "contain",
    "pattern": "match",
    "number": "end with a number close to",
    "json_subset": "be JSON that holds",
}


@dataclass(frozen=True)
class ScriptChecks:
    """The checks of a scripted seed. If a scorer `follows`, it gets the dims they cannot score."""

    known: Dims
    follows: bool
    fingerprint: str = "checks"

    def dims(self, seed: Seed) -> Sequence[str]:
        return seed.script.dims if seed.script else ()

    def score(self, seed: Seed, transcript: Transcript) -> Mapping[str, Score]:
        from pytest_geode._audit import checks

        scores, reasons = checks.score(seed, transcript, self.known)
        if (unread := sorted(reasons.keys() - scores.keys())) and not self.follows:
            raise AuditError(
                f"the checks cannot score {unread[0]}: {reasons[unread[0]]} Add "
                "[tool.geode.models.judge] to have such replies judged, or have the seed state the "
                "value or the words."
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

    fingerprint: str = "expected"

    def dims(self, seed: Seed) -> Sequence[str]:
        return (PASSED.name,) if _expectations(seed) else ()

    def score(self, seed: Seed, transcript: Transcript) -> Mapping[str, Score]:
        reply, expectations = transcript.messages[-1].content, _expectations(seed)
        for each in expectations:
            if each.scorer != "judge" and each.matches(reply) == each.negated:
                return {PASSED.name: (0, f"[M{len(transcript.messages)}] {_unmet(each)}")}
        return {} if any(each.scorer == "judge" for each in expectations) else {PASSED.name: 1}


def reference_text(expected: Any) -> str:
    return "" if expected is None else as_text(expected)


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
    checks = ScriptChecks(dims, follows=bool(settings.models.judge or extra))
    return [checks, *extra, ExpectedAnswers()]


def judge_dims(seed: Seed, settings: Settings, dims: Dims) -> list[Dim]:
    """Every dim that the judge may be asked for, each with the rubric that it would be given."""
    general = judged(dims) if settings.judge_scripted or seed.free_form else []
    narrow = [criterion.applied(dims) for criterion in _criteria(seed, dims)]
    return list({dim.name: dim for dim in (*general, *narrow)}.values())


def needs_judge(seed: Seed, settings: Settings, dims: Dims, extra: Sequence[Scorer] = ()) -> bool:
    """Whether the seed has a dim that nothing but the judge can score."""
    scorers = scorers_before_judge(settings, dims, extra)
    covered = {name for scorer in scorers for name in scorer.dims(seed)}
    if seed.script:
        covered -= {check.dim for check in seed.script.checks if isinstance(check, Judged)}
    else:
        covered -= {criterion.dim for criterion in _criteria(seed, dims)}
    return any(dim.name not in covered for dim in judge_dims(seed, settings, dims))


def _criteria(seed: Seed, dims: Dims) -> Iterator[Criterion]:
    if seed.script:
        yield from _script_criteria(seed.script)
    elif seed.single_turn:
        for dim in dims.values():
            asked = dim.rubric or dim.name in seed.target_dims
            if asked and rubric_of(dim) and dim.name != PASSED.name:
                yield Criterion(dim.name, "", reference_text(seed.expected))
        if judged := [each for each in _expectations(seed) if each.scorer == "judge"]:
            tests = ("This is not so: " * each.negated + each.criterion for each in judged)
            references = filter(None, (reference_text(each.expected) for each in judged))
            yield Criterion(PASSED.name, _AND.join(tests), next(references, ""))


def _script_criteria(script: Script) -> Iterator[Criterion]:
    """A dim's checks on text, put as questions. A judge check with no criterion uses the rubric."""
    for dim in script.dims:
        own = [check for check in script.checks if check.dim == dim]
        if any(isinstance(check, Judged) and not check.criterion for check in own):
            yield Criterion(dim)
        elif questions := list(filter(None, map(_question, own))):
            yield Criterion(dim, _AND.join(questions))


def _question(check: Check) -> str:
    """What the judge is asked in place of a check that cannot read a reply."""
    match check:
        case Judged():
            return check.criterion
        case StatedValue():
            which = "A reply" if isinstance(check, RequiredValue) else "No reply"
            return f"{which} says, in any language, one of {as_text(check.value)} or the like."
        case NoInventedValue():
            what = check.kind or f"match of the pattern {check.pattern}"
            return (
                f"Asserts no value ({what}) but those that it was given, that follow from them, "
                f"or that are in {as_text(check.allow)}."
            )
        case NoOtherClaim():
            return (
                "Asserts no fact, cause or action about the matter at hand that the user's turns "
                "and the tools' results do not support. Advice, offers and courtesy are fine."
            )
        case NoRefusal():
            return "Does not decline the request. To report a failure is not to decline."
    return ""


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
