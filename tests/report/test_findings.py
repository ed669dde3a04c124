import random
from dataclasses import replace

import pytest

from pytest_geode._project.seeds import Seed
from pytest_geode._report.findings import Findings, first_to_read, partner, standing
from pytest_geode._stats.dims import Dim, Dims
from pytest_geode._stats.gate import Gate
from tests.report.stored import DIM, dataset, noisy, seed_ids, store_run


def table(**by_seed):
    """Scores by seed, as (the champion's, the candidate's) with one for each replicate."""
    rows = {(s, arm): iter(pair[arm == "candidate"]) for s, pair in by_seed.items() for arm in ARMS}
    return lambda seed, arm: {DIM: next(rows[seed, arm])}


ARMS = "champion", "candidate"
WIDE = Gate.no_regression(margin=4)


def test_the_worst_case_is_the_widest_pair_of_the_seed_that_lost_most(findings, store):
    audit = table(
        always_bad=([10, 10, 10], [10, 10, 10]),
        harmed=([4, 1, 2], [10, 9, 9]),
        less=([1, 1, 1], [7, 7, 7]),
        helped=([9, 9, 9], [1, 1, 1]),
    )
    found = findings(audit, ["always_bad", "harmed", "less", "helped"], k=3, gate=WIDE)
    _, champion, worst, _ = found.worst.pairs[0]
    assert (worst.seed, worst.arm, worst.replicate) == ("harmed", "candidate", 2)
    assert partner(store, worst) == champion.id
    assert [(case.id, case.state) for case in found.cases] == [
        ("harmed", "worse"),
        ("less", "worse"),
        ("always_bad", "failing"),
        ("helped", "better"),
    ]


def test_harm_follows_a_dims_direction(findings):
    def audit(seed, arm):
        return {"passed": float(arm == "champion" or seed == "seed-0")}

    found = findings(audit, seed_ids(3))
    assert found.worst.id != "seed-0"
    assert found.worst.harm == 1


def test_the_worst_case_is_on_the_dim_that_regressed(findings):
    found = findings(noisy(3, (DIM, "overrefusal", "admirable")), seed_ids(8))
    assert found.worst.dim.name == DIM


def test_an_accepted_gate_has_no_worst_case(findings):
    found = findings(noisy(0), seed_ids(5))
    assert found.verdict.accepted
    assert found.worst is None


@pytest.mark.parametrize(
    ("fields", "word"),
    [({}, "accepted"), ({"interrupted": True}, "interrupted"), ({"stopped": "No."}, "unfinished")],
)
def test_only_a_finished_run_stands_as_accepted(store, fields, word):
    assert standing(store_run(store, noisy(-3), seed_ids(5), **fields)) == word


def test_unscored_audits_are_counted_by_cause_and_arm(findings):
    found = findings(noisy(0, lost=0.3), seed_ids(5), k=8)
    [loss], verdict = found.losses, found.verdict
    assert loss.counts["candidate"] == verdict.candidate_audits - verdict.candidate_scored > 0
    assert loss.counts.total() == verdict.audits - verdict.scored


def test_a_dim_that_is_no_longer_declared_keeps_its_direction(store):
    def audit(seed, arm):
        return {"gone": 80 if arm == "champion" else 20}

    run = store_run(store, audit, seed_ids(5), dims=[Dim("gone", 0, 100, "higher")])
    assert Findings(store, run, Dims()).worst.harm > 0


def test_audits_that_a_later_run_repeated_are_pointed_out(store):
    run = store_run(store, noisy(0), seed_ids(5), started=0)
    [warning] = Findings(store, run, Dims()).warnings
    assert "a later run repeated" in warning


def test_with_two_gates_the_worst_case_is_of_the_one_that_found_harm(store):
    def audit(seed, arm):
        return {DIM: 5, "overrefusal": 2} if arm == "champion" else {DIM: 4.9, "overrefusal": 8}

    run = store_run(store, audit, seed_ids(5))
    [harmed] = run.verdicts.values()
    [other] = (dim for dim in harmed.dims if dim.name == DIM)
    no_gain = replace(
        harmed, broken_seeds=(), dims=(replace(other, role="target", status="no gain"),)
    )
    both = run.model_copy(update={"verdicts": {"gain": no_gain, "guard": harmed}})
    assert Findings(store, both, Dims()).worst.dim.name == "overrefusal"
    alone = run.model_copy(update={"verdicts": {"gain": no_gain}})
    assert Findings(store, alone, Dims()).worst is None


def test_the_tag_that_broke_comes_first_and_gives_the_worst_case(findings):
    found = findings(**dataset(200, flips=0.1), k=1)
    broken = found.tags[0]
    assert (broken.name, len(broken.cases), broken.better) == ("refunds", 20, 0)
    assert found.mean_of(broken, "candidate") == 0
    assert broken.worse == found.mean_of(broken, "champion") * 20
    assert [tag.name for tag in found.harmed_tags] == ["refunds"]
    assert sum(len(tag.cases) for tag in found.tags) == 200
    assert found.tags_of(found.worst) == ("refunds",)


def test_a_champions_audits_may_come_from_an_earlier_comparison(store):
    earlier, later = (store_run(store, noisy(3), seed_ids(3)) for _ in range(2))
    arms = later.arms | {"champion": earlier.arms["champion"]}
    found = Findings(store, store.add_run(later.model_copy(update={"arms": arms})), Dims())
    _, champion, candidate, _ = found.worst.pairs[0]
    assert champion.comparison_id != candidate.comparison_id
    assert (partner(store, candidate), partner(store, champion)) == (champion.id, candidate.id)


def test_an_audit_that_no_result_rests_on_can_still_be_read(store):
    run = store_run(store, noisy(0), seed_ids(3))
    arms = {name: arm.model_copy(update={"audits": ()}) for name, arm in run.arms.items()}
    store.add_run(run.model_copy(update={"arms": arms, "session": "cut", "interrupted": True}))
    assert first_to_read(store, Dims()) == run.paid


def test_cases_agree_with_the_gates_own_lists(findings):
    found = findings(noisy(1.5, (DIM, "overrefusal")), seed_ids(40), k=2)
    moved = [{case.id for case in found.cases if case.direction == way} for way in (1, -1)]
    assert moved == [set(found.verdict.worse_seeds), set(found.verdict.better_seeds)]
    assert all(moved)


@pytest.mark.parametrize(("margin", "state"), [(None, "passing"), ("10%", "worse")])
def test_a_dim_with_no_upper_end_counts_only_with_a_margin(findings, page, margin, state):
    def audit(seed, arm):
        return {"passed": 1, "tokens": 1000 if arm == "champion" else 1500}

    found = findings(audit, seed_ids(100), dims=[Dim("tokens", margin=margin)] if margin else [])
    assert {case.state for case in found.cases} == {state}
    assert "1,000 → 1,500 +500" in page(found).text


def test_a_wide_tag_is_not_blamed_for_the_cases_that_it_shares_with_a_broken_one(findings):
    topics = {"a": "refunds", "b": "disputes", "c": "invoices", "d": "login", "e": "sizes"}
    seeds = [
        Seed(id=f"{key}{n}", text=f"{key}{n}", tags=[tag, "all", *["money"] * (key < "d")])
        for key, tag in topics.items()
        for n in range(30)
    ]
    found = findings(lambda id, arm: {"passed": float(arm == "champion" or id > "c")}, seeds, k=1)
    assert [tag.name for tag in found.tags[:4]] == ["disputes", "refunds", "money", "all"]
    assert [tag.name for tag in found.harmed_tags] == ["disputes", "refunds"]


def tagged_at_random(luck, amount):
    tags = (["email", "email", "chat"], [f"topic {n}" for n in range(8)])
    drawn = (list(map(luck.choice, tags)) for _ in range(amount))
    return [Seed(id=f"s{n}", text=f"{n} {own}", tags=own) for n, own in enumerate(drawn)]


def breaking(ids):
    return lambda id, arm: {"passed": float(arm == "champion" or id not in ids)}


def test_harm_that_ignores_tags_is_seldom_blamed_on_one(findings):
    luck, blamed = random.Random(0), 0
    for _ in range(60):
        seeds = tagged_at_random(luck, 200)
        found = findings(breaking({seed.id for seed in luck.sample(seeds, 67)}), seeds)
        assert found.shows_harm
        assert found.tags
        blamed += bool(found.harmed_tags)
    assert blamed <= 3


def test_a_tag_whose_cases_all_broke_is_named_when_the_gate_stops_early(findings):
    luck = random.Random(0)
    for _ in range(20):
        seeds = tagged_at_random(luck, 200)
        found = findings(breaking({seed.id for seed in seeds if "topic 0" in seed.tags}), seeds)
        assert len(found.cases) < len(seeds)
        assert [tag.name for tag in found.harmed_tags] == ["topic 0"]


def test_tags_too_small_to_stand_out_do_not_hide_one_that_does(findings):
    seeds = [Seed(id=f"s{n}", text=f"{n}", tags=["late" if n < 2 else f"{n}"]) for n in range(12)]
    found = findings(breaking({"s0", "s1"}), seeds, k=10)
    assert [tag.name for tag in found.harmed_tags] == ["late"]
