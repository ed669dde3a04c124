"""Where a cycle's proposal comes from, and the simplest source: a folder of ready-made ones."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pytest_geode._commands.campaign.folder import CampaignFolder
from pytest_geode._commands.campaign.ledger import Campaign
from pytest_geode._commands.campaign.ledger_events import Spending
from pytest_geode._project.diffs import rebase
from pytest_geode._project.scaffold import natural
from pytest_geode._project.snapshot import Snapshot
from pytest_geode.errors import GeodeError


@dataclass(frozen=True)
class Draft:
    """The champion with one change or, as a string, why there is none.

    `original` is a ready-made proposal as its folder has it. A `last_resort` is audited even if
    it is a duplicate, because the cycle would be lost.
    """

    name: str
    candidate: Snapshot | str
    summary: str = ""
    original: Snapshot | None = None
    spent: Spending = field(default_factory=Spending)
    last_resort: bool = False


class Proposer(Protocol):
    def propose(self, book: CampaignFolder, champion: Snapshot) -> Draft | None:
        """The next proposal, or None if this cycle can have none."""


class ReadyMade:
    """Each proposal is a whole scaffold. What it proposes is its difference from gen-0."""

    def __init__(self, proposals: dict[str, Snapshot | str], gen0: Snapshot) -> None:
        self.proposals, self._gen0 = proposals, gen0

    def propose(self, book: CampaignFolder, champion: Snapshot) -> Draft | None:
        seen = {(trial.proposal.name, trial.proposal.original) for trial in book.campaign.trials}
        for name, proposal in self.proposals.items():
            if (name, _digest(proposal)) in seen:
                continue
            if isinstance(proposal, str):
                return Draft(name, proposal)
            return Draft(name, rebase(self._gen0, proposal, champion), original=proposal)
        return None

    def edited(self, campaign: Campaign) -> list[str]:
        """The proposals that the campaign has audited, and that are no longer what they were."""
        audited = (trial.proposal for trial in campaign.trials if not trial.proposal.dropped)
        return [p.name for p in audited if _digest(self.proposals.get(p.name, "")) != p.original]


def read_proposals(folder: Path, gen0: Snapshot) -> ReadyMade:
    """One per sub-folder, in name order. Where the scaffold is one file, a file serves too."""
    if not folder.is_dir():
        raise GeodeError(f"the proposals folder {folder} does not exist. Check --proposals.")
    paths = sorted(folder.iterdir(), key=lambda path: natural(path.name))
    proposals = {
        path.name if path.is_dir() else path.stem: _read(path, gen0)
        for path in paths
        if not path.name.startswith((".", "__")) and (path.is_dir() or _is_like(path.name, gen0))
    }
    if not proposals:
        raise GeodeError(
            f"{folder} holds no proposals. Give each one a sub-folder, as a copy of the whole "
            "scaffold with your change made."
        )
    return ReadyMade(proposals, gen0)


def _read(path: Path, gen0: Snapshot) -> Snapshot | str:
    try:
        snapshot = Snapshot.read(path)
    except GeodeError as error:
        return str(error)
    if not gen0.is_file:
        return snapshot
    names = [name for name in snapshot.files if _is_like(name, gen0)]
    if len(names) != 1:
        return f"the scaffold is the one file {gen0.name}, but {path} holds {len(names)} like it"
    return gen0.model_copy(update={"files": {gen0.name: snapshot.files[names[0]]}})


def _is_like(name: str, gen0: Snapshot) -> bool:
    file = Path(name.lower())
    return gen0.is_file and file.suffix == Path(gen0.name.lower()).suffix and file.stem != "readme"


def _digest(proposal: Snapshot | str) -> str | None:
    return proposal.digest if isinstance(proposal, Snapshot) else None
