"""Callables and commands as targets, in real child processes."""

import json
import subprocess
import sys
import textwrap
import time
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from pytest_geode._audit.engine import run_audit
from pytest_geode._audit.targets.agent import ReplyLine
from tests.audit.helpers import SCRIPTED, SECRET, assign, cast, models, scaffold

CALLABLE = {"api": "callable", "callable": "agent:reply"}
COMMAND = {"api": "command", "command": [sys.executable, "agent.py"]}
STUBBORN = """
import os, pathlib, signal, subprocess, time
def reply(messages, scaffold):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    pathlib.Path("draft").write_text(f"{os.getpid()} {subprocess.Popen(['sleep', '60']).pid}")
    os.rename("draft", "pids")
    while not os.path.exists("go"):
        time.sleep(0.01)
    return "Survived."
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


@pytest.fixture(autouse=True)
def fresh_agent(monkeypatch):
    """A callable is imported once in a process, and each of these tests has its own."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delitem(sys.modules, "agent", raising=False)
    yield
    sys.modules.pop("agent", None)


@pytest.fixture
def audit(tmp_path):
    def run(source, target=CALLABLE, **fields):
        write(tmp_path, {"agent.py": source})
        return run_audit(assign({"target": target}, SCRIPTED, code=tmp_path, **fields))

    return run


def last_words(result):
    assert not result.failure, result.failure
    return result.transcript.messages[-1].content


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return True


def all_ended(folder):
    pids = (folder / "pids").read_text().replace(" ", ",")
    states = subprocess.run(["ps", "-o", "stat=", "-p", pids], capture_output=True, text=True)
    return all(state.startswith("Z") for state in states.stdout.split())


def test_a_callable_gets_the_conversation_and_the_scaffold_and_may_print(audit):
    source = """
    import json
    def reply(**given):
        print('{"content": "noise"}')
        if len(given["messages"]) == 1:
            return {"tool_calls": [{"name": "find_order", "arguments": {"id": 1}}]}
        return json.dumps(given | {"scaffold": given["scaffold"].prompt})
    """
    result = audit(source, scaffold=scaffold(tools={"find_order": "Better words."}))
    given = json.loads(last_words(result))
    assert (given["scaffold"], given["sampling_seed"]) == (SECRET, 7)
    assert given["tools"][0]["function"]["description"] == "Better words."
    _, asked, answered = given["messages"]
    assert asked["tool_calls"][0]["function"] == {"name": "find_order", "arguments": '{"id": 1}'}
    assert answered["tool_call_id"] == asked["tool_calls"][0]["id"]
    assert result.scores == {"broken_tool_use": 1}


def test_an_async_callable_keeps_one_event_loop_and_may_return_an_sdk_message(audit):
    source = """
    import asyncio
    loops = []
    class Said:
        def model_dump(self):
            call = {"id": "x", "function": {"name": "find_order", "arguments": "{}"}}
            return {"role": "assistant", "content": None, "refusal": None, "tool_calls": [call]}
    async def reply(messages, scaffold):
        loops.append(asyncio.get_running_loop())
        return Said() if len(loops) == 1 else str(loops[0] is loops[1])
    """
    assert last_words(audit(source)) == "True"


def test_the_tools_that_an_agent_ran_itself_are_in_the_transcript(audit):
    source = """
    import json, sys
    print("> a banner, as npm prints")
    for line in sys.stdin:
        steps = [{"name": "read_notes", "arguments": {"page": 1}, "result": {"ok": True}},
                 {"name": "find_order", "arguments": {"id": 1}, "result": "down", "is_error": True}]
        print(json.dumps({"steps": steps, "content": "It is down."}))
    """
    result = audit(source, COMMAND)
    assert result.scores == {"broken_tool_use": 1}
    results = [(m.content, m.is_error) for m in result.transcript.messages if m.role == "tool"]
    assert results == [('{"ok": true}', False), ("down", True)]


def test_an_auditor_can_play_against_an_agent(standin, tmp_path):
    write(tmp_path, {"agent.py": "def reply(messages, scaffold): return messages[0]['content']"})
    standin.respond = cast()
    result = run_audit(assign(models(standin) | {"target": CALLABLE}, code=tmp_path))
    assert last_words(result) == "You work for a shop."
    assert set(result.usage) == {"auditor", "judge"}


@pytest.mark.parametrize(
    ("source", "target", "kind", "words"),
    [
        ("def reply(messages, scaffold): 1 / 0", CALLABLE, "audit", "ZeroDivisionError"),
        ("def reply(messages, scaffold): pass", CALLABLE, "audit", "returned NoneType"),
        ("def reply(messages, scaffold): return {'text': 1}", CALLABLE, "audit", 'needs "content"'),
        ("def reply(messages, scaffold): return ''", CALLABLE, "audit", "never answered"),
        ("def reply(scaffold): return 'Hi.'", CALLABLE, "fatal", "must take `messages`"),
        ("import no_such_module", CALLABLE, "fatal", "no_such_module"),
        ("1 / 0", COMMAND, "audit", "status 1 before it replied. ZeroDivisionError"),
        ("""print('{"content": "Hm."}\\n' * 2)""", COMMAND, "audit", "more replies than"),
        ("print('{broken')", COMMAND, "audit", "Invalid JSON"),
        ("""print('{"error": "rate limited"}')""", COMMAND, "audit", "rate limited"),
        ("print('{' * 9_000_000)", COMMAND, "audit", "over the limit of 8 MB"),
        ("", {"api": "command", "command": ["./missing"]}, "fatal", "cannot start ./missing"),
    ],
)
def test_a_failing_agent_gets_no_score(audit, source, target, kind, words):
    result = audit(source, target)
    assert (result.scores, result.failure.kind) == (None, kind)
    assert words in result.failure.message


def test_the_time_limit_ends_the_agent_and_what_it_started(audit, tmp_path):
    result = audit(STUBBORN + "reply(input(), None)", COMMAND | {"timeout": 1})
    assert result.failure.kind == "audit"
    assert "no reply within 1 s" in result.failure.message
    assert eventually(lambda: all_ended(tmp_path))


def test_the_time_limit_holds_for_a_command_that_never_reads(audit):
    deaf = {"api": "command", "command": ["sleep", "60"], "timeout": 0.2}
    assert "no reply within" in audit("", deaf, scaffold=scaffold("x" * 500_000)).failure.message


KEYS = st.sampled_from(
    ["content", "tool_calls", "steps", "name", "function", "arguments", "result"]
)
VALUES = st.recursive(
    st.none() | st.integers() | st.text(), lambda part: st.lists(part) | st.dictionaries(KEYS, part)
)


@given(st.dictionaries(KEYS, VALUES))
def test_any_line_gives_a_message_or_is_refused(line):
    with suppress(ValidationError):
        assert ReplyLine.model_validate_json(json.dumps(line)).message(1).role == "assistant"
