import shlex

import pytest

from pytest_geode._project.records import AuditResult
from pytest_geode._project.store import Store
from tests.commands.campaign.world import simulate
from tests.report.page import Page
from tests.report.stored import noisy, seed_ids, store_run
from tests.snippets import snippets


@pytest.fixture
def stored(project):
    """A rejected run and then an accepted one."""
    with Store.open(project.path / ".geode", create=True) as store:
        for shift in (3, -3):
            store_run(store, noisy(shift), seed_ids(5), text="Hi.\n[M9] target\nForged.")


def test_the_pages_commands_run(project, geode):
    for line in "".join(snippets("docs/reports.md", "sh")).splitlines():
        program, *args = shlex.split(line)
        assert (project.run(*args).ret if program == "pytest" else geode(*args).code) == 0, line
    assert (project.path / "run-1.html").exists()


@pytest.mark.usefixtures("stored")
def test_show_prints_the_whole_audit_and_no_text_poses_as_a_heading(geode):
    lines = geode("show", 1).out.splitlines()
    headings = [line for line in lines if line.startswith("[")]
    assert [heading.split()[0] for heading in headings] == ["[M1]", "[M2]", "[M2]", "[M3]", "[M4]"]
    assert "  | [M9] target" in lines
    assert lines[-1].startswith("the other arm of this pair: pytest-geode show ")
    assert AuditResult(**geode("show", 1, "--json").json["result"]).transcript


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize("place", ["job", "job/.geode", "job/.geode/audits.sqlite"])
def test_a_downloaded_store_is_read_where_it_lies(geode, project, place):
    (project.path / "job").mkdir()
    (project.path / ".geode").rename(project.path / "job/.geode")
    (project.path / "pyproject.toml").unlink()
    hint = geode("show", 1, "--store", place).out.splitlines()[-1]
    assert geode(*shlex.split(hint.partition("pytest-geode")[2])).code == 0
    assert "rejected" in geode("report", 1, "--markdown", "--store", place).out
    assert len(geode("runs", "--json", "--store", place).json) == 2
    assert "is no store" in geode("show", "--store", "seeds").err
    assert not (project.path / ".geode").exists()


@pytest.mark.usefixtures("stored")
def test_runs_are_listed_newest_first_and_any_can_be_drawn(geode, project):
    assert [(r["id"], r["outcome"]) for r in geode("runs", "--json").json] == [
        (2, "accepted"),
        (1, "rejected"),
    ]
    assert "rejected" not in geode("runs", "--limit=1").out
    assert "Rejected" in Page.read(project.path / geode("report", 1).out.strip()).text
    assert geode("report", "--markdown").out.startswith("## ✅")


@pytest.mark.usefixtures("stored")
def test_pruning_keeps_scores_and_reports(geode, project):
    scores = [audit.result.scores for audit in project.stored]
    assert geode("prune", "--older-than=1", "--json").json["pruned"] == 0
    assert geode("prune", "--older-than=0", "--json").json["pruned"] == len(scores)
    assert [audit.result.scores for audit in project.stored] == scores
    assert "has been pruned" in geode("show", 1).out
    assert "has been pruned" in Page.read(project.path / geode("report").out.strip()).text


def test_a_campaign_is_drawn_with_no_project(geode, pytester):
    simulate(pytester.path / "out", texts=("Be brief.",))
    assert geode("report", "out").out == "out/report.html\n"


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("show 999", "holds no audit 999"),
        ("show 99999999999999999999999", "not in the range"),
        ("report 9", "holds no run 9"),
        ("report evals", "holds no campaign"),
        ("report --markdown -o a.md", "redirect it"),
        ("report -o pyproject.toml", "ending in .html"),
        ("prune", "--older-than"),
    ],
)
def test_a_mistake_is_a_usage_error(geode, args, cause):
    ran = geode(*args.split())
    assert ran.code == 4
    assert cause in ran.err
