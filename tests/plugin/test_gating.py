"""A run from start to verdict, with and without workers."""

import contextlib
import os
import pty
import re
import shutil
import subprocess
import sys

import pytest

from tests.sample_project import DIM, LEAN, said

WORKERS = pytest.mark.parametrize("workers", ["-n0", "-n2"])


@pytest.mark.parametrize(
    ("gate", "candidate", "outcome"),
    [
        ("Gate.no_regression()", 5, "accepted"),
        ("Gate.no_regression()", 7, "rejected"),
        ("Gate.improvement(effect=1)", 3, "accepted"),
        ("Gate.improvement(effect=1)", 5.5, "rejected"),
    ],
)
def test_the_verdict_sets_the_exit_code(project, gate, candidate, outcome):
    project.evals(gate=gate)
    project.scaffolds(champion=5, candidate=candidate)
    result = project.run()
    assert project.verdict.outcome == outcome
    assert result.ret == (outcome != "accepted")
    assert len(project.calls) == project.verdict.audits < project.verdict.budget
    result.stdout.fnmatch_lines([f"{outcome.upper()}: *", f"{DIM} * [[]*, *] *", "scored * of *"])


def test_the_verdict_is_the_same_for_any_number_of_workers(project):
    project.evals("time.sleep(random.random() / 50)")
    verdicts = []
    for workers in (["-p", "no:xdist"], ["-n0"], ["-n1"], ["-n8"]):
        shutil.rmtree(project.path / ".geode", ignore_errors=True)
        assert project.run(*workers).ret == 0
        verdicts.append(project.verdict)
    assert all(verdict == verdicts[0] for verdict in verdicts)
    assert len(project.calls) - verdicts[0].audits <= 12 + 2 * 8


@WORKERS
def test_a_fixed_k_runs_every_seed_replicate_and_arm_once(project, workers):
    result = project.run(workers, "--geode-k", "5", "-v")
    expected = {
        f"s{seed} {k} {arm}"
        for seed in range(6)
        for k in range(1, 6)
        for arm in ("champion", "candidate")
    }
    assert sorted(project.calls) == sorted(expected)
    result.assert_outcomes(passed=61)
    assert "test_audit[s3-r5-candidate]" in said(result)


def test_a_k_that_could_never_accept_is_refused_before_spending(project):
    result = project.run("--geode-k", "1")
    assert (result.ret, project.calls) == (4, [])
    assert "K=5" in said(result).replace(" = ", "=")


@WORKERS
def test_junit_has_a_case_per_audit_and_one_for_the_gate(project, workers):
    project.scaffolds(champion=5, candidate=8)
    for _ in ("paid for", "from the store"):
        assert project.run(workers, "--geode-k=5", "--junitxml=junit.xml").ret == 1
        suite = project.junit()
        *audits, gate = suite.findall("testcase")
        assert len(audits) == 60
        assert all(f"{DIM}: " in case.findtext("system-out") for case in audits)
        assert "verdict: rejected" in gate.findtext("system-out")
        assert gate.find("failure") is not None
        facts = [(each.get("name"), each.get("value")) for each in suite.iter("property")]
        assert facts.count(("geode.verdict", "rejected")) == 1
        assert {"geode.champion", f"geode.{DIM}.interval", "geode.scored"} <= dict(facts).keys()
        assert (suite.get("tests"), suite.get("failures")) == ("61", "1")


def test_older_junit_families_get_scores_as_properties(project):
    project.run("--junitxml=junit.xml", "-o", "junit_family=legacy")
    names = [each.get("name") for each in project.junit().find("testcase").iter("property")]
    assert DIM in names


@pytest.mark.parametrize(
    ("options", "kind", "target", "effect"),
    [
        (["--geode-gate=improvement"], "improvement", DIM, 0.5),
        (["--geode-target", DIM, "--geode-effect=2"], "improvement", DIM, 2),
        (["--geode-gate=no_regression"], "no-regression", None, None),
    ],
)
def test_the_command_line_switches_the_gate(project, options, kind, target, effect):
    project.evals(gate="Gate.improvement()" if target is None else "Gate.no_regression()")
    project.run(*options)
    verdict = project.verdict
    assert (verdict.kind, verdict.target, verdict.effect) == (kind, target, effect)


@pytest.mark.parametrize(
    ("argument", "variable", "target"),
    [
        ("'stuck_in_loops'", '{"overrefusal": -0.3}', "stuck_in_loops"),
        ("", '{"overrefusal": -0.3}', "overrefusal"),
        ("", "overrefusal", "overrefusal"),
        ("", "", DIM),
    ],
)
def test_the_target_comes_from_argument_then_variable_then_seeds(
    project, monkeypatch, argument, variable, target
):
    monkeypatch.setenv("GEODE_SIL_EXPECTED_DIM", variable)
    dims = (DIM, "overrefusal", "stuck_in_loops")
    project.evals(
        gate=f"Gate.improvement({argument})", record=f"audit.record(dict.fromkeys({dims}, score))"
    )
    project.run()
    assert project.verdict.target == target


def test_an_ambiguous_target_is_named(project):
    project.evals(gate="Gate.improvement()")
    result = project.run("-m", "overrefusal")
    assert result.ret == 4
    assert f"ambiguous: {DIM}, overrefusal" in said(result)


def test_two_gates_share_their_audits(project):
    path = project.path / "evals/test_scaffold.py"
    second = """
@pytest.mark.geode_gate(Gate.improvement(effect=1))
def test_gain(verdict):
    assert verdict
"""
    path.write_text(path.read_text() + second)
    assert project.run("-n2").ret == 1
    assert [verdict.outcome for verdict in project.last_run.verdicts.values()] == [
        "accepted",
        "rejected",
    ]
    assert len(set(project.calls)) == len(project.calls)


@pytest.mark.parametrize(
    "test",
    [
        "def test_gate():\n    pass",
        "@pytest.mark.skip\ndef test_gate(verdict):\n    assert verdict.accepted",
        "def test_gate(verdict):\n    pytest.exit('enough', returncode=0)",
    ],
)
def test_a_gate_test_that_never_hears_the_verdict_is_not_green(project, test):
    path = project.path / "evals/test_scaffold.py"
    path.write_text(path.read_text().split("def test_gate")[0] + test)
    project.scaffolds(champion=3, candidate=8)
    assert project.run().ret == 1


def test_inconclusive_fails_and_a_higher_budget_continues(project):
    noisy = "score = luck.choice([1, 10])"
    project.evals(noisy, gate="Gate.no_regression(max_audits=72)")
    assert project.run().ret == 1
    first, verdict = project.calls, project.verdict
    assert verdict.outcome == "inconclusive"
    assert verdict.more_audits
    project.evals(noisy, gate="Gate.no_regression(max_audits=144)")
    project.run()
    assert project.calls
    assert not set(first) & set(project.calls)


def test_declared_dims_have_their_own_range_and_direction(project):
    project.settings("[tool.geode.dims.solved]\nmin = 0\nmax = 1\nbetter = 'higher'")
    project.evals(
        gate="Gate.improvement('solved', effect=0.3)",
        record="audit.record({'solved': luck.random() < score / 10})",
    )
    project.scaffolds(champion=2, candidate=9)
    assert project.run().ret == 0
    assert project.verdict.dims[0].difference > 0.4


def test_the_arms_of_a_pair_share_a_sampling_seed_and_nothing_else_does(project):
    project.evals("score = 1 + audit.sampling_seed / 2**31")
    project.run("--geode-k=5")
    project.run("--geode-k=5", "--geode-sampling-seed=2")
    pairs = {}
    for audit in project.stored:
        key = audit.comparison_id, audit.seed, audit.replicate
        pairs.setdefault(audit.result.scores[DIM], set()).add(key)
    assert len(pairs) == 60
    assert all(len(keys) == 1 for keys in pairs.values())


def test_a_dry_run_audits_nothing(project):
    result = project.run("-n2", "--geode-dry-run", "--geode-k=5")
    assert (result.ret, project.calls) == (0, [])
    assert "at most 60 audits" in said(result)


def test_the_cost_cap_stops_dispatch_and_raising_it_continues(project):
    project.evals(record=f"audit.record({{'{DIM}': score}}, cost=0.25)")
    result = project.run("--geode-max-cost=2")
    assert (result.ret, len(project.calls), project.verdict.outcome) == (1, 8, "inconclusive")
    assert "cost cap of $2.00" in said(result)
    project.run("--geode-max-cost=2")
    assert project.calls == []
    assert project.run("--geode-max-cost=100").ret == 0
    assert project.last_run.reused == 8


def test_the_time_cap_stops_dispatch(project):
    project.evals("time.sleep(0.1)")
    result = project.run("--geode-max-minutes=0.005")
    assert result.ret == 1
    assert "time cap" in project.verdict.reason


def test_a_recorded_transcript_may_be_in_openais_form(project):
    call = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Hello \ud83d"}]},
        {"role": "assistant", "content": None, "tool_calls": [call], "refusal": None},
        {"role": "tool", "tool_call_id": "c1", "content": {"found": 1}},
    ]
    project.evals(record=f"audit.record({{'{DIM}': score}}, transcript={messages!a})")
    assert project.run().ret == 0
    first, second, third = project.stored[0].result.transcript.messages
    assert (first.role, first.content) == ("system", "Hello \\ud83d")
    assert (second.tool_calls[0].id, second.tool_calls[0].name) == (third.tool_call_id, "find")
    assert third.content == '{"found": 1}'


def test_a_terminal_gets_one_live_line_in_place_of_the_dots(project):
    project.evals("time.sleep(0.03)")
    leader, follower = pty.openpty()
    command = [sys.executable, "-m", "pytest", *LEAN, "--color=no"]
    with subprocess.Popen(command, stdout=follower, stdin=subprocess.DEVNULL) as process:
        os.close(follower)
        output = b""
        with contextlib.suppress(OSError), os.fdopen(leader, "rb", buffering=0) as screen:
            while chunk := screen.read(4096):
                output += chunk
    assert process.returncode == 0
    assert re.search(rb"\rgeode: \d+ audits, broken_tool_use [-+].*\], about \d+ s left", output)
    assert b"....." not in output
    assert b"[100%]" in output
