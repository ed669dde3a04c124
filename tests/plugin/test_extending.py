"""The hooks, through the project that docs/extending.md builds."""

import pytest

from tests.sample_project import Project, said
from tests.snippets import snippets

PAGE = "docs/extending.md"
*HOOKS, EVALS = snippets(PAGE, "python")
QUESTIONS = "refund | Can I return this? | yes\nopen | Are you open? | yes\n"
SHORT = "evals", "--geode-k=3", "--geode-margin=passed=0.9"
# An option changes no file and no variable, so only a fingerprint can tell the run of it.
OPTION = """
def pytest_addoption(parser):
    parser.addoption("--revise", default="")
"""
REVISE = """
def pytest_configure(config):
    if extension := globals().get(config.option.revise):
        extension.fingerprint = "revised"
"""


class Extended(Project):
    def __init__(self, pytester):
        self.pytester, self.path = pytester, pytester.path
        self.write("pyproject.toml", snippets(PAGE, "toml")[0])
        self.write("evals/conftest.py", "\n".join(HOOKS))
        self.write("evals/test_agent.py", EVALS)
        self.write("evals/champion/prompt.md", "Answer.")
        self.write("evals/scaffold/prompt.md", "Answer briefly.")
        self.write("questions.txt", QUESTIONS)

    def replace(self, name, old, new):
        text = (self.path / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def lines(self, name):
        return (self.path / name).read_text().splitlines()


@pytest.fixture
def extended(pytester, monkeypatch):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    return Extended(pytester)


@pytest.mark.parametrize("args", [["evals"], ["-n", "2"]], ids=["alone", "workers"])
def test_the_page_reaches_its_verdict_and_is_told_of_it(extended, args):
    result = extended.run(*args)
    assert result.ret == 0, said(result)
    means = {dim.name: (dim.champion, dim.candidate) for dim in extended.verdict.dims}
    assert means == {"brief": (0, 1), "passed": (0, 1)}
    stored = extended.stored
    assert {row.seed for row in stored} == {"refund", "open"}
    assert {(row.arm, row.result.reasons["brief"]) for row in stored} == {
        ("champion", "The reply has 7 words."),
        ("candidate", "The reply has 1 words."),
    }
    assert sorted(extended.lines("audits.log")) == sorted(
        f"{row.seed} {row.replicate} {row.arm} {row.scores}" for row in stored
    )
    assert extended.lines("verdicts.log") == ["evals/test_agent.py::test_gate accepted"]


def test_a_rejection_is_told_too(extended):
    args = "--geode-champion=evals/scaffold", "--geode-scaffold=evals/champion"
    assert extended.run("evals", *args).ret == 1
    assert extended.lines("verdicts.log") == ["evals/test_agent.py::test_gate rejected"]


def test_stored_audits_are_reused_until_a_fingerprint_changes(extended):
    extended.write("conftest.py", OPTION)
    extended.write("evals/conftest.py", "\n".join([*HOOKS, REVISE]))

    def paid(revised):
        extended.run(*SHORT, f"--revise={revised}")
        return extended.last_run.paid

    assert [paid(""), paid("nothing")] == [12, 0]
    assert [paid("Questions"), paid("Brevity"), paid("AgreeableFactory")] == [12] * 3
    assert len(extended.lines("audits.log")) == 48


def test_an_edited_seed_is_audited_afresh_by_itself(extended):
    extended.run(*SHORT)
    extended.replace("questions.txt", "Are you open?", "Are you open today?")
    extended.run(*SHORT)
    assert [line.split()[0] for line in extended.lines("audits.log")[12:]] == ["open"] * 6


def test_a_target_that_no_hook_makes_is_a_usage_error(extended):
    extended.replace("pyproject.toml", '"agreeable"', '"other"')
    result = extended.run("evals")
    assert result.ret == 4
    assert "no pytest_geode_make_target hook makes the target 'other'" in said(result)


@pytest.mark.parametrize(
    ("fingerprint", "name"),
    [("questions 1", "Questions"), ("at most 5 words", "Brevity"), ("agreeable 1", "Agreeable")],
)
def test_an_extension_with_no_fingerprint_is_a_usage_error(extended, fingerprint, name):
    extended.replace("evals/conftest.py", f'fingerprint = "{fingerprint}"', "")
    result = extended.run("evals")
    assert result.ret == 4
    assert name in said(result)
    assert "needs a `fingerprint`" in said(result)


def test_a_command_uses_the_extensions(extended, geode):
    ran = geode("baseline", "--k", "2")
    assert ran.code == 0, ran.err
    assert {name for row in extended.stored for name in row.scores} == {"brief", "passed"}


def test_doctor_and_seeds_check_ask_the_hooks(extended, geode):
    extended.write("questions.txt", QUESTIONS.replace("| yes", "| no"))
    ran = geode("doctor", "--json")
    assert ran.code == 0, ran
    checks = {check["name"]: check["message"] for check in ran.json["checks"]}
    assert checks["seeds"].startswith("2 in questions.txt")
    assert checks["target"] == "your agent answered 'yes'"
    assert "roles" in checks
    assert geode("seeds", "check", "questions.txt", "--json").json["seeds"] == 2


def test_a_hook_that_raises_in_a_command_is_named(extended, geode):
    extended.write("questions.txt", "no bars")
    ran = geode("seeds", "check", "questions.txt")
    assert ran.code == 4
    assert "ValueError" in ran.err
    assert "conftest.py:" in ran.err
