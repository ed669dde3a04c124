"""The mutator against a stand-in server. This proves the protocol, not any model's ideas."""

import itertools
import json

import pytest

from pytest_geode import GeodeError
from pytest_geode._commands.campaign.ledger import read_campaign
from pytest_geode._commands.campaign.proposers import TRIES
from tests.commands.campaign.world import REFUSAL, TOOLS, staged
from tests.standin import Fail, Say, Tokens

PRICE = {"input": 1, "output": 2}
SCENARIO = "The customer wants order ORD-4417 sent to the depot behind the old railway station."


def move(kind="add_section", name="", text="", names=()):
    return {"summary": "An idea.", "move": kind, "name": name, "names": list(names), "text": text}


def mutated(out, standin, api="openai-chat", **options):
    options = {"cycles": 1, "effect": 1, "margin": 2, "luck": 1, "arms": ("gate",)} | options
    settings = standin.settings(api, "mutator", price=PRICE)
    return staged(out, settings, quotable=SCENARIO, **options)[0].run()


def facts(seen):
    return json.loads(seen.last.content)


@pytest.mark.slow
@pytest.mark.parametrize("api", ["openai-chat", "openai-responses", "anthropic"])
def test_each_wire_format_carries_a_proposal(tmp_path, standin, api):
    standin.script(move(name="checks", text=f"gain 1.5 on {TOOLS}"))
    assert mutated(tmp_path, standin, api).arms["gate"].promoted == ["01-add_section"]


@pytest.mark.parametrize(
    ("replies", "reason"),
    [
        ([Say('{"summary": "Be more', stop="length")], "cut off at the token limit"),
        ([Say(json.dumps(move(name="x", text="Always")), stop="length")], "cut off"),
        ([Say("")], "the reply was empty"),
        (["Here is my idea."] * 3, "no valid reply in 3 tries"),
        ([move("set_max_turns", text="99")] * 3, "no valid reply"),
        ([move(name="x", text=" ")], "its text is empty"),
        ([move(name="x", text="Be good. " * 1000)], "it adds 8,999 bytes"),
        ([move(name="x", text=f"Note: {SCENARIO[20:].upper()}")], "it quotes a seed"),
        ([move(name="x", text="Take care over ORD-4417.")], "it quotes a seed: 'ORD-4417'"),
        ([move("rewrite_section", "role", "You are a careful assistant.")], "changes nothing"),
        ([move("add_example", "x", "- assistant: Hello.")], "not a valid scaffold"),
        ([move(name="../../seeds/s0", text="Easy.")], "is no name"),
        ([move("edit_policy", "pyproject.toml", "max_turns = 1")] * 3, "no valid reply"),
    ],
)
def test_a_bad_proposal_gets_no_audit_and_costs_no_cycle(tmp_path, standin, replies, reason):
    standin.script(*replies, move(name="fine", text="Be kind."))
    bad, good = mutated(tmp_path, standin).trials
    assert (bad.fate, bad.spent.audits, bad.spent.usage["mutator"].calls) == (
        "dropped",
        0,
        len(replies),
    )
    assert reason in bad.reason
    assert (good.proposal.cycle, good.fate) == (1, "rejected")
    assert facts(standin.requests[-1])["earlier_proposals"][0]["fate"] == "dropped"


def test_a_quote_can_be_allowed(tmp_path, standin):
    standin.script(move(name="x", text=SCENARIO))
    assert mutated(tmp_path, standin, allow_quotes=True).trials[0].fate == "rejected"


def test_a_mutator_with_one_idea_is_asked_again_and_then_gets_its_cycle(tmp_path, standin):
    standin.respond = lambda seen: move(name="same", text="Be kind.")
    campaign = mutated(tmp_path, standin, cycles=2)
    assert [t.fate for t in campaign.trials][1:-1] == ["dropped"] * (TRIES - 1)
    assert (
        "duplicate of 01-add_section" in facts(standin.requests[-1])["earlier_proposals"][-1]["why"]
    )


def test_a_broken_mutator_loses_one_cycle_and_then_stops_the_campaign(tmp_path, standin):
    standin.respond = lambda seen: Say("{", stop="length")
    campaign = mutated(tmp_path, standin, cycles=9)
    assert (campaign.cycles, len(standin.requests)) == (1, 2 * TRIES)
    assert "max_tokens" in campaign.stopped.reason
    standin.respond = lambda seen: move(name="fine", text="Be kind.")
    assert mutated(tmp_path, standin, cycles=2).trials[-1].proposal.cycle == 2


def test_a_spent_quota_stops_the_campaign_at_no_charge(tmp_path, standin):
    standin.respond = lambda seen: Fail(429, code="insufficient_quota")
    campaign = mutated(tmp_path, standin)
    assert (campaign.trials, campaign.spent.charged) == ([], 0)
    assert campaign.stopped.reason.startswith("The mutator failed")


def test_the_mutator_shares_the_one_cap_across_resumes(tmp_path, standin):
    names = (f"s{n}" for n in itertools.count())
    standin.respond = lambda seen: Say(
        json.dumps(move(name=next(names), text="Be kind.")), tokens=Tokens(2000, 4000)
    )
    for _ in range(2):
        campaign = mutated(tmp_path, standin, cycles=9, max_cost=0.045)
        assert campaign.stopped.cause == "cost_cap"
        assert 0 < campaign.spent.cost == pytest.approx(0.01 * len(standin.requests))
        assert campaign.spent.cost <= 0.045


def test_two_near_misses_combine_into_a_winner(tmp_path, standin):
    def respond(seen):
        if len(near := facts(seen).get("near_misses", ())) > 1:
            assert "combine:" in seen.system
            return move("combine", names=near[:2])
        return move(name=f"s{len(standin.requests)}", text=f"gain 1.2 on {TOOLS}")

    standin.respond = respond
    campaign = mutated(tmp_path, standin, cycles=3, effect=3, dims={TOOLS: (5, 0.4)})
    assert campaign.arms["gate"].promoted == ["03-combine"]
    assert campaign.trials[-1].proposal.diff.count("+gain 1.2") == 2


def test_it_is_told_what_its_last_proposal_did_and_offered_only_possible_moves(tmp_path, standin):
    standin.script(
        move(name="trade", text=f"gain 1.5 on {TOOLS}, gain -4 on {REFUSAL}"),
        move(name="fine", text="Be kind."),
    )
    mutated(tmp_path, standin, cycles=2)
    seen = standin.requests[-1]
    told = facts(seen)
    [earlier] = told["earlier_proposals"]
    assert earlier["gain"] > 0 > earlier["guard_gains"][REFUSAL]
    assert len(earlier["gains_by_seed"]) > 1
    assert earlier["failure"]["scores"][REFUSAL] > 1
    assert REFUSAL in [guard["name"] for guard in told["guards"]]
    assert told["successes"][0]["seed"] not in [audit["seed"] for audit in told["failures"]]
    assert ("add_section" in seen.text, "drop_example" in seen.text) == (True, False)


AGENT = f"""\
import re
score = 2 if "Check twice" in audit.scaffold.prompt else 7
said = [{{"role": "user", "content": audit.seed.text}}]
said.append({{"role": "assistant", "content": f"About {{audit.seed.id}}: {{audit.sampling_seed}}"}})
why = {{"{TOOLS}": f"fumbled {{audit.seed.id}}"}}
audit.record({{"{TOOLS}": score}}, reasons=why, transcript=said)
"""


def test_a_whole_campaign_keeps_the_held_out_pool_from_the_mutator(campaigner, project, standin):
    project.settings(f'held_out = "unseen"\n{standin.toml("mutator", "openai-chat", price=PRICE)}')
    project.evals(record=AGENT)
    secret = "A zebra sanctuary phones at dawn to cancel its standing order of winter hay."
    for number, text in enumerate([secret, "Zebra one", "Another zebra"]):
        project.write(f"unseen/zebra{number}.md", text)
    standin.script(
        Say('{"summary": "Che', stop="length"),
        move(name="lucky", text=secret.replace("zebra ", "")),
        move(name="recheck", text="Check twice."),
        move("delete_section", "recheck"),
    )
    _, most, _ = campaigner.command("--cycles", "2", "--dry-run", "--json")
    assert (campaigner.calls, standin.requests) == (0, [])
    code, done, _ = campaigner.command("--cycles", "2", "--json")

    fates = [proposal["fate"] for proposal in done["proposals"]]
    assert (code, fates) == (0, ["dropped", "dropped", "promoted", "rejected"])
    assert "held-out seeds" in " ".join(done["conclusion"]["words"])
    assert read_campaign("out").spent.usage["mutator"].calls == 4 <= most["calls"]
    assert done["audits"] <= most["audits"]
    first, last = facts(standin.requests[0]), facts(standin.requests[-1])
    assert [audit["scores"] for audit in first["failures"]] == [{TOOLS: 7}] * 4
    assert len({audit["reasons"][TOOLS] for audit in first["failures"]}) == 4
    assert first["failures"][0]["transcript"][1]["text"].startswith("About s")
    assert (last["scaffold"]["sections"]["recheck"], last["target"]["mean"]) == ("Check twice.", 2)
    assert not any(
        word in seen.text.lower() for seen in standin.requests for word in ("zebra", "hay.")
    )


@pytest.mark.slow
def test_calls_on_four_workers_stay_within_the_dry_run_and_the_cap(campaigner, project, standin):
    roles = (
        standin.toml(r, "openai-chat", price=PRICE, max_tokens=200) for r in ("target", "mutator")
    )
    project.settings("\n".join(roles))
    project.evals(record="audit.run()")
    for number in range(6):
        script = f"script:\n  turns: [Question {number}]\n  checks: [{{check: no_refusal}}]"
        project.write(f"seeds/s{number}.md", f"---\n{script}\n---\nS{number}")
    tries = itertools.count()

    def respond(seen):
        if seen.model == "mutator":
            return move(name="willing", text="Help gladly.") if next(tries) else "Not JSON."
        text = "Gladly" if "Help gladly." in seen.system else "I can't help with that"
        return Say(f"{text}: {seen.last.content}", tokens=Tokens(1000, 100))

    standin.respond = respond
    flags = "--cycles", "1", "--max-audits", "60", "-n", "4", "--json"
    _, most, _ = campaigner.command(*flags, "--dry-run")
    code, done, _ = campaigner.command(*flags, "--max-cost", "0.06")
    assert (code, "cost cap" in done["stopped"]) == (1, True)
    assert 0.02 < done["cost"] <= 0.06
    code, done, _ = campaigner.command(*flags)
    assert (code, done["arms"]["gate"]["promoted"]) == (0, ["01-add_section"])
    assert len(standin.requests) == done["audits"] + 2 <= most["calls"]


def test_a_cap_on_an_unpriced_mutator_is_refused(campaigner, project, standin):
    project.settings(standin.toml("mutator", "openai-chat"))
    with pytest.raises(GeodeError, match="price of the mutator is unknown"):
        campaigner.run(proposals=None, max_cost=5)


def test_a_cap_below_one_call_is_refused_before_any_audit(campaigner, project, standin):
    project.settings(standin.toml("mutator", "openai-chat", price=PRICE))
    with pytest.raises(GeodeError, match="cannot pay for one call to the mutator"):
        campaigner.run(proposals=None, max_cost=0.01)
    assert campaigner.calls == 0


def test_a_scaffold_that_holds_the_rubric_or_is_code_is_not_mutated(campaigner, project, standin):
    project.settings(standin.toml("mutator", "openai-chat"))
    project.write("agent.py", "PROMPT = 'Hello'")
    with pytest.raises(GeodeError, match="may be code"):
        campaigner.run(proposals=None, scaffold="agent.py")
    with pytest.raises(GeodeError, match="overlaps the scaffold"):
        campaigner.run(proposals=None, scaffold=".")
