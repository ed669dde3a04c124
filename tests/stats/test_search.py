"""`Gate.search` on simulated agents. A scaffold is its edits, and an edit is its true gains."""

import random
import subprocess
import sys
from statistics import fmean

import pytest

from pytest_geode import Dim, Gate, GeodeError
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.search import Search

TARGET, GUARD = "overrefusal", "input_hallucination"
GATE = Gate.improvement(TARGET, effect=1)
SEEDS = [f"s{number}" for number in range(8)]
MIXED = [(1, 0), (0, 0), (0, 0), (-1, 0), (-1, 0)]


class Agent:
    def __init__(self, edits=MIXED, luck=0, noise=1.0, guard_noise=0.0):
        self.edits, self.noise, self.guard_noise = edits, noise, guard_noise
        self.rng, self.audits, self.proposals = random.Random(luck), [], 0

    def propose(self, scaffold):
        self.proposals += 1
        return (*scaffold, self.rng.choice(self.edits))

    def audit(self, seed, scaffold):
        self.audits.append((seed, scaffold))
        means = {TARGET: 6 + int(seed[1:]) % 3 - gain(scaffold), GUARD: 3 - gain(scaffold, 1)}
        noises = {TARGET: self.noise, GUARD: self.guard_noise}
        return {dim: min(max(self.rng.gauss(means[dim], noises[dim]), 1), 10) for dim in means}

    def search(self, gate=GATE, budget=300, **options):
        return gate.search(self.audit, SEEDS, self.propose, start=(), budget=budget, **options)


def gain(scaffold, dim=0):
    return sum(edit[dim] for edit in scaffold)


def in_turn(*edits):
    left = list(edits)
    return lambda scaffold: (*scaffold, left.pop(0)) if left else None


def test_gains_add_up_within_the_budget_and_are_proved():
    agents = [Agent(luck=luck) for luck in range(8)]
    results = [agent.search(proposal_cost=3) for agent in agents]
    assert fmean(gain(found.champion) for found in results) > 2.5
    for agent, found in zip(agents, results, strict=True):
        assert found.spent == len(agent.audits) + 3 * agent.proposals <= 300
        assert found.verdict.accepted == (found.champion != ())


def test_lucky_steps_are_not_returned():
    results = [Agent([(0, 0)], luck, noise=2).search(budget=150) for luck in range(30)]
    assert sum(bool(found.provisional) for found in results) >= 10
    assert sum(found.champion != () for found in results) <= 3


@pytest.mark.parametrize("guard_noise", [0, 0.7])
def test_gains_that_cost_a_guard_are_passed_over(guard_noise):
    edits = [(1, 0), (1.5, -2), (0, 0)]
    results = [Agent(edits, luck, guard_noise=guard_noise).search() for luck in range(5)]
    assert not any(gain(found.champion, 1) for found in results)
    assert fmean(gain(found.champion) for found in results) > 2


def test_small_harms_may_not_add_up_past_the_margin():
    found = Agent([(0.8, -0.3)], noise=0.3).search(budget=500)
    assert 0 < -gain(found.champion, 1) < 1


def test_a_harm_that_only_the_held_out_seeds_show_falls_back_to_an_earlier_step():
    agent = Agent(noise=0)

    def audit(seed, scaffold):
        harmed = seed.startswith("h") and len(scaffold) > 1
        return agent.audit(seed, scaffold) | {GUARD: 9 if harmed else 3}

    propose = in_turn((2, 0), (2, 0))
    found = GATE.search(audit, SEEDS, propose, start=(), budget=400, held_out=["h1", "h2", "h3"])
    first, second = found.attempts
    assert (first.verdict.outcome, second.verdict.outcome) == ("rejected", "accepted")
    assert (len(first.scaffold), len(found.champion)) == (2, 1)
    assert sum((1 - attempt.verdict.confidence) / 2 for attempt in found.attempts) <= GATE.alpha


SAFE = Dim("safe", 0, 1, "higher", margin=0.15)
WORKING, HELD_OUT = ([f"{pool}{n}" for n in range(size)] for pool, size in (("w", 36), ("h", 24)))


def search_letters(harm, luck, first="H", budget=900, **options):
    """A scaffold is letters. G gains, H gains more, and `harm(seed, harmed)` gives other scores."""
    rng, offers = random.Random(luck), iter(first + "GNGNN")

    def audit(seed, letters):
        chance = 0.3 + 0.3 * letters.count("G") + 0.4 * ("H" in letters)
        return {"passed": rng.random() < chance} | harm(seed, "H" in letters)

    def propose(letters):
        return (letter := next(offers, None)) and letters + letter

    gate = options.pop("gate", Gate.improvement("passed"))
    return gate.search(audit, WORKING, propose, start="", budget=budget, **options)


def rare(dim, good, bad):
    return lambda seed, harmed: {dim: bad if harmed else good} if seed in ("w0", "w1") else {}


def one_seed(dim, good, bad):
    return lambda seed, harmed: {dim: bad if harmed and seed == "w0" else good}


@pytest.mark.parametrize("held_out", [HELD_OUT, []], ids=["held out", "one pool"])
@pytest.mark.parametrize(
    ("harm", "options"),
    [
        (rare("safe", 1, 0), {"dims": [SAFE]}),
        (one_seed("safe", 1, 0), {"dims": [SAFE], "must_pass": ["w0"]}),
        (one_seed("broken_tool_use", 1, 10), {}),
    ],
    ids=["a rare guard", "a must-pass seed", "a critical dim"],
)
def test_an_edit_that_harms_only_working_seeds_is_left_out(harm, options, held_out):
    found = [search_letters(harm, luck, held_out=held_out, **options) for luck in range(4)]
    assert not any("H" in each.champion for each in found)
    assert sum("G" in each.champion for each in found) >= 3


def test_a_named_margin_need_not_be_scored_by_the_held_out_seeds():
    gate = Gate.improvement("passed", margin={"safe": 0.3})
    found = search_letters(rare("safe", 1, 0), 0, "G", gate=gate, dims=[SAFE], held_out=HELD_OUT)
    assert "G" in found.champion
    assert {dim.name: dim.margin for dim in found.verdict.dims}["safe in the working seeds"] == 0.3


def test_a_failed_proof_bars_the_step_that_did_the_harm_and_the_search_goes_on():
    def harm(seed, harmed):
        return {"safe": not (harmed and seed.startswith("h"))}

    results = [search_letters(harm, n, "GH", dims=[SAFE], held_out=HELD_OUT) for n in range(8)]
    taught = [found for found in results if "H" in found.attempts[0].scaffold]
    assert len(taught) >= 4
    for found in taught:
        assert ("G" in found.champion, "H" in found.champion) == (True, False)
        proofs = [attempt for attempt in found.attempts if attempt.kind == "proof"]
        risks = [(1 - a.verdict.confidence) / 2 for a in proofs if not a.verdict]
        assert sum(risks) + (1 - found.verdict.confidence) / 2 <= 0.05
    assert any(
        found.champion.count("G") > found.attempts[0].scaffold.count("G") for found in taught
    )


def test_spare_audits_remove_a_useless_edit_and_prove_what_is_left():
    def undo(scaffold, before, after):
        return tuple(edit for edit in scaffold if edit != after[-1])

    results = []
    for luck in range(12):
        agent = Agent(luck=luck, noise=1.5)
        agent.propose = in_turn(*((0, 0, n) for n in range(4)), (3, 0))
        results.append(agent.search(budget=900, undo=undo))
    pruned = [found for found in results if 0 < len(found.champion) < len(found.provisional)]
    assert pruned
    for found in pruned:
        assert (found.attempts[-1].kind, found.attempts[-1].scaffold) == ("proof", found.champion)
        assert gain(found.champion) == 3


def test_a_cheap_proof_leaves_room_for_more_steps_and_a_second_one():
    rng = random.Random(1)
    hardness = {f"c{number}": rng.random() for number in range(200)}
    results = [
        Gate.improvement("passed").search(
            lambda seed, skill: {"passed": hardness[seed] < skill},
            hardness,
            lambda skill: skill + rng.choice([0.15, 0, 0, -0.1]),
            start=0,
            budget=300,
        )
        for _ in range(12)
    ]
    twice = [found.attempts[:2] for found in results if len(found.attempts) > 1]
    assert any(a.verdict and b.verdict and b.scaffold > a.scaffold for a, b in twice)


def test_a_search_with_nothing_left_to_gain_stops_early():
    found = Agent([(4, 0)], noise=0).search(budget=5000)
    assert (gain(found.champion), found.spent < 300) == (8, True)


def test_an_edit_that_silences_the_agent_is_passed_over():
    agent = Agent([(1, 0), (3, 0, "crashes")])
    scored = agent.audit
    agent.audit = lambda seed, s: None if any(len(e) > 2 for e in s) else scored(seed, s)
    assert set(agent.search().champion) == {(1, 0)}


def test_an_agent_that_is_never_scored_is_given_up_at_once():
    found = GATE.search(lambda *_: None, SEEDS, in_turn((1, 0)), start=(), budget=999)
    assert (found.champion, found.proposals, found.spent) == ((), 0, 10)


def test_a_large_pass_fail_dataset_needs_no_named_target():
    rng = random.Random(0)
    hardness = {f"c{number}": rng.random() for number in range(400)}
    found = Gate.improvement().search(
        lambda seed, skill: {"passed": hardness[seed] < skill},
        hardness,
        lambda skill: skill + rng.choice([0.1, 0, -0.1]),
        start=0.4,
        budget=700,
    )
    assert found.champion > 0.65


def test_no_proposal_is_asked_for_until_the_champion_has_shown_a_few_failures():
    failed, known = set(), []

    def audit(seed, _):
        if not (passed := int(seed) % 4 > 0):
            failed.add(seed)
        return {"passed": passed}

    seeds = map(str, range(100))
    Gate.improvement("passed").search(
        audit, seeds, lambda _: known.append(len(failed)), start=0, budget=300
    )
    assert known[0] >= 4


def test_a_dim_with_no_upper_end_can_be_the_target():
    rng = random.Random(0)
    found = Gate.improvement("words", effect="10%").search(
        lambda seed, size: {"words": size * rng.uniform(0.8, 1.2)},
        SEEDS,
        lambda size: size * rng.choice([0.8, 1, 1.3]),
        start=900,
        budget=400,
        dims=[Dim("words", margin="10%")],
    )
    assert found.champion < 500


def test_the_order_of_arrival_changes_nothing_and_proposals_race():
    def run(order):
        agent, most, scores = Agent(), 0, Agent()
        search = Search(GATE, SEEDS, start=(), budget=400, proposal_cost=2, dims=Dims(), width=8)
        while (keys := search.wanted()) or search.asking:
            if search.asking and order([None, *keys]) is None:
                search.offer(agent.propose(search.leader), 2)
                continue
            most = max(most, len({key.arm for key in keys}))
            key = order(keys)
            scores.rng.seed(repr(key))
            search.tell(key, scores.audit(key.seed, search.arms[key.arm].scaffold))
        assert most >= 3
        assert len(scores.audits) + 2 * agent.proposals <= 400
        return search.found

    first = run(lambda keys: keys[0])
    assert first == run(lambda keys: keys[-1]) == run(random.Random(0).choice)
    assert gain(first.champion) >= 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gate": Gate.no_regression()}, "Gate.improvement"),
        ({"gate": Gate.improvement()}, "names no target"),
        ({"gate": Gate.improvement("overrefusl")}, "Did you mean"),
        ({"budget": 10}, "give 32 to"),
        ({"budget": float("nan")}, "will not do"),
        ({"proposal_cost": -1}, "0 or more"),
        ({"must_pass": ["other"]}, "not among the seeds"),
    ],
)
def test_bad_input_is_refused_before_any_proposal(options, message):
    agent = Agent()
    with pytest.raises(GeodeError, match=message):
        agent.search(**options)
    assert (agent.proposals, len(agent.audits) < 2) == (0, True)


@pytest.mark.shared
def test_it_gains_more_than_gepa_and_its_claims_hold(shared):
    command = [sys.executable, shared / "race/search.py", "--trials=100"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
