"""A campaign's folder: its ledger, and a copy of every scaffold that the ledger names."""

import shutil
from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp

from pytest_geode._commands.campaign.ledger import Campaign, append
from pytest_geode._commands.campaign.ledger_events import Entry
from pytest_geode._project.snapshot import Snapshot
from pytest_geode.errors import GeodeError


class ScaffoldCopies:
    """Scaffolds by digest, each in a folder of its own where pytest can audit it."""

    def __init__(self, out: Path) -> None:
        self._folder = out / "scaffolds"
        self._read: dict[str, Snapshot] = {}

    def put(self, snapshot: Snapshot) -> str:
        digest = snapshot.digest
        if not (self._folder / digest).exists():
            self._folder.mkdir(exist_ok=True)
            draft = Path(mkdtemp(prefix=".draft-", dir=self._folder))
            snapshot.write(draft)
            shutil.copymode(self._folder, draft)
            draft.rename(self._folder / digest)
        return digest

    def get(self, digest: str) -> Snapshot:
        if digest not in self._read:
            self._read[digest] = Snapshot.read(self.path(digest))
        return self._read[digest]

    def path(self, digest: str) -> Path:
        """Where the scaffold lies, once it is known to be as it was put there."""
        for path in (self._folder / digest).glob("*"):
            if Snapshot.read(path).digest == digest:
                return path
        raise GeodeError(
            f"{self._folder / digest} has been edited or removed, so it is no longer the scaffold "
            "that the campaign audited. Restore it, or start a campaign with another --out."
        )


class CampaignFolder:
    """Whatever is written is on disk before `campaign` reflects it, and `announce` hears of it."""

    def __init__(
        self, out: Path, campaign: Campaign, announce: Callable[[Entry, Campaign], None]
    ) -> None:
        self.out, self.campaign, self.shelf = out, campaign, ScaffoldCopies(out)
        self._announce = announce

    def write(self, entry: Entry) -> None:
        append(self.out, entry)
        self.campaign.add(entry)
        self._announce(entry, self.campaign)

    def money_left(self, step: str = "") -> float | None:
        """The US dollars that a step may cost, what it has cost before a stop included."""
        campaign, cap = self.campaign, self.campaign.start.options.max_cost
        own = sum(s.unfinished.charged for s in campaign.unfinished.values() if s.step == step)
        return None if cap is None else max(cap - campaign.spent.charged + own, 0.0)
