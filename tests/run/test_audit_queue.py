"""Which audit starts next, with no pytest and no processes."""

import random

import pytest

from pytest_geode import Gate
from pytest_geode._run.audit_queue import AuditQueue
from pytest_geode._stats.comparison import Comparison
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.verdict import AuditKey


def scores(key):
    return {"passed": float(random.Random(repr(key)).random() < 0.8)}


def queue_of(seeds=300, measurements=(), **options):
    gate = Gate.no_regression(margin={"passed": 0.2})
    ids = [f"s{number}" for number in range(seeds)]
    comparison = Comparison(gate, ids, dims=Dims(), scored=["passed"], **options)
    return AuditQueue({"gate": comparison}, measurements)


def fill(queue, concurrency):
    started = []
    for key in queue.upcoming(concurrency):
        if len(queue.running) >= concurrency:
            break
        queue.start(key)
        started.append(key)
    return started


def drive(queue, concurrency, luck):
    """Audits finish in a random order. Returns all that were started."""
    started = []
    while (new := fill(queue, concurrency)) or queue.running:
        assert not (new and queue.finished)
        started += new
        key = luck.choice(sorted(queue.running))
        queue.tell(key, scores(key))
    return started


@pytest.mark.parametrize("concurrency", [2, 8, 200])
def test_the_verdict_is_the_same_at_any_concurrency_and_spare_audits_are_capped(concurrency):
    alone, wide = queue_of(), queue_of()
    needed = drive(alone, 1, random.Random(1))
    started = drive(wide, concurrency, random.Random(2))
    assert wide.gates["gate"].verdict == alone.gates["gate"].verdict
    assert set(needed) == alone.used() == wide.used()
    assert len(started) == len(set(started)) <= len(needed) + 4 * concurrency


def test_a_slow_audit_does_not_let_others_pile_up_behind_it():
    queue = queue_of(5000)
    slow, *_ = fill(queue, 8)
    finished = 0
    while others := sorted(queue.running - {slow}):
        queue.tell(others[0], scores(others[0]))
        finished += 1
        fill(queue, 8)
    assert finished <= 32


def test_a_fixed_k_fills_every_slot():
    assert len(fill(queue_of(k=1), 200)) == 200


def test_measurements_wait_for_the_next_look_and_one_that_is_taken_back_returns():
    measured = [AuditKey("", "s0", "never", replicate) for replicate in (1, 2)]
    queue = queue_of(measurements=measured)
    assert [key.arm for key in fill(queue, 4)] == ["champion", "candidate", "never", "never"]
    queue.cancel(measured[0])
    assert fill(queue, 4) == measured[:1]
