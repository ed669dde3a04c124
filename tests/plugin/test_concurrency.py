"""Many audits at once in one process."""

import pytest

from tests.sample_project import said

TEST = """
import asyncio, os, threading, time, pytest
now, most = [], []
from unittest import mock
{fixtures}

@pytest.mark.geode
@pytest.mark.parametrize("number", range(12))
{define} test_it(number, audit{arguments}):
    now.append(number)
    most.append(len(now))
    try:
        {wait}
        audit.record({{"tokens": max(most)}})
        print("case", number)
        {fault}
    finally:
        now.remove(number)
"""
UNTIL_OVERLAP = "for _ in range(500): len(most) == 1 or max(most) > 3 or {}(0.01)"
ASYNC = {"define": "async def", "wait": UNTIL_OVERLAP.format("await asyncio.sleep")}
PLAIN = {"define": "def", "wait": UNTIL_OVERLAP.format("time.sleep")}
AT_ONCE = {"define": "async def", "wait": "await asyncio.sleep(0.01)"}
ONE = "if (number, audit.arm) == (3, 'champion'): "


def run(repository, *options, fixtures="", arguments="", fault="", **kind):
    test = TEST.format(fixtures=fixtures, arguments=arguments, fault=fault, **kind)
    repository.write("tests/test_agent.py", test)
    repository.start()
    return repository.gate("--geode-aa", "--geode-k=1", "--geode-concurrency=24", *options)


def most_at_once(repository):
    return max(audit.scores["tokens"] for audit in repository.stored if audit.scores)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (PLAIN, []),
        (ASYNC, []),
        (ASYNC, ["-p", "asyncio", "--asyncio-mode=auto"]),
        (ASYNC | {"fixtures": "pytestmark = pytest.mark.anyio"}, ["-p", "anyio"]),
        (ASYNC, ["-n2"]),
    ],
)
def test_audits_overlap_and_each_keeps_its_own_output(repository, kind, options):
    assert run(repository, *options, **kind) == "accepted"
    assert most_at_once(repository) > 3
    for audit in repository.stored:
        assert audit.result.output == f"case {audit.seed.split('-')[-1]}\n"


SHARED = """
@pytest.fixture(scope="module")
async def client():
    yield asyncio.get_running_loop()

@pytest.fixture
def own():
    return []
"""


@pytest.mark.parametrize(
    "options",
    [
        [],
        [
            *("-p", "asyncio", "--asyncio-mode=auto"),
            *(f"-oasyncio_default_{part}_loop_scope=module" for part in ("test", "fixture")),
        ],
    ],
)
def test_a_wide_fixture_is_shared_on_its_own_loop_and_a_value_is_each_audits(repository, options):
    fault = "own.append(1); assert own == [1] and client is asyncio.get_running_loop()"
    parts = {"fixtures": SHARED, "arguments": ", client, own, tmp_path", "fault": fault}
    assert run(repository, *options, **parts, **ASYNC) == "accepted"
    assert most_at_once(repository) > 3
    assert all(audit.scores["passed"] for audit in repository.stored)


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"arguments": ", monkeypatch"}, "the fixture `monkeypatch` is torn down"),
        ({"fixtures": "@pytest.fixture(autouse=True)\ndef reset(): pass"}, "`reset` returns noth"),
        ({"fault": "with mock.patch.object(os, 'altsep'): pass"}, "test_it uses mock.patch"),
    ],
)
def test_a_test_whose_fixtures_cannot_be_shared_runs_alone(repository, parts, cause):
    assert run(repository, **parts, define="def", wait="time.sleep(0.005)") == "accepted"
    assert most_at_once(repository) == 1
    assert cause in said(repository.result)


@pytest.mark.parametrize(
    ("kind", "fault", "reason"),
    [
        (ASYNC, "await asyncio.sleep(60)", "audit_timeout"),
        (PLAIN, "time.sleep(60)", "audit_timeout"),
        (ASYNC, "os._exit(0)", "process crashed"),
        (ASYNC, "raise SystemExit(0)", "SystemExit"),
    ],
)
def test_a_timeout_or_a_crash_costs_one_audit(repository, monkeypatch, kind, fault, reason):
    monkeypatch.setattr("pytest_geode._run.pool._UNWIND", 0.5)
    kind = kind | {"wait": "pass"}
    repository.write("pyproject.toml", "[tool.geode]\naudit_timeout = 1.5")
    run(repository, fault=ONE + fault, **kind)
    [lost] = [audit for audit in repository.stored if not audit.scores]
    assert (lost.seed, len(repository.stored)) == ("3", 24)
    assert reason in lost.result.failure.message


def test_a_rate_limit_is_waited_out_and_costs_no_score(repository):
    limited = """
class Limited(Exception):
    status_code = 429
    response = type("Response", (), {"headers": {"retry-after": "0.05"}})
"""
    fault = """audit.record({}, cost=0.001)
        if len(most) <= 2: raise RuntimeError('from the SDK') from Limited()"""
    assert run(repository, fixtures=limited, fault=fault, **AT_ONCE) == "accepted"
    assert repository.verdict.scored == 24
    assert repository.last_run.cost > 0.0245  # the attempts that were cut short are paid for too


def test_the_cost_cap_holds_although_no_cost_is_known_at_the_start(repository):
    fault = "audit.record({}, cost=1)"
    assert run(repository, "--geode-max-cost=5", fault=fault, **AT_ONCE) == "inconclusive"
    assert len(repository.stored) == 5
