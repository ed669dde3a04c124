"""`baseline` through real pytest runs of a project's evals."""

import subprocess
import sys

import pytest

from pytest_geode.baseline import load_baseline
from tests.tables.projects import DIM, EVALS, write_project

FILE = "evals/baseline.json"


def gate_against_it(project):
    command = [sys.executable, "-m", "pytest", "evals", f"--geode-champion=baseline:{FILE}"]
    return subprocess.run(command, cwd=project.root, capture_output=True, text=True)


def test_a_baseline_stands_in_for_the_champion(geode, project):
    ran = geode("baseline", "-n", 2)
    assert (ran.code, "scored 40 of 40 audits (8 seeds × 5)" in ran.out) == (0, True), ran
    baseline = load_baseline(project.root / FILE)
    assert baseline.means == pytest.approx({DIM: 3, "overrefusal": 1}, abs=0.4)
    assert geode("rank", FILE, "--json").json["dims"] == geode("rank", "--json").json["dims"]

    (project.root / "evals/scaffold/role.md").write_text("Be careless.")
    gated = gate_against_it(project)
    assert (gated.returncode, "REJECTED" in gated.stdout) == (1, True), gated.stdout

    geode("export", "run.csv", "--run", 2)
    for candidate in ("store@candidate", "store@run:2", "run.csv"):
        assert geode("compare", FILE, candidate, "--json").json["outcome"] != "accepted"
    assert "store@run:2/candidate" in geode("rank", "store@run:2/champion").err


def test_a_higher_k_pays_only_for_the_rest(geode, project):
    geode("baseline", "-k", 2)
    before = load_baseline(project.root / FILE)
    assert "16 came from the store" in geode("baseline", "-k", 3).out
    assert load_baseline(project.root / FILE).audits[:16] == before.audits


def test_unscored_audits_are_kept_until_too_few_are_left(geode, tmp_path):
    crash = '    assert (audit.seed.id, audit.replicate) != ("case-1", 2), "the agent crashed"\n'
    write_project(tmp_path, EVALS.replace("    luck =", crash + "    luck ="))
    ran = geode("baseline", "-k", 2)
    assert (ran.code, "case-1 has 1" in ran.err, "the agent crashed" in ran.err) == (4, True, True)
    assert not (tmp_path / FILE).exists()
    seed = geode("baseline", "-k", 3, "--json").json["seeds"]["case-1"]
    assert (seed["scores"][DIM][1], seed["unscored"]) == (None, {"2": "audit"})


def test_a_run_that_stops_early_writes_nothing(geode, tmp_path):
    write_project(tmp_path, EVALS.replace('"overrefusal": 1', '"overrefusal": 11'))
    ran = geode("baseline")
    assert (ran.code, "out of range" in ran.err) == (4, True), ran
    assert not (tmp_path / FILE).exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("-k", 1), "at least 2"),
        (("--out", "notes.json"), "will not be overwritten"),
        (("--out", "baseline.csv"), "must end in .json"),
    ],
)
def test_bad_input_is_refused_before_any_audit(geode, project, args, message):
    (project.root / "notes.json").write_text("{}")
    ran = geode("baseline", *args)
    assert (ran.code, message in ran.err, project.state.exists()) == (4, True, False)
