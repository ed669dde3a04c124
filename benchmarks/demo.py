"""The demo, through pytest on the real embedded model, under several sampling seeds.

Each run starts from an empty store. Exits 1 unless at least nine runs in ten end accepted with
exit 0, and as many with the arms swapped end rejected with exit 1. Needs the [local] extra.
"""

import argparse
import shutil
import sys
from pathlib import Path
from statistics import median

from benchmarks.suites import geode, outcome, scratch
from pytest_geode._format import table

ROOT = Path(__file__).parents[1]
SWAP = ["--geode-champion", "evals/scaffold", "--geode-scaffold", "evals/champion"]
CASES = {"as shipped": ([], ("accepted", 0)), "swapped": (SWAP, ("rejected", 1))}


def run_demo(options):
    """The outcome with the exit code, the audits, and the seconds of CPU and of wall time."""
    with scratch() as root:
        for name in ("evals", "seeds"):
            shutil.copytree(ROOT / name, root / name)
        shutil.copy(ROOT / "pyproject.toml", root)
        timing, run = geode(root, "evals/", "--geode-concurrency=2", *options)
    print(f"{' '.join(options)}: {outcome(run)} after {run.paid} audits", flush=True)
    return (outcome(run), timing.code), run.paid, timing.cpu, timing.wall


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
