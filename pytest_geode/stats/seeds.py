"""Single seeds that break outright, which a pool's mean would hide."""

from math import comb
from typing import NamedTuple

import numpy as np

from pytest_geode.stats.contrast import Contrast
from pytest_geode.stats.table import Flags, Floats

BREAK = 4.0  # points by which a seed's mean must worsen to count as broken


class Suspect(NamedTuple):
    """A seed and dim with a large gap. `chance` is corrected for all that might have had one."""

    seed: int
    dim: int
    gap: float
    chance: float
    every_time: bool


def suspects(points: Floats, contrast: Contrast, watched: Flags, margins: Floats) -> list[Suspect]:
    """The seeds whose mean on a watched dim is worse by `BREAK` and by that dim's margin."""
    large = (contrast.gaps >= np.maximum(margins, BREAK) - 1e-9) & watched
    if not large.any():
        return []
    # A seed and dim whose scores are all equal cannot raise a false alarm, so it is not counted.
    varied = np.fmax.reduce(points, axis=(0, 1)) > np.fmin.reduce(points, axis=(0, 1))
    tests = int((varied & watched).sum())
    found = []
    for seed, dim in np.argwhere(large).tolist():
        old, new = ([x for x in arm if x == x] for arm in points[:, :, seed, dim].tolist())
        chance = tests * _fisher(old, new)
        found.append(Suspect(seed, dim, contrast.gaps[seed, dim], chance, min(new) > max(old)))
    return found


def _fisher(old: list[float], new: list[float]) -> float:
    """Fisher's exact one-sided p-value, with scores split halfway between the two means."""
    cut = (sum(old) / len(old) + sum(new) / len(new)) / 2
    seen = sum(score > cut for score in new)
    high = seen + sum(score > cut for score in old)
    ways = sum(comb(len(new), i) * comb(len(old), high - i) for i in range(seen, high + 1))
    return ways / comb(len(old) + len(new), high)
