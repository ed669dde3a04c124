"""How much faster the three arms run on 8 workers than one audit at a time.

Each audit sleeps for a duration drawn from panel_mixed.csv in $GEODE_SHARED, scaled down. One at a
time, only the audits that the results rest on are made, so only their durations count for it. On
workers, the time counts from each pytest run's first audit to its last.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.campaign_errors import PYTEST_ARGS, command, texts, write_project
from benchmarks.suites import panel_durations
from pytest_geode._commands.campaign.ledger import read_campaign
from pytest_geode._project.store import Store
from tests.commands.campaign.world import TOOLS

WORKERS, BAR = 8, 7.0
EVALS = """\
import time
import numpy as np
from tests.commands.campaign.world import draw

DURATIONS = {durations}

def test_audit(audit):
    began = time.time()
    rng = np.random.default_rng([audit.sampling_seed, audit.arm == "champion"])
    seconds = rng.choice(DURATIONS[int(audit.seed.id[-1])])
    scores = draw(rng, audit.scaffold.prompt, audit.seed.id)
    time.sleep(seconds)
    audit.record(scores, reasons={{"{dim}": f"{{began}} {{seconds}} {{time.time()}}"}})
"""


def durations(scale):
    """Five lists of seconds: the panel's ten seeds, two to a list."""
    by_seed = panel_durations(scale)
    return [by_seed[n] + by_seed[n + 5] for n in range(5)]


def times(folder):
    """The seconds that the audits take one at a time, and that they took on the workers."""
    serial = parallel = 0.0
    with Store.open(folder / ".geode") as store:
        for run in map(store.run, read_campaign(folder / "out").spent.runs):
            needed = {id for track in run.arms.values() for id in track.audits}
            audits = store.audits(
                comparison_id=[track.comparison_id for track in run.arms.values()]
            )
            spans = {a.id: [*map(float, a.result.reasons[TOOLS].split())] for a in audits}
            serial += sum(spans[id][1] for id in needed)
            parallel += max(s[2] for s in spans.values()) - min(s[0] for s in spans.values())
    return serial, parallel


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="3 cycles, and no bar")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=250, help="how many times shorter")
    args = parser.parse_args()
    offered, _ = texts(TOOLS, 0.5, args.seed)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_project(folder, offered, EVALS.format(durations=durations(args.scale), dim=TOOLS))
        flags = ["--cycles", "3" if args.quick else "10", "--seed", str(args.seed)]
        flags += ["--target", TOOLS, "-n", str(WORKERS), "--", *PYTEST_ARGS]
        facts = command(folder, *flags)
        serial, parallel = times(folder)
    print(f"{facts['cycles']} cycles, {facts['audits']} audits, {args.scale:g} times shorter")
    print(f"one at a time {serial:.1f} s, on {WORKERS} workers {parallel:.1f} s")
    print(f"{serial / parallel:.2f} times faster (the bar is {BAR:g})")
    return int(serial / parallel < BAR and not args.quick)


if __name__ == "__main__":
    sys.exit(main())
