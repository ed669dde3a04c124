"""The split of noise, by seeded simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode._stats.pool_means import NoiseSplit, cheapest, split_noise


def simulate(luck, conversation_sd, judge_sd, groups=15, replicates=2, judgements=2):
    seeds = luck.normal(5, 2, (groups, 1, 1))
    talks = luck.normal(0, conversation_sd, (groups, replicates, 1))
    return (seeds + talks + luck.normal(0, judge_sd, (groups, replicates, judgements))).tolist()


@pytest.mark.parametrize(("conversation_sd", "judge_sd"), [(1.5, 0.5), (1.0, 1.0), (0.7, 1.2)])
def test_the_split_is_centred_and_its_interval_covers(conversation_sd, judge_sd):
    luck = np.random.default_rng(0)
    noises = [split_noise(simulate(luck, conversation_sd, judge_sd), None) for _ in range(500)]
    share = judge_sd**2 / (judge_sd**2 + conversation_sd**2)
    assert np.mean([n.judge_sd**2 for n in noises]) == pytest.approx(judge_sd**2, rel=0.05)
    conversation = np.mean([n.conversation_sd**2 for n in noises])
    assert conversation == pytest.approx(conversation_sd**2, rel=0.12)
    covered = np.mean([n.interval[0] <= share <= n.interval[1] for n in noises])
    assert covered == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_the_interval_covers_for_a_dim_that_mostly_sits_at_its_floor(rate):
    luck = np.random.default_rng(0)

    def noise(groups):
        bad = luck.random((groups, 2, 1)) < rate
        scores = np.rint(luck.normal(5, 1.5, (groups, 2, 2))).clip(1, 10)
        return split_noise(np.where(bad, scores, 1).tolist(), None)

    share = noise(10_000).judge_share
    intervals = filter(None, (noise(30).interval for _ in range(300)))
    assert np.mean([low <= share <= high for low, high in intervals]) >= 0.9


def test_uneven_numbers_of_judgements_do_not_bias_it():
    groups = simulate(np.random.default_rng(1), 1.0, 2.0, groups=4000, judgements=4)
    noise = split_noise([[first[:1], second] for first, second in groups], None)
    assert (noise.conversation_sd, noise.judge_sd) == pytest.approx((1.0, 2.0), rel=0.08)


def test_what_the_data_cannot_tell_is_left_open():
    assert split_noise([[[1, 1], [1, 1]]], 0.1) == NoiseSplit(1, 0, 0)
    assert split_noise([[[1, 3]], [[5, 7]]], 0.1) == NoiseSplit(4, 2**0.5)
    assert split_noise([[[1], [3]]], 0.1) == NoiseSplit(2)


@given(st.floats(0, 0.9), st.floats(0.1, 10))
def test_the_cheapest_count_is_next_to_the_textbook_optimum(share, cost_ratio):
    count, saving = cheapest(share, cost_ratio)
    assert abs(count - max(1, (share / (1 - share) / cost_ratio) ** 0.5)) < 1
    assert 0 <= saving < 1
