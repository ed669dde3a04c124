"""Which stored audits the commands take, and how they leave the store."""

import csv
import io

import pytest

import pytest_geode
from pytest_geode._models.budget import Budget
from pytest_geode._project.project import Project
from pytest_geode._project.runs import PILOT
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._run.job import Job, Measurement
from pytest_geode._run.job_runner import JobRunner
from tests.commands.scores.stores import store_runs
from tests.sample_project import DIM, LEAN

OLD, NEW = "aaaa1111bbbb", "cccc2222dddd"


@pytest.fixture
def stored(project):
    store_runs("first", "champion", OLD, [4, 4, 4])
    store_runs("first", "candidate", "eeee3333ffff", [9, 9, "=1+1 crashed"])
    store_runs("second", "champion", OLD, [4, 5])
    store_runs("second", "candidate", NEW, [2, 2, 2, 2, 2, 2])
    return project


def mean(ran):
    return ran.json["audits"], pytest.approx(ran.json["dims"][DIM]["mean"])


def test_the_latest_champion_is_ranked_over_all_its_comparisons(geode, stored):
    ran = geode("rank", "--json")
    assert mean(ran) == (30, 4.2)
    assert "champion scaffold aaaa1111; 54 others are left out" in ran.json["notes"][0]


def test_exports_that_overlap_count_each_audit_once(geode, stored):
    geode("export", "out/monday.csv")
    geode("export", "out/tuesday.jsonl")
    assert mean(geode("rank", "out", "store", "--json")) == (30, 4.2)


def test_noise_that_whole_runs_share_cancels_only_side_by_side(geode, project):
    for comparison_id, arm, scaffold, levels in (
        ("gate", "champion", OLD, [3, 5, 7, 9]),
        ("gate", "candidate", NEW, [2, 3, 5, 7]),
        ("later", "candidate", "eeee3333", [7, 2, 5, 3]),
    ):
        store_runs(comparison_id, arm, scaffold, levels)
    codes = [
        geode("compare", "store@aaaa", f"store@{name}", "--target", DIM).code
        for name in ("cccc", "eeee")
    ]
    assert codes == [0, 1]


def test_a_run_that_cannot_exist_is_named(geode, stored):
    ran = geode("export", "--run", 10**20)
    assert (ran.code, "holds no run" in ran.err) == (4, True)


def test_selectors(geode, stored):
    assert mean(geode("rank", "store@candidate", "--json")) == (36, 2)
    failed = geode("rank", "store@eeee", "--json")
    assert mean(failed) == (18, 9)
    assert list(failed.json["unscored"]) == ["=1+1 crashed"]
    unknown = geode("rank", "store@nothing")
    assert unknown.code == 4
    assert "candidate, champion, cccc2222 (36 audits)" in unknown.err


def test_a_scaffold_is_found_by_its_files(geode, stored):
    assert "no stored audits as it is now" in geode("rank", "store@evals/scaffold").err
    digest = Snapshot.read(stored.path / "evals/scaffold").digest
    store_runs("third", "candidate", digest, [6, 6])
    assert mean(geode("rank", "store@evals/scaffold", "--json")) == (12, 6)


def test_other_pools_and_edited_seeds_stay_out(geode, stored):
    store_runs("held out", "champion", OLD, [9], seed="secret")
    (stored.path / "seeds/s0.md").write_text("Something else.")
    assert geode("rank", "--json").json["audits"] == 25


def test_the_pilots_that_chose_the_seeds_stay_out(geode, project):
    with JobRunner.for_command(Project.find(), LEAN) as runner:
        runner.run(Job(measurements=(Measurement(name=PILOT, k=2),)), Budget(1))
    assert geode("rank", "--json").json["audits"] == 0
    assert geode("rank", "store@run:1", "--json").json["audits"] == 12


def test_one_scaffold_under_another_judge_is_not_pooled_or_compared(geode, stored):
    store_runs("third", "champion", OLD, [7, 7], cache_key="other", scoring_config="new judge")
    assert mean(geode("rank", "--json")) == (12, 7)
    ran = geode("compare", "store@champion", "store@candidate")
    assert (ran.code, "not scored alike" in ran.err) == (4, True)


def test_the_arms_of_an_a_a_check_are_kept_apart(geode, project):
    store_runs("same", "champion", OLD, [4, 4])
    store_runs("same", "candidate", OLD, [5, 5])
    [dim] = geode("compare", "store@champion", "store@candidate", "--json").json["dims"]
    assert (dim["champion"], dim["candidate"]) == pytest.approx((4, 5))


def test_compare_wants_to_know_which_scaffold(geode, stored):
    assert "several scaffolds" in geode("compare", "store", "store@candidate").err
    ran = geode("compare", "store@champion", "store@candidate", "--target", DIM)
    assert (ran.code, "its own verdict" in ran.out) == (0, True)


def test_a_scaffold_is_not_compared_with_itself_under_another_name(geode, stored):
    ran = geode("compare", "store@aaaa", "store@champion")
    assert (ran.code, "hold the same audits" in ran.err) == (4, True)


def test_arms_follow_the_latest_run_even_if_it_added_no_audit(geode, project):
    for candidate in (3, 7, 3):
        project.scaffolds(champion=5, candidate=candidate)
        project.run("evals", "--geode-k=5")
    assert project.calls == []
    assert pytest_geode.rank("store@candidate").dims[DIM].mean == pytest.approx(3, abs=0.4)


def test_plan_takes_time_and_cost_from_the_store(geode, stored):
    fixed = geode("plan", "--json").json["fixed"]
    assert (fixed["seconds"], fixed["cost"]) == (fixed["audits"] * 0.5, fixed["audits"] * 0.25)


def test_scores_of_a_dim_since_given_another_range_are_refused(geode, stored):
    with (stored.path / "pyproject.toml").open("a") as settings:
        settings.write(f"[tool.geode.dims.{DIM}]\nmin = 0\nmax = 1\n")
    assert "out of range" in geode("rank").err


@pytest.mark.parametrize("name", ["all.csv", "all.jsonl"])
def test_an_export_reads_back_like_the_store(geode, stored, name):
    assert geode("export", name, "--json").json["audits"] == 84
    for selector in ("", "@candidate", "@eeee"):
        read, kept = (pytest_geode.rank(where + selector) for where in (name, "store"))
        assert (read.dims, read.seeds, read.unscored) == (kept.dims, kept.seeds, kept.unscored)
    assert geode("compare", f"{name}@champion", "store@candidate").code == 0


def test_an_export_keeps_formulas_as_text(geode, stored):
    rows = list(csv.DictReader(io.StringIO(geode("export").out)))
    assert {(row["failure"], row[DIM]) for row in rows if row["failure"]} == {("'=1+1 crashed", "")}


def test_a_failed_export_leaves_the_file_alone(geode, project):
    (project.path / "all.csv").write_text("earlier")
    ran = geode("export", "all.csv")
    assert (ran.code, "no audits are stored" in ran.err) == (4, True)
    assert (project.path / "all.csv").read_text() == "earlier"
    assert "End it in .csv or .jsonl" in geode("export", "all.xlsx").err
