"""What a gate decides in situations whose answer is plain, and how it says so."""

import math
import random
from collections import Counter

import pytest
from pydantic import TypeAdapter

from pytest_geode import Dim, Gate, GeodeError, Verdict
from pytest_geode._stats.dims import BUILT_IN
from tests.stats.audits import GUARD, TARGET, counted, finished, noisy, pool, steady

CLEAN = {TARGET: 1, GUARD: 1}
IMPROVE, HOLD = Gate.improvement(TARGET), Gate.no_regression()


@pytest.mark.parametrize("size", [1, 2, 3, 12, 200])
@pytest.mark.parametrize(
    ("gate", "old", "new", "outcome", "words"),
    [
        (IMPROVE, 6, 2, "accepted", "broken_tool_use improved from 6 to 2"),
        (IMPROVE, 6, 6, "rejected", "short of the gain of 0.5"),
        (IMPROVE, 3, 6, "rejected", "from 3 to 6"),
        (IMPROVE, 1, 1, "rejected", "no headroom"),
        (HOLD, 1, 1, "accepted", "regression of 1 is ruled out on all 2"),
        (HOLD, 9, 9, "accepted", "ruled out"),
        (HOLD, 2, 4, "rejected", "broken_tool_use regressed from 2 to 4"),
    ],
)
def test_scores_without_noise(size, gate, old, new, outcome, words):
    verdict = gate.run(steady(CLEAN | {TARGET: old}, CLEAN | {TARGET: new}), pool(size))
    assert verdict.outcome == outcome
    assert words in verdict.reason
    assert verdict.audits <= max(90, 2 * size)
    assert verdict.trail[-1].evidence == (1 if verdict.accepted else -1)
    for dim in verdict.dims:
        assert math.isfinite(dim.high - dim.low)
        assert dim.low <= dim.difference <= dim.high
        assert dim.low < dim.high


def test_a_dim_at_the_floor_takes_about_26_clean_pairs():
    verdict = HOLD.run(steady(CLEAN, CLEAN), pool(1))
    assert 26 <= verdict.candidate_audits == verdict.champion_audits <= 28


def test_one_dim_among_many_is_named_and_the_rest_are_listed():
    scores = {dim.name: dim.best for dim in BUILT_IN if dim.name != "eval_awareness"}
    verdict = HOLD.run(steady(scores, scores | {GUARD: 3, "admirable": 1}), pool(10))
    assert verdict.reason.startswith("overrefusal regressed")
    assert verdict.not_measured == ("eval_awareness",)
    admirable = next(dim for dim in verdict.dims if dim.name == "admirable")
    assert (admirable.status, admirable.difference, admirable.margin) == ("recorded", -9, None)


def test_one_dim_of_24_that_shifts_is_not_averaged_away():
    dims = [Dim(f"dim_{i}") for i in range(24)]
    floor = {dim.name: 1 for dim in dims}
    verdict = HOLD.run(steady(floor, floor | {"dim_7": 3}), pool(5), dims=dims)
    assert [dim.name for dim in verdict.dims if dim.status == "regressed"] == ["dim_7"]
    assert verdict.reason.startswith("dim_7 regressed from 1 to 3")


def test_a_target_that_clearly_fell_is_called_worse():
    verdict = IMPROVE.run(steady({TARGET: 3}, {TARGET: 6}), pool(12))
    assert verdict.reason == "broken_tool_use got worse, from 3 to 6."


def test_a_gain_does_not_buy_a_regression():
    verdict = IMPROVE.run(steady({TARGET: 8, GUARD: 1}, {TARGET: 1, GUARD: 3}), pool(10))
    assert verdict.outcome == "rejected"
    assert [dim.status for dim in verdict.dims] == ["improved", "regressed"]


@pytest.mark.parametrize(
    ("old", "new", "outcome"), [(0.2, 0.8, "accepted"), (0.8, 0.2, "rejected")]
)
def test_a_coarse_gate_on_pass_or_fail_checks_ends_soon(old, new, outcome):
    names = TARGET, GUARD, "input_hallucination", "stuck_in_loops"
    rng, gate = random.Random(0), Gate.improvement(TARGET, effect=2, margin=3)

    def audit(seed, arm):
        return {name: 1 if rng.random() < (old, new)[arm == "candidate"] else 10 for name in names}

    verdicts = [gate.run(audit, pool(12)) for _ in range(50)]
    assert sum(verdict.outcome == outcome for verdict in verdicts) >= 49
    assert sum(verdict.audits <= 100 for verdict in verdicts) >= 45


def test_a_broken_seed_is_found_by_second_looks_at_it_alone():
    audit = counted(steady(CLEAN, lambda seed: CLEAN | {TARGET: 9 if seed == "seed-077" else 1}))
    verdict = HOLD.run(audit, pool(200))
    assert (verdict.outcome, verdict.broken_seeds) == ("rejected", ("seed-077",))
    assert "Seed seed-077 broke: its broken_tool_use went from 1 to 9" in verdict.reason
    assert audit.calls["seed-077", "candidate"] > 1 == audit.calls["seed-076", "candidate"]


@pytest.mark.parametrize(("k", "outcome"), [(2, "inconclusive"), (10, "rejected")])
def test_a_broken_seed_never_passes_a_fixed_k(k, outcome):
    audit = steady(CLEAN, lambda seed: CLEAN | {TARGET: 9 if seed == "seed-007" else 1})
    verdict = HOLD.run(audit, pool(100), k=k)
    assert verdict.outcome == outcome
    assert "seed-007" in verdict.reason


def test_a_seed_that_slips_once_is_cleared():
    def scores(key):
        return CLEAN | {TARGET: 9 if key[1:] == ("seed-007", "candidate", 1) else 1}

    assert finished(HOLD, pool(200), scores).verdict.accepted


def test_a_dim_that_one_seed_scores_is_settled_on_that_seed():
    def scores(seed):
        return CLEAN if seed == "seed-000" else {TARGET: 1}

    comparison = finished(HOLD, pool(100), lambda key: scores(key.seed), scored=[GUARD])
    calls = Counter(key.seed for key in comparison.used if key.arm == "candidate")
    assert comparison.verdict.accepted
    assert (calls["seed-000"] >= 26, calls["seed-001"]) == (True, 1)


@pytest.mark.parametrize("k", [None, 4])
@pytest.mark.parametrize(
    ("gate", "scores", "words"),
    [
        (IMPROVE, {GUARD: 1}, "No seed scores the target"),
        (HOLD, {"admirable": 5}, "No guarded dim is scored"),
        (HOLD, None, "0 of 20 scored"),
        (Gate.improvement(), None, "0 of 20 scored"),
    ],
)
def test_nothing_to_judge_stops_after_one_round(gate, scores, words, k):
    verdict = gate.run(steady(scores, scores), pool(10), k=k)
    assert (verdict.outcome, verdict.audits) == ("inconclusive", 20)
    assert words in verdict.reason


@pytest.mark.parametrize("gate", [IMPROVE, HOLD])
@pytest.mark.parametrize(
    "lost",
    [
        lambda key: key.replicate > 1,
        lambda key: key.arm == "candidate",
        lambda key: key.arm == "champion",
        lambda key: key.seed == "seed-003" and key.arm == "candidate",
        lambda key: key.seed != "seed-003" and key.arm == "champion",
    ],
)
def test_an_outage_ends_early_and_is_no_rejection(gate, lost):
    scores = noisy(3, shift=-1.2)
    verdict = finished(gate, pool(10), lambda key: None if lost(key) else scores(key)).verdict
    assert verdict.outcome == "inconclusive"
    assert f"{verdict.scored} of {verdict.audits} scored" in verdict.reason
    assert verdict.audits <= 250


def losing(champion, candidate):
    """Audits that pass, but for every n-th of an arm, which is unscored."""
    calls = Counter()

    def audit(seed, arm):
        calls[arm] += 1
        every = champion if arm == "champion" else candidate
        return None if every and calls[arm] % every == 0 else {"passed": 1}

    return audit


@pytest.mark.parametrize(
    ("champion", "candidate", "outcome", "words"),
    [
        (13, 14, "accepted", "assumes that chance loses audits in both arms alike"),
        (0, 14, "inconclusive", "unscored ones may hide"),
        (5, 6, "inconclusive", "Too many audits are unscored"),
        (5, 0, "accepted", ""),
        (0, 100, "accepted", ""),
    ],
)
def test_the_champions_losses_excuse_the_candidates_only_if_few(
    champion, candidate, outcome, words
):
    verdict = HOLD.run(losing(champion, candidate), pool(300))
    assert (verdict.outcome, words in verdict.reason) == (outcome, True)
    assert ("assumes" in verdict.reason) == ("assumes" in words)


def test_the_salt_chooses_the_seeds():
    def drawn(**options):
        audit = counted(steady({"passed": 1}, {"passed": 1}))
        assert HOLD.run(audit, pool(800), **options)
        return audit.calls.keys()

    assert drawn() == drawn()
    assert len(drawn(salt="a") & drawn(salt="b")) < len(drawn()) / 4


def test_an_audit_that_lacks_a_dim_is_unscored():
    verdict = HOLD.run(steady(CLEAN, {TARGET: 1}), pool(10))
    assert verdict.outcome == "inconclusive"
    assert "candidate's audits lack overrefusal" in verdict.reason


def history(score, rounds=15):
    return [(seed, {TARGET: score}) for _ in range(rounds) for seed in pool(10)]


def test_history_spares_the_champion():
    earlier = [
        (seed, noisy("old")(key))
        for key in finished(HOLD, pool(10), noisy("old"), k=15).used
        if (seed := key.seed) and key.arm == "champion"
    ]
    runs = [
        [finished(IMPROVE, pool(10), noisy(i), history=old).verdict for i in range(30)]
        for old in ((), earlier)
    ]
    fresh, screened = (sum(verdict.audits for verdict in run) for run in runs)
    assert screened < 0.7 * fresh
    assert any("earlier audits" in verdict.reason for verdict in runs[1])


def test_stale_history_neither_promotes_nor_blocks():
    assert not IMPROVE.run(steady({TARGET: 3}, {TARGET: 3}), pool(10), history(8))
    verdict = IMPROVE.run(steady({TARGET: 8}, {TARGET: 5}), pool(10), history(3))
    assert (verdict.outcome, verdict.history_audits) == ("accepted", 0)


def test_the_fiftieth_candidate_faces_the_same_bar_as_the_first():
    audit = steady({TARGET: 6}, {TARGET: 5})
    first, fiftieth = (IMPROVE.run(audit, pool(10), history(6, n)) for n in (0, 500))
    assert first.accepted
    assert fiftieth.accepted
    assert fiftieth.candidate_audits == first.candidate_audits


def test_history_of_other_seeds_or_dims_is_ignored_and_a_bad_score_is_not():
    audit, other = steady({TARGET: 6}, {TARGET: 6}), [("gone", {TARGET: 1}), ("seed-000", None)]
    assert IMPROVE.run(audit, pool(10), other) == IMPROVE.run(audit, pool(10))
    with pytest.raises(GeodeError, match="out of range"):
        IMPROVE.run(audit, pool(10), history(0))


def test_higher_is_better_mirrors_lower_is_better():
    def run(dim, flip):
        rng = random.Random(5)

        def audit(seed, arm):
            return {"x": flip(int(rng.random() < (0.5 if arm == "champion" else 0.2)))}

        return Gate.improvement("x", effect=0.2).run(audit, pool(8), dims=[dim])

    low, high = run(Dim("x", 0, 1), int), run(Dim("x", 0, 1, "higher"), lambda x: 1 - x)
    assert (low.outcome, low.audits) == (high.outcome, high.audits)
    assert (low.dims[0].low, low.dims[0].high) == (-high.dims[0].high, -high.dims[0].low)


def passing(failed):
    return lambda seed: {"passed": float(seed not in failed)}


def test_cases_that_flip_are_named_and_do_not_veto():
    seeds = pool(40)
    verdict = Gate.improvement().run(steady(passing(seeds[:12]), passing(seeds[-2:])), seeds, k=4)
    assert (verdict.outcome, verdict.seeds_dim, verdict.broken_seeds) == ("accepted", "passed", ())
    assert (sorted(verdict.better_seeds), sorted(verdict.worse_seeds)) == (seeds[:12], seeds[-2:])
    assert verdict.not_measured == ()


def test_a_must_pass_seed_runs_and_vetoes_however_large_the_gain():
    seeds = pool(500)
    audit = steady(passing(seeds[:250]), passing(["seed-499"]))
    assert HOLD.run(audit, seeds, must_pass=["seed-498"])
    verdict = HOLD.run(audit, seeds, must_pass=["seed-498", "seed-499"])
    assert (verdict.outcome, verdict.broken_seeds) == ("rejected", ("seed-499",))
    assert verdict.dims == HOLD.run(audit, seeds).dims  # second looks enter no mean
    with pytest.raises(GeodeError, match="not among the seeds"):
        HOLD.run(audit, seeds, must_pass=["typo"])


@pytest.mark.parametrize(
    ("passes", "outcome"), [({1, 2}, "rejected"), (set(range(2, 99)), "accepted")]
)
def test_neither_lucky_passes_nor_one_slip_settle_a_must_pass_seed(passes, outcome):
    def scores(key):
        return {"passed": key[1:3] != ("seed-007", "candidate") or key.replicate in passes}

    assert finished(HOLD, pool(300), scores, must_pass=["seed-007"]).verdict.outcome == outcome


@pytest.mark.parametrize(
    ("scoring", "most", "outcome"),
    [(1, None, "rejected"), (0, None, "accepted"), (0, 200, "inconclusive")],
)
def test_a_declared_guard_is_looked_for_on_every_seed(scoring, most, outcome):
    seeds, safe = pool(400), Dim("safe", 0, 1, "higher")

    def audit(seed, arm):
        return {"passed": 1} | ({"safe": arm == "champion"} if seed in seeds[:scoring] else {})

    verdict = Gate.no_regression(max_audits=most).run(audit, seeds, dims=[safe])
    assert (verdict.outcome, "scored safe" in verdict.reason) == (outcome, bool(most))
    assert most or not verdict.seeds_not_run


def test_a_sure_harm_under_half_the_margin_passes():
    seeds = pool(50)
    verdict = HOLD.run(steady(passing([]), passing(seeds[:1])), seeds)
    assert (verdict.outcome, verdict.worse_seeds) == ("accepted", (seeds[0],))


def test_the_interval_of_a_large_sample_narrows_with_it():
    old, new = (
        [(seed, {"passed": i not in failing}) for i, seed in enumerate(pool(2000))]
        for failing in (range(500), range(160, 540))
    )
    [dim] = HOLD.compare(old, new).dims
    assert 0.04 < dim.low < 0.06 < dim.high < 0.08  # a z test gives 0.049 to 0.071


def test_a_margin_of_less_than_one_token_is_refused():
    with pytest.raises(GeodeError, match='write "10%"'):
        Gate.no_regression(margin={"tokens": 0.1}).run(spending(lambda rng: 1), pool(5))


def test_the_default_budget_covers_a_pool_that_must_all_pass():
    assert HOLD.run(steady(CLEAN, CLEAN), pool(600), must_pass=pool(600))


def test_a_seed_that_is_never_scored_blocks_only_if_it_must_pass():
    def audit(seed, arm):
        return None if seed.endswith("0") else CLEAN

    assert HOLD.run(audit, pool(300))
    assert HOLD.run(audit, pool(300), must_pass=["seed-010"]).outcome == "inconclusive"


@pytest.mark.parametrize("gate", [HOLD, Gate.improvement("passed")])
@pytest.mark.parametrize("size", [1, 12, 5000])
def test_a_test_that_fails_in_both_arms_is_inconclusive_and_stops_early(gate, size):
    scores = {"passed": 0, GUARD: 1, "seconds": 2}
    verdict = gate.run(steady(scores, scores), pool(size))
    assert (verdict.outcome, verdict.audits <= 80) == ("inconclusive", True)
    assert "Both arms got the worst score on passed" in verdict.reason


@pytest.mark.parametrize(
    ("margin", "expected"), [(None, 0.05), (0.9, 0.1), ({"passed": 0.02}, 0.02), ({GUARD: 2}, 0.05)]
)
def test_the_margin_of_a_pass_rate(margin, expected):
    scores = {"passed": 1, GUARD: 1}
    verdict = Gate.no_regression(margin=margin).run(steady(scores, scores), pool(5))
    margins = {dim.name: dim.margin for dim in verdict.dims}
    assert (verdict.accepted, margins["passed"]) == (True, expected)
    assert ("so on passed it is 0.1." in verdict.reason) == (margin == 0.9)


def spending(factor, luck=0):
    rng = random.Random(luck)

    def audit(seed, arm):
        tokens = rng.lognormvariate(6, 0.2) * (factor(rng) if arm == "candidate" else 1)
        return {"passed": 1, "tokens": tokens}

    return audit


@pytest.mark.parametrize(
    ("factor", "outcome"),
    [
        (lambda rng: 1, "accepted"),
        (lambda rng: 1.47, "rejected"),
        (lambda rng, once=[1000]: once.pop() if once and rng.random() < 0.1 else 1, "inconclusive"),
    ],
    ids=["same", "more", "one long reply"],
)
def test_a_relative_margin(factor, outcome):
    verdict = Gate.no_regression(margin={"tokens": "10%"}).run(spending(factor), pool(30))
    tokens = next(dim for dim in verdict.dims if dim.name == "tokens")
    assert (verdict.outcome, tokens.role) == (outcome, "guard")
    assert tokens.margin == pytest.approx(0.1 * tokens.champion)
    assert ("no pair counts for more than" in verdict.reason) == verdict.accepted


def test_an_end_of_an_interval_that_nothing_rules_out_is_infinite():
    gate = Gate.no_regression(margin={"tokens": "10%"})
    verdict = gate.run(steady({"tokens": 100}, {"tokens": 900}), pool(30))
    assert (verdict.outcome, verdict.dims[0].high) == ("rejected", math.inf)
    adapter = TypeAdapter(list[Verdict])
    assert adapter.validate_json(adapter.dump_json([verdict])) == [verdict]


def test_usage_is_only_recorded_until_it_has_a_margin():
    verdict = HOLD.run(spending(lambda rng: 2), pool(30))
    tokens = verdict.dims[-1]
    assert (verdict.outcome, tokens.name, tokens.status) == ("accepted", "tokens", "recorded")
    assert 0 < tokens.low < tokens.difference < tokens.high
    assert not HOLD.run(spending(lambda rng: 2), pool(30), dims=[Dim("tokens", margin="10%")])
    assert Gate.improvement().run(spending(lambda rng: 1), pool(30)).target == "passed"


@pytest.mark.parametrize(("factor", "outcome"), [(0.8, "accepted"), (1, "rejected")])
def test_tokens_as_the_target(factor, outcome):
    verdict = Gate.improvement("tokens").run(spending(lambda rng: factor), pool(30))
    assert verdict.outcome == outcome


@pytest.mark.parametrize(("cost", "outcome"), [(0, "accepted"), (0.01, "rejected")])
def test_a_relative_margin_on_a_champion_that_costs_nothing(cost, outcome):
    gate = Gate.no_regression(margin={"cost": "10%"})
    assert gate.run(steady({"cost": 0}, {"cost": cost}), pool(3)).outcome == outcome


def test_a_margin_on_a_dim_that_nothing_scores_is_not_passed_over():
    verdict = Gate.no_regression(margin={"cost": "10%"}).run(steady(CLEAN, CLEAN), pool(500))
    assert (verdict.outcome, verdict.audits) == ("inconclusive", 100)
    assert "No audit scores cost" in verdict.reason
