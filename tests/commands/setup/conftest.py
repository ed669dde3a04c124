import os
import shlex
import subprocess
import sysconfig

import pytest

from pytest_geode._project.store import Store

MARKED = """
import pytest
from agent import double

@pytest.mark.geode
@pytest.mark.parametrize("number", range(200))
def test_double(number):
    assert double(number) == 2 * number

def test_ordinary():
    raise RuntimeError("the gate's job must not run this")
"""


class Newcomer:
    """An empty folder, and someone who types what they are told to."""

    def __init__(self, pytester, geode):
        self.pytester, self.path, self.geode = pytester, pytester.path, geode

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def commit_marked_tests(self):
        """A repository with no settings, whose branch `change` is checked out."""
        self.write("agent.py", "def double(number):\n    return 2 * number\n")
        self.write("conftest.py", "")
        self.write("tests/test_agent.py", MARKED)
        self.sh("git init -qb main && git add . && git commit -qm One && git checkout -qb change")

    def init(self, *args):
        ran = self.geode("init", *args)
        assert ran.code == 0, ran
        return ran.out

    def follow(self, printed):
        """Run the last line that `init` printed, without workers, which only save time."""
        args = shlex.split(printed.splitlines()[-1].rpartition("pytest ")[2])
        return self.pytester.runpytest_inprocess(*args, "-n0")

    def sh(self, script, **env):
        return subprocess.run(["sh", "-ec", script], env=os.environ | env).returncode

    @property
    def files(self):
        return {path: path.read_bytes() for path in self.path.rglob("*") if path.is_file()}

    @property
    def verdict(self):
        with Store.open(self.path / ".geode") as store:
            [verdict] = store.run().verdicts.values()
        return verdict


@pytest.fixture
def newcomer(pytester, geode, monkeypatch, standin, lean):
    # A provider's own address is never the default here.
    monkeypatch.setenv("OPENAI_BASE_URL", standin.settings("openai-chat", "m").base_url)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", standin.settings("anthropic", "m").base_url)
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.com")
    return Newcomer(pytester, geode)
