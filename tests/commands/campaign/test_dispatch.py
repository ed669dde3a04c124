"""The order in which a cycle's audits start."""

from pytest_geode import Gate
from pytest_geode._plugin.plan import Plan
from pytest_geode._project.runs import Ticket
from pytest_geode._stats.comparison import Comparison
from pytest_geode._stats.dims import Dims

SEEDS = ["quick", "slow"]
CONTROLS = [Ticket("never", seed, 1) for seed in SEEDS]


def started(plan, count):
    for _ in range(count):
        plan.start(ticket := plan.peek(4))
        yield ticket


def test_controls_wait_for_the_end_and_slow_seeds_go_first(monkeypatch):
    clock = [1.0]
    monkeypatch.setattr("pytest_geode._plugin.plan.time.monotonic", lambda: clock[0])
    gate = Gate.improvement("overrefusal")
    plan = Plan(lambda: {"gate": Comparison(gate, SEEDS, dims=Dims())}, CONTROLS, 4)
    for ticket in list(started(plan, 4)):
        clock[0] += 1 + 9 * (ticket.seed == "slow")
        plan.running.remove(ticket)
        plan.tell(ticket, {"overrefusal": 5})
    order = list(started(plan, 18))
    assert [ticket.seed for ticket in order[:8]] == ["slow", "slow", "quick", "quick"] * 2
    assert order[-2:] == CONTROLS[::-1]
