"""A campaign's folder: its ledger, every scaffold that the ledger names, and its result."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp

from filelock import FileLock, Timeout

from pytest_geode._commands.campaign.ledger import FILE, Campaign, append
from pytest_geode._commands.campaign.ledger_events import Entry
from pytest_geode._project.diffs import patch, rebase
from pytest_geode._project.snapshot import Snapshot
from pytest_geode._project.tree import OUTPUT_MARK
from pytest_geode.errors import GeodeError

CHAMPION, PATCH, POOLS = "champion", "champion.patch", "pools"
START_AFRESH = "or start a campaign with another --out."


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
        self.out, self.campaign, self.scaffolds = out, campaign, ScaffoldCopies(out)
        self._announce = announce

    def write(self, entry: Entry) -> None:
        append(self.out, entry)
        self.campaign.add(entry)
        self._announce(entry, self.campaign)

    def junit(self, cycle: int, arm: str) -> Path:
        return self.out / "junit" / f"cycle-{cycle:02}-{arm}.xml"

    def write_result(self, gen0: Snapshot, source: Path, root: Path) -> None:
        """Write the gate's champion, and a patch for `source`, which is where `gen0` lies."""
        if not (arm := self.campaign.arms.get("gate")):
            return
        # Copies go by digest, so one may have other line endings than the user's files.
        champion = rebase(gen0, self.scaffolds.get(arm.champion), gen0)
        shutil.rmtree(self.out / CHAMPION, ignore_errors=True)
        if champion.is_file:
            champion.write(self.out / CHAMPION)
        else:
            champion.model_copy(update={"name": CHAMPION}).write(self.out)
        if arm.champion != gen0.digest:
            # Inside a repository `git apply` starts from its top, wherever it is run.
            top = next((folder for folder in source.parents if (folder / ".git").exists()), None)
            base = top or (root if source.is_relative_to(root) else source.parent)
            (self.out / PATCH).write_bytes(
                patch(gen0, champion, source.relative_to(base).as_posix())
            )


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Mark `out` as a campaign's own, and keep any second campaign out of it."""
    ours = (out / OUTPUT_MARK).exists() or (out / FILE).exists()
    if out.is_file() or (not ours and any(out.glob("[!.]*"))):
        raise GeodeError(f"{out} holds other files than a campaign's. Give --out a new folder.")
    out.mkdir(parents=True, exist_ok=True)
    (out / OUTPUT_MARK).touch()
    lock = FileLock(out / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise GeodeError(f"a campaign is running in {out}. Wait for it, {START_AFRESH}") from None
    try:
        yield
    finally:
        lock.release()
