import json

import pytest

from pytest_geode import read_campaign, run_campaign
from pytest_geode._commands.cli.campaign import campaign
from tests.sample_project import LEAN


class Campaigner:
    """Runs campaigns in the `project` fixture's folder. Gen-0 scores 6, and a proposal its text."""

    def __init__(self, project, capsys):
        self.project, self.out, self._capsys = project, project.path / "out", capsys
        project.write("evals/scaffold/prompt.md", "6 as it was\n")

    def offer(self, **texts):
        for name, text in texts.items():
            self.project.write(f"proposals/{name}/prompt.md", f"{text}\n")

    def run(self, *pytest_args, out="out", **settings):
        settings = {"proposals": "proposals", "effect": 2, "margin": 3, "k": 2} | settings
        return run_campaign(out, pytest_args=[*LEAN, *pytest_args], **settings)

    def command(self, *words, margin="3"):
        """The exit code, and what was printed to stdout and to stderr."""
        flags = ["--out", "out", "--effect", "2", "--margin", margin, "--k", "2", *words]
        code = campaign([*flags, "--", *LEAN], standalone_mode=False)
        printed = self._capsys.readouterr()
        return code, json.loads(printed.out) if "--json" in words else printed.out, printed.err

    @property
    def calls(self):
        return len(self.project.calls) if (self.project.path / "calls.log").exists() else 0

    @property
    def ledger(self):
        return read_campaign(self.out)


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


@pytest.fixture
def campaigner(project, capsys, monkeypatch):
    """Drawing the report takes longer than these campaigns do, so one test alone asks for it."""
    monkeypatch.setattr("pytest_geode._commands.campaign.run.write_campaign", lambda out: None)
    return Campaigner(project, capsys)
