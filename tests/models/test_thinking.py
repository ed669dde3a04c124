import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode._models import split_thinking
from pytest_geode._project.records import Message


def split(text, reasoning=""):
    message = split_thinking(Message(role="assistant", content=text, reasoning=reasoning))
    return message.content, message.reasoning


@pytest.mark.parametrize(
    ("text", "answer", "thought"),
    [
        ('\n<think>A 5" pipe?</think> Say "no".', 'Say "no".', 'A 5" pipe?'),
        ("Hmm.\n</think>\nNo.", "No.", "Hmm."),
        ("<think>Let me see what", "", "Let me see what"),
        ("Wait.\n<thinking>Let me", "Wait.", "Let me"),
        ("<think></think>No.", "No.", ""),
        ("[THINK]a[/THINK]One <thought>b</thought>two.", "One two.", "a\n\nb"),
        ("◁think▷a◁/think▷No.", "No.", "a"),
    ],
)
def test_thinking_is_moved(text, answer, thought):
    assert split(text) == (answer, thought)


@pytest.mark.parametrize(
    "text",
    [
        "Write `<think>a</think>` first.",
        "```\n<think>\na\n</think>\n```",
        '{"reason": "it said \\"no\\" after </think>"}',
        " Some models start with a <think> tag. ",
    ],
)
def test_a_quoted_mark_is_the_answer(text):
    assert split(text) == (text, "")


def test_reasoning_that_the_provider_gave_is_kept():
    assert split("<think>b</think>c", "a") == ("c", "a\n\nb")


@given(st.lists(st.sampled_from(["<think>", "</think>", "a", '"', "`", "\n", "\\"])).map("".join))
def test_no_text_is_lost(text):
    assert "".join(split(text)).count("a") == text.count("a")
