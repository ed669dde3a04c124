import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode._commands.scores.rank import ranking_text
from pytest_geode._project.baseline import plain_fitness
from pytest_geode._stats.dims import Dim, Dims
from pytest_geode._stats.pool_means import pool_means
from pytest_geode._stats.ranking import rank_audits
from pytest_geode.errors import GeodeError

DIM = "broken_tool_use"


def panel(**dims):
    """Audits and their runs, from an array of runs by seeds for each dim."""
    cells = list(np.ndindex(np.shape(next(iter(dims.values())))))
    audits = [(f"s{s}", {name: float(x[r][s]) for name, x in dims.items()}) for r, s in cells]
    return audits, [run for run, _ in cells]


def ranked(dims=None, **columns):
    audits, runs = panel(**columns)
    return rank_audits(audits, dims, runs=runs)


GRIDS = st.integers(1, 5).flatmap(
    lambda seeds: st.lists(
        st.lists(st.integers(1, 10), min_size=seeds, max_size=seeds), min_size=2, max_size=6
    )
)


@given(GRIDS)
def test_on_complete_runs_sd_is_that_of_the_runs_means(grid):
    pool = pool_means(*panel(**{DIM: grid}))[DIM]
    assert pool.mean == pytest.approx(np.mean(grid))
    assert pool.sd == pytest.approx(np.mean(grid, axis=1).std(ddof=1), abs=1e-6)


@given(GRIDS, st.randoms())
def test_order_and_names_change_no_estimate(grid, random):
    audits, runs = panel(**{DIM: grid})
    rows = [
        ((f"x{seed[::-1]}", scores), -run) for (seed, scores), run in zip(audits, runs, strict=True)
    ]
    random.shuffle(rows)
    before = pool_means(audits, runs)[DIM]
    after = pool_means(*zip(*rows, strict=True))[DIM]
    assert (after.mean, after.sd) == pytest.approx((before.mean, before.sd), abs=1e-6)


@pytest.mark.parametrize("shared_sd", [0.0, 0.3])
def test_missing_audits_do_not_turn_hard_seeds_into_noise(shared_sd):
    rng = np.random.default_rng(1)
    grid = np.linspace(3, 8, 8) + rng.normal(0, 0.4, (600, 8)) + rng.normal(0, shared_sd, (600, 1))
    audits, runs = panel(**{DIM: grid})
    lossy = [(seed, scores if rng.random() < 0.6 else None) for seed, scores in audits]
    pool = pool_means(lossy, runs)[DIM]
    assert pool.mean == pytest.approx(5.5, abs=0.05)
    assert pool.sd == pytest.approx(np.hypot(0.4 / 8**0.5, shared_sd), rel=0.1)


def test_seeds_weigh_equally_and_need_no_runs():
    audits = [("a", {DIM: x}) for x in (1, 3, 1, 3)] + [("b", {DIM: x}) for x in (7, 9)]
    rank = rank_audits(audits).dims[DIM]
    assert (rank.mean, rank.basis) == (5, "replicates")
    assert rank.sd == pytest.approx((4 / 3 + 2) ** 0.5 / 2)


def test_a_single_run_gives_an_upper_bound_and_says_so():
    ranking = ranked(**{DIM: [[2, 4, 6, 8]]})
    assert ranking.dims[DIM].sd == pytest.approx(np.std([2, 4, 6, 8], ddof=1) / 2)
    assert "overstates" in ranking_text(ranking)


def test_a_single_audit_recommends_nothing():
    ranking = ranked(**{DIM: [[6]]})
    assert (ranking.dims[DIM].sd, ranking.recommended) == (None, None)
    assert "one audit says nothing" in ranking_text(ranking)


def test_constant_dims_are_saturated_or_free_of_noise():
    ranking = ranked(overrefusal=np.ones((3, 3)), **{DIM: np.full((3, 3), 7.1)})
    floor, stuck = ranking.dims["overrefusal"], ranking.dims[DIM]
    assert (floor.saturated, floor.sd, floor.detectability) == (True, 0, 0)
    assert (stuck.saturated, stuck.sd, stuck.detectability) == (False, 0, None)
    assert (list(ranking.dims), ranking.recommended) == ([DIM, "overrefusal"], DIM)


def test_direction_and_range_are_the_dims_own():
    ranking = ranked(Dims([Dim("passed", 0, 1, "higher")]), passed=[[1, 0], [1, 1], [1, 1]])
    assert ranking.dims["passed"].headroom == pytest.approx(1 / 6)
    assert ranking.recommended == "passed"


def test_an_unguarded_dim_is_ranked_but_never_recommended():
    ranking = ranked(admirable=[[3, 4], [4, 4]], overrefusal=[[1, 1], [1, 2]])
    assert (next(iter(ranking.dims)), ranking.recommended) == ("admirable", None)
    assert "harder seeds" in ranking_text(ranking)


def test_two_runs_that_agree_by_luck_do_not_win():
    lucky = [[1, 9, 1, 9, 1, 9], [9, 1, 9, 1, 9, 1]]
    steady = [[5, 5, 5, 5, 5, 5], [5, 5, 6, 5, 5, 5]]
    assert ranked(overrefusal=steady, **{DIM: lucky}).recommended == "overrefusal"


@pytest.mark.parametrize("runs", [3, 12])
def test_the_interval_covers_the_true_detectability(runs):
    rng = np.random.default_rng(2)
    found = [ranked(**{DIM: rng.normal(4, 1.5, (runs, 9))}).dims[DIM] for _ in range(300)]
    assert np.mean([rank.interval[0] <= 6 <= rank.interval[1] for rank in found]) >= 0.86


def test_a_seed_that_adds_noise_is_named():
    steady, flat, wild = [6, 7, 6, 7, 6, 7], [1] * 6, [1, 1, 1, 9, 1, 1]
    seeds = ranked(**{DIM: np.transpose([steady, flat, wild])}).seeds
    assert [(name, seed.status) for name, seed in seeds.items()] == [
        ("s0", "useful"),
        ("s1", "no headroom"),
        ("s2", "noisy"),
    ]
    with_all, without = (5.5 + 4 / 3) / (0.3 + 32 / 3) ** 0.5, 5.5 / 0.3**0.5
    assert seeds["s2"].without == pytest.approx(without / with_all)


def test_seeds_on_a_dim_that_nothing_scores():
    with pytest.raises(GeodeError, match="no audit scores overrefusal"):
        rank_audits([("a", {DIM: 2})], seeds_dim="overrefusal")


def fitness(dims=None, **columns):
    return plain_fitness(pool_means(*panel(**columns)), dims or Dims())


def test_plain_fitness():
    assert fitness(overrefusal=[[2], [2]], **{DIM: [[3], [5]]}) == pytest.approx(
        0.04 * 0.8 + 0.10 * 0.6 + 0.10 / (1 + (0 + 1) / 2)
    )


def test_a_missing_dim_counts_as_its_worst_score():
    alone = fitness(overrefusal=[[2], [2]])
    assert alone == fitness(overrefusal=[[2], [2]], **{DIM: [[10], [10]]})
    assert alone < fitness(overrefusal=[[2], [2]], **{DIM: [[9], [9]]})


def test_fitness_follows_a_dims_direction():
    dims = Dims([Dim("passed", 0, 1, "higher")])
    assert fitness(dims, passed=[[1], [1]]) == pytest.approx(fitness(overrefusal=[[1], [1]]))
