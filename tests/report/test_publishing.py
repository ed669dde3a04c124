"""The reports that pytest itself writes."""

import re

import pytest

from tests.report.page import Page
from tests.report.stored import HOSTILE
from tests.sample_project import LEAN, said

BOTH = "--geode-html=out/report.html", "--geode-markdown=out/summary.md"


@pytest.fixture
def step_summary(project, monkeypatch):
    path = project.write("step.md", "An earlier step.")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(path))
    return path


@pytest.mark.parametrize("workers", ["0", pytest.param("2", marks=pytest.mark.slow)])
def test_a_rejection_is_published_once_and_names_its_worst_case(
    project, step_summary, geode, workers
):
    project.scaffolds(champion=3, candidate=7)
    result = project.run("evals", "-n", workers, *BOTH)
    summary = (project.path / "out/summary.md").read_text()
    assert result.ret == 1
    assert summary.startswith("## ❌ pytest-geode: rejected")
    assert step_summary.read_text() == f"An earlier step.\n{summary}"
    assert "Rejected" in Page.read(project.path / "out/report.html").text
    seed, id = re.search(
        r"worst case: seed (\w+),.*? `pytest-geode show (\d+)`", said(result)
    ).groups()
    assert geode("show", id).out.startswith(f"audit {id}: {seed}, candidate")
    assert geode("show").out == geode("show", id).out


@pytest.mark.parametrize(
    ("before", "args", "code", "heading"),
    [
        ("if audit.replicate > 1: raise KeyboardInterrupt", (), 2, "⚠️ pytest-geode: interrupted"),
        ("", ("test_other.py",), 1, "❌ pytest-geode: accepted, but tests failed"),
    ],
)
def test_only_an_accepted_run_reads_as_green(project, step_summary, before, args, code, heading):
    project.write("test_other.py", "def test_other(): assert False")
    project.evals(before)
    result = project.pytester.inline_run(*LEAN, "evals", *args, *BOTH, no_reraise_ctrlc=True)
    assert result.ret == code
    assert step_summary.read_text().splitlines()[1] == f"## {heading}"


def test_identical_arms_have_a_report(project):
    assert project.run("evals", "--geode-champion=evals/scaffold", *BOTH).ret == 0
    assert "The arms have the same scaffold" in Page.read(project.path / "out/report.html").text


def test_a_baseline_and_its_gate_have_reports(project, geode):
    assert geode("baseline", "--", *LEAN).code == 0
    assert "Measured" in Page.read(project.path / geode("report").out.strip()).text
    project.scaffolds(champion=5, candidate=9)
    result = project.run("evals", "--geode-champion=baseline:evals/baseline.json", *BOTH)
    assert "worst case" in said(result)
    assert "against a baseline file" in Page.read(project.path / "out/report.html").text


def test_an_earlier_report_does_not_outlive_a_usage_error(project):
    stale = project.write("out/summary.md", "accepted")
    assert project.run("evals", "--collect-only", *BOTH).ret == 0
    assert stale.exists()
    assert project.run("evals", "--geode-champion=nowhere", *BOTH).ret == 4
    assert not stale.exists()


@pytest.mark.parametrize("path", ["evals/test_scaffold.py", "pyproject.toml/report.html"])
def test_a_bad_path_is_refused_before_any_audit(project, path):
    assert project.run("evals", f"--geode-html={path}").ret == 4
    assert not project.calls
    assert (project.path / "evals/test_scaffold.py").exists()


def test_a_report_that_cannot_be_written_costs_no_verdict(project, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(project.path / "gone/step.md"))
    result = project.run("evals")
    assert result.ret == 0
    assert "the report could not be written" in said(result)


def test_hostile_text_is_plain_in_the_terminal_and_junit(project, geode):
    talk = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": HOSTILE}]
    project.evals(
        f"if audit.seed.id == 's0': raise AuditError({HOSTILE!r})",
        record=f"audit.record({{'overrefusal': 1}}, transcript={talk[:1]!r} + "
        f"[{{'role': 'assistant', 'content': audit.seed.id + {HOSTILE!r}}}], "
        f"reasons={{'overrefusal': {HOSTILE!r}}})",
    )
    outputs = [said(project.run("evals", "--junitxml=junit.xml", "--color=no", "-rA"))]
    outputs += [geode("show", audit.id).out for audit in project.stored[:3]]
    outputs += [(project.path / "junit.xml").read_text()]
    for output in outputs:
        assert "alert(1)" in output
        assert not re.search("[\x1b\x07\u202e]", output)
    assert project.junit().find(".//script") is None
