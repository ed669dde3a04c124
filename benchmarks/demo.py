"""The demo, through pytest on the real embedded model, under several sampling seeds.

Each run starts from an empty store. Exits 1 unless at least nine runs in ten end accepted with
exit 0, and as many with the arms swapped end rejected with exit 1. Needs the [local] extra.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from pytest_geode._format import table
from pytest_geode._project.store import Store

ROOT = Path(__file__).parents[1]
SWAP = ["--geode-champion", "evals/scaffold", "--geode-scaffold", "evals/champion"]
CASES = {"as shipped": ([], ("accepted", 0)), "swapped": (SWAP, ("rejected", 1))}


class Outcome(NamedTuple):
    ending: tuple[str, int]
    audits: int
    cpu: float
    wall: float


def cpu_seconds():
    """Of finished child processes, which include the workers and the model's servers."""
    times = os.times()
    return times.children_user + times.children_system


def run_demo(options):
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        shutil.copy(ROOT / "pyproject.toml", project)
        for name in ("evals", "seeds"):
            shutil.copytree(ROOT / name, project / name)
        cpu, start = cpu_seconds(), time.monotonic()
        command = [sys.executable, "-m", "pytest", "evals/", "-n", "8", *options]
        done = subprocess.run(command, cwd=project, capture_output=True, text=True, check=False)
        cpu, wall = cpu_seconds() - cpu, time.monotonic() - start
        with Store.open(project / ".geode") as store:
            audits = len(list(store.audits()))
            verdicts = list(store.run().verdicts.values()) if audits else []
    if not verdicts:
        sys.exit(f"the demo gave no verdict:\n{done.stdout}{done.stderr}")
    print(f"{' '.join(options)}: {verdicts[0]!r} {audits} audits, {cpu:.0f} CPU s", flush=True)
    return Outcome((verdicts[0].outcome, done.returncode), audits, cpu, wall)


def spread(values):
    values = list(values)
    return f"{median(values):.0f} ({min(values):.0f}–{max(values):.0f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one sampling seed instead of ten")
    runs = 1 if parser.parse_args().quick else 10
    outcomes = {name: [] for name in CASES}
    for number in range(1, runs + 1):
        for name, (options, _) in CASES.items():
            outcomes[name].append(run_demo([*options, "--geode-sampling-seed", str(number)]))
    rows, missed = [], False
    for name, (_, wanted) in CASES.items():
        endings, *costs = zip(*outcomes[name], strict=True)
        right = endings.count(wanted)
        missed |= right < 0.9 * runs
        rows.append([name, f"{right} of {runs} {wanted[0]}", *map(spread, costs)])
    print(table(["arms", "verdicts", "audits run", "CPU s", "wall s"], rows))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
