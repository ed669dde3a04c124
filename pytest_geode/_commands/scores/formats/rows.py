"""Audits without their transcripts: what every source of scores comes down to."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pytest_geode._stats.dims import Scores

FORMAT = 1
"""The version of exported tables, kept in their `geode_format` column."""

ScoringConfig = tuple[tuple[str, str], ...]
"""What scored an audit, as sorted (part, value) pairs. Empty when the source does not say."""


class Row(NamedTuple):
    """One audit. A label that its source does not give is empty.

    `run` tells the replicates of one series and arm apart. `reason` says why there are no scores.
    `cost` is in US dollars. `uuid` is Inspect's, which a retried or copied log keeps.
    """

    seed: str
    scores: Scores | None
    reason: str = ""
    run: str = ""
    comparison_id: str = ""
    arm: str = ""
    scaffold: str = ""
    cache_key: str = ""
    seed_digest: str = ""
    scoring_config: ScoringConfig = ()
    seconds: float | None = None
    cost: float | None = None
    uuid: str = ""

    @property
    def identity(self) -> Hashable:
        """The same for two copies of one audit, or empty if its source does not tell."""
        if self.cache_key and self.run:
            return self.comparison_id, self.arm, self.seed, self.run, self.seconds
        return self.uuid


@dataclass
class Table:
    """The rows of one source, oldest first, with what a reader of them should be told.

    `undeclared` names the columns of numbers that were left out because they are no known dim.
    """

    name: str
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    undeclared: list[str] = field(default_factory=list)

    @cached_property
    def audits(self) -> list[tuple[str, Scores | None]]:
        return [(row.seed, row.scores) for row in self.rows]

    @property
    def unscored(self) -> dict[str, list[str]]:
        """The seed of each unscored audit by its reason, the commonest reason first."""
        seeds: dict[str, list[str]] = {}
        for row in self.rows:
            if row.scores is None:
                seeds.setdefault(row.reason, []).append(row.seed)
        return dict(sorted(seeds.items(), key=lambda item: -len(item[1])))

    @property
    def runs(self) -> list[tuple[str, str, str] | None]:
        return [(row.comparison_id, row.arm, row.run) if row.run else None for row in self.rows]
