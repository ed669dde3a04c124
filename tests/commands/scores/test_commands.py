"""rank, plan and compare on files."""

from pathlib import Path

import numpy as np
import pytest

import pytest_geode
from pytest_geode import Gate
from tests.commands.scores.logs import header, sample, write_log
from tests.sample_project import DIM


def scores(name, level=5.0, runs=8, seeds=10, shared=0.0, rng=None, extra=("", "")):
    """Noisy scores around `level`. Each run also moves as one, with an sd of `shared`."""
    rng = rng or np.random.default_rng(list(name.encode()))
    grid = level + rng.normal(0, 1.2, (runs, seeds)) + rng.normal(0, shared, (runs, 1))
    rows = (
        f"{run},s{seed},60,{score:.3f}{extra[1]}\n"
        for (run, seed), score in np.ndenumerate(grid.clip(1, 10))
    )
    Path(name).write_text(f"run,seed,seconds,{DIM}{extra[0]}\n" + "".join(rows))
    return name


def test_rank_prints_its_fixed_keys(geode):
    Path("a.csv").write_text(f"run,seed,{DIM}\n1,a,2\n1,b,4\n2,a,4\n2,b,6\n3,a,\n")
    found = geode("rank", "a.csv", "--json").json
    assert (found["audits"], found["scored"]) == (5, 4)
    wanted = {"mean": 4, "sd": 2**0.5, "headroom": 3, "detectability": 3 / 2**0.5}
    assert {key: found["dims"][DIM][key] for key in wanted} == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("name", "text", "code", "said"),
    [
        ("a.yaml", f"- {{seed: a, {DIM}: 4}}\n- {{seed: b, {DIM}: 6}}", 0, "2 of 2 audits scored"),
        ("a.csv", f",,seed,{DIM}\n1,,,\n", 4, "line 2: this row has no seed"),
    ],
)
def test_rank_reads_or_refuses_odd_tables_without_a_crash(geode, name, text, code, said):
    Path(name).write_text(text)
    ran = geode("rank", name)
    assert (ran.code, said in ran.out + ran.err) == (code, True)


def test_rank_with_nothing_scored_prints_json_and_fails(geode):
    Path("a.csv").write_text(f"seed,{DIM}\na,NaN\n")
    ran = geode("rank", "a.csv", "--json")
    assert (ran.code, ran.json["audits"], ran.json["scored"], ran.json["dims"]) == (1, 1, 0, {})


def test_runs_of_different_files_stay_apart_and_no_file_counts_twice(geode):
    for name, level in (("a.csv", 2), ("b@home.csv", 4)):
        Path(name).write_text(f"run,seed,{DIM}\n1,x,{level}\n1,y,{level}\n")
    found = geode("rank", "a.csv", "b@home.csv", ".", "--json").json
    assert (found["audits"], found["dims"][DIM]["sd"]) == (4, pytest.approx(2**0.5))


def test_rank_names_a_mistyped_column(geode):
    ran = geode("rank", scores("a.csv", extra=(",overefusal", ",2")))
    assert "Did you mean 'overrefusal'?" in ran.out.replace("\n", " ")


def test_text_from_a_file_cannot_steer_the_terminal(geode):
    Path("a.csv").write_text(f"seed,{DIM},error\n\x1b[2Ja,5,\n\x1b[2Ja,6,\nb,,\x1b]0;title\n")
    out = geode("rank", "a.csv").out
    assert ("\x1b" in out, out.count("\\x1b")) == (False, 2)


def test_many_seeds_are_shown_by_their_two_ends(geode):
    assert "(20 more in --json)" in geode("rank", scores("a.csv", seeds=50)).out


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("gone.csv", "cannot read"),
        ("gone.eval", "cannot read"),
        ("a.xlsx", "CSV"),
        (".", "no .eval"),
    ],
)
def test_a_bad_source_exits_4(geode, source, message):
    ran = geode("rank", source)
    assert (ran.code, message in ran.err) == (4, True)


@pytest.mark.parametrize("seeds", [(), ("--seeds", 5), ("--seeds", 1)])
def test_plan_gives_the_textbook_k(geode, seeds):
    found = geode("plan", "--sd", 0.27, "--effect", 0.3, *seeds, "--json").json
    assert found["fixed"]["k"] == 11
    assert 0 < found["if_rejected"]["audits"] <= found["if_accepted"]["audits"]
    assert (found["fixed"]["seconds"], found["fixed"]["cost"]) == (None, None)


def test_the_tightest_budget_sets_the_smallest_effect(geode):
    pool = "--sd", 0.6, "--seeds", 10, "--seconds", 180, "--cost", 0.5, "-n", 8
    found = geode("plan", *pool, "--max-cost", 500, "--max-minutes", 60, "--json").json
    assert found["budget"] == {"k": 8, "audits": 160, "seconds": 3600, "cost": 80}
    assert found["detectable"] == pytest.approx(1.0, abs=0.15)
    assert "too small" in geode("plan", *pool, "--max-audits", 8).out


def test_plan_prints_the_gate_beside_a_fixed_k_and_the_budget(geode):
    pool = "--sd", 0.27, "--seeds", 10, "--seconds", 180, "--cost", 0.5, "-n", 8
    out = geode("plan", *pool, "--effect", 0.3, "--max-cost", 100).out
    assert [" ".join(line.split()) for line in out.splitlines() if "$" in line] == [
        "the gate, true gain about 10.4 208 78 min $104.00",
        "the gate, no gain about 5.1 102 39 min $51.00",
        "with --geode-k 19 380 2.4 h $190.00",
        "a t test, fixed K 11 220 84 min $110.00",
        "your budget 10 200 75 min $100.00",
    ]
    assert "the smallest gain that it detects is 0.46" in out


def test_plan_scales_measured_noise_to_another_pool(geode):
    small, large = (pytest_geode.plan(scores("a.csv"), seeds=seeds) for seeds in (None, 40))
    assert (small.pool.dim, small.pool.seconds) == (DIM, 60)
    assert large.pool.sd == pytest.approx(small.pool.sd / 2)


def test_plan_takes_a_relative_margin_of_the_measured_mean(geode):
    gate = Gate.no_regression(margin={DIM: 4, "tokens": "1%", "cost": "10%"})
    rows = (f"{run},s{seed},5,{400 + 200 * run}\n" for run in (0, 1) for seed in range(9))
    Path("a.csv").write_text(f"run,seed,{DIM},tokens\n" + "".join(rows))
    planned = pytest_geode.plan("a.csv", gate=gate)
    assert (planned.pool.dim, planned.effect) == ("tokens", pytest.approx(5))
    assert "do not score cost" in " ".join(planned.notes)


def test_plan_does_not_trust_runs_that_agree_by_luck(geode):
    Path("a.csv").write_text(f"run,seed,{DIM}\n1,a,2\n1,b,8\n2,a,8\n2,b,2\n")
    assert pytest_geode.plan("a.csv").pool.sd == pytest.approx(3)


def test_plan_for_no_regression_follows_the_noisiest_guard(geode):
    table = scores("a.csv", extra=(",overrefusal", ",8"))
    assert (
        f"regression of 1 on {DIM}, the noisiest guard" in geode("plan", table, "--margin", 1).out
    )
    assert "No such gain is possible" in geode("plan", table, "--target", DIM, "--effect", 6).out


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("--sd", 0), "sd must be a number above 0"),
        (("--sd", "nan"), "sd must be a number above 0"),
        (("--sd", 1, "--effect", 1e-200), "effect must be a number above 0"),
        (("--sd", 1, "--alpha", 0.9), "alpha"),
        (("--sd", 1, "--effect", 12), "out of reach"),
        (("--sd", 1, "--max-cost", 10), "Give --cost"),
        (("--sd", 1, "--target", "overefusal"), "Did you mean"),
        ((), "no audits are stored"),
    ],
)
def test_plan_refuses_bad_input(geode, args, message):
    ran = geode("plan", *args)
    assert (ran.code, message in ran.err) == (4, True)


@pytest.mark.parametrize(
    ("level", "runs", "args", "code", "outcome"),
    [
        (5, 8, (), 0, "accepted"),
        (7, 8, (), 1, "rejected"),
        (5, 1, (), 1, "inconclusive"),
        (3, 8, ("--target", DIM), 0, "accepted"),
        (6, 8, ("--target", DIM), 1, "rejected"),
    ],
)
def test_compare_has_the_gates_exit_codes(geode, level, runs, args, code, outcome):
    ran = geode("compare", scores("a.csv"), scores("b.csv", level, runs), *args, "--json")
    assert (ran.code, ran.json["outcome"]) == (code, outcome)


def test_compare_takes_a_relative_margin(geode):
    for name, tokens in ("a.csv", 100), ("b.csv", 150):
        rows = "".join(f"s{number},1,{tokens}\n" for number in range(200))
        Path(name).write_text(f"seed,passed,tokens\n{rows}")
    assert geode("compare", "a.csv", "b.csv").code == 0
    ran = geode("compare", "a.csv", "b.csv", "--margin", "tokens=10%", "--json")
    assert (ran.code, ran.json["reason"].startswith("tokens regressed")) == (1, True)
    assert geode("compare", "a.csv", "b.csv", "--margin", "10%").code == 4


def test_compare_prints_the_smallest_detectable_change(geode):
    compared = pytest_geode.compare(scores("a.csv"), scores("b.csv"), Gate.improvement(DIM))
    assert compared.detectable[DIM] == pytest.approx(0.8, rel=0.25)
    assert not compared
    shown = geode("compare", "a.csv", "b.csv", "--target", DIM).out
    assert f"smallest detectable change: {compared.detectable[DIM]:.2f}" in shown


def test_a_candidate_cannot_pass_by_leaving_seeds_out(geode):
    ran = geode("compare", scores("a.csv"), scores("b.csv", seeds=8))
    assert (ran.code, "only the champion has them: s8, s9" in ran.out) == (1, True)
    assert geode("compare", "a.csv", "b.csv", "--shared-seeds").code == 0
    reverse = geode("compare", "b.csv", "a.csv", "--json")
    assert (reverse.code, reverse.json["only_candidate"]) == (0, ["s8", "s9"])


def test_a_candidate_cannot_pass_by_leaving_scores_or_dims_out(geode):
    scores("a.csv", extra=(",overrefusal", ",1"))
    assert geode("compare", "a.csv", scores("b.csv")).code == 1
    assert geode("compare", "a.csv", scores("b.csv", extra=(",overrefusal", ","))).code == 1
    Path("b.csv").write_text(f"seed,{DIM}\ns0,\n")
    ran = geode("compare", "a.csv", "b.csv", "--json")
    assert (ran.code, ran.json["reason"]) == (1, "b.csv has no scored audit.")


def test_an_undeclared_score_is_not_left_unguarded_in_silence(geode):
    ran = geode("compare", scores("a.csv"), scores("b.csv", extra=(",latency", ",9")))
    assert (ran.code, "[tool.geode.dims.latency]" in ran.err) == (4, True)
    assert geode("compare", "a.csv", "b.csv", "--ignore", "latency").code == 0


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("judge", "judge: x against y"),
        ("engine", "engine: x"),
        ("seed_digest", "different versions"),
    ],
)
def test_scores_made_differently_are_not_compared(geode, column, message):
    a, b = (scores(f"{cell}.csv", extra=(f",{column}", f",{cell}")) for cell in "xy")
    ran = geode("compare", a, b)
    assert (ran.code, message in ran.err) == (4, True)


def test_logs_with_other_judges_or_seeds_are_not_compared(geode):
    write_log("a.eval", [sample("a")])
    write_log("b.eval", [sample("a")], header(judge="acme/judge-2"))
    write_log("c.eval", [sample("z")])
    assert "judge: acme/judge-1 against acme/judge-2" in geode("compare", "a.eval", "b.eval").err
    assert "no seed in common" in geode("compare", "a.eval", "c.eval").err


def test_a_good_day_for_whole_runs_is_not_a_gain(geode, monkeypatch):
    """Within seeds alone, about 18% of these unchanged candidates would be accepted."""
    monkeypatch.setattr("pytest_geode._commands.scores.sources._installed", list)  # a slow search
    rng, gate = np.random.default_rng(3), Gate.improvement(DIM)
    pairs = ([scores(f"{arm}.csv", shared=0.7, rng=rng) for arm in "ab"] for _ in range(100))
    assert np.mean([bool(pytest_geode.compare(a, b, gate)) for a, b in pairs]) <= 0.085


def test_a_gain_that_the_runs_leave_open_is_inconclusive(geode):
    for name, levels in (("a.csv", (5, 6)), ("b.csv", (4.9, 4))):
        rows = (f"{run},s{seed},{levels[run]}\n" for run in (0, 1) for seed in range(40))
        Path(name).write_text(f"run,seed,{DIM}\n" + "".join(rows))
    verdict = pytest_geode.compare("a.csv", "b.csv", Gate.improvement(DIM)).verdict
    [dim] = verdict.dims
    assert (verdict.outcome, dim.status) == ("inconclusive", "open")


@pytest.mark.parametrize(
    ("levels", "outcome"), [((8, 9, 8.5), "rejected"), ((9, 9, 4), "inconclusive")]
)
def test_a_regression_stands_if_every_run_shows_it(geode, levels, outcome):
    for name, means in (("a.csv", (5, 5, 5)), ("b.csv", levels)):
        rows = (f"{run},s{seed},{mean}\n" for run, mean in enumerate(means) for seed in range(40))
        Path(name).write_text(f"run,seed,{DIM}\n" + "".join(rows))
    assert pytest_geode.compare("a.csv", "b.csv", Gate.no_regression()).verdict.outcome == outcome


def test_a_sample_that_a_retried_log_repeats_counts_once(geode):
    done = sample("a", uuid="first")
    write_log("1.eval", [done, sample("b", uuid="second", error={"message": "down"})])
    write_log("2.eval", [done, sample("b", uuid="second"), sample("a", epoch=2, uuid="third")])
    found = geode("rank", ".", "--json").json
    assert (found["audits"], found["scored"]) == (3, 3)


def test_plan_counts_the_rows_of_the_projects_dataset(pytester):
    pytester.makepyprojecttoml('[tool.geode]\nseeds = "cases.csv"')
    Path("cases.csv").write_text("input\none\ntwo\nthree")
    assert pytest_geode.plan(sd=1).pool.seeds == 3


def test_a_source_is_not_compared_with_itself_or_its_copy(geode):
    Path("b.csv").write_text(Path(scores("a.csv")).read_text())
    for same in ("a.csv", "./a.csv"):
        ran = geode("compare", "a.csv", same)
        assert (ran.code, "both champion and candidate" in ran.err) == (4, True)
    ran = geode("compare", "a.csv", "b.csv", "--json")
    assert (ran.code, "is a copy" in ran.json["reason"]) == (1, True)


@pytest.mark.parametrize("sd", [0.4, 2])
def test_the_plan_foretells_the_gates_bill(geode, sd):
    rng, seeds = np.random.default_rng(0), list("abcdefghij")

    def verdicts(gate, harm, **options):
        def audit(seed, arm):
            return {DIM: 5.5 + harm * (arm == "candidate") + (sd if rng.random() < 0.5 else -sd)}

        return [gate.run(audit, seeds, **options) for _ in range(50)]

    for gate, good, bad in (Gate.improvement(DIM, effect=1), -1, 0), (Gate.no_regression(), 0, 1):
        planned = pytest_geode.plan(gate=gate, sd=sd / 10**0.5, seeds=10)
        for harm, forecast in (good, planned.if_accepted), (bad, planned.if_rejected):
            spent = np.mean([verdict.audits for verdict in verdicts(gate, harm)])
            assert forecast.audits == pytest.approx(spent, rel=0.3), (gate.kind, harm)
        assert np.mean(list(map(bool, verdicts(gate, good, k=int(planned.gate_k.k))))) >= 0.75
