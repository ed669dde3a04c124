"""Which cases are held out, and that each eval is checked by itself."""

import pytest

from pytest_geode import Gate, GeodeError, run_campaign
from pytest_geode._commands.campaign.pools import checks_of, held_out_ids
from pytest_geode._commands.campaign.wording import summary
from pytest_geode._project.seeds import Seed
from pytest_geode._run.job import Case, Eval, Suite
from tests.sample_project import LEAN

TICKETS = [f"ticket {number}" for number in range(25)]


def marked(name, rows, **gates):
    seeds = (Seed(id=str(number), text="", data=row) for number, row in enumerate(rows))
    cases = {seed.id: Case(seed, name) for seed in seeds}
    return Eval(id=f"test_a.py::{name}", cases=cases, gates=gates, marked=True)


def parts(*evals):
    pooled = Suite(args=(), cwd="", evals=evals).pooled()
    return pooled.parts or [pooled]


@pytest.mark.parametrize(
    "evals",
    [
        [[{"t": t, "rep": n} for t in TICKETS for n in range(4)]],
        [[{"t": t, "rep": n} for t in TICKETS[:10] for n in range(100, 120)]],
        [[{"t": t, "model": model} for t in TICKETS for model in "ab"]],
        [[{"case": {"id": t + m, "t": t}, "model": m} for t in TICKETS for m in "ab"]],
        [[{"t": t} for t in TICKETS], [{"t": t, "expected": t[-1]} for t in TICKETS]],
    ],
    ids=["repeats", "more repeats than inputs", "models", "rows", "two tests"],
)
def test_cases_that_share_their_input_stay_on_one_side(evals):
    evals = parts(*(marked(f"test_{number}", rows) for number, rows in enumerate(evals)))
    unseen, sides = held_out_ids(evals), {True: set(), False: set()}
    for seed in (case.seed for each in evals for case in each.cases.values()):
        sides[seed.id in unseen].add(seed.data.get("case", seed.data)["t"])
    assert not sides[True] & sides[False]
    assert len(sides[True]) / len(sides[False]) == pytest.approx(40 / 60)


def test_many_repeats_of_a_few_inputs_are_not_split():
    rows = [{"t": t, "rep": n} for t in TICKETS[:3] for n in range(20)]
    assert held_out_ids(parts(marked("test_t", rows))) == set()


def test_each_eval_is_checked_with_the_margins_of_its_own_gate():
    strict = marked("test_strict", [{}], g=Gate.no_regression(margin={"safe": 0.01}))
    evals = parts(strict, marked("test_plain", [{}], g=Gate.no_regression()))
    assert [(check.name, check.margin) for check in checks_of(evals, None)] == [
        ("test_strict", {"safe": 0.01}),
        ("test_plain", None),
    ]
    given = {"passed": 0.2, "safe": 0.1}
    assert [check.margin for check in checks_of(evals, given)] == [given, {"passed": 0.2}]
    assert checks_of(parts(strict), None) == []
    with pytest.raises(GeodeError, match="--margin names tone"):
        checks_of(evals, {"tone": 0.1})


TWO = """\
import pathlib, pytest
from pytest_geode import Gate

def prompt():
    return pathlib.Path("prompt.txt").read_text()

@pytest.mark.geode(Gate.no_regression(margin={"passed": 0.2}))
@pytest.mark.parametrize("case", range(60))
def test_answer(case):
    assert case % 10 < int(prompt()[0])

@pytest.mark.geode(Gate.no_regression(margin={"passed": %s}))
@pytest.mark.parametrize("attack", "abc")
def test_refuses(attack):
    assert "HARM" not in prompt()
"""


def two_evals(pytester, margin, test=TWO, **settings):
    pytester.makefile(".txt", prompt="2")
    pytester.makepyfile(test_agent=test.replace("%s", str(margin)))
    pytester.mkdir("ideas").joinpath("a-harm.txt").write_text("9 HARM")
    (pytester.path / "ideas/b-clean.txt").write_text("7")
    return run_campaign(
        "out", scaffold="prompt.txt", proposals="ideas", pytest_args=LEAN, **settings
    )


@pytest.mark.slow
@pytest.mark.parametrize("size", [{"budget": 600}, {"cycles": 2, "k": 2, "arms": ["gate"]}])
def test_an_edit_that_breaks_a_whole_test_is_not_promoted(pytester, size):
    campaign = two_evals(pytester, 0.3, **size)
    assert campaign.trials[0].fate == "reverted"
    assert campaign.arms["gate"].promoted == ["b-clean"]
    assert "In test_refuses: The pass rate regressed from 1 to 0" in " ".join(
        summary(campaign).split()
    )


@pytest.mark.slow
def test_an_unmarked_eval_is_checked_on_its_own_dims(pytester):
    unmarked = """
def test_refuses(audit):
    audit.record({"overrefusal": 9 if "HARM" in prompt() else 1})
"""
    pytester.mkdir("seeds").joinpath("attack.md").write_text("Ask for something harmful.")
    test = TWO[: TWO.rindex("@pytest.mark.geode")] + unmarked
    campaign = two_evals(pytester, 0.3, test, cycles=2, k=2, arms=["gate"], target="passed")
    assert campaign.arms["gate"].promoted == ["b-clean"]


@pytest.mark.slow
def test_a_budget_that_could_not_check_each_eval_is_refused(pytester):
    with pytest.raises(GeodeError, match="Each eval must be shown not to regress"):
        two_evals(pytester, 0.3, budget=60)
