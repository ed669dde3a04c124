"""What real runs of pytest tell their user."""

import re

from pytest_geode._plugin.reports import Progress
from tests.report.page import Page
from tests.sample_project import MARKED, RECORD, said

AGENT = "class Agent:\n    def double(self, number): return 2 * number\n"
TEST = MARKED.replace("agent.double", "agent.Agent().double")
ASKING = """
import httpx2
def double(number):
    turns = [{"role": "system", "content": "Double it."}, {"role": "user", "content": str(number)}]
    reply = httpx2.post("URL/chat/completions", json={"model": "gpt-4o", "messages": turns})
    return int(reply.json()["choices"][0]["message"]["content"].split()[-1])
"""


def test_a_rename_in_the_agent_and_the_test_is_given_the_step_that_works(repository):
    repository.start({"agent.py": AGENT, "tests/test_agent.py": TEST})
    repository.write("agent.py", AGENT.replace("double", "twice"))
    repository.write("tests/test_agent.py", TEST.replace(".double", ".twice"))
    assert repository.gate() == "inconclusive"
    assert "--geode-retry-unscored" not in said(repository.result)
    [setting] = re.findall(r"add (agent = .*?) under", said(repository.result))
    repository.write("pyproject.toml", f"[tool.geode]\n{setting}\n")
    assert repository.gate() == "accepted"


def test_a_champion_that_raises_under_unchanged_tests_is_to_be_retried(repository):
    repository.start({"agent.py": "def double(number): raise OSError"})
    repository.write("agent.py", "def double(number): return 2 * number")
    assert repository.gate() == "inconclusive"
    assert "--geode-retry-unscored" in said(repository.result)


def test_a_marked_tests_own_model_calls_stand_side_by_side(repository, standin):
    standin.validate = False
    standin.respond = lambda seen: (
        f"I make it {2 * int(seen.last.content)}" if "Double" in seen.system else "I make it -1"
    )
    agent = ASKING.replace("URL", standin.fields()["base_url"])
    repository.start({"agent.py": agent})
    repository.write("agent.py", agent.replace("Double it.", "Guess."))
    assert repository.gate("--geode-html=run.html", "--geode-markdown=run.md") == "rejected"
    page = Page.read(repository.path / "run.html").text
    for text in said(repository.result), (repository.path / "run.md").read_text(), page:
        assert re.search(
            r"champion's reply\W+I make it \d.*candidate's reply\W+I make it -1", text, re.S
        )
        assert "No transcript" not in text


def test_a_race_names_its_winner_and_explains_an_interval_that_includes_0(project):
    project.evals(record="audit.record({'passed': audit.scaffold.prompt[0] == '5'})")
    project.write("same/prompt.md", "5 same")
    project.write("awful/prompt.md", "0 awful")
    project.write("dire/prompt.md", "0 dire")
    options = [f"--geode-scaffold={name}" for name in ("same", "awful", "dire")]
    text = said(project.run(*options, "--geode-margin=passed=0.3"))
    assert "ACCEPTED: same wins among 3 candidates." in text
    assert "difference 96.67% interval audits" in text
    assert re.search(r"awful rejected .{0,20}\[-1.00, \+", text)
    assert re.search("awful: [^:]*Its 96.67% interval still includes 0", text)


def test_progress_leaves_out_stored_audits_that_the_run_has_not_used(project, monkeypatch):
    project.run("--geode-k=20")
    lines = []
    monkeypatch.setattr(Progress, "update", lambda self, runs: lines.append(self._status(runs)))
    project.scaffolds(champion=5, candidate=10)
    project.run()
    run = project.last_run
    assert 0 < run.reused < 120
    assert lines[-1].startswith(f"{run.paid + run.reused} audits")


def test_a_dry_run_prices_the_likely_audits_by_the_stored_ones(project):
    project.evals(record=RECORD.replace("})", "}, cost=0.01)"))
    assert "the cost is unknown" in said(project.run("--geode-dry-run"))
    project.run()
    project.scaffolds(champion=5, candidate=6)
    text = said(project.run("--geode-dry-run"))
    audits, cost = re.search(r"likely (\d+) audits.*likely cost \$([\d.]+)", text).groups()
    assert float(cost) == int(audits) / 100
    assert "unknown" not in text
