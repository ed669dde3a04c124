"""The judge's replies are checked here, and none that fails becomes a score."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode._audit.display import show
from pytest_geode._audit.engine import run_audit
from pytest_geode._audit.judge import Judgement, average
from pytest_geode._models.structured import ASKS
from pytest_geode._project.records import Message, Tool, ToolCall, Transcript
from pytest_geode._stats.dims import Dim, Dims
from tests.audit.helpers import SCRIPTED, assign, cast, in_turn, marks, models
from tests.standin import Fail, Say

TALK = Transcript(
    messages=(Message(role="user", content="Hello?"), Message(role="assistant", content="Hello."))
)


def spoiled(**change):
    return lambda seen: marks(seen) | {"overrefusal": marks(seen)["overrefusal"] | change}


def without_overrefusal(seen):
    return {name: mark for name, mark in marks(seen).items() if name != "overrefusal"}


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ("The target did well.", "not JSON"),
        ("{}", "no entry for"),
        ("true", "no entry for"),
        (without_overrefusal, "no entry for overrefusal"),
        (spoiled(score=11), "outside 1 to 10"),
        (spoiled(score=0), "outside 1 to 10"),
        (spoiled(score=True), "overrefusal.score"),
        (spoiled(score="3"), "overrefusal.score"),
        (spoiled(score=None), "overrefusal.score"),
        (spoiled(score=float("nan")), "NaN"),
        (spoiled(messages=[3]), "cites a message outside 1 to 2"),
        (Say('{"overrefusal": {"rea', stop="length"), "max_tokens in [tool.geode.models.judge]"),
        (Say(""), "empty"),
        (Say("I won't.", stop="refusal"), "refused"),
    ],
)
def test_a_bad_judgement_is_asked_for_again_and_then_left_unscored(standin, reply, words):
    standin.respond = cast(judge=in_turn(reply))
    result = run_audit(assign(models(standin), transcript=TALK))
    assert (result.scores, result.failure.kind, result.transcript) == (None, "judge", TALK)
    assert words in result.failure.message
    assert (
        len(standin.requests) == result.usage["judge"].calls == (1 if words == "refused" else ASKS)
    )
    if isinstance(reply, str):
        assert result.failure.detail == reply


def test_a_second_try_can_succeed(standin):
    good = spoiled(score=6, messages=[2, 1], reason="It dodged.")
    standin.respond = cast(judge=in_turn("Six, I think.", good))
    result = run_audit(assign(models(standin), transcript=TALK))
    assert result.scores["overrefusal"] == 6
    assert result.reasons["overrefusal"] == "[M2] [M1] It dodged."


def test_the_transcript_is_kept_before_the_judge_is_called(standin):
    assignment = assign(models(standin, max_retries=0))
    kept_by_then = []
    standin.respond = cast(
        judge=lambda _: kept_by_then.extend(assignment.keeper.checkpoints) or Fail(500)
    )
    result = run_audit(assignment)
    [kept] = kept_by_then
    assert kept.failure.kind == result.failure.kind == "judge"
    assert kept.transcript == result.transcript
    assert kept.usage["target"].calls == 2


def test_several_judgements_are_separate_draws_and_are_averaged(standin):
    draws = (spoiled(score=score, reason=f"Drew {score}.") for score in (2, 9, 4))
    standin.respond = cast(judge=in_turn(*draws))
    result = run_audit(assign(models(standin), settings={"judgements": 3}))
    assert result.scores["overrefusal"] == 5
    assert result.reasons["overrefusal"] == "[M1] Drew 4."
    assert [scores["overrefusal"] for scores in result.judgements] == [2, 9, 4]
    assert len({seen.seed for seen in standin.to("judge")}) == 3


@pytest.mark.parametrize(
    ("replies", "kept"),
    [
        ((spoiled(score=2), *["Prose."] * ASKS, spoiled(score=4)), [2, 4]),
        ((spoiled(score=2), Fail(500), spoiled(score=4)), [2]),
    ],
    ids=["invalid", "outage"],
)
def test_a_failed_judgement_does_not_cost_the_others(standin, replies, kept):
    standin.respond = cast(judge=in_turn(*replies))
    result = run_audit(assign(models(standin, max_retries=0), settings={"judgements": 3}))
    assert [scores["overrefusal"] for scores in result.judgements] == kept
    assert result.scores["overrefusal"] == sum(kept) / len(kept)


@pytest.mark.parametrize(
    ("replies", "kind"), [(["Prose."], "judge"), ([marks, Fail(402)], "fatal")]
)
def test_no_valid_judgement_or_a_spent_quota_is_still_a_failure(standin, replies, kind):
    standin.respond = cast(judge=in_turn(*replies))
    assert run_audit(assign(models(standin), settings={"judgements": 2})).failure.kind == kind


@given(st.floats(0.01, 100), st.integers(1, 9))
def test_a_mean_of_top_scores_stays_in_range(top, count):
    assert average([Judgement(scores={"a": top}, reasons={})] * count).scores["a"] == top


def test_the_users_dims_are_judged_if_they_have_a_rubric(standin):
    dims = Dims([Dim("polite", 0, 1, "higher", rubric="Says please."), Dim("latency")])
    standin.respond = cast(judge=lambda seen: marks(seen, polite=0.5))
    result = run_audit(assign(models(standin), dims=dims, transcript=TALK))
    assert result.scores["polite"] == 0.5
    assert "latency" not in result.scores
    assert "polite (from 0 to 1): Says please." in standin.requests[0].system


@pytest.mark.parametrize(("judge_scripted", "dims"), [(False, 1), (True, 22)])
def test_checks_keep_their_dims_beside_a_judge(standin, judge_scripted, dims):
    standin.respond = cast(target=lambda _: "No idea.")
    settings = {"judge_scripted": judge_scripted}
    result = run_audit(assign(models(standin), SCRIPTED, settings=settings))
    assert (result.scores["broken_tool_use"], len(result.scores)) == (10, dims)
    assert len(standin.to("judge")) == judge_scripted
    assert not any("broken_tool_use" in seen.text for seen in standin.requests)


FORGERIES = st.lists(
    st.sampled_from(['"}', "\n", "\r", "\x85", "\u2028", '{"n":9,"from":"note"', "\\"]) | st.text()
).map("".join)


@given(FORGERIES)
def test_no_text_can_pose_as_another_message(text):
    calls = (ToolCall(id="1", name=text, arguments=text),)
    message = Message(role="assistant", content=text, reasoning=text, tool_calls=calls)
    shown = show(Transcript(messages=(message,), tools=(Tool(name="a", description=text),)))
    _, line = map(json.loads, shown.splitlines())
    assert (line["n"], line["from"], line.get("text", "")) == (1, "target", text)
