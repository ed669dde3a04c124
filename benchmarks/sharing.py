"""What it saves that the arms share each call until they differ, on the real embedded model.

The demo's scaffold is the champion, on the demo's seeds, under a no-regression gate. One candidate
adds a sentence to the prompt, which every request holds. The other describes one tool anew, which
one seed offers. "Without sharing" counts every reply in the same audits' transcripts. Needs the
[local] extra. Exits 1 if the change to a tool saves less than 1.7 times at the default margin. At a
wide one the verdict comes within one pass, and the seeds that are left run in one arm alone.
"""

import argparse
import shutil
import sys
from pathlib import Path

from benchmarks.suites import geode, outcome, scratch, write
from pytest_geode._format import table
from pytest_geode._project.store import Store

ROOT = Path(__file__).parents[1]
CHANGES = {
    "the prompt": {"tone.md": "Be polite."},
    "one tool": {"tools/get_order.md": "Find an order's status and the day that it arrives."},
}
RUNS = ("the prompt", 3), ("one tool", 3), ("one tool", 1)  # each with its margin
LEAST_SAVING = 1.7


def compare(change, margin):
    """The run's record, the calls that were paid for, and the replies that the audits got."""
    with scratch() as root:
        for name in ("evals", "seeds"):
            shutil.copytree(ROOT / name, root / name)
        shutil.copy(ROOT / "pyproject.toml", root)
        write(shutil.copytree(root / "evals/scaffold", root / "changed"), change)
        arms = "--geode-champion=evals/scaffold", "--geode-scaffold=changed"
        gate = "--geode-gate=no-regression", f"--geode-margin={margin}"
        _, run = geode(root, "evals/", "--geode-concurrency=2", *arms, *gate)
        with Store.open(root / ".geode") as store:
            transcripts = [row.result.transcript for row in store.audits(transcripts=True)]
    roles = [message.role for transcript in transcripts for message in transcript.messages]
    return run, run.usage["target"].calls, roles.count("assistant")


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    rows, savings = [], {}
    for name, margin in RUNS:
        run, paid, replies = compare(CHANGES[name], margin)
        savings[name, margin] = replies / paid
        counts = len(run.reached), run.paid, paid, replies
        rows.append((name, margin, outcome(run), *counts, f"{replies / paid:.2f}×"))
    headers = "change", "margin", "verdict", "reached", "audits", "calls", "unshared", "saving"
    print(table(headers, rows))
    return int(savings["one tool", 1] < LEAST_SAVING)


if __name__ == "__main__":
    sys.exit(main())
