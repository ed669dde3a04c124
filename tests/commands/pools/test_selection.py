from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.pools import DEFAULT, PLAIN, gaussian, hurdle, measure
from pytest_geode._commands.pools.methods import (
    METHODS,
    Shrunk,
    best_first,
    elo_ratings,
    estimate,
    merits,
    pairings,
    power,
    race,
    variance_of_both_arms,
)

FLOOR = {f"floor{number}": [0, 0, 0] for number in range(10)}


def ranked(method, pilots, size=1, ratings=None):
    found = estimate(pilots)
    return best_first(merits(method, found, size, ratings), found)


def test_the_blend_matches_an_example_worked_by_hand():
    """
    seed  Elo   z(Elo)  pilots  mean  z(mean)  stderr  confidence  blend
    a     1020   1      2 4     3     -1       1       1/2          1 - 1/2  =  0.5
    b     1020   1      3 7     5      1       2       1/5          1 + 1/5  =  1.2
    c      980  -1      5 5     5      1       0       1           -1 + 1    =  0
    d      980  -1      0 6     3     -1       3       1/10        -1 - 1/10 = -1.1
    """
    pilots = {"a": [2, 4], "b": [3, 7], "c": [5, 5], "d": [0, 6]}
    ratings = {"a": 1020, "b": 1020, "c": 980, "d": 980}
    assert merits("blend", estimate(pilots), 2, ratings) == pytest.approx([0.5, 1.2, 0, -1.1])
    assert merits("blend", estimate(pilots), 2) == pytest.approx([-0.5, 0.2, 1, -0.1])


def test_elo_matches_an_example_worked_by_hand():
    """a gains 16 from b. Against c it then expects 1 / (1 + 10^(-16/400)) = 0.52301, and draws."""
    rated = elo_ratings("abc", [("a", "b", 1), ("a", "c", 0.5)])
    assert rated == pytest.approx({"a": 1015.2637, "b": 984, "c": 1000.7363}, abs=1e-4)


@given(st.integers(1, 30))
def test_every_seed_meets_as_many_opponents_and_none_twice(count):
    pairs = pairings([str(number) for number in range(count)])
    assert len({frozenset(pair) for pair in pairs if pair[0] != pair[1]}) == len(pairs)
    assert set(Counter(seed for pair in pairs for seed in pair).values()) <= {min(6, count - 1)}
    assert len(pairs) == count * min(6, count - 1) // 2


def test_each_method_has_its_own_favourite():
    pilots = FLOOR | {"steady": [5] * 8, "hard": [9, 9, 9, 0] * 2, "half": [3, 0] * 4}
    ratings = {"steady": 990, "hard": 990, "half": 1020}
    firsts = {method: ranked(method, pilots, 1, ratings)[0] for method in METHODS}
    del firsts["blend"]
    assert firsts == {"power": "steady", "difficulty": "hard", "frontier": "half", "elo": "half"}


def test_one_lucky_pilot_does_not_win():
    pilots = FLOOR | {"lucky": [9], "proven": [4, 5, 4, 5, 4]}
    assert ranked("difficulty", pilots)[0] == "lucky"
    assert ranked("power", pilots)[0] == "proven"


def test_power_finds_the_pool_that_a_full_search_finds():
    rng = np.random.default_rng(1)
    for _ in range(50):
        room, variance = rng.uniform(0, 8, 9), rng.uniform(0, 12, 9)
        noise = variance_of_both_arms(room, variance)
        pools = np.array([*combinations(range(9), 3)])
        best = pools[np.argmin(noise[pools].sum(1) / room[pools].sum(1) ** 2)]
        assert set(np.argsort(-power(Shrunk(room, variance, 0 * room), 3))[:3]) == set(best)


def replaying(scores):
    def pilot(counts):
        return {seed: (scores[seed] * count)[:count] for seed, count in counts.items()}

    return pilot


def test_hopeless_seeds_are_dropped_early_for_the_close_calls():
    scores = {f"floor{n}": [0] for n in range(30)} | {f"live{n}": [3 + n % 4, 5] for n in range(10)}
    made = race(list(scores), replaying(scores), method="power", size=5, each=3)
    assert sum(map(len, made.values())) == 120
    assert max(len(made[f"floor{n}"]) for n in range(30)) <= 2
    assert sum(len(made[f"live{n}"]) for n in range(10)) >= 80


def test_no_seed_is_chosen_on_one_pilot():
    scores = {f"floor{n}": [0] for n in range(20)} | {"clear": [9], "close": [1, 0]}
    made = race(list(scores), replaying(scores), method="power", size=5, each=2)
    assert len(made["clear"]) >= 3


def test_a_seed_that_is_never_scored_gets_two_tries():
    scores = {"broken": [None], "a": [3], "b": [4, 0], "c": [0]}
    made = race(list(scores), replaying(scores), method="power", size=2, each=5)
    assert made["broken"] == [None, None]


@given(
    st.lists(st.lists(st.none() | st.floats(0, 9), min_size=1, max_size=3), min_size=1, max_size=9),
    st.sampled_from(METHODS),
    st.integers(1, 10),
    st.integers(1, 4),
)
@pytest.mark.filterwarnings("error")
def test_a_race_ends_within_its_budget_whatever_the_scores(rows, method, size, each):
    scores = {str(number): row for number, row in enumerate(rows)}
    made = race(list(scores), replaying(scores), method=method, size=size, each=each)
    assert len(rows) <= sum(map(len, made.values())) <= each * len(rows)
    if scored := {seed: row for seed, row in made.items() if set(row) != {None}}:
        assert np.isfinite(merits(method, estimate(scored), size)).all()


@pytest.mark.parametrize("family", [hurdle, gaussian])
def test_the_default_beats_the_mean_and_the_blend_in_simulated_worlds(family):
    needs = measure(family, worlds=50, each=3, gates=0)
    for rival in (PLAIN, "blend, uniform pilots", "blend", "random five"):
        assert np.median(needs[DEFAULT][:, 0] / needs[rival][:, 0]) < 0.95
