"""How close a run comes to keeping every worker busy, and what stopping early wastes.

Each audit sleeps for the duration of a real one, scaled down. The ideal is the sum of the audits'
durations over the workers. Exits 1 if a sequential run pays for more spare audits than one round
plus two per worker.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.suites import geode, panel_durations, write_project
from pytest_geode._format import table

AUDITS_PER_WORKER = 20


def measure(durations, workers, *options):
    with tempfile.TemporaryDirectory() as folder:
        root = write_project(Path(folder), len(durations), durations)
        timing, run, spans = geode(root, f"-n{workers}", *options)
    ideal = sum(end - start for start, end in spans) / workers
    auditing = max(end for _, end in spans) - min(start for start, _ in spans)
    ratios = f"{timing.wall / ideal:.3f}", f"{auditing / ideal:.3f}"
    return run.spare, (workers, run.paid, run.spare, f"{timing.wall:.0f} s", *ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="8 workers, and shorter audits")
    quick = parser.parse_args().quick
    durations, rows, wasteful = panel_durations(400 if quick else 20), [], False
    for workers in (8,) if quick else (8, 32):
        k = AUDITS_PER_WORKER * workers // (2 * len(durations))
        rows.append(("fixed K", *measure(durations, workers, f"--geode-k={k}")[1]))
        for salt in range(1 if quick else 3):
            spare, row = measure(durations, workers, f"--geode-sampling-seed={salt}")
            wasteful |= spare > 2 * len(durations) + 2 * workers
            rows.append(("sequential", *row))
    headers = "", "workers", "audits", "spare", "wall", "over ideal", "without start-up"
    print(table(headers, rows))
    return int(wasteful)


if __name__ == "__main__":
    sys.exit(main())
