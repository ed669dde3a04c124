"""Planning, and verdicts on existing audits."""

import random

import pytest

from pytest_geode import Gate, GeodeError
from pytest_geode._stats import planning
from pytest_geode._stats.pool_means import f_quantile
from tests.stats.audits import TARGET, finished, noisy, pool


def test_planning_agrees_with_the_published_campaign():
    assert planning.fixed_k(0.27, 0.3) == 11
    assert planning.clean_audits(1, 0.05) == 26
    with pytest.raises(GeodeError, match="above 0"):
        planning.fixed_k(0.27, 0)


@pytest.mark.parametrize(("shift", "outcome"), [(-1.5, "accepted"), (0.3, "rejected")])
def test_compare_takes_any_number_of_audits_in_any_order(shift, outcome):
    scores = noisy(7, shift)
    slots = random.Random(7).sample(finished(Gate.no_regression(), pool(8), scores, k=12).used, 150)
    old, new = (
        [(s.seed, scores(s)) for s in slots if s.arm == arm] for arm in ("champion", "candidate")
    )
    verdict = Gate.improvement(TARGET).compare(old, new)
    assert (verdict.outcome, verdict.champion_audits) == (outcome, len(old))
    assert Gate.improvement(TARGET).compare(old[::-1], new).outcome == outcome


def test_compare_weighs_seeds_equally():
    old = [("easy", {TARGET: 1})] * 20 + [("hard", {TARGET: 9})] * 80
    new = [("easy", {TARGET: 1})] * 80 + [("hard", {TARGET: 9})] * 20
    assert Gate.improvement().compare(old, new).dims[0].difference == 0


def test_compare_without_enough_to_go_on():
    gate, some = Gate.no_regression(), [("a", {TARGET: 1})] * 5
    assert gate.compare(some, some).more_audits >= 42
    assert "nothing to compare" in gate.compare(some, [("b", {TARGET: 1})]).reason
    assert "no audit of 1 more" in gate.compare([*some * 9, ("b", {TARGET: 1})], some * 9).reason
    assert "0 of 5" in gate.compare(some, [("a", None)] * 5).reason
    with pytest.raises(GeodeError, match="no audits"):
        gate.compare([], [])


@pytest.mark.parametrize(
    ("chance", "above", "below", "tabled"),
    [(0.95, 5, 10, 3.326), (0.05, 10, 5, 0.3007), (0.9, 1, 1, 39.86), (0.95, 120, 120, 1.352)],
)
def test_f_quantiles_match_the_tables(chance, above, below, tabled):
    assert f_quantile(chance, above, below) == pytest.approx(tabled, rel=0.002)
