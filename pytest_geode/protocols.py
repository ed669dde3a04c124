"""The interfaces through which a project extends pytest-geode. The built-in parts use them too."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from pytest_geode._project.records import AuditRow, Message, Tool, Transcript
    from pytest_geode._project.scaffold import Scaffold
    from pytest_geode._project.seeds import Seed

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
