"""What an engine is given to run one audit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pytest_geode._project.config import Settings
from pytest_geode._project.records import AuditResult, Transcript
from pytest_geode._project.scaffold import Scaffold
from pytest_geode._project.seeds import Seed
from pytest_geode._stats.dims import Dims
from pytest_geode.protocols import Scorer


class Keeper(Protocol):
    """The store, as an audit on any worker sees it."""

    def opening(self, make: Callable[[], str]) -> str:
        """The text that both arms of this pair start from. Only one of them calls `make`."""

    def checkpoint(self, result: AuditResult) -> None:
        """Store what this audit amounts to if it gets no further: a transcript to be judged."""


@dataclass(frozen=True)
class Assignment:
    """One audit to run. Nothing here says which arm it is.

    `settings` holds this arm's target, and `code` is the folder that a callable or command target
    runs from. Both arms of a pair share `sampling_seed`. With `transcript`, the conversation has
    been paid for already and only its scoring is missing. `logs` is for other engines' files.
    `root` is the working tree, when `code` is an export of a git ref. `scorers` are the
    project's own.
    """

    seed: Seed
    scaffold: Scaffold
    settings: Settings
    dims: Dims
    code: Path
    logs: Path
    sampling_seed: int
    keeper: Keeper
    transcript: Transcript | None = None
    root: Path | None = None
    scorers: Sequence[Scorer] = ()
