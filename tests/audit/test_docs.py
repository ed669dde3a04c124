"""The examples, and what the pages on audits and on agents tell readers to copy or run."""

import shutil

import pytest

from pytest_geode._project.project import Project
from tests.commands.scores.logs import sample, write_log
from tests.sample_project import LEAN, said
from tests.snippets import ROOT, snippets


@pytest.fixture
def examples(pytester):
    ignore = shutil.ignore_patterns(".*", "__pycache__")
    return shutil.copytree(ROOT / "examples", pytester.path / "examples", ignore=ignore)


def example_files():
    patterns = ("*/*.toml", "*/*.py", "*/evals/*.py", "seeds/*/*.md")
    return [path.read_text() for glob in patterns for path in (ROOT / "examples").glob(glob)]


@pytest.mark.parametrize("line", snippets("docs/own-agent.md", "sh")[0].splitlines())
def test_each_example_accepts_its_candidate(examples, pytester, monkeypatch, line):
    _, folder, _, command = line.split()
    monkeypatch.chdir(folder)
    result = pytester.runpytest_inprocess(*LEAN)
    assert (command, result.ret) == ("pytest", 0)
    assert "ACCEPTED" in said(result)


def test_the_pages_quote_the_examples():
    own = [*snippets("docs/own-agent.md", "python"), *snippets("docs/own-agent.md", "toml")]
    audits = [snippets("docs/audits.md", language)[0] for language in ("toml", "markdown")]
    for snippet in (*own, *audits):
        assert any(snippet in text for text in example_files()), snippet


def test_the_hosted_example_has_a_dry_run(examples, pytester, monkeypatch, standin):
    monkeypatch.chdir(examples / "model")
    for provider, path in (("OPENAI", "/v1"), ("ANTHROPIC", "")):
        monkeypatch.setenv(f"{provider}_BASE_URL", standin.url + path)
    _, *arguments = snippets("docs/audits.md", "sh")[0].split()
    assert "cost at most $" in said(pytester.runpytest_inprocess(*LEAN, *arguments))
    assert not standin.requests


def test_the_dims_and_commands_of_the_audits_page(shop, geode):
    shop.project.write("dims/jargon.md", snippets("docs/audits.md", "markdown")[1])
    shop.settings('rubric = "dims"\n' + snippets("docs/audits.md", "toml")[1])
    shop.run()
    assert {"jargon", "names_next_step"} < set(shop.project.stored[0].result.scores)
    assert Project.find().dims["jargon"].guarded
    (shop.project.path / "logs").mkdir()
    write_log(shop.project.path / "logs" / "old.eval", [sample("a")])
    for command in snippets("docs/audits.md", "sh")[1:]:
        assert geode(*command.split()[1:]).code == 0
    exec(snippets("docs/audits.md", "python")[0], {})
