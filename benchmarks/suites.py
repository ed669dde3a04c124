"""Throw-away projects for the plugin's benchmarks, and timed pytest runs in them."""

import csv
import os
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_geode._project.store import Store

EVALS = """\
import random, time
import pytest
from pytest_geode import Gate

DURATIONS = {durations}

def test_audit(audit):
    began = time.time()
    luck = random.Random(f"{{audit.sampling_seed}} {{audit.arm}}")
    if DURATIONS:
        time.sleep(luck.choice(DURATIONS[int(audit.seed.id[1:])]))
    score = min(10, max(1, luck.gauss(4, 1.5)))
    audit.record({{"broken_tool_use": score}}, reasons={{"span": f"{{began}} {{time.time()}}"}})

@pytest.mark.geode_gate(Gate.improvement("broken_tool_use"))
def test_gate(verdict):
    assert verdict.outcome != "inconclusive"
"""
PYTEST = (sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "-p", "xdist")


@dataclass
class Timing:
    """Unix time and seconds. `megabytes` is the controller's peak."""

    began: float
    wall: float
    cpu: float
    megabytes: float


def write_project(root, seeds, durations=None):
    files = {
        "pyproject.toml": '[tool.geode]\nscaffold = "new.md"\nchampion = "old.md"\n',
        "old.md": "Old",
        "new.md": "New",
        "evals/test_scaffold.py": EVALS.format(durations=durations),
        **{f"seeds/s{number}.md": f"Scenario {number}" for number in range(seeds)},
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def timed(root, *command):
    """Run a command. Its CPU time includes that of its workers; its memory does not."""
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    began, before, peak = time.time(), os.times(), 0
    with subprocess.Popen(command, cwd=root, env=environment, stdout=subprocess.DEVNULL) as process:
        while process.returncode is None:
            peak = max(peak, _peak_kilobytes(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
    if process.returncode not in (0, 1):
        sys.exit(f"{command} exited with {process.returncode}")
    after = os.times()
    cpu = (
        after.children_user + after.children_system - before.children_user - before.children_system
    )
    return Timing(began, time.time() - began, cpu, peak / 1000)


def geode(root, *options):
    """Time the project's evals. Returns that, the run's record and each audit's start and end."""
    timing = timed(root, *PYTEST, "-p", "geode", *options)
    with Store.open(root / ".geode") as store:
        run = store.run()
        audits = store.audits(comparison_id=run.arms["candidate"].comparison_id)
        spans = [tuple(map(float, audit.result.reasons["span"].split())) for audit in audits]
    return timing, run, spans


def _peak_kilobytes(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith("VmHWM")), 0)


def panel_durations(scale):
    """The seconds that each seed's real audits took, over `scale`, from $GEODE_SHARED."""
    shared = Path(os.environ.get("GEODE_SHARED", Path(__file__).parents[2] / "shared"))
    seconds = defaultdict(list)
    with (shared / "data" / "panel_mixed.csv").open() as file:
        for row in csv.DictReader(file):
            seconds[row["seed"]].append(float(row["seconds"]) / scale)
    return [seconds[seed] for seed in sorted(seconds)]
