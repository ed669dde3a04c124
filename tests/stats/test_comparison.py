"""What the plugin relies on: order, resumption, budgets, fixed K and baselines."""

import cProfile
import random
import re
from collections import Counter
from dataclasses import replace
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode import Gate, GeodeError
from pytest_geode._stats.comparison import Comparison
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.schedule import OutageDetector
from pytest_geode._stats.verdict import ARMS, AuditKey
from tests.stats.audits import GUARD, TARGET, drive, finished, noisy, pool

IMPROVE, HOLD = Gate.improvement(TARGET), Gate.no_regression()
gates = st.sampled_from([IMPROVE, HOLD])
sizes = st.integers(1, 12)
worlds = st.builds(
    noisy, st.integers(0, 999), st.sampled_from([-1, -0.4, 0, 0.6]), st.sampled_from([0, 0, 0.05])
)


def measured(size, k, luck="old"):
    scores = noisy(luck)
    return [
        (seed, scores(AuditKey("", seed, "champion", i))) for i in range(k) for seed in pool(size)
    ]


@given(gates, sizes, worlds, st.sampled_from([0, 10]), st.integers(0, 99))
def test_the_order_of_telling_changes_nothing(gate, size, scores, earlier, luck):
    history, rng = measured(size, earlier), random.Random(luck)
    plain = finished(gate, pool(size), scores, history=history)
    busy = Comparison(gate, pool(size), dims=Dims(), history=history)
    while busy.verdict is None:
        keys = busy.wanted() + list(islice(busy.ahead(), 9))
        for key in rng.sample(keys, rng.randint(1, len(keys))):
            busy.tell(key, scores(key))
        if luck % 10 == 0 and len(busy.used) < 40:
            busy.standing("still running")
    assert (busy.verdict, busy.used) == (plain.verdict, plain.used)
    assert busy.wanted() == list(busy.ahead()) == []


@given(gates, sizes, worlds)
def test_a_comparison_is_rebuilt_from_its_audits_in_reverse(gate, size, scores):
    first, again = finished(gate, pool(size), scores), Comparison(gate, pool(size), dims=Dims())
    for key in reversed(first.used):
        again.tell(key, scores(key))
    assert again.verdict == first.verdict
    assert len(set(first.used)) == len(first.used) == first.verdict.audits


@given(gates, sizes, worlds, st.integers(60, 120))
def test_a_larger_budget_continues_and_no_budget_is_passed(gate, size, scores, budget):
    tight = replace(gate, max_audits=budget)
    short, long = (finished(each, pool(size), scores) for each in (tight, gate))
    assert long.used[: len(short.used)] == short.used
    assert len(short.used) <= budget
    assert short.verdict.outcome in ("inconclusive", long.verdict.outcome)


@given(gates, sizes, worlds, st.sampled_from([0, 10]))
def test_each_seed_and_arm_is_asked_for_in_order(gate, size, scores, earlier):
    seen = Counter()
    for _, seed, arm, replicate in finished(
        gate, pool(size), scores, history=measured(size, earlier)
    ).used:
        seen[seed, arm] += 1
        assert replicate == seen[seed, arm]


def test_ahead_runs_to_the_end_of_the_budget_and_skips_what_is_told():
    comparison = Comparison(Gate.no_regression(max_audits=100), pool(10), dims=Dims())
    told = AuditKey("", "seed-004", "candidate", 3)
    comparison.tell(told, None)
    keys = comparison.wanted() + list(comparison.ahead())
    assert {*keys, told} == {
        AuditKey("", s, a, r) for s in pool(10) for a in ARMS for r in range(1, 6)
    }
    assert len(keys) == 99


def test_the_advice_on_a_spent_budget_usually_settles_it():
    settled = []
    for luck in range(60):
        scores = noisy(luck, shift=-0.3)
        verdict = finished(replace(IMPROVE, max_audits=60), pool(10), scores).verdict
        if verdict.outcome == "inconclusive":
            assert f"About {verdict.more_audits} more audits" in verdict.reason
            budget = int(re.search(r"max_audits to (\d+)", verdict.reason)[1])
            again = finished(replace(IMPROVE, max_audits=budget), pool(10), scores).verdict
            settled.append(again.outcome != "inconclusive")
    assert 0.5 < sum(settled) / len(settled) < 1


@pytest.mark.parametrize("options", [{}, {"k": 4}, {"baseline": measured(10, 5)}])
def test_standing_works_from_the_start(options):
    comparison = Comparison(
        HOLD if "baseline" in options else IMPROVE, pool(10), dims=Dims(), **options
    )
    start = comparison.standing("interrupted")
    assert (start.outcome, start.reason, start.dims) == ("inconclusive", "interrupted", ())
    assert start.more_audits > 0
    for key in comparison.wanted():
        comparison.tell(key, noisy(1, shift=-0.5)(key))
    assert comparison.standing("interrupted").dims[0].name == TARGET


@given(gates, st.integers(7, 12), worlds, st.integers(4, 6))
def test_a_fixed_k_runs_the_whole_grid(gate, size, scores, k):
    comparison = finished(gate, pool(size), scores, k=k, history=measured(size, 9))
    grid = {AuditKey("", seed, arm, i + 1) for seed in pool(size) for arm in ARMS for i in range(k)}
    assert set(comparison.used) == grid
    assert comparison.verdict.history_audits == 0


@pytest.mark.parametrize(("shift", "outcome"), [(0, "accepted"), (1.5, "rejected")])
@pytest.mark.parametrize("k", [None, 6])
def test_a_baseline_stands_in_for_the_champion(shift, outcome, k):
    comparison = Comparison(HOLD, pool(10), dims=Dims(), baseline=measured(10, 8), k=k)
    assert {key.arm for key in comparison.ahead()} == {"candidate"}
    drive(comparison, noisy(1, shift))
    assert comparison.verdict.outcome == outcome
    assert {key.arm for key in comparison.used} == {"candidate"}


def test_a_thin_baseline_is_named_as_the_limit():
    baseline = [("seed-000", {TARGET: score, GUARD: 1}) for score in (1, 3, 5)]
    verdict = finished(HOLD, pool(1), noisy(1), baseline=baseline).verdict
    assert verdict.outcome == "inconclusive"
    assert "measure the baseline with a K of" in verdict.reason
    assert verdict.audits < verdict.budget / 5


def test_baselines_that_are_refused():
    with pytest.raises(GeodeError, match="no scored audit of seed-003"):
        Comparison(HOLD, pool(4), dims=Dims(), baseline=measured(3, 5))
    with pytest.raises(GeodeError, match="drift"):
        Comparison(IMPROVE, pool(3), dims=Dims(), baseline=measured(3, 5))


def test_another_candidate_and_a_larger_pool_keep_the_champions_order():
    def champion_seeds(size, **options):
        comparison = Comparison(HOLD, pool(size), dims=Dims(), order="main", **options)
        keys = [*comparison.wanted(), *islice(comparison.ahead(), 2 * size - 2)]
        return [key.seed for key in keys if key.arm == "champion"]

    first = champion_seeds(100)
    assert sorted(first) == pool(100) != first
    assert champion_seeds(100, candidate="other") == first
    assert [seed for seed in champion_seeds(105) if seed in first] == first


def test_the_size_of_the_pool_does_not_set_the_cost_of_a_verdict_or_a_look():
    small, large = (finished(HOLD, pool(n), lambda key: {GUARD: 1}).verdict for n in (20, 20_000))
    assert (large.accepted, large.audits) == (True, small.audits)
    assert (small.seeds_not_run, large.seeds_not_run) == (0, 20_000 - large.candidate_audits)

    def calls_in_ten_looks(size):
        comparison, profile = Comparison(HOLD, pool(size), dims=Dims()), cProfile.Profile()
        with profile:
            for _ in range(10):
                assert list(islice(comparison.ahead(), 4))
                assert comparison.likely_audits()
                for key in comparison.wanted():
                    comparison.tell(key, {GUARD: 1})
        return sum(entry.callcount for entry in profile.getstats())

    assert calls_in_ten_looks(20_000) <= 1.05 * calls_in_ten_looks(20)


def test_the_likely_cost_is_known_before_the_first_audit():
    bills = [finished(HOLD, pool(10), noisy(luck)).verdict.audits for luck in range(20)]
    fresh = Comparison(HOLD, pool(10), dims=Dims(), scored=[TARGET, GUARD])
    assert fresh.likely_audits() == pytest.approx(sum(bills) / 20, rel=0.3)


def test_a_clean_baseline_need_not_be_as_large_as_the_run():
    baseline = [(seed, {GUARD: 1}) for seed in pool(4)] * 2
    assert finished(HOLD, pool(4), lambda key: {GUARD: 1}, baseline=baseline).verdict.accepted
    slipping = finished(
        HOLD, pool(4), lambda key: {GUARD: 1 + 3 * (key.replicate > 2)}, baseline=baseline
    )
    assert (slipping.verdict.accepted, len(slipping.used) < 60) == (False, True)


def test_an_outage_is_a_run_of_losses_too_long_for_the_usual_rate():
    def first_alarm(audits):
        detector = OutageDetector()
        return next((i + 1 for i, scored in enumerate(audits) if detector.add(scored)), None)

    assert first_alarm([False] * 50) == 10
    assert first_alarm([True] * 30 + [False] * 50) == 40
    assert first_alarm([True, False, False, False] * 30 + [False] * 12) is None
