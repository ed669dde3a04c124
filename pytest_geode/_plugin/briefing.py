"""All that a worker needs to run audits. It comes from the controller, not from a shared disk."""

from pathlib import Path
from typing import Any, Protocol

from pytest_geode._plugin.roster import Roster
from pytest_geode._project.config import Settings
from pytest_geode._project.records import Record
from pytest_geode._project.runs import ArmSpec
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._stats.dims import Dim


class Lane(Record):
    """What a track's audits run with.

    `settings` holds its own target. `code` is the export of a commit that its callable or command
    runs from, in place of the working tree.
    """

    track: ArmSpec
    snapshot: Snapshot
    settings: Settings
    code: Path | None = None


class Briefing(Record):
    """`record_refusal` is why `audit.record` alone would not test this change, if so."""

    roster: Roster
    lanes: dict[str, Lane]
    dims: tuple[Dim, ...]
    record_refusal: str | None = None
    replicate_offset: int = 0


class Ask(Protocol):
    """Calls the method of that name on the controller's `Desk`, with plain values."""

    def __call__(self, method: str, *args: Any) -> Any: ...
