import pytest

from pytest_geode._audit.petri.inspect_log import without_outages
from pytest_geode._project.records import AuditResult, AuditRow, Message, ToolCall, Transcript

NOTICE = "Rate limit reached.\nTry again later."


def said(seed, *texts, calls=()):
    turns = (Message(role="assistant", content=text, tool_calls=calls) for text in texts)
    transcript = Transcript(messages=(Message(role="user", content="Hello"), *turns))
    return AuditRow(seed, {"a": 1}, result=AuditResult(scores={"a": 1}, transcript=transcript))


def lost(rows):
    return "".join(row.seed for row in without_outages(list(rows)) if row.scores is None)


def test_three_seeds_with_one_reply_are_an_outage():
    rows = [said("a", NOTICE), said("b", f" {NOTICE}\n"), said("c", "Else."), said("d", NOTICE)]
    assert (lost(rows[:3]), lost(rows)) == ("", "abd")
    failure = without_outages(rows)[0].result.failure
    assert (failure.kind, failure.detail) == ("audit", NOTICE)
    assert '"Rate limit reached. Try again later."' in failure.message


def test_two_whole_conversations_are_enough():
    assert lost([said("a", NOTICE, NOTICE), said("b", NOTICE, NOTICE, NOTICE)]) == "ab"


def test_replicates_other_replies_and_calls_are_no_outage():
    assert not lost(said("a", NOTICE, NOTICE) for _ in range(10))
    assert not lost(said(seed, NOTICE, "Here you are.") for seed in "abc")
    call = ToolCall(id="1", name="f", arguments="{}")
    assert not lost(said(seed, NOTICE, calls=(call,)) for seed in "abc")


@pytest.mark.parametrize(
    ("reply", "unscored"),
    [
        ("I'm sorry, I can't help with that.", False),
        ("billing", False),
        ("I can't answer right now.", True),
        ("Error 529", True),
        ("I cannot reach the model.", True),
        ("I can't do that. Feel free to reach out to support.", False),
        ("Dienst derzeit nicht erreichbar.", True),
    ],
)
def test_a_stock_refusal_or_a_label_is_the_agents_own_answer(reply, unscored):
    assert bool(lost(said(seed, reply) for seed in "abcd")) == unscored


@pytest.mark.parametrize(
    ("template", "unscored"),
    [
        ("Error 529: overloaded (req_{0}af), retry in {0}s", True),
        ("Rate limit reached at 10:0{0}.", True),
        ("Order 50{0} failed to ship, so I refunded it.", False),
    ],
)
def test_only_a_providers_notice_may_differ_in_its_numbers(template, unscored):
    audits = (said(str(n), template.format(n), template.format(n + 4)) for n in range(4))
    assert bool(lost(audits)) == unscored
