"""Signals, kills, a failing disk, other plugins and other machines.

Each test checks that nothing stored is lost, and that nothing ends falsely green.
"""

import os
import random
import resource
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from tests.sample_project import DIM, LEAN, said


def start(project, *args, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "pytest", *LEAN, *args],
        cwd=project.path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **options,
    )


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def held_run(project, workers):
    """A run in which every worker is in the middle of an audit."""
    project.evals(
        """
        if audit.replicate > 1:
            print(file=open("held.log", "a"))
            while not os.path.exists("go"):
                time.sleep(0.02)
        """
    )
    held = project.write("held.log", "")
    process = start(project, f"-n{workers}", "--junitxml=junit.xml")
    wait_for(lambda: len(held.read_text()) == max(workers, 1))
    return process


def read_until(process, text):
    assert any(text in line for line in process.stdout)


@pytest.mark.parametrize(
    ("number", "workers"),
    [
        (signal.SIGINT, 0),
        pytest.param(signal.SIGINT, 2, marks=pytest.mark.slow),
        pytest.param(signal.SIGTERM, 2, marks=pytest.mark.slow),
    ],
)
def test_the_first_signal_keeps_the_audits_in_flight(project, number, workers):
    process = held_run(project, workers)
    os.killpg(process.pid, number)
    read_until(process, "finishing the audits in flight")
    project.write("go", "")
    assert "INCONCLUSIVE: The run was interrupted" in process.communicate()[0]
    assert process.returncode == 2
    assert project.junit().get("failures") == "1"
    paid = project.calls
    assert [bool(audit.result.scores) for audit in project.stored] == [True] * (
        12 + max(workers, 1)
    )
    assert project.run().ret == 0
    assert not set(paid) & set(project.calls)


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "kill"), [(0, os.killpg), (2, os.killpg), (2, os.kill)])
def test_the_second_signal_quits_at_once(project, workers, kill):
    process = held_run(project, workers)
    kill(process.pid, signal.SIGINT)
    read_until(process, "finishing the audits in flight")
    kill(process.pid, signal.SIGINT)
    process.communicate()
    assert process.returncode == 2
    assert project.junit().get("failures") == "1"
    assert [bool(audit.result.scores) for audit in project.stored] == [True] * 12
    project.write("go", "")
    assert project.run().ret == 0
    assert project.verdict.scored == project.verdict.audits


@pytest.mark.slow
def test_a_killed_controller_leaves_no_worker_and_no_old_junit(project):
    project.write("junit.xml", "<testsuites/>")
    process = held_run(project, 2)
    process.kill()
    process.communicate(timeout=60)  # the workers hold the pipe open until they exit
    assert not (project.path / "junit.xml").exists()
    assert len(project.stored) == 12


@pytest.mark.slow
def test_a_run_killed_at_random_moments_resumes_to_the_same_verdict(project):
    kills = 50
    project.evals("time.sleep(0.02 * os.path.exists('slow'))")
    k, luck = f"--geode-k={2 * kills}", random.Random(kills)
    project.run(k)
    expected = project.verdict
    shutil.rmtree(project.path / ".geode")
    slow, stored = project.write("slow", ""), set()
    for attempt in range(kills):
        project.write("calls.log", "")
        process = start(project, k, "-n2" if attempt % 5 == 1 else "-n0")
        wait_for(lambda: project.calls or process.poll() is not None)  # noqa: B023
        time.sleep(luck.uniform(0, 0.1))
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        assert not stored & set(project.calls)
        now = {f"{a.seed} {a.replicate} {a.arm}" for a in project.stored}
        assert now >= stored
        assert len(set(project.calls) - now) <= 2
        stored = now
    slow.unlink()
    project.run(k)
    assert not stored & set(project.calls)
    assert project.verdict == expected


@pytest.mark.slow
def test_two_runs_at_once_pay_once_and_agree(project):
    first = held_run(project, 0)
    project.write("evals/other/prompt.md", "8 worse")
    second = start(project)
    read_until(second, "waiting for another run")
    other = start(project, "--geode-scaffold=evals/other")
    read_until(other, "no-regression gate")
    project.write("go", "")
    outputs = [process.communicate()[0] for process in (first, second, other)]
    assert [process.returncode for process in (first, second, other)] == [0, 0, 1]
    assert "ran 0 audits" in outputs[1]
    assert len(project.stored) == len(project.calls)


@pytest.mark.slow
def test_a_full_disk_stops_the_run_and_keeps_what_was_stored(project):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    process = start(project, "--geode-k=10", preexec_fn=small_files)
    assert "free space" in process.communicate()[0]
    assert process.returncode == 1
    assert 0 < len(project.stored) == len(project.calls) - 1
    kept = len(project.stored)
    assert project.run("--geode-k=10").ret == 0
    assert len(project.calls) == 120 - kept


@pytest.mark.parametrize("damage", ["header", "pages", "row", "newer"])
def test_a_store_that_cannot_be_read_is_refused_and_left_alone(project, damage):
    project.run()
    path = project.path / ".geode/audits.sqlite"
    data = path.read_bytes()
    if damage in ("header", "pages"):
        keep = 0 if damage == "header" else 4096
        path.write_bytes(data[:keep] + b"\xff" * (len(data) - keep))
    else:
        with closing(sqlite3.connect(path)) as db, db:
            db.execute(
                "UPDATE results SET result = '{'" if damage == "row" else "PRAGMA user_version = 99"
            )
    before = path.read_bytes()
    result = project.run()
    assert (result.ret, project.calls) == (4, [])
    assert ("Upgrade pytest-geode" if damage == "newer" else "is damaged") in said(result)
    assert len(path.read_bytes()) == len(before)
    assert damage == "row" or path.read_bytes() == before


def test_an_ordinary_failure_under_x_stops_before_any_audit(project):
    project.write("tests/test_unit.py", "def test_it(): assert False")
    project.run("-x").assert_outcomes(failed=1)
    assert project.calls == []


def test_an_ordinary_test_that_kills_its_worker_fails_as_ever(project):
    project.write(
        "tests/test_unit.py", "import os\ndef test_it(): os._exit(1)\ndef test_other(): pass"
    )
    project.run("-n1", "--geode-k=5").assert_outcomes(failed=1, passed=62)


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_other_plugins_change_no_verdict(project, workers):
    project.scaffolds(champion=3, candidate=8)
    project.evals(
        "if (audit.seed.id, audit.replicate, audit.arm) == ('s1', 1, 'champion'): time.sleep(60)"
    )
    path = project.path / "evals/test_scaffold.py"
    path.write_text(path.read_text().replace("def test_audit", "async def test_audit"))
    plugins = [
        f"-p{name}" for name in ("randomly", "asyncio", "pytest_cov", "rerunfailures", "timeout")
    ]
    options = "--asyncio-mode=auto", "--cov=evals", "--reruns=2", "--timeout=3", "--geode-k=5"
    process = start(project, workers, *plugins, *options)
    output = process.communicate()[0]
    assert "1 failed, 59 passed, 1 unscored" in output
    assert "TOTAL" in output
    assert (process.returncode, project.verdict.outcome, len(project.calls)) == (1, "rejected", 60)


@pytest.mark.slow
def test_socket_workers_need_only_the_test_files(project, tmp_path):
    """Each worker has a folder of its own with no seeds, no scaffolds and no store."""
    project.scaffolds(champion=3, candidate=8)
    project.settings("[tool.pytest.ini_options]\ntestpaths = ['evals']")
    servers, options = [], []
    for name in ("one", "two"):
        home = tmp_path / name
        (home / "evals").mkdir(parents=True)
        shutil.copy(project.path / "pyproject.toml", home)
        shutil.copy(project.path / "evals/test_scaffold.py", home / "evals")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        command = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
        servers.append(subprocess.Popen(command, cwd=home, stdout=subprocess.PIPE, text=True))
        read_until(servers[-1], "Entering Accept loop")
        options += ["--tx", f"socket={address}//chdir={home}"]
    try:
        result = project.run("-d", "--geode-k=5", *options)
    finally:
        for server in servers:
            server.kill()
            server.communicate()
    assert (result.ret, project.verdict.outcome) == (1, "rejected")
    assert [audit.result.scores.keys() for audit in project.stored] == [{DIM}] * 60
    logs = [file.read_text().splitlines() for file in tmp_path.glob("*/calls.log")]
    assert (project.calls, sum(map(len, logs))) == ([], 60)
    assert not list(tmp_path.glob("*/.geode"))


def test_the_only_worker_may_die_while_it_collects(project):
    dying = "import os\nif os.environ.get('PYTEST_XDIST_WORKER') == 'gw0': os._exit(1)"
    project.write("evals/test_import.py", dying)
    assert project.run("-n1").ret == 0
    assert project.verdict.accepted


def test_a_worker_at_another_commit_is_refused(repository, tmp_path):
    repository.start({"pytest.ini": "[pytest]\npythonpath = .\ntestpaths = tests"})
    repository.git("clone", "-q", ".", tmp_path / "there")
    repository.write("rules.txt", "A file that the agent would read.")
    repository.git("add", "rules.txt")
    message = repository.gate("-d", "--tx", f"popen//chdir={tmp_path / 'there'}")
    assert "has another version of rules.txt" in message
