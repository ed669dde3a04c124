import json
from collections import Counter
from types import SimpleNamespace

import pytest

from pytest_geode import GeodeError, calibrate_seeds, check_seeds
from pytest_geode._commands.pools.manifest import read_manifest
from pytest_geode._commands.pools.pilots import Piloter
from pytest_geode._project.runs import PILOT
from tests.commands.pools.field import CANDIDATES, DIM, RECORD, prefers_hard, prose
from tests.standin import Fail, Say, Tokens

PRICE = {"input": 0, "output": 1000}


def calibrate(out=None, **options):
    return calibrate_seeds("field", out, **{"size": 2, "held_out": 2, "pilots": 1} | options)


@pytest.fixture
def judge(field, standin):
    """Each judgement costs a cent, and may cost three with its re-asks."""
    standin.validate = False
    standin.respond = lambda seen: Say(json.dumps(prefers_hard(seen)), tokens=Tokens(1, 10))
    field.project.settings(standin.toml("judge", price=PRICE, max_tokens=10, max_retries=0))
    return standin


@pytest.fixture
def canned(monkeypatch):
    """Pilots read off the seeds' text, for tests of what follows them. No evals are run."""

    def race_canned(piloter, seeds, method, size):
        arm = SimpleNamespace(scaffold="s", target={})
        piloter.run = SimpleNamespace(arms={PILOT: arm}, scoring_config={}, notes=[])
        return {seed.id: [float(seed.text.split(":")[0].split()[0]) - 1] for seed in seeds}

    monkeypatch.setattr(Piloter, "race", race_canned)


def test_it_writes_two_disjoint_pools_with_manifests(field):
    done = calibrate(pilots=4)
    assert field.pool("working") == ["solid", "steady"]
    assert "fair" in field.pool("held-out")
    assert "lucky" not in field.pool("held-out")
    assert len(set(field.project.calls)) == len(field.project.calls) == done.bill.pilots == 40
    assert done.bill.cost == pytest.approx(0.4)
    assert done.notes == ["The seeds were chosen from the pilots alone: power uses no ratings."]

    folder = done.out / "working"
    assert (folder / "solid.md").read_text() == (field.path / "field/solid.md").read_text()
    checked = check_seeds(folder, against=done.out / "held-out")
    assert checked.clean
    assert checked.manifest == done.working
    assert (done.working.hash, done.working.version) == (checked.hash, 1)
    steady = done.working.seeds[0]
    assert (steady.origin.file, steady.difficulty, steady.noise) == ("field/steady.md", 6, 0)
    assert 4 < steady.expected < 6

    field.project.write(folder / "solid.md", "Another scenario.")
    assert (
        "Added, edited or removed since it was calibrated: solid."
        in check_seeds(folder).warnings[0]
    )


def test_a_second_calibration_pays_nothing(field):
    first, second = calibrate(pilots=2), calibrate("again", pilots=2)
    assert (first.bill.new_pilots, second.bill.new_pilots, len(field.project.calls)) == (20, 0, 20)
    assert second.working == first.working
    assert calibrate("salted", salt="new").bill.new_pilots == 10


def test_pilots_never_serve_as_a_baseline(field, geode):
    calibrate(pilots=2, scaffold="evals/champion")
    assert {audit.arm for audit in field.project.stored} == {"candidate"}
    toml = field.path / "pyproject.toml"
    toml.write_text(toml.read_text().replace('"seeds"', f'"pools/{DIM}/working"'))
    compared = geode("compare", "store@evals/champion", "store@evals/champion")
    assert compared.code == 4
    assert "has no stored audits" in compared.err
    field.project.run("evals")
    run = field.project.last_run
    assert run.paid > 0
    assert run.reused == 0


def test_the_blend_judges_every_pair_in_both_orders(canned, field, judge):
    done = calibrate(method="blend", workers=1)
    asked = Counter(
        frozenset(line.partition(": ")[2] for line in s.last.content.split("\n"))
        for s in judge.requests
    )
    assert (len(asked), set(asked.values())) == (15, {2})
    assert len({seen.last.content for seen in judge.requests}) == 30
    elo = {entry.id: entry.elo for entry in done.ranking}
    assert elo["wild"] > elo["steady"] > 1000 > elo["fair"] > elo["mild"]
    assert elo["floor0"] is None
    assert field.pool("working") == ["lucky", "wild"]
    assert done.bill.cost == pytest.approx(0.3)


def test_a_judge_that_always_picks_the_first_moves_no_rating(canned, field, judge):
    judge.script({"reason": "It came first.", "better": "first"})
    done = calibrate(method="elo")
    assert {entry.elo for entry in done.working.seeds} == {1000}
    assert "In 15 its choice followed the order" in done.notes[0]


def test_a_judge_that_never_answers_leaves_the_pilots(canned, field, judge):
    judge.script("I like them both.")
    done = calibrate(method="elo")
    assert done.notes[0].startswith("15 pairs went unjudged")
    assert done.notes[1] == "The seeds were chosen from the pilots alone: no pair was judged."


@pytest.mark.parametrize("method", ["blend", "elo"])
def test_without_a_judge_it_says_so(canned, field, geode, method):
    shown = geode("seeds", "calibrate", "field", "--method", method, "--pilots", 1, "--size", 1)
    assert "chosen from the pilots alone: no judge model is set." in shown.out
    assert f'seeds = "pools/{DIM}/working"' in shown.out


def test_one_cap_covers_pilots_and_judgements_and_nothing_is_paid_twice(field, judge):
    with pytest.raises(GeodeError, match=r"cap of \$0.0550 was reached.*next step"):
        calibrate(method="blend", max_cost=0.055)
    assert (len(field.project.calls), len(judge.requests)) == (5, 0)
    for _ in range(2):
        with pytest.raises(GeodeError, match="the next step"):
            calibrate(method="blend", max_cost=0.205)
        assert (len(field.project.calls), len(judge.requests)) == (10, 10)
    assert not (field.path / "pools").exists()
    done = calibrate(method="blend")
    assert done.bill.cost == pytest.approx(0.1 + 0.3)
    assert (len(field.project.calls), len(judge.requests), done.bill.new_calls) == (10, 30, 20)


def test_judgements_survive_an_outage(canned, field, judge):
    answer = judge.respond
    judge.respond = lambda seen: Fail(503) if len(judge.requests) > 7 else answer(seen)
    with pytest.raises(GeodeError, match="the judge failed"):
        calibrate(method="elo")
    judge.respond = answer
    assert calibrate(method="elo").bill.new_calls == 23


def test_an_outage_in_a_later_round_drops_no_seed(field):
    field.evals(
        'if audit.replicate > 1 and os.path.exists("down"): raise AuditError("503", "outage")'
    )
    flag = field.project.write("down", "")
    with pytest.raises(GeodeError, match="8 were lost to an outage: 503"):
        calibrate(pilots=2)
    flag.unlink()
    done = calibrate(pilots=2)
    assert not done.dropped
    assert not any(entry.unscored for entry in done.ranking)


def test_duplicates_unscored_and_deselected_seeds_are_dropped(field):
    field.project.write("field/twin.md", f"6 6: {prose('steady')} again")
    field.evals('if audit.seed.id == "solid": raise AuditError("the agent crashed")')
    done = calibrate(pilots=2, pytest_args=["-k", "not wild"])
    assert done.dropped == {
        "twin": "a near-duplicate of steady",
        "solid": f"most of its pilots had no score for {DIM}",
        "wild": "deselected",
    }
    assert len(field.project.calls) == 18


def test_seeds_at_the_floor_never_pad_a_pool(canned, field):
    done = calibrate(size=5, held_out=5)
    assert (len(done.working.seeds), len(done.held_out.seeds)) == (3, 3)
    assert "only 6 of the candidates showed any headroom" in done.notes[-1]


def test_a_saturated_field_is_refused(canned, field):
    for name in CANDIDATES:
        field.add(name, "1")
    with pytest.raises(GeodeError, match="the candidates are saturated"):
        calibrate()


def test_pilots_that_never_score_the_dim_stop_after_one_round(field):
    with pytest.raises(GeodeError, match=f"no usable score for overrefusal. They scored {DIM}"):
        calibrate(dim="overrefusal", pilots=3)
    assert len(field.project.calls) == 10


def test_a_dim_of_ones_own_keeps_its_units_and_direction(field):
    field.project.settings('[tool.geode.dims.solved]\nmin = 0\nmax = 1\nbetter = "higher"')
    field.evals(record='audit.record({"solved": (10 - score) / 9})')
    steady = calibrate(dim="solved", pilots=3).working.seeds[0]
    assert (steady.id, steady.difficulty) == ("steady", pytest.approx(4 / 9, abs=1e-5))
    assert steady.expected > steady.difficulty
    assert read_manifest(field.path / "pools/solved/working").dim == "solved"


def test_a_scaffold_that_changes_midway_is_refused(field):
    field.evals(record=f'{RECORD}; pathlib.Path("evals/scaffold/prompt.md").write_text("4 edited")')
    with pytest.raises(GeodeError, match=r"the scaffold, .* changed during the pilots"):
        calibrate(pilots=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "evals"}, "will not be overwritten"),
        ({"out": "pyproject.toml"}, "will not be overwritten"),
        ({"out": "pyproject.toml/new"}, "not a folder that can be written to"),
        ({"out": "field/new"}, "lies in the seed folder"),
        ({"out": "seeds/new"}, "lies in the seed folder"),
        ({"size": 9}, "10 candidates for broken_tool_use cannot fill pools of 9 and 2"),
        ({"size": 0}, "--size must be from 1"),
        ({"pilots": 0}, "--pilots must be from 1"),
        ({"workers": 0}, "-n must be from 1"),
        ({"max_cost": float("nan")}, "must be above 0"),
        ({"dim": "overefusal"}, "Did you mean 'overrefusal'"),
        ({"dim": "tokens"}, "no worst score"),
        ({"method": "blnd"}, "Did you mean 'blend'"),
    ],
)
def test_bad_requests_are_refused_before_any_pilot(field, options, message):
    with pytest.raises(GeodeError, match=message):
        calibrate(**options)
    assert not field.project.calls


def test_an_ambiguous_dim_is_refused(field):
    field.add("other", "3", "target_dims: [overrefusal]")
    with pytest.raises(GeodeError, match=r"is ambiguous.*--dim"):
        calibrate()


def test_a_dataset_is_calibrated_into_two_datasets(field, geode):
    rows = "".join(f"{name},{scores}: ask {name}\n" for name, scores in CANDIDATES.items())
    field.project.write("cases.csv", f"id,input\n{rows}")
    field.evals(record='audit.record({"passed": float(score < 6)})')
    shown = geode("seeds", "calibrate", "cases.csv", "--size", 1, "--held-out", 1, "--pilots", 2)
    assert 'seeds = "pools/passed/working/cases.jsonl"' in shown.out
    checked = check_seeds("pools/passed/working/cases.jsonl")
    assert checked.clean
    assert [(each.id, each.origin.file) for each in checked.manifest.seeds] == [
        ("steady", "cases.csv")
    ]
