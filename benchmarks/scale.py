"""How a run grows with its pool of cases, and with its repository.

`cases` runs a marked test that does nothing on 2,000 and on 20,000 cases, given as parameters and
as a JSON Lines pool, up to a verdict. Plain pytest's collection of the same parameters stands
beside it. It exits 1 if a first audit takes over 5 seconds, or if time or memory grows faster than
the pool.

`checkout` times the first pair of audits in a repository of 20,000 files with an ignored folder of
1 GB. The checkout's share is what that repository adds over one of 3 files, less what it adds to
plain pytest's collection. It exits 1 if that share is over 2.5 times `cp -a` the first time, or
over a second after an edit, by the clock or in CPU time.
"""

import argparse
import json
import os
import shutil
import sys

import numpy as np

from benchmarks.suites import PYTEST, geode, outcome, scratch, start_repository, timed, write
from pytest_geode._format import table
from pytest_geode._project.store import Store

SIZES, FIRST_AUDIT = (2000, 20_000), 5
TIMES_CP, LATER_SHARE, ROUNDS = 2.5, 1.0, 3
FILES, IGNORED_FILES, IGNORED_BYTES = 20_000, 10_000, 10**9
AGENT = "def answer(question):  # version {}\n    return question.upper()\n"
TESTS = {
    "parameters": """\
import json, pytest
from agent import answer

@pytest.mark.geode
@pytest.mark.parametrize("case", [json.loads(line) for line in open("cases.jsonl")])
def test_answer(case):
    assert answer(case["input"]) == case["expected"]
""",
    "JSON Lines": """\
import pytest
from agent import answer

@pytest.mark.geode(seeds="cases.jsonl")
def test_answer(audit):
    assert answer(audit.seed.text) == audit.seed.expected
""",
}


def project_files(form, size):
    rows = ({"id": f"c{n}", "input": f"case {n}", "expected": f"CASE {n}"} for n in range(size))
    cases = "".join(f"{json.dumps(row)}\n" for row in rows)
    return {"agent.py": AGENT.format(0), "test_agent.py": TESTS[form], "cases.jsonl": cases}


def gate(root, version, *options):
    """Gate an edit. Returns the timing, and the seconds until each arm had ended an audit."""
    write(root, {"agent.py": AGENT.format(version)})
    timing, run = geode(root, *options)
    if outcome(run) != "accepted":
        sys.exit(f"a harmless change was {outcome(run)}")
    with Store.open(root / ".geode") as store:
        rows = [row for row in store.scores() if row.created > timing.began]
    firsts = (min(row.created for row in rows if row.arm == arm) for arm in run.arms)
    return timing, max(firsts) - timing.began


def cells(timing):
    return f"{timing.wall:.1f} s", f"{timing.cpu:.1f} s", f"{timing.megabytes:.0f} MB"


def cases():
    rows, missed = [], False
    for form in TESTS:
        timings = []
        for size in SIZES:
            with scratch() as root:
                timing, first = gate(start_repository(root, project_files(form, size)), 1)
                rows.append((form, f"{size:,}", f"{first:.1f} s", *cells(timing)))
                if form == "parameters":
                    plain = timed(root, *PYTEST, "--collect-only", "-qq")
                    rows.append(("pytest's own collection", f"{size:,}", "", *cells(plain)))
            timings.append(timing)
            missed |= first > FIRST_AUDIT
        small, large = timings
        growth = max(large.cpu / small.cpu, large.megabytes / small.megabytes)
        missed |= growth > SIZES[1] / SIZES[0]
    print(table(("", "cases", "first pair", "wall", "CPU", "peak memory"), rows))
    return missed


def large_repository(root, files):
    sources = {f"src/part{n // 100}/file{n}.py": f"VALUE = {n}\n" * 100 for n in range(FILES)}
    start_repository(root, files | sources | {".gitignore": "__pycache__/\nindex/\n"})
    for number in range(IGNORED_FILES):
        path = root / f"index/part{number // 100}/file{number}.bin"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(IGNORED_BYTES // IGNORED_FILES))


def one_round(small, large, number):
    """The wall and CPU seconds of each step. A run's wall seconds end at its first pair."""

    def command(root, *words):
        os.sync()  # so that no step waits for an earlier one's writes
        timing = timed(root, *words)
        return timing.wall, timing.cpu

    def run(root, version):
        os.sync()
        timing, first = gate(root, version, f"--geode-sampling-seed={version}")
        return first, timing.cpu

    (copy := large.with_name("copy")).mkdir()
    steps = [
        *(command(root, *PYTEST, "--collect-only", "-qq") for root in (small, large)),
        command(large, "cp", "-a", "src", "index", copy),
        run(small, 2 * number + 1),
        run(large, 2 * number + 1),
        run(large, 2 * number + 2),
    ]
    for folder in copy, large.with_name("checkouts"):
        shutil.rmtree(folder)
    return steps


def checkout():
    files = project_files("parameters", 100)
    with scratch() as small, scratch() as large:
        start_repository(small, files)
        large_repository(large, files)
        rounds = [one_round(small, large, number) for number in range(ROUNDS)]
    plain_small, plain_large, copy, base, first, later = np.min(rounds, axis=0)
    collection = plain_large - plain_small
    first, later = first - base - collection, later - base - collection
    steps = {
        "first pair with 3 files": base,
        "added by pytest's own collection": collection,
        "added by a new checkout": first,
        "added after an edit": later,
        "cp -a": copy,
    }
    rows = [(step, f"{wall:.2f} s", f"{cpu:.2f} s") for step, (wall, cpu) in steps.items()]
    rows.append(("a new checkout over cp -a", *(f"{ratio:.2f}" for ratio in first / copy)))
    print(table((f"best of {ROUNDS}", "wall", "CPU"), rows))
    return max(first / copy) > TIMES_CP or max(later) > LATER_SHARE


def main():
    parts = {part.__name__: part for part in (cases, checkout)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="by default, both")
    chosen = parser.parse_args().part
    missed = [parts[name]() for name in ([chosen] if chosen else parts)]
    return int(any(missed))


if __name__ == "__main__":
    sys.exit(main())
