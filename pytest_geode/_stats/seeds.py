"""What single seeds show: those that break outright, and those that never vary."""

import math
from typing import NamedTuple

import numpy as np

from pytest_geode._stats.table import Counts, Flags, Floats

BREAK = 4.0  # points by which a seed's mean must worsen to count as broken
QUIET = 0.2  # each such factor in the chance of a seed's clean record spares it one more round
MAX_STRIDE = 3


class Suspect(NamedTuple):
    """A seed that looks far worse on a dim."""

    seed: int
    dim: int
    means: tuple[float, float]
    chance: float
    """The p-value, times the number of seeds and dims that could have raised an alarm."""
    every_time: bool
    """Whether every candidate audit is worse than every champion audit."""


def suspects(
    points: Floats, gaps: Floats, watched: Flags, glimpsed: Floats, least: Floats
) -> list[Suspect]:
    """The seeds whose mean on a watched dim is worse by `glimpsed`, which is [seed or 1, dim].

    Only those that are worse by the dim's `least` can be confirmed as broken.
    """
    large = (gaps >= glimpsed - 1e-9) & watched
    if not large.any():
        return []
    # Where all scores are equal no permutation can raise an alarm, so no correction is due.
    varied = np.fmax.reduce(points, axis=(0, 1)) > np.fmin.reduce(points, axis=(0, 1))
    tests = int((varied & watched).sum())
    found = []
    for seed, dim in np.argwhere(large).tolist():
        old, new = (
            [x for x in arm if not math.isnan(x)] for arm in points[..., seed, dim].tolist()
        )
        means = sum(old) / len(old), sum(new) / len(new)
        whole = gaps[seed, dim] >= least[dim] - 1e-9
        chance = tests * fisher(old, new, sum(means) / 2) if whole else math.inf
        found.append(Suspect(seed, dim, means, chance, min(new) > max(old)))
    return found


def fisher(old: list[float], new: list[float], cut: float) -> float:
    """Fisher's exact one-sided p-value for `new` lying above `cut` more often than `old`."""
    seen = sum(score > cut for score in new)
    high = seen + sum(score > cut for score in old)
    splits = range(seen, min(high, len(new)) + 1)
    ways = sum(math.comb(len(new), i) * math.comb(len(old), high - i) for i in splits)
    return ways / math.comb(len(old) + len(new), high)


def strides(points: Floats) -> Counts:
    """Per seed, every how many rounds it needs an audit, from scores [arm, replicate, seed, dim].

    A seed that has only had the best score adds little noise, so Neyman allocation gives it fewer
    audits. That pays only if the seed is truly unlike the rest. Where bad scores are rare
    everywhere, a clean record is chance and spares nothing.
    """
    scored = (~np.isnan(points)).sum(axis=(0, 1))
    clean = (points == 0).sum(axis=(0, 1))
    usual = (clean.sum(axis=0) + 1) / (scored.sum(axis=0) + 1)
    spared = np.where(clean == scored, clean * np.log(usual) / math.log(QUIET), 0)
    least = spared.min(axis=1, where=scored > 0, initial=MAX_STRIDE - 1) * scored.any(axis=1)
    return np.asarray(1 + least, dtype=np.int64)
