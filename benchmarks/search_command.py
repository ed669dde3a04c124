"""Searches through `pytest-geode campaign --budget`: their true gain, and the workers' idle time.

Beside each world stands `Gate.search`'s own result on it, with as many audits in flight. Audits
sleep for `--seconds`; give 0 to compare the gains alone. Exits 1 if the workers of a timed search
are idle for a tenth of the time.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import SCRIPT
from benchmarks.search import HEADERS, TARGET, by_search, row
from pytest_geode import Proposal
from pytest_geode._format import table
from pytest_geode._project.store import Store

WORLDS = {"many gains": (1000, 0.15), "few gains": (3000, 0.04), "no gains": (1000, 0)}
"""Each world's budget, and the chance that an edit gains half a point. 40% lose as much."""
MOST_IDLE, DIRECT = 0.1, 30
EVALS = """\
import json, time
from mine import world

def test_audit(audit):
    time.sleep({seconds})
    luck = f"{{audit.sampling_seed}} {{audit.scaffold.digest}}"
    audit.record(world.audit(audit.seed.id, json.loads(audit.scaffold.prompt), luck))
"""


class EditWorld:
    fingerprint = "generated edits"

    def __init__(self, name, number, proposer_seconds=0):
        (self.budget, self.helps), self.rng = WORLDS[name], random.Random(f"{name} {number}")
        self.seeds = {f"s{n}": self.rng.uniform(-1, 1) for n in range(10)}
        self.proposer_seconds = proposer_seconds

    def edit(self, edits):
        luck = self.rng.random()
        return [*edits, (0.5 * ((luck < self.helps) - (luck > 0.6)), 0, self.rng.getrandbits(30))]

    def propose(self, champion, history):
        time.sleep(self.proposer_seconds)
        edits = self.edit(json.loads(champion.files[champion.name]))
        return Proposal("edit", {champion.name: json.dumps(edits)})

    def audit(self, seed, edits, luck=None):
        mean = 7 + self.seeds[seed] - sum(edit[0] for edit in edits)
        return {
            TARGET: min(max((random.Random(luck) if luck else self.rng).gauss(mean, 1.5), 1), 10)
        }


def by_command(name, number, args):
    """The champion's edits, and the share of the workers' time in which they had no audit."""
    world = EditWorld(name, number)
    files = {f"seeds/{seed}.md": seed for seed in world.seeds} | {
        "pyproject.toml": '[tool.geode]\nscaffold = "edits.txt"\n',
        "edits.txt": "[]",
        "evals/test_it.py": EVALS.format(seconds=args.seconds),
        "mine.py": f"import sys\nsys.path.append({str(Path(__file__).parents[1])!r})\n"
        "from benchmarks.search_command import EditWorld\n"
        f"world = EditWorld({name!r}, {number}, {args.proposer_seconds})\n",
    }
    with tempfile.TemporaryDirectory() as folder:
        for file, text in files.items():
            Path(folder, file).parent.mkdir(exist_ok=True)
            Path(folder, file).write_text(text)
        words = f"campaign --out out --proposer mine:world --budget {world.budget} --effect 0.5"
        words += f" --target {TARGET} --seed {number} -- --geode-concurrency {args.at_once}"
        command = [sys.executable, SCRIPT, *words.split()]
        if (done := subprocess.run(command, cwd=folder, capture_output=True, text=True)).returncode:
            sys.exit(done.stderr + done.stdout)
        with Store.open(Path(folder, ".geode")) as store:
            rows = list(store.scores())
        wall = max(r.created for r in rows) - min(r.created - r.seconds for r in rows)
        idle = 1 - sum(r.seconds for r in rows) / args.at_once / wall
        return json.loads(Path(folder, "out/champion/edits.txt").read_text()), idle


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=list(WORLDS))
    parser.add_argument("--searches", type=int, default=1, help="in each world")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--proposer-seconds", type=float, default=0)
    parser.add_argument("--at-once", type=int, default=8)
    args, rows, most = parser.parse_args(), [], 0
    for name in args.worlds:
        runs = [by_command(name, number, args) for number in range(args.searches)]
        idle = max(idle for _, idle in runs) * bool(args.seconds)
        rows.append((*row(name, "command", [e for e, _ in runs]), f"{idle:.1%}" * bool(idle)))
        direct = [
            by_search(EditWorld(name, n), args.at_once * 3 // 2, TARGET) for n in range(DIRECT)
        ]
        rows.append((*row(name, "direct", direct), ""))
        most = max(most, idle)
    print(table(("world", "by", *HEADERS, "most idle"), rows, "ll"))
    return int(most >= MOST_IDLE)


if __name__ == "__main__":
    sys.exit(main())
