"""Reused champion audits, by seeded simulation: what they can hide, and what they save.

Each comparison is a default no-regression gate on a pass rate over 1,000 cases, one audit at a
time. CRUXEval's cases pass at the rates measured for gpt-4o, from $GEODE_SHARED.
"""

import argparse
import random
from collections import Counter
from typing import NamedTuple

from benchmarks.suites import shared_rows
from pytest_geode import Gate
from pytest_geode._format import table
from pytest_geode._stats.comparison import CHAMPION, Comparison
from pytest_geode._stats.dims import Dims
from pytest_geode._stats.recheck import Recheck

CASES, PUSHES, DIMS = 1000, 5, Dims()


class Push(NamedTuple):
    accepted: bool
    paid: int
    rechecked: int = 0
    dropped: bool = False


class World:
    """`stored` has the champion's audits. `drop` is what the candidate loses of its pass rate."""

    def __init__(self, rates, luck):
        self.rates, self.rng, self.order = rates, random.Random(luck), str(luck)
        self.mean, self.stored = sum(rates) / len(rates), {}

    def audit(self, key, drop=0.0):
        rate = self.rates[int(key.seed) % len(self.rates)] * (1 - drop / self.mean)
        return {"passed": float(self.rng.random() < rate)}

    def compare(self, drop, outage):
        test = Comparison(Gate.no_regression(), map(str, range(CASES)), dims=DIMS, order=self.order)
        while test.verdict is None:
            for key in test.wanted():
                if key.arm == CHAMPION and key not in self.stored:
                    self.stored[key] = self.audit(key, outage)
                test.tell(key, self.stored.get(key) or self.audit(key, drop + outage))
        return test

    def push(self, drop=0.0, *, outage=0.0, recheck=True):
        """One comparison as the plugin makes it. During an `outage` both arms lose that much."""
        earlier = dict(self.stored)
        test = self.compare(drop, outage)
        reused = [(key, earlier[key]) for key in test.used if key in earlier]
        paid, fresh = len(test.used) - len(reused), {}
        if not (recheck and test.verdict.accepted):
            return Push(test.verdict.accepted, paid)
        check = Recheck(test.verdict, DIMS, reused)
        while check.doubted(fresh):
            if not (wanted := check.wanted(fresh)):
                self.stored.clear()
                again = self.push(drop)
                return Push(again.accepted, paid + len(fresh) + again.paid, len(fresh), True)
            fresh[wanted[0]] = self.audit(wanted[0])
        return Push(True, paid + len(fresh), len(fresh))


def hidden(rates, drop, trials, *, recheck=True):
    """The pushes of a candidate that is worse by `drop`, after an outage as deep as that."""
    worlds = [World(rates, luck) for luck in range(trials)]
    for world in worlds:
        world.push(outage=drop)
    return [world.push(drop, recheck=recheck) for world in worlds]


def harmless(rates, trials):
    """The audits of five harmless pushes, and how the later ones went."""
    total = Counter()
    for luck in range(trials):
        for recheck in (False, True):
            world = World(rates, luck)
            pushes = [world.push(recheck=recheck) for _ in range(PUSHES)]
            total["with" if recheck else "without"] += sum(each.paid for each in pushes)
        total["dropped"] += sum(each.dropped for each in pushes)
        total["rechecked"] += sum(each.rechecked for each in pushes)
        world = World(rates, luck)
        for _ in range(PUSHES):
            total["apart"] += world.push().paid
            world.stored.clear()
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    trials, rows = parser.parse_args().trials, []
    crux = [float(row["gpt-4o"]) for row in shared_rows("cases.csv")]
    for name, rates in {"always passes": [1.0], "CRUXEval": crux, "80% at random": [0.8]}.items():
        row = [name]
        for drop in (0.4, 0.2, 0.1):
            before, after = (hidden(rates, drop, trials, recheck=each) for each in (False, True))
            counts = [sum(push.accepted for push in pushes) for pushes in (before, after)]
            row.append(" → ".join(f"{each / trials:.0%}" for each in counts))
        total, later = harmless(rates, trials), trials * (PUSHES - 1)
        costs = (f"{total[each] / total['apart']:.2f}" for each in ("without", "with"))
        row += [f"{total['dropped'] / later:.1%}", f"{total['rechecked'] / later:.1f}"]
        rows.append([*row, " → ".join(costs)])
    drops = (f"accepted at {drop}" for drop in (0.4, 0.2, 0.1))
    print(table(("champion", *drops, "false alarms", "sampled", "five pushes"), rows))


if __name__ == "__main__":
    main()
