"""A campaign's seeds: the working and held-out pools, and each eval's own for its check."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pytest_geode._project.records import digest
from pytest_geode._project.seeds import Seed
from pytest_geode._run.job import Contest, Eval, Measurement
from pytest_geode._stats.dims import AUTOMATIC, PASSED
from pytest_geode._stats.search_checks import RegressionCheck
from pytest_geode._stats.settings import Margin
from pytest_geode.errors import GeodeError, some

LEAST_TO_SPLIT, LEAST_INPUTS, HELD_OUT_SHARE = 30, 5, 0.4
_NO_INPUT = "id", "expected", "tags", "must_pass"
_Wanted = TypeVar("_Wanted", Contest, Measurement)


@dataclass(frozen=True)
class SeedPool:
    """The seeds that a campaign uses from `path`. Marked tests have no path."""

    path: str | None = None
    seeds: Sequence[Seed] = ()

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(seed.id for seed in self.seeds)

    def holding(self, wanted: _Wanted, ids: Sequence[str] | None = None) -> _Wanted:
        """`wanted`, on these seeds or on the `ids` from the same path."""
        return wanted.model_copy(update={"seeds": self.path, "only": tuple(ids or self.ids)})


@dataclass(frozen=True)
class Pools:
    """`checks` are on seeds from the working pool's path. `declared` is as for an `Eval`."""

    working: SeedPool
    held_out: SeedPool = SeedPool()
    checks: Sequence[RegressionCheck] = ()
    declared: Sequence[str] = ()

    @property
    def proving(self) -> SeedPool:
        """The pool on which a gain is confirmed."""
        return self.held_out if self.held_out.seeds else self.working


def checks_of(evals: Sequence[Eval], given: Margin) -> list[RegressionCheck]:
    """A check for each gate of each eval. With only one, the campaign's own gate stands for it."""
    checks: list[RegressionCheck] = []
    for each in evals:
        name = each.id.partition("::")[2]
        if sum(other.id.endswith(f"::{name}") for other in evals) > 1:
            name = each.id
        for gate in each.gates.values():
            margin = given or gate.margin
            if isinstance(given, Mapping) and len(evals) > 1:  # it may not score the other dims
                known = {*AUTOMATIC, *gate.named_margins} - (
                    set() if _passes(each) else {PASSED.name}
                )
                margin = {**gate.named_margins, **{n: x for n, x in given.items() if n in known}}
            check = RegressionCheck(name, tuple(each.cases), margin, (PASSED.name,) * each.marked)
            checks += [check] * (check not in checks)
    applied = {name for c in checks if isinstance(c.margin, Mapping) for name in c.margin}
    if isinstance(given, Mapping) and (unused := sorted(given.keys() - applied)):
        raise GeodeError(
            f"--margin names {some(unused)}, and it is unknown which of the evals score that. "
            "Set the margin in those evals' gates, or under [tool.geode.dims]."
        )
    return checks if len(checks) > 1 else []


def _passes(eval: Eval) -> bool:
    return eval.marked or all(case.seed.single_turn for case in eval.cases.values())


def held_out_ids(evals: Sequence[Eval]) -> set[str]:
    """The cases to hold out, if there are enough. Those that share their input stay together."""
    groups = defaultdict[str, list[Seed]](list)
    for each in evals:
        seeds = [case.seed for case in each.cases.values()]
        for seed, asked in zip(seeds, _inputs(seeds), strict=True):
            groups[asked].append(seed)
    if sum(map(len, groups.values())) < LEAST_TO_SPLIT or len(groups) < LEAST_INPUTS:
        return set()
    ordered = sorted(groups.values(), key=lambda group: digest(group[0].text or group[0].id))
    return {seed.id for group in ordered[: round(HELD_OUT_SHARE * len(ordered))] for seed in group}


def _inputs(seeds: Sequence[Seed]) -> list[str]:
    """Each case's text or, where it has none, the parameter that tells most of the cases apart.

    One that only counts, as repeats do, is the input only if no other varies.
    """
    rows = [dict(_fields(seed.data)) for seed in seeds]
    names = dict.fromkeys(name for row in rows for name in row)
    columns = [[row.get(name, "") for row in rows] for name in names]

    def rank(column: list[str]) -> tuple[bool, int]:
        values = set(column)
        first = min(
            (int(value) for value in values if value.isdecimal() and len(value) < 20), default=0
        )
        return values != set(map(str, range(first, first + len(values)))), len(values)

    varied = (column for column in columns if len(set(column)) > 1)
    best = max(varied, key=rank, default=[""] * len(seeds))
    return [seed.text or value or seed.id for seed, value in zip(seeds, best, strict=True)]


def _fields(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in data.items():
        if name in _NO_INPUT:
            continue
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value if isinstance(value, str) else json.dumps(value, default=str)
