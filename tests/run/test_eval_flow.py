"""Telling the agent from what may judge it, in the source of evals as people write them."""

import textwrap

import pytest

from pytest_geode._run.definitions import Definitions, Module, Name
from pytest_geode._run.eval_flow import follow

FILES = {
    "app/__init__.py": "from .core import answer, Bot\nfrom .llm import *",
    "app/core.py": """
        from app import llm
        def answer(question): return llm.complete(llm.PROMPT, question)
        def retrieve(question): ...
        class Bot: ...
    """,
    "app/llm.py": "PROMPT = 'Help.'\ndef complete(prompt, question): ...",
    "src/grading.py": "KEY = {}\ndef same(answer, expected): ...\ndef key_for(case): ...",
    "harness.py": """
        import app, grading
        def passes(case): return grading.same(app.answer(case), case)
    """,
}
HEAD = """\
import app, grading, harness, httpx, json, pytest, random
from app import PROMPT, Bot, answer, complete
from app.core import retrieve
from grading import KEY, key_for, same
"""
FIXTURES = """
@pytest.fixture
def bot(): yield Bot(PROMPT)
@pytest.fixture
def reply(case): return answer(case)
def check(question, wanted): assert same(answer(question), wanted)
"""


def definitions(files):
    return Definitions(files, lambda name: textwrap.dedent(files.get(name, "")).encode())


def roles(test):
    lines = (source := HEAD + FIXTURES + textwrap.dedent(test)).splitlines()

    def line(text):
        return next(n for n, each in enumerate(lines, 1) if text in each)

    code = {name: ("test_it.py", line(f"def {name}") - 1) for name in ("bot", "reply")}
    code[""] = "test_it.py", line("def test_it")
    found = follow(definitions(FILES | {"test_it.py": source}), "test_it.py".__eq__, code)
    return [
        " ".join(sorted(each.name for each in parts if isinstance(each, Name)))
        for parts in (found.agent, found.others)
    ]


@pytest.mark.parametrize(
    ("body", "agent", "judges"),
    [
        ("assert answer(case['q']) == case['a']", "answer", ""),
        ("assert complete(PROMPT.format(case), json.dumps(case)) == 1", "PROMPT complete", ""),
        ("assert bot.ask(case.get('q')).text in bot.history", "Bot PROMPT", ""),
        ("b = Bot(case); b.send(1); b.send(2); assert 'x' in b.last", "Bot", ""),
        ("r = random.Random(case); log.write(case); assert answer(r.random()) == 1", "answer", ""),
        ("assert all('x' in answer(each) for each in case)", "answer", ""),
        ("assert answer(case) == KEY[case]", "answer", "KEY"),
        ("wanted = KEY.get(case); assert app.answer(case) == wanted", "answer", "KEY"),
        ("assert same(answer(case), case)", "answer", "same"),
        ("assert same(answer('A question'), 'An answer')", "answer", "same"),
        ("assert same(reply, case)", "answer", "same"),
        ("check(case, wanted=KEY[case])", "answer", "KEY same"),
        ("assert getattr(grading, case)(answer(case))", "answer", "KEY key_for same"),
        ("assert answer(case) == key_for(case)", "", "answer key_for"),
        ("assert answer(retrieve(case)) == case", "retrieve", "answer"),
        ("assert same(httpx.post(URL, json=case), case)", "", "same"),
        ("audit.run(); audit.record({'x': same(audit.transcript, 1)})", "", "same"),
        ("row = key_for(case); assert answer(row['q']) == row['a']", "", "answer key_for"),
        ("out = answer(case); assert same(out, case) and len(out) < 9, out", "answer", "same"),
        ("assert key_for(answer(case)) == key_for(case)", "answer", "key_for"),
        ("assert complete(PROMPT, case)", "PROMPT complete", ""),
    ],
)
def test_what_the_first_call_does_not_take_may_judge(body, agent, judges):
    wanted = [name for name in ("bot", "reply", "audit") if name in body]
    test = f"async def test_it({', '.join(['case', *wanted])}): {body}"
    assert roles(test) == [agent, judges]


def test_the_members_of_a_test_class_are_followed():
    test = """
        class TestIt:
            table = KEY
            def setup_method(self): self.bot = Bot()
            def verify(self, text): assert same(text, self.table)
            def test_it(self, case): self.verify(self.bot.ask(case))
    """
    assert roles(test) == ["Bot", "KEY same"]


def test_a_name_reaches_what_it_uses_but_not_a_namesake_of_its_variables():
    names = definitions(FILES | {"both.py": "def answer(): ...\ndef same(answer): return answer"})
    reached = {each.name for each in names.reach([Name("harness.py", "passes")])}
    assert {"same", "answer", "complete", "PROMPT"} <= reached
    assert reached.isdisjoint({"KEY", "retrieve"})
    assert list(names.reach([Name("both.py", "same")])) == [Name("both.py", "same")]


def test_a_long_sum_of_strings_can_be_compared():
    one, two = (Module("m.py", b"TEXT = " + b" + ".join([b"'a'"] * n)) for n in (600, 601))
    assert one.differences(two) == {"TEXT"}


def test_an_edit_belongs_to_the_name_that_it_alters():
    source = "import a as b\nKEY = {}\nKEY[1] = 2\nbot = Bot()\n@bot.tool\ndef find(): return 3\n"
    edits = {"2": {"KEY"}, "3": {"bot", "find"}, "a ": {"b"}}
    for text, names in edits.items():
        edited = source.replace(text, {"a ": "c "}.get(text, "9")) + "# A comment"
        assert Module("m.py", source.encode()).differences(Module("m.py", edited.encode())) == names
