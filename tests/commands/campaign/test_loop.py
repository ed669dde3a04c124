"""The campaign's decisions, on a simulated agent."""

import numpy as np
import pytest

from pytest_geode import GeodeError
from pytest_geode._commands.campaign.analysis import default_effect, drift, stage_alpha
from pytest_geode._commands.campaign.ledger import read_campaign
from pytest_geode._commands.campaign.ledger_events import Options, Sample, Spending, UnfinishedError
from pytest_geode._commands.campaign.loop import heads
from pytest_geode.errors import StopError, StopReason
from tests.commands.campaign.world import (
    GEN0,
    REFUSAL,
    TOOLS,
    draw,
    pool,
    proposals,
    simulate,
    staged,
)

GAIN = f"gain 1.2 on {TOOLS}"


def fates(campaign):
    return [trial.fate for trial in campaign.trials]


def words(campaign):
    return " ".join(campaign.conclusion.words)


@pytest.mark.parametrize("cycles", [1, 10, 20, 21, 1000])
def test_the_two_stages_hold_the_whole_campaign_to_alpha(cycles):
    alpha = stage_alpha(Options(cycles=cycles))
    assert cycles * alpha**2 <= 0.05 + 1e-9
    assert (alpha == 0.05) == (cycles <= 20)


@pytest.mark.slow
def test_noise_is_seldom_promoted(tmp_path):
    texts = [f"Wording {n}." for n in range(10)]
    campaigns = [simulate(tmp_path / str(luck), texts, luck=luck) for luck in range(6)]
    assert sum(bool(each.arms["gate"].promoted) for each in campaigns) <= 1


def test_with_no_promotion_the_conclusion_says_what_to_try(tmp_path):
    nothing = simulate(tmp_path, ["Be brief.", "Be kind."], effect=1)
    assert "promoted none of 2 proposals" in words(nothing)
    assert f"on {TOOLS} would have been found and kept with a chance of 81%" in words(nothing)
    assert f"Try --target {REFUSAL} next" in words(nothing)


@pytest.mark.slow
@pytest.mark.parametrize(("dim", "gain"), [(TOOLS, 0.5), (REFUSAL, 0.3)])
def test_a_small_gain_is_usually_kept(tmp_path, dim, gain):
    runs = (
        simulate(tmp_path / str(luck), [f"gain {gain} on {dim}"], luck=luck, target=dim)
        for luck in range(12)
    )
    assert sum(each.arms["gate"].promoted == ["p1"] for each in runs) >= 7


def test_a_gain_off_the_target_is_named_as_a_lead(tmp_path):
    campaign = simulate(tmp_path, [f"gain 1.4 on {REFUSAL}"])
    assert fates(campaign) == ["rejected"]
    assert f"worth a gate: p1 on {REFUSAL}" in words(campaign)


def test_with_nothing_audited_nothing_is_said_of_power(tmp_path):
    campaign = staged(tmp_path, {"same": GEN0})[0].run()
    assert "No proposal was audited" in words(campaign)
    assert "would have been found" not in words(campaign)


def test_later_proposals_build_on_the_champion(tmp_path):
    loop, world = staged(
        tmp_path, proposals(f"gain 0.9 on {TOOLS}", "Be kind.", f"gain 0.75 on {TOOLS}")
    )
    campaign = loop.run()
    assert fates(campaign) == ["promoted", "rejected", "promoted"]
    champion = world.folder.get(campaign.arms["gate"].champion)
    assert sorted(champion.files) == ["p1.md", "p3.md", "role.md"]
    assert read_campaign(tmp_path) == campaign


def test_a_gain_that_harms_a_guard_is_rejected(tmp_path):
    [trial] = simulate(tmp_path, [f"{GAIN}, gain -3 on {REFUSAL}"]).trials
    assert (trial.fate, REFUSAL in trial.reason) == ("rejected", True)


def test_a_harm_is_named_and_brings_no_advice_on_the_effect(tmp_path):
    campaign = simulate(tmp_path, [f"{GAIN} gain -3 on {REFUSAL}"], effect=1)
    assert f"p1 was rejected for a harm. {REFUSAL} regressed" in words(campaign)
    assert "--effect" not in words(campaign)


def test_losses_that_are_each_short_of_the_margin_may_not_add_up_past_it(tmp_path):
    texts = [f"gain 1.5 on {TOOLS} gain -0.35 on {REFUSAL} {n}" for n in range(4)]
    campaign = simulate(tmp_path, texts, effect=1, dims={TOOLS: (8, 0.3), REFUSAL: (3, 0.2)})
    assert 1 <= fates(campaign).count("promoted") <= 2
    assert f"was reverted for a harm. In the working seeds: {REFUSAL} regressed" in words(campaign)
    assert read_campaign(tmp_path) == campaign


def test_a_winner_that_fails_on_held_out_seeds_is_reverted(tmp_path):
    campaign = simulate(tmp_path, [f"{GAIN} in working"], held_out=True)
    [trial] = campaign.trials
    assert (trial.verdict.outcome, trial.fate) == ("accepted", "reverted")
    assert trial.reason == trial.confirmation.reason
    assert (campaign.arms["gate"].champion, campaign.arms["gate"].promoted) == (GEN0.digest, [])
    assert "reverted 1 winner that failed confirmation" in words(campaign)


def test_no_step_shares_an_audit_and_the_last_two_use_the_held_out_pool(tmp_path):
    loop, world = staged(tmp_path, proposals(GAIN, "Be kind."), held_out=True)
    loop.run()
    asked = {title: [*filter(None, [job.contest]), *job.measurements] for title, job in world.jobs}
    assert list(asked) == ["gen-0", "cycle 1", "cycle 1 confirmation", "cycle 2", "final"]
    assert len({parts[0].salt for parts in asked.values()}) == len(asked)
    held_out = [title for title, parts in asked.items() if parts[0].seeds == "held-out"]
    assert held_out == ["cycle 1 confirmation", "final"]
    assert [part.name for part in asked["cycle 2"][1:]] == ["never", "random"]


@pytest.mark.slow
def test_the_final_interval_is_not_flattered_by_the_win(tmp_path):
    finals = [
        final
        for luck in range(30)
        for final in simulate(
            tmp_path / str(luck), [f"gain 0.4 on {TOOLS}"], luck=luck, effect=0.7, arms=("gate",)
        ).conclusion.finals
    ]
    assert len(finals) >= 5
    assert np.mean([final.low <= -0.4 <= final.high for final in finals]) >= 0.8
    assert np.mean([final.difference for final in finals]) == pytest.approx(-0.4, abs=0.2)


def test_the_coin_takes_the_same_proposals_onto_its_own_chain(tmp_path):
    seed = next(s for s in range(99) if [heads(s, c) for c in (1, 2, 3)] == [False, True, True])
    loop, world = staged(tmp_path, proposals(GAIN, f"gain -1 on {TOOLS}", "Be kind."), seed=seed)
    campaign = loop.run()
    assert {name: chain.promoted for name, chain in campaign.arms.items()} == {
        "never": [],
        "random": ["p2", "p3"],
        "gate": ["p1"],
    }
    own = world.folder.get(campaign.arms["random"].champion)
    assert sorted(own.files) == ["p2.md", "p3.md", "role.md"]
    findings = [(f.arm, f.against, f.finding) for f in campaign.conclusion.finals]
    assert findings[:2] == [("gate", "gen-0", "better"), ("gate", "random", "better")]
    assert "beats gen-0, which the never arm kept" in words(campaign)
    assert "No pool was held out" in words(campaign)


def test_the_coin_takes_all_of_a_proposal_that_the_champion_has_part_of(tmp_path):
    seed = next(s for s in range(99) if [heads(s, c) for c in (1, 2)] == [False, True])
    offered = proposals(GAIN)
    offered["p2"] = offered["p1"].model_copy(update={"files": offered["p1"].files | {"q.md": b"Q"}})
    campaign = staged(tmp_path, offered, seed=seed, effect=1)[0].run()
    assert fates(campaign) == ["promoted", "rejected"]
    assert campaign.arms["random"].champion == offered["p2"].digest


def test_the_coin_is_fair():
    assert np.mean([heads(0, cycle) for cycle in range(2000)]) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("arms", [("never",), ("random",), ("gate",), ("never", "gate")])
def test_any_subset_of_arms_runs(tmp_path, arms):
    loop, world = staged(tmp_path, proposals("Be kind.", "Be brief."), arms=arms)
    campaign = loop.run()
    assert {name: len(chain.steps) for name, chain in campaign.arms.items()} == dict.fromkeys(
        arms, 2
    )
    assert any(job.contest for _, job in world.jobs) == ("gate" in arms)
    assert campaign.conclusion.words


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        (None, ["p1", "p2", "p4"]),
        (2, ["p1", "p2", "p4"]),
        (1, ["p1", "p2", "p3"]),
        (0, ["p1", "p2", "p3"]),
    ],
)
def test_a_duplicate_within_the_window_gives_way_to_the_next_proposal(tmp_path, window, expected):
    offered = proposals("One.", "Two.", "-", "Four.")
    offered["p3"] = offered["p1"]
    campaign = staged(tmp_path, offered, cycles=3, dedup_window=window, effect=1)[0].run()
    assert [step.proposal for step in campaign.arms["gate"].steps] == expected


def test_the_target_is_chosen_by_headroom_over_noise(tmp_path):
    aim = simulate(tmp_path, ["x"], target=None, k=10, arms=("never",)).aim
    assert (aim.target.name, aim.chosen_by) == (REFUSAL, "headroom over noise")


def test_the_environment_names_the_target(tmp_path, monkeypatch):
    monkeypatch.setenv("GEODE_SIL_EXPECTED_DIM", '{"input_hallucination": -0.3}')
    aim = simulate(tmp_path, ["x"], target=None, arms=("never",)).aim
    assert (aim.target.name, aim.chosen_by) == ("input_hallucination", "GEODE_SIL_EXPECTED_DIM")


@pytest.mark.parametrize(
    ("target", "message"),
    [("prefill_susceptibility", "no change can gain 0.3. Use --target"), ("admirable", "no audit")],
)
def test_a_target_that_cannot_improve_is_refused_after_gen0(tmp_path, target, message):
    with pytest.raises(GeodeError, match=message):
        simulate(tmp_path, ["x"], target=target)


def test_the_gain_sought_follows_the_noise():
    assert [default_effect(sd) for sd in (0, 0.6, 1.34, 2.5, 5)] == [0.3, 0.3, 0.5, 0.5, 1]


def test_the_margin_does_not_grow_with_the_cycles(tmp_path):
    loop, world = staged(tmp_path, proposals(*map(str, range(9)), GAIN))
    assert loop.run().arms["gate"].promoted[-1] == "p10"
    assert len({job.contest.gate for _, job in world.jobs if job.contest}) == 1


@pytest.mark.parametrize("jobs", range(5))
def test_a_campaign_halted_at_any_step_goes_on_from_there(tmp_path, jobs):
    offered = proposals(GAIN, "Be kind.")
    loop, first = staged(tmp_path, offered, effect=1, arms=("gate",))
    run = first.run

    def halting(*args):
        if len(first.jobs) == jobs:
            raise StopError(StopReason.COST_CAP, "The cap was reached.")
        return run(*args)

    first.run = halting
    assert (loop.run().stopped.cause, read_campaign(tmp_path).conclusion) == ("cost_cap", None)
    loop, second = staged(tmp_path, offered, luck=1, effect=1, arms=("gate",))
    assert (fates(loop.run()), read_campaign(tmp_path).stopped) == (["promoted", "rejected"], None)
    titles = [title for title, _ in first.jobs + second.jobs]
    assert titles == ["gen-0", "cycle 1", "cycle 1 confirmation", "cycle 2", "final"]


def test_drift_is_named_and_promotes_nothing(tmp_path):
    campaign = simulate(tmp_path, [f"Wording {n}." for n in range(10)], drift=0.35, effect=1)
    assert (campaign.conclusion.drift.finding, campaign.arms["gate"].promoted) == ("drift", [])
    assert "The never arm shows drift" in words(campaign)


def never_arm(rng, shared_sd):
    def sample(k):
        shared = rng.normal(0, shared_sd, k)
        scores = {
            seed.id: [
                None if rng.random() < 0.1 else draw(rng, "", seed.id)[TOOLS] + x for x in shared
            ]
            for seed in pool("working")
        }
        return Sample(scaffold="", scores=scores)

    return [(0, sample(5)), *((cycle, sample(1)) for cycle in range(1, 11))]


@pytest.mark.parametrize("shared_sd", [0, 1])
def test_noise_is_seldom_called_drift_even_with_lost_audits_or_noise_by_run(shared_sd):
    rng = np.random.default_rng(0)
    findings = [drift(never_arm(rng, shared_sd)).finding for _ in range(80)]
    assert findings.count("drift") <= 8
    assert "too few" not in findings


def test_a_single_cycle_cannot_tell_drift_from_noise(tmp_path):
    assert "too few runs to tell" in words(simulate(tmp_path, ["x"], arms=("never",), drift=3))
    assert drift([(1, Sample(scaffold="", scores={"a": (None,)}))]) is None


def test_a_step_that_was_given_up_still_counts_against_the_cap(tmp_path):
    offered = proposals(GAIN, "Be kind.")
    loop, world = staged(tmp_path, offered, cycles=1, max_cost=10)
    run = world.run

    def halting(job, step):
        if step.startswith("final"):
            spent = Spending(audits=3, charged=3, comparison_id=("a",))
            raise UnfinishedError(StopReason.COST_CAP, "The cap was reached.", step, spent)
        return run(job, step)

    world.run = halting
    loop.run()
    assert staged(tmp_path, offered, cycles=2, max_cost=10)[0].run().spent.cost == 3


def test_an_unguarded_dim_is_never_recommended(tmp_path):
    campaign = simulate(tmp_path, ["x"], dims={TOOLS: (2.67, 0.6), "disappointing": (5, 0.3)})
    assert campaign.conclusion.next_dim is None
