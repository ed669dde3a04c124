"""How many audits a pool of five needs, by how it was chosen from 50 simulated candidates.

Every method gets the same number of pilots. Each pool is then priced on its seeds' true
distributions, in three ways, for an improvement of 30% of its headroom:

  shift  a fixed-sample test, when the mean falls and the noise stays, as `plan` counts
  mend   a fixed-sample test, when 30% of the failures are mended, which adds noise
  gate   the mean audits of Gate.improvement on that same mending, run to its verdict

Figures are medians over the worlds of the ratio to the top five by a uniform pilot's mean.
"""

import argparse
import csv
import random
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from statistics import NormalDist

import numpy as np
from tabulate import tabulate

from pytest_geode import Dim, Gate
from pytest_geode._commands.pools.methods import (
    Shrunk,
    best_first,
    elo_ratings,
    estimate,
    merits,
    pairings,
    power,
    race,
)
from pytest_geode._stats.dims import BUILT_IN
from pytest_geode._stats.planning import fixed_audits

CANDIDATES, SIZE, GAIN, SATURATED = 50, 5, 0.3, 0.7
DEFAULT, PLAIN = "power (default)", "top five by mean"
WAYS = "shift", "mend", "gate"
POINTS = np.arange(10.0)


def rounded_normal(mean, sd, lowest=0):
    edges = [0.0] * (lowest + 1) + [NormalDist(mean, sd).cdf(p + 0.5) for p in range(lowest, 9)]
    return np.array([high - low for low, high in pairwise([*edges, 1.0])])


def failure_rate(rng):
    return rng.beta(1, 30) if rng.random() < SATURATED else rng.uniform(0.1, 1)


def hurdle(rng):
    """A perfect score or else a failure of about 3 to 7, the shape of real judged audits."""
    rate = failure_rate(rng)
    failures = rounded_normal(rng.uniform(2, 6), rng.uniform(0.5, 2), lowest=1)
    return rate * failures + (1 - rate) * (POINTS == 0)


def gaussian(rng):
    """A normal score, cut off at the ends of the scale, with noise unrelated to its mean."""
    sd = rng.lognormal(np.log(1.5), 0.4)
    mean = -sd * rng.uniform(1, 3) if rng.random() < SATURATED else rng.uniform(0.5, 6)
    return rounded_normal(mean, sd)


def pass_fail(rng):
    """As scripted seeds score."""
    rate = failure_rate(rng)
    return rate * (POINTS == 9) + (1 - rate) * (POINTS == 0)


FAMILIES = {"hurdle": hurdle, "gaussian": gaussian, "pass/fail": pass_fail}


def from_panels(paths):
    """A family whose seeds are the real scores of one seed on one lower-is-better dim."""
    names = [dim.name for dim in BUILT_IN if dim.better == "lower"]
    columns = defaultdict(list)
    for path in paths:
        with path.open(newline="") as file:
            for row in csv.DictReader(file):
                for name in filter(row.get, names):
                    columns[row["seed"], name].append(round(float(row[name])) - 1)
    seeds = [np.bincount(scores, minlength=10) / len(scores) for scores in columns.values()]
    return lambda rng: seeds[rng.integers(len(seeds))]


class World:
    """Every method draws on the same pilots, so that they differ in their choices alone."""

    def __init__(self, family, number):
        self.rng = np.random.default_rng([2606, number])
        self.chances = np.array([family(self.rng) for _ in range(CANDIDATES)])
        self.headroom = self.chances @ POINTS
        self.variance = self.chances @ POINTS**2 - self.headroom**2
        self.ids = [str(index) for index in range(CANDIDATES)]
        self._scores = [self.rng.choice(POINTS, 100, p=row).tolist() for row in self.chances]

    def pilot(self, counts):
        return {seed: self._scores[int(seed)][:count] for seed, count in counts.items()}

    def ratings(self):
        """From a simulated judge, whose view of a seed correlates 0.5 with its headroom."""
        view = self.headroom / self.headroom.std() + self.rng.normal(0, 3**0.5, CANDIDATES)
        pairs = pairings(self.ids)
        return elo_ratings(self.ids, [(a, b, float(view[int(a)] > view[int(b)])) for a, b in pairs])

    def pools(self, each):
        ratings = self.ratings()
        uniform = self.pilot(dict.fromkeys(self.ids, each))
        truth = Shrunk(self.headroom, self.variance, 0 * self.variance)

        def top(method, pilots=None):
            pilots = pilots or race(self.ids, self.pilot, method=method, size=SIZE, each=each)
            assert sum(map(len, pilots.values())) == each * CANDIDATES
            found = estimate(pilots)
            ranked = best_first(merits(method, found, SIZE, ratings), found)
            return [int(seed) for seed in ranked[:SIZE]]

        return {
            "random five": self.rng.choice(CANDIDATES, SIZE, replace=False),
            PLAIN: top("difficulty", uniform),
            "blend, uniform pilots": top("blend", uniform),
            "power, uniform pilots": top("power", uniform),
            **{method: top(method) for method in ("elo", "frontier", "blend", "difficulty")},
            DEFAULT: top("power"),
            "power, truth known": np.argsort(-power(truth, SIZE))[:SIZE],
        }

    def needs(self, pool, gates):
        room, variance = self.headroom[pool], self.variance[pool]
        if room.mean() < 1e-9:
            return [np.inf] * 3
        mended = (1 - GAIN) * variance + GAIN * (1 - GAIN) * room**2
        sds = np.sqrt([variance.mean(), (variance + mended).mean() / 2])
        fixed = [fixed_audits(sd, GAIN * room.mean(), 0.05, 0.8) for sd in sds]
        return [*fixed, self._gate_audits(sorted(pool), gates) if gates else np.nan]

    def _gate_audits(self, pool, repeats):
        luck, made = random.Random(str(self.headroom[pool])), []
        gate = Gate.improvement("d", effect=GAIN * self.headroom[pool].mean(), max_audits=20_000)
        odds = {str(seed): self.chances[seed].cumsum().tolist() for seed in pool}

        def audit(seed, arm):
            made.append(seed)
            mended = arm == "candidate" and luck.random() < GAIN
            return {"d": 1 if mended else luck.choices(range(1, 11), cum_weights=odds[seed])[0]}

        for _ in range(repeats):
            gate.run(audit, list(odds), dims=[Dim("d")])
        return len(made) / repeats


def measure(family, worlds, each, gates):
    """For each method, the audits [world, way] that its pool needs."""
    needs = defaultdict(list)
    for number in range(worlds):
        world = World(family, number)
        for name, pool in world.pools(each).items():
            needs[name].append(world.needs(pool, gates if name in (PLAIN, DEFAULT) else 0))
    return {name: np.array(rows) for name, rows in needs.items()}


def with_interval(ratios):
    """The median with a bootstrap interval."""
    resampled = np.random.default_rng(0).choice(ratios, (1000, len(ratios)))
    low, high = np.quantile(np.median(resampled, axis=1), [0.025, 0.975])
    return f"{np.median(ratios):.2f} ({low:.2f} to {high:.2f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="leave out the gate's own runs")
    parser.add_argument("--worlds", type=int, default=200)
    parser.add_argument("--pilots", type=int, default=3, help="per candidate, on average")
    parser.add_argument(
        "--panel", nargs="+", type=Path, help="CSV files of real scores, for one more family"
    )
    args = parser.parse_args()
    families = FAMILIES | ({"panels": from_panels(args.panel)} if args.panel else {})
    ways, defaults = WAYS[:2] if args.quick else WAYS, {}
    for name, family in families.items():
        needs = measure(family, args.worlds, args.pilots, gates=0 if args.quick else 4)
        ratios = {m: (audits / needs[PLAIN])[:, : len(ways)] for m, audits in needs.items()}
        rows = [[m, np.median(needs[m][:, 0]), *np.median(ratios[m], axis=0)] for m in needs]
        formats = ["", ".0f", *[".2f"] * len(ways)]
        print(tabulate(rows, [name, "audits", *ways], floatfmt=formats).replace("nan", "   "))
        print()
        defaults[name] = ratios[DEFAULT]
    print("The default's ratio, with a 95% interval:")
    print(tabulate([[name, *map(with_interval, r.T)] for name, r in defaults.items()], ["", *ways]))


if __name__ == "__main__":
    main()
