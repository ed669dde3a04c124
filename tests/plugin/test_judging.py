"""One scorer judges both arms, wherever the scoring code and the answers lie."""

import json

import pytest

from tests.sample_project import said

TEST = """
import json, pathlib, pytest
import agent, grading
HERE = pathlib.Path(__file__).parents[1]
KEY = json.loads((HERE / "data/key.json").read_text())

@pytest.mark.geode
@pytest.mark.parametrize("n", range(8))
def test_double(n):
    assert {}
"""
GRADING = """
import pathlib
KEY = [2 * n for n in range(8)]
def same(reply, n): return reply == 2 * n
def by_rubric(reply, n): return reply == int(pathlib.Path("rubric.txt").read_text()) * n
def passes(n):
    import agent
    return agent.double(n) == 2 * n
"""
# Each version has its own size, or Python might take its bytecode for another's.
AGENT = "def double(number): return {0:>{0}} * number\n"
FILES = {
    "grading.py": GRADING,
    "rubric.txt": "2",
    "data/key.json": json.dumps([2 * n for n in range(8)]),
    "data/golden.txt": "2",
}
TRIPLED = {
    "grading.py": GRADING.replace("2 * n", "3*n"),
    "rubric.txt": "3",
    "data/golden.txt": "3",
}
TRIPLED["data/key.json"] = json.dumps([3 * n for n in range(8)])
CHECKS = {
    "grading.same(agent.double(n), n)": "grading.py",
    "agent.double(n) == grading.KEY[n]": "grading.py",
    "grading.passes(n)": "grading.py",
    "grading.by_rubric(agent.double(n), n)": "rubric.txt",
    "agent.double(n) == KEY[n]": "data/key.json",
    "agent.double(n) == n * int((HERE / 'data/golden.txt').read_text())": "data/golden.txt",
}
GAIN = "--geode-gate=improvement"


def start(repository, check, factor=2):
    files = {"tests/test_agent.py": TEST.format(check), "agent.py": AGENT.format(factor)}
    repository.start(FILES | files)


@pytest.mark.parametrize(("check", "file"), CHECKS.items())
def test_a_scorer_that_changes_with_the_agent_hides_nothing(repository, check, file):
    start(repository, check)
    repository.write("agent.py", AGENT.format(3))
    assert repository.gate() == "rejected"
    repository.write(file, TRIPLED[file])
    assert repository.gate() != "accepted"
    assert f"{file} has changed, and test_double may use it to judge" in said(repository.result)
    assert (repository.result.ret == 4) == file.endswith(".py")  # known before any audit
    repository.write("pyproject.toml", f"[tool.geode]\nshared = ['{file}']")
    assert repository.gate(GAIN) == "accepted"


@pytest.mark.parametrize("check", list(CHECKS)[::3])
def test_a_kinder_scorer_is_no_gain_and_no_regression(repository, check):
    start(repository, check, factor=3)
    kinder = TRIPLED | {"grading.py": GRADING.replace("reply == 2 * n", "True")}
    repository.write(CHECKS[check], kinder[CHECKS[check]])
    assert repository.gate() == "accepted"
    assert repository.gate(GAIN) != "accepted"
    assert "may use it to judge" in said(repository.result)


def test_a_rejection_names_what_may_be_a_stricter_scorer(repository):
    start(repository, "grading.same(agent.double(n), n)")
    repository.write("grading.py", TRIPLED["grading.py"])
    assert repository.gate() == "rejected"
    assert "`same` in grading.py has changed" in repository.verdict.reason


def test_an_agent_improves_beside_a_scorer_in_the_same_file(repository):
    start(repository, "grading.same(grading.double(n), n)")
    repository.write("grading.py", GRADING + AGENT.format(3))
    repository.git("commit", "-am", "Move the agent")
    repository.write("grading.py", GRADING + AGENT.format(2))
    assert repository.gate(GAIN, "--geode-champion=git:HEAD") == "accepted"


def test_a_second_step_of_the_agent_can_be_declared(repository):
    start(repository, "agent.double(grading.same(n, n) * 0 + n) == 2 * n", factor=3)
    repository.write("agent.py", AGENT.format(2))
    assert "If it is part of the agent, list it as `agent`" in repository.gate(GAIN)
    repository.write("pyproject.toml", "[tool.geode]\nagent = ['agent.py']")
    assert repository.gate(GAIN) == "accepted"


def test_cases_that_are_all_replaced_hide_nothing(repository):
    test = TEST.replace("range(8)", "KEY").format("agent.double(n) == 2 * n")
    repository.start(FILES | {"tests/test_agent.py": test, "data/key.json": "[1, 2, 3]"})
    repository.write("data/key.json", "[4, 5, 6]")
    repository.write("agent.py", "def double(number): return 2 * number * (number > 3)")
    assert repository.gate() == "inconclusive"
    assert "data/key.json has changed" in repository.verdict.reason
