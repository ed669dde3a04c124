"""Audits that fail: they are shown, never scored, and left to the gate."""

import pytest

from tests.sample_project import DIM, said

ONE = "if (audit.seed.id, audit.replicate, audit.arm) == ('s1', 1, 'champion'):"
SOME = "if audit.arm == 'candidate' and audit.seed.id < 's2' and os.path.exists('bad'):"


@pytest.mark.parametrize(
    ("fault", "reason", "options"),
    [
        ("raise OSError('no \\x1b[31mroute')", "OSError: no \\x1b[31mroute", ["-x"]),
        ("raise OSError('no route')", "OSError: no route", ["-n2", "-x"]),
        ("raise OSError('half a pair ' + chr(0xD83D))", "half a pair \\ud83d", []),
        ("pytest.skip('not today')", "skipped: not today", []),
        ("audit.record(None)", "recorded None", []),
        ("return", "called neither", []),
        ("os._exit(1)", "process crashed", ["-n2"]),
        ("time.sleep(60)", "audit_timeout", []),
        pytest.param("time.sleep(60)", "audit_timeout", ["-n2"], marks=pytest.mark.slow),
    ],
)
def test_one_lost_audit_is_shown_and_does_not_fail_the_run(project, fault, reason, options):
    project.settings("audit_timeout = 2")
    project.evals(f"{ONE} {fault}")
    result = project.run(*options, "--junitxml=junit.xml")
    assert result.ret == 0
    assert project.verdict.audits - project.verdict.scored == 1
    assert reason in said(result)
    assert "1 unscored" in said(result)
    cases = project.junit().findall("testcase")
    [lost] = [case for case in cases if case.find("skipped") is not None]
    assert reason in lost.find("skipped").get("message")
    assert all(case.get("name") for case in cases)


def test_scores_recorded_by_a_test_that_then_fails_do_not_count(project):
    project.evals(record=f"audit.record({{'{DIM}': score}})\nassert audit.arm == 'champion'")
    assert project.run().ret == 1
    assert project.verdict.candidate_scored == 0


def test_an_outage_stops_early_and_is_made_good_by_the_next_run(project):
    project.evals("if os.path.exists('down'): raise ConnectionError")
    down = project.write("down", "")
    assert project.run().ret == 1
    assert project.verdict.outcome == "inconclusive"
    assert len(project.calls) <= 24
    down.unlink()
    assert project.run().ret == 0
    assert project.verdict.scored == project.verdict.audits


def test_running_again_does_not_reroll_the_candidates_lost_audits(project):
    project.evals(f"{SOME} 1 / 0")
    bad = project.write("bad", "")
    assert project.run().ret == 1
    bad.unlink()
    assert project.run().ret == 1
    assert project.calls == []
    assert project.run("--geode-retry-unscored").ret == 0


def test_a_test_can_say_that_a_failure_was_an_outage(project):
    project.evals(f"{SOME} raise AuditError('503', 'outage')")
    bad = project.write("bad", "")
    assert project.run().ret == 1
    bad.unlink()
    assert project.run().ret == 0


@pytest.mark.slow
def test_an_audit_that_always_kills_its_worker_is_not_green(project):
    project.evals("if audit.seed.id == 's0' and audit.arm == 'candidate': os._exit(1)")
    assert project.run("-n1", "--max-worker-restart=1").ret == 1
    assert project.verdict.outcome == "inconclusive"
    assert len(project.stored) == len(project.calls)


def test_replicates_that_are_copies_are_pointed_out(project):
    reply = "[{'role': 'assistant', 'content': audit.seed.text}]"
    project.evals(record=f"audit.record({{'{DIM}': 1}}, transcript={reply})")
    assert "same transcript" in said(project.run())


def test_a_key_in_an_error_reaches_no_output(project, monkeypatch):
    monkeypatch.setenv("SEARCH_API_KEY", key := "sk-0123456789abcdefghij")
    project.evals("key = os.environ['SEARCH_API_KEY']\nraise ValueError(f'bad key {key}')")
    result = project.run("--junitxml=junit.xml", "--showlocals", "-rA")
    assert "bad key" in said(result)
    assert key not in said(result) + (project.path / "junit.xml").read_text() + repr(project.stored)


def test_redaction_spares_numbers_and_covers_teardown(project, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "00000000")
    project.write(
        "conftest.py",
        "import os, pytest\n@pytest.fixture(autouse=True)\ndef closing(request):\n    yield\n"
        "    assert 's0-r1-champion' not in request.node.name, os.environ['DB_PASSWORD']",
    )
    project.evals("score = 1.1 + 2.2")
    result = project.run()
    assert {audit.result.scores[DIM] for audit in project.stored} == {1.1 + 2.2}
    assert "AssertionError: [DB_PASSWORD]" in said(result)
