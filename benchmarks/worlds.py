"""The gate's error rates on generated worlds, beside two simpler rules.

The rivals get the K at which a fixed-K test has the gate's power when told the true noise:

  fixed K    a one-sided t test on the seed-stratified difference
  mean wins  accept any gain

"Covers" is how often the gate's 90% interval holds the true difference, at the lowest of four
truths: no change and the effect for an improvement gate, no change and the margin for the other.
A second table has the worlds that are built to be accepted wrongly.
Exits 1 if a rate of the gate misses its promise by more than sampling error.
"""

import argparse
import math
import random
import sys
from bisect import bisect
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from benchmarks.worlds_attacks import ATTACKS, accepts
from benchmarks.worlds_catalog import WORLDS
from pytest_geode import Gate
from pytest_geode._stats.planning import fixed_audits
from pytest_geode._stats.pool_means import f_quantile

ALPHA, POWER, GUARD_POWER, CONFIDENCE = 0.05, 0.8, 0.95, 0.9


class Result(NamedTuple):
    accepted: float
    covers: float
    audits: float


def play(gate, world, candidate, trials, rng):
    """Run `gate` again and again between the world's champion and one of its candidates."""
    scores = [{"score": score} for score in world.score(world.grid).tolist()]
    arms = {"champion": world.champion, "candidate": candidate}
    edges = {arm: chances.cumsum(axis=1)[:, :-1].tolist() for arm, chances in arms.items()}
    truth = world.score(((candidate - world.champion) @ world.grid).mean()) - world.dim.best

    def audit(seed, arm):
        return scores[bisect(edges[arm][int(seed)], rng.random())]

    seeds = [str(seed) for seed in range(len(candidate))]
    rows = []
    for _ in range(trials):
        verdict = gate.run(audit, seeds, dims=[world.dim])
        (dim,) = verdict.dims
        # A bound at 0 or the margin says that exactly that value is ruled out.
        rows.append((verdict.accepted, dim.low + 1e-7 < truth < dim.high - 1e-7, verdict.audits))
    return Result(*np.mean(rows, axis=0))


def rival_k(world):
    sd = math.sqrt((world.variance(world.champion) + world.variance(world.better)) / 2)
    return max(math.ceil(fixed_audits(sd, world.effect, ALPHA, POWER) / 2 / len(world.champion)), 2)


def rivals(world, candidate, trials, rng):
    """How often the fixed-K test and the better mean accept."""
    k, seeds = rival_k(world), len(candidate)
    old, new = (
        np.array([rng.choice(world.grid, (trials, k), p=chances) for chances in arm])
        for arm in (world.champion, candidate)
    )
    gain = (old - new).mean(axis=(0, 2))
    error = np.sqrt((old.var(axis=2, ddof=1) + new.var(axis=2, ddof=1)).mean(axis=0) / (k * seeds))
    bars = math.sqrt(f_quantile(1 - 2 * ALPHA, 1, 2 * seeds * (k - 1))) * error, 0
    return [float((gain > bar + 1e-12).mean()) for bar in bars]


def cases(world):
    """The gate on no gain and on the effect; a no-regression gate on the margin and no change."""
    improve = Gate.improvement("score", effect=world.effect * world.dim.point)
    hold = Gate.no_regression(margin=1)
    return (improve, world.same), (improve, world.better), (hold, world.worse), (hold, world.same)


def measure(world, trials, which=slice(None)):
    rng = random.Random(world.name)
    return [play(gate, world, arm, trials, rng) for gate, arm in cases(world)[which]]


def misses(results, trials):
    """The promises that these results break, beyond three standard errors."""
    null, gain, harm, unchanged = results
    rates = {
        "wrong acceptance": (1 - null.accepted, 1 - ALPHA),
        "power": (gain.accepted, POWER),
        "accepted regressions": (1 - harm.accepted, 1 - ALPHA),
        "accepted no change": (unchanged.accepted, GUARD_POWER),
        "coverage": (min(result.covers for result in results), CONFIDENCE),
    }
    return [name for name, (rate, bar) in rates.items() if falls_short(rate, bar, trials)]


def falls_short(rate, bar, trials):
    return rate < bar - 3 * math.sqrt(bar * (1 - bar) / trials)


def fooled(attack, trials):
    return sum(accepts(attack, luck) for luck in range(trials)) / trials


def row(world, results, trials):
    null, gain, harm, unchanged = results
    rng = np.random.default_rng(0)
    others = (rivals(world, arm, max(trials, 2000), rng) for arm in (world.same, world.better))
    pairs = [(null.accepted, gain.accepted), *zip(*others, strict=True)]
    return [
        world.name,
        f"{world.sd:.1f}",
        *(f"{100 * wrong:.1f} / {100 * right:.0f}" for wrong, right in pairs),
        f"{null.audits:.0f} / {gain.audits:.0f}",
        2 * len(world.champion) * rival_k(world),
        f"{100 * harm.accepted:.1f} / {100 * unchanged.accepted:.0f}",
        f"{100 * min(result.covers for result in results):.0f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--quick", action="store_const", const=60, dest="trials")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the worlds' names")
    parser.add_argument("--wrong", action="store_true", help="only candidates that should fail")
    arguments = parser.parse_args()
    trials, rows, missed, rates = arguments.trials, [], [], {}
    worlds, attacks = (
        [each for each in some if any(text in each.name for text in arguments.only)]
        for some in (WORLDS, ATTACKS)
    )
    for world in worlds:
        if arguments.wrong:
            null, harm = measure(world, trials, slice(0, None, 2))
            rates[f"{world.name}: no gain"] = null.accepted
            rates[f"{world.name}: worse by the margin"] = harm.accepted
        else:
            results = measure(world, trials)
            rows.append(row(world, results, trials))
            missed += [f"{world.name}: {name}" for name in misses(results, trials)]
    headers = ["world", "sd", "gate", "fixed K", "mean wins", "gate's audits"]
    headers += ["fixed K's", "no-regression", "covers"]
    print("Percent accepted of what should not be / of what should be; audits at no gain / a gain.")
    print(tabulate(rows, headers, "github", disable_numparse=True))
    rates |= {attack.name: fooled(attack, trials) for attack in attacks}
    rows = [(name, f"{100 * rate:.1f}") for name, rate in rates.items()]
    print("\n" + tabulate(rows, ["attack", "accepted"], "github", disable_numparse=True))
    missed += [n for n, rate in rates.items() if falls_short(1 - rate, 1 - ALPHA, trials)]
    print("missed: " + "; ".join(missed) if missed else "every promise holds")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
