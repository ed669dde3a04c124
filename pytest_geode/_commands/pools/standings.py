"""The piloted candidates in order of merit, and their division into two pools."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_geode._commands.pools.manifest import Origin, PilotedSeed
from pytest_geode._commands.pools.methods import Method, Pilots, best_first, estimate, merits
from pytest_geode._commands.pools.similarity import overlap
from pytest_geode._project.seeds import Seed
from pytest_geode._stats.dims import Dim


@dataclass(frozen=True)
class Candidate:
    """A seed, its file's path as a manifest shows it, and its Markdown or its row as JSON."""

    seed: Seed
    file: str
    text: str

    @property
    def origin(self) -> Origin:
        meta = self.seed.meta
        known = {key: str(meta[key]) for key in Origin.model_fields if meta.get(key) is not None}
        return Origin(**known | {"file": self.file})


def standings(
    candidates: Mapping[str, Candidate],
    pilots: Pilots,
    ratings: Mapping[str, float],
    dim: Dim,
    method: Method,
    size: int,
) -> list[PilotedSeed]:
    found = estimate(pilots)
    merit = merits(method, found, size, ratings)
    step = math.copysign(dim.point, dim.worst - dim.best)
    entries = {
        name: PilotedSeed(
            id=name,
            hash=candidates[name].seed.digest,
            origin=candidates[name].origin,
            pilots=len(pilots[name]),
            unscored=pilots[name].count(None),
            difficulty=_rounded(dim.best + step * found.mean[index]),
            noise=_known(dim.point * found.sd[index]),
            expected=_rounded(dim.best + step * found.headroom.mean[index]),
            elo=_known(ratings.get(name, math.nan)),
            merit=_known(merit[index]),
        )
        for index, name in enumerate(found.ids)
    }
    return [entries[name] for name in best_first(merit, found)]


def _known(value: float) -> float | None:
    return None if math.isnan(value) else _rounded(value)


def _rounded(value: float) -> float:
    return round(float(value), 6)


def split(ranked: Sequence[Seed], size: int, held_out: int) -> tuple[list[Seed], list[Seed]]:
    """The working pool, of the best seeds, and a held-out one with no relative or copy of them.

    If there are too few seeds for both pools, each gets its share.
    """
    share = min(math.ceil(len(ranked) * size / (size + held_out)), len(ranked) - bool(held_out))
    working = list(ranked[: max(1, min(size, share))])
    families = set(map(family, working))
    rest = [seed for seed in ranked[len(working) :] if family(seed) not in families]
    # What counts as a shared template depends on the seeds compared, so check these very ones.
    while copies := {each.second for each in overlap(working, rest[:held_out])}:
        rest = [seed for seed in rest if seed.id not in copies]
    return working, rest[:held_out]


def family(seed: Seed) -> str:
    """The first-generation seed that it descends from. Relatives probe the same weakness."""
    return str(seed.meta.get("family", seed.id))
