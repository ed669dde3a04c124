"""What the plugin itself costs: per audit, at start, with a large store, and when unused."""

import argparse
import shutil
import statistics
import subprocess
import sys
import time

import numpy as np

from benchmarks import SCRIPT
from benchmarks.store_scale import PER_COMPARISON, SEEDS, add_comparison
from benchmarks.suites import PYTEST, audit_spans, geode, scratch, timed, write, write_project
from pytest_geode._format import table
from pytest_geode._project.seeds import load_seeds
from pytest_geode._project.store import Store
from pytest_geode._stats.dims import Dims

EMPTY = "import pytest\n@pytest.mark.parametrize('n', range({}))\ndef test_empty(n): pass\n"
COMMAND = (sys.executable, SCRIPT)


def large_run(root, seeds):
    """Per-audit figures are slopes between K=1 and K=25, which leaves start-up out."""
    ours, empty = [], []
    for k in (1, 25):
        project = write_project(root / f"ours-{k}", seeds)
        ours.append(geode(project, "--geode-concurrency=8", f"--geode-k={k}")[0])
        write(root / f"empty-{k}", {"test_empty.py": EMPTY.format(2 * seeds * k)})
        empty.append(timed(root / f"empty-{k}", *PYTEST))
    yield f"{seeds} seeds × 25 × 2, 8 in flight: peak memory", f"{ours[-1].megabytes:.0f} MB"
    for what in ("wall", "cpu"):
        a, b = (
            (getattr(big, what) - getattr(small, what)) / (48 * seeds)
            for small, big in (ours, empty)
        )
        yield f"{what} per audit, per empty test", f"{a * 1e3:.2f}, {b * 1e3:.2f} ms: {a / b:.2f}×"


def large_store(root, size):
    starts, reports, rng = {}, {}, np.random.default_rng(0)
    write_project(root, SEEDS)
    seeds, done = load_seeds(root / "seeds", Dims()), 0
    for stored in (0, size // 10, size):
        with Store.open(root / ".geode", create=True) as store:
            for number in range(done, done := stored // PER_COMPARISON):
                add_comparison(store, seeds, number, rng)
        runs = [geode(root, "--geode-k=1", f"--geode-sampling-seed={stored}.{n}") for n in range(5)]
        starts[stored] = min(min(audit_spans(root, run))[0] - each.began for each, run in runs)
        reports[stored] = min(timed(root, *COMMAND, "report").cpu for _ in range(2))
    yield f"first audit with 0, {size:,} stored", f"{starts[0]:.2f}, {starts[size]:.2f} s"
    small, large = reports[size // 10], reports[size]
    yield f"report with {size // 10:,}, {size:,} stored", f"{small:.2f}, {large:.2f} s"


def start_up(root, repeats):
    write(root, {"test_one.py": "def test_one(): pass\n"})
    commands = PYTEST, (*PYTEST, "-p", "geode"), (shutil.which("pytest-geode"), "--help")
    for command in commands:
        timed(root, *command)  # caches the bytecode
    rounds = [[_seconds(root, command) for command in commands] for _ in range(repeats)]
    added = statistics.median(used - bare for bare, used, _ in rounds)
    yield "added to pytest's start when unused", f"{added * 1e3:.0f} ms"
    yield "pytest-geode --help", f"{statistics.median(each[2] for each in rounds):.2f} s"


def _seconds(root, command):
    began = time.perf_counter()
    subprocess.run(command, cwd=root, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="smaller sizes")
    sizes = (30, 10_000, 5) if parser.parse_args().quick else (200, 100_000, 30)
    rows = []
    for part, size in zip((large_run, large_store, start_up), sizes, strict=True):
        with scratch() as root:
            rows += part(root, size)
    print(table(("", "measured"), rows))


if __name__ == "__main__":
    main()
