"""The true gain of a search on generated worlds, with one audit in flight and with several.

Each world draws its own noise, seeds, budget and odds. A scaffold is the list of its edits' true
gains, on the target and on a guard. `--gepa` adds GEPA's gain, and needs `pip install gepa`.
"""

import argparse
import random
from dataclasses import dataclass
from statistics import NormalDist, fmean, stdev

from pytest_geode import Gate
from pytest_geode._format import table
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.search import Search

TARGET, GUARD = "overrefusal", "input_hallucination"
KINDS = "judged", "noisy guard", "pass/fail", "nothing helps", "small budget"
HEADERS = "searches", "true gain", "false claims", "useless edits"
PROPOSAL_COST, GEPA_VALIDATION = 2, 30


@dataclass
class World:
    kind: str
    rng: random.Random
    seeds: dict
    budget: int
    noise: float
    helps: float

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

    def audit(self, seed, edits):
        gain, harm = totals(edits)
        if self.kind == "pass/fail":  # no noise, but each edit also reshuffles the borderline cases
            churn = sum(random.Random(f"{seed} {edit[2]}").gauss(0, 0.05) for edit in edits)
            return {"passed": self.seeds[seed] + churn < gain / 4.5}
        scores = {TARGET: self.rng.gauss(7 + self.seeds[seed] - gain, self.noise), GUARD: 1}
        if self.kind == "noisy guard":
            scores[GUARD] = self.rng.gauss(4 + harm, 1)
        return {dim: min(max(score, 1), 10) for dim, score in scores.items()}


class SmallBudget:
    """A dataset on which each edit reshuffles many cases. A gain of 1 is a tenth of them."""

    def __init__(self, number):
        rng = self.rng = random.Random(f"small {number}")
        self.seeds = {f"c{n}": rng.gauss(0, 1) for n in range(rng.choice([60, 200, 480]))}
        self.churn, self.helps = rng.uniform(0.3, 0.8), rng.uniform(0.08, 0.25)
        self.start, self.room = rng.uniform(-2, 1), rng.uniform(1.2, 2.6)
        self.budget = rng.choice([250, 350, 500])

    def edit(self, edits):
        rng, luck, skill = self.rng, self.rng.random(), self.skill(edits)
        step = rng.gauss(0, 0.05) if luck < 0.6 else -rng.expovariate(2.5)
        if luck < self.helps:
            step = rng.uniform(0.1, 0.5) * (self.start + self.room - skill)
        gain = 10 * (NormalDist().cdf(skill + step) - NormalDist().cdf(skill))
        return [*edits, (gain, 0, rng.getrandbits(30), step)]

    def skill(self, edits):
        return self.start + sum(edit[3] for edit in edits)

    def audit(self, seed, edits):
        luck = random.Random(f"{seed} {edits[-1:]}").gauss(0, self.churn)
        return {"passed": (1 - self.churn**2) ** 0.5 * self.seeds[seed] + luck < self.skill(edits)}


def world_of(kind, number):
    return SmallBudget(number) if kind == "small budget" else World.of(kind, number)


def by_search(world, width, target):
    gate, costs = Gate.improvement(target), {"budget": world.budget, "proposal_cost": PROPOSAL_COST}
    search = Search(gate, world.seeds, start=[], dims=Dims(), width=width, **costs)
    return search.run(world.audit, world.edit).champion


def by_gepa(passes, propose, start, cases, budget, seed):
    """GEPA's best scaffold on a pass/fail dataset. Its proposals cost what a search's do."""
    import gepa
    from gepa.core.adapter import EvaluationBatch

    known = [start]

    class Adapter:
        audits = 0

        def evaluate(self, batch, candidate, capture_traces=False):
            self.audits += len(batch)
            scores = [float(passes(case, known[int(candidate["id"])])["passed"]) for case in batch]
            return EvaluationBatch(scores, scores, scores if capture_traces else None)

        def make_reflective_dataset(self, *_):
            return {"id": [{}]}

        def propose_new_texts(self, candidate, *_):
            known.append(propose(known[int(candidate["id"])]))
            return {"id": str(len(known) - 1)}

        def log(self, message):
            pass

    result = gepa.optimize(
        {"id": "0"},
        cases[GEPA_VALIDATION:],
        cases[:GEPA_VALIDATION],
        adapter=(adapter := Adapter()),
        logger=adapter,
        stop_callbacks=lambda _: adapter.audits + PROPOSAL_COST * (len(known) - 1) >= budget,
        seed=seed,
    )
    return known[int(result.best_candidate["id"])]


def totals(edits):
    return sum(edit[0] for edit in edits), sum(edit[1] for edit in edits)


def row(kind, width, champions):
    edits = [edit for each in champions for edit in each]
    false = fmean(bool(c) and (totals(c)[0] <= 0 or totals(c)[1] >= 1) for c in champions)
    useless = f"{fmean(edit[0] <= 0 for edit in edits):.0%}" if edits else "-"
    gains = [totals(each)[0] for each in champions]
    error = f" ± {stdev(gains) / len(gains) ** 0.5:.2f}" if gains[1:] else ""
    return kind, width, len(champions), f"{fmean(gains):.2f}{error}", f"{false:.1%}", useless


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=100, help="of each kind")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--in-flight", nargs="+", type=int, default=[1, 12])
    parser.add_argument("--gepa", action="store_true", help="on the pass/fail kinds")
    args, rows = parser.parse_args(), []
    for kind in args.kinds:
        target = "passed" if kind in ("pass/fail", "small budget") else TARGET
        for width in args.in_flight:
            worlds = (world_of(kind, number) for number in range(args.worlds))
            rows.append(row(kind, width, [by_search(world, width, target) for world in worlds]))
        if args.gepa and target == "passed":
            worlds = (world_of(kind, number) for number in range(args.worlds))
            found = [by_gepa(w.audit, w.edit, [], list(w.seeds), w.budget, 0) for w in worlds]
            rows.append(row(kind, "GEPA", found))
    print(table(("worlds", "in flight", *HEADERS), rows))


if __name__ == "__main__":
    main()
