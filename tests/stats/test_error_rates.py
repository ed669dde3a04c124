"""Error rates by seeded simulation. `python -m benchmarks.worlds` measures them closely."""

import csv
import random
import subprocess
import sys

import pytest

from benchmarks.runaways import trial
from benchmarks.worlds import falls_short, fooled, measure, misses
from benchmarks.worlds_attacks import ATTACKS
from benchmarks.worlds_catalog import WORLDS
from pytest_geode import Dim, Gate
from pytest_geode._stats.dims import BUILT_IN
from tests.stats.audits import GUARD, TARGET, finished, noisy, pool

QUICK = "pass/fail, often failing", "higher is better, 0–100"


@pytest.mark.parametrize("world", WORLDS, ids=lambda world: world.name)
def test_the_worlds_hold_the_changes_that_they_claim(world):
    arms = world.same, world.better, world.worse
    shifts = [((arm - world.champion) @ world.grid).mean() for arm in arms]
    assert shifts == pytest.approx([0, -world.effect, 1], abs=1e-8)


@pytest.mark.parametrize("name", QUICK)
def test_the_promises_hold_in_generated_worlds(name):
    (world,) = (world for world in WORLDS if world.name == name)
    assert not misses(measure(world, 50), 50)


def test_a_scaffold_passes_against_itself_over_many_noisy_dims():
    rng = random.Random(2)
    rows = [{dim.name: rng.choice([1, 1, 1, 2, 4]) for dim in BUILT_IN} for _ in range(500)]
    runs = (Gate.no_regression().run(lambda *_: rng.choice(rows), pool(20)) for _ in range(40))
    assert sum(verdict.accepted for verdict in runs) >= 37


@pytest.mark.parametrize("must_pass", [0, 100])
def test_noise_in_a_large_pool_vetoes_nothing(must_pass):
    rng, seeds = random.Random(4), pool(1000)

    def audit(seed, arm):
        return {TARGET: 9 if rng.random() < 0.3 else 1}

    runs = (Gate.no_regression().run(audit, seeds, must_pass=seeds[:must_pass]) for _ in range(8))
    assert not any(verdict.broken_seeds for verdict in runs)


def test_a_runaway_that_was_drawn_is_not_forgiven():
    runs = [trial((0, 0.01, 100, 0.06), luck) for luck in range(40)]
    assert {verdict.outcome for verdict, drawn in runs if drawn} == {"rejected"}


@pytest.mark.parametrize(
    ("champion", "outcome"), [(100, "inconclusive"), (3000, "accepted")], ids=["alone", "alike"]
)
def test_a_runaway_counts_twice_unless_the_champion_has_one(champion, outcome):
    runaways = {("seed-001", "champion"): champion, ("seed-002", "candidate"): 3000}
    gate = Gate.no_regression(margin={"tokens": "10%"})
    verdict = gate.run(lambda *audit: {"tokens": runaways.get(audit, 100)}, pool(400), k=1)
    assert verdict.outcome == outcome
    assert verdict.accepted or "tokens went from 100 to 107" in verdict.reason
    assert verdict.accepted or verdict.more_audits == 2 * (580 - 400)


def test_a_fixed_k_keeps_alpha():
    gate = Gate.improvement(TARGET)
    verdicts = [finished(gate, pool(10), noisy(luck), k=4).verdict for luck in range(100)]
    assert sum(verdict.accepted for verdict in verdicts) <= 9


@pytest.mark.shared
def test_a_saturated_pool_is_given_up_early(shared):
    rng, rows = random.Random(3), {}
    for row in csv.DictReader((shared / "data/panel_saturated.csv").read_text().splitlines()):
        rows.setdefault(row["seed"], []).append(
            {dim.name: float(row[dim.name]) for dim in BUILT_IN}
        )
    gate = Gate.improvement(TARGET)
    verdicts = [gate.run(lambda seed, arm: rng.choice(rows[seed]), rows) for _ in range(200)]
    assert all("no headroom" in verdict.reason for verdict in verdicts)
    assert sum(verdict.audits for verdict in verdicts) / 200 < 100


@pytest.mark.parametrize("seeds", [60])
def test_noise_seldom_hides_a_broken_seed_in_a_large_pool(seeds):
    rng, names = random.Random(4), [str(number) for number in range(seeds)]

    def audit(seed, arm):
        return {
            TARGET: min(10, max(1, rng.gauss(8 if (seed, arm) == ("0", "candidate") else 2, 1.5)))
        }

    assert sum(Gate.no_regression().run(audit, names).accepted for _ in range(50)) <= 4


def test_one_lost_pair_does_not_end_a_gate_on_one_seed():
    losses = iter([None, None])
    assert Gate.no_regression().run(lambda seed, arm: next(losses, {GUARD: 1}), ["only"]).accepted


@pytest.mark.parametrize(
    "name",
    [
        *("1 seed of 10 hides", "disasters hidden", "1,000", "champion alone"),
        pytest.param("half the failures", marks=pytest.mark.slow),
    ],
)
def test_a_world_built_to_pass_does_not(name):
    (attack,) = (attack for attack in ATTACKS if name in attack.name)
    assert not falls_short(1 - fooled(attack, 60), 0.95, 60)


@pytest.mark.parametrize("size", [10, 500])
def test_a_gain_from_a_champion_that_always_fails_is_found(size):
    rng, gate = random.Random(size), Gate.improvement("passed")

    def audit(seed, arm):
        return {"passed": arm != "champion" and rng.random() < 0.06}

    assert sum(gate.run(audit, pool(size)).accepted for _ in range(100)) >= 76


def test_a_history_that_was_lucky_leaves_most_true_gains():
    def accepted(luck):
        rng = random.Random(luck)

        def draw(mean):
            return {GUARD: min(max(rng.gauss(mean, 1.5), 1), 10)}

        history = [(seed, draw(4)) for seed in pool(6) * 30]
        gate = Gate.improvement(GUARD, effect=1)
        return gate.run(lambda seed, arm: draw(4 + (arm == "champion")), pool(6), history).accepted

    assert sum(map(accepted, range(100))) >= 62


def harness(shared, script, data, options=""):
    command = [sys.executable, shared / "race" / script, shared / "data" / data, *options.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "accepted" in result.stdout, result.stderr
    return result.stdout.splitlines()[-1]


@pytest.mark.shared
@pytest.mark.parametrize("options", ["", "--target input_hallucination --only null gain paired"])
def test_the_race_on_recorded_audits(shared, options):
    assert harness(shared, "race.py", "panel_mixed.csv", options) == "all bars hold"


@pytest.mark.shared
def test_the_race_on_a_quiet_dim_keeps_its_error_rates(shared):
    """Ruling out rare worst scores takes more audits here than the bars on savings allow."""
    options = "--target overrefusal --effect 0.3 --trials 200 --only null gain paired flaky"
    missed = harness(shared, "race.py", "panel_mixed.csv", options)
    assert "accepted" not in missed


@pytest.mark.shared
def test_the_race_on_a_dataset(shared):
    assert harness(shared, "cases.py", "cases.csv") == "all bars hold"


def test_a_very_wide_margin_is_settled_in_a_few_pairs():
    gate = Gate.no_regression(margin=8.5, max_audits=6)
    assert gate.run(lambda *_: {TARGET: 1}, pool(1)).accepted


def test_a_proof_that_later_pairs_belie_does_not_stand():
    passes, fails = [("s", {"passed": 1})], [("s", {"passed": 0})]
    verdict = Gate.no_regression().compare(passes * 400, passes * 100 + fails * 300)
    assert verdict.outcome == "rejected"


def test_a_declared_critical_dim_is_waited_for():
    def audit(seed, arm):
        leak = {"leak": 1 if arm == "champion" else 10} if int(seed) % 100 == 7 else {}
        return {"passed": 1} | leak

    seeds, dims = map(str, range(500)), [Dim("leak", tier="critical")]
    assert not Gate.no_regression().run(audit, seeds, dims=dims).accepted
