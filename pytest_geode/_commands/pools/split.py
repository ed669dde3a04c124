"""Dividing ranked seeds into a working pool and a held-out one that shares nothing with it."""

import math
from collections.abc import Sequence

from pytest_geode._commands.pools.similarity import overlap
from pytest_geode._project.seeds import Seed


def split(ranked: Sequence[Seed], size: int, held_out: int) -> tuple[list[Seed], list[Seed]]:
    """The best seeds work. If there are too few for both pools, each gets its share."""
    share = min(math.ceil(len(ranked) * size / (size + held_out)), len(ranked) - bool(held_out))
    working = list(ranked[: max(1, min(size, share))])
    families = set(map(family, working))
    rest = [seed for seed in ranked[len(working) :] if family(seed) not in families]
    # What counts as a shared template depends on the seeds compared, so check these very ones.
    while twins := {each.second for each in overlap(working, rest[:held_out])}:
        rest = [seed for seed in rest if seed.id not in twins]
    return working, rest[:held_out]


def family(seed: Seed) -> str:
    """The first-generation seed that it descends from. Relatives probe the same weakness."""
    return str(seed.meta.get("family", seed.id))
