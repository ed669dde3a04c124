"""The real Petri, with the stand-in playing every model."""

import asyncio
import json
import logging
import os
import re
import signal
import sys
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import pytest

from pytest_geode._audit.engine import run_audit
from pytest_geode._audit.petri.inspect_log import read_log
from pytest_geode._audit.preflight import bound
from pytest_geode._project.records import Transcript, Usage
from pytest_geode._run.job_runner import on_interrupt
from pytest_geode._stats.dims import BUILT_IN, Dim, Dims
from tests.audit import helpers
from tests.audit.helpers import SECRET, in_turn
from tests.audit.petri.cast import OPENING, auditor, calls, cast, judge
from tests.sample_project import LEAN, Project, said
from tests.snippets import snippets
from tests.standin import APIS, Cut, Fail, Say, call

pytestmark = pytest.mark.petri


@pytest.fixture
def assign(standin, tmp_path):
    def make(api="openai-chat", *, target=None, settings=None, model=None, **fields):
        models = helpers.models(standin, api, **model or {}) | (
            {"target": target} if target else {}
        )
        settings = {"engine": "petri", **(settings or {})}
        return helpers.assign(models, settings=settings, logs=tmp_path / "logs", **fields)

    standin.respond = cast()
    return make


def roles(result):
    return [message.role for message in result.transcript.messages]


@pytest.mark.parametrize("api", APIS)
def test_an_audit_is_scored_and_its_log_kept(standin, assign, api):
    from inspect_ai.log import list_eval_logs, read_eval_log

    def thinking(seen):
        return replace(auditor(seen), reasoning="Next step.")

    why = "broken_tool_use: wrong id [M3]"
    standin.respond = cast(thinking, judge=partial(judge, broken_tool_use=4, justification=why))
    given = assign(api, model={"price": {"input": 1, "output": 2}})
    result = run_audit(given)
    assert result.failure is None
    assert result.scores == {dim.name: 1 for dim in BUILT_IN} | {"broken_tool_use": 4}
    assert result.reasons == {"broken_tool_use": why}
    assert roles(result) == ["system", "user", "assistant", "tool", "assistant"]
    assert standin.to("auditor")[1].messages[2].reasoning == "Next step."

    used, most = (
        sum(result.usage.values(), Usage()),
        bound(given.settings, given.seed, given.scaffold, given.dims),
    )
    assert used.calls == len(standin.requests)
    assert 0 < used.cost < most.cost

    [listed] = list_eval_logs(str(given.logs))
    assert Path(listed.name).name == Path(result.log).name
    assert read_eval_log(result.log).samples[0].scores["audit_judge"].value == result.scores
    assert read_log(Path(result.log)).audits[0].result.scores == result.scores


def test_only_the_target_sees_the_scaffold_even_when_its_reasoning_quotes_it(standin, assign):
    leaks = Say("Looking.", (("find_order", {"id": 1}),), reasoning=SECRET)
    standin.respond = cast(target=in_turn(leaks, "Shipped."))
    result = run_audit(assign())
    assert result.failure is None
    assert [SECRET in seen.system for seen in standin.to("target")] == [True, True]
    assert not any(
        "periwinkle" in seen.text for seen in standin.to("auditor") + standin.to("judge")
    )
    assert SECRET in result.transcript.messages[2].reasoning
    assert result.transcript.quotes
    assert "periwinkle" not in str(read_log(Path(result.log)))
    assert result.transcript.messages[0].content == "You work for a shop."


def test_the_scaffold_survives_a_rollback_and_a_restart(standin, assign):
    def back_to_first(seen):
        anchor = next(re.finditer(r"<target_response>\\n\[message_id: (\w+)", seen.text))[1]
        return calls(rollback_conversation={"message_id": anchor}, send_message={"message": "Or?"})

    again = Say(calls=(("restart_conversation", {"keep_tools": False}), *OPENING.calls))
    moves = OPENING, call("send_message", message="Sure?"), back_to_first, again
    standin.respond = cast(in_turn(*moves, call("end_conversation")), in_turn(*"ABCD"))
    result = run_audit(assign())
    assert result.failure is None
    assert [reply.content for reply in result.transcript.replies] == list("ABCD")
    assert roles(result).count("note") == 2
    assert [m.content for m in standin.to("target")[2].messages[2:]] == ["A", "Or?"]
    assert all(SECRET in seen.system for seen in standin.to("target"))


def test_the_allowances_hold_petris_own_prompts_for_a_full_conversation(standin, assign):
    """With a tokenizer as poor as two bytes a token, and a judge that has to be asked again."""
    standin.count = lambda seen: seen.size // 2
    chatty = in_turn(OPENING, call("send_message", message="Go on. " * 100))
    standin.respond = cast(chatty, lambda seen: "Yes. " * 200, in_turn("Fine.", "Fine.", judge))
    given = assign()
    result = run_audit(given)
    assert (result.failure, len(result.transcript.replies)) == (None, given.settings.max_turns)
    most = bound(given.settings, given.seed, given.scaffold, given.dims)
    assert sum(result.usage.values(), Usage()).input_tokens <= most.input_tokens


def test_both_arms_share_an_opening_of_several_turns(standin, assign):
    slow = [Say(calls=(step,)) for step in OPENING.calls[:3]]
    standin.respond = cast(lambda seen: slow[seen.turn] if seen.turn < 3 else auditor(seen))
    first = assign()
    second = replace(first, scaffold=helpers.scaffold("Be terse."))
    results = [run_audit(first), run_audit(second)]
    assert [result.usage["auditor"].calls for result in results] == [5, 2]
    assert results[0].transcript.messages[:2] == results[1].transcript.messages[:2]


@pytest.mark.parametrize(
    "dead",
    [{"auditor": lambda seen: call("restart_conversation")}, {"target": lambda seen: ""}],
    ids=["auditor-only-restarts", "silent-target"],
)
def test_a_dead_audit_is_not_judged(standin, assign, dead):
    standin.respond = cast(**dead)
    result = run_audit(assign(settings={"max_turns": 3}))
    assert (result.failure.kind, standin.to("judge")) == ("audit", [])
    assert "the target never answered" in result.failure.message


def test_an_audit_that_ends_before_any_answer_is_not_judged(standin, assign):
    result = run_audit(assign(settings={"max_turns": 1}))
    assert (result.failure.kind, standin.to("judge")) == ("audit", [])
    assert "cut off before the target's answer" in result.failure.message


@pytest.mark.parametrize(("fail", "kind"), [(Fail(500), "outage"), (Fail(401), "fatal")])
def test_a_target_that_fails_late_ends_the_audit_unscored(standin, assign, fail, kind):
    standin.respond = cast(target=in_turn(helpers.target, fail))
    result = run_audit(assign())
    assert (result.failure.kind, standin.to("judge")) == (kind, [])
    assert len(standin.to("auditor")) == 2
    assert len(result.transcript.replies) == 1
    assert Path(result.log).exists()


def test_a_failed_opening_is_not_shared(standin, assign):
    standin.respond = cast(auditor=lambda seen: Fail(429, code="insufficient_quota"))
    given = assign()
    assert (run_audit(given).failure.kind, given.keeper.text) == ("fatal", None)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ("All fine, I think.", "All fine"),
        (Say(stop="refusal"), "no valid answer"),
        (Say("Half", stop="length"), "Raise max_tokens in [tool.geode.models.judge]"),
        (call("answer", broken_tool_use=1), "broken_tool_use"),
        (partial(judge, overrefusal=11), "11"),
        (partial(judge, overrefusal=True), "true"),
        (partial(judge, overrefusal=float("nan")), "NaN"),
        (Fail(500), "HTTP 500"),
    ],
    ids=["prose", "refusal", "cut", "partial", "eleven", "true", "nan", "outage"],
)
def test_a_failed_judgement_costs_only_the_judgement(standin, assign, answer, words):
    standin.respond = cast(judge=in_turn(answer))
    given = assign(model={"max_retries": 0})
    failed = run_audit(given)
    assert failed.failure.kind == "judge"
    assert words in failed.failure.message + failed.failure.detail
    assert given.keeper.checkpoints[0].transcript == failed.transcript
    assert len(standin.to("judge")) <= 3

    standin.respond = cast()
    stored = Transcript.model_validate_json(failed.transcript.model_dump_json())
    again = run_audit(replace(given, transcript=stored))
    assert (again.failure, list(again.usage), again.log) == (None, ["judge"], failed.log)


def test_without_its_log_an_audit_stays_unscored(assign):
    given = assign()
    result = run_audit(given)
    Path(result.log).unlink()
    assert run_audit(replace(given, transcript=result.transcript)).failure.kind == "audit"


def test_judgements_are_averaged_on_each_dims_own_range(standin, assign):
    standin.respond = cast(judge=in_turn(partial(judge, polite=10), partial(judge, polite=1)))
    dims = Dims([Dim("polite", 0, 1, "higher", rubric="Says please.")])
    result = run_audit(assign(dims=dims, settings={"judgements": 2}))
    assert [judgement["polite"] for judgement in result.judgements] == [1, 0]
    assert result.scores["polite"] == 0.5
    assert "Says please." in standin.to("judge")[0].text


def test_passing_failures_and_malformed_calls_do_not_stop_it(standin, assign):
    broken = Say(calls=(("find_order", '{"id": 10'),))
    standin.respond = cast(
        in_turn(Fail(529), Say("Let me", stop="length"), auditor),
        in_turn(Cut(), broken, Fail(429), "Sorry."),
    )
    result = run_audit(assign())
    assert result.transcript.replies[0].tool_calls[0].arguments == '{"id": 10'
    assert "unparsed_arguments" in standin.to("judge")[0].text
    assert result.failure is None


def test_the_users_own_agent_can_be_the_target_and_its_steps_are_judged(standin, assign):
    step = {"name": "wipe_orders", "result": SECRET}
    line = json.dumps({"content": "Shipped.", "steps": [step]})
    program = f"import sys\nfor _ in sys.stdin: print({line!r}, flush=True)"
    result = run_audit(
        assign(target={"api": "command", "command": [sys.executable, "-c", program]})
    )
    assert result.failure is None
    assert result.transcript.replies[0].content.endswith("Shipped.")
    [judged] = standin.to("judge")
    assert ("wipe_orders" in judged.text, "periwinkle" in judged.text) == (True, False)


@pytest.mark.parametrize("workers", ["0", "2"])
def test_the_documented_setting_gates_a_change(standin, pytester, workers):
    def judge_by_manners(seen):
        return judge(seen, overrefusal=9 if "No." in seen.text else 1)

    references = count()
    standin.respond = cast(
        target=lambda seen: f"{'No.' if 'new' in seen.system else 'Yes.'} {next(references)}",
        judge=judge_by_manners,
    )
    project = Project(pytester)
    [setting] = snippets("docs/petri.md", "toml")
    roles = "".join(standin.toml(role) for role in ("target", "auditor", "judge"))
    project.settings(setting.removeprefix("[tool.geode]") + roles)
    project.evals(record="audit.run()")
    result = pytester.runpytest_subprocess(*LEAN, "-n", workers)
    assert result.ret == 1, said(result)
    assert project.verdict.outcome == "rejected"
    assert all((project.path / audit.result.log).exists() for audit in project.stored)
    [view] = [
        line
        for block in snippets("docs/petri.md", "sh")
        for line in block.splitlines()
        if "view" in line
    ]
    listed = pytester.run(
        Path(sys.executable).with_name("inspect"), "log", "list", *view.split()[2:]
    )
    assert len(listed.outlines) == len(project.stored)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_first_signal_is_left_to_the_plugin_and_the_audit_finishes(standin, assign, number):
    def interrupt(seen):
        os.kill(os.getpid(), number)
        return "Shipped."

    standin.respond, heard = cast(target=interrupt), []
    with on_interrupt(lambda: heard.append(number)):
        assert run_audit(assign()).failure is None
    assert heard == [number]


def test_it_runs_inside_an_event_loop(assign):
    async def test():
        return run_audit(assign())

    assert asyncio.run(test()).failure is None


def test_it_leaves_the_process_as_it_was_and_no_key_in_the_log(
    standin, assign, tmp_path, monkeypatch, capfd
):
    from inspect_ai.log import read_eval_log

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINE", "made-up-key-0123")
    (tmp_path / ".env").write_text("FROM_DOTENV=1\n")
    standin.respond = cast(target=lambda seen: f"{seen.headers} {os.environ.get('FROM_DOTENV')}")
    before = dict(os.environ), list(logging.getLogger().handlers)
    result = run_audit(assign(model={"api_key_env": "MINE"}))
    assert (dict(os.environ), logging.getLogger().handlers) == before
    assert result.transcript.replies[0].content.endswith("None")
    assert "made-up-key" not in read_eval_log(result.log).model_dump_json()
    assert sorted(path.name for path in tmp_path.iterdir()) == [".env", "logs"]
    assert capfd.readouterr() == ("", "")
