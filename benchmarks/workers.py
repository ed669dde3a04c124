"""How close a run comes to keeping its audits in flight, and what stopping early wastes.

Each audit sleeps for the duration of a real one, scaled down. The ideal is the sum of the audits'
durations over the number in flight. Needs $GEODE_SHARED. Exits 1 if a run at a fixed K pays for a
spare audit, or a sequential one for more than four times the number in flight.
"""

import argparse
import sys

from benchmarks.suites import audit_spans, geode, panel_durations, scratch, write_project
from pytest_geode._format import table

WAVES, MOST_SPARE = 20, 4


def measure(durations, in_flight, *options):
    with scratch() as root:
        write_project(root, len(durations), durations)
        timing, run = geode(root, f"--geode-concurrency={in_flight}", *options)
        spans = audit_spans(root, run)
    ideal = sum(end - start for start, end in spans) / in_flight
    auditing = max(end for _, end in spans) - min(start for start, _ in spans)
    ratios = f"{timing.wall / ideal:.3f}", f"{auditing / ideal:.3f}"
    return run.spare, (in_flight, run.paid, run.spare, f"{timing.wall:.0f} s", *ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="8 in flight, and shorter audits")
    quick = parser.parse_args().quick
    durations, rows, wasteful = panel_durations(800 if quick else 200), [], False
    for in_flight in (8,) if quick else (8, 32):
        k = WAVES * in_flight // (2 * len(durations))
        spare, row = measure(durations, in_flight, f"--geode-k={k}")
        wasteful |= spare > 0
        rows.append(("fixed K", *row))
        for salt in range(1 if quick else 2):
            spare, row = measure(durations, in_flight, f"--geode-sampling-seed={salt}")
            wasteful |= spare > MOST_SPARE * in_flight
            rows.append(("sequential", *row))
    headers = "", "in flight", "audits", "spare", "wall", "over ideal", "without start-up"
    print(table(headers, rows))
    return int(wasteful)


if __name__ == "__main__":
    sys.exit(main())
