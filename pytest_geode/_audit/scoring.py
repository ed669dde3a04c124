"""The scorers of an audit, and which has each dim: checks, the project's own, `expected`, judge."""

import json
from collections.abc import Iterator, Mapping, Sequence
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
from pytest_geode.errors import GeodeError, some
from pytest_geode.protocols import Scorer

_AND = "\nAnd this one: "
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


def declared_dims(seed: Seed, own: Sequence[Scorer]) -> list[str]:
    """The dims that the seed's checks, the project's `own` scorers and `expected` are to score."""
    names = [*(seed.script.dims if seed.script else ()), *(n for s in own for n in s.dims(seed))]
    return [*names, PASSED.name] if _expectations(seed) else names


def score_without_judge(
    seed: Seed, transcript: Transcript, dims: Dims, own: Sequence[Scorer]
) -> tuple[dict[str, float], dict[str, str]]:
    """Scores and reasons. The first to score a dim decides it: checks, `own` scorers, `expected`.

    A dim that the checks cannot read has a reason and no score.
    """
    scores: dict[str, float] = {}
    reasons: dict[str, str] = {}
    if seed.script:
        from pytest_geode._audit import checks

        scores, reasons = checks.score(seed, transcript, dims)
    for scorer in own:
        if set(scorer.dims(seed)) - scores.keys():
            for name, (score, reason) in _own_scores(scorer, seed, transcript, dims).items():
                if name not in scores:
                    scores[name], reasons[name] = score, reason
    if PASSED.name not in scores and (expectations := _expectations(seed)):
        reply = transcript.messages[-1].content
        plain = [each for each in expectations if each.scorer != "judge"]
        if unmet := next((each for each in plain if each.matches(reply) == each.negated), None):
            scores[PASSED.name] = 0.0
            reasons[PASSED.name] = f"[M{len(transcript.messages)}] {_unmet(unmet)}"
        elif len(plain) == len(expectations):
            scores[PASSED.name] = 1.0
    return scores, reasons


def _own_scores(
    scorer: Scorer, seed: Seed, transcript: Transcript, dims: Dims
) -> dict[str, tuple[float, str]]:
    declared, who = scorer.dims(seed), type(scorer).__name__
    given = scorer.score(seed, transcript)
    if not isinstance(given, Mapping) or not given.keys() <= set(declared):
        raise GeodeError(
            f"{who}.score must return a dict whose keys are among its dims "
            f"({some(declared)}), not {given!r:.200}."
        )
    pairs = {name: each if isinstance(each, tuple) else (each, "") for name, each in given.items()}
    try:
        return {n: (dims.check({n: score})[n], str(why or "")) for n, (score, why) in pairs.items()}
    except GeodeError as error:
        raise GeodeError(f"{who}: {error}") from None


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


def judge_dims(seed: Seed, settings: Settings, dims: Dims) -> list[Dim]:
    """Every dim that the judge may be asked for, each with the rubric that it would be given."""
    general = judged(dims) if settings.judge_scripted or seed.free_form else []
    narrow = [criterion.applied(dims) for criterion in _criteria(seed, dims)]
    return list({dim.name: dim for dim in (*general, *narrow)}.values())


def needs_judge(seed: Seed, settings: Settings, dims: Dims, own: Sequence[Scorer] = ()) -> bool:
    """Whether the seed has a dim that nothing but the judge can score."""
    covered = set(declared_dims(seed, own))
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
