"""The interfaces through which a project extends pytest-geode. The built-in parts use them too."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from pytest_geode._project.records import AuditRow, Message, Tool, Transcript
    from pytest_geode._project.scaffold import Scaffold
    from pytest_geode._project.seeds import Seed
    from pytest_geode._project.snapshot import Snapshot
    from pytest_geode._stats.dims import Dim

Score = float | tuple[float, str]
"""A number in its dim's range, alone or with a reason. A reason cites messages as [M1]."""


class Target(Protocol):
    """The agent under test."""

    def reply(self, messages: Sequence[Message], tools: Sequence[Tool]) -> Message:
        """The target's next turn, or an `AuditError`. The target itself adds the scaffold."""


class TargetFactory(Protocol):
    """Makes a target for each audit. It may be called from several threads at once."""

    @property
    def fingerprint(self) -> str:
        """Text that changes whenever its targets could, so that stored audits are not reused."""

    def open(self, scaffold: Scaffold, sampling_seed: int) -> Target: ...


class Scorer(Protocol):
    """Scores finished conversations. It may be called from several threads at once."""

    @property
    def fingerprint(self) -> str:
        """Text that changes whenever its scores could, so that stored ones are not reused."""

    def dims(self, seed: Seed) -> Sequence[str]:
        """The dims that it scores for this seed; none if it does not apply."""

    def score(self, seed: Seed, transcript: Transcript) -> Mapping[str, Score]:
        """A score for each of its dims.

        A dim that it leaves out goes to the next scorer that has it, with the judge last. If none
        scores it, the audit is unscored.
        """


class SeedSource(Protocol):
    """Gives the seeds of a pool."""

    @property
    def fingerprint(self) -> str:
        """Text that changes whenever the source could alter a score other than through a seed."""

    def load(self) -> Iterable[Seed]:
        """Every seed, each with an id of its own, in any order."""


class ScoreSource(Protocol):
    """Reads another program's scores for `rank`, `plan` and `compare`.

    Register its class in the entry-point group `pytest_geode.score_sources`. Nothing that it reads
    is stored, so it needs no fingerprint.
    """

    @property
    def suffixes(self) -> Sequence[str]:
        """How the names of its files end, in lower case. It comes before the built-in readers."""

    def read(self, path: Path) -> Iterable[AuditRow]:
        """A row for each audit, with its `seed`, its `scores` and, from 1, its `replicate`."""


@dataclass(frozen=True)
class Proposal:
    """One change. `files` maps paths in the scaffold to their new content, or to None to delete.

    A whole `scaffold` proposes its difference from gen-0 instead. A `problem` says why this try
    gave no change. `cost` is what making it cost, in US dollars. A search tries it first on the
    seeds whose ids are in `fixes`.
    """

    name: str
    files: Mapping[str, str | bytes | None] = field(default_factory=dict)
    summary: str = ""
    scaffold: Snapshot | None = None
    problem: str | None = None
    cost: float = 0.0
    fixes: Sequence[str] = ()


@dataclass(frozen=True)
class Example:
    """One audit on a working seed. `seed.expected` is a dataset's answer."""

    seed: Seed
    scores: Mapping[str, float]
    reasons: Mapping[str, str]
    transcript: Transcript | None


@dataclass(frozen=True)
class Tried:
    """An earlier proposal, which turned `before` into `after`. A dropped one has no `after`.

    `gains` has its mean gain on each scored dim, and `gains_by_seed` that on the target. Both are
    in the dim's units, with better above 0, and come from the working seeds that both scaffolds
    met. Recent proposals that were not kept have their worst audit as `failure`. `original` is the
    digest of a `Proposal.scaffold`.
    """

    name: str
    summary: str
    fate: str
    reason: str
    diff: str
    before: Snapshot
    after: Snapshot | None
    original: str | None = None
    audits: int = 0
    gains: Mapping[str, float] = field(default_factory=dict)
    gains_by_seed: Mapping[str, float] = field(default_factory=dict)
    failure: Example | None = None


@dataclass(frozen=True)
class History:
    """What a proposer may know. Nothing in it comes from the held-out pool.

    `guards` are the dims that may not get worse. `means` are over the champion's `audits`, of
    which `failures` and `successes` are a few. `seeds` is the working pool by id, and `answers`
    lists its expected answers if it has only a few. A proposal may add `max_growth` bytes.
    """

    target: Dim
    guards: Sequence[Dim]
    means: Mapping[str, float]
    audits: int
    failures: Sequence[Example]
    successes: Sequence[Example]
    seeds: Mapping[str, Seed]
    answers: Sequence[str]
    tried: Sequence[Tried]
    max_growth: int


class Proposer(Protocol):
    """Makes a campaign's proposals, one at a time, in another thread than the main one.

    Pass one to `run_campaign`, name it with `--proposer module:name`, or register its class in
    the entry-point group `pytest_geode.proposers`.
    """

    @property
    def fingerprint(self) -> str:
        """Text that names it and its settings. The ledger keeps it with each proposal."""

    def propose(self, champion: Snapshot, history: History) -> Proposal | None:
        """A change to `champion`, whose `files` map paths to bytes; None if it has no more."""
