"""Throw-away projects for the plugin's benchmarks, and timed runs in them."""

import csv
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from pytest_geode._project.store import Store

SHARED = Path(os.environ.get("GEODE_SHARED", Path(__file__).parents[2] / "shared"))
PYTEST = (sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload")
EVALS = """\
import random, time
import pytest
from pytest_geode import Gate

DURATIONS = {durations}

def test_audit(audit):
    began = time.time()
    luck = random.Random(f"{{audit.sampling_seed}} {{audit.scaffold.prompt}}")
    if DURATIONS:
        time.sleep(luck.choice(DURATIONS[int(audit.seed.id[1:])]))
    score = min(10, max(1, luck.gauss(4, 1.5)))
    audit.record({{"broken_tool_use": score}}, reasons={{"span": f"{{began}} {{time.time()}}"}})

@pytest.mark.geode_gate(Gate.improvement("broken_tool_use"))
def test_gate(verdict):
    assert verdict.outcome != "inconclusive"
"""


@dataclass
class Timing:
    """Unix time and seconds. `cpu` and the peak `megabytes` are those of the whole process tree."""

    began: float
    wall: float
    cpu: float
    megabytes: float
    code: int


@contextmanager
def scratch():
    """A folder for a project. Its champions' checkouts go beside it, and are removed with it."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "project")


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def git(root, *words):
    settings = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
    subprocess.run(["git", *settings, "-c", "gc.auto=0", *words], cwd=root, check=True)


def start_repository(root, files):
    """Commit the files to the default branch, and move to a branch for a pull request."""
    write(root, {".gitignore": "__pycache__/\n", **files})
    for command in ("init -q -b main", "add -A", "commit -q -m Start", "switch -q -c change"):
        git(root, *command.split())
    return root


def write_project(root, seeds, durations=None):
    """A project whose audits draw a score, after sleeping for one of their seed's `durations`."""
    files = {
        "pyproject.toml": '[tool.geode]\nscaffold = "new.md"\nchampion = "old.md"\n',
        "old.md": "Old",
        "new.md": "New",
        "evals/test_scaffold.py": EVALS.format(durations=durations),
        **{f"seeds/s{number}.md": f"Scenario {number}" for number in range(seeds)},
    }
    return write(root, files)


def timed(root, *command):
    """Run a command. Memory is the sum of its processes' resident sets, five times a second."""
    variables = {"PYTHONDONTWRITEBYTECODE": "", "GEODE_CHECKOUTS": str(root.parent / "checkouts")}
    began, before, peak = time.time(), _cpu_of_children(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(
            command, cwd=root, env=os.environ | variables, stdout=output, stderr=output
        )
        while process.returncode is None:
            with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                tree = process, *process.children(recursive=True)
                peak = max(peak, sum(map(_resident, tree)))
                process.wait(0.2)
        if process.returncode not in (0, 1):
            output.seek(0)
            sys.exit(f"{command} exited with {process.returncode}:\n{output.read()[-5000:]}")
    cpu = _cpu_of_children() - before
    return Timing(began, time.time() - began, cpu, peak / 1e6, process.returncode)


def geode(root, *options):
    """Time the project's evals. Returns that and the run's record."""
    timing = timed(root, *PYTEST, "-p", "geode", "-p", "xdist", *options)
    with Store.open(root / ".geode") as store:
        return timing, store.run()


def audit_spans(root, run):
    """When each audit of a run in `write_project`'s project began and ended."""
    with Store.open(root / ".geode") as store:
        audits = store.audits(comparison_id=run.arms["candidate"].comparison_id)
        return [tuple(map(float, audit.result.reasons["span"].split())) for audit in audits]


def outcome(run):
    [verdict] = run.verdicts.values()
    return verdict.outcome


def shared_rows(name):
    """The rows of a CSV file of outside data, from $GEODE_SHARED."""
    with (SHARED / "data" / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def panel_durations(scale):
    """The seconds that each seed's real audits took, over `scale`."""
    seconds = defaultdict(list)
    for row in shared_rows("panel_mixed.csv"):
        seconds[row["seed"]].append(float(row["seconds"]) / scale)
    return [seconds[seed] for seed in sorted(seconds)]


def _cpu_of_children():
    times = os.times()
    return times.children_user + times.children_system


def _resident(process):
    with suppress(psutil.NoSuchProcess):
        return process.memory_info().rss
    return 0
