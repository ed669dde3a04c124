"""The piloted candidates in order of merit, in the dim's own units."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from pytest_geode._commands.pools.estimates import Pilots, estimate
from pytest_geode._commands.pools.manifest import Entry, Origin
from pytest_geode._commands.pools.methods import Method, best_first, merits
from pytest_geode._project.seeds import Seed
from pytest_geode._stats.dims import Dim


@dataclass(frozen=True)
class Candidate:
    """A seed, its file's path as a manifest shows it, and that file's text."""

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
) -> list[Entry]:
    found = estimate(pilots)
    merit = merits(method, found, size, ratings)
    step = math.copysign(dim.point, dim.worst - dim.best)
    entries = {
        name: Entry(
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
