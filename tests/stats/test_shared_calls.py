"""The error rates when the arms share each call until they differ, by seeded simulation.

The change reaches 4 of 20 pass/fail seeds. On the others the two audits of a pair are one and the
same, so most differences are exactly zero and the rest are large.
"""

import random
from collections import Counter

import pytest

from pytest_geode import Dim, Gate
from tests.stats.audits import pool

SEEDS, TRIALS, STEP = pool(20), 120, 0.1
SLACK = 0.035  # for the luck of so few trials
REACHED = SEEDS[:4]
PASSED = Dim(name="passed", min=0, max=1, better="higher")
GUARD, GAIN = Gate.no_regression(margin={"passed": STEP}), Gate.improvement("passed", effect=STEP)


def sharing(trial, champion, candidate):
    """Audits with those pass rates on the seeds that are reached, and 0.6 on the others."""
    replicates, rates = Counter(), {"champion": champion, "candidate": candidate}

    def audit(seed, arm):
        replicates[seed, arm] += 1
        pair = f"{trial} {seed} {replicates[seed, arm]}"
        draw, rate = (f"{pair} {arm}", rates[arm]) if seed in REACHED else (pair, 0.6)
        return {"passed": float(random.Random(draw).random() < rate)}

    return audit


def accepted(gate, *rates):
    verdicts = (gate.run(sharing(n, *rates), SEEDS, dims=[PASSED]) for n in range(TRIALS))
    return sum(verdict.accepted for verdict in verdicts) / TRIALS


@pytest.mark.parametrize(
    ("gate", "champion", "candidate"),
    [(GUARD, 0.75, 0.25), (GUARD, 1.0, 0.5), (GAIN, 0.5, 0.5)],
    ids=["harm at the margin", "one-sided harm at the margin", "no gain"],
)
def test_a_bad_change_is_accepted_no_more_often_than_alpha(gate, champion, candidate):
    assert accepted(gate, champion, candidate) <= gate.alpha + SLACK


@pytest.mark.parametrize(
    ("gate", "champion", "candidate"), [(GUARD, 0.5, 0.5), (GAIN, 0.25, 0.75)], ids=["same", "gain"]
)
def test_a_good_change_is_accepted_as_often_as_promised(gate, champion, candidate):
    assert accepted(gate, champion, candidate) >= gate.power - SLACK
