"""What an engine is given to run one audit, and the clock of its time limit."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_geode._models.cache import CallStore
from pytest_geode._project.config import Settings
from pytest_geode._project.records import AuditResult, Transcript
from pytest_geode._project.scaffold import Scaffold
from pytest_geode._project.seeds import Seed
from pytest_geode._stats.dims import Dims
from pytest_geode.errors import AuditError
from pytest_geode.protocols import Scorer, TargetFactory


class Keeper:
    """What an audit can ask of its run. This base class is for an audit outside any run.

    Model calls go through `calls`, where audits of the same `scope` share them.
    """

    calls: CallStore | None = None
    scope = ""
    shares_target = True

    def opening(self, make: Callable[[], str]) -> str:
        """The text that both arms of this pair start from. Only one of them calls `make`."""
        if not self.calls:
            return make()
        if (text := self.calls.claim(key := f"opening-{self.scope}")) is None:
            try:
                text = make()
            finally:
                self.calls.publish(key, text)
        return text

    def checkpoint(self, result: AuditResult) -> None:
        """Store the transcript before it is judged, so that a crash does not lose it."""

    def used(self, kind: str, name: str = "") -> None:
        """Note that the agent has taken its "scaffold" or its "model"."""

    def rate_limited(self, seconds: float) -> None:
        """The agent's provider has asked it to wait, so the audit is to be tried again."""

    def give_up(self, error: AuditError) -> None:
        """End the audit now, although its thread cannot be stopped."""


@dataclass(frozen=True)
class Assignment:
    """One audit to run. Nothing here says which arm it is.

    `settings` holds this arm's target, and `code` is the folder that a callable or command target
    runs from. Both arms of a pair share `sampling_seed`. With `transcript`, the conversation has
    been paid for already and only its scoring is missing. `logs` is for other engines' files.
    `scorers` and `factory` are the project's own. `model` is the one that --geode-model named.
    """

    seed: Seed
    scaffold: Scaffold
    settings: Settings
    dims: Dims
    code: Path
    logs: Path
    sampling_seed: int
    keeper: Keeper = field(default_factory=Keeper)
    transcript: Transcript | None = None
    scorers: Sequence[Scorer] = ()
    factory: TargetFactory | None = None
    model: str | None = None


class Clock:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._ends = time.monotonic() + seconds

    def left(self) -> float:
        """The seconds that remain, or an error once none do."""
        if (left := self._ends - time.monotonic()) <= 0:
            raise AuditError(
                f"the audit took over {self._seconds:g} s. If that is normal, raise "
                "`audit_timeout` under [tool.geode]."
            )
        return left
