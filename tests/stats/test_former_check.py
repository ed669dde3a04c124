"""Error rates of a gate with its check against the former evals, by seeded simulation."""

import random

import pytest

from pytest_geode import Gate
from pytest_geode._run.audit_queue import AuditQueue
from pytest_geode._stats.comparison import CHAMPION, Comparison
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.former_check import FormerEvalsCheck, former

FORMER_CHAMPION, FORMER_CANDIDATE = former(CHAMPION), former("candidate")
ARMS = CHAMPION, "candidate", FORMER_CHAMPION, FORMER_CANDIDATE
GATE, SEEDS = Gate.no_regression(margin={"passed": 0.2}), [str(n) for n in range(50)]


def is_accepted(rates, luck):
    def compare(candidate, champion=FORMER_CHAMPION):
        arms = {"champion": champion, "candidate": candidate}
        return Comparison(GATE, SEEDS, dims=Dims(), order=str(luck), **arms)

    gate, rng = compare("candidate", CHAMPION), random.Random(luck)
    check = FormerEvalsCheck(gate, [compare("candidate"), compare(FORMER_CANDIDATE)], "evals")
    queue = AuditQueue({"": gate}, [], checks={("", "candidate"): check})
    while not queue.finished:
        key = next(queue.upcoming(1))
        queue.tell(key, {"passed": float(rng.random() < rates[ARMS.index(key.arm)])})
    return gate.verdict.accepted and check.holds


@pytest.mark.parametrize(
    ("rates", "least", "most"),
    [
        ((0.0, 0.6, 0.8, 0.0), 0, 9),
        ((0.0, 0.8, 0.8, 0.0), 90, 100),
        ((0.4, 0.4, 0.8, 0.8), 85, 100),
        ((0.8, 0.8, 0.8, 0.8), 90, 100),
    ],
    ids=["new format and a regression", "new format", "harder evals", "harmless edit"],
)
def test_acceptances_in_a_hundred(rates, least, most):
    assert least <= sum(is_accepted(rates, luck) for luck in range(100)) <= most
