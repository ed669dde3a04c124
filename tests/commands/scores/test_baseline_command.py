"""`baseline` through real pytest runs of a project's evals."""

from pathlib import Path

import pytest

from pytest_geode._project.baseline import load_baseline
from tests.sample_project import DIM

FILE = Path("evals/baseline.json")

pytestmark = pytest.mark.usefixtures("lean")


def test_a_baseline_stands_in_for_the_champion(geode, project):
    ran = geode("baseline", "-n", 2)
    assert (ran.code, "scored 30 of 30 audits (6 seeds × 5)" in ran.out) == (0, True), ran
    assert load_baseline(FILE).means == pytest.approx({DIM: 5}, abs=0.4)
    assert geode("rank", FILE, "--json").json["dims"] == geode("rank", "--json").json["dims"]

    project.scaffolds(champion=5, candidate=8)
    gated = project.run("evals", f"--geode-champion=baseline:{FILE}", "--geode-k=5")
    assert (gated.ret, "REJECTED" in gated.stdout.str()) == (1, True)

    geode("export", "run.csv", "--run", 2)
    for candidate in ("store@candidate", "store@run:2", "run.csv"):
        assert geode("compare", FILE, candidate, "--json").json["outcome"] == "rejected"
    assert "store@run:2/candidate" in geode("rank", "store@run:2/champion").err


def test_unscored_audits_are_kept_and_a_higher_k_pays_only_for_the_rest(geode, project):
    project.evals('assert (audit.seed.id, audit.replicate) != ("s1", 2), "the agent crashed"')
    ran = geode("baseline", "-k", 2)
    assert (ran.code, "s1 has 1" in ran.err, "the agent crashed" in ran.err) == (4, True, True)
    assert not FILE.exists()
    assert "12 came from the store" in geode("baseline", "-k", 3).out
    seed = load_baseline(FILE).seeds["s1"]
    assert (seed.scores[DIM][1], seed.unscored, len(project.calls)) == (None, {2: "audit"}, 18)


def test_a_run_that_stops_early_writes_nothing(geode, project):
    project.evals("score = 11")
    ran = geode("baseline")
    assert (ran.code, "out of range" in ran.err, FILE.exists()) == (4, True, False), ran


def test_an_interrupted_measurement_writes_nothing_and_exits_2(geode, project):
    project.evals("os.kill(os.getpid(), 2)")
    ran = geode("baseline")
    assert (ran.code, "1 of 30 audits are stored" in ran.err, FILE.exists()) == (2, True, False), (
        ran
    )


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("-k", 1), "at least 2"),
        (("--out", "notes.json"), "will not be overwritten"),
        (("--out", "baseline.csv"), "must end in .json"),
    ],
)
def test_bad_input_is_refused_before_any_audit(geode, project, args, message):
    project.write("notes.json", "{}")
    ran = geode("baseline", *args)
    assert (ran.code, message in ran.err, Path("calls.log").exists()) == (4, True, False)


def test_marked_tests_need_no_settings_to_be_measured_and_planned(geode, repository):
    repository.start()
    assert geode("baseline", "-k", 2).code == 0
    assert list(geode("rank", "--json").json["dims"]) == ["passed"]
    assert geode("plan", "--margin", "passed=0.1", "--json").json["pool"]["dim"] == "passed"
    repository.write("agent.py", "def double(number): return 0\n")
    assert repository.gate() == "rejected"
    assert geode("compare", "store@champion", "store@candidate").code == 1
