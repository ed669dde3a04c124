"""The examples with real frameworks, each copied into a repository and run against the stand-in.

The stand-in looks an order up if the prompt says to and the model is not the weak one.
"""

import re
import shutil
import subprocess
import sys
import threading
import time

import pytest

from pytest_geode._project.store import Store
from tests.snippets import ROOT
from tests.standin import call

pytestmark = pytest.mark.frameworks

RULE, MARKER, WEAK = "Look an order up", "@pytest.mark.geode\n", "gpt-4.1-nano"
PLUGINS = {
    "pydantic-ai": ["anyio"],
    "openai-agents": ["asyncio"],
    "langgraph": ["langsmith_plugin"],
}


class Shop:
    """The model. `most` is the most calls that it had at once."""

    def __init__(self):
        self.most, self.seconds = 0, 0.0
        self._calls, self._lock = 0, threading.Lock()

    def __call__(self, seen):
        with self._lock:
            self._calls += 1
            self.most = max(self.most, self._calls)
        time.sleep(self.seconds)
        with self._lock:
            self._calls -= 1
        if seen.last.role == "tool":
            return f"Your order is {seen.last.content}."
        if RULE in seen.text and seen.model != WEAK:
            return call("find_order", order=re.search(r"\w-\d+", seen.last.content)[0])
        return "It is on its way."


class Example:
    """The default branch has the test without the marker, which the working tree adds."""

    def __init__(self, name, path):
        self.path, self._plugins = path, ["geode", *PLUGINS[name]]
        shutil.copytree(ROOT / "examples" / name, path, ignore=shutil.ignore_patterns(".*", "__*"))
        self.edit("test_agent.py", MARKER, "")
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for command in ("init -b main", "add -A", "commit -m Start"):
            git = ["git", *identity, *command.split()]
            subprocess.run(git, cwd=path, check=True, capture_output=True)
        shutil.copy(ROOT / "examples" / name / "test_agent.py", path)

    def edit(self, name, old, new):
        text = (self.path / name).read_text()
        assert text.count(old) == 1
        (self.path / name).write_text(text.replace(old, new))

    def run(self, *options):
        """The exit code, and the run's record."""
        plugins = ["--disable-plugin-autoload", *(f"-p{name}" for name in self._plugins)]
        command = [sys.executable, "-m", "pytest", *plugins, *options]
        code = subprocess.run(command, cwd=self.path, check=False, timeout=300).returncode
        with Store.open(self.path / ".geode") as store:
            assert not [row.result.failure for row in store.audits() if row.result.failure]
            return code, store.run()


@pytest.fixture(params=PLUGINS)
def example(request, tmp_path, standin, monkeypatch):
    standin.respond, standin.validate = Shop(), False
    variables = {
        "OPENAI_BASE_URL": f"{standin.url}/v1",
        "OPENAI_API_BASE": f"{standin.url}/v1",
        "OPENAI_API_KEY": "not-a-key",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "LANGSMITH_TRACING": "false",
        "LANGCHAIN_TRACING_V2": "false",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    return Example(request.param, tmp_path / "shop")


def outcome(run):
    [verdict] = run.verdicts.values()
    return verdict.outcome


def test_a_prompt_that_drops_the_rule_is_rejected(example, standin):
    example.edit("agent.py", RULE, "Apologize")
    code, run = example.run()
    assert (code, outcome(run), list(run.change.files)) == (1, "rejected", ["agent.py"])
    assert {RULE in seen.text for seen in standin.requests} == {True, False}
    assert standin.respond.most == 1


def test_a_weaker_model_is_rejected_at_concurrency(example, standin):
    example.edit("agent.py", "gpt-4.1", WEAK)
    standin.respond.seconds = 0.2
    code, run = example.run("--geode-concurrency=16")
    assert (code, outcome(run)) == (1, "rejected")
    assert {seen.model for seen in standin.requests} == {"gpt-4.1", WEAK}
    assert standin.respond.most > 2, run.notes


def test_a_harmless_prompt_and_model_are_accepted_at_concurrency(example, standin):
    example.edit("agent.py", "gpt-4.1", "gpt-4.1-mini")
    example.edit("agent.py", "You help", "Be brief. You help")
    standin.respond.seconds = 0.1
    code, run = example.run("--geode-concurrency=16")
    assert (code, outcome(run)) == (0, "accepted")
    arms = {(seen.model, "Be brief" in seen.text) for seen in standin.requests}
    assert arms == {("gpt-4.1", False), ("gpt-4.1-mini", True)}
    assert standin.respond.most > 2, run.notes
