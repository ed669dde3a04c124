"""A marked test on the real embedded model, against a full run of every case in both arms.

The agent and its two prompts are those of `examples/marked`. The cases are 600 items of AG News
(Zhang, Zhao and LeCun, 2015), each cut to its first 16 words. The better prompt meets an
improvement gate and the reverse meets the default gate, each from an empty store. Needs the [local]
extra and $GEODE_SHARED. Exits 1 unless the full run shows a gain of 10 points, and both verdicts
are right with under a third of its calls.
"""

import argparse
import json
import sys
from pathlib import Path

from benchmarks.suites import geode, git, outcome, scratch, shared_rows, start_repository
from pytest_geode._format import table

EXAMPLE = Path(__file__).parents[1] / "examples/marked"
TOPICS = {"World": "politics", "Sports": "sports", "Business": "business", "Sci/Tech": "technology"}
WORDS, LEAST_GAIN = 16, 0.1


def compare(*options, reverse=False):
    """Gate the change of prompt. Each audit is one call."""
    rows = shared_rows("news.csv")
    cases = {" ".join(row["input"].split()[:WORDS]): TOPICS[row["expected"]] for row in rows}
    files = {path.name: path.read_text() for path in EXAMPLE.glob("*.py")}
    with scratch() as root:
        start_repository(root, files | {"headlines.json": json.dumps(cases)})
        git(root, "apply", EXAMPLE / "better-prompt.patch")
        if reverse:
            git(root, "commit", "-qam", "Improve the prompt")
            git(root, "branch", "-f", "main")
            git(root, "apply", "--reverse", EXAMPLE / "better-prompt.patch")
        _, run = geode(root, "--geode-concurrency=2", *options)
    [verdict] = run.verdicts.values()
    print(f"{run.paid} calls. {verdict.reason}", flush=True)
    return run, next(dim for dim in verdict.dims if dim.name == "passed")


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    runs = {
        "the better prompt": compare("--geode-gate=improvement"),
        "the reverse": compare(reverse=True),
        "every case in both arms": compare("--geode-k=1"),
    }
    rows = [
        (name, outcome(run), run.paid, f"{passed.champion:.3f}", f"{passed.candidate:.3f}")
        for name, (run, passed) in runs.items()
    ]
    print(table(("", "verdict", "calls", "champion", "candidate"), rows))
    (better, _), (worse, _), (full, passed) = runs.values()
    right = (outcome(better), outcome(worse)) == ("accepted", "rejected")
    cheap = 3 * max(better.paid, worse.paid) < full.paid
    return int(not (right and cheap and passed.difference >= LEAST_GAIN))


if __name__ == "__main__":
    sys.exit(main())
