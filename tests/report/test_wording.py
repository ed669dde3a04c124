"""What all three reports say, read from the terminal's lines."""

from dataclasses import replace

import pytest

from pytest_geode._format import decimals
from pytest_geode._report import markdown
from pytest_geode._report.findings import Findings
from pytest_geode._report.junit import run_facts
from pytest_geode._report.terminal import summary_lines
from pytest_geode._report.wording import next_steps
from pytest_geode._stats.dims import Dims
from pytest_geode.errors import StopReason
from tests.report.page import squeezed
from tests.report.stored import DIM, WIDE, dataset, noisy, seed_ids, store_run


def said(*findings, verbose=False):
    return squeezed(" ".join(text for text, _ in summary_lines(findings, verbose=verbose)))


def undecided(store, *, more=None, lost=0.0, **fields):
    """An inconclusive run of 40 audits, each of which cost $0.034 and took 3 seconds."""
    run = store_run(store, noisy(0, lost=lost), seed_ids(5), k=4, gate=WIDE, seconds=120, **fields)
    verdict = replace(
        run.verdicts["test_gate"], outcome="inconclusive", more_audits=more, budget=60
    )
    return Findings(store, run.model_copy(update={"verdicts": {"test_gate": verdict}}), Dims())


def test_the_three_reports_tell_one_story(findings, page):
    found = findings(**dataset(100), k=2)
    for text in said(found), markdown.summary([found]), page(found).text:
        for part in (
            "agent.py",
            "10 worse and 0 better, of 100 compared",
            "refunds (10 of 10 worse)",
            "ESCALATE",
            "I have refunded it.",
            "Fix the change or revert it",
        ):
            assert part in text
        assert "$0.00" not in text
        assert "not measured" not in text.lower()
        assert "may be noise" not in text
    assert "refunds 10 10 0 1.00 0.00" in said(found)


def test_cases_that_moved_by_chance_are_not_passed_off_as_harm(store, page):
    found = Findings(store, store_run(store, noisy(0), seed_ids(20), k=2), Dims())
    assert any(case.state == "worse" for case in found.cases)
    for text in said(found), markdown.summary([found]), page(found).text:
        assert "this may be noise" in text


def test_the_cases_that_a_change_reached_are_named(store):
    run = store_run(store, noisy(0), seed_ids(5), k=6, reached=("refund", "late"))
    assert "differed on 2 cases: refund, late" in said(Findings(store, run, Dims()))


@pytest.mark.parametrize(
    ("fields", "advice", "flags"),
    [
        ({"more": 100}, "100 more audits (about $3.40 and 5 min)", " --geode-max-audits 260"),
        ({"more": 10}, "10 more audits (about $0.34 and 30 s)", ""),
        (
            {"stop": StopReason.COST_CAP, "stopped": "No.", "charged": 5},
            "Continue",
            " --geode-max-cost 10",
        ),
        ({"lost": 0.2}, "unscored, then repeat them (about $", " --geode-retry-unscored"),
        ({}, "Put right what the verdict names", ""),
        ({"interrupted": True}, "not paid for again", ""),
    ],
)
def test_an_open_run_gets_a_price_and_a_command(store, fields, advice, flags):
    [step] = next_steps([undecided(store, **fields)])
    assert advice in step.advice
    assert step.command == f"pytest evals{flags}"


def test_a_fixed_k_is_continued_by_raising_it(store):
    [step] = next_steps([undecided(store, more=100, command="pytest --geode-k=4")])
    assert step.command == "pytest --geode-k 14"


def test_evals_that_ran_side_by_side_share_their_time(store):
    [step] = next_steps([undecided(store, more=100, started=0) for _ in range(2)])
    assert "200 more audits (about $6.80 and 5 min)" in step.advice


def test_an_open_run_is_never_green(store):
    assert markdown.summary([undecided(store)]).startswith("## ⚠️ pytest-geode: inconclusive")


def test_no_price_is_made_up(store):
    [step] = next_steps([undecided(store, more=100, usage={})])
    assert "(about 5 min)" in step.advice


def test_among_several_evals_an_accepted_one_is_brief(findings):
    fine = findings(noisy(-3), seed_ids(5), eval="test_fine")
    broken = findings(noisy(3), seed_ids(5), eval="test_broken")
    styles = [style for _, style in summary_lines([fine, broken], verbose=False) if style]
    assert styles == ["rejected", "accepted"]
    assert [said(fine, broken, verbose=v).count("difference") for v in (False, True)] == [1, 2]
    assert f"ran {fine.run.paid + broken.run.paid} audits" in said(fine, broken)
    assert markdown.summary([fine, broken]).startswith("## ❌")
    assert not next_steps([fine])


def test_junit_names_each_gate_only_when_there_are_several(store):
    one, other = (store_run(store, noisy(shift), seed_ids(5)) for shift in (-3, 3))
    other = other.model_copy(update={"verdicts": {"second": other.verdicts["test_gate"]}})
    assert run_facts([one])["geode.verdict"] == "accepted"
    both = run_facts([one, other])
    assert (both["geode.verdict"], both["geode.test_gate.verdict"]) == ("rejected", "accepted")
    assert both["geode.audits_paid"] == one.paid + other.paid


def test_candidates_are_ranked_and_the_best_is_shown(store, page):
    good, bad = (store_run(store, noisy(shift), seed_ids(5), k=8) for shift in (-3, 3))
    runs = {"short": good, "long": bad}
    ranking = [replace(run.verdicts["test_gate"], candidate=name) for name, run in runs.items()]
    arms = {"champion": good.arms["champion"]} | {n: r.arms["candidate"] for n, r in runs.items()}
    fields = {"arms": arms, "verdicts": {"gate": ranking[0]}, "rankings": {"gate": ranking}}
    found = Findings(store, good.model_copy(update=fields), Dims())
    means = [f"{verdict.dims[0].candidate:.2f}" for verdict in ranking]
    assert f"rank candidate outcome {DIM}" in said(found)
    assert f"1 short accepted {means[0]}" in said(found)
    assert f"| 2 | `long` | rejected | {means[1]} |" in markdown.summary([found])
    assert {case.state for case in found.cases} == {"better"}
    shown = page(found)
    assert [keys.split()[0] for keys in shown.values("data-keys")] == ["better"] * 5 + ["worse"] * 5
    for text in said(found), markdown.summary([found]), shown.text:
        assert ranking[1].reason.partition("_")[0] in text.partition("long")[2]
    assert "What long changed" in shown.text
    for text in said(found), markdown.summary([found]), shown.text:
        assert "short wins among 2 candidates" in text.lower()


@pytest.mark.parametrize(
    ("scores", "places"),
    [
        ((4, 5.5), 2),
        ((1, 1), 2),
        ((1, 0.975), 3),
        ((0.0004, 0.0005), 6),
        ((1200, 90), 0),
        ((0, 0), 2),
    ],
)
def test_small_scores_keep_their_digits(scores, places):
    assert decimals(*scores) == places
