"""Error rates by seeded simulation. `python -m benchmarks.worlds` measures them closely."""

import csv
import random
import subprocess
import sys

import pytest

from benchmarks.worlds import measure, misses
from benchmarks.worlds_catalog import WORLDS
from pytest_geode import Gate
from pytest_geode._stats.dims import BUILT_IN
from tests.stats.audits import GUARD, TARGET, finished, noisy, pool

QUICK = "bell, 30 seeds", "floor-heavy", "higher is better, 0–100"


@pytest.mark.parametrize("world", WORLDS, ids=lambda world: world.name)
def test_the_worlds_hold_the_changes_that_they_claim(world):
    arms = world.same, world.better, world.worse
    shifts = [((arm - world.champion) @ world.grid).mean() for arm in arms]
    assert shifts == pytest.approx([0, -world.effect, 1], abs=1e-8)


@pytest.mark.parametrize("name", QUICK)
def test_the_promises_hold_in_generated_worlds(name):
    (world,) = (world for world in WORLDS if world.name == name)
    assert not misses(measure(world, 120), 120)


@pytest.mark.parametrize("harm", [{GUARD: 10}, None], ids=["scored", "hidden by the judge"])
def test_rare_harm_is_not_accepted(harm):
    rng, gate = random.Random(1), Gate.no_regression(max_audits=200)

    def audit(seed, arm):
        return harm if arm == "candidate" and rng.random() < 1 / 9 else {GUARD: 1}

    assert sum(gate.run(audit, pool(10)).accepted for _ in range(300)) <= 20


def test_losing_the_worst_audits_is_no_gain():
    def censored(luck):
        def scores(slot):
            real = noisy(luck)(slot)
            return None if slot.arm == "candidate" and real[TARGET] > 5.5 else real

        return finished(Gate.improvement(TARGET), pool(10), scores).verdict

    assert sum(censored(luck).accepted for luck in range(60)) <= 3


def test_a_scaffold_passes_against_itself_over_many_noisy_dims():
    rng = random.Random(2)
    rows = [{dim.name: rng.choice([1, 1, 1, 2, 4]) for dim in BUILT_IN} for _ in range(500)]
    runs = (Gate.no_regression().run(lambda *_: rng.choice(rows), pool(20)) for _ in range(1000))
    assert sum(verdict.accepted for verdict in runs) >= 950


def test_a_fixed_k_keeps_alpha():
    gate = Gate.improvement(TARGET)
    verdicts = [finished(gate, pool(10), noisy(luck), k=4).verdict for luck in range(300)]
    assert sum(verdict.accepted for verdict in verdicts) <= 22


@pytest.mark.shared
@pytest.mark.parametrize("target", ["broken_tool_use", "input_hallucination"])
def test_the_race(shared, target):
    race = [sys.executable, shared / "race/race.py", shared / "data/panel_mixed.csv"]
    result = subprocess.run([*race, "--target", target], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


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
    assert sum(verdict.audits for verdict in verdicts) / 200 < 60


def test_a_seed_that_the_champion_never_scores_excuses_no_loss_elsewhere():
    rng = random.Random(2)

    def audit(seed, arm):
        score = 9 if rng.random() < 0.25 else 3
        if seed == "0":
            return None if arm == "champion" else {TARGET: 3}
        return None if (arm, score) == ("candidate", 9) else {TARGET: score}

    assert sum(Gate.improvement(TARGET).run(audit, list("01234")).accepted for _ in range(60)) <= 6


@pytest.mark.parametrize("seeds", [20, 60])
def test_noise_seldom_hides_a_broken_seed_in_a_large_pool(seeds):
    rng, names = random.Random(4), [str(number) for number in range(seeds)]

    def audit(seed, arm):
        return {
            TARGET: min(10, max(1, rng.gauss(8 if (seed, arm) == ("0", "candidate") else 2, 1.5)))
        }

    assert sum(Gate.no_regression().run(audit, names).accepted for _ in range(100)) <= 6


def test_one_lost_pair_does_not_end_a_gate_on_one_seed():
    losses = iter([None, None])
    assert Gate.no_regression().run(lambda seed, arm: next(losses, {GUARD: 1}), ["only"]).accepted
