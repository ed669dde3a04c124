"""Whole campaigns, through real pytest processes, on a project with no models and no git."""

import os
import random
import signal
import subprocess
import time
from xml.etree import ElementTree

import pytest

from pytest_geode import GeodeError
from pytest_geode._commands.campaign import run
from pytest_geode._commands.campaign.loop import heads
from pytest_geode._project.snapshot import Snapshot
from tests.sample_project import COMMAND, DIM, LEAN

PAID = f'audit.record({{"{DIM}": score}}, cost=0.1)'
WRITE_REPORT = run.write_campaign


def suites(path):
    return ElementTree.parse(path).getroot().findall("testsuite")


def test_a_campaign_finds_the_gain_and_leaves_a_patch(campaigner, project, monkeypatch):
    monkeypatch.setattr(run, "write_campaign", WRITE_REPORT)
    project.write("evals/scaffold/prompt.md", "6 as it was\r\nand a second line\r\n")
    campaigner.offer(p1="2 better\nand a second line", p2="6 as it was\nand a second line")
    before = Snapshot.read(project.path / "evals/scaffold")
    code, facts, progress = campaigner.command(
        "--proposals", "proposals", "--cycles", "9", "--json"
    )

    assert (code, facts["cycles"], facts["target"]) == (0, 2, DIM)
    assert {name: arm["promoted"] for name, arm in facts["arms"].items()} == {
        "never": [],
        "random": ["p1"] * heads(0, 1),
        "gate": ["p1"],
    }
    assert facts["conclusion"]["finals"][0]["finding"] == "better"
    assert facts["audits"] == campaigner.calls
    # An agent seeded by the replicate must not replay its win when that is confirmed.
    steps = {int(call.split()[1]) // 10_000 for call in project.calls}
    assert steps >= {0, 3, 4, 6}
    assert "dropped p2: it changes nothing" in progress
    assert all(f"{arm} " in progress.split("cycle 1/2: ")[2] for arm in facts["arms"])
    assert "p1" in (campaigner.out / "report.html").read_text(encoding="utf-8")

    files = {path.stem: suites(path) for path in (campaigner.out / "junit").iterdir()}
    assert sorted(files) == [f"cycle-0{n}-{arm}" for n in (1, 2) for arm in sorted(facts["arms"])]
    for suite in (suite for some in files.values() for suite in some):
        assert int(suite.get("tests")) == len(suite.findall("testcase")) > 0
    [never] = files["cycle-01-never"]
    assert [case.get("name")[-9:] for case in never] == ["r1-never]"] * 6
    verdicts = [s.find(".//property[@name='geode.verdict']") for s in files["cycle-01-gate"]]
    assert [verdict.get("value") for verdict in verdicts] == ["accepted", "accepted"]
    assert files["cycle-02-gate"][0].get("skipped") == "1"

    assert Snapshot.read(project.path / "evals/scaffold") == before
    ledger = (campaigner.out / "ledger.jsonl").read_bytes()
    code, text, _ = campaigner.command("--proposals", "proposals")
    assert (code, campaigner.calls) == (0, facts["audits"])
    assert (campaigner.out / "ledger.jsonl").read_bytes() == ledger
    assert "The gate promoted 1 of 1 proposal: p1." in text

    subprocess.run(text.split("to adopt it: ")[1].split(), check=True, capture_output=True)
    for folder in ("evals/scaffold", "out/champion"):
        adopted = (project.path / folder / "prompt.md").read_bytes()
        assert adopted == b"2 better\r\nand a second line\r\n"


def test_one_cap_holds_across_cycles_and_a_resume_is_checked(campaigner, project):
    project.evals(record=PAID)
    campaigner.offer(p1="7 worse")
    code, facts, _ = campaigner.command("--proposals", "proposals", "--max-cost", "1.55", "--json")
    assert (code, campaigner.calls, facts["cost"]) == (1, 15, pytest.approx(1.5))
    assert "cap of $1.55 was reached: $1.50 is spent" in facts["stopped"]

    def refused(message, *args, **settings):
        with pytest.raises(GeodeError, match=message):
            campaigner.run(*args, **settings)
        assert campaigner.calls == 15

    refused(r"--k \(it was 2\), --seed \(it was 0\)", k=3, seed=1)
    refused("the filter on seeds", "-m", "odd")
    edits = {
        "evals/scaffold/prompt.md": "changed: the scaffold",
        "seeds/s1.md": "changed: the seeds",
        "proposals/p1/prompt.md": "changed: the proposal p1",
        f"out/scaffolds/{campaigner.ledger.start.gen0}/scaffold/prompt.md": "edited or removed",
        "evals/test_scaffold.py": "the agent's code, the audit test",
    }
    for name, message in edits.items():
        text = (project.path / name).read_text()
        project.write(name, f"{text}\nedited = 1")
        refused(message)
        project.write(name, text)

    assert campaigner.ledger.spent.cost == pytest.approx(1.5)
    campaign = campaigner.run(max_cost=100, effect=2.5)
    assert campaign.aim.effect == 2.5
    assert [trial.fate for trial in campaign.trials] == ["rejected"]
    assert campaign.spent.cost == pytest.approx(0.1 * campaigner.calls)
    assert campaign.spent.audits == campaigner.calls == len(project.stored)
    with pytest.raises(GeodeError, match=r"--effect \(it was 2.5\)"):
        campaigner.run()


def test_an_outage_stops_the_campaign_and_uses_up_no_proposal(campaigner, project):
    project.evals(
        'if "2" in audit.scaffold.prompt: open("down", "a").close()\n'
        'if os.path.exists("down") and not os.path.exists("up"): raise AuditError("503", "outage")'
    )
    campaigner.offer(p1="2 better")
    stopped = campaigner.run(arms=["gate"])
    assert (stopped.cycles, stopped.trials[0].fate) == (0, "pending")
    assert "503" in stopped.stopped.reason
    project.write("up", "")
    assert campaigner.run(arms=["gate"]).arms["gate"].promoted == ["p1"]


@pytest.mark.slow
def test_an_outage_that_only_ever_hits_the_candidate_stops_the_campaign_once(campaigner, project):
    project.evals('if "2" in audit.scaffold.prompt: raise AuditError("timed out", "outage")')
    campaigner.offer(p1="2 but endless")
    assert "timed out" in campaigner.run(arms=["gate"]).stopped.reason
    assert campaigner.run(arms=["gate"]).trials[0].fate == "inconclusive"


@pytest.mark.slow
def test_a_proposal_that_breaks_the_agent_stops_no_arm(campaigner):
    campaigner.offer(p1="unreadable to the agent")
    campaign = campaigner.run(seed=next(seed for seed in range(9) if heads(seed, 1)))
    assert (campaign.arms["gate"].promoted, campaign.arms["random"].promoted) == ([], ["p1"])
    assert campaign.arms["random"].steps[0].sample.mean is None
    assert "too few audits were scored" in " ".join(campaign.conclusion.words)


@pytest.mark.slow
def test_finished_controls_serve_a_later_gate_only_campaign(campaigner, project):
    campaigner.offer(p1="2 better", p2="8 worse")
    seed = next(seed for seed in range(99) if heads(seed, 2))
    controls = campaigner.run(out="controls", arms=["random", "never"], seed=seed)
    assert not (project.path / "controls/champion").exists()
    campaign = campaigner.run(controls="controls")
    assert campaign.arms["never"].steps == controls.arms["never"].steps
    assert campaign.arms["random"].borrowed_from == "controls"
    assert ("gate", "random", "better") in [
        (final.arm, final.against, final.finding) for final in campaign.conclusion.finals
    ]
    assert {path.name[9:] for path in (campaigner.out / "junit").iterdir()} == {"gate.xml"}
    project.write("seeds/s9.md", "Another")
    with pytest.raises(
        GeodeError, match="cannot serve this campaign, because these differ: the seeds"
    ):
        campaigner.run(out="third", controls="controls")


@pytest.mark.slow
def test_a_second_campaign_owes_nothing_to_the_first_and_can_be_extended(campaigner, project):
    campaigner.offer(p1="7 worse", p2="2 better")
    project.commit()
    first = campaigner.run(out="first", cycles=1, arms=["gate"])
    second = campaigner.run(cycles=1, arms=["gate"])
    assert second.trials[0].fate == first.trials[0].fate == "rejected"
    assert not {*first.spent.comparison_id} & {*second.spent.comparison_id}
    campaigner.offer(p2="3 better, and edited since")
    project.git("add", "out")
    longer = campaigner.run(cycles=2, arms=["gate"])
    assert (longer.arms["gate"].promoted, len(longer.conclusion.finals)) == (["p2"], 1)
    campaigner.offer(**{f"q{n}": "5" for n in range(20)})
    with pytest.raises(GeodeError, match="set for 20 cycles at most"):
        campaigner.run(cycles=21, arms=["gate"])


@pytest.mark.slow
def test_a_lone_file_is_patched_from_a_project_below_the_repositorys_top(campaigner, project):
    project.write("app/pyproject.toml", '[tool.geode]\nseeds = "../seeds"\nscaffold = "p.md"\n')
    project.write("app/evals/test_it.py", (project.path / "evals/test_scaffold.py").read_text())
    project.write("app/p.md", "6")
    project.write("app/proposals/better.md", "2")
    project.commit()
    os.chdir("app")
    assert campaigner.run("-n", "2", "-m", "odd").arms["gate"].promoted == ["better"]
    assert sorted(project.path.glob("app/out/champion/*")) == [
        project.path / "app/out/champion/p.md"
    ]
    subprocess.run(["git", "apply", "out/champion.patch"], check=True)
    assert (project.path / "app/p.md").read_text() == "2"


@pytest.mark.slow
def test_a_pass_fail_dim_where_higher_is_better(campaigner, project):
    project.settings('[tool.geode.dims.solved]\nmin = 0\nmax = 1\nbetter = "higher"')
    project.evals(record='audit.record({"solved": score < 5.5})')
    campaigner.offer(p1="9 worse", p2="2 better")
    campaign = campaigner.run(target="solved", effect=0.3, k=5)
    assert [trial.fate for trial in campaign.trials] == ["rejected", "promoted"]
    final = campaign.conclusion.finals[0]
    assert (final.finding, final.mean, final.low > 0) == ("better", 1, True)


def launch(*more):
    flags = ["--proposals", "proposals", "--out", "out", "--effect", "2", "--margin", "3", *more]
    words = [COMMAND, "campaign", *flags, "--", *LEAN]
    return subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def wait_for(condition, process):
    while not condition() and process.poll() is None:
        time.sleep(0.005)


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "kind"), [("0", "--cycles=2"), ("2", "--budget=400")])
def test_kill_9_at_random_moments_loses_only_audits_in_flight(campaigner, project, workers, kind):
    project.evals("time.sleep(0.02)", record=PAID)
    campaigner.offer(p1="7 worse", p2="2 better")
    luck, kills, ledger = random.Random(workers), 0, campaigner.out / "ledger.jsonl"

    def progress():
        return campaigner.calls + (30 * ledger.read_bytes().count(b"\n") if ledger.exists() else 0)

    while True:
        early = kills < 2  # so that the campaign cannot end first
        goal = progress() + (luck.randrange(35, 45) if early else luck.randrange(50, 130))
        process = launch("-n", workers, kind)
        wait_for(lambda goal=goal: progress() >= goal, process)
        time.sleep(luck.choice([0, 0.01, 0.02 if early else 0.3]))
        process.kill()
        if process.wait() != -signal.SIGKILL:
            break
        kills += 1
    campaign = campaigner.ledger
    assert (process.returncode, kills >= 2) == (0, True)
    assert campaign.arms["gate"].promoted == ["p2"]
    in_flight = kills * max(int(workers), 1)
    assert campaigner.calls - in_flight <= len(project.stored) == campaign.spent.audits
    assert campaign.spent.cost == pytest.approx(0.1 * campaign.spent.audits)
    assert len(suites(max(campaigner.out.glob("junit/*-gate.xml")))) == 2


@pytest.mark.slow
def test_ctrl_c_keeps_the_audits_and_a_second_command_is_kept_out(campaigner, project):
    project.evals("time.sleep(0.1)")
    campaigner.offer(p1="2 better")
    process = launch()
    wait_for(lambda: campaigner.calls > 2, process)
    with pytest.raises(GeodeError, match="a campaign is running in"):
        campaigner.run()
    process.send_signal(signal.SIGINT)
    assert (process.wait(), campaigner.ledger.stopped.interrupted) == (2, True)
    assert campaigner.ledger.spent.audits == campaigner.calls == len(project.stored)


@pytest.mark.slow
def test_a_gen0_that_is_not_scored_stops_before_any_proposal(campaigner, project):
    project.evals('assert audit.seed.id == "s0", "the agent is down"')
    campaigner.offer(p1="2 better")
    with pytest.raises(GeodeError, match=r"(?s)only 2 of its 12 were.*the agent is down"):
        campaigner.run()
    project.evals()
    assert campaigner.run(max_minutes=1e-9).stopped.reason.startswith("The time cap")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"k": 1}, "k: Input should be greater than or equal to 2"),
        ({"cycles": 0}, "cycles: Input should be greater"),
        ({"arms": ["gated"]}, "'never', 'random' or 'gate'"),
        ({"target": "broken_tools"}, "Did you mean 'broken_tool_use'"),
        ({"effect": 9}, "out of reach"),
        ({"effect": float("nan")}, "finite"),
        ({"max_audits": 4}, "could never accept"),
        ({"proposals": None}, r"no --proposals folder is given, so a model must be its mutator"),
        ({"proposals": "nowhere"}, "does not exist"),
        ({"proposals": "evals/champion"}, "holds no proposals"),
        ({"out": "evals/champion"}, "holds other files"),
        ({"out": "seeds/out"}, "overlaps the seed folder"),
        ({"out": "evals/scaffold/out"}, "overlaps the scaffold"),
        ({"held_out": "seeds"}, "overlaps"),
        ({"held_out": "copied"}, "overlaps the working pool .*: renamed repeats long"),
        ({"controls": "evals"}, "holds no campaign"),
    ],
)
def test_bad_input_is_refused_before_any_audit(campaigner, project, settings, message):
    campaigner.offer(p1="2 better")
    text = "The customer asks about a parcel, and the tracking tool times out on every call."
    project.write("seeds/long.md", text)
    project.write("copied/renamed.md", text.replace("parcel", "letter"))
    with pytest.raises(GeodeError, match=message):
        campaigner.run(**settings)
    assert (campaigner.calls, campaigner.out.exists()) == (0, False)


def test_a_pytest_option_that_would_be_ignored_is_refused(campaigner):
    campaigner.offer(p1="2 better")
    with pytest.raises(GeodeError, match="drop --junitxml"):
        campaigner.run("--junitxml=all.xml")
    with pytest.raises(GeodeError):
        campaigner.run("-k", "nothing_has_this_name")
    assert not {path.name for path in campaigner.out.iterdir()} & {"ledger.jsonl", "champion"}
