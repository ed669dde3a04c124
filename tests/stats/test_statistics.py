"""The estimators and formulas, against independent calculations."""

import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pytest_geode import Gate, GeodeError
from pytest_geode._stats import planning
from pytest_geode._stats.boundary import chance_after, chance_past_hurdle
from pytest_geode._stats.contrast import contrast
from pytest_geode._stats.history import History
from pytest_geode._stats.seeds import fisher, strides
from pytest_geode._stats.table import Sample
from tests.stats.audits import TARGET, finished, noisy, pool


def estimate(points, weights=1.0, paired=True):
    return contrast(Sample(points, np.ones((*points.shape[:3], 1)) * weights, paired))


def test_strongly_paired_scores_give_the_paired_t_statistic():
    rng = np.random.default_rng(0)
    points = rng.uniform(2, 7, (1, 400, 1, 1)) + rng.normal(0, 0.5, (2, 400, 1, 1))
    seen, reference = estimate(points), stats.ttest_rel(points[1].ravel(), points[0].ravel())
    assert seen.difference / np.sqrt(seen.variance) == pytest.approx(reference.statistic, rel=1e-3)
    assert seen.df == pytest.approx(399, rel=1e-3)


def test_unpaired_scores_give_welchs_statistic():
    points = np.random.default_rng(1).uniform(0, 9, (2, 30, 1, 1))
    points[0, 12:] = np.nan
    seen = estimate(points, paired=False)
    reference = stats.ttest_ind(points[1].ravel(), points[0, :12].ravel(), equal_var=False)
    assert seen.difference / np.sqrt(seen.variance) == pytest.approx(reference.statistic)


def test_spread_between_seeds_stays_out_of_the_variance():
    points = np.random.default_rng(2).uniform(0, 2, (2, 4, 7, 1))
    spread = points + np.arange(7)[:, None]
    assert estimate(spread).variance == pytest.approx(estimate(points).variance)


def test_the_variance_is_right_for_uneven_weighted_audits():
    rng = np.random.default_rng(3)
    points = rng.uniform(0, 1, (2, 6, 5, 20_000)) * np.arange(1, 6)[:, None]
    points[0, 3:, :2] = points[1, 4:, 4] = np.nan
    seen = estimate(points, rng.integers(1, 3, (2, 6, 5, 1)))
    assert seen.variance.mean() == pytest.approx(seen.difference.var(), rel=0.05)


@pytest.mark.parametrize("replicates", [1, 3, 60])
def test_one_jump_is_measured_however_the_audits_are_spread(replicates):
    points = np.zeros((2, replicates, 60 // replicates, 1))
    points[1, 0, 0] = 9
    assert estimate(points).skew * 60 == pytest.approx(9, rel=0.05)


@given(*[st.lists(st.sampled_from([0.0, 9.0]), min_size=1, max_size=9)] * 2)
def test_fisher(old, new):
    counts = [[arm.count(9), arm.count(0)] for arm in (new, old)]
    assert fisher(old, new, 4.5) == pytest.approx(stats.fisher_exact(counts, "greater").pvalue)


def test_a_clean_seed_is_spared_only_where_it_stands_out():
    busy, rare = np.full((2, 4, 5, 1), 3.0), np.zeros((2, 4, 5, 1))
    busy[:, :, 0], rare[0, 0, 4] = 0, 9
    assert strides(busy).tolist() == [3, 1, 1, 1, 1]
    assert strides(rare).tolist() == [1] * 5


def test_the_crossing_chance_is_that_of_a_fine_random_walk():
    step, rng = 0.02, np.random.default_rng(4)
    walks = rng.normal(-step / 2, math.sqrt(step), (4000, 1000)).cumsum(axis=1)
    walks += planning.OVERSHOOT * math.sqrt(step)
    late = (walks[:, 150:] > 1).any(axis=1).mean()
    hurdled = (walks > np.maximum(1, 2.5 - np.arange(1, 1001) * step / 2)).any(axis=1).mean()
    assert late == pytest.approx(chance_after(1, 3), abs=0.015)
    assert hurdled == pytest.approx(chance_past_hurdle(1, 2.5), abs=0.015)
    assert chance_after(1, 1e-9) == pytest.approx(math.exp(-1))


def test_history_is_cut_where_it_drifts():
    rng, seeds = np.random.default_rng(5), np.tile(np.arange(10), 12)
    scores = rng.normal(2 + seeds / 3, 0.5) + (np.arange(120) >= 70)
    history = History(seeds, scores, 10, effect=0.1)
    history.forget_drift(rng.normal(3 + np.arange(10) / 3, 0.5, (1, 10)))
    assert 45 <= len(history) <= 55


def test_planning_agrees_with_the_published_campaign():
    assert planning.fixed_k(0.27, 0.3) == 11
    assert planning.detectable_effect(0.6, 8) == pytest.approx(0.75, abs=0.01)
    assert planning.clean_audits(1, 0.05) == 26
    with pytest.raises(GeodeError, match="above 0"):
        planning.fixed_k(0.27, 0)


def test_the_expected_audits_are_near_those_spent():
    rng, gate = random.Random(6), Gate.improvement(TARGET, effect=0.6)
    for gain, expected in zip((0, 0.6), planning.expected_audits(0.6, 0.6, 9), strict=True):

        def audit(seed, arm, gain=gain):
            return {TARGET: 5.5 - gain * (arm == "candidate") + rng.choice([-1.8, 1.8])}

        spent = np.mean([gate.run(audit, pool(9)).audits for _ in range(150)])
        assert spent == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize(("shift", "outcome"), [(-1.5, "accepted"), (0.3, "rejected")])
def test_compare_takes_any_number_of_audits_in_any_order(shift, outcome):
    scores = noisy(7, shift)
    slots = random.Random(7).sample(finished(Gate.no_regression(), pool(8), scores, k=12).used, 150)
    old, new = (
        [(s.seed, scores(s)) for s in slots if s.arm == arm] for arm in ("champion", "candidate")
    )
    verdict = Gate.improvement(TARGET).compare(old, new)
    assert (verdict.outcome, verdict.champion_audits) == (outcome, len(old))
    assert verdict.dims == Gate.improvement(TARGET).compare(old[::-1], new).dims


def test_compare_weighs_seeds_equally():
    old = [("easy", {TARGET: 1})] * 20 + [("hard", {TARGET: 9})] * 80
    new = [("easy", {TARGET: 1})] * 80 + [("hard", {TARGET: 9})] * 20
    assert Gate.improvement().compare(old, new).dims[0].difference == 0


def test_compare_without_enough_to_go_on():
    gate, some = Gate.no_regression(), [("a", {TARGET: 1})] * 5
    assert gate.compare(some, some).more_audits >= 42
    assert "nothing to compare" in gate.compare(some, [("b", {TARGET: 1})]).reason
    assert "0 of 5" in gate.compare(some, [("a", None)] * 5).reason
    with pytest.raises(GeodeError, match="no audits"):
        gate.compare([], [])
