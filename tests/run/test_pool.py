"""Placing audits on processes, with stand-ins for the processes."""

import json

import pytest

from pytest_geode._project.config import Settings
from pytest_geode._project.records import AuditResult
from pytest_geode._project.seeds import Seed
from pytest_geode._run.job import Case
from pytest_geode._run.messages import (
    ArmSetup,
    AuditRequest,
    AuditStarted,
    Exited,
    Finished,
    Fixtures,
    Ready,
    line,
)
from pytest_geode._run.pool import ProcessPool, Task
from pytest_geode._run.versions import Code

SETUP = ArmSetup(key="k", settings=Settings(), snapshot=None, model=None)


class Process:
    def __init__(self, receive):
        self.receive, self.running = receive, {}
        receive(line(Ready(seen=[])))

    def send(self, data):
        if (message := json.loads(data))["type"] == "audit":
            self.running[message["id"]] = message["case"][0]["id"]
            self.receive(line(AuditStarted(id=message["id"])))
            self.receive(line(Fixtures(test="t", obstacle=None)))

    def stop(self, grace):
        self.running = {}
        self.receive(line(Exited(status=1, output="")))


class Machine:
    def __init__(self, workers):
        self.workers, self.processes = workers, []

    def start(self, code, start, receive):
        self.processes.append(Process(receive))
        return self.processes[-1]

    def release(self, code_id):
        pass


def run(seeds, behave, *, concurrency, workers=1):
    """`behave` gets each process that has audits, and ends them. Returns the seeds' results."""
    machine = Machine(workers)
    pool = ProcessPool([machine], lambda *_: None, None, lambda *_: None)
    pool.limit = pool.concurrency = concurrency
    for seed in seeds:
        case = Case(Seed(id=seed, text=""), "t")
        request = AuditRequest(setup="k", arm="a", case=case, replicate=1, pair="0", scope="")
        pool.submit(Task(Code(key="c"), SETUP, request, seed))
    results = {}
    while pool.size:
        for _ in range(3):  # so that every process is as full as it can be
            results |= {task.owner: done.result for task, done in pool.poll(60, wait=0)}
        for process in [each for each in machine.processes if each.running]:
            behave(process)
    return results, machine, pool


def finish(process, **fields):
    for id in list(process.running):
        del process.running[id]
        process.receive(line(Finished(id=id, result=AuditResult(scores={"passed": 1}), **fields)))


SEEDS = [f"s{number}" for number in range(60)]


@pytest.mark.parametrize("culprit", ["s0", "s17", "s59"])
def test_a_crash_among_many_audits_is_traced_to_its_own(culprit):
    def behave(process):
        process.stop(0) if culprit in process.running.values() else finish(process)

    results, machine, _ = run(SEEDS, behave, concurrency=60)
    assert [seed for seed in SEEDS if results[seed].failure] == [culprit]
    assert len(machine.processes) <= 5


def test_a_crash_that_does_not_recur_still_costs_a_score():
    crashes = [True]

    def behave(process):
        process.stop(0) if crashes and crashes.pop() else finish(process)

    results, *_ = run(SEEDS, behave, concurrency=60)
    assert (len(results), sum(bool(each.failure) for each in results.values())) == (60, 1)


def test_audits_are_spread_over_the_workers_within_the_limit():
    sizes = []

    def behave(process):
        sizes.append(len(process.running))
        finish(process)

    _, machine, _ = run(SEEDS, behave, concurrency=12, workers=3)
    assert (max(sizes), len(machine.processes)) == (4, 3)


def test_a_wave_of_rate_limits_halves_the_limit_once():
    sizes = []

    def behave(process):
        sizes.append(len(process.running))
        finish(process, retry_after=1e-9 if len(sizes) == 1 else None)

    results, *_ = run(SEEDS, behave, concurrency=40)
    assert sizes[:2] == [40, 20]
    assert all(each.scores for each in results.values())
