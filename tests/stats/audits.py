"""Scripted and random audits for the gate's tests."""

import random
from collections import Counter

from pytest_geode._stats.comparison import Comparison
from pytest_geode._stats.dims import Dims

TARGET, GUARD = "broken_tool_use", "overrefusal"


def pool(size):
    return [f"seed-{i:03}" for i in range(size)]


def steady(champion, candidate):
    """Audits without noise: each arm's scores, or a function of the seed."""

    def audit(seed, arm):
        scores = champion if arm == "champion" else candidate
        return scores(seed) if callable(scores) else scores

    return audit


def noisy(luck, shift=0.0, lost=0.0):
    """A function of the slot alone, with the candidate's target moved by `shift`."""

    def scores(slot):
        rng = random.Random(f"{luck} {slot}")
        if rng.random() < lost:
            return None
        level = 3 + int(slot.seed[-1]) / 3 + shift * (slot.arm == "candidate")
        target = min(max(rng.gauss(level, 1.2), 1), 10) if slot.seed[-1] != "1" else 1
        return {TARGET: target, GUARD: rng.choice([1, 1, 1, 2, 3])}

    return scores


def drive(comparison, scores):
    while comparison.verdict is None:
        for slot in comparison.wanted():
            comparison.tell(slot, scores(slot))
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
