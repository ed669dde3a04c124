"""How rank, compare and export grow from 10,000 stored audits to 100,000.

One champion meets a candidate after another, on 50 seeds and 22 dims. The time is the least CPU
time of three calls. Exits 1 if the cost per audit grows by more than 30%, or a result is wrong.
"""

import argparse
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np

from pytest_geode import compare, export, rank
from pytest_geode._format import table
from pytest_geode._project.project import Project
from pytest_geode._project.records import AuditResult, AuditRow
from pytest_geode._project.seeds import load_seeds
from pytest_geode._project.store import Store
from pytest_geode._stats.dims import BUILT_IN
from pytest_geode._stats.verdict import ARMS

SEEDS, REPLICATES = 50, 10
PER_COMPARISON = 2 * SEEDS * REPLICATES
MOST_GROWTH = 1.3
NAMES = [dim.name for dim in BUILT_IN]


def new_project(root):
    (root / "pyproject.toml").write_text("[tool.geode]\n")
    (root / "seeds").mkdir()
    for number in range(SEEDS):
        (root / f"seeds/case-{number}.md").write_text(f"Scenario {number}.")
    return Project.load(root)


def add_comparison(store, seeds, number, rng):
    """Every other comparison has the same candidate, so that both sides of `compare` grow."""
    scaffolds = "champion", "steady" if number % 2 else f"candidate-{number}"
    for replicate, index, side in np.ndindex(REPLICATES, SEEDS, 2):
        scores = dict(zip(NAMES, rng.integers(1, 6, len(NAMES)).tolist(), strict=True))
        audit = AuditRow(
            comparison_id=f"series-{number}",
            cache_key=scaffolds[side],
            scoring_config="ruler",
            scaffold=scaffolds[side],
            seed=seeds[index].id,
            seed_digest=seeds[index].digest,
            arm=ARMS[side],
            replicate=replicate + 1,
            created=time.time(),
            result=AuditResult(scores=scores),
        )
        store.put(audit)


def tasks(size):
    """Each runs a command's function and says whether its result is right."""
    return {
        "rank": lambda: rank().scored == size // 2,
        "compare": lambda: bool(compare("store@champion", "store@steady")),
        "export to CSV": lambda: export("all.csv") == size,
        "rank that CSV": lambda: rank("all.csv").scored == size // 2,
    }


def cpu_seconds(name, task):
    times = []
    for _ in range(3):
        start = time.process_time()
        if not task():
            sys.exit(f"{name} gave a wrong result")
        times.append(time.process_time() - start)
    return min(times)


def measure(sizes):
    rng, done, times = np.random.default_rng(0), 0, []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        project = new_project(Path.cwd())
        seeds = load_seeds(project.root / "seeds", project.dims)
        for size in sizes:
            with Store.open(project.state, create=True) as store:
                for number in range(done, size // PER_COMPARISON):
                    add_comparison(store, seeds, number, rng)
            done = size // PER_COMPARISON
            times.append({name: cpu_seconds(name, task) for name, task in tasks(size).items()})
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="2,000 against 20,000 audits")
    sizes = (2_000, 20_000) if parser.parse_args().quick else (10_000, 100_000)
    small, large = measure(sizes)
    growth = {name: large[name] / small[name] for name in small}
    rows = [(n, f"{small[n]:.2f} s", f"{large[n]:.2f} s", f"{growth[n]:.1f}×") for n in small]
    print(table(("", *(f"{size:,} audits" for size in sizes), "growth"), rows))
    return int(max(growth.values()) > MOST_GROWTH * sizes[1] / sizes[0])


if __name__ == "__main__":
    sys.exit(main())
