"""How a run grows with its pool of cases, and with its repository.

`cases` runs a marked test that does nothing on 2,000 and on 20,000 cases, given as parameters and
as a JSON Lines pool, up to a verdict. Plain pytest's collection of the same parameters stands
beside it. `checkout` times the first audit in a repository of 20,000 files with an ignored folder
of 1 GB, beside one with neither. Exits 1 if a first audit takes over 5 seconds (15 with a new
checkout), or if time or memory grows faster than the pool.
"""

import argparse
import json
import os
import sys

from benchmarks.suites import PYTEST, geode, outcome, scratch, start_repository, timed, write
from pytest_geode._format import table
from pytest_geode._project.store import Store

SIZES, FIRST_AUDIT, NEW_CHECKOUT = (2000, 20_000), 5, 15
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


def checkout():
    files, rows, firsts = project_files("parameters", 100), [], []
    with scratch() as root:
        timing, first = gate(start_repository(root, files), 1)
        rows.append(("3 files", f"{first:.1f} s", *cells(timing)))
    files |= {f"src/part{n // 100}/file{n}.py": f"VALUE = {n}\n" * 100 for n in range(FILES)}
    with scratch() as root:
        start_repository(root, files | {".gitignore": "__pycache__/\nindex/\n"})
        for number in range(IGNORED_FILES):
            path = root / f"index/part{number // 100}/file{number}.bin"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(os.urandom(IGNORED_BYTES // IGNORED_FILES))
        for version, name in enumerate(("the first time", "after an edit", "after another"), 1):
            timing, first = gate(root, version, f"--geode-sampling-seed={version}")
            rows.append((f"{FILES:,} files, {name}", f"{first:.1f} s", *cells(timing)))
            firsts.append(first)
    print(table(("", "first pair", "wall", "CPU", "peak memory"), rows))
    return firsts[0] > NEW_CHECKOUT or max(firsts[1:]) > FIRST_AUDIT


def main():
    parts = {part.__name__: part for part in (cases, checkout)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="by default, both")
    chosen = parser.parse_args().part
    missed = [parts[name]() for name in ([chosen] if chosen else parts)]
    return int(any(missed))


if __name__ == "__main__":
    sys.exit(main())
