"""The audits that a run may ask for: what its tests are parametrized by."""

from collections.abc import Container, Iterator, Sequence
from typing import Any

import pytest

from pytest_geode._project.records import Record
from pytest_geode._project.runs import Ticket
from pytest_geode._project.seeds import Seed

# A tag spelled like one of these would skip, repeat or rewire its seed's audits.
_ACTIVE_MARKERS = {
    *("skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings", "geode_gate"),
    *("asyncio", "anyio", "timeout", "flaky", "repeat", "xdist_group", "no_cover"),
}


class Lineup(Record):
    """One track's share of the roster."""

    seeds: tuple[Seed, ...]
    replicates: int
    fewer: dict[str, int] = {}

    @property
    def size(self) -> int:
        return sum(self.fewer.get(seed.id, self.replicates) for seed in self.seeds)


class Roster(Record):
    """`markers` also covers the seeds that a filter left out, which `-m` may name."""

    arms: dict[str, Lineup]
    markers: tuple[str, ...]

    def tickets(self) -> Iterator[tuple[Ticket, Seed]]:
        """Round by round, with a seed's arms side by side."""
        rows = sorted(
            ((seed, name) for name, lineup in self.arms.items() for seed in lineup.seeds),
            key=lambda row: row[0].id,
        )
        for replicate in range(1, max(each.replicates for each in self.arms.values()) + 1):
            for seed, name in rows:
                if replicate <= self.arms[name].fewer.get(seed.id, self.arms[name].replicates):
                    yield Ticket(name, seed.id, replicate), seed

    def params(self, stash: pytest.Stash, skip: Container[Ticket]) -> list[Any]:
        """The parameters of the audit test, less those in `skip`."""
        marks = {
            id(seed): [getattr(pytest.mark, name) for name in markers_of([seed])]
            for lineup in self.arms.values()
            for seed in lineup.seeds
        }
        return [
            pytest.param((ticket, stash), id=label(ticket), marks=marks[id(seed)])
            for ticket, seed in self.tickets()
            if ticket not in skip
        ]


def label(ticket: Ticket) -> str:
    return f"{ticket.seed}-r{ticket.replicate}-{ticket.track}"


def markers_of(seeds: Sequence[Seed]) -> tuple[str, ...]:
    names = {name for seed in seeds for name in seed.markers}
    return tuple(
        sorted(f"tag_{n}" if n in _ACTIVE_MARKERS or n.startswith("_") else n for n in names)
    )


def register(config: pytest.Config, markers: Sequence[str]) -> None:
    for name in markers:
        config.addinivalue_line("markers", f"{name}: audits of the seeds with this dim or tag.")
