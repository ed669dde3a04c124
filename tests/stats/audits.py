"""Scripted and random audits for the gate's tests."""

import random
from collections import Counter

from pytest_geode._stats.comparison import Comparison
from pytest_geode._stats.dims import Dims

TARGET, GUARD = "broken_tool_use", "overrefusal"  # the first is critical, the second is not


def pool(size):
    return [f"seed-{i:03}" for i in range(size)]


def steady(champion, candidate):
    """Audits without noise: each arm's scores, or a function of the seed."""

    def audit(seed, arm):
        scores = champion if arm == "champion" else candidate
        return scores(seed) if callable(scores) else scores

    return audit


def noisy(luck, shift=0.0, lost=0.0):
    """A function of the key alone, with the candidate's target moved by `shift`."""

    def scores(key):
        rng = random.Random(f"{luck} {key}")
        if rng.random() < lost:
            return None
        level = 3 + int(key.seed[-1]) / 3 + shift * (key.arm != "champion")
        target = min(max(rng.gauss(level, 1.2), 1), 10) if key.seed[-1] != "1" else 1
        return {TARGET: target, GUARD: rng.choice([1, 1, 1, 2, 3])}

    return scores


def drive(comparison, scores):
    while comparison.verdict is None:
        for key in comparison.wanted():
            comparison.tell(key, scores(key))
    return comparison


def finished(gate, seeds, scores, **options):
    return drive(Comparison(gate, seeds, dims=Dims(), **options), scores)


def counted(audit):
    """`audit`, with a tally of its calls by (seed, arm) in `.calls`."""

    def wrapped(seed, arm):
        wrapped.calls[seed, arm] += 1
        return audit(seed, arm)

    wrapped.calls = Counter()
    return wrapped
