"""A 10% margin on tokens, where a few replies are far longer than the rest."""

import argparse
import random
from statistics import fmean

from pytest_geode import Gate
from pytest_geode._format import table

GATE, SEEDS = Gate.no_regression(margin={"tokens": "10%"}), [str(n) for n in range(500)]
# The chance of a runaway in the champion and in the candidate, its size, and the log sd of a reply.
WORLDS = {
    "1% of the candidate's are 100 times longer": (0, 0.01, 100, 0.06),
    "1% of the candidate's are 20 times longer": (0, 0.01, 20, 0.06),
    "1% of both arms' are 100 times longer": (0.01, 0.01, 100, 0.06),
    "1% of both arms' are 20 times longer": (0.01, 0.01, 20, 0.06),
    "both lognormal, with a log sd of 1": (0, 0, 1, 1.0),
    "both steady": (0, 0, 1, 0.06),
}


def trial(world, luck):
    """The verdict, and whether the candidate ran away in any of its audits."""
    (old, new, size, spread), rng, drawn = world, random.Random(luck), set()

    def audit(seed, arm):
        if runs_away := rng.random() < (old if arm == "champion" else new):
            drawn.add(arm)
        return {"tokens": 100 * rng.lognormvariate(0, spread) * (size if runs_away else 1)}

    return GATE.run(audit, SEEDS, salt=str(luck)), "candidate" in drawn


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    trials, rows = parser.parse_args().trials, []
    for name, world in WORLDS.items():
        runs = [trial(world, luck) for luck in range(trials)]
        split = ([v.accepted for v, drawn in runs if drawn == each] for each in (True, False))
        rejected = sum(verdict.outcome == "rejected" for verdict, _ in runs)
        audits = fmean(verdict.audits for verdict, _ in runs)
        rows.append(
            [name, *(f"{sum(s)} of {len(s)}" for s in split), str(rejected), f"{audits:.0f}"]
        )
    print(table(("replies", "accepted: one drawn", "none drawn", "rejected", "audits"), rows))


if __name__ == "__main__":
    main()
