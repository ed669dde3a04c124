import random
import re
import shlex
import subprocess
from types import SimpleNamespace

import pytest

from pytest_geode._commands.campaign.ledger import read_campaign
from pytest_geode._commands.cli.campaign import campaign
from pytest_geode._project.project import Project
from pytest_geode._project.snapshot import Snapshot
from tests.sample_project import COMMAND
from tests.snippets import ROOT, snippets

PAGE = "docs/campaigns.md"


def run(line, **where):
    words = shlex.split(line)
    program = [COMMAND] if words[0] == "pytest-geode" else words[:1]
    subprocess.run([*program, *words[1:]], check=True, **where)


def test_the_page_lists_every_option():
    table = (ROOT / PAGE).read_text(encoding="utf-8").partition("## Options")[2]
    options = {flag for param in campaign.params for flag in param.opts if flag.startswith("--")}
    assert set(re.findall(r"`(--[a-z-]+)", table.partition("\n## ")[0])) == options


def test_the_mutators_settings_load(project):
    project.settings(*snippets(PAGE, "toml"))
    assert Project.load(project.path).settings.models.mutator.api == "anthropic"


def test_the_search_and_the_proposer_of_the_page_run():
    random.seed(0)
    exec("\n".join(snippets(PAGE, "python")[1:]), names := {})
    assert names["found"].champion >= 3
    own = Snapshot(name="s", is_file=False, files={"prompt.md": b"one\ntwo\n"})
    proposal = names["Shorten"]().propose(own, SimpleNamespace(tried=[]))
    assert proposal.files == {"prompt.md": b"two\n"}


@pytest.mark.slow
def test_the_commands_and_the_snippet_run(campaigner, project, capsys):
    campaigner.offer(better="2 better")
    start, borrow = (block.splitlines() for block in snippets(PAGE, "sh")[:2])
    for line in (*borrow, *start[:-1]):
        run(line)
    exec(snippets(PAGE, "python")[0], {})
    assert capsys.readouterr().out.startswith("['better']\nThe search proved a gain")
    assert read_campaign("gate-only").arms["never"].borrowed_from == "controls"
    run(start[-1])
    assert (project.path / "evals/scaffold/prompt.md").read_text() == "2 better\n"
