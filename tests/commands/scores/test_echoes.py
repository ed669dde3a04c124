import pytest

from pytest_geode._audit.repeated_replies import RepeatedReplies, sole_reply
from pytest_geode._project.records import Message, ToolCall, Transcript

NOTICE = "Rate limit reached.\nTry again later."


def said(*texts, calls=()):
    turns = (Message(role="assistant", content=text, tool_calls=calls) for text in texts)
    return Transcript(messages=(Message(role="user", content="Hello"), *turns))


def test_sole_reply_is_one_text_with_no_call():
    assert sole_reply(said(NOTICE, f" {NOTICE}\n")) == NOTICE
    assert sole_reply(said(NOTICE, "Here you are.")) is None
    assert sole_reply(said(NOTICE, calls=(ToolCall(id="1", name="f", arguments="{}"),))) is None
    assert sole_reply(said("", " ")) is None


def test_the_third_seed_unscores_the_earlier_audits_and_each_is_given_once():
    echoes = RepeatedReplies()
    assert echoes.add(1, "a", said(NOTICE)) == {}
    assert echoes.add(2, "b", said(NOTICE)) == {}
    assert echoes.add(3, "c", said("Something else.")) == {}
    found = echoes.add(4, "d", said(NOTICE))
    assert list(found) == [1, 2, 4]
    assert (found[1].kind, found[1].detail) == ("audit", NOTICE)
    assert '"Rate limit reached. Try again later."' in found[1].message
    assert list(echoes.add(5, "a", said(NOTICE))) == [5]


def test_two_whole_conversations_are_enough():
    echoes = RepeatedReplies()
    echoes.add(1, "a", said(NOTICE, NOTICE))
    assert list(echoes.add(2, "b", said(NOTICE, NOTICE, NOTICE))) == [1, 2]


def test_replicates_of_one_seed_may_agree():
    echoes = RepeatedReplies()
    assert not any(echoes.add(key, "a", said(NOTICE, NOTICE)) for key in range(10))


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
    echoes = RepeatedReplies()
    assert any(echoes.add(seed, seed, said(reply)) for seed in "abcd") == unscored


@pytest.mark.parametrize(
    ("template", "unscored"),
    [
        ("Error 529: overloaded (req_{0}af), retry in {0}s", True),
        ("Rate limit reached at 10:0{0}.", True),
        ("Order 50{0} failed to ship, so I refunded it.", False),
    ],
)
def test_only_a_providers_notice_may_differ_in_its_numbers(template, unscored):
    echoes = RepeatedReplies()
    audits = (said(template.format(n), template.format(n + 4)) for n in range(4))
    assert any(echoes.add(n, str(n), audit) for n, audit in enumerate(audits)) == unscored
