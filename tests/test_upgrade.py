"""What release 0.1.0 stored must open whole. The archive is a project that it ran in."""

import csv
import json

import pytest

from pytest_geode import read_campaign
from pytest_geode._project.baseline import load_baseline
from pytest_geode._project.store import Store
from tests.sample_project import LEAN


def test_the_store_keeps_every_audit_run_and_scaffold(released):
    with (released / "audits.csv").open(newline="") as file:
        exported = list(csv.DictReader(file))
    with Store.open(released / ".geode") as store:
        audits, runs = list(store.audits(transcripts=True)), store.runs()
        scaffolds = [store.scaffold(digest) for digest in {audit.scaffold for audit in audits}]
    assert len(audits) == len(exported) == 246
    for audit, row in zip(audits, exported, strict=True):
        assert (audit.seed, audit.replicate) == (row["seed"], int(row["replicate"]))
        if row["failure"]:
            assert audit.result.failure.message == "the agent gave up"
        else:
            assert audit.result.scores == {"broken_tool_use": float(row["broken_tool_use"])}
            assert audit.result.reasons == {"broken_tool_use": "simulated"}
            assert audit.result.transcript.replies[0].content.startswith("Reply 0.")
            assert audit.result.usage["target"].cost == 0.01
    assert len(runs) == 15
    outcomes = [verdict.outcome for run in runs[::-1][:2] for verdict in run.verdicts.values()]
    assert outcomes == ["accepted", "rejected"]
    assert all(scaffold.files for scaffold in scaffolds)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("runs", "proposals/3-worse against evals/scaffold"),
        ("show 36", "Reply 0."),
        ("report 2", "report"),
        ("report finished", "report"),
        ("rank store@run:1/champion", "broken_tool_use"),
    ],
)
def test_the_commands_read_it(released, geode, command, expected):
    ran = geode(*command.split())
    assert ran.code == 0, ran.err
    assert expected in ran.out


def test_the_baseline_keeps_every_replicate(released):
    path = released / "evals/baseline.json"
    written = json.loads(path.read_text())["seeds"]
    baseline = load_baseline(path)
    assert len(baseline.audits) == 16
    assert {name: seed.scores for name, seed in baseline.seeds.items()} == {
        name: seed["scores"] for name, seed in written.items()
    }


def test_the_baseline_still_stands_in_for_the_champion(released, pytester):
    result = pytester.runpytest_inprocess(
        *LEAN, "evals", "--geode-champion=baseline:evals/baseline.json", "--geode-dry-run"
    )
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*against the baseline of*"])


def test_a_finished_ledger_keeps_its_trials(released):
    campaign = read_campaign("finished")
    assert len(campaign.trials) == 3
    assert len(campaign.arms["gate"].promoted) == 1
    assert campaign.conclusion.words


def test_a_stopped_ledger_resumes(released, geode):
    before = (released / "stopped/ledger.jsonl").read_text()
    options = "--cycles 3 --proposals proposals --effect 2 --k 2 --seed 1 --out stopped"
    ran = geode("campaign", *options.split(), "--", *LEAN)
    assert ran.code == 0, ran.err
    assert (released / "stopped/ledger.jsonl").read_text().startswith(before)
    assert len(read_campaign("stopped").trials) == 3


def test_the_manifest_still_describes_its_pool(released, geode):
    ran = geode("seeds", "check", "pools/working", "--strict", "--json")
    assert ran.code == 0, ran.out
    written = json.loads((released / "pools/working/manifest.json").read_text())
    assert ran.json["manifest"] == written
