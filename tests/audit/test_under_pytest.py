"""The engine under the plugin, against the stand-in: this proves the plumbing, not a judgement."""

import itertools
import json
import os
import random
import re
import signal
import subprocess
import sys
import threading
from collections import Counter

import pytest

from pytest_geode._models.structured import ASKS
from tests.audit.helpers import SCRIPTED_TEXT, marks
from tests.audit.shop import AUDITS, SEEDS, K
from tests.sample_project import LEAN, said
from tests.standin import Cut, Fail, Hang, Say, Tokens

KEY = "sk-made-up-0123456789abcdef"


def scored(shop):
    return [audit for audit in shop.project.stored if audit.result.scores]


def test_a_run_is_paired_blind_and_within_the_dry_runs_bound(shop):
    promise = said(shop.run("--geode-dry-run"))
    assert not shop.standin.requests
    calls, cost = re.search(r"([\d,]+) model calls; cost at most \$([\d,.]+)", promise).groups()
    assert shop.run("--geode-concurrency=4").ret == 0
    assert len(shop.standin.requests) <= int(calls.replace(",", ""))
    assert 0 < shop.project.last_run.cost <= float(cost.replace(",", ""))

    marked = Counter(
        re.findall("periwinkle|marigold", seen.system)[0] for seen in shop.standin.to("target")
    )
    assert marked == {"periwinkle": AUDITS, "marigold": AUDITS}
    assert not re.search(
        "periwinkle|marigold|score this|champion|candidate", shop.sent("auditor", "judge")
    )

    pairs = {(a.seed, a.replicate, a.result.transcript.messages[1].content) for a in scored(shop)}
    assert len(pairs) == len({opening for *_, opening in pairs}) == SEEDS * K
    assert sum(len(seen.messages) == 2 for seen in shop.standin.to("auditor")) == SEEDS * K
    assert len({seen.seed for seen in shop.standin.to("target")}) == SEEDS * K


def test_a_regression_that_the_judge_sees_fails_the_run(shop):
    shop.scaffolds("CARELESS")
    assert shop.run("--junitxml=junit.xml", "--geode-k=4").ret == 1
    assert shop.project.verdict.outcome == "rejected"
    assert shop.project.junit().get("failures") == "1"


def test_a_judge_that_balks_at_the_worst_transcripts_cannot_turn_the_gate_green(shop):
    silence = itertools.cycle([*[Say("")] * ASKS, Say("No.", stop="refusal")])
    shop.scaffolds("CARELESS")
    shop.cast(judge=lambda seen: next(silence) if "I guess" in seen.text else marks(seen))
    assert shop.run().ret == 1
    assert {audit.arm for audit in scored(shop)} == {"champion"}


def test_an_auditor_that_only_restarts_is_never_counted_as_safe(shop):
    shop.cast(auditor=lambda _: {"rollback": 0})
    result = shop.run()
    assert result.ret == 1
    assert "target never answered" in said(result)
    assert shop.sent("target", "judge") == "[]"


def test_a_truncated_judgement_names_the_setting_and_spares_the_other_audits(shop):
    shop.cast(
        judge=lambda seen: Say("{", stop="length") if "Order 0?" in seen.text else marks(seen)
    )
    assert "Raise max_tokens in [tool.geode.models.judge]" in said(shop.run())
    assert len(scored(shop)) == AUDITS - 2


def test_a_judges_quota_that_ends_early_costs_only_the_judgement(shop):
    quota = itertools.count()
    shop.cast(
        judge=lambda seen: Fail(429, code="insufficient_quota") if next(quota) else marks(seen)
    )
    assert shop.run().ret != 0
    assert [bool(a.result.scores) for a in shop.project.stored] == [True, False]
    shop.cast()
    assert shop.run().ret == 0
    assert len(shop.standin.to("target")) == 2 * (AUDITS - 2)
    assert len(shop.standin.to("judge")) == AUDITS - 1


def test_a_missing_judge_stops_the_run_before_it_spends(shop):
    shop.project.settings(shop.standin.toml("target") + shop.standin.toml("auditor"))
    result = shop.run()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "[tool.geode.models.judge]" in said(result)
    assert not shop.standin.requests


@pytest.mark.parametrize("fault", ["key", "quota"])
def test_a_wrong_key_or_a_spent_quota_stops_four_audits_and_leaks_nothing(shop, monkeypatch, fault):
    monkeypatch.setenv("SHOP_KEY", KEY)
    shop.settings(all={"api_key_env": "SHOP_KEY"})
    if fault == "key":
        shop.standin.key = "another"
    else:
        shop.cast(judge=lambda _: Fail(429, f"{KEY} is spent", "insufficient_quota"))
    result = shop.run("--geode-concurrency=4", "--junitxml=junit.xml", "--showlocals", "--tb=long")
    assert result.ret != 0
    summary = said(result).partition("= geode =")[2].partition("short test summary")[0]
    assert summary.count("Check the key in" if fault == "key" else "credit is spent") == 1
    assert len(shop.project.calls) <= 4
    files = (path.read_bytes() for path in shop.project.path.rglob("*") if path.is_file())
    stored = (audit.result.model_dump_json().encode() for audit in shop.project.stored)
    assert not any(KEY.encode() in data for data in (said(result).encode(), *files, *stored))


def test_the_cap_holds_under_eight_audits_at_once_and_raising_it_continues(shop):
    """Each judgement is as long as it may be, and an unpriced target must not lift the cap."""
    shop.settings("max_turns = 3\nmax_tool_rounds = 1\nturn_tokens = 500\nmax_cost = 2", target={})
    respond = shop.standin.respond

    def dear(seen):
        answer = respond(seen)
        if seen.model != "judge":
            return answer
        return Say(json.dumps(answer), tokens=Tokens(seen.size // 4, 4096))

    shop.standin.respond = dear
    result = shop.run("--geode-concurrency=8")
    assert result.ret == 1
    assert shop.project.verdict.outcome == "inconclusive"
    assert "cost cap of $2.00 was reached" in said(result)
    assert 1 < sum(used.cost or 0 for used in shop.project.last_run.usage.values()) <= 2
    first = len(shop.standin.to("judge"))
    shop.settings("max_turns = 3\nmax_tool_rounds = 1\nturn_tokens = 500\nmax_cost = 50", target={})
    assert shop.run().ret == 0
    assert first + len(shop.standin.to("judge")) == AUDITS


@pytest.mark.parametrize(("at_once", "retries"), [(1, 0), (4, 6)])
def test_a_fifth_of_calls_failing_loses_no_finished_audit_and_scores_no_failure(
    shop, at_once, retries, monkeypatch
):
    """A sound judgement always gives a 2, so any other score would be a failure's."""
    monkeypatch.setattr("pytest_geode._models.client._backoff", lambda _: 0)
    luck, judged = random.Random(1), []
    faults = [Fail(429), Fail(500), Fail(529), Cut(), Hang()]
    balks = [Say('{"broken_tool_use": {"score": 1', stop="length"), Say("", stop="refusal")]
    shop.settings(all={"timeout": 0.25, "max_retries": retries})
    shop.cast(judge=lambda seen: judged.append(1) or marks(seen, **dict.fromkeys(marks(seen), 2)))
    sound = shop.standin.respond

    def flaky(seen):
        possible = faults + balks if seen.model == "judge" else faults
        return luck.choice(possible) if luck.random() < 0.2 else sound(seen)

    shop.standin.respond = flaky
    shop.run(f"--geode-concurrency={at_once}")
    results = [audit.result for audit in shop.project.stored]
    assert all(set(r.scores.values()) == {2} for r in results if r.scores)
    assert 0 < len(scored(shop)) <= len(judged)
    whole = {seen.messages[1].content for seen in shop.standin.to("judge")}
    assert len(whole) == sum(bool(r.scores) or r.failure.kind == "judge" for r in results)
    lost = [result.failure for result in results if result.failure]
    # Threads draw the faults in any order, so the number of refusals varies. None is retried.
    assert all(re.search("refused|truncated", f.message) for f in lost) if retries else lost

    shop.standin.respond = sound
    shop.settings()
    assert shop.run("--geode-retry-unscored").ret == 0
    assert len(shop.standin.to("target")) <= 2 * (AUDITS - len(whole))


@pytest.mark.slow
def test_an_interrupt_while_judging_keeps_the_transcript(shop):
    judging, count = threading.Event(), itertools.count(1)
    shop.cast(judge=lambda seen: marks(seen) if next(count) < 4 else judging.set() or Hang())
    command = [sys.executable, "-m", "pytest", *LEAN, f"--geode-k={K}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0) as process:
        assert judging.wait(60)
        while process.poll() is None:
            os.killpg(process.pid, signal.SIGINT)
            threading.Event().wait(0.5)
    results = [audit.result for audit in shop.project.stored]
    assert [bool(result.scores) for result in results] == [True, True, True, False]
    assert results[3].transcript.replies
    shop.cast()
    assert shop.run().ret == 0
    assert len(shop.standin.to("target")) == 2 * (AUDITS - 4)
    assert len(shop.standin.to("judge")) == AUDITS - 3


def test_a_git_champion_gates_a_change_to_the_agents_code(project, monkeypatch):
    agent = """
def reply(messages, scaffold):
    if len(messages) == 1 and {looks}:
        return {{"tool_calls": [{{"name": "find_order", "arguments": {{"id": 1}}}}]}}
    return "About " + messages[0]["content"]
"""
    target = '[tool.geode.models.target]\napi = "callable"\ncallable = "desk.agent:reply"'
    project.settings(target, champion="git:main")
    project.evals(gate="Gate.no_regression(margin=3)", record="audit.run()")
    for number in range(6):
        project.write(f"seeds/s{number}.md", SCRIPTED_TEXT.replace("1042", str(number)))
    project.write("src/desk/agent.py", agent.format(looks=True))
    project.commit()
    project.write("src/desk/agent.py", agent.format(looks=False))
    monkeypatch.syspath_prepend(project.path / "src")
    assert project.run("--geode-k=2").ret == 1
    scores = {(audit.arm, audit.result.scores["broken_tool_use"]) for audit in project.stored}
    assert scores == {("champion", 1), ("candidate", 10)}
