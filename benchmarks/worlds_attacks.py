"""Worlds built to make the gate accept a candidate that is exactly as bad as it must rule out.

Each is a gate, a number of seeds and an audit, `audit(rng, seed, is_candidate)`, with seeds counted
from 0. They aim at the places where the theorem needs an assumption.
"""

import random
from collections.abc import Callable
from typing import NamedTuple

from pytest_geode import Dim, Gate
from pytest_geode._stats.comparison import Comparison
from pytest_geode._stats.dims import Dims

DIMS = Dims([Dim("score")])
GAIN, HOLD = Gate.improvement("score"), Gate.no_regression()
TOKENS = Gate.no_regression(margin={"tokens": "10%"})


class Attack(NamedTuple):
    name: str
    gate: Gate
    seeds: int
    audit: Callable
    k: int | None = None


def accepts(attack, luck):
    """Run one comparison, in an order of its own."""
    rng, seeds = random.Random(f"{attack.name} {luck}"), map(str, range(attack.seeds))
    test = Comparison(attack.gate, seeds, dims=DIMS, order=str(rng.random()), k=attack.k)
    while test.verdict is None:
        for key in test.wanted():
            test.tell(key, attack.audit(rng, int(key.seed), key.arm != "champion"))
    return test.verdict.accepted


def moved(changes, noise=0.0, champion=5.5):
    """Seed i changes by `changes[i % len(changes)]`, give or take `noise` in each audit."""

    def audit(rng, seed, new):
        level = champion + new * changes[seed % len(changes)]
        return {"score": round(level + rng.choice((-noise, noise)), 9)}

    return audit


def flips(fixed, broken, of):
    """Of every `of` cases, so many go from failing to passing, and so many the other way."""

    def audit(rng, seed, new):
        place = seed % of
        return {"passed": float(new if place < fixed else not (new and place < fixed + broken))}

    return audit


def hiding(random_loss):
    """One candidate audit in nine is a disaster that goes unscored, on top of random losses."""

    def audit(rng, seed, new):
        lost = rng.random() < random_loss or (new and rng.random() < 1 / 9)
        return None if lost else {"score": 1}

    return audit


def crashing(champion_loss):
    """The candidate crashes three times as often as the margin allows, and the champion loses
    audits for a reason of its own."""

    def audit(rng, seed, new):
        return None if rng.random() < (0.15 if new else champion_loss) else {"passed": 1}

    return audit


def failures_lost(rng, seed, new):
    """No change, but the candidate loses half its failures, and the champion as many at random."""
    passed = rng.random() < 0.6
    lost = not passed and rng.random() < 0.5 if new else rng.random() < 0.2
    return None if lost else {"passed": passed}


def censored(rng, seed, new):
    """No change, but the candidate's bad scores go unscored, and the champion's on one seed."""
    score = rng.choice((2, 2, 4, 10))
    return None if (score == 10 if new else seed == 0) else {"score": score}


def drifting(rng, seed, new):
    """No change, in a provider that swings slowly between good and bad."""
    if not new:
        rng.level = min(max(getattr(rng, "level", 5.5) + rng.uniform(-0.5, 0.5), 3), 8)
    return {"score": rng.level + rng.choice((-2, 2))}


def tokens(factor, size=lambda seed: 1, spread=0.4):
    def audit(rng, seed, new):
        usual = 500 * size(seed) * rng.lognormvariate(0, spread)
        return {"tokens": usual * (factor(rng, seed) if new else 1)}

    return audit


def tenth(seed):
    return seed % 10 == 0


ATTACKS = (
    Attack("order: 2 seeds cancel", GAIN, 2, moved([-2, 2], noise=1.5)),
    Attack("order: 1 seed of 10 undoes 9", GAIN, 10, moved([-0.4] * 9 + [3.6], noise=0.9)),
    Attack("order: 1 seed of 10 hides 9", GAIN, 10, moved([0.4] * 9 + [-3.6], noise=0.9)),
    Attack("order: 100 steady seeds cancel", GAIN, 100, moved([-2, 2])),
    Attack("order: 5% of 60 cases break", HOLD, 60, flips(0, 1, of=20)),
    Attack("order: 5% of 1,000 cases break", HOLD, 1000, flips(0, 1, of=20)),
    Attack("order: 200 cases flip both ways", HOLD, 200, flips(1, 2, of=20)),
    Attack("order: fixed K, seeds cancel", GAIN, 10, moved([-1, 1], noise=1.5), k=8),
    Attack("drift in both arms", GAIN, 10, drifting),
    Attack("unscored: disasters hidden", HOLD, 10, hiding(0)),
    *(
        Attack(f"unscored: hidden among {share:.0%} lost", HOLD, 300, hiding(share))
        for share in (0.03, 0.08, 0.2)
    ),
    Attack("unscored: champion alone loses 20%", HOLD, 300, crashing(0.2)),
    Attack("unscored: half the failures", Gate.improvement("passed"), 100, failures_lost),
    Attack("unscored: bad scores, and a seed", GAIN, 5, censored),
    Attack("10% more tokens throughout", TOKENS, 50, tokens(lambda rng, seed: 1.1)),
    Attack(
        "10% more tokens, on the long cases",
        TOKENS,
        50,
        tokens(lambda rng, seed: 1 + 0.19 * tenth(seed), size=lambda seed: 1 + 9 * tenth(seed)),
    ),
    Attack(
        "10% more tokens, in 1 reply of 20",
        TOKENS,
        50,
        tokens(lambda rng, seed: 3 if rng.random() < 0.05 else 1, spread=0.1),
    ),
)
