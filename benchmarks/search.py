"""The true gain of a search on generated worlds, with one audit in flight and with several.

Each world draws its own noise, seeds, budget and odds. A scaffold is the list of its edits' true
gains, on the target and on a guard. `--command N` also runs N searches through the command, with
audits that take two seconds, and measures how much of the time its workers were idle.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from pytest_geode import Gate, Proposal
from pytest_geode._format import table
from pytest_geode._project.store import Store
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.search import Search

TARGET, GUARD = "overrefusal", "input_hallucination"
KINDS = "judged", "noisy guard", "pass/fail", "nothing helps"
EVALS = """\
import json, time
from benchmarks.search import World

def test_audit(audit):
    world = World.of("judged", {number})
    world.rng.seed(f"{{audit.sampling_seed}} {{audit.scaffold.digest}}")
    time.sleep(2)
    audit.record(world.audit(audit.seed.id, json.loads(audit.scaffold.prompt)))
"""


@dataclass
class World:
    kind: str
    rng: random.Random
    seeds: dict
    budget: int
    noise: float
    helps: float

    fingerprint = "generated edits"

    @classmethod
    def of(cls, kind, number):
        rng = random.Random(number)
        size = rng.choice([300, 800] if kind == "pass/fail" else [6, 15, 40])
        seeds = {f"s{n}": rng.uniform(-1, 1) for n in range(size)}
        helps = 0 if kind == "nothing helps" else rng.uniform(0.05, 0.25)
        return cls(kind, rng, seeds, rng.choice([600, 1000, 1600]), rng.uniform(0.8, 2.4), helps)

    def edit(self, edits):
        rng, luck = self.rng, self.rng.random()
        gain = rng.uniform(0.2, 1) if luck < self.helps else -rng.expovariate(1.5) * (luck > 0.6)
        harm = rng.uniform(1, 3) * (self.kind == "noisy guard" and rng.random() < 0.25)
        return [*edits, (gain, harm, rng.getrandbits(30))]

    def propose(self, champion, history):
        edits = self.edit(json.loads(champion.files[champion.name]))
        return Proposal("edit", {champion.name: json.dumps(edits)})

    def audit(self, seed, edits):
        gain, harm = totals(edits)
        if self.kind == "pass/fail":  # no noise, but each edit also reshuffles the borderline cases
            churn = sum(random.Random(f"{seed} {edit[2]}").gauss(0, 0.05) for edit in edits)
            return {"passed": self.seeds[seed] + churn < gain / 4.5}
        scores = {TARGET: self.rng.gauss(7 + self.seeds[seed] - gain, self.noise), GUARD: 1}
        if self.kind == "noisy guard":
            scores[GUARD] = self.rng.gauss(4 + harm, 1)
        return {dim: min(max(score, 1), 10) for dim, score in scores.items()}

    def search(self, width):
        gate = Gate.improvement("passed" if self.kind == "pass/fail" else TARGET)
        search = Search(
            gate,
            self.seeds,
            self.edit,
            start=[],
            budget=self.budget,
            proposal_cost=2,
            dims=Dims(),
            width=width,
        )
        while keys := search.wanted():
            for key in keys:
                search.tell(key, self.audit(key.seed, search.arms[key.arm].scaffold))
        return search.found.champion


def totals(edits):
    return sum(edit[0] for edit in edits), sum(edit[1] for edit in edits)


def row(kind, width, champions):
    edits = [edit for each in champions for edit in each]
    false = fmean(bool(c) and (totals(c)[0] <= 0 or totals(c)[1] >= 1) for c in champions)
    useless = f"{fmean(edit[0] <= 0 for edit in edits):.0%}" if edits else "-"
    gain = fmean(totals(each)[0] for each in champions)
    return kind, width, len(champions), f"{gain:.2f}", f"{false:.1%}", useless


def by_command(number, at_once):
    """The champion's edits, and the share of the workers' time in which they had no audit."""
    world = World.of("judged", number)
    files = {f"seeds/{seed}.md": seed for seed in world.seeds} | {
        "pyproject.toml": '[tool.geode]\nscaffold = "edits.txt"\n',
        "edits.txt": "[]",
        "evals/test_it.py": EVALS.format(number=number),
        "mine.py": f"import sys\nsys.path.append({str(Path(__file__).parents[1])!r})\n"
        f"from benchmarks.search import World\nworld = World.of('judged', {number})\n",
        "evals/conftest.py": "import mine\n",
    }
    with tempfile.TemporaryDirectory() as name:
        for file, text in files.items():
            Path(name, file).parent.mkdir(exist_ok=True)
            Path(name, file).write_text(text)
        words = f"campaign --out out --proposer mine:world --budget {world.budget} --effect 0.5"
        words += f" --target {TARGET} -- --geode-concurrency {at_once}"
        command = [sys.executable, "-m", "pytest_geode._commands.cli", *words.split()]
        subprocess.run(command, cwd=name, check=True, capture_output=True)
        with Store.open(Path(name, ".geode")) as store:
            rows = list(store.scores())
        wall = max(r.created for r in rows) - min(r.created - r.seconds for r in rows)
        idle = 1 - sum(r.seconds for r in rows) / at_once / wall
        return json.loads(Path(name, "out/champion/edits.txt").read_text()), idle


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=100, help="of each kind")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--command", type=int, default=0, metavar="N")
    parser.add_argument("--at-once", type=int, default=8)
    args = parser.parse_args()
    rows = [
        row(kind, width, [World.of(kind, n).search(width) for n in range(args.worlds)])
        for kind in args.kinds * bool(args.worlds)
        for width in (1, args.at_once * 3 // 2)
    ]
    if runs := [by_command(number, args.at_once) for number in range(args.command)]:
        rows.append(row("judged, by command", args.at_once, [edits for edits, _ in runs]))
        print("idle:", *(f"{idle:.1%}" for _, idle in runs))
    headers = "worlds", "in flight", "searches", "true gain", "false claims", "useless edits"
    print(table(headers, rows))


if __name__ == "__main__":
    main()
