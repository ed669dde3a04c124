"""Campaigns by --budget: on a simulated agent, and through the command."""

import json
import random
import re
import shutil
import sys
import threading
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from pytest_geode import GeodeError, Proposal, read_campaign, run_campaign
from pytest_geode._commands.campaign.tables import pool_tables, tables_text
from pytest_geode._commands.campaign.wording import summary, write_campaign
from pytest_geode._run.pool import ProcessPool
from pytest_geode.errors import StopError, StopReason
from tests.commands.campaign.test_mutator import PRICE, move
from tests.commands.campaign.world import GEN0, TOOLS, proposals, staged
from tests.sample_project import DIM, LEAN
from tests.standin import Say, Tokens

ROOMY = {TOOLS: (6, 0.5)}


class Edits:
    """Adds a section with each text in turn, over and over."""

    fingerprint = "edits"

    def __init__(self, *texts):
        self.texts, self.histories = texts, []

    def propose(self, champion, history):
        self.histories.append(history)
        assert sum(each.fate == "provisional" for each in history.tried) == len(champion.files) - 1
        number = len(history.tried)
        return Proposal("edit", {f"e{number}.md": self.texts[number % len(self.texts)]})


def mixed():
    return Edits("Be kind.", f"gain -1 on {TOOLS}", f"gain 1 on {TOOLS}", "crash")


def search(out, proposer, **options):
    return staged(out, proposer, **{"budget": 400, "effect": 1, "dims": ROOMY} | options)


def test_steps_are_provisional_until_one_proof_on_the_held_out_pool(tmp_path):
    proposer = mixed()
    loop, world = search(tmp_path, proposer, held_out=True)
    campaign = loop.run()
    proof = [each for each in campaign.conclusion.proofs if each.verdict][-1]
    champion = world.folder.get(campaign.arms["gate"].champion)
    assert b"".join(champion.files.values()).count(b"gain 1") >= 2
    assert [n for n, t in enumerate(campaign.trials) if t.fate == "promoted"] == [*proof.steps]
    assert {t.fate for h in proposer.histories for t in h.tried} == {"provisional", "passed over"}
    assert not any("held-out" in repr(history) for history in proposer.histories)

    arms = [arm for _, arm, _, _ in world.rows]
    assert campaign.spent.audits == len(arms) <= 400 - 2 * len(campaign.trials)
    assert 0 < arms.count("never") + arms.count("random") <= 40
    proving = {("check" in a, seed[:-2]) for _, a, seed, _ in world.rows if a.startswith("proof")}
    assert proving == {(False, "held-out"), (True, "working")}
    numbers = [{n for _, a, _, n in world.rows if a.startswith(x)} for x in ("proof", "scaffold")]
    assert not set.intersection(*numbers)
    assert read_campaign(tmp_path) == campaign

    files = sorted(tmp_path.glob("junit/*-gate.xml"))
    assert len(files) == campaign.cycles
    assert ElementTree.parse(files[0]).find(".//testcase[@name='gate']/skipped") is not None
    verdict = ElementTree.parse(files[-1]).find(".//property[@name='geode.verdict']")
    assert verdict.get("value") == "accepted"
    page, kept = (
        write_campaign(tmp_path).read_text(encoding="utf-8"),
        campaign.trials[proof.steps[0]],
    )
    assert "A step is provisional" in page
    assert f"gain {kept.gain:+.2f} on {kept.audits} audits" in page
    assert kept.audits == arms.count(f"scaffold-{proof.steps[0] + 1}")
    [target] = [dim for dim in proof.verdict.dims if dim.name == TOOLS]
    assert f"from {target.champion:.3g} to {target.candidate:.3g}" in campaign.conclusion.words[0]
    left_out = set(campaign.provisional) - set(proof.steps)
    assert (f"leaves out {len(left_out)} " in campaign.conclusion.words[0]) == bool(left_out)
    assert "Every guard held: prefill_susceptibility, " in campaign.conclusion.words[0]

    controls, proved = pool_tables([str(tmp_path)])
    assert (list(controls.arms), proved.seeds[0][:8]) == (["gen-0", "never", "random"], "held-out")
    assert [arm.runs for arm in proved.arms.values()] == [[target.champion], [target.candidate]]


def test_a_gain_on_the_working_seeds_alone_stays_provisional(tmp_path):
    campaign = search(tmp_path, Edits(f"gain 1 on {TOOLS} in working"), held_out=True, budget=200)[
        0
    ].run()
    assert (campaign.arms["gate"].champion, campaign.arms["gate"].promoted) == (GEN0.digest, [])
    assert "provisional" in {trial.fate for trial in campaign.trials}
    assert "proved no gain" in campaign.conclusion.words[0]
    assert "gate (provisional means)" in summary(campaign)
    [pool] = pool_tables([str(tmp_path)])
    assert (pool.arms["gate"].runs, pool.arms["gate"].promotions) == (pool.arms["gen-0"].runs, 0)
    text = " ".join(tables_text([pool]).split())
    assert repr(campaign.conclusion.proofs[-1].verdict) in text
    assert "With no room to improve: prefill_susceptibility." in text


@pytest.fixture(scope="module")
def uncut(tmp_path_factory):
    loop, world = search(tmp_path_factory.mktemp("whole"), mixed(), budget=200)
    return loop.run(), world


@pytest.mark.parametrize("share", [0.2, 0.5, 0.95])
def test_a_search_that_is_cut_off_replays_to_the_same_end(tmp_path, uncut, share):
    expected, whole = uncut
    audits = int(share * len(whole.rows))
    loop, first = search(tmp_path / "cut", mixed(), budget=200)
    audit = first.audit

    def dying(*args):
        if len(first.rows) == audits:
            raise StopError(StopReason.TIME_CAP, "Out of time.")
        return audit(*args)

    first.audit = dying
    assert loop.run().stopped.cause == "time_cap"
    loop, second = search(tmp_path / "cut", proposer := mixed(), budget=200)
    second.rows = first.rows
    resumed = loop.run()
    assert resumed.conclusion.proofs == expected.conclusion.proofs
    assert second.rows.keys() == whole.rows.keys()
    assert len(proposer.histories) == len(expected.trials) - len(first.folder.campaign.trials)


@pytest.mark.parametrize("strays", [False, True], ids=["same steps", "other steps"])
def test_a_search_in_format_2_resumes(tmp_path, uncut, strays):
    expected, whole = uncut
    lines = (
        (whole.folder.out / "ledger.jsonl").read_text(encoding="utf-8").splitlines(keepends=True)
    )
    old = "".join(line for line in lines[:20] if '"entry":"priced"' not in line)
    shutil.copytree(whole.folder.out / "scaffolds", tmp_path / "scaffolds")
    old = old.replace('"format":3', '"format":2').replace(',"barred":[]', "")
    if strays:
        other = expected.trials[1].proposal.scaffold
        old = old.replace(f'"parent":"{GEN0.digest}"', f'"parent":"{other}"', 1)
    (tmp_path / "ledger.jsonl").write_text(old, encoding="utf-8")
    loop, world = search(tmp_path, mixed(), budget=200)
    world.rows = {key: row for key, row in whole.rows.items() if key[1] == "gen0"}
    proofs = loop.run().conclusion.proofs
    assert proofs != ()
    assert (proofs == expected.conclusion.proofs) != strays


def test_ready_made_proposals_are_searched_until_none_is_left(tmp_path):
    offered = proposals(f"gain 1.5 on {TOOLS}", f"gain -2 on {TOOLS}", f"gain 1.5 on {TOOLS}")
    campaign = search(tmp_path, offered, budget=2000)[0].run()
    assert sorted(campaign.arms["gate"].promoted) == ["p1", "p3"]
    assert campaign.spent.audits < 600
    assert len(campaign.trials) > 3
    assert "The search tried 3 proposals." in campaign.conclusion.words[0]


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"../seeds/s0.md": "Easy."}, "not a path that it may change"),
        ({"/etc/x.md": "x"}, "not a path"),
        ({".hidden.md": "x"}, "not a path"),
        ({"role.md/x.md": "x"}, "both a file and a folder"),
        ({"role.md": None}, "it is empty"),
    ],
)
def test_a_proposer_cannot_reach_outside_the_scaffold(tmp_path, files, reason):
    proposer = Edits()
    proposer.propose = lambda champion, history: Proposal("bad", files, cost=0.5)
    campaign = search(tmp_path, proposer)[0].run()
    assert (campaign.stopped.cause, campaign.spent.charged) == ("fatal", 5)
    assert reason in campaign.stopped.reason


def test_a_proposer_that_raises_stops_the_campaign_with_its_error(tmp_path):
    campaign = search(tmp_path, Edits())[0].run()
    assert "The proposer failed: ZeroDivisionError" in campaign.stopped.reason
    assert re.search(r" at \S+test_searching.py:\d+\. Mend", campaign.stopped.reason)


def test_audits_go_on_while_the_proposer_works(tmp_path):
    proposer, audited, overlaps = mixed(), threading.Event(), []
    loop, world = search(tmp_path, proposer, arms=("gate",), budget=150)
    propose, audit = proposer.propose, world.audit

    def slow(champion, history):
        audited.clear()
        overlaps.append(any(overlaps) or audited.wait(0.1))
        return propose(champion, history)

    proposer.propose, world.audit = slow, lambda *args: (audited.set(), audit(*args))[1]
    proofs = loop.run().conclusion.proofs
    assert any(overlaps)
    quick = search(tmp_path / "quick", mixed(), arms=("gate",), budget=150)[0].run()
    assert proofs == quick.conclusion.proofs
    assert "too small for the control arms" not in summary(quick)


def test_a_proposal_is_tried_first_on_the_seeds_that_it_was_written_for(tmp_path):
    proposer, aims = mixed(), []
    propose = proposer.propose

    def aimed(champion, history):
        aims.append(history.failures[-1].seed.id)
        return replace(propose(champion, history), fixes=[aims[-1], "no such seed"])

    proposer.propose = aimed
    loop, world = search(tmp_path, proposer, budget=100)
    world.concurrency = 1
    text = summary(loop.run())
    firsts = {arm: seed for _, arm, seed, _ in reversed(world.rows)}
    assert [firsts[f"scaffold-{n}"] for n in range(1, len(aims))] == aims[:-1] != []
    assert ("too small for the control arms" in text, "mean by cycle" in text) == (True, False)


def test_a_cap_that_ends_the_proposals_is_named_and_the_proof_still_runs(tmp_path, standin):
    standin.respond = lambda seen: Say(
        json.dumps(move(name=f"s{len(standin.requests)}", text=f"gain 1.5 on {TOOLS}")),
        tokens=Tokens(2000, 4000),
    )
    mutator = standin.settings("openai-chat", "mutator", price=PRICE)
    campaign = search(tmp_path, mutator, max_cost=0.04)[0].run()
    assert (bool(campaign.conclusion.proved), 0 < campaign.spent.cost <= 0.04) == (True, True)
    assert "The cost cap, and not --budget, set its length." in campaign.conclusion.words[0]


OWN = """\
from pytest_geode import Proposal

class Nudge:
    fingerprint = "nudge 1"

    def propose(self, champion, history):
        score, count = float(champion.files["prompt.md"].split()[0]), len(history.tried)
        return Proposal("nudge", {"prompt.md": f"{score + (1.5, -1.5)[count % 2]} v{count}"})
"""


def test_the_command_searches_within_a_cost_cap_and_resumes(campaigner, project, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    project.write("mine.py", OWN)
    project.evals(
        'if sum(1 for _ in open("calls.log")) == 40: raise AuditError("no quota", "fatal")',
        record=f'audit.record({{"{DIM}": score}}, cost=0.1)',
    )
    flags = "--budget", "600", "--proposer", "mine:Nudge", "--max-cost", "16", "--json"
    code, facts, _ = campaigner.command(*flags)
    assert (code, facts["stop"]) == (1, "fatal")
    calls = campaigner.calls
    code, facts, progress = campaigner.command(*flags, "--max-cost", str(facts["cost"] + 0.05))
    assert (code, campaigner.calls, "proposals and" in progress) == (1, calls, True)
    code, facts, _ = campaigner.command(*flags)
    assert (code, bool(facts["arms"]["gate"]["promoted"])) == (0, True)
    assert facts["cost"] == pytest.approx(0.1 * facts["audits"])
    assert facts["audits"] == campaigner.calls - 1 == len(project.stored) <= 160
    assert float((campaigner.out / "champion/prompt.md").read_text().split()[0]) <= 3
    assert campaigner.ledger.trials[0].proposal.proposer == "nudge 1"


def test_the_control_arms_take_a_tenth_of_what_the_cost_cap_pays_for(campaigner, project):
    project.evals(record=f'audit.record({{"{DIM}": score}}, cost=0.1)')
    campaigner.offer(p1="2 better")
    flags = "--budget", "5000", "--proposals", "proposals", "--max-cost", "12", "--json"
    code, facts, _ = campaigner.command(*flags, margin=f"{DIM}=3")
    assert (code, facts["arms"]["gate"]["promoted"]) == (0, ["p1"])
    assert facts["cost"] == pytest.approx(0.1 * campaigner.calls)
    done = campaigner.ledger
    assert done.options.margin == {DIM: 3}
    assert 2 * done.sample_size * done.options.cycles == 12


def test_a_commands_audits_run_side_by_side_in_one_process(campaigner, project):
    project.evals(
        "import threading\n"
        'assert threading.current_thread() is not threading.main_thread(), "it runs alone"'
    )
    campaigner.offer(p1="2 better")
    campaign = campaigner.run("--geode-concurrency=4", budget=150)
    assert (campaign.aim.width, campaign.arms["gate"].promoted) == (6, ["p1"])


MARKED = """\
import pathlib, pytest

@pytest.mark.geode
@pytest.mark.parametrize("case", range(60))
def test_answer(case):
    assert case % 10 < int(pathlib.Path("prompt.txt").read_text())
"""


@pytest.mark.slow
def test_marked_tests_are_split_and_searched(pytester, monkeypatch):
    alive, poll = [], ProcessPool.poll

    def counting(pool, *args):
        alive.append(sum(not worker.retired for worker in pool._workers))
        return poll(pool, *args)

    monkeypatch.setattr(ProcessPool, "poll", counting)
    pytester.makefile(".txt", prompt="2")
    pytester.makepyfile(test_agent=MARKED)
    pytester.mkdir("ideas").joinpath("better.txt").write_text("9")
    for number in range(1, 8):
        (pytester.path / f"ideas/a{number}.txt").write_text("0" * number)
    campaign = run_campaign(
        "out", budget=500, scaffold="prompt.txt", proposals="ideas", pytest_args=LEAN
    )
    assert (campaign.aim.target.name, campaign.aim.held_out) == ("passed", 24)
    assert campaign.arms["gate"].promoted == ["better"]
    assert max(alive) <= 7 < len(campaign.trials)


def test_a_dataset_is_split_and_the_mutator_sees_only_working_answers(campaigner, project, standin):
    rows = [{"id": f"c{n}", "input": f"Case {n}", "expected": f"answer-{n % 3}"} for n in range(40)]
    project.write("cases.jsonl", "\n".join(map(json.dumps, rows)))
    project.settings(standin.toml("mutator", "openai-chat", price={"input": 0, "output": 0}))
    project.evals(record='audit.record({"passed": score < 4})')
    luck = random.Random(0)
    standin.respond = lambda seen: {
        "summary": "An idea.",
        "move": "rewrite_section",
        "name": "prompt",
        "names": [],
        "text": f"{luck.choice([1, 8])} v{len(standin.requests)}",
    }
    campaign = campaigner.run(proposals=None, seeds="cases.jsonl", budget=160, effect=0.3)
    assert (campaign.aim.held_out, bool(campaign.arms["gate"].promoted)) == (16, True)
    proved = {row.seed for row in project.stored[-campaign.conclusion.proofs[-1].verdict.audits :]}
    facts = [json.loads(seen.last.content) for seen in standin.requests]
    shown = [each for told in facts for each in told.get("failures", ())]
    assert {each["expected"] for each in shown} == {
        f"answer-{int(e['seed'][1:]) % 3}" for e in shown
    }
    assert facts[0]["possible_answers"] == ["answer-0", "answer-1", "answer-2"]
    assert len({each["expected"] for each in facts[0]["failures"]}) == 3
    assert "No other dim was guarded." in campaign.conclusion.words[0]
    assert all(
        seed in t["cases"]
        for t in facts[1:]
        for e in t["earlier_proposals"]
        for seed in e.get("gains_by_seed", ())
    )
    assert not proved & {each["seed"] for each in shown}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budget": 20}, "a budget of 20 will not do"),
        ({"budget": 500, "cycles": 3}, "sets its own cycles"),
        ({"budget": 500, "arms": ["never"]}, "needs the gate arm"),
        ({"proposer": "mine", "proposals": None}, "no proposer 'mine' is installed"),
        ({"proposer": "nowhere:Mine", "proposals": None}, "does not load"),
        ({"proposer": object(), "proposals": None}, "is no proposer"),
        ({"proposer": Edits()}, "not both"),
    ],
)
def test_bad_input_is_refused_before_any_audit(campaigner, monkeypatch, settings, message):
    monkeypatch.setattr(sys, "path", [*sys.path])
    campaigner.offer(p1="2 better")
    with pytest.raises(GeodeError, match=message):
        campaigner.run(**settings)
    assert (campaigner.calls, campaigner.out.exists()) == (0, False)


def test_an_installed_proposer_is_found_by_its_entry_point(campaigner, project, monkeypatch):
    project.write("site/installed_proposer.py", OWN)
    project.write("site/own-1.dist-info/METADATA", "Name: own\nVersion: 1\n")
    entry = "[pytest_geode.proposers]\nnudge = installed_proposer:Nudge\n"
    project.write("site/own-1.dist-info/entry_points.txt", entry)
    monkeypatch.syspath_prepend(project.path / "site")
    campaign = campaigner.run(proposals=None, proposer="nudge", cycles=1, arms=["gate"])
    assert [trial.proposal.name for trial in campaign.trials] == ["01-nudge"]
