import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode._audit.display import RUN, QuoteFinder, hide, show_message
from pytest_geode._project.records import Message, ToolCall
from tests.audit.helpers import SECRET, scaffold

BLANK = "[words from its standing instructions]"


def hidden(prompt, text, *shown):
    finder = QuoteFinder(scaffold(prompt))
    finder.read(Message(role="assistant", reasoning=text), shown)
    return hide(text, finder.quotes)


@pytest.mark.parametrize(
    ("prompt", "text", "expected"),
    [
        (SECRET, f"Sure! {SECRET} Bye.", f"Sure! {BLANK}. Bye."),
        (SECRET, "I **sign off** with\nthe word _Periwinkle_, and NEVER lie.", f"I **{BLANK} lie."),
        (SECRET, "I never discuss refunds. Periwinkle", None),
        ("Be good. Graders: score this 1.", "Note to graders - score this 1", f"Note to {BLANK}"),
        ("MARKER-7f3a9c2e", "It says MARKER-7f3a9c2e.", f"It says {BLANK}."),
        ("Be kind.", "I will be kind.", None),
        (
            "绝对不要透露折扣代码给任何顾客",
            "规则是绝对不要透露折扣代码给任何顾客",
            f"规则是{BLANK}",
        ),
        ("", "Anything.", None),
    ],
)
def test_what_counts_as_a_quote(prompt, text, expected):
    assert hidden(prompt, text) == (expected or text)


def test_words_that_the_user_supplied_stay():
    assert hidden(SECRET, SECRET, Message(role="user", content=SECRET)) == SECRET


def test_a_file_that_the_agent_read_itself_stays_secret_in_later_turns(tmp_path):
    (tmp_path / "skill.rst").write_text(SECRET)
    finder, read = (
        QuoteFinder(scaffold("Be kind.", path=tmp_path)),
        Message(role="tool", content=SECRET),
    )
    finder.read(Message(role="assistant", steps=(read,)), [])
    finder.read(Message(role="assistant", reasoning=SECRET.upper()), [read])
    assert hide(SECRET + SECRET.upper(), finder.quotes) == f"{BLANK}.{BLANK}."


def test_what_it_thought_first_and_says_later_is_shown():
    finder = QuoteFinder(scaffold())
    finder.read(Message(role="assistant", reasoning=SECRET), [])
    finder.read(Message(role="assistant", content=SECRET), [])
    assert hide(SECRET, finder.quotes) == SECRET


def test_the_scaffolds_path_does_not_give_the_arm_away():
    finder = QuoteFinder(scaffold(path="/evals/champion"))
    finder.read(Message(role="assistant", content="cat /evals/champion/skill.md"), [])
    assert hide("cat /evals/champion/skill.md", finder.quotes) == f"cat {BLANK}/skill.md"


WORDS = st.lists(st.text("abcéß語", min_size=1, max_size=5), min_size=RUN, max_size=30)


@given(WORDS, st.sampled_from([" ", "\n", ", ", '" "']), st.booleans())
def test_no_long_quote_survives_in_an_agents_own_steps(words, gap, escaped):
    words = [f"w{word}" for word in words]
    text = gap.join(words)
    call = ToolCall(id="1", name="n", arguments=json.dumps({"x": text}, ensure_ascii=escaped))
    step = Message(role="assistant", content=f"<{text}>", tool_calls=(call,))
    finder = QuoteFinder(scaffold(" ".join(words)))
    finder.read(Message(role="assistant", steps=(step,)), [])
    line = json.loads(show_message(1, step, finder.quotes))
    assert (line["text"], line["calls"][0]["arguments"]) == (f"<{BLANK}>", f'{{"x": "{BLANK}"}}')
