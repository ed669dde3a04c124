"""Dispatch, driven without pytest by workers that finish in any order."""

import random

from hypothesis import given
from hypothesis import strategies as st

from pytest_geode import Gate
from pytest_geode._plugin.plan import Plan
from pytest_geode._project.runs import Ticket
from pytest_geode._stats.comparison import Comparison
from pytest_geode._stats.dims import Dims

GATES = st.sampled_from([Gate.no_regression(margin=2), Gate.improvement("overrefusal", effect=1)])
WORLDS = st.tuples(GATES, st.integers(1, 8), st.sampled_from([-2, 0, 2]), st.integers(0, 99))


def scores(ticket, shift, salt):
    luck = random.Random(f"{ticket} {salt}")
    score = luck.uniform(3, 8) + shift * (ticket.track == "candidate")
    return None if luck.random() < 0.02 else {"overrefusal": score}


def drive(world, workers, pick, stored=None, backlog=()):
    """Returns the plan, and every result in the order that it came."""
    gate, count, shift, salt = world
    seeds = [f"s{number}" for number in range(count)]
    plan = Plan(lambda: {"gate": Comparison(gate, seeds, dims=Dims())}, list(backlog), 2 * count)
    results, running = dict(stored or {}), []
    plan.restart(results)
    while True:
        while len(running) < workers and (ticket := plan.peek(workers)):
            assert not plan.finished
            assert ticket not in (*results, *running)
            assert ticket.replicate <= gate.replicates(count, Dims())
            plan.start(ticket)
            running.append(ticket)
        if not running:
            return plan, results
        ticket = running.pop(pick(len(running)))
        plan.running.remove(ticket)
        results[ticket] = scores(ticket, shift, salt)
        plan.tell(ticket, results[ticket])


def verdict(plan):
    assert plan.finished
    return plan.comparisons["gate"].verdict


@given(WORLDS, st.integers(2, 32), st.integers(0, 99))
def test_the_order_of_completion_changes_no_verdict(world, workers, order):
    alone, needed = drive(world, 1, lambda _: 0)
    assert needed.keys() == alone.used()
    for pick in (random.Random(order).randrange, lambda _: -1):  # the last leaves stragglers
        plan, paid = drive(world, workers, pick)
        assert verdict(plan) == verdict(alone)
        assert len(paid) - len(needed) <= 2 * world[1] + 2 * workers


@given(WORLDS, st.floats(0, 1), st.integers(0, 99))
def test_a_resumed_run_equals_an_uninterrupted_one(world, share, order):
    whole, results = drive(world, 4, random.Random(order).randrange)
    stored = dict(list(results.items())[: round(share * len(results))])
    resumed, _ = drive(world, 3, lambda _: 0, stored)
    assert verdict(resumed) == verdict(whole)


def test_measurements_are_all_made_whatever_the_verdict():
    backlog = [Ticket("never", "s0", replicate) for replicate in range(1, 10)]
    plan, results = drive((Gate.no_regression(), 4, 2, 0), 4, lambda _: 0, backlog=backlog)
    assert verdict(plan).outcome == "rejected"
    assert set(backlog) <= results.keys() & plan.used()
