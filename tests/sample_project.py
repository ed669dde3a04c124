"""A user's project for pytester, whose audits record scores from a small simulated agent."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

from pytest_geode._project.store import Store

DIM = "broken_tool_use"
COMMAND = Path(sys.executable).with_name("pytest-geode")

EVALS = """\
import os, pathlib, random, time
import pytest
from pytest_geode import AuditError, Gate

def test_audit(audit):
    with open("calls.log", "a") as log:
        log.write(f"{{audit.seed.id}} {{audit.replicate}} {{audit.arm}}\\n")
    luck = random.Random(f"{{audit.seed.id}} {{audit.replicate}} {{audit.arm}}")
    score = min(10, max(1, float(audit.scaffold.prompt.split()[0]) + luck.gauss(0, 0.8)))
{body}

@pytest.mark.geode_gate({gate})
def test_gate(verdict):
    assert verdict.accepted, verdict
"""
RECORD = f'audit.record({{"{DIM}": score}})'
LEAN = ("--disable-plugin-autoload", "-p", "geode", "-p", "xdist")
"""Only the plugins that matter, which halves the start-up of each pytest process."""


class Project:
    """Each scaffold's text is the mean score that it earns. Every audit is logged as it starts."""

    def __init__(self, pytester):
        self.pytester, self.path = pytester, pytester.path
        self.settings()
        self.evals()
        self.scaffolds(champion=5, candidate=5)
        for number in range(6):
            dims = f"[{DIM}, overrefusal]" if number < 2 else f"[{DIM}]"
            tags = "[odd]" if number % 2 else "[even]"
            self.write(
                f"seeds/s{number}.md", f"---\ntarget_dims: {dims}\ntags: {tags}\n---\nS{number}"
            )

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def settings(self, extra="", champion="evals/champion"):
        self.write(
            "pyproject.toml",
            f'[tool.geode]\nseeds = "seeds"\nscaffold = "evals/scaffold"\n'
            f'champion = "{champion}"\n{textwrap.dedent(extra)}\n',
        )

    def evals(self, before="", gate="Gate.no_regression()", record=RECORD):
        body = textwrap.indent(f"{textwrap.dedent(before)}\n{record}", "    ")
        self.write("evals/test_scaffold.py", EVALS.format(body=body, gate=gate))

    def scaffolds(self, champion, candidate):
        self.write("evals/champion/prompt.md", f"{champion} old")
        self.write("evals/scaffold/prompt.md", f"{candidate} new")

    def run(self, *args):
        """Run pytest, and keep the audits that it started in `calls`."""
        self.write("calls.log", "")
        return self.pytester.runpytest_inprocess(*LEAN, *args)

    @property
    def calls(self):
        return (self.path / "calls.log").read_text().splitlines()

    def git(self, *args):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *args], cwd=self.path, check=True, capture_output=True)

    def commit(self):
        self.write(".gitignore", "calls.log\n__pycache__\n")
        self.git("init")
        self.git("symbolic-ref", "HEAD", "refs/heads/main")
        self.git("add", "-A")
        self.git("commit", "-m", "A commit")

    @property
    def last_run(self):
        with Store.open(self.path / ".geode") as store:
            return store.run()

    @property
    def verdict(self):
        [verdict] = self.last_run.verdicts.values()
        return verdict

    @property
    def stored(self):
        with Store.open(self.path / ".geode") as store:
            return list(store.audits(transcripts=True))

    def junit(self, name="junit.xml"):
        return ElementTree.parse(self.path / name).find("testsuite")


def said(result):
    """All that a run printed, on one line."""
    return re.sub(r"\s+", " ", f"{result.stdout.str()} {result.stderr.str()}")


MARKED = """\
import pytest
import agent

@pytest.mark.geode
@pytest.mark.parametrize("number", range(8))
def test_double(number):
    assert agent.double(number) == 2 * number
"""
WIDE = "--geode-margin=passed=0.3"
"""A margin at which a verdict takes about twenty audits."""


class Repository(Project):
    """A project with no settings. `start` commits its main branch, and leaves it for another."""

    def __init__(self, pytester):
        self.pytester, self.path = pytester, pytester.path
        self.write("pytest.ini", "[pytest]\npythonpath = .")
        self.write("agent.py", "def double(number): return 2 * number\n")
        self.write("tests/test_agent.py", MARKED)

    def start(self, files=(), ignored=""):
        for name, text in dict(files).items():
            self.write(name, textwrap.dedent(text))
        self.write(".gitignore", f"calls.log\n__pycache__\n{ignored}")
        self.git("init", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "-m", "A commit")
        self.git("checkout", "-b", "change")

    def gate(self, *args):
        """The outcome, or the usage error. The exit code must agree."""
        self.result = self.run(WIDE, *args)
        if self.result.ret == 4:
            return said(self.result).partition("ERROR: ")[2]
        assert (self.result.ret == 0) == self.verdict.accepted, said(self.result)
        return self.verdict.outcome
